"""Check a run against a gate, with one finding per limit."""

from collections.abc import Iterator
from statistics import fmean

from attrs import evolve

from evalnest.analysis.gate import Finding, Gate, GateResult, Limit, find_keys
from evalnest.formatting import early_stop, few
from evalnest.model import Verdict
from evalnest.model.codec import to_data
from evalnest.model.score import decide
from evalnest.stats.intervals import Estimate, share
from evalnest.stats.metrics import MetricStats, source_of
from evalnest.stats.run import RunStats
from evalnest.stats.tally import MAX_TAGS, Example, Tally

_BEST_FIRST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL)
NO_LIMITS = Gate(min_pass_rate=0)
"""The gate of a run that has a baseline and no gate of its own."""


def check(run: RunStats, gate: Gate | None) -> GateResult:
    """Check a run against a gate. Without one, every item must pass."""
    against = run.info.baseline
    if against is None:
        return GateResult(tuple(_findings(run, gate or Gate())), gate)
    # A baseline replaces the default gate. Whether the run is whole still counts.
    shown = [each for each in _findings(run, gate or NO_LIMITS) if gate or each.verdict is not Verdict.PASS]
    return GateResult((Finding(against.verdict, against.text), *shown), gate)


def _findings(run: RunStats, gate: Gate) -> Iterator[Finding]:
    stop = run.info.stopped_early
    if not run.overall.total:
        yield Finding(Verdict.INCONCLUSIVE, "the run has no items")
    elif stop is not None and stop.gate == to_data(gate):
        # The stop's verdict is on all the cases. Those that ran explain it, and cannot overrule it.
        yield Finding(stop.verdict, f"the run {early_stop(stop)}")
        for finding in _gate_findings(run, gate, whole=True):
            if _BEST_FIRST.index(finding.verdict) <= _BEST_FIRST.index(stop.verdict):
                yield finding
    else:
        if stop is not None:
            yield Finding(
                Verdict.INCONCLUSIVE, "the run stopped early under another gate; resume it to finish"
            )
        elif not run.info.complete:
            yield Finding(Verdict.INCONCLUSIVE, "the run is not complete, so items may be missing")
        yield from _gate_findings(run, gate, whole=run.info.complete and stop is None)


def _gate_findings(run: RunStats, gate: Gate, *, whole: bool) -> Iterator[Finding]:
    unnamed = run.tally.table.unnamed_sources
    limits = [
        limit if key is None else limit._replace(metric=key)
        for limit in gate.limits(sorted(run.tally.tags))
        for key in (find_keys(limit.metric, run.metrics, unnamed) if limit.metric else [None])
    ]
    tagged = {tag: run.tagged(tag) for tag in dict.fromkeys(limit.tag for limit in limits) if tag is not None}
    for tag, part in tagged.items():
        if part is None:
            yield Finding(Verdict.INCONCLUSIVE, _missing_tag(run, tag))
    for limit in limits:
        if limit.tag is None:
            yield _finding(run, limit, whole)
        elif (part := tagged[limit.tag]) is not None and (limit.tag in gate.tags or _applies(part, limit)):
            yield _within("tag", limit.tag, _finding(part, limit, whole))
    # A misspelt column of references must not leave the run to pass on its other metrics.
    for key, reason in run.tally.lacking.items():
        if run.requires(source_of(key)) and run.tally.table.accumulator(key).never_applied:
            yield Finding(Verdict.INCONCLUSIVE, f"{key} checked no item: {reason.partition(': ')[2]}")
    if gate.each_tag and not run.tally.tags:
        yield Finding(Verdict.INCONCLUSIVE, "the gate covers each tag, but no item has one")
    if gate.each_tag and run.tally.tags_left_out:
        yield Finding(Verdict.INCONCLUSIVE, f"the gate covers each tag, but only {MAX_TAGS} are counted")
    if gate.each_agent:
        if not run.agents:
            yield Finding(Verdict.INCONCLUSIVE, "the gate covers each agent, but no item has several agents")
        # A gate with limits only on tags still asks something of each agent.
        untagged = [limit for limit in limits if limit.tag is None] or Gate().limits()
        for agent, part in run.agents.items():
            for limit in untagged:
                if _applies(part, limit):
                    yield _within("agent", agent, _finding(part, limit, whole))


def _missing_tag(run: RunStats, tag: str) -> str:
    if run.tally.tags_left_out and len(run.items) < run.overall.total:
        return f"the tag {tag} is not among the {MAX_TAGS} that were counted"
    return f"no item has the tag {tag}; the tags are {few(sorted(run.tally.tags))}"


def _applies(part: RunStats, limit: Limit) -> bool:
    """A metric that never applies to an agent or a tag, such as a tool check, sets no limit for it."""
    return limit.metric is None or part.tally.table.accumulator(limit.metric).stats().coverage is not None


def _within(kind: str, name: str, finding: Finding) -> Finding:
    return evolve(finding, text=f"{kind} {name}: {finding.text}", scope={**(finding.scope or {}), kind: name})


def _finding(run: RunStats, limit: Limit, whole: bool) -> Finding:
    measure, minimum, key, _ = limit
    if key is None:
        stats, mean, coverage = run.overall, *_across_metrics(run)
    else:
        stats = run.metrics.get(key) or run.tally.table.accumulator(key).stats()
        mean, coverage = stats.mean, stats.coverage
    if measure == "coverage":
        verdict = decide(passes_at_worst=coverage is not None and coverage >= minimum, passes_at_best=True)
        text = f"coverage {coverage or 0:.4g}, needs {minimum:g}"
    else:
        estimate = mean if measure == "mean" else stats.pass_rate
        # Items that the run has yet to score could lift any figure, though not to 1.
        reachable = estimate.high >= minimum or (not whole and minimum < 1)
        known = estimate.value is not None or estimate.low > 0
        verdict = decide(passes_at_worst=known and estimate.low >= minimum, passes_at_best=reachable)
        if measure == "pass rate" and minimum == 1:  # "every item" includes items of weight 0
            clean = verdict is Verdict.PASS and not stats.failed and not stats.unknown
            verdict = decide(passes_at_worst=clean, passes_at_best=not stats.failed)
        text = f"{measure} {_shown(estimate)}, needs {minimum:g} ({_counts(stats, key)})"
    text, scope = (text, {}) if key is None else (f"{key}: {text}", {"metric": key})
    return Finding(verdict, text, _examples(run.tally, key, verdict), scope)


def _across_metrics(run: RunStats) -> tuple[Estimate, float | None]:
    """The mean of the metrics' means, and of their coverages. Optional sources count only where known."""
    means, coverages = [], []
    for key, stats in run.metrics.items():
        if run.tally.table.accumulator(key).never_applied:  # or one crash would give it a mean of 0
            continue
        if stats.coverage is not None and run.requires(source_of(key)):
            means.append(stats.mean)
            coverages.append(stats.coverage)
        elif (value := stats.mean.value) is not None:
            if errors := stats.agent_errors:
                applying = stats.total - stats.not_applicable
                value = round(value * _error_correction(stats.measured, errors, applying), 8)
            means.append(Estimate(value, None, value, value))
    if not means:
        return Estimate(), None
    values = [mean.value for mean in means if mean.value is not None]
    low, high = share(sum(m.low for m in means), len(means)), share(sum(m.high for m in means), len(means))
    coverage = share(sum(coverages), len(coverages)) if coverages else 1.0
    return Estimate(fmean(values) if values else None, None, low, high), coverage


def _error_correction(measured: int, errors: int, applying: int) -> float:
    """Rescale a mean of known scores. Agent errors are always known, so they are over-represented in it."""
    return (1 - errors / applying) * (measured + errors) / (measured or 1)


def _shown(estimate: Estimate) -> str:
    if estimate.low == estimate.high:
        return _figure(estimate.low)
    if estimate == Estimate():
        return "unknown"
    return f"between {_figure(estimate.low)} and {_figure(estimate.high)}"


def _figure(value: float) -> str:
    """Three decimals, or more where those would round a near miss onto a limit such as 0.9 or 1."""
    short = f"{value:.3f}"
    return f"{value:.6g}" if short.endswith("0") else short


def _counts(stats: MetricStats, key: str | None) -> str:
    counts = {
        "failed": stats.failed,
        "inconclusive" if key is None else "unknown": stats.unknown,
        "not applicable": stats.not_applicable,
    }
    return ", ".join([f"{stats.passed} passed", *[f"{n} {kind}" for kind, n in counts.items() if n]])


def _examples(tally: Tally, key: str | None, verdict: Verdict) -> tuple[Example, ...]:
    if verdict is Verdict.PASS:
        return ()
    return tuple(tally.examples.get((key, verdict)) or tally.examples.get((None, verdict), ()))

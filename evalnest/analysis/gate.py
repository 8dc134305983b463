"""Gates: the limits that a run must meet, and the check that gives one finding per limit."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

from attrs import Attribute, astuple, evolve, field, frozen

from evalnest.formatting import line
from evalnest.model import UsageError, Verdict
from evalnest.model.rollup import decide
from evalnest.stats.intervals import Estimate, share
from evalnest.stats.metrics import MetricStats, source_of
from evalnest.stats.run import RunStats
from evalnest.stats.tally import Example, Tally

ENDINGS = {Verdict.PASS: "passed", Verdict.FAIL: "failed", Verdict.INCONCLUSIVE: "is inconclusive"}
_LINE = 200


def check_share(name: str, given: object) -> None:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= 1:
        raise UsageError(f"{name}={given!r} is not a number in 0..1; a percentage such as 5% is written 0.05")


def _check_limit(_gate: object, option: "Attribute[Any]", limit: object) -> None:
    if limit is not None:
        check_share(option.name, limit)


def _check_metrics(_gate: object, _option: object, metrics: object) -> None:
    if not isinstance(metrics, Mapping):
        raise UsageError(f"metrics={metrics!r} is not a mapping; write {{'NAME': Gate(min_mean=0.8)}}")
    for name, limits in metrics.items():
        if not isinstance(limits, Gate) or limits.metrics or limits.each_agent:
            raise UsageError(f"metrics[{name!r}] must be a Gate with only limits, such as Gate(min_mean=0.8)")


@frozen(kw_only=True)
class Gate:
    """Limits on a run. Where no pass rate and no mean is set, every item must pass.

    A limit passes if it holds however the unknown scores turn out, fails if it fails however they turn
    out, and is otherwise inconclusive. Low coverage is not the agent's fault, so it is inconclusive too.
    """

    min_pass_rate: float | None = field(default=None, validator=_check_limit)
    min_mean: float | None = field(default=None, validator=_check_limit)
    min_coverage: float | None = field(default=None, validator=_check_limit)
    metrics: "Mapping[str, Gate]" = field(factory=dict, validator=_check_metrics)
    """Limits on single metrics, by `source:metric` or by a name that only one source has."""
    each_agent: bool = False
    """Each agent of a workflow must meet the limits too, on its own parts."""

    @property
    def sets_quality(self) -> bool:
        """Whether a pass rate or a mean is set anywhere."""
        own = self.min_pass_rate is not None or self.min_mean is not None
        return own or any(limits.sets_quality or limits == Gate() for limits in self.metrics.values())

    def validate(self, keys: Iterable[str], unnamed_sources: Collection[str] = ()) -> None:
        """Raise `UsageError` if a metric is not among `keys`. It can be called before a run."""
        keys = list(keys)
        for name in self.metrics:
            find_key(name, keys, unnamed_sources)


def find_key(name: str, keys: Collection[str], unnamed_sources: Collection[str] = ()) -> str:
    """Resolve `name` to a `source:metric` key. A source in `unnamed_sources` may have any metric."""
    if name in keys:
        return name
    found = [key for key in keys if key.partition(":")[2] == name]
    if len(found) > 1:
        raise UsageError(f"metric {name!r} is in several sources; write {' or '.join(found)}")
    if found:
        return found[0]
    source, colon, _ = name.partition(":")
    if colon and source in unnamed_sources:
        return name
    if not colon and unnamed_sources:
        return f"{min(unnamed_sources)}:{name}"
    raise UsageError(f"there is no metric {name!r}; the metrics are {', '.join(keys) or 'none'}")


@frozen
class Finding:
    """The verdict on one limit, with a few of the items that missed it."""

    verdict: Verdict
    text: str
    examples: tuple[Example, ...] = ()


@frozen
class GateResult:
    """One finding per limit. The verdict is the worst of theirs."""

    findings: tuple[Finding, ...]
    gate: Gate | None = field(default=None, eq=False)
    """The gate that was checked, if one was given."""

    @property
    def verdict(self) -> Verdict:
        seen = {finding.verdict for finding in self.findings}
        return decide(passes_at_worst=seen == {Verdict.PASS}, passes_at_best=Verdict.FAIL not in seen)

    def explain(self, subject: str = "evaluation") -> str:
        """A few lines on the limits that were not met."""
        lines = [f"The {subject} {ENDINGS[self.verdict]}"]
        for finding in self.findings:
            if finding.verdict is not Verdict.PASS:
                lines.append(f"  {line(finding.text, _LINE)}")
                for each in finding.examples:
                    lines.append(f"    {line(': '.join(filter(None, astuple(each))), _LINE)}")
        return "\n".join(lines)


def check(run: RunStats, gate: Gate | None) -> GateResult:
    """Check a run against a gate. Without one, every item must pass."""
    return GateResult(tuple(_findings(run, gate or Gate())), gate)


def _findings(run: RunStats, gate: Gate) -> Iterator[Finding]:
    if not run.overall.total:
        yield Finding(Verdict.INCONCLUSIVE, "the run has no items")
        return
    if not run.info.complete:
        yield Finding(Verdict.INCONCLUSIVE, "the run is not complete, so items may be missing")
    scopes: list[tuple[str | None, Gate]] = [
        (None, gate if gate.sets_quality else evolve(gate, min_pass_rate=1.0))
    ]
    for name, limits in gate.metrics.items():
        key = find_key(name, run.metrics, run.tally.table.unnamed_sources)
        scopes.append((key, Gate(min_pass_rate=1.0) if limits == Gate() else limits))
    for scope, limits in scopes:
        yield from _limits(run, limits, scope)
    if gate.each_agent:
        yield from _agent_findings(run, scopes)


def _agent_findings(run: RunStats, scopes: list[tuple[str | None, Gate]]) -> Iterator[Finding]:
    if not run.agents:
        yield Finding(Verdict.INCONCLUSIVE, "the gate covers each agent, but no item has several agents")
    for agent, part in run.agents.items():
        for key, limits in scopes:
            # A metric that never applies to an agent, such as a tool check, sets no limit for it.
            if key is None or part.tally.table.accumulator(key).stats().coverage is not None:
                for finding in _limits(part, limits, key):
                    yield evolve(finding, text=f"agent {agent}: {finding.text}")


def _limits(run: RunStats, limits: Gate, key: str | None) -> Iterator[Finding]:
    if key is None:
        stats, mean, coverage = run.overall, *_across_metrics(run)
    else:
        stats = run.metrics.get(key) or run.tally.table.accumulator(key).stats()
        mean, coverage = stats.mean, stats.coverage
    prefix = "" if key is None else f"{key}: "
    for measure, estimate, limit in (
        ("pass rate", stats.pass_rate, limits.min_pass_rate),
        ("mean", mean, limits.min_mean),
    ):
        if limit is not None:
            # Items that an incomplete run has yet to score could lift any figure, though not to 1.
            reachable = estimate.high >= limit or (not run.info.complete and limit < 1)
            known = estimate.value is not None or estimate.low > 0
            verdict = decide(passes_at_worst=known and estimate.low >= limit, passes_at_best=reachable)
            if measure == "pass rate" and limit == 1:  # "every item" includes items of weight 0
                clean = verdict is Verdict.PASS and not stats.failed and not stats.unknown
                verdict = decide(passes_at_worst=clean, passes_at_best=not stats.failed)
            text = f"{prefix}{measure} {_shown(estimate)}, needs {limit:g} ({_counts(stats, key)})"
            yield Finding(verdict, text, _examples(run.tally, key, verdict))
    if limits.min_coverage is not None:
        enough = coverage is not None and coverage >= limits.min_coverage
        verdict = decide(passes_at_worst=enough, passes_at_best=True)
        text = f"{prefix}coverage {coverage or 0:.4g}, needs {limits.min_coverage:g}"
        yield Finding(verdict, text, _examples(run.tally, key, verdict))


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

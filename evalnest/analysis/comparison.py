"""Test whether an agent got worse between two runs of the same cases."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from attrs import frozen

from evalnest.analysis.difference import CaseChange, Difference, Pairs, difference
from evalnest.analysis.gate import Finding, GateResult, check_share, find_key
from evalnest.formatting import MAX_LISTED_CASES, line
from evalnest.model import UsageError, Verdict
from evalnest.stats.metrics import MetricAccumulator, MetricTable, source_of
from evalnest.stats.repetitions import Trials
from evalnest.stats.run import RunStats

_NOT_RUN = Trials(unknown=1, open_weight=1.0, open_high=1.0)


@frozen(kw_only=True, repr=False)
class RunDifferences:
    """How each measure changed between two runs, and the verdict on those changes."""

    base: RunStats
    new: RunStats
    margin: float
    alpha: float
    confidence: float
    """The confidence level of each two-sided interval, after allowing for the number of tests."""
    cases: int
    """How many cases both runs have."""
    overall: Difference
    """The change in the items' pass rate."""
    metrics: dict[str, Difference]
    gaps: tuple[str, ...]
    """Missing cases or metrics. Any of them keeps the comparison from passing."""
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Comparison of {self.cases} cases: {self.verdict}>"

    @property
    def broke(self) -> tuple[CaseChange, ...]:
        return self.overall.broke

    @property
    def fixed(self) -> tuple[CaseChange, ...]:
        return self.overall.fixed

    @property
    def verdict(self) -> Verdict:
        return self.check().verdict

    def check(self) -> GateResult:
        rows = [row for row in (self.overall, *self.metrics.values()) if row.gated]
        findings = [Finding(row.verdict, f"{row.name}: {row.reason}") for row in rows]
        return GateResult((*findings, *[Finding(Verdict.INCONCLUSIVE, gap) for gap in self.gaps]))

    def assert_passed(self) -> None:
        """Raise `AssertionError`, with the reasons, unless the verdict is pass."""
        __tracebackhide__ = True
        result = self.check()
        if result.verdict is not Verdict.PASS:
            notes = [f"warning: {warning}" for warning in self.warnings]
            if self.broke:
                notes.insert(0, f"broke: {_few([change.case for change in self.broke])}")
            raise AssertionError("\n  ".join([result.explain("comparison"), *map(line, notes)]))

    def summary(self) -> dict[str, Any]:
        """The verdict and the numbers, as plain JSON data."""
        return {
            "verdict": self.verdict.value,
            "cases": self.cases,
            "margin": self.margin,
            "alpha": self.alpha,
            "confidence": self.confidence,
            "pass_rate": _summarize(self.overall),
            "metrics": {key: _summarize(row) for key, row in self.metrics.items()},
            "broke": [change.case for change in self.broke[:MAX_LISTED_CASES]],
            "fixed": [change.case for change in self.fixed[:MAX_LISTED_CASES]],
            "gaps": list(self.gaps),
            "warnings": list(self.warnings),
        }


def compare_runs(
    base: RunStats, new: RunStats, *, margin: float, alpha: float, metrics: Iterable[str] | None
) -> RunDifferences:
    """Test whether `new` is worse than `base`. `evalnest.compare` describes the options."""
    check_share("margin", margin)
    if others := [run for run in (base, new) if not isinstance(run, RunStats)]:
        raise UsageError(f"compare takes two reports, not {others[0]!r:.80}; load_report reads a stored one")
    if not isinstance(alpha, float) or not 0 < alpha < 0.5:
        raise UsageError(
            f"alpha={alpha!r} is the accepted rate of false alarms; give one above 0 and below 0.5"
        )
    optional = [name for name in new.sources if metrics is None and not new.requires(name)]
    before, after = _RunByCase(base, "the baseline", optional), _RunByCase(new, "the new run", optional)
    shared = before.cases.keys() & after.cases.keys()
    if not shared:
        raise UsageError(
            f"the runs share no case: the baseline has {_few(before.cases)}, and the new run has "
            f"{_few(after.cases)}; give the same task the same id or case in both"
        )

    old_keys, new_keys = before.keys(after), after.keys(before)
    keys = [key for key in new_keys if key in old_keys]
    pairs = {key: _pair(before, after, key) for key in keys}
    dropped = [key for key in old_keys if key not in new_keys]
    added = [key for key in new_keys if key not in old_keys]
    if metrics is None:
        # A metric that had no score in the baseline cannot have got worse.
        wanted = [
            key for key in old_keys if (sums := before.accumulator(key)).cases and not sums.never_applied
        ]
        wanted = [key for key in wanted if source_of(key) not in optional or _has_values(pairs.get(key, {}))]
    else:
        names = [metrics] if isinstance(metrics, str) else metrics
        wanted = [find_key(name, dict.fromkeys([*old_keys, *added])) for name in names]
    tested = [key for key in keys if key in wanted]
    # Items' verdicts are comparable only where the same metrics decided them.
    test_overall = metrics is None and not dropped and not added
    tail = alpha / max(1, len(tested) + test_overall)

    gaps = [run.gap for run in (before, after) if run.gap]
    if lost := [
        key for key in wanted if key not in keys and (metrics is not None or base.requires(source_of(key)))
    ]:
        gaps.append(f"{_few(lost)} ran in only one run; name the metrics to compare, or run the same in both")
    if not tested and not test_overall:
        gaps.append("the runs share no metric")
    warnings = [
        *_case_warnings(before, after, shared),
        *_metric_warnings(before, after, pairs, dropped + added),
    ]

    def row(name: str, paired: Pairs, gated: bool, optional: bool = False) -> Difference:
        return difference(name, paired, margin=margin, tail=tail, gated=gated, optional=optional)

    return RunDifferences(
        base=base,
        new=new,
        margin=margin,
        alpha=alpha,
        confidence=1 - 2 * tail,
        cases=len(shared),
        overall=row("pass rate", _pair(before, after, None), test_overall),
        metrics={key: row(key, pairs[key], key in tested, source_of(key) in optional) for key in keys},
        gaps=tuple(gaps),
        warnings=tuple(warnings),
    )


def _summarize(row: Difference) -> dict[str, Any]:
    return {
        "verdict": row.verdict.value,
        "gated": row.gated,
        "cases": row.cases,
        "base": row.base,
        "new": row.new,
        "difference": row.change.value,
        "interval": row.change.interval and list(row.change.interval),
        "bounds": [row.change.low, row.change.high],
        "broke": len(row.broke),
        "fixed": len(row.fixed),
        "reason": row.reason,
    }


class _RunByCase:
    """A run's sums by case. An item without a case is its own case, named by its id."""

    def __init__(self, stats: RunStats, name: str, optional: Collection[str]) -> None:
        self.stats, self.name = stats, name
        # While an optional source is down, the agent's errors would be all that is known of its metrics.
        self.table = MetricTable(optional=optional)
        self.unreadable = 0
        self.tasks: set[tuple[str, int]] = set()
        for position, result in enumerate(stats.items):
            item = result.item
            self.unreadable += item.unreadable is not None
            case = item.case or item.id or str(position)
            self.table.add(result, case, result.error is not None)
            self.tasks.add((case, hash((str(item.query), str(item.expected_output)))))
        self.cases = self.table.items.cases
        if (held := self.table.items.size) < stats.overall.total:
            raise UsageError(
                f"{name} holds only {held:,} of its {stats.overall.total:,} results; "
                "run it without keep=, or with a journal"
            )

    @property
    def gap(self) -> str | None:
        """Why the run may lack cases that it was meant to have."""
        if not self.stats.info.complete:
            return f"{self.name} is not complete"
        if self.unreadable:
            return f"{self.unreadable:,} of the records of {self.name} could not be read"
        return None

    def accumulator(self, key: str | None) -> MetricAccumulator:
        return self.table.items if key is None else self.table.accumulator(key)

    def keys(self, other: "_RunByCase") -> list[str]:
        """The metric keys. A source that was down throughout named none, so it gets the other run's."""
        borrowed = (
            self.table.unnamed_sources
            & {source_of(key) for key in other.table.keys} - other.table.unnamed_sources
        )
        own = [key for key in self.stats.metrics if source_of(key) not in borrowed]
        return own + [key for key in other.stats.metrics if source_of(key) in borrowed]


def _pair(before: _RunByCase, after: _RunByCase, key: str | None) -> Pairs:
    """Pair the cases. One that a run lacks is unknown if the run has a gap, and otherwise left out."""
    old, new = before.accumulator(key).cases, after.accumulator(key).cases
    if before.gap:
        old = {case: _NOT_RUN for case in new if case not in before.cases} | old
    if after.gap:
        new = {case: _NOT_RUN for case in old if case not in after.cases} | new
    return {case: (trials, new[case]) for case, trials in old.items() if case in new}


def _has_values(pairs: Pairs) -> bool:
    return any(base.weight and new.weight for base, new in pairs.values())


def _case_warnings(before: _RunByCase, after: _RunByCase, shared: set[str]) -> Iterator[str]:
    for run in (before, after):
        if alone := [case for case in run.cases if case not in shared]:
            yield f"cases that only {run.name} has: {_few(alone)}"
    if changed := shared - {case for case, _ in before.tasks & after.tasks}:
        yield f"cases whose query or expected output differs: {_few(sorted(changed))}"


def _metric_warnings(
    before: _RunByCase, after: _RunByCase, keys: Iterable[str], unshared: list[str]
) -> Iterator[str]:
    if unshared:
        yield f"metrics that only one run has, so that the pass rate is not tested: {_few(unshared)}"
    for key in keys:
        old, new = before.accumulator(key).cases, after.accumulator(key).cases
        if gone := [case for case in old if case not in new and case in after.cases]:
            yield f"{key} no longer applies to, or was not sampled on: {_few(gone)}"
        differences = list(_judging_differences(before.stats, after.stats, key))
        yield from differences
        fingerprints = {_fingerprint(run.stats, key) for run in (before, after)} - {None}
        if len(fingerprints) > 1 and not differences:
            yield f"{key} has other settings or code than in the baseline"


def _judging_differences(base: RunStats, new: RunStats, key: str) -> Iterator[str]:
    old, now = base.tally.judges.get(key, ()), new.tally.judges.get(key, ())
    both = {judging.leaf for judging in old} & {judging.leaf for judging in now}
    for what, attribute in (("judge", "model"), ("rubric version", "rubric_version")):
        was, became = (
            {(judging.leaf, getattr(judging, attribute)) for judging in side if judging.leaf in both}
            for side in (old, now)
        )
        if was != became:
            first, second = (
                sorted({str(value) for _, value in side})
                for side in (was - became or was, became - was or became)
            )
            yield f"{key} has another {what}: {_few(first)} in the baseline, {_few(second)} now"


def _fingerprint(stats: RunStats, key: str) -> str | None:
    source = stats.sources.get(source_of(key))
    return None if source is None else source.metrics.get(key)


def _few(names: Collection[str]) -> str:
    first = ", ".join(list(names)[:5]) or "none"
    return first if len(names) <= 5 else f"{first} and {len(names) - 5} more"

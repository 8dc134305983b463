"""Pair two runs by case, and warn where their cases, metrics or judges differ."""

from collections.abc import Collection, Iterable, Iterator

from evalnest.analysis.difference import Pairs
from evalnest.model import UsageError
from evalnest.stats.metrics import MetricAccumulator, MetricTable, source_of
from evalnest.stats.repetitions import Trials
from evalnest.stats.run import RunStats

_NOT_RUN = Trials(unknown=1, open_weight=1.0, open_high=1.0)


class RunByCase:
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

    def keys(self, other: "RunByCase") -> list[str]:
        """The metric keys. A source that was down throughout named none, so it gets the other run's."""
        borrowed = (
            self.table.unnamed_sources
            & {source_of(key) for key in other.table.keys} - other.table.unnamed_sources
        )
        own = [key for key in self.stats.metrics if source_of(key) not in borrowed]
        return own + [key for key in other.stats.metrics if source_of(key) in borrowed]


def pair(before: RunByCase, after: RunByCase, key: str | None) -> Pairs:
    """Pair the cases. One that a run lacks is unknown if the run has a gap, and otherwise left out."""
    old, new = before.accumulator(key).cases, after.accumulator(key).cases
    if before.gap:
        old = {case: _NOT_RUN for case in new if case not in before.cases} | old
    if after.gap:
        new = {case: _NOT_RUN for case in old if case not in after.cases} | new
    return {case: (trials, new[case]) for case, trials in old.items() if case in new}


def has_values(pairs: Pairs) -> bool:
    return any(base.weight and new.weight for base, new in pairs.values())


def case_warnings(before: RunByCase, after: RunByCase, shared: set[str]) -> Iterator[str]:
    for run in (before, after):
        if alone := [case for case in run.cases if case not in shared]:
            yield f"cases that only {run.name} has: {first_names(alone)}"
    if changed := shared - {case for case, _ in before.tasks & after.tasks}:
        yield f"cases whose query or expected output differs: {first_names(sorted(changed))}"


def metric_warnings(
    before: RunByCase, after: RunByCase, keys: Iterable[str], unshared: list[str]
) -> Iterator[str]:
    if unshared:
        yield f"metrics that only one run has, so that the pass rate is not tested: {first_names(unshared)}"
    for key in keys:
        old, new = before.accumulator(key).cases, after.accumulator(key).cases
        if gone := [case for case in old if case not in new and case in after.cases]:
            yield f"{key} no longer applies to, or was not sampled on: {first_names(gone)}"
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
            yield f"{key} has another {what}: {first_names(first)} in the baseline, {first_names(second)} now"


def _fingerprint(stats: RunStats, key: str) -> str | None:
    source = stats.sources.get(source_of(key))
    return None if source is None else source.metrics.get(key)


def first_names(names: Collection[str]) -> str:
    first = ", ".join(list(names)[:5]) or "none"
    return first if len(names) <= 5 else f"{first} and {len(names) - 5} more"

"""Metrics over many items: their running sums, and the statistics that follow from them."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self

from attrs import Factory, astuple, define, evolve, fields, frozen

from evalnest.model import ItemResult, Score, Verdict
from evalnest.stats.intervals import Estimate, Interval, Moments, share
from evalnest.stats.repetitions import NO_TRIALS, PassK, RunCounts, Trials, pass_k

CASE_SOURCE = "case"
"""The source of the checks that each case names for itself."""
_AS_SCORE = {Verdict.PASS: Score(1.0), Verdict.FAIL: Score(0.0), Verdict.INCONCLUSIVE: Score(None)}


@frozen(kw_only=True)
class MetricStats:
    """One metric's statistics, where total = passed + failed + unknown + not_applicable."""

    total: int
    passed: int
    failed: int
    unknown: int
    not_applicable: int
    measured: int
    """Scores that have a value."""
    agent_errors: int
    """Runs in which the agent failed. They are among `failed`, and count as 0 in the mean."""
    pass_rate: Estimate
    mean: Estimate
    coverage: float | None
    """The measured share of the applicable scores. None if no score is applicable."""
    pass_k: tuple[PassK, ...]
    """For k = 1, 2, and so on. Empty unless some case was repeated."""

    def as_range(self) -> "MetricStats":
        """With only the bounds of each rate and mean."""
        rows = tuple(row.as_range() for row in self.pass_k)
        return evolve(self, pass_rate=self.pass_rate.as_range(), mean=self.mean.as_range(), pass_k=rows)


@define
class MetricAccumulator:
    """One metric's running counts and weighted sums. Memory grows only with the number of named cases."""

    passed: int = 0
    failed: int = 0
    unknown: int = 0
    not_applicable: int = 0
    valued: int = 0
    graded: int = 0
    """Values other than 0 and 1."""
    agent_errors: int = 0
    unknown_weight: float = 0.0
    open_weight: float = 0.0
    open_low: float = 0.0
    open_high: float = 0.0
    unmeasured_weight: float = 0.0
    plain_passes: int = 0
    """Passes of value 1 and weight 1, without a case. A count is all that their moments need."""
    verdicts: Moments = Factory(Moments)
    """This and `values` cover the other items without a case. `_moments` adds the rest."""
    values: Moments = Factory(Moments)
    cases: dict[str, Trials] = Factory(dict)

    def add_full_pass(self, case: str | None) -> None:
        """Count a pass of value 1 and weight 1, as `add` would but sooner. Most scores are such."""
        self.passed += 1
        self.valued += 1
        if case is None:
            self.plain_passes += 1
        else:
            self.cases[case] = _with_full_pass(self.cases[case]) if case in self.cases else _ONE_FULL_PASS

    def add(self, score: Score, weight: float, case: str | None) -> None:
        verdict, value = score.verdict, score.value
        if verdict == "pass":  # on this hot path, strings are quicker than looking up enum members
            self.passed += 1
            if case is None:
                self.verdicts.add(weight, weight)
        elif verdict == "fail":
            self.failed += 1
            if case is None:
                self.verdicts.add(weight, 0.0)
        elif score.state == "not_applicable":
            self.not_applicable += 1
            return
        else:
            self.unknown += 1
            self.unknown_weight += weight
        if value is None:
            self.open_weight += weight
            self.open_low += weight * score.low
            self.open_high += weight * score.high
            self.unmeasured_weight += weight * (1 - score.coverage)
        else:
            self.valued += 1
            if 0.0 < value < 1.0:
                self.graded += 1
            if case is None:
                self.values.add(weight, weight * value)
        if case is not None:
            past = self.cases.get(case, NO_TRIALS)
            self.cases[case] = _with_score(past, verdict, value, score.low, score.high, weight)

    def merge(self, other: "MetricAccumulator") -> None:
        for name in (*_SUMS, "verdicts", "values"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        cases = self.cases
        both = {case: cases[case].plus(trials) for case, trials in other.cases.items() if case in cases}
        cases |= other.cases | both

    def to_data(self) -> dict[str, Any]:
        """Most cases have the same few histories, so each history is written once."""
        histories: dict[Trials, int] = {}
        cases = {case: histories.setdefault(trials, len(histories)) for case, trials in self.cases.items()}
        return {
            "sums": [getattr(self, name) for name in _SUMS],
            "moments": [list(astuple(self.verdicts)), list(astuple(self.values))],
            "histories": [list(trials) for trials in histories],
            "cases": cases,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        histories = [Trials._make(history) for history in data["histories"]]
        verdicts, values = (Moments(*sums) for sums in data["moments"])
        cases = {case: histories[index] for case, index in data["cases"].items()}
        sums = dict(zip(_SUMS, data["sums"], strict=True))
        return cls(**sums, verdicts=verdicts, values=values, cases=cases)

    @property
    def size(self) -> int:
        return self.passed + self.failed + self.unknown + self.not_applicable

    @property
    def never_applied(self) -> bool:
        """Whether the metric applied to none of the runs that the agent finished."""
        return 0 < self.not_applicable == self.size - self.agent_errors

    def stats(self) -> MetricStats:
        histories = Counter(self.cases.values())
        verdicts, values = self._moments(histories)
        weight, lost = values.weight + self.open_weight, self.unknown_weight
        rate = _estimate(verdicts, verdicts.rate_interval(self.passed + self.failed), lost, 0.0, lost)
        interval = values.mean_interval() if self.graded else values.rate_interval(self.valued)
        mean = _estimate(values, interval, self.open_weight, self.open_low, self.open_high)
        measured = self.valued - self.agent_errors
        stats = MetricStats(
            total=self.size,
            passed=self.passed,
            failed=self.failed,
            unknown=self.unknown,
            not_applicable=self.not_applicable,
            measured=measured,
            agent_errors=self.agent_errors,
            pass_rate=rate,
            mean=mean if measured else mean.as_range(),
            coverage=share(weight - self.unmeasured_weight, weight) if weight else None,
            pass_k=self._pass_k(histories),
        )
        # After an outage only the agent's errors may be known. Their zeros do not represent the rest.
        return (
            stats
            if self.passed + self.failed > self.agent_errors
            else evolve(stats.as_range(), mean=stats.mean)
        )

    def _moments(self, histories: Counter[Trials]) -> tuple[Moments, Moments]:
        """The moments of the verdicts and of the values, with each case as one cluster."""
        verdicts, values = Moments(), Moments()
        verdicts.add(1.0, 1.0, self.plain_passes)
        values.add(1.0, 1.0, self.plain_passes)
        for trials, times in histories.items():
            verdicts.add(trials.pass_weight + trials.fail_weight, trials.pass_weight, times)
            values.add(trials.weight, trials.total, times)
        return verdicts + self.verdicts, values + self.values

    def _pass_k(self, histories: Counter[Trials]) -> tuple[PassK, ...]:
        runs: RunCounts = Counter()
        for trials, times in histories.items():
            runs[trials[:3]] += times
        if max(map(sum, runs), default=0) < 2:
            return ()
        # An item without a case counts as a case that ran once.
        for index, count in enumerate((self.passed, self.failed, self.unknown)):
            alone = count - sum(outcome[index] * times for outcome, times in runs.items())
            runs[int(index == 0), int(index == 1), int(index == 2)] += alone
        return pass_k(+runs)


_SUMS = [field.name for field in fields(MetricAccumulator) if field.type in (int, float)]


class MetricTable:
    """An accumulator for each metric, and one for the items' verdicts, over one group of items."""

    def __init__(self, optional: Collection[str] = ()) -> None:
        """An agent's error counts as 0 for every metric, or as unknown for `optional` sources."""
        self._optional = optional
        self.items = MetricAccumulator()
        self._metrics: defaultdict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
        # An evaluator that fails before it has named its metrics leaves one unknown score, under its own
        # name. Those are kept apart, because each counts as unknown for every metric of its source.
        self._source_failures: defaultdict[str, MetricAccumulator] = defaultdict(MetricAccumulator)

    def add(
        self, result: ItemResult, case: str | None, crashed: bool, weights: Mapping[str, float] | None = None
    ) -> bool:
        """Returns whether it and all its scores were passes of value 1 and weight 1."""
        scores, metrics = result.scores, self._metrics
        weight, plain, full = 1.0, not weights and not crashed, True
        for key, score in scores.items():
            if plain and score.value == 1.0 and score.verdict == "pass":
                metrics[key].add_full_pass(case)
                continue
            full = False
            if weights:
                weight = weights.get(source_of(key), 1.0)
            if not crashed and score.value is not None:
                metrics[key].add(score, weight, case)
                continue
            source_failed = score.value is None and score.unknown and _alone_in_source(key, scores)
            if source_failed and score.cause is None and source_of(key) == CASE_SOURCE:
                source_failed = False  # its case has only this check
            accumulator = (self._source_failures if source_failed else metrics)[key]
            if crashed and source_of(key) in self._optional:
                score = _AS_SCORE[Verdict.INCONCLUSIVE]
            elif crashed:  # ignoring a crash, or scoring its partial run, would favour the agent
                accumulator.agent_errors += 1
                score = _AS_SCORE[Verdict.FAIL]
            accumulator.add(score, weight, case)
        if plain and result.verdict == "pass":
            self.items.add_full_pass(case)
            return full
        self.items.agent_errors += crashed
        self.items.add(_AS_SCORE[result.verdict], item_weight(scores, weights) if weights else 1.0, case)
        return False

    def add_full_passes(self, keys: Iterable[str], times: int) -> None:
        """Count that many such items, which have no case."""
        for accumulator in (self.items, *[self._metrics[key] for key in keys]):
            accumulator.passed += times
            accumulator.valued += times
            accumulator.plain_passes += times

    def merge(self, other: "MetricTable") -> None:
        self.items.merge(other.items)
        for mine, theirs in (
            (self._metrics, other._metrics),
            (self._source_failures, other._source_failures),
        ):
            for key, accumulator in theirs.items():
                mine[key].merge(accumulator)

    def rename(self, renamed: Callable[[str], str]) -> None:
        self._metrics, self._source_failures = (
            defaultdict(MetricAccumulator, {renamed(key): each for key, each in accumulators.items()})
            for accumulators in (self._metrics, self._source_failures)
        )

    def to_data(self) -> dict[str, Any]:
        return {
            "items": self.items.to_data(),
            "metrics": {key: each.to_data() for key, each in self._metrics.items()},
            "source_failures": {key: each.to_data() for key, each in self._source_failures.items()},
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        table = cls()
        table.items = MetricAccumulator.from_data(data["items"])
        for mine, name in ((table._metrics, "metrics"), (table._source_failures, "source_failures")):
            mine.update({key: MetricAccumulator.from_data(each) for key, each in data[name].items()})
        return table

    @property
    def keys(self) -> list[str]:
        """The metrics seen so far. A failed evaluator goes by its own name until it names its metrics."""
        named = {source_of(key) for key in self._metrics}
        return [*self._metrics, *[key for key in self._source_failures if source_of(key) not in named]]

    @property
    def unnamed_sources(self) -> set[str]:
        """The sources that failed every time before naming their metrics."""
        return {source_of(key) for key in self._source_failures} - {source_of(key) for key in self._metrics}

    def overall(self) -> MetricStats:
        """The statistics of the items' verdicts."""
        stats = self.items.stats()
        if stats.passed:
            return stats
        # One source's outage hides every pass but not another source's failures, so 0% would mislead.
        return evolve(stats.as_range(), mean=stats.pass_rate.as_range())

    def accumulator(self, key: str | None) -> MetricAccumulator:
        """One metric's, or for None that of the items' verdicts."""
        if key is None:
            return self.items
        lost = [
            accumulator
            for name, accumulator in self._source_failures.items()
            if source_of(name) == source_of(key)
        ]
        own = self._metrics.get(key, MetricAccumulator())
        if not lost:
            return own
        whole = MetricAccumulator()
        for accumulator in (own, *lost):
            whole.merge(accumulator)
        return whole


# Most cases have the same few histories. The cache lets them share one record, which saves time and memory.
@functools.lru_cache(maxsize=4096)
def _with_score(
    past: Trials, verdict: Verdict, value: float | None, low: float, high: float, w: float
) -> Trials:
    passed, failed = verdict is Verdict.PASS, verdict is Verdict.FAIL
    decided = (passed, failed, not (passed or failed), passed * w, failed * w)
    if value is None:
        return Trials._make(map(operator.add, past, (*decided, 0, 0, 0, w, w * low, w * high)))
    return Trials._make(map(operator.add, past, (*decided, w, w * value, w * value * value, 0, 0, 0)))


@functools.lru_cache(maxsize=4096)
def _with_full_pass(past: Trials) -> Trials:
    return _with_score(past, Verdict.PASS, 1.0, 1.0, 1.0, 1.0)


_ONE_FULL_PASS = _with_full_pass(NO_TRIALS)


def _estimate(known: Moments, interval: Interval | None, lost: float, low: float, high: float) -> Estimate:
    weight = known.weight + lost
    if not weight:
        return Estimate()
    return Estimate(known.mean, interval, share(known.total + low, weight), share(known.total + high, weight))


def source_of(key: str) -> str:
    """The source in a `source:metric` key."""
    return key.partition(":")[0]


def item_weight(scores: Mapping[str, Score], weights: Mapping[str, float]) -> float:
    """Weight an item by the inverse of its sampling probability: 1 if an unsampled source scored it."""
    seen = [weights.get(source, 1.0) for source in {source_of(key) for key in scores}]
    return 1.0 if 1.0 in seen else sum(seen) / len(weights)


def _alone_in_source(key: str, scores: Mapping[str, Score]) -> bool:
    prefix = source_of(key) + ":"
    for other in scores:  # noqa: SIM110  # an outage sends every score here, and a generator is slower
        if other != key and other.startswith(prefix):
            return False
    return True

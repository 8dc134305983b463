"""A gate's limit, or a fall from a baseline, as a total over the cases that is tested while they finish.

A pass rate of 0.9, for one, holds if the total of each item's pass minus 0.9 is at least 0. Unknown scores
count at their worst towards passing, and at their best towards failing.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from statistics import NormalDist

from evalnest.analysis.comparison import ComparisonOptions
from evalnest.analysis.difference import OUTAGE, SINGLE_CASES
from evalnest.analysis.gate import Limit, find_keys
from evalnest.analysis.pairing import RunByCase, task_of
from evalnest.analysis.reading import case_of
from evalnest.model import ItemResult, UsageError
from evalnest.stats.betting import PositiveTotal
from evalnest.stats.metrics import MetricAccumulator, MetricTable, source_of
from evalnest.stats.paired import Sample, within_case_noise
from evalnest.stats.repetitions import NO_TRIALS, Trials

_CASE = ""
"""The name of the one case in a `FinishedCase`'s tables."""


class FinishedCase:
    """One case's results, and their sums. `tags` are those that its inputs had."""

    def __init__(self, results: Sequence[ItemResult], tags: Collection[str]) -> None:
        self.results, self.tags = results, tags
        self._tables: dict[tuple[str | None, str | None], MetricTable] = {}

    @cached_property
    def task(self) -> tuple[str, int | None]:
        return case_of(self.results[0].item, 0), task_of(self.results[0].item)

    @cached_property
    def is_one_case(self) -> bool:
        return len({case_of(result.item, 0) for result in self.results}) == 1

    def table(self, tag: str | None = None, agent: str | None = None) -> MetricTable:
        """Of the items that have `tag`, or of `agent`'s parts of them."""
        if (table := self._tables.get((tag, agent))) is None:
            table = self._tables[tag, agent] = MetricTable()
            for result in self.results:
                part = result if agent is None else result.agents.get(agent)
                if part is not None and (tag is None or tag in result.item.tags):
                    table.add(part, _CASE, part.error is not None, part.weights)
        return table


class LimitTest:
    """One limit over the `size` cases that it covers. `first` is a further case, which is already known."""

    def __init__(
        self,
        limit: Limit,
        agent: str | None,
        size: int,
        most_weight: float,
        keys: Sequence[str],
        optional: Collection[str],
        first: FinishedCase | None,
    ) -> None:
        self.limit, self.agent, self._keys, self._optional = limit, agent, keys, optional
        self._sound = limit.metric is None or limit.metric in keys
        worst, best = (0.0, 0.0) if first is None else self._margins(first)
        self._above = PositiveTotal(size, limit.minimum and -limit.minimum * most_weight, worst)
        self._below = PositiveTotal(size, (1 - limit.minimum) and (limit.minimum - 1) * most_weight, -best)

    def add(self, case: FinishedCase) -> None:
        worst, best = self._margins(case)
        self._above.add(worst)
        self._below.add(-best)

    def passes(self, chance: float) -> bool:
        return self._sound and (self._above.least_total >= 0 or self._above.evidence * chance >= 1)

    @property
    def may_fail(self) -> bool:
        return self._sound and self.limit.measure != "coverage"

    @property
    def certainly_fails(self) -> bool:
        return self._below.least_total > 0 and self.may_fail

    def fails(self, chance: float) -> bool:
        return self._below.evidence * chance >= 1 and self.may_fail

    def _margins(self, case: FinishedCase) -> tuple[float, float]:
        """By how much one case is above the limit, at worst and at best."""
        measure, minimum, key, tag = self.limit
        table = case.table(tag, self.agent)
        if key is None and measure == "mean":
            low, high, weight = self._mean_of_metrics(table)
        else:
            low, high, weight = _bounds(table.accumulator(key), measure)
        return low - minimum * weight, high - minimum * weight

    def _mean_of_metrics(self, table: MetricTable) -> tuple[float, float, float]:
        """A metric that does not apply to an item counts as unknown there, which can only delay a stop."""
        self._sound = self._sound and set(table.keys) <= set(self._keys)
        items, low, high = table.items.size, 0.0, 0.0
        for key in self._keys:
            scores = table.accumulator(key)
            if source_of(key) in self._optional and scores.agent_errors:
                scores = MetricAccumulator()
            known_low, known_high, weight = _bounds(scores, "mean")
            low, high = low + known_low, high + known_high + items - weight
        return low / len(self._keys), high / len(self._keys), items


class RegressionTest:
    """Whether `compare` will find the whole run's pass rate, or the mean of `key`, below the baseline's.

    It does if the total D of the changes, each with the margin added, is below -z * sqrt(V), where V is the
    total of their noise. Since sqrt(V) <= (V / a + a) / 2 for any a, a total over the cases implies that.
    """

    def __init__(
        self, baseline: RunByCase, key: str | None, size: int, runs: float, margin: float, tail: float
    ) -> None:
        self._baseline, self._key, self._margin = baseline, key, margin
        self._before = baseline.accumulator(key).cases
        self._repeated = runs > 1 or any(trials.runs > 1 for trials in self._before.values())
        shared = max(min(size, len(self._before)), 1)
        self._scale = math.sqrt(0.3 * shared / runs)  # near sqrt(V) is best
        tail *= 1 - SINGLE_CASES * self._repeated
        # `compare` wants stronger evidence after an outage. The last term covers Student's t.
        self._z = [-NormalDist().inv_cdf(each) * (1 + 5 / shared) for each in (tail, tail / 100)]
        self._tests = [
            PositiveTotal(size, -1 - margin - z / (2 * self._scale), -z * self._scale / 2 - 1)
            for z in self._z
        ]
        self._paired = self._incomplete = 0

    def add(self, case: FinishedCase) -> float:
        """Returns the evidence so far."""
        fall, noise = 0.0, 0.0
        name, surely = self._baseline.counterpart(*case.task)
        old, new = self._before.get(name), case.table().accumulator(self._key).cases.get(_CASE)
        if old is not None and new is not None and case.is_one_case:
            before, after = Sample.filled(old, old.open_low), Sample.filled(new, new.open_high)
            change = after.mean - before.mean
            fall = -change - self._margin
            noise = within_case_noise(before, after) if self._repeated else change**2
            self._paired += 1
            self._incomplete += bool(old.open_weight or new.open_weight)
        for test, z in zip(self._tests, self._z, strict=True):
            value = fall - z * noise / (2 * self._scale)
            test.add(value if surely else min(value, 0.0))
        return self._tests[self._incomplete >= OUTAGE / 3 * self._paired].evidence


def regression_tests(
    baseline: RunByCase, options: ComparisonOptions, keys: Collection[str], size: int, runs: float
) -> list[RegressionTest]:
    """For a run that is not sampled. There are none where its comparison cannot be foreseen."""
    if baseline.gap or baseline.weighted or runs == math.inf:
        return []
    old_keys = baseline.stats.metrics
    if options.metrics is None:
        tested: list[str | None] = [None] if set(old_keys) == set(keys) else []
        tail = options.alpha / (1 + len(keys))
    else:
        try:
            shared = [key for key in keys if key in old_keys]
            tested = [key for name in options.metrics for key in find_keys(name, shared)]
        except UsageError:
            return []
        tail = options.alpha / max(len(tested), 1)
    return [RegressionTest(baseline, key, size, runs, options.margin, tail) for key in tested]


def _bounds(scores: MetricAccumulator, measure: str) -> tuple[float, float, float]:
    """The least and the most that one case's scores add to a figure, and what they weigh."""
    trials: Trials = scores.cases.get(_CASE, NO_TRIALS)
    if measure == "pass rate":
        passed, unknown = trials.pass_weight, scores.unknown_weight
        return passed, passed + unknown, passed + unknown + trials.fail_weight
    weight = trials.weight + trials.open_weight
    if measure == "coverage":
        return weight - scores.unmeasured_weight, weight - scores.unmeasured_weight, weight
    return trials.total + trials.open_low, trials.total + trials.open_high, weight

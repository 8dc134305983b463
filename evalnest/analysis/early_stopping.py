"""When the cases that ran, in a random order, settle the verdict of the whole run.

Each limit of a gate says that a total over the cases is at least 0: a pass rate of 0.9, for one, is the
total of each item's pass minus 0.9. Unknown scores count at their worst towards passing, and at their best
towards failing.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import NormalDist

from evalnest.analysis.comparison import ComparisonOptions
from evalnest.analysis.difference import OUTAGE, SINGLE_CASES
from evalnest.analysis.gate import Gate, Limit, find_key
from evalnest.analysis.gate_check import check
from evalnest.analysis.pairing import RunByCase, case_of
from evalnest.model import ItemResult, RunInfo, SourceResult, UsageError, Verdict
from evalnest.stats.betting import PositiveTotal
from evalnest.stats.metrics import MetricAccumulator, MetricTable, source_of
from evalnest.stats.paired import Sample, within_case_noise
from evalnest.stats.repetitions import NO_TRIALS, Trials
from evalnest.stats.run import RunStats

CONFIDENCE = 0.99
WRONG_PASS, WRONG_FAIL = 0.003, 0.007
"""How the chance of a wrong verdict is shared. A bad agent is worth catching sooner."""


class StoppingRule:
    """Takes each case's results in the random order, and says when the verdict is settled."""

    def __init__(
        self,
        gate: Gate | None,
        sources: Mapping[str, SourceResult],
        tags: Sequence[Collection[str]],
        most_weight: float,
        *,
        sampled: bool = False,
        baseline: RunStats | None = None,
    ) -> None:
        """`tags` are those of each case, and `most_weight` bounds the weight of one case's items."""
        self._gate, self._sources, self._most_weight = gate, sources, most_weight
        self._size, self._results, self._cases = len(tags), list[ItemResult](), 0
        self._keys = [key for source in sources.values() for key in source.metrics]
        self._sampled = sampled
        tagged = Counter(tag for case in tags for tag in case)
        self._limits = [] if gate is None and baseline else (gate or Gate()).limits(sorted(tagged))
        self._tests = [
            self._test(part, None, self._size if limit.tag is None else tagged[limit.tag])
            for limit in self._limits
            for part in self._parts(limit)
        ]
        self._each_agent = gate is not None and gate.each_agent
        self._agents: list[str] = []
        self._regression = None
        if baseline is not None and not sampled and set(baseline.metrics) == set(self._keys):
            self._regression = _Regression(baseline, self._size, most_weight)
        # An agent that no case has shown yet, or a regression, could still fail the run.
        self._may_pass = baseline is None and not self._each_agent
        ways = (
            sum(test.limit.measure != "coverage" for test in self._tests) + bool(baseline) + self._each_agent
        )
        self._wrong_fail = WRONG_FAIL / max(ways, 1)

    def add(self, results: Sequence[ItemResult], tags: Collection[str]) -> tuple[Verdict, float] | None:
        """The verdict and its confidence, once they are settled."""
        self._results += results
        self._cases += 1
        table = _table(results)
        for test in self._tests:
            tag = test.limit.tag
            if test.agent is not None:
                test.add(_table(each.agents[test.agent] for each in results if test.agent in each.agents))
            elif tag is None:
                test.add(table)
            elif tag in tags:
                test.add(_table(each for each in results if tag in each.item.tags))
        if self._each_agent:
            self._test_new_agents(results)
        if any(test.certainly_fails for test in self._tests):
            return Verdict.FAIL, 1.0
        if any(test.fails(self._share_of(test)) for test in self._tests):
            return Verdict.FAIL, CONFIDENCE
        if self._regression is not None and self._regression.add(results) * self._wrong_fail >= 1:
            return Verdict.FAIL, CONFIDENCE
        # Every limit must hold, so each may take the whole chance of a wrong pass.
        if self._may_pass and all(test.passes(WRONG_PASS) for test in self._tests) and self._passes_so_far():
            return Verdict.PASS, 1.0 if all(test.passes(0) for test in self._tests) else CONFIDENCE
        return None

    def _passes_so_far(self) -> bool:
        """A gate also asks for what no total shows, such as that each metric checked something."""
        return check(RunStats(self._results, self._sources, RunInfo()), self._gate).verdict is Verdict.PASS

    def _parts(self, limit: Limit) -> list[Limit]:
        if limit.measure == "coverage" and limit.metric is None:  # it holds if it holds for each metric
            required = [key for key in self._keys if self._sources[source_of(key)].required]
            return [limit._replace(metric=key) for key in required]
        return [limit]

    def _test(
        self, limit: Limit, agent: str | None, size: int, first: MetricTable | None = None
    ) -> "_LimitTest":
        most = self._most_weight
        if limit.metric is not None:
            try:
                limit = limit._replace(metric=find_key(limit.metric, self._keys))
            except UsageError:  # an evaluator names it only once it answers
                most = math.inf
        elif limit.measure == "mean" and (self._sampled or agent is not None):
            most = math.inf  # the metrics' means are over different items, so theirs is no total
        optional = {name for name, source in self._sources.items() if not source.required}
        return _LimitTest(limit, agent, size, most, self._keys, optional, first)

    def _test_new_agents(self, results: Sequence[ItemResult]) -> None:
        for agent in dict.fromkeys(name for each in results for name in each.agents):
            if agent not in self._agents:
                self._agents.append(agent)
                first = _table(each.agents[agent] for each in results if agent in each.agents)
                limits = [
                    limit for limit in self._limits if limit.tag is None and limit.measure != "coverage"
                ]
                self._tests += [self._test(limit, agent, self._size - self._cases, first) for limit in limits]

    def _share_of(self, test: "_LimitTest") -> float:
        if test.agent is None:
            return self._wrong_fail
        number = self._agents.index(test.agent) + 1  # these shares add up to 1, however many agents come
        return self._wrong_fail / (number * (number + 1)) / len(self._limits)


class _LimitTest:
    """One limit over the `size` cases that it covers."""

    def __init__(
        self,
        limit: Limit,
        agent: str | None,
        size: int,
        most_weight: float,
        keys: Sequence[str],
        optional: Collection[str],
        first: MetricTable | None,
    ) -> None:
        self.limit, self.agent, self._keys, self._optional = limit, agent, keys, optional
        self._sound = True
        worst, best = (0.0, 0.0) if first is None else self._margins(first)
        self._above = PositiveTotal(size, limit.minimum and -limit.minimum * most_weight, worst)
        self._below = PositiveTotal(size, (1 - limit.minimum) and (limit.minimum - 1) * most_weight, -best)

    def add(self, table: MetricTable) -> None:
        worst, best = self._margins(table)
        self._above.add(worst)
        self._below.add(-best)

    def passes(self, chance: float) -> bool:
        return self._sound and (self._above.least_total >= 0 or self._above.evidence * chance >= 1)

    @property
    def certainly_fails(self) -> bool:
        return self._may_fail and self._below.least_total > 0

    def fails(self, chance: float) -> bool:
        return self._may_fail and self._below.evidence * chance >= 1

    @property
    def _may_fail(self) -> bool:
        return self._sound and self.limit.measure != "coverage"

    def _margins(self, table: MetricTable) -> tuple[float, float]:
        """By how much one case is above the limit, at worst and at best."""
        measure, minimum, key, _ = self.limit
        if key is None and measure == "mean":
            low, high, weight = self._mean_of_metrics(table)
        else:
            self._sound = self._sound and (key is None or key in self._keys)
            low, high, weight = _bounds(table.items if key is None else table.accumulator(key), measure)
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


class _Regression:
    """Whether `compare` will find the whole run's pass rate below the baseline's.

    It does if the changes' total D is below -z * sqrt(V), where V is the total of their noise. Since
    sqrt(V) <= (V / a + a) / 2 for any a, a total over the cases implies that.
    """

    def __init__(self, baseline: RunStats, size: int, runs: float) -> None:
        self._baseline = RunByCase(baseline, "the baseline", ())
        self._repeated = runs > 1 or any(trials.runs > 1 for trials in self._baseline.cases.values())
        self._scale = math.sqrt(0.3 * size / runs) if runs < math.inf else math.inf  # near sqrt(V) is best
        tail = ComparisonOptions().alpha / (1 + len(baseline.metrics)) * (1 - SINGLE_CASES)
        # `compare` wants stronger evidence after an outage. The last term covers Student's t.
        self._z = [-NormalDist().inv_cdf(each) * (1 + 5 / size) for each in (tail, tail / 100)]
        self._tests = [
            PositiveTotal(size, -1 - z / (2 * self._scale), -z * self._scale / 2 - 1) for z in self._z
        ]
        self._cases = self._incomplete = 0

    def add(self, results: Sequence[ItemResult]) -> float:
        """Returns the evidence so far."""
        case, change, noise = case_of(results[0], 0), 0.0, 0.0
        new = RunByCase(RunStats(results, {}, RunInfo()), "the run", ())
        old = self._baseline.cases.get(case)
        if old is not None and len(new.cases) == 1 and new.tasks[case] == self._baseline.tasks[case]:
            trials = new.cases[case]
            before, after = Sample.filled(old, old.open_low), Sample.filled(trials, trials.open_high)
            change = after.mean - before.mean
            noise = within_case_noise(before, after) if self._repeated else change**2
            self._incomplete += bool(old.open_weight or trials.open_weight)
        self._cases += 1
        for test, z in zip(self._tests, self._z, strict=True):
            test.add(-change - z * noise / (2 * self._scale))
        return self._tests[self._incomplete >= OUTAGE / 3 * self._cases].evidence


def _table(results: Iterable[ItemResult]) -> MetricTable:
    table = MetricTable()
    for result in results:
        table.add(result, "", result.error is not None, result.weights)
    return table


def _bounds(scores: MetricAccumulator, measure: str) -> tuple[float, float, float]:
    """The least and the most that one case's scores add to a figure, and what they weigh."""
    trials: Trials = scores.cases.get("", NO_TRIALS)
    if measure == "pass rate":
        passed, unknown = trials.pass_weight, scores.unknown_weight
        return passed, passed + unknown, passed + unknown + trials.fail_weight
    weight = trials.weight + trials.open_weight
    if measure == "coverage":
        return weight - scores.unmeasured_weight, weight - scores.unmeasured_weight, weight
    return trials.total + trials.open_low, trials.total + trials.open_high, weight

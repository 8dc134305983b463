"""When the cases that ran, in a random order, settle the verdict of the whole run."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from evalnest.analysis.gate import Gate, Limit, find_keys
from evalnest.analysis.gate_check import check
from evalnest.analysis.sequential import FinishedCase, LimitTest, RegressionTest
from evalnest.model import ItemResult, RunInfo, SourceResult, UsageError, Verdict
from evalnest.stats.metrics import source_of
from evalnest.stats.run import RunStats

CONFIDENCE = 0.99
WRONG_PASS = 0.003
"""The rest of the chance of a wrong verdict goes to failing. A bad agent is worth catching sooner."""
NEAR = 20
"""A stop is near once the evidence of a failure is within this factor of enough: a few more failed cases."""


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
        retagged: bool = False,
        regressions: Sequence[RegressionTest] | None = None,
    ) -> None:
        """Args:
        tags: Those of each case.
        most_weight: The most that one case's items can weigh.
        retagged: Whether a hook may change the tags, so that any case may turn out to have any.
        regressions: The tests against a baseline. None if there is no baseline.
        """
        self._gate, self._sources, self._most_weight = gate, sources, most_weight
        self._size, self._results, self._cases = len(tags), list[ItemResult](), 0
        self._keys = [key for source in sources.values() for key in source.metrics]
        self._sampled, self._regressions = sampled, regressions or ()
        tagged = Counter(tag for case in tags for tag in case)
        against = regressions is not None
        self._limits = [] if gate is None and against else (gate or Gate()).limits(sorted(tagged))
        self._tests: list[LimitTest] = []
        self._by_tag: defaultdict[str | None, list[LimitTest]] = defaultdict(list)
        """Those under None take every case."""
        for limit in self._limits:
            tag = None if retagged else limit.tag
            for part in self._parts(limit):
                self._add_test(part, None, tag, self._size if tag is None else tagged[tag])
        self._each_agent = gate is not None and gate.each_agent
        self._agents: list[str] = []
        # A regression, or an agent or a tag that no case has shown yet, could still fail the run.
        self._may_pass = not (against or self._each_agent or (retagged and gate and gate.each_tag))
        ways = sum(test.may_fail for test in self._tests) + len(self._regressions) + self._each_agent
        self._wrong_fail = (1 - CONFIDENCE - WRONG_PASS * self._may_pass) / max(ways, 1)
        self._next_check = 0.0
        self.is_near = False
        """Whether a few more cases may well fail the run. It decides nothing."""

    def add(self, case: FinishedCase) -> tuple[Verdict, float] | None:
        """The verdict and its confidence, once they are settled."""
        self._results += case.results
        self._cases += 1
        failing, self.is_near = 0.0, False
        for tag in (None, *case.tags):
            for test in self._by_tag.get(tag, ()):
                test.add(case)
                if test.certainly_fails:
                    failing = 1.0
                elif test.fails(self._share_of(test)):
                    failing = failing or CONFIDENCE
                self.is_near |= test.fails(NEAR * self._share_of(test))
        for regression in self._regressions:
            if (evidence := regression.add(case) * self._wrong_fail) >= 1:
                failing = failing or CONFIDENCE
            self.is_near |= NEAR * evidence >= 1
        if failing:
            return Verdict.FAIL, failing
        if self._each_agent:
            self._test_new_agents(case)
        # Every limit must hold, so each may take the whole chance of a wrong pass.
        if self._may_pass and all(test.passes(WRONG_PASS) for test in self._tests) and self._passes_so_far():
            return Verdict.PASS, 1.0 if all(test.passes(0) for test in self._tests) else CONFIDENCE
        return None

    def _passes_so_far(self) -> bool:
        """A gate also asks for what no total shows, such as that each metric checked something."""
        if self._cases < self._next_check:
            return False
        self._next_check = 1.1 * self._cases  # a check reads every result, so they must get rarer
        return check(RunStats(self._results, self._sources, RunInfo()), self._gate).verdict is Verdict.PASS

    def _parts(self, limit: Limit) -> list[Limit]:
        if limit.measure == "coverage" and limit.metric is None:  # it holds if it holds for each metric
            required = [key for key in self._keys if self._sources[source_of(key)].required]
            return [limit._replace(metric=key) for key in required]
        with suppress(UsageError):  # an evaluator names its metrics only once it answers
            if limit.metric is not None:
                return [limit._replace(metric=key) for key in find_keys(limit.metric, self._keys)]
        return [limit]

    def _add_test(
        self, limit: Limit, agent: str | None, tag: str | None, size: int, first: FinishedCase | None = None
    ) -> None:
        most = self._most_weight
        if limit.metric is not None:
            most = most if limit.metric in self._keys else math.inf
        elif limit.measure == "mean" and (self._sampled or agent is not None):
            most = math.inf  # the metrics' means are over different items, so theirs is no total
        optional = {name for name, source in self._sources.items() if not source.required}
        test = LimitTest(limit, agent, size, most, self._keys, optional, first)
        self._tests.append(test)
        self._by_tag[tag].append(test)

    def _test_new_agents(self, case: FinishedCase) -> None:
        for agent in dict.fromkeys(name for each in case.results for name in each.agents):
            if agent not in self._agents:
                self._agents.append(agent)
                for limit in self._limits:
                    if limit.tag is None and limit.measure != "coverage":
                        self._add_test(limit, agent, None, self._size - self._cases, case)

    def _share_of(self, test: LimitTest) -> float:
        if test.agent is None:
            return self._wrong_fail
        number = self._agents.index(test.agent) + 1  # these shares add up to 1, however many agents come
        return self._wrong_fail / (number * (number + 1)) / len(self._limits)

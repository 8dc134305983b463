"""The policy of a batch that is fed one case at a time, to stop early or to keep in step with other runs, or
that ends in a comparison with a baseline.
"""

import math
from collections import deque
from collections.abc import Callable
from itertools import groupby
from typing import Any, TypeVar

import trio
from attrs import evolve

from evalnest.actors.batch import BatchPipeline
from evalnest.actors.ledger import Ledger
from evalnest.actors.ordering import CaseGroup, Lockstep, PositionLedger, case_groups
from evalnest.actors.settings import BatchSettings
from evalnest.analysis.comparison import ComparisonOptions
from evalnest.analysis.early_stopping import StoppingRule
from evalnest.analysis.gate import find_keys
from evalnest.analysis.gate_check import NO_LIMITS
from evalnest.analysis.pairing import RunByCase
from evalnest.analysis.sequential import FinishedCase, regression_tests
from evalnest.analysis.variants import BASELINE, NEW
from evalnest.model import Case, Item, UsageError, Verdict, codec
from evalnest.model.metric import Check
from evalnest.model.results import BaselineVerdict, EarlyStop
from evalnest.reports import Gate, Report
from evalnest.reports.comparison import Comparison
from evalnest.stats.run import RunStats

T = TypeVar("T")
LEAD = 3
"""A run that may stop gets this many times its concurrency past an unfinished case, or by half its length.

When a stop is near, it starts no more than it can run at once.
"""


class StepwisePipeline(BatchPipeline):
    """It reads its inputs whole, and keeps every result."""

    reads_finished = True

    def __init__(
        self,
        settings: BatchSettings,
        *,
        baseline: Report | None = None,
        lockstep: tuple[Lockstep, int] | None = None,
        **options: Any,
    ) -> None:
        inputs = [settings.inputs] if isinstance(settings.inputs, Case | Item) else list(settings.inputs)
        self._results, self._lockstep = PositionLedger(), lockstep
        super().__init__(evolve(settings, inputs=inputs), **options)
        self._options = ComparisonOptions.from_mapping(settings.compare_options)
        self._baseline = None if baseline is None else RunByCase(baseline, "the baseline", ())
        plans = [branch.plan for branch in self.branches.values()]
        self._keys = [key for plan in plans for key in plan.keys]
        for name in self._options.metrics or ():
            find_keys(name, self._keys, [plan.name for plan in plans if plan.open_ended])
        if baseline is not None:  # or an interrupted run would be held to the default gate
            self._note_baseline(Verdict.INCONCLUSIVE, "the run did not get as far as the comparison")

    def _new_ledger(self) -> Ledger:
        return self._results

    async def _feed(self) -> bool:
        stop = None
        if self.settings.stop_early or self._lockstep is not None:
            try:
                stop = await self._feed_cases()
            finally:
                if self._lockstep is not None:
                    self._lockstep[0].leave(self._lockstep[1])
            await self._until_settled(self._fed)  # the cases in flight are paid for
        else:
            await super()._feed()
        self.info = evolve(self.info, stopped_early=stop)
        if self._baseline is not None:
            self._note_baseline(*await _in_thread(self._compare, self._baseline.stats))
        return stop is None and not self._lacks_items

    async def _feed_cases(self) -> EarlyStop | None:
        settings, ledger, inputs = self.settings, self._results, list(self._inputs)
        seed = (self.info.id if settings.seed is None else settings.seed) if settings.stop_early else None
        groups = case_groups(inputs, settings.repetitions, seed)
        rule = (
            await _in_thread(self._stopping_rule, groups)
            if settings.stop_early and not self._lacks_items
            else None
        )
        stored = await _in_thread(self._read_stored)
        unread, scoring, read = deque[CaseGroup](), self._scoring_window() if rule else math.inf, 0

        def may_start() -> bool:
            if self._fed - ledger.inputs >= settings.concurrency or len(ledger.unsettled) >= scoring:
                return False
            # While a slow case holds up the prefix, the others must not use up the cases behind it.
            lead = scoring if rule and rule.is_near else max(LEAD * scoring, read / 2)
            return len(unread) < lead or ledger.results_of(unread[0]) is not None

        for step, group in enumerate(groups):
            await ledger.changed.until(may_start)
            # Only an unbroken prefix counts, since failures are often slower than passes.
            while rule is not None and unread and (results := ledger.results_of(unread[0])) is not None:
                read += 1
                if settled := rule.add(FinishedCase(results, unread.popleft().tags)):
                    return await self._stop_at(groups[step:], inputs, stored, *settled)
            if self._lockstep is not None:
                await self._lockstep[0].reach(self._lockstep[1], step)
            await self._send(group, inputs, stored)
            unread.append(group)
        return None

    async def _stop_at(
        self,
        left: list[CaseGroup],
        inputs: list[Case | Item],
        stored: dict[int, Any],
        verdict: Verdict,
        confidence: float,
    ) -> EarlyStop | None:
        # The journal may hold later cases, from a run in another order. They belong in the report too.
        begun = [group for group in left if any(position in stored for position in group.positions)]
        for group in begun:
            await self._send(group, inputs, stored)
        remaining = len(left) - len(begun)
        gate = self.gate or (Gate() if self._baseline is None else NO_LIMITS)
        return EarlyStop(remaining, confidence, verdict, codec.to_data(gate)) if remaining else None

    async def _send(self, group: CaseGroup, inputs: list[Case | Item], stored: dict[int, Any]) -> None:
        for position in group.positions:
            receiver, message = self._message(
                position, inputs[position // self.settings.repetitions], stored.get(position)
            )
            await receiver.send(message)

    def _read_stored(self) -> dict[int, Any]:
        return {
            position: list(views) for position, views in groupby(self._stored or (), lambda each: each.key[0])
        }

    def _scoring_window(self) -> int:
        """How many runs may wait for scores. A stop would waste more."""
        plans = [branch.plan for branch in self.branches.values()]
        calling = [
            plan.capacity for plan in plans if not all(isinstance(leaf, Check) for leaf in plan.leaves)
        ]
        return max([self.settings.concurrency, *calling])

    def _stopping_rule(self, groups: list[CaseGroup]) -> StoppingRule:
        samples = [branch.plan.source.sample for branch in self.branches.values()]
        # With no bound on what a case can weigh, only a certain verdict stops the run.
        bounded = self.settings.split != "per_turn" and not any(map(callable, samples))
        rarest = min([sample for sample in samples if not callable(sample) and sample], default=1.0)
        most = max([len(group.positions) for group in groups], default=1) / rarest if bounded else math.inf
        sampled, baseline = any(sample != 1 for sample in samples), self._baseline
        regressions = None
        if baseline is not None:
            size = len(groups)
            regressions = [] if sampled else regression_tests(baseline, self._options, self._keys, size, most)
        return StoppingRule(
            self.gate,
            {name: branch.plan.description for name, branch in self.branches.items()},
            [group.tags for group in groups],
            most,
            sampled=sampled,
            retagged=self.settings.redact is not None,
            regressions=regressions,
        )

    def _compare(self, baseline: RunStats) -> tuple[Verdict, str]:
        run = self.ledger.report(
            evolve(self.info, complete=self.info.stopped_early is None and not self._lacks_items)
        )
        try:
            comparison = Comparison({BASELINE: baseline, NEW: run}, self._options)
            result = comparison.check()
        except UsageError as error:
            return Verdict.INCONCLUSIVE, str(error)
        text = next(each.text for each in result.findings if each.verdict is result.verdict)
        return result.verdict, "; ".join([text, *comparison.warnings])

    def _note_baseline(self, verdict: Verdict, text: str) -> None:
        self.info = evolve(self.info, baseline=BaselineVerdict(verdict, f"against the baseline: {text}"))


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await trio.to_thread.run_sync(function, *arguments, limiter=trio.CapacityLimiter(1))

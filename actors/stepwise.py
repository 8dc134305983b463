"""The policy of a batch that is fed one case at a time, to stop early or to keep in step with other runs."""

import math
from collections import deque
from itertools import groupby
from typing import Any

import trio
from attrs import evolve

from evalnest.actors.batch import BatchPipeline
from evalnest.actors.ledger import Ledger
from evalnest.actors.ordering import CaseGroup, Lockstep, PositionLedger, case_groups
from evalnest.actors.settings import BatchSettings
from evalnest.analysis.early_stopping import StoppingRule
from evalnest.model import Case, Item, UsageError, Verdict, codec
from evalnest.model.metric import Check
from evalnest.model.results import BaselineVerdict, EarlyStop
from evalnest.reports import Gate, Report
from evalnest.reports.comparison import compare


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
        self._results, self._baseline, self._lockstep = PositionLedger(), baseline, lockstep
        super().__init__(evolve(settings, inputs=inputs), **options)

    def _new_ledger(self) -> Ledger:
        return self._results

    async def _feed(self) -> bool:
        try:
            stop = await self._feed_cases()
        finally:
            if self._lockstep is not None:
                self._lockstep[0].leave(self._lockstep[1])
        await self._until_settled(self._fed)  # the cases in flight are paid for
        self.info = evolve(self.info, stopped_early=stop)
        if self._baseline is not None and stop is None:
            against = await trio.to_thread.run_sync(
                self._compare, self._baseline, limiter=trio.CapacityLimiter(1)
            )
            self.info = evolve(self.info, baseline=against)
        return stop is None

    async def _feed_cases(self) -> EarlyStop | None:
        settings, ledger, inputs = self.settings, self._results, list(self._inputs)
        seed = (self.info.id if settings.seed is None else settings.seed) if settings.stop_early else None
        groups = case_groups(inputs, settings.repetitions, seed)
        rule = self._stopping_rule(groups) if settings.stop_early else None
        stored = await trio.to_thread.run_sync(self._read_stored, limiter=trio.CapacityLimiter(1))
        unread, running, scoring = deque[CaseGroup](), *self._windows()
        for step, group in enumerate(groups):
            await ledger.changed.until(
                lambda: self._fed - ledger.inputs < running and len(ledger.unsettled) < scoring
            )
            # Only an unbroken prefix counts, since failures are often slower than passes.
            while rule is not None and unread and (results := ledger.results_of(unread[0])) is not None:
                if settled := rule.add(results, unread.popleft().tags):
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
        return (
            EarlyStop(remaining, confidence, verdict, codec.to_data(self.gate or Gate()))
            if remaining
            else None
        )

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

    def _windows(self) -> tuple[int, int]:
        """How many runs may be in progress, and how many may wait for scores. A stop would waste more."""
        plans = [branch.plan for branch in self.branches.values()]
        calling = [
            plan.capacity for plan in plans if not all(isinstance(leaf, Check) for leaf in plan.leaves)
        ]
        return self.settings.concurrency, max([self.settings.concurrency, *calling])

    def _stopping_rule(self, groups: list[CaseGroup]) -> StoppingRule:
        samples = [branch.plan.source.sample for branch in self.branches.values()]
        # With no bound on what a case can weigh, only a certain verdict stops the run.
        bounded = self.settings.split != "per_turn" and not any(map(callable, samples))
        rarest = min([sample for sample in samples if not callable(sample) and sample], default=1.0)
        return StoppingRule(
            self.gate,
            {name: branch.plan.description for name, branch in self.branches.items()},
            [group.tags for group in groups],
            max([len(group.positions) for group in groups], default=1) / rarest if bounded else math.inf,
            sampled=any(sample != 1 for sample in samples),
            baseline=self._baseline,
        )

    def _compare(self, baseline: Report) -> BaselineVerdict:
        try:
            result = compare(baseline, self.ledger.report(evolve(self.info, complete=True))).check()
        except UsageError as error:
            return BaselineVerdict(Verdict.INCONCLUSIVE, f"against the baseline: {error}")
        worst = next(finding for finding in result.findings if finding.verdict is result.verdict)
        return BaselineVerdict(result.verdict, f"against the baseline: {worst.text}")

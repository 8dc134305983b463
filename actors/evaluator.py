"""The evaluator actor: it runs a source's leaves, each where it belongs, and settles the jobs."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from time import perf_counter
from typing import cast

import trio

from evalnest.actors.checks import Checks
from evalnest.actors.circuit import BreakerState
from evalnest.actors.desk import Desk
from evalnest.actors.messages import Evaluate, Job, Release, ToBreaker
from evalnest.actors.steps import BatchStep, FunctionStep, Order, PanelStep, Step, Submit, grouped
from evalnest.kernel import (
    Call,
    Dispatcher,
    Mailbox,
    MailboxFull,
    Place,
    Ref,
    Runtime,
    open_dispatcher,
    place_of,
)
from evalnest.model import Cause, Item, Score
from evalnest.model.evaluator import Batched
from evalnest.model.metric import Function
from evalnest.model.splitting import agent_views

QUICK = 0.05
"""Jobs that take less are granted ahead of need. Slower ones are not, so the breaker stays in control."""
TIME_SLICE = 0.005
LARGE_BATCH = 20


class EvaluatorActor:
    """One actor serves all of a source's `concurrency`, since it never waits for any one call."""

    def __init__(self, desk: Desk, breaker: Ref[ToBreaker], runtime: Runtime | None) -> None:
        self._desk, self._breaker, self._runtime = desk, breaker, runtime
        plan = desk.plan
        self._size = len(plan.leaves)
        self._checks = Checks(plan)
        self._steps: list[Step] = []
        self._batches: list[BatchStep] = []

    async def __call__(self, mailbox: Mailbox[Evaluate]) -> None:
        plan = self._desk.plan
        async with AsyncExitStack() as stack:
            opening = self._runtime.open(plan.functions, timeout=plan.timeout) if self._runtime else None
            invoke = await stack.enter_async_context(opening) if opening else None
            asks = {
                panel: await stack.enter_async_context(
                    panel.open(timeout=plan.timeout, combine=plan.source.combine)
                )
                for panel in dict.fromkeys(leaf.panel for _, leaf in plan.judged)
            }
            dispatcher = await stack.enter_async_context(
                open_dispatcher(concurrency=plan.source.concurrency, timeout=plan.timeout, invoke=invoke)
            )

            def submitter(function: object) -> Submit:
                return dispatcher.submitter(Place.RUNTIME if invoke else place_of(function))

            self._checks = Checks(plan, dispatcher.submitter(Place.THREAD))
            self._batches = [
                BatchStep(leaves, submitter(leaves[0][1].evaluator.evaluate))
                for leaves in grouped(plan.slots(Batched), by=lambda leaf: id(leaf.evaluator))
            ]
            self._steps = [
                *[FunctionStep(slot, leaf, submitter(leaf.function)) for slot, leaf in plan.slots(Function)],
                *[
                    PanelStep(leaves, asks[leaves[0][1].panel], dispatcher.submitter(Place.KERNEL))
                    for leaves in grouped(plan.judged, by=lambda leaf: leaf.panel)
                ],
                *self._batches,
            ]
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._collect, dispatcher)
                for batch in self._batches:
                    nursery.start_soon(batch.flush_when_due)
                async for message in mailbox:
                    await self.evaluate(message)
                nursery.cancel_scope.cancel()

    async def evaluate(self, message: Evaluate) -> None:
        desk, refused = self._desk, message.permit is None
        began, rest_at = trio.current_time(), perf_counter() + TIME_SLICE
        for job in message.jobs:
            if job.permit is not None and desk.breaker.revoked(job.permit):
                desk.give_back(job)  # the breaker opened while the job was on its way here
                continue
            job.began, start = began, perf_counter()
            self._begin(job, () if refused else self._steps)
            end = perf_counter()
            if refused:
                desk.skip([job], Cause.CIRCUIT_OPEN, f"the last call was {desk.breaker.last_failure}")
            elif not job.calls:
                job.seconds = end - start
                desk.settle(job)
            self._checks.took(end - start)
            if end > rest_at:  # inline checks hold the loop that all sources share
                await self.pass_on()
                await trio.lowlevel.checkpoint()
                rest_at = perf_counter() + TIME_SLICE
        if message.flush:
            for batch in self._batches:
                batch.flush()
        if not self._steps:
            desk.adapt(quick=True)
        await self.pass_on()

    def _begin(self, job: Job, steps: Sequence[Step]) -> None:
        views: Sequence[Item] = (job.item,)
        if job.item.workflow is not None:
            parts = agent_views(job.item)
            job.agents, views = tuple(parts), (job.item, *parts.values())
        slots = job.leaves
        if not slots:
            slots += [None] * (self._size * len(views))
        base = 0
        for view in views:
            self._checks.begin(job, view, base)
            for step in steps:
                step.begin(job, view, base)
            base += self._size

    async def _collect(self, dispatcher: Dispatcher) -> None:
        try:
            while True:
                self._end(await dispatcher.finished(), dispatcher)
                await self.pass_on()
        except trio.Cancelled:
            self._end(dispatcher.collect(), dispatcher)  # answers that arrived in time still count
            raise

    def _end(self, calls: Sequence[Call], dispatcher: Dispatcher) -> None:
        desk, now = self._desk, trio.current_time()
        counts, was_closed = desk.breaker.counts, desk.breaker.state is BreakerState.CLOSED
        quick = True
        for call in cast(Sequence[Order], calls):
            job = call.job  # it alone speaks for a batch, so that one failed call is one failure
            job.answered = True
            scores = call.step.end(call)
            for score in () if call.riders and self._hold_over(call, scores) else scores:
                if score.cause in counts:
                    job.fault, quick = score.reason, False
            if now - job.began > QUICK:
                quick = False
            self._release(call, now)
        desk.adapt(quick)
        if was_closed and desk.breaker.state is BreakerState.OPEN:
            for batch in self._batches:
                batch.flush()
            for call in cast(Sequence[Order], dispatcher.withdraw())[::-1]:
                self._release(call, now)

    def _hold_over(self, call: Order, scores: Sequence[Score]) -> bool:
        """Whether a batch that met an outage goes back, once, so that a blip costs no hundreds of items."""
        job, desk = call.job, self._desk
        lost = next((score for score in scores if score.cause is Cause.OUTAGE), None)
        if lost is None or desk.live or job.held_over or job.permit is None or len(call.riders) < LARGE_BATCH:
            return False
        if not desk.breaker.hold(job.permit, lost.reason):
            return False
        for each in (job, *call.riders):
            each.held_over = True
            each.leaves[:] = [None if leaf and leaf.cause is Cause.OUTAGE else leaf for leaf in each.leaves]
        return True

    def _release(self, call: Order, now: float) -> None:
        for job in (call.job, *call.riders):
            job.calls -= 1
            if not job.calls:
                if all(job.leaves):
                    job.seconds = now - job.began
                    self._desk.settle(job)
                else:
                    self._desk.give_back(job)

    async def pass_on(self) -> None:
        await self._desk.report()
        with suppress(MailboxFull):  # then the breaker has reason enough to wake
            self._breaker.send_nowait(Release())

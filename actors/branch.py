"""One source's supervised nursery: a breaker and an evaluator, and what happens when they cannot go on."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import trio
from attrs import evolve

from evalnest.actors.breaker import BreakerActor
from evalnest.actors.desk import MAX_LOOKAHEAD, Desk
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.messages import Evaluate, Flush, Job, Offer, Release, ToBreaker, ToReporter
from evalnest.actors.plan import Plan
from evalnest.actors.source import Source
from evalnest.kernel import (
    Actor,
    MailboxClosed,
    MailboxFull,
    ProcessRuntime,
    Ref,
    RestartsExhausted,
    Runtime,
    Statistics,
    Supervisor,
)
from evalnest.model import Cause, UsageError
from evalnest.model.errors import describe

log = logging.getLogger("evalnest")

COOL_DOWN = 30.0
"""How long a service leaves a source alone after it has used up its restarts."""


class SourceBranch:
    """A child for any supervisor. Every job offered to it reaches `reporter` in a `Settle`, exactly once.

    Once told to stop, it works off its queue for up to `drain` seconds and skips the rest.
    """

    grace = math.inf  # `drain` bounds it

    def __init__(
        self, source: Source, reporter: Ref[ToReporter], *, live: bool = False, drain: float = 30.0
    ) -> None:
        self.name, self.drain, self._live = source.name, drain, live
        self.plan = Plan(source)
        self.desk = Desk(self.plan, reporter, live=live)
        self.expects_more: Callable[[], bool] = lambda: False
        """Whether jobs are still on their way to it, which it waits for while it drains."""
        self._stopping = False
        self._breaker: Actor[ToBreaker] = Actor(
            "breaker", lambda mailbox: self._gate(mailbox), capacity=64, on="kernel"
        )
        self.evaluator = Actor(
            "evaluator",
            EvaluatorActor(self.desk, self._breaker.ref, _runtime(self.plan)),
            capacity=2 * max(MAX_LOOKAHEAD, self.plan.width),  # more than the breaker ever grants
            on="kernel",
            on_crash=self._evaluator_crashed,
        )
        self._gate = BreakerActor(self.desk, self.evaluator.ref)
        self._supervisor = Supervisor(source.name, [self.evaluator, self._breaker])

    async def offer(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, from any loop. Raises `MailboxClosed` once the branch has ended."""
        await self._breaker.ref.send(Offer(jobs))
        self.desk.changed.notify()

    def flush(self) -> None:
        """Say that no more jobs are coming."""
        self.desk.last_call = True
        with suppress(MailboxFull, MailboxClosed):
            self._breaker.ref.send_nowait(Flush())

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_serving)
            await self.desk.changed.until(lambda: self._stopping)
            self.flush()
            with trio.move_on_after(self.drain):
                await self.desk.changed.until(self._may_end)
            nursery.cancel_scope.cancel()
        self._breaker.mailbox.close()
        await self._skip_everything(Cause.CANCELLED, "the source was stopped before it got to this item")

    def stop(self) -> None:
        self._stopping = True
        self.desk.changed.notify()

    def halt(self) -> None:
        """Do not drain, or drain no further."""
        self.drain = 0
        self.desk.changed.notify()

    def abandon(self) -> None:
        self._supervisor.abandon()

    def statistics(self) -> Statistics:
        return evolve(self._supervisor.statistics(), waiting=len(self.desk.backlog))

    def _may_end(self) -> bool:
        return not self.drain or (
            self.desk.idle and not len(self._breaker.mailbox) and not self.expects_more()
        )

    async def _keep_serving(self) -> None:
        deadline = None if self._live else self.plan.source.deadline
        while True:
            cause, why = Cause.TIMEOUT, f"the source's deadline of {deadline} s passed"
            if deadline is not None:
                await self.desk.changed.until(lambda: len(self._breaker.mailbox))
            try:
                with trio.move_on_after(deadline or math.inf):
                    await self._supervisor.run()
            except RestartsExhausted as error:
                cause, why = Cause.CRASHED, f"the source kept crashing: {describe(error.__cause__ or error)}"
                log.error("source %s: %s", self.name, why, exc_info=error.__cause__)
            with trio.move_on_after(COOL_DOWN if self._live else math.inf):
                while True:
                    await self._skip_everything(cause, why)
                    await self.desk.changed.until(lambda: len(self._breaker.mailbox))

    async def _skip_everything(self, cause: Cause, why: str) -> None:
        self.evaluator.mailbox.drain()
        for message in self._breaker.mailbox.drain():
            if isinstance(message, Offer):
                self.desk.backlog.extend(message.jobs)
        self.desk.skip_all(cause, why)
        await self.desk.report()

    def _evaluator_crashed(self, error: Exception, _held: Sequence[Evaluate]) -> None:
        """Jobs that it had begun are skipped, since one of them may be the cause. The others go back."""
        for message in reversed(self.evaluator.mailbox.drain()):
            for job in reversed(message.jobs):
                self.desk.give_back(job)
        self.desk.skip(list(self.desk.granted), Cause.CRASHED, describe(error))
        with suppress(MailboxFull):
            self._breaker.ref.send_nowait(Release())


def _runtime(plan: Plan) -> Runtime | None:
    runtime = plan.source.runtime
    if runtime == "thread":
        return None
    if runtime == "process":
        runtime = ProcessRuntime()
    for function in plan.functions:
        try:
            runtime.check(function)
        except Exception as error:
            name = getattr(function, "__qualname__", function)
            raise UsageError(f"source {plan.name!r} cannot send {name} to its runtime: {error}") from error
    return runtime

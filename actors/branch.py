"""One source's nursery: its breaker, and its evaluator under a supervisor."""

import logging
import math
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import trio
from attrs import evolve

from evalnest.actors.breaker import BreakerActor
from evalnest.actors.compiled import CompiledSource, compile_source
from evalnest.actors.evaluator import EvaluatorActor, hand_back
from evalnest.actors.memory import MAX_QUEUE_BYTES
from evalnest.actors.messages import (
    Evaluate,
    Evaluated,
    EvaluatorStarted,
    EvaluatorStopped,
    Flush,
    Job,
    Offer,
    ToBreaker,
    ToReporter,
)
from evalnest.actors.priority import Throttle
from evalnest.actors.source import Source
from evalnest.kernel import Actor, Mailbox, MailboxClosed, Ref, RestartsExhausted, Statistics, Supervisor
from evalnest.model import Cause
from evalnest.model.errors import describe

log = logging.getLogger("evalnest")

COOL_DOWN = 30.0
"""How long a service leaves a source alone after it has used up its restarts."""
MAX_WAITING_OFFERS = 64

EvaluatorFactory = Callable[[CompiledSource, Ref[Evaluated]], Callable[[Mailbox[Evaluate]], Awaitable[None]]]
"""Builds a source's evaluator, given the breaker that it answers to. `EvaluatorActor` is one."""


class SourceBranch:
    """A child for any supervisor. Every job offered to it reaches `reporter` in a `Settle`, exactly once.

    Once told to stop, it works off its queue for up to `drain` seconds and skips the rest.
    """

    grace = math.inf  # `drain` bounds it

    def __init__(
        self,
        source: Source,
        reporter: Ref[ToReporter],
        *,
        live: bool = False,
        drain: float = 30.0,
        max_bytes: int = MAX_QUEUE_BYTES,
        evaluator: EvaluatorFactory = EvaluatorActor,
        throttle: Throttle | None = None,
    ) -> None:
        self.name, self.plan = source.name, compile_source(source)
        self._drain, self._live, self._stopping = drain, live, False
        self._expects_more: Callable[[], bool] = lambda: False
        # These two must never wait for each other. Jobs in flight and `offer` bound their mailboxes.
        self._breaker: Actor[ToBreaker] = Actor(
            "breaker", lambda mailbox: self.breaker(mailbox), capacity=sys.maxsize, on="kernel"
        )
        self._evaluator = Actor(
            "evaluator",
            evaluator(self.plan, self._breaker.ref),
            capacity=sys.maxsize,
            on="kernel",
            on_crash=self._evaluator_crashed,
        )
        self.breaker = BreakerActor(
            self.plan, self._evaluator.ref, reporter, live=live, max_bytes=max_bytes, throttle=throttle
        )
        self._supervisor = Supervisor(source.name, [self._evaluator])

    async def offer(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, from any loop. Raises `MailboxClosed` once the branch has ended."""
        mailbox = self._breaker.mailbox
        await self.breaker.changed.until(lambda: len(mailbox) < MAX_WAITING_OFFERS or mailbox.closed)
        mailbox.ref.send_nowait(Offer(tuple(jobs)))

    def flush(self) -> None:
        """Say that no more jobs are coming."""
        with suppress(MailboxClosed):
            self._breaker.ref.send_nowait(Flush())

    async def run(self) -> None:
        changed = self.breaker.changed
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._breaker.run)
            async with trio.open_nursery() as evaluating:
                evaluating.start_soon(self._keep_evaluating)
                await changed.until(lambda: self._stopping)
                self.flush()
                with trio.move_on_after(self._drain):
                    await changed.until(lambda: not self._drain or not (self._busy() or self._expects_more()))
                evaluating.cancel_scope.cancel()
            why = "the source was stopped before it got to this item"
            self._breaker.ref.send_nowait(EvaluatorStopped(Cause.CANCELLED, why))
            self._breaker.stop()

    def stop(self) -> None:
        self._stopping = True
        self.breaker.changed.notify()

    def set_drain(self, seconds: float, *, expects_more: Callable[[], bool] = lambda: False) -> None:
        """Change `drain`. `expects_more()` says whether jobs are still on their way, and worth the wait."""
        self._drain, self._expects_more = seconds, expects_more
        self.breaker.changed.notify()

    def abandon(self) -> None:
        self._breaker.abandon()
        self._supervisor.abandon()
        self.breaker.changed.notify()

    def statistics(self) -> Statistics:
        node = self._supervisor.statistics()
        return evolve(
            node, waiting=self.breaker.queued, children=(*node.children, self._breaker.statistics())
        )

    def _busy(self) -> bool:
        return bool(len(self._breaker.mailbox)) or not self.breaker.idle

    async def _keep_evaluating(self) -> None:
        deadline = None if self._live else self.plan.source.deadline
        if deadline is not None:
            await self.breaker.changed.until(self._busy)  # it counts from the first item
        while True:
            stopped = EvaluatorStopped(Cause.TIMEOUT, f"the source's deadline of {deadline} s passed")
            try:
                with trio.move_on_after(deadline or math.inf):
                    await self._supervisor.run()
            except RestartsExhausted as error:
                why = f"the source kept crashing: {describe(error.__cause__ or error)}"
                log.error("source %s: %s", self.name, why, exc_info=error.__cause__)
                stopped = EvaluatorStopped(Cause.CRASHED, why)
            self._breaker.ref.send_nowait(stopped)
            await trio.sleep(COOL_DOWN if self._live else math.inf)
            self._evaluator.mailbox.drain()  # the breaker has skipped these
            self._breaker.ref.send_nowait(EvaluatorStarted())

    def _evaluator_crashed(self, error: Exception, _held: Sequence[Evaluate]) -> None:
        """Jobs that it had begun are skipped, since one of them may be the cause. The others go back."""
        self._breaker.ref.send_nowait(Evaluated(hand_back(self._evaluator.mailbox)))
        self._breaker.ref.send_nowait(EvaluatorStopped(Cause.CRASHED, describe(error), restarting=True))

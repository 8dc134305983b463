"""The breaker actor: it queues a source's jobs, and grants, holds or refuses them."""

import logging
import math

import trio

from evalnest.actors.circuit import BreakerState
from evalnest.actors.desk import Desk
from evalnest.actors.messages import Announce, Evaluate, Flush, Offer, ToBreaker
from evalnest.kernel import Mailbox, Ref
from evalnest.model import Cause
from evalnest.model.events import BreakerChanged

log = logging.getLogger("evalnest")


class BreakerActor:
    """In a batch it queues without bound and may sit out an outage. In a service (`live`) it does neither."""

    def __init__(self, desk: Desk, evaluator: Ref[Evaluate]) -> None:
        self._desk, self._evaluator = desk, evaluator
        self._announced = desk.breaker.state

    async def __call__(self, mailbox: Mailbox[ToBreaker]) -> None:
        while not mailbox.closed:
            await self._announce()
            pause = self._grant()
            await self._announce()
            await self._desk.report()
            with trio.move_on_after(pause):
                for message in await mailbox.receive_batch():
                    self.handle(message)

    def handle(self, message: ToBreaker) -> None:
        desk = self._desk
        if isinstance(message, Offer):
            limit = desk.plan.source.queue
            room = max(limit - len(desk.backlog), 0) if desk.live else len(message.jobs)
            desk.backlog.extend(message.jobs[:room])
            if shed := message.jobs[room:]:
                desk.skip(shed, Cause.OVERLOADED, f"the source's queue of {limit} was full")
        elif isinstance(message, Flush):
            desk.last_call = True
            if not desk.backlog:
                self._evaluator.send_nowait(Evaluate((), None, flush=True))

    def _grant(self) -> float:
        """Pass on what may go now. Returns how long until it is worth looking again unprompted."""
        desk, breaker = self._desk, self._desk.breaker
        while desk.backlog and (room := desk.window - len(desk.granted)) > 0:
            permit = breaker.grant()
            if permit is None and not desk.live and (self._probing() or breaker.worth_waiting()):
                return max(breaker.next_probe(), 0)
            probe = permit is not None and permit.probe
            jobs = desk.grant(1 if probe else room)
            for job in jobs:
                job.permit, job.answered, job.fault = permit, False, None
            self._evaluator.send_nowait(
                Evaluate(jobs, permit, probe or (desk.last_call and not desk.backlog))
            )
        return math.inf

    def _probing(self) -> bool:
        return any(job.permit is not None and job.permit.probe for job in self._desk.granted)

    async def _announce(self) -> None:
        breaker, name = self._desk.breaker, self._desk.plan.name
        if (state := breaker.state) is not self._announced:
            if self._announced is BreakerState.CLOSED:
                log.warning("source %s: breaker opened; the last call was %s", name, breaker.last_failure)
            self._announced = state
            await self._desk.reporter.send(Announce(BreakerChanged(0, name, state)))

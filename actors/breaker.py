"""The breaker actor: it owns a source's queue and circuit, and sees that every job is settled once."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from itertools import chain, repeat

import trio
from msgspec.structs import replace

from evalnest.actors.circuit import BreakerState, DefaultBreaker, Permit
from evalnest.actors.compiled import CompiledSource
from evalnest.actors.memory import MAX_QUEUE_BYTES
from evalnest.actors.messages import (
    Announce,
    Evaluate,
    Evaluated,
    EvaluatorStopped,
    Flush,
    Job,
    JobResult,
    Offer,
    Settle,
    ToBreaker,
    ToReporter,
)
from evalnest.actors.priority import Throttle
from evalnest.actors.redaction import Redaction
from evalnest.kernel import Mailbox, Ref, Signal
from evalnest.model import Cause
from evalnest.model.events import BreakerChanged

log = logging.getLogger("evalnest")

MAX_URGENT = 1000
"""How many guardrails' jobs a source takes on top of a full queue. They may add a quarter to its bytes."""


class BreakerActor:
    """In a batch it queues without bound and may sit out an outage. In a service (`live`) it does neither.

    It never looks inside an item, so no item can make it fail. Others may read its public attributes.
    """

    def __init__(
        self,
        plan: CompiledSource,
        evaluator: Ref[Evaluate],
        reporter: Ref[ToReporter],
        *,
        live: bool = False,
        max_bytes: int = MAX_QUEUE_BYTES,
        throttle: Throttle | None = None,
    ) -> None:
        self.circuit = plan.source.breaker or DefaultBreaker()
        self.capacity = plan.capacity
        """How many jobs the evaluator may hold at once."""
        self.changed = Signal()
        self._plan, self._evaluator, self._reporter, self._live = plan, evaluator, reporter, live
        self._throttle = throttle
        self._queue: deque[Job] = deque()
        self._urgent: deque[Job] = deque()
        self._max_bytes, self._bytes = max_bytes, 0
        self._in_flight: dict[Job, Permit | None] = {}
        self._settled: list[Job] = []
        self._states: list[BreakerState] = []
        self._state = self.circuit.state
        self._stopped: EvaluatorStopped | None = None
        self._no_more_jobs = False

    @property
    def queued(self) -> int:
        return len(self._queue) + len(self._urgent)

    @property
    def crowded(self) -> bool:
        """Whether a service's source holds half of the bytes that it may."""
        return 2 * self._bytes >= self._max_bytes

    @property
    def idle(self) -> bool:
        return not (self._queue or self._urgent or self._in_flight or self._settled)

    async def __call__(self, mailbox: Mailbox[ToBreaker]) -> None:
        next_probe = math.inf
        try:
            while len(mailbox) or not mailbox.closed:
                with trio.move_on_at(next_probe):
                    for message in await mailbox.receive_batch(mailbox.capacity):
                        self._handle(message)
                self._note_state()
                next_probe = trio.current_time() + self._send_jobs()
                self._note_state()
                await self._report()
        finally:
            for permit in set(self._in_flight.values()):
                if permit is not None:  # other runs may share the circuit, and must not wait for this probe
                    self.circuit.unused(permit)

    def _handle(self, message: ToBreaker) -> None:
        if isinstance(message, Evaluated):
            self.capacity = message.capacity or self.capacity
            unfinished = [job for result in message.results if (job := self._take_result(result))]
            for job in reversed(unfinished):
                (self._queue if job.guardrail is None else self._urgent).appendleft(job)
        elif isinstance(message, Offer):
            if self._live:
                self._queue_or_shed(message.jobs)
            else:
                self._queue.extend(message.jobs)
        elif isinstance(message, Flush):
            self._no_more_jobs = True
            if self._in_flight and not self._queue:
                self._evaluator.send_nowait(Evaluate((), flush=True))
        elif isinstance(message, EvaluatorStopped):
            lost, self._in_flight = self._in_flight, {}
            for job, permit in lost.items():
                if permit is not None:
                    self.circuit.unused(permit)
                self._skip(job, message.cause, message.why)
            self._stopped = None if message.restarting else self._stopped or message
        else:
            self._stopped = None

    def _queue_or_shed(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            queue, limit, max_bytes = self._queue, self._plan.source.queue, self._max_bytes
            if job.guardrail is not None:
                queue, limit, max_bytes = self._urgent, MAX_URGENT, max_bytes * 5 // 4
            if len(queue) >= limit or self._bytes >= max_bytes:
                held = limit if len(queue) >= limit else f"{max_bytes:,} bytes"
                self._skip(job, Cause.OVERLOADED, f"the source's queue of {held} was full")
                self._settled[-1] = replace(self._settled[-1], size=0)  # it was never held
            else:
                queue.append(job)
                self._bytes += job.size

    def _take_result(self, result: JobResult) -> Job | None:
        """Tell the circuit how the job went, and settle it. Returns the job if it needs another go."""
        if result.job.redaction is not None:
            result = _redacted(result, result.job.redaction)
        job, leaves, circuit = result.job, result.leaves, self.circuit
        permit, plan = self._in_flight.pop(job), self._plan.for_item(job.key)
        if permit is None:
            gaps = plan.skipped_leaves(Cause.CIRCUIT_OPEN, f"the last call was {circuit.last_failure}")
            leaves = tuple(leaf or gaps[slot % len(gaps)] for slot, leaf in enumerate(leaves or gaps))
        elif (
            result.batch_outage
            and not (job.retried or self._live)
            and circuit.hold(permit, result.batch_outage)
        ):
            # The batch is sent once more, so that a blip does not cost hundreds of items.
            kept = tuple(None if leaf and leaf.cause is Cause.OUTAGE else leaf for leaf in leaves)
            return replace(job, leaves=kept, retried=True)
        elif result.failure is not None:
            circuit.failed(permit, result.failure)
        elif result.called:
            circuit.succeeded(permit)
        elif permit.probe:
            circuit.unused(permit)
        if not (leaves and all(leaves)):
            return replace(job, leaves=leaves)
        outcome = plan.outcome(leaves, result.agents, job.weight)  # type: ignore[arg-type]  # no None is left
        self._settled.append(job.settled(outcome, result.seconds))
        return None

    def _send_jobs(self) -> float:
        """Give the evaluator what it has room for. Returns the seconds until it is worth trying again."""
        if self._urgent:  # beyond its capacity, since the evaluator puts their calls first
            self._send(self._urgent, self.capacity + MAX_URGENT)
        held, capacity, retry = len(self._in_flight), self.capacity, math.inf
        if self._throttle is not None and self._queue and held < capacity:
            capacity, retry = self._throttle.limit(held, capacity, self._plan.capacity)
        return min(self._send(self._queue, capacity), retry if self._queue else math.inf)

    def _send(self, queue: deque[Job], capacity: int) -> float:
        circuit = self.circuit
        while queue and self._stopped is not None:
            self._skip(queue.popleft(), self._stopped.cause, self._stopped.why)
        while queue and (room := capacity - len(self._in_flight)) > 0:
            permit = circuit.grant()
            if permit is None and not self._live and (self._probing() or circuit.worth_waiting()):
                return max(circuit.next_probe(), 0)
            probe = permit is not None and permit.probe
            jobs = []
            for _ in range(1 if probe else min(room, len(queue))):
                job = queue.popleft()
                jobs.append(job := replace(job) if job in self._in_flight else job)  # it was offered twice
                self._in_flight[job] = permit
            flush = probe or queue is self._urgent or (self._no_more_jobs and not queue)
            self._evaluator.send_nowait(Evaluate(jobs, permit is not None, flush, len(queue)))
        return math.inf

    def _probing(self) -> bool:
        return any(permit is not None and permit.probe for permit in self._in_flight.values())

    def _skip(self, job: Job, cause: Cause, why: str) -> None:
        if job.redaction is not None and cause is Cause.CRASHED:
            why = job.redaction.error_text(why)
        outcome = self._plan.for_item(job.key).skipped(cause, why, job.leaves, job.weight)
        self._settled.append(job.settled(outcome))

    def _note_state(self) -> None:
        if (state := self.circuit.state) is not self._state:
            if self._state is BreakerState.CLOSED:
                name, failure = self._plan.name, self.circuit.last_failure
                log.warning("source %s: breaker opened; the last call was %s", name, failure)
            self._states.append(state)
            self._state = state

    async def _report(self) -> None:
        if self._settled:
            if self._live:
                self._bytes -= sum([job.size for job in self._settled])
            await self._reporter.send(Settle(self._plan.name, self._settled))
            self._settled = []
        while self._states:
            await self._reporter.send(Announce(BreakerChanged(0, self._plan.name, self._states.pop(0))))
        self.changed.notify()


def _redacted(result: JobResult, redaction: Redaction) -> JobResult:
    """Here, since whatever an evaluator says passes the breaker before it is logged, stored or shown."""
    return replace(
        result,
        leaves=tuple(
            leaf if leaf is None or leaf is known else redaction.score(leaf)
            for leaf, known in zip(result.leaves, chain(result.job.leaves, repeat(None)), strict=False)
        ),
        failure=result.failure and redaction.error_text(result.failure),
        batch_outage=result.batch_outage and redaction.error_text(result.batch_outage),
    )

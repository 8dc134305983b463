"""Circuit breakers: when to stop calling a source, and when to try it again."""

import math
import threading
from enum import StrEnum
from typing import NamedTuple

import trio

from evalnest.model import Cause, UsageError


class BreakerState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class Permit(NamedTuple):
    epoch: int
    """Changes with every change of state, so that a late reply can be told from a current one."""
    probe: bool


class Breaker:
    """A circuit breaker, which stops a source from calling a service that is down.

    It opens after `failures` items in a row on which a call timed out or raised. While it is open, calls are
    skipped at once. After `cooldown` seconds one item goes through as a probe, which closes it or opens it
    again. It keeps its `state` across the runs, and threads, that share it. Its methods are for the pipeline.
    """

    counts = frozenset({Cause.TIMEOUT, Cause.OUTAGE, Cause.ERROR})

    def __init__(self, failures: int = 3, cooldown: float = 60.0) -> None:
        if failures < 1 or not cooldown >= 0:
            raise UsageError(f"Breaker({failures=}, {cooldown=}): give failures >= 1 and cooldown >= 0")
        self.failures, self.cooldown = failures, cooldown
        self.state = BreakerState.CLOSED
        self.last_failure = ""
        self._epoch = self._streak = 0
        self._opened: _Moment | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Breaker(failures={self.failures}, cooldown={self.cooldown})"

    def __reduce__(self) -> tuple[object, ...]:
        return Breaker, (self.failures, self.cooldown)

    def grant(self) -> Permit | None:
        with self._lock:
            if self.state is BreakerState.CLOSED:
                return Permit(self._epoch, probe=False)
            if self.next_probe() > 0:
                return None
            self._enter(BreakerState.HALF_OPEN)
            return Permit(self._epoch, probe=True)

    def succeeded(self, permit: Permit) -> None:
        if not self._streak:
            return
        with self._lock:
            if permit.epoch == self._epoch:
                self._streak = 0
                if permit.probe:
                    self._enter(BreakerState.CLOSED)

    def failed(self, permit: Permit, reason: str) -> None:
        with self._lock:
            if permit.epoch == self._epoch:
                self._streak += 1
                self.last_failure = reason
                if self._streak >= self.failures:
                    self._open(again=permit.probe)

    def unused(self, permit: Permit) -> None:
        """The item made no call, so another may be the probe."""
        with self._lock:
            if permit.probe and permit.epoch == self._epoch:
                self._enter(BreakerState.OPEN)

    def next_probe(self) -> float:
        """Seconds until an open breaker lets a probe through."""
        if self.state is not BreakerState.OPEN or self._opened is None:
            return math.inf
        return self.cooldown - self._opened.age()

    def worth_waiting(self) -> bool:
        """Whether a batch should hold its items for the next probe, instead of skipping them."""
        return False

    def hold(self, permit: Permit, reason: str) -> bool:
        """A large batch met an outage. True if the breaker is now open, and the batch should wait for it."""
        return False

    def _open(self, *, again: bool) -> None:
        self._opened = _Moment()
        self._enter(BreakerState.OPEN)

    def _enter(self, state: BreakerState) -> None:
        self.state = state
        self._epoch += 1


class DefaultBreaker(Breaker):
    """For a source that was given none: it counts only timeouts and outages, and sits out a short one."""

    counts = frozenset({Cause.TIMEOUT, Cause.OUTAGE})
    PATIENCE = 60.0

    def __init__(self) -> None:
        super().__init__(failures=5)
        self._outage: _Moment | None = None

    def worth_waiting(self) -> bool:
        return self._outage is not None and self._outage.age() < self.PATIENCE

    def hold(self, permit: Permit, reason: str) -> bool:
        for _ in range(self.failures):
            self.failed(permit, reason)
        return self.worth_waiting()

    def _open(self, *, again: bool) -> None:
        self.cooldown = min(2 * self.cooldown, 8.0) if again else 1.0
        if not again:
            self._outage = _Moment()
        super()._open(again=again)


class _Moment:
    """Each trio run has a clock with its own zero, so a time is kept together with its clock."""

    def __init__(self) -> None:
        self._now = trio.lowlevel.current_clock().current_time
        self._then = self._now()

    def age(self) -> float:
        return self._now() - self._then

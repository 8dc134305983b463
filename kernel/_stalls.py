"""Measuring how long a loop is blocked, so that a call is not timed out for another's blocking."""

import threading
import time
from contextlib import suppress

import trio

from evalnest.kernel._threads import Schedule

SHORTEST_STALL = 0.05


class StallWatch:
    """Pings a loop from a thread, until `close`. The loop is stalled while a ping goes unanswered."""

    def __init__(self, schedule: Schedule, timeout: float) -> None:
        self._schedule, self._period = schedule, min(max(timeout / 100, 0.002), 0.05)
        self._state: tuple[float, float | None] = 0.0, None  # the total, and when the open ping was sent
        self._closed = threading.Event()
        trio.lowlevel.start_thread_soon(self._ping, lambda _: None)

    def stalled(self) -> float:
        """The seconds that the loop has been stalled so far. Safe from any thread."""
        total, sent = self._state
        return total if sent is None else total + self._delay(sent)

    def close(self) -> None:
        self._closed.set()

    def _ping(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while not self._closed.wait(self._period):
                total, sent = self._state
                if sent is None:
                    self._state = total, time.perf_counter()
                    self._schedule(self._answer)

    def _answer(self) -> None:
        self._state = self.stalled(), None

    def _delay(self, sent: float) -> float:
        """On a busy machine, a healthy loop takes a while to answer too."""
        delay = time.perf_counter() - sent
        return delay if delay > SHORTEST_STALL else 0.0

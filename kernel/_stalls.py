"""Code that does not give way: threads that are stuck, and loops that are blocked."""

import asyncio
import functools
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress

import trio

from evalnest.kernel._errors import CallNotMade

Schedule = Callable[[Callable[[], object]], object]

SHORTEST_STALL = 0.05
MAX_STUCK = 64
"""With this many calls of one function stuck, or twice the concurrency if that is more, none is begun."""
MAX_STUCK_IN_ALL = 512
"""The same for all functions together, so that making a new function each time does not escape the limit."""


class StuckThreads:
    """Abandoned threads that still run. They outlive their run, so they are counted for the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._functions: dict[Hashable, object] = {}  # by thread; holding them keeps their ids unique
        self._counts: Counter[Hashable] = Counter()

    def add(self, thread: Hashable, function: object, has_exited: Callable[[], bool]) -> None:
        with self._lock:
            if not has_exited():
                self._functions[thread] = function
                self._counts[_identity(function)] += 1

    def discard(self, thread: Hashable) -> None:
        with self._lock:
            if thread in self._functions:
                self._counts -= Counter([_identity(self._functions.pop(thread))])

    def refusal(self, function: object, concurrency: int) -> CallNotMade | None:
        """The error for a call of `function` that must not begin."""
        for count, limit in (
            (self._counts[_identity(function)], MAX_STUCK),
            (len(self._functions), MAX_STUCK_IN_ALL),
        ):
            if count >= max(limit, 2 * concurrency):
                return CallNotMade(f"{count} earlier calls are still stuck")
        return None


def stuck_threads() -> StuckThreads:
    return _stuck_threads(os.getpid())


@functools.cache
def _stuck_threads(_process: int) -> StuckThreads:
    """A forked process has none of its parent's threads."""
    return StuckThreads()


def _identity(function: object) -> Hashable:
    """A bound method is a new object each time that it is looked up."""
    return id(getattr(function, "__self__", None)), id(getattr(function, "__func__", function))


def loop_scheduler(loop: asyncio.AbstractEventLoop | None) -> Schedule:
    """A function by which any thread has `loop` call something. None means the trio loop that is running."""
    return trio.lowlevel.current_trio_token().run_sync_soon if loop is None else loop.call_soon_threadsafe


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

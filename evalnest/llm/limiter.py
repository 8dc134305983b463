"""One queue and one pause for each endpoint, shared by every source, run and thread in the process."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from weakref import WeakValueDictionary

from evalnest.kernel import Signal

# Process-wide, because a server's limits apply to all the judge objects that point at it.
_limiters: WeakValueDictionary[Hashable, "Limiter"] = WeakValueDictionary()
_registry_lock = threading.Lock()


def limiter_for(endpoint: Hashable) -> "Limiter":
    with _registry_lock:
        return _limiters.setdefault(endpoint, Limiter())


class Limiter:
    """Bounds the calls in flight, first come first served. The lowest limit among its clients applies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._taken = 0
        self._queue: OrderedDict[Signal, None] = OrderedDict()
        self._resume_at = 0.0

    def join(self, limit: int) -> None:
        with self._lock:
            self._limits.append(limit)

    def leave(self, limit: int) -> None:
        with self._lock:
            self._limits.remove(limit)
            self._admit()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    @property
    def pause_left(self) -> float:
        return self._resume_at - time.monotonic()

    async def __aenter__(self) -> None:
        turn = Signal()
        with self._lock:
            self._queue[turn] = None
            self._admit()
        try:
            await turn.until(lambda: turn not in self._queue)
        except BaseException:
            with self._lock:
                if self._queue.pop(turn, True):  # the slot arrived together with the cancellation
                    self._taken -= 1
                    self._admit()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            self._taken -= 1
            self._admit()

    def _admit(self) -> None:
        while self._queue and self._taken < min(self._limits):
            self._taken += 1
            self._queue.popitem(last=False)[0].notify()

"""One queue and one pause for each endpoint, shared by every source, run and thread in the process."""

import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from attrs import define, field

from evalnest.kernel import Signal

# Process-wide, because a server's limits apply to all the judge objects that point at it.
_limiters: WeakValueDictionary[Hashable, "Limiter"] = WeakValueDictionary()
_registry_lock = threading.Lock()


def limiter_for(endpoint: Hashable) -> "Limiter":
    with _registry_lock:
        return _limiters.setdefault(endpoint, Limiter())


@define
class _Member:
    """One client's limit, its calls in flight, and its calls that wait."""

    limit: int
    taken: int = 0
    queue: OrderedDict[Signal, None] = field(factory=OrderedDict)


class Limiter:
    """Bounds the calls in flight. The lowest limit among its clients applies.

    So that a client whose calls hang cannot starve the others, half of the slots are reserved for the clients
    in equal parts, and a free slot goes to the client that holds the fewest.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._members: dict[Hashable, _Member] = {}
        self._resume_at = 0.0

    def join(self, client: Hashable, limit: int) -> None:
        with self._lock:
            self._members[client] = _Member(limit)

    def leave(self, client: Hashable) -> None:
        with self._lock:
            del self._members[client]
            self._admit()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    @property
    def pause_left(self) -> float:
        return self._resume_at - time.monotonic()

    @asynccontextmanager
    async def slot(self, client: Hashable) -> AsyncIterator[None]:
        turn = Signal()
        with self._lock:
            member = self._members[client]
            member.queue[turn] = None
            self._admit()
        try:
            await turn.until(lambda: turn not in member.queue)
            yield
        finally:
            with self._lock:
                if member.queue.pop(turn, True):  # it got the slot, even if together with a cancellation
                    member.taken -= 1
                    self._admit()

    def _admit(self) -> None:
        members = self._members.values()
        while waiting := [(each.taken, client) for client, each in self._members.items() if each.queue]:
            taken, client = min(waiting, key=lambda pair: pair[0])
            limit = min(each.limit for each in members)
            reserved = max(limit // (2 * len(members)), 1)
            unused = sum(max(reserved - each.taken, 0) for each in members)
            # Only a client that has used its own reserve must leave the others theirs.
            held_back = min(unused, limit // 2) if taken >= reserved else 0
            if sum(each.taken for each in members) + held_back >= limit:
                return
            member = self._members[client] = self._members.pop(client)  # it goes last among equals
            member.taken += 1
            member.queue.popitem(last=False)[0].notify()

"""Cutting a stream of tasks into shards, and what becomes of a shard whose worker dies."""

import math
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from typing import Generic, TypeVar

import trio

from evalnest.kernel import NotSendable, Signal, WorkerLost
from evalnest.model import Cause, Outage
from evalnest.providers.dask.link import Link, Remote
from evalnest.providers.dask.shards import SHARD_SECONDS, Returned, Shard

T = TypeVar("T")

LANES_PER_WORKER = 4
"""Several shards overlap on a worker, so that it never idles between them or behind one slow call."""
LARGEST_SHARD = 256
STRIKES = 3


class Lanes(ABC, Generic[T]):
    """The agent's or one source's work. Each lane has one shard in flight, and a part of the concurrency."""

    def __init__(
        self,
        link: Link,
        remote: Remote,
        suspects: trio.Lock,
        *,
        concurrency: int,
        workers: int,
        seats: int | None = None,
    ) -> None:
        """`workers` is how many there are now, and `seats` the most that may ever be used at once."""
        self._link, self._remote, self._suspects, self._seats = link, remote, suspects, seats
        self.workers = workers
        count = min(concurrency, LANES_PER_WORKER * (seats or workers))
        self._slots = [(concurrency + lane) // count for lane in range(count)]
        self._busy: Counter[str] = Counter()
        self._seconds_each = math.inf
        self.waiting: deque[T] = deque()
        self.changed = Signal()
        self.batch = 1
        """The most tasks that one call takes."""

    @property
    def appetite(self) -> int:
        """How many tasks it takes to keep every lane busy."""
        return sum(map(self._size, self._slots))

    @abstractmethod
    async def attempt(self, tasks: list[T], slots: int) -> None:
        """`send` the tasks and pass on what comes back."""

    @abstractmethod
    async def give_up(self, tasks: list[T], cause: Cause, why: str) -> None: ...

    async def fill(self) -> int:
        """Wait until a shard is worth cutting. Returns how many tasks are known to be left."""
        await self.changed.until(lambda: self.waiting)
        return len(self.waiting)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for slots in self._slots:
                nursery.start_soon(self._lane, slots)

    async def send(self, shard: Shard) -> Returned:
        # The oldest workers, so that no more than `seats` of them ever hold a part of a judge.
        worker = min(list(await self._link.ready())[: self._seats], key=self._busy.__getitem__)
        self._busy[worker] += 1
        try:
            returned: Returned = await self._link.call(self._remote, shard, worker)
        finally:
            self._busy[worker] -= 1
        self._seconds_each = max(returned.seconds, 1e-6) * shard.slots / max(returned.finished, 1)
        return returned

    def _size(self, slots: int) -> int:
        calls = min(SHARD_SECONDS / self._seconds_each, LARGEST_SHARD / slots) // self.batch
        return slots * self.batch * max(int(calls), 1)

    async def _lane(self, slots: int) -> None:
        while True:
            # Shards shrink towards the end, so that the workers finish together.
            fair = self.batch * math.ceil(await self.fill() / len(self._slots) / self.batch)
            size = min(self._size(slots), max(fair, slots * self.batch), len(self.waiting))
            tasks = [self.waiting.popleft() for _ in range(size)]
            self.changed.notify()
            if tasks:
                await self._see_through(tasks, slots, strikes=0)

    async def _see_through(self, tasks: list[T], slots: int, strikes: int) -> None:
        """A shard that is lost twice is split until the task to blame is alone."""
        try:
            if strikes < STRIKES - 1:
                return await self.attempt(tasks, slots)
            async with self._suspects:  # one at a time, or a guilty one would take the others with it
                return await self.attempt(tasks, slots)
        except Outage as error:
            return await self.give_up(tasks, Cause.OUTAGE, str(error))
        except NotSendable as error:
            if len(tasks) == 1:
                return await self.give_up(tasks, Cause.ERROR, str(error))
            parts = _quarters(tasks)
        except WorkerLost:
            strikes += 1
            if len(tasks) == 1 and strikes >= STRIKES:
                return await self.give_up(tasks, Cause.CRASHED, f"{strikes} workers died while they ran it")
            parts = [tasks] if strikes == 1 else _quarters(tasks)
        for part in parts:
            await self._see_through(part, slots, strikes)


def _quarters(tasks: Sequence[T]) -> list[list[T]]:
    size = math.ceil(len(tasks) / 4)
    return [list(tasks[start : start + size]) for start in range(0, len(tasks), size)]

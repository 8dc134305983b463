"""Cuts a stream of tasks into shards, sends them to workers, and retries a shard whose worker dies."""

import math
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from typing import Generic, TypeVar

import trio

from evalnest.kernel import NotSendable, Signal, WorkerLost
from evalnest.kernel.pickling import dumps
from evalnest.model import Cause, Outage, UsageError
from evalnest.model.errors import describe
from evalnest.providers.dask.link import Link
from evalnest.providers.dask.shards import SHARD_SECONDS, Shard, ShardProgram, ShardResult

T = TypeVar("T")

SHARDS_PER_WORKER = 4
"""Several shards overlap on a worker, so that it never idles between them or behind one slow call."""
MAX_SHARD = 256
MAX_WORKER_DEATHS = 3
"""A task that is still lost after this many tries is taken to be the cause."""


class ShardScheduler(ABC, Generic[T]):
    """Runs the agent's or one source's tasks. Its `concurrency` is divided among the shards in flight."""

    def __init__(
        self, label: str, concurrency: int, *, batch: int = 1, max_workers: int | None = None
    ) -> None:
        """`batch` is the most tasks that one call takes."""
        self._label, self._concurrency = label, concurrency
        self._batch, self._max_workers = batch, max_workers
        self._busy: Counter[str] = Counter()
        self._seconds_per_task = math.inf
        self._waiting: deque[T] = deque()
        self._changed = Signal()

    def pickle_program(self) -> None:
        """Call it on the kernel's loop. Raises `UsageError` if the user's code cannot be pickled."""
        try:
            self._pickled = dumps(self._program(), "it")
        except NotSendable as error:
            raise UsageError(f"{self._label} cannot be sent to the cluster: {error}") from error

    async def deploy(self, link: Link, workers: int, quarantine: trio.Lock) -> None:
        """Raises `UsageError` if a worker cannot load the program. `quarantine` is shared by a whole run."""
        self._link, self._workers, self._quarantine = link, workers, quarantine
        usable = min(workers, self._max_workers or workers)
        self._max_workers = self._max_workers and usable
        shards = min(self._concurrency, SHARDS_PER_WORKER * usable)
        self._shares = [(self._concurrency + index) // shards for index in range(shards)]
        worker = next(iter(await link.ready()))
        try:
            await link.call(self._pickled, None, worker, movable=True)
        except Outage:
            raise
        except Exception as error:
            raise UsageError(
                f"the cluster cannot load {self._label}: {describe(error)}; "
                "its scheduler needs the same evalnest, "
                "and its workers also need every module that your code imports"
            ) from error

    @property
    def capacity(self) -> int:
        """How many tasks it takes to fill the shards in flight, and the next ones."""
        return 2 * sum(map(self._shard_size, self._shares))

    @abstractmethod
    def _program(self) -> ShardProgram: ...

    @abstractmethod
    async def _attempt(self, tasks: list[T], concurrency: int) -> None:
        """`_send` the tasks, and pass on the results."""

    @abstractmethod
    async def _give_up(self, tasks: list[T], cause: Cause, why: str) -> None: ...

    async def _wait_for_tasks(self) -> int:
        """Wait until a shard is worth cutting. Returns how many tasks are known to be left."""
        await self._changed.until(lambda: self._waiting)
        return len(self._waiting)

    async def _schedule(self) -> None:
        """Send shards until cancelled, which also stops those on the workers."""
        try:
            async with trio.open_nursery() as nursery:
                for share in self._shares:
                    nursery.start_soon(self._send_shards, share)
        finally:
            self._waiting.clear()
            self._link.unload(self._pickled)

    async def _send(self, shard: Shard) -> ShardResult:
        # The oldest workers, so that no more than `max_workers` ever hold a share of a judge's concurrency.
        worker = min(list(await self._link.ready())[: self._max_workers], key=self._busy.__getitem__)
        self._busy[worker] += 1
        try:
            result: ShardResult = await self._link.call(self._pickled, shard, worker)
        finally:
            self._busy[worker] -= 1
        finished = sum(each is not None for each in result.results)
        self._seconds_per_task = max(result.seconds, 1e-6) * shard.concurrency / max(finished, 1)
        return result

    def _shard_size(self, concurrency: int) -> int:
        calls = min(SHARD_SECONDS / self._seconds_per_task, MAX_SHARD / concurrency) // self._batch
        return concurrency * self._batch * max(int(calls), 1)

    async def _send_shards(self, concurrency: int) -> None:
        while True:
            # Shards shrink towards the end, so that the workers finish together.
            even = self._batch * math.ceil(await self._wait_for_tasks() / len(self._shares) / self._batch)
            size = min(
                self._shard_size(concurrency), max(even, concurrency * self._batch), len(self._waiting)
            )
            tasks = [self._waiting.popleft() for _ in range(size)]
            self._changed.notify()
            if tasks:
                await self._attempt_or_split(tasks, concurrency, deaths=0)

    async def _attempt_or_split(self, tasks: list[T], concurrency: int, deaths: int) -> None:
        """A shard that is lost twice is split until the task that causes it is alone."""
        try:
            if deaths < MAX_WORKER_DEATHS - 1:
                return await self._attempt(tasks, concurrency)
            async with self._quarantine:  # one suspect at a time, so that a death has one possible cause
                return await self._attempt(tasks, concurrency)
        except Outage as error:
            return await self._give_up(tasks, Cause.OUTAGE, str(error))
        except NotSendable as error:
            if len(tasks) == 1:
                return await self._give_up(tasks, Cause.ERROR, str(error))
            parts = _quarters(tasks)
        except WorkerLost:
            deaths += 1
            if len(tasks) == 1 and deaths >= MAX_WORKER_DEATHS:
                return await self._give_up(tasks, Cause.CRASHED, f"{deaths} workers died while they ran it")
            parts = [tasks] if deaths == 1 else _quarters(tasks)
        for part in parts:
            await self._attempt_or_split(part, concurrency, deaths)


def _quarters(tasks: Sequence[T]) -> list[list[T]]:
    size = math.ceil(len(tasks) / 4)
    return [list(tasks[start : start + size]) for start in range(0, len(tasks), size)]

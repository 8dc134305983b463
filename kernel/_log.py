"""A numbered stream that many readers follow, each with its own cursor."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, Self, TypeVar

from evalnest.kernel._signal import Signal, checkpoint

T = TypeVar("T")


class Log(Generic[T]):
    """An append-only list in memory that many readers follow, each at its own pace, from any loop or thread.

    Entries are numbered from 1. Reading removes nothing, so a cancelled read loses nothing.

    Args:
        gap: Makes the one entry that a slow reader gets in place of those that were dropped. It is given the
            number of the last entry that the reader missed, and how many it missed.
        limit: How many entries to keep. The oldest are dropped first. By default all are kept.
        lossless: Drop no entry that a reader has yet to take. The writer then awaits `room` to slow down.
    """

    def __init__(
        self, gap: Callable[[int, int], T], limit: int | None = None, *, lossless: bool = False
    ) -> None:
        self.last = 0
        """The number of the newest entry."""
        self.closed = False
        self._gap, self._limit = gap, math.inf if limit is None else limit
        self._lossless = self._waiting = lossless
        self._entries: dict[int, T] = {}
        self._lock = threading.Lock()
        self._changed = Signal()
        self._readers: weakref.WeakSet[Reader[T]] = weakref.WeakSet()

    def extend(self, entries: Iterable[T]) -> None:
        with self._lock:
            for entry in entries:
                self.last += 1
                self._entries[self.last] = entry
            needed = max(self._limit, self._lag()) if self._lossless else self._limit
            while len(self._entries) > needed:
                del self._entries[self.last - len(self._entries) + 1]
        self._changed.notify()

    @property
    def forgotten(self) -> int:
        """The number of the newest entry that is no longer held."""
        return self.last - len(self._entries)

    def forget(self, through: int) -> None:
        """Drop the entries up to that number, whether or not they were read."""
        with self._lock:
            for number in range(self.forgotten + 1, through + 1):
                del self._entries[number]

    def lag(self) -> int:
        """How many entries the slowest reader has yet to take."""
        with self._lock:
            return self._lag()

    def close(self) -> None:
        """Readers stop once they have caught up."""
        self.closed = True
        self._changed.notify()

    def reader(self, after: int = 0) -> "Reader[T]":
        """Follow the entries whose number is above `after`."""
        reader = Reader(self, min(max(after, 0), self.last))
        with self._lock:
            self._readers.add(reader)
        return reader

    async def room(self) -> None:
        """Wait until the slowest reader of a lossless log is within the limit."""

        def caught_up() -> bool:
            with self._lock:
                return not self._waiting or self._lag() <= self._limit

        await self._changed.until(caught_up)

    def stop_waiting(self) -> None:
        """Make `room` return at once from now on, so that slow readers cannot delay a shutdown."""
        self._waiting = False
        self._changed.notify()

    def _lag(self) -> int:
        return max((self.last - reader._cursor for reader in self._readers), default=0)

    def _read(self, after: int, limit: int) -> tuple[list[T], int]:
        with self._lock:
            forgotten = self.forgotten
            if after < forgotten:
                return [self._gap(forgotten, forgotten - after)], forgotten
            end = min(after + limit, self.last)
            return [self._entries[number] for number in range(after + 1, end + 1)], end


class Reader(Generic[T]):
    """One cursor on a log, for `async for` on any loop or `for` in a plain thread."""

    def __init__(self, log: Log[T], after: int) -> None:
        self._log, self._cursor = log, after
        self._buffer: deque[T] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._buffer:
            self._buffer.extend(await self.next_batch())
        if not self._buffer:
            raise StopAsyncIteration
        return self._buffer.popleft()

    async def next_batch(self) -> list[T]:
        """Wait for one entry, and take those that follow it already. Empty at the end of the log."""
        if self._buffer:
            return [self._buffer.popleft() for _ in range(len(self._buffer))]
        await checkpoint()
        await self._log._changed.until(self._ready)
        return self._advance()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._buffer:
            self._log._changed.block_until(self._ready)
            self._buffer.extend(self._advance())
        if not self._buffer:
            raise StopIteration
        return self._buffer.popleft()

    def close(self) -> None:
        """Unregister this reader, so that the writer of a lossless log no longer waits for it."""
        with self._log._lock:
            self._log._readers.discard(self)
        self._log._changed.notify()

    def _ready(self) -> bool:
        return self._log.last > self._cursor or self._log.closed

    def _advance(self) -> list[T]:
        entries, self._cursor = self._log._read(self._cursor, 256)
        self._log._changed.notify()
        return entries

"""A value that arrives once, for any loop or thread."""

import threading
from typing import Generic, TypeVar, cast

from evalnest.kernel._signal import Signal

T = TypeVar("T")


class Promise(Generic[T]):
    """The first `resolve` or `fail` wins. Many readers may wait, and a cancelled wait loses nothing."""

    __slots__ = ("_claim", "_error", "_signal", "_value", "done")

    def __init__(self) -> None:
        self.done = False
        self._value: T | None = None
        self._error: BaseException | None = None
        self._claim = threading.Lock()
        self._signal = Signal()

    def resolve(self, value: T) -> None:
        self._settle(value, None)

    def fail(self, error: BaseException) -> None:
        self._settle(None, error)

    async def wait(self) -> None:
        """Wait for either ending, on trio or asyncio."""
        await self._signal.until(lambda: self.done)

    def wait_sync(self, timeout: float | None = None) -> bool:
        """Block this thread until either ending. Returns False if `timeout` seconds pass first."""
        return self._signal.block_until(lambda: self.done, timeout)

    async def result(self) -> T:
        """Wait for the value, or raise what the promise failed with."""
        await self.wait()
        return self._unwrap()

    def result_sync(self, timeout: float | None = None) -> T:
        """`result` for a plain thread. Raises `TimeoutError` after `timeout` seconds."""
        if not self.wait_sync(timeout):
            raise TimeoutError(f"no result in {timeout:g} s")
        return self._unwrap()

    def _settle(self, value: T | None, error: BaseException | None) -> None:
        if self._claim.acquire(blocking=False):
            self._value, self._error, self.done = value, error, True
            self._signal.notify()

    def _unwrap(self) -> T:
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

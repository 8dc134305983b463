"""Waiting for a condition (`Signal`) or a value (`Promise`) from trio, asyncio or a plain thread."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar, cast

import sniffio
import trio

T = TypeVar("T")
Wake = Callable[[], object]


class Signal:
    """Tells waiters on any loop or thread that a condition may have changed.

    Change the state first, then call `notify`. A signal carries no data, so a cancelled wait loses nothing.
    """

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: dict[Wake, None] = {}

    def notify(self) -> None:
        """Wake every waiter. Never blocks, and is safe from any thread."""
        if self._waiters:
            for wake in list(self._waiters):
                if self._waiters.pop(wake, True) is None:
                    wake()

    async def until(self, ready: Callable[[], object]) -> None:
        """Return once `ready()` is true: at once, with no checkpoint, if it already is."""
        while not ready():
            wake, wait = _trio_waiter() if on_trio() else _asyncio_waiter()
            self._waiters[wake] = None
            try:
                # Another thread may have notified between the first check and the registration.
                if not ready():
                    await wait()
            finally:
                self._waiters.pop(wake, None)

    def block_until(self, ready: Callable[[], object], timeout: float | None = None) -> bool:
        """`until` for a plain thread. Returns False if `timeout` seconds pass first."""
        end = None if timeout is None else time.monotonic() + timeout
        while not ready():
            event = threading.Event()
            self._waiters[event.set] = None
            try:
                if not ready() and not event.wait(None if end is None else end - time.monotonic()):
                    return bool(ready())
            finally:
                self._waiters.pop(event.set, None)
        return True


class Promise(Generic[T]):
    """A result that is set once and can be read from any loop or thread.

    The first `resolve` or `fail` wins. Many readers may wait, and a cancelled wait loses nothing.
    """

    __slots__ = ("_error", "_once", "_signal", "_value", "done")

    def __init__(self) -> None:
        self.done = False
        self._value: T | None = None
        self._error: BaseException | None = None
        self._once = threading.Lock()
        self._signal = Signal()

    def resolve(self, value: T) -> None:
        """Set the value, unless the promise is done already."""
        self._settle(value, None)

    def fail(self, error: BaseException) -> None:
        """Set the exception that readers get, unless the promise is done already."""
        self._settle(None, error)

    async def wait(self) -> None:
        """Wait, on trio or asyncio, until the promise is resolved or has failed."""
        await self._signal.until(lambda: self.done)

    async def wait_for(self, seconds: float) -> bool:
        """`wait`, but for no longer than that. Returns whether the promise is done."""
        if not self.done and on_trio():
            with trio.move_on_after(seconds):
                await self.wait()
        elif not self.done:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.wait()
        return self.done

    def wait_sync(self, timeout: float | None = None) -> bool:
        """`wait` for a plain thread. Returns False if `timeout` seconds pass first."""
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
        if self._once.acquire(blocking=False):
            self._value, self._error, self.done = value, error, True
            self._signal.notify()

    def _unwrap(self) -> T:
        if self._error is not None:
            raise self._error
        return cast(T, self._value)


def on_trio() -> bool:
    return sniffio.current_async_library() == "trio"


async def checkpoint() -> None:
    """Let other tasks run, and cancellation arrive, on whichever loop this is."""
    await (trio.lowlevel.checkpoint() if on_trio() else asyncio.sleep(0))


def _trio_waiter() -> tuple[Wake, Callable[[], Awaitable[object]]]:
    event, token, thread = trio.Event(), trio.lowlevel.current_trio_token(), threading.get_ident()

    def wake() -> None:
        if threading.get_ident() == thread:
            event.set()
        else:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(event.set)

    return wake, event.wait


def _asyncio_waiter() -> tuple[Wake, Callable[[], Awaitable[object]]]:
    event, loop = asyncio.Event(), asyncio.get_running_loop()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(event.set)

    return wake, event.wait

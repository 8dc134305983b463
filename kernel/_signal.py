"""Waiting for a condition from trio, asyncio or a plain thread. All else in the kernel waits through this."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sniffio
import trio

Wake = Callable[[], object]


class Signal:
    """Tells waiters on any loop or thread that a condition may have changed.

    Change the state first, then call `notify`. Nothing is handed over, so a cancelled wait loses nothing.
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
                # Another thread may have notified between the first look and the registration.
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

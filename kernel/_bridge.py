"""Running trio code beside any host: on its own loop for trio, on a thread for asyncio and sync code."""

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import trio

from evalnest.kernel._signal import Promise, on_trio

T = TypeVar("T")

host_loop: trio.lowlevel.RunVar[asyncio.AbstractEventLoop | None] = trio.lowlevel.RunVar("host", None)
"""Where users' coroutines run. None when the host is this trio loop itself."""


def host_is_trio() -> bool:
    """Whether users' coroutines run on trio, and not on asyncio. Call it on the kernel's loop."""
    return host_loop.get() is None


@asynccontextmanager
async def open_background(main: Callable[[], Awaitable[T]]) -> AsyncIterator[Promise[T]]:
    """Run the trio function `main` while the block runs, from trio or asyncio. The promise gets its result.

    Leaving the block cancels `main` and waits for it to end. The block's own exception comes out as itself.
    """
    result: Promise[T] = Promise()
    cancel: Promise[None] = Promise()
    if on_trio():
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_run, main, result, cancel)
                try:
                    yield result
                finally:
                    cancel.resolve(None)
            return
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            (only,) = group.exceptions
        raise only  # outside the handler, so that its context stays its own
    _start_thread(asyncio.get_running_loop(), main, result, cancel)
    try:
        yield result
    finally:
        cancel.resolve(None)
        await _wait_uncancellably(result)


@contextmanager
def open_background_sync(main: Callable[[], Awaitable[T]]) -> Iterator[Promise[T]]:
    """`open_background` for synchronous code. Users' coroutines run on a private asyncio loop."""
    result: Promise[T] = Promise()
    cancel: Promise[None] = Promise()
    with _loop_lock:
        loop, thread = _private_loop(os.getpid())
    if thread is threading.current_thread():
        raise RuntimeError("a blocking call here would block the loop that it needs; use its async form")
    _start_thread(loop, main, result, cancel)
    try:
        yield result
    finally:
        cancel.resolve(None)
        result.wait_sync()


async def run_on_asyncio(main: Callable[[], Awaitable[T]]) -> T:
    """Run code that needs asyncio: here if this loop is one, and otherwise on the private asyncio loop.

    From trio, cancellation is passed on, and its clean-up is not waited for.
    """
    if not on_trio():
        return await main()
    result: Promise[T] = Promise()

    async def work() -> None:
        try:
            result.resolve(await main())
        except BaseException as error:
            result.fail(error)

    with _loop_lock:
        loop, _ = _private_loop(os.getpid())
    running = asyncio.run_coroutine_threadsafe(work(), loop)
    try:
        return await result.result()
    finally:
        if not result.done:
            running.cancel()


async def _run(main: Callable[[], Awaitable[T]], result: Promise[T], cancel: Promise[None]) -> None:
    async def work() -> None:
        try:
            result.resolve(await main())
        except Exception as error:
            result.fail(error)
        cancel.resolve(None)

    try:
        # The shield lets the block decide when `main` ends, so that it can still wind down in order.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(work)
                await cancel.wait()
                nursery.cancel_scope.cancel()
    except* KeyboardInterrupt as interrupts:
        raise KeyboardInterrupt from interrupts
    finally:
        result.fail(RuntimeError("the block was left before the work ended"))


def _start_thread(
    loop: asyncio.AbstractEventLoop,
    main: Callable[[], Awaitable[T]],
    result: Promise[T],
    cancel: Promise[None],
) -> None:
    async def serve() -> None:
        host_loop.set(loop)
        await _run(main, result, cancel)

    def run() -> None:
        try:
            trio.run(serve)
        except BaseException as error:
            result.fail(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="evalnest", daemon=True).start()


async def _wait_uncancellably(result: Promise[T]) -> None:
    """The kernel's clean-up needs the host's loop, so the host must not leave before it ends."""
    interrupted = None
    while not result.done:
        try:
            await result.wait()
        except asyncio.CancelledError as error:
            interrupted = error
    if interrupted is not None:
        raise interrupted


_loop_lock = threading.Lock()


@functools.cache
def _private_loop(_process: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """One loop per process, never closed: a user's client stays bound to it from one call to the next."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="evalnest-loop", daemon=True)
    thread.start()
    return loop, thread

"""Threads outside a dispatcher's queue: for one call, or as the home of an object that is tied to one."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

import trio

from evalnest.kernel._signal import Promise, on_trio
from evalnest.kernel._stalls import Schedule, loop_scheduler, stuck_threads

T = TypeVar("T")


async def run_in_thread(function: Callable[[], T], *, owner: object, concurrency: int) -> T:
    """Return `function()`, run in a thread, from trio or asyncio. Cancellation abandons the thread.

    Raises `CallNotMade` if too many abandoned threads of the function `owner` still run.
    """
    stuck, result, context = stuck_threads(), Promise[T](), contextvars.copy_context()
    if refusal := stuck.refusal(owner, concurrency):
        raise refusal
    trio.lowlevel.start_thread_soon(
        lambda: _settle(result, lambda: context.run(function)), lambda _: stuck.discard(result)
    )
    try:
        return await result.result()
    finally:
        stuck.add(result, owner, lambda: result.done)


class HomeThread:
    """The one thread on which some objects may be used, such as a database connection, reached from any."""

    def __init__(self, schedule: Schedule, close: Callable[[], object] = lambda: None) -> None:
        self._schedule, self._close = schedule, close
        self._ident: int | None = None
        self._lock, self._closed = threading.Lock(), False

    @classmethod
    def start(cls, *, owner: object, concurrency: int) -> Self:
        """A new thread, until `close`. Raises `CallNotMade` as `run_in_thread` does."""
        stuck, exited = stuck_threads(), threading.Event()
        if refusal := stuck.refusal(owner, concurrency):
            raise refusal
        work: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()

        def serve() -> None:
            home._ident = threading.get_ident()
            for function in iter(work.get, None):
                function()
            home._ident = None
            exited.set()
            stuck.discard(home)

        def close() -> None:
            stuck.add(home, owner, exited.is_set)
            work.put(None)

        home = cls(work.put, close)
        trio.lowlevel.start_thread_soon(serve, lambda _: None)
        return home

    @classmethod
    def of_this_loop(cls) -> Self:
        home = cls(loop_scheduler(None if on_trio() else asyncio.get_running_loop()))
        home._ident = threading.get_ident()
        return home

    def submit(self, function: Callable[[], T]) -> Promise[T]:
        """Queue `function()`. It runs even if nobody waits. Raises `RuntimeError` after `close`."""
        result = Promise[T]()
        with self._lock:
            if self._closed:
                raise RuntimeError("the thread that this object lives on has been closed")
            self._schedule(lambda: _settle(result, function))
        return result

    def call(self, function: Callable[[], T]) -> T:
        """Return `function()`, blocking until the home thread has run it."""
        return function() if threading.get_ident() == self._ident else self.submit(function).result_sync()

    def close(self) -> None:
        """Take no more work. What is queued still runs."""
        with self._lock:
            self._closed = True
        self._close()


def _settle(result: Promise[Any], function: Callable[[], Any]) -> None:
    try:
        result.resolve(function())
    except BaseException as error:
        result.fail(error)

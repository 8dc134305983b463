"""Threads outside a dispatcher's queue, and the process's count of those that are stuck."""

import asyncio
import contextvars
import functools
import os
import queue
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import trio

from evalnest.kernel._errors import CallNotMade
from evalnest.kernel._signal import Promise, on_trio

T = TypeVar("T")
Schedule = Callable[[Callable[[], object]], object]

MAX_STUCK = 64
"""With this many calls of one function stuck, or twice the concurrency if that is more, none is begun."""
MAX_STUCK_IN_ALL = 512
"""The same for all functions together, so that making a new function each time does not escape the limit."""


class StuckThreads:
    """Abandoned threads that still run. They outlive their run, so they are counted for the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._functions: dict[Hashable, object] = {}  # by thread; holding them keeps their ids unique
        self._counts: Counter[Hashable] = Counter()

    def add(self, thread: Hashable, function: object, has_exited: Callable[[], bool]) -> None:
        with self._lock:
            if not has_exited():
                self._functions[thread] = function
                self._counts[_identity(function)] += 1

    def discard(self, thread: Hashable) -> None:
        with self._lock:
            if thread in self._functions:
                self._counts -= Counter([_identity(self._functions.pop(thread))])

    def refusal(self, function: object, concurrency: int) -> CallNotMade | None:
        """The error for a call of `function` that must not begin."""
        for count, limit in (
            (self._counts[_identity(function)], MAX_STUCK),
            (len(self._functions), MAX_STUCK_IN_ALL),
        ):
            if count >= max(limit, 2 * concurrency):
                return CallNotMade(f"{count} earlier calls are still stuck")
        return None


def stuck_threads() -> StuckThreads:
    return _stuck_threads(os.getpid())


@functools.cache
def _stuck_threads(_process: int) -> StuckThreads:
    """A forked process has none of its parent's threads."""
    return StuckThreads()


def _identity(function: object) -> Hashable:
    """A bound method is a new object each time that it is looked up."""
    return id(getattr(function, "__self__", None)), id(getattr(function, "__func__", function))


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


def loop_scheduler(loop: asyncio.AbstractEventLoop | None) -> Schedule:
    """A function by which any thread has `loop` call something. None means the trio loop that is running."""
    return trio.lowlevel.current_trio_token().run_sync_soon if loop is None else loop.call_soon_threadsafe


def _settle(result: Promise[Any], function: Callable[[], Any]) -> None:
    try:
        result.resolve(function())
    except BaseException as error:
        result.fail(error)

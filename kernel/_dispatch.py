"""The one way in which users' code is run: each call in the right place, under a timeout."""

import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from enum import Enum, auto
from functools import partial
from typing import Any

import trio

from evalnest.kernel._bridge import host_loop
from evalnest.kernel._errors import CallNotMade, CallTimedOut
from evalnest.kernel._signal import Signal
from evalnest.kernel._workers import Call, Function, Invoke, Queue, Worker

CLEANUP_GRACE = 5.0
"""How long a cancelled coroutine on an asyncio host gets to clean up before it is left behind."""


class Place(Enum):
    THREAD = auto()
    """A thread that is abandoned if the call times out."""
    HOST = auto()
    """The loop of whoever started the kernel."""
    KERNEL = auto()
    """The kernel's own trio loop, with no timeout: for trusted code that keeps its own time."""
    RUNTIME = auto()
    """Another process, through a runtime that keeps its own time."""


def place_of(function: object) -> Place:
    """`HOST` for an async function or object, and `THREAD` for any other."""
    while isinstance(function, partial):
        function = function.func
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return Place.HOST if is_async else Place.THREAD


class Dispatcher:
    """Runs calls, at most `concurrency` at once in each place. Use it on the kernel's loop only."""

    def __init__(
        self, nursery: trio.Nursery, concurrency: int, timeout: float, invoke: Invoke | None
    ) -> None:
        self._nursery, self._concurrency, self._invoke = nursery, concurrency, invoke
        self._signal = Signal()
        self._queues = {
            place: Queue(self._signal, timeout if place in (Place.THREAD, Place.HOST) else math.inf)
            for place in Place
        }
        self._expired: list[Call] = []
        self._next_expiry = math.inf

    def submitter(self, place: Place) -> Callable[[Call], None]:
        """The function that queues a call for `place`. The caller bounds how many it has outstanding."""
        append, notify = self._queues[place].waiting.append, self._signal.notify

        def submit(call: Call) -> None:
            append(call)
            notify()

        return submit

    def withdraw(self) -> list[Call]:
        """Take back the calls that are waiting for a worker."""
        calls = [call for queue in self._queues.values() for call in iter(queue.pop, None)]
        for call in calls:
            if call.function is _await and inspect.iscoroutine(call.argument):
                call.argument.close()
        return calls

    async def finished(self) -> list[Call]:
        """Wait for calls to end, and return all that have. Cancellation loses none.

        Workers start only in here, and each stops at its first error. So the caller hears of a failure,
        and can withdraw the rest, before the worker is replaced.
        """
        while True:
            self._hire()
            with trio.move_on_at(self._next_expiry):
                await trio.lowlevel.checkpoint()
                await self._signal.until(self._needs_attention)
            if trio.current_time() >= self._next_expiry:
                self._expire()
            if calls := self.collect():
                return calls

    def collect(self) -> list[Call]:
        """The calls that have ended by now."""
        calls, self._expired = self._expired, []
        for place, queue in self._queues.items():
            in_thread = place is Place.THREAD
            while queue.finished:
                done = queue.finished.popleft()
                if isinstance(done, Worker):
                    done.gone = True
                    queue.dismissed.discard(done)
                    if done.call is None:  # otherwise its host cancelled it, and the call is left to time out
                        queue.working.discard(done)
                elif in_thread and hasattr(done.value, "__await__"):
                    # A plain function, such as a lambda, handed back a coroutine.
                    done.function, done.argument, done.value = _await, done.value, None
                    self._queues[Place.HOST].waiting.append(done)
                else:
                    calls.append(done)
        return calls

    def _needs_attention(self) -> bool:
        return bool(self._expired) or any(q.finished or self._understaffed(q) for q in self._queues.values())

    def _understaffed(self, queue: Queue) -> bool:
        return bool(queue.waiting) and len(queue.working) < self._concurrency

    def _hire(self) -> None:
        for place, queue in self._queues.items():
            while self._understaffed(queue) and (call := queue.pop()):
                if len(queue.dismissed) >= max(64, 2 * self._concurrency):
                    call.error = CallNotMade(f"{len(queue.dismissed)} earlier calls are still stuck")
                    self._expired.append(call)
                    continue
                worker = Worker(queue, call)
                queue.working.add(worker)
                self._next_expiry = min(self._next_expiry, trio.current_time() + queue.timeout)
                if place is Place.THREAD:
                    worker.start_in_thread()
                elif place is Place.HOST and (loop := host_loop.get()):
                    worker.start_on_asyncio(loop)
                else:
                    worker.start_on_trio(self._nursery, self._invoke if place is Place.RUNTIME else None)

    def _expire(self) -> None:
        """One timer watches every worker, which is far cheaper than a cancel scope per call."""
        now, self._next_expiry = trio.current_time(), math.inf
        for queue in self._queues.values():
            for worker in list(queue.working):
                with worker.lock:
                    call, began = worker.call, worker.began
                    if call is None or now < began + queue.timeout:
                        self._next_expiry = min(self._next_expiry, min(began, now) + queue.timeout)
                        continue
                    _dismiss(worker)
                call.error = CallTimedOut(f"no answer in {queue.timeout:g} s")
                call.elapsed += now - began
                self._expired.append(call)

    async def _close(self) -> None:
        self.withdraw()
        for queue in self._queues.values():
            for worker in list(queue.working):
                _dismiss(worker)
        host = self._queues[Place.HOST]
        with trio.move_on_after(CLEANUP_GRACE, shield=True):
            while host.dismissed:
                await self._signal.until(lambda: host.finished)
                self.collect()


@asynccontextmanager
async def open_dispatcher(
    *, concurrency: int, timeout: float = math.inf, invoke: Invoke | None = None
) -> AsyncIterator[Dispatcher]:
    """A dispatcher for the block. Leaving it cancels running coroutines and abandons running threads."""
    async with trio.open_nursery() as nursery:
        dispatcher = Dispatcher(nursery, concurrency, timeout, invoke)
        try:
            yield dispatcher
        finally:
            await dispatcher._close()


async def dispatch(function: Function, argument: Any, *, timeout: float = math.inf) -> Any:
    """Run one call in its place and return its result, or raise its exception or `CallTimedOut`."""
    async with open_dispatcher(concurrency=1, timeout=timeout) as dispatcher:
        dispatcher.submitter(place_of(function))(Call(function, argument))
        (call,) = await dispatcher.finished()
    if isinstance(call.error, Exception):
        raise call.error
    if call.error is not None:
        raise RuntimeError(f"the call ended with {call.error!r}") from call.error
    return call.value


def _dismiss(worker: Worker) -> None:
    worker.dismissed = True
    worker.queue.working.discard(worker)
    if not worker.gone:
        worker.queue.dismissed.add(worker)
        worker.interrupt()


def _await(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    return awaitable

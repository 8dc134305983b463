"""The dispatcher, which runs all of users' code: each call in its thread, loop or process, with a timeout."""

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
from evalnest.kernel._stalls import MAX_STUCK, StallWatch, loop_scheduler, stuck_threads
from evalnest.kernel._workers import Call, CallQueue, Function, Invoke, Worker

CLEANUP_GRACE = 5.0
"""Seconds that a cancelled coroutine on an asyncio host gets to clean up before it is abandoned."""


class Place(Enum):
    """Where a call runs."""

    THREAD = auto()
    """A thread that is abandoned if the call times out."""
    HOST = auto()
    """The loop of whoever started the kernel."""
    KERNEL = auto()
    """The kernel's own trio loop, with no timeout: for trusted code that applies its own."""
    RUNTIME = auto()
    """Another process, through a `Runtime`, which applies the timeout."""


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
            place: CallQueue(self._signal, timeout if place in (Place.THREAD, Place.HOST) else math.inf)
            for place in Place
        }
        self._expired: list[Call] = []
        self._next_expiry = math.inf
        self._watch: StallWatch | None = None

    def excuse_stalls(self) -> None:
        """Do not count against a call on the host's loop the time in which other code blocks that loop.

        A call that is held up for a whole timeout ends in `CallNotMade`. Call this before the first submit.
        """
        host = self._queues[Place.HOST]
        self._watch = StallWatch(loop_scheduler(host_loop.get()), host.timeout)
        host.stalled = self._watch.stalled

    def submitter(self, place: Place) -> Callable[[Call], None]:
        """Return a function that queues a call for `place`. The queue is unbounded: the caller limits it."""
        append, notify = self._queues[place].waiting.append, self._signal.notify

        def submit(call: Call) -> None:
            append(call)
            notify()

        return submit

    def advance(self, urgent: Callable[[Call], bool]) -> None:
        """Move the waiting calls that are `urgent` ahead of the others."""
        for queue in self._queues.values():
            queue.waiting.extend(sorted(iter(queue.pop, None), key=urgent, reverse=True))

    def withdraw(self) -> list[Call]:
        """Remove and return the calls that have not started."""
        calls = [call for queue in self._queues.values() for call in iter(queue.pop, None)]
        for call in calls:
            if call.function is _await and inspect.iscoroutine(call.argument):
                call.argument.close()
        return calls

    async def finished(self) -> list[Call]:
        """Wait for calls to end, and return all that have. Cancellation loses none.

        Workers are started, and timeouts applied, only during this wait. A worker exits at its first error,
        so the caller sees a failure, and can `withdraw` the rest, before that worker is replaced.
        """
        while True:
            self._start_workers()
            with trio.move_on_at(self._next_expiry):
                await trio.lowlevel.checkpoint()
                await self._signal.until(self._has_work)
            if trio.current_time() >= self._next_expiry:
                self._time_out_calls()
            if calls := self.collect():
                return calls

    def collect(self) -> list[Call]:
        """Return the calls that have ended, without waiting."""
        calls, self._expired = self._expired, []
        for place, queue in self._queues.items():
            in_thread = place is Place.THREAD
            while queue.finished:
                done = queue.finished.popleft()
                if isinstance(done, Worker):
                    done.exited = True
                    queue.stopping.discard(done)
                    if done.call is None:  # otherwise the host cancelled it, and the call will time out
                        queue.running.discard(done)
                elif in_thread and hasattr(done.value, "__await__"):
                    # A plain function, such as a lambda, returned a coroutine, which the host must await.
                    done.function, done.argument, done.value = _await, done.value, None
                    self._queues[Place.HOST].waiting.append(done)
                else:
                    calls.append(done)
        return calls

    def _has_work(self) -> bool:
        return bool(self._expired) or any(q.finished or self._needs_workers(q) for q in self._queues.values())

    def _needs_workers(self, queue: CallQueue) -> bool:
        return bool(queue.waiting) and len(queue.running) < self._concurrency

    def _start_workers(self) -> None:
        """At most double them. Quick calls are done by then, and further workers would find none left."""
        for place, queue in self._queues.items():
            most = 2 * len(queue.running) or 1
            while self._needs_workers(queue) and len(queue.running) < most and (call := queue.pop()):
                if refusal := self._refusal(place, call):
                    call.error = refusal
                    self._expired.append(call)
                    continue
                worker = Worker(queue, call)
                queue.running.add(worker)
                self._next_expiry = min(self._next_expiry, trio.current_time() + queue.timeout)
                if place is Place.THREAD:
                    worker.start_in_thread()
                elif place is Place.HOST and (loop := host_loop.get()):
                    worker.start_on_asyncio(loop)
                else:
                    worker.start_on_trio(self._nursery, self._invoke if place is Place.RUNTIME else None)

    def _refusal(self, place: Place, call: Call) -> CallNotMade | None:
        if (stuck := len(self._queues[place].stopping)) >= max(MAX_STUCK, 2 * self._concurrency):
            return CallNotMade(f"{stuck} earlier calls are still stuck")
        return stuck_threads().refusal(_owner(call), self._concurrency) if place is Place.THREAD else None

    def _time_out_calls(self) -> None:
        """Cancel overdue workers. One timer for all of them is far cheaper than a cancel scope per call."""
        now, self._next_expiry = trio.current_time(), math.inf
        for place, queue in self._queues.items():
            for worker in list(queue.running):
                with worker.lock:
                    call, started_at, held_up = worker.call, worker.started_at, worker.held_up()
                    deadline = min(started_at, now) + queue.timeout + min(held_up, queue.timeout)
                    if call is None or now < deadline:
                        self._next_expiry = min(self._next_expiry, deadline)
                        continue
                    _cancel(worker, place)
                call.error = (
                    CallTimedOut(f"no answer in {queue.timeout:g} s")
                    if held_up < queue.timeout
                    else CallNotMade(f"other code blocked its event loop for {held_up:.2g} s")
                )
                call.elapsed += now - started_at
                self._expired.append(call)

    async def _close(self) -> None:
        self.withdraw()
        if self._watch is not None:
            self._watch.close()
        for place, queue in self._queues.items():
            for worker in list(queue.running):
                _cancel(worker, place)
        host = self._queues[Place.HOST]
        with trio.move_on_after(CLEANUP_GRACE, shield=True):
            while host.stopping:
                await self._signal.until(lambda: host.finished)
                self.collect()


@asynccontextmanager
async def open_dispatcher(
    *, concurrency: int, timeout: float = math.inf, invoke: Invoke | None = None
) -> AsyncIterator[Dispatcher]:
    """Open a dispatcher on the kernel's loop. Leaving the block cancels coroutines and abandons threads.

    Args:
        concurrency: The most calls that run at once in each `Place`.
        timeout: Seconds for one call in a thread or on the host's loop, counted from its start. A call that
            takes longer ends with `CallTimedOut` as its `error`.
        invoke: What `Runtime.open` yields. Calls for `Place.RUNTIME` need it.
    """
    async with trio.open_nursery() as nursery:
        dispatcher = Dispatcher(nursery, concurrency, timeout, invoke)
        try:
            yield dispatcher
        finally:
            await dispatcher._close()


async def dispatch(
    function: Function,
    argument: Any,
    *,
    timeout: float = math.inf,
    note_held_up: Callable[[float], object] | None = None,
) -> Any:
    """Return `function(argument)`, run on the host's loop if it is async and otherwise in a thread.

    Call it on the kernel's loop. On a timeout or cancellation, a coroutine is cancelled and a thread is
    abandoned. The function's own exception is raised as it is. With `note_held_up`, stalls are excused as
    by `Dispatcher.excuse_stalls`, and it is given their seconds when the call ends.

    Raises:
        CallTimedOut: if the function takes more than `timeout` seconds.
        RuntimeError: if it raises something that is not an `Exception`, such as `SystemExit`.
    """
    async with open_dispatcher(concurrency=1, timeout=timeout) as dispatcher:
        if note_held_up is not None:
            dispatcher.excuse_stalls()
        dispatcher.submitter(place_of(function))(Call(function, argument))
        (call,) = await dispatcher.finished()
    if note_held_up is not None:
        note_held_up(call.held_up)
    if isinstance(call.error, Exception):
        raise call.error
    if call.error is not None:
        raise RuntimeError(f"the call ended with {call.error!r}") from call.error
    return call.value


def _cancel(worker: Worker, place: Place) -> None:
    worker.cancelled = True
    worker.queue.running.discard(worker)
    if not worker.exited:
        worker.queue.stopping.add(worker)
        worker.cancel_task()
        if place is Place.THREAD and (call := worker.call) is not None:
            stuck_threads().add(worker, _owner(call), lambda: worker.returned)


def _owner(call: Call) -> object:
    return call.function if call.owner is None else call.owner


def _await(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    return awaitable

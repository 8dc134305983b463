"""Workers that take calls one at a time from a shared queue, in a thread, on a loop or in a runtime.

A worker keeps going while calls are waiting, so one hop to a thread or loop serves many calls. It holds only
the call that it is running, so a stuck call keeps no other from being served.
"""

import asyncio
import contextvars
import math
import threading
import time
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Protocol

import trio

from evalnest.kernel._signal import Signal, checkpoint

Function = Callable[[Any], Any]
Invoke = Callable[[Function, Any], Awaitable[Any]]
Lease = Callable[[], AbstractAsyncContextManager[Invoke]]

TIME_SLICE = 0.001
"""How long coroutines that never suspend may keep their loop."""


class Runtime(Protocol):
    """A place outside this process to run functions in."""

    def check(self, function: Function) -> None:
        """Raise if `function` cannot be sent there."""

    def open(self, functions: Sequence[Function]) -> AbstractAsyncContextManager[Lease]:
        """Get ready, on trio, to run `functions`, which may be sync or async.

        Entering `lease()` readies one worker, within a bound of its own and outside any call's timeout.
        Cancelling the `invoke(function, argument)` that it yields must stop or abandon the call.
        """


class Call:
    """`function(argument)`, and afterwards its `value` or `error`. `tag` is the caller's own."""

    __slots__ = ("argument", "context", "elapsed", "error", "function", "tag", "value")

    def __init__(
        self, function: Function, argument: Any, tag: Any = None, context: contextvars.Context | None = None
    ) -> None:
        self.function, self.argument, self.tag, self.context = function, argument, tag, context
        self.value: Any = None
        self.error: BaseException | None = None
        self.elapsed = 0.0


Finished = tuple["Worker", Call | None, Any, BaseException | None, float]
"""A call with its value, error and duration. With no call, it says that the worker has left."""


class Queue:
    """What a dispatcher shares with the workers of one kind. Deques need no lock."""

    def __init__(self, finished: deque[Finished], signal: Signal, timeout: float) -> None:
        self.waiting: deque[Call] = deque()
        self.finished, self.signal, self.timeout = finished, signal, timeout
        self.now = trio.lowlevel.current_clock().current_time
        self.context = contextvars.copy_context()
        self.working: set[Worker] = set()
        self.dismissed: set[Worker] = set()
        """Told to stop, and not yet gone."""

    def pop(self) -> Call | None:
        try:
            return self.waiting.popleft()
        except IndexError:  # another thread may take the last call at any moment
            return None


class Worker:
    def __init__(self, queue: Queue, call: Call) -> None:
        self.queue = queue
        self.running: tuple[Call, float] | None = (call, queue.now())
        """The current call and when it began, in one attribute so that other threads see them agree."""
        self.dismissed = False
        self.lock = threading.Lock()
        """Keeps the worker from taking a new call while it is being dismissed for its last one."""
        self.interrupt: Callable[[], object] = lambda: None
        self._first: Call | None = call

    def work_in_thread(self) -> None:
        while call := self._take():
            try:
                value = (call.context or self.queue.context).copy().run(call.function, call.argument)
            except BaseException as error:
                self._finish(None, error)
                break
            self._finish(value, None)

    async def work_on_loop(self, invoke: Invoke | None = None) -> None:
        rest_at = time.perf_counter() + TIME_SLICE
        while call := self._take():
            try:
                if invoke is None:
                    value = await _within((call.context or self.queue.context).copy(), call)
                else:
                    value = await invoke(call.function, call.argument)
            except BaseException as error:
                if _belongs_to_the_loop(error):
                    raise
                self._finish(None, error)
                break
            self._finish(value, None)
            if time.perf_counter() > rest_at:
                await checkpoint()
                rest_at = time.perf_counter() + TIME_SLICE

    async def work_in_runtime(self, lease: Lease) -> None:
        assert self.running is not None
        self.running = (self.running[0], math.inf)  # starting a worker is not part of the call
        try:
            async with lease() as invoke:
                await self.work_on_loop(invoke)
        except Exception as error:
            if self._first is None:
                raise
            self._finish(None, error)

    def start_in_thread(self) -> None:
        trio.lowlevel.start_thread_soon(self.work_in_thread, self._leave)

    def start_on_trio(self, nursery: trio.Nursery, lease: Lease | None = None) -> None:
        scope = trio.CancelScope()
        self.interrupt = scope.cancel

        async def work() -> None:
            try:
                with scope:
                    await (self.work_on_loop() if lease is None else self.work_in_runtime(lease))
            finally:
                self._leave()

        nursery.start_soon(work)

    def start_on_asyncio(self, loop: asyncio.AbstractEventLoop) -> None:
        tasks: list[asyncio.Task[None]] = []

        def start() -> None:
            tasks.append(loop.create_task(self.work_on_loop()))
            tasks[0].add_done_callback(self._leave)

        def interrupt() -> None:
            with suppress(RuntimeError):  # the loop has closed, and its tasks with it
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())

        self.interrupt = interrupt
        try:
            loop.call_soon_threadsafe(start)
        except RuntimeError as error:
            self._finish(None, error)
            self._leave()

    def _take(self) -> Call | None:
        with self.lock:
            call, self._first = self._first, None
            if self.dismissed or not (call := call or self.queue.pop()):
                return None
            self.running = (call, self.queue.now())
            return call

    def _finish(self, value: Any, error: BaseException | None) -> None:
        assert self.running is not None
        call, began = self.running
        self.running = None
        self.queue.finished.append((self, call, value, error, max(self.queue.now() - began, 0.0)))
        self.queue.signal.notify()

    def _leave(self, _outcome: object = None) -> None:
        self.queue.finished.append((self, None, None, None, 0.0))
        self.queue.signal.notify()


def _belongs_to_the_loop(error: BaseException) -> bool:
    """asyncio's CancelledError is not among these: user code can raise it with nobody having cancelled."""
    kinds = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)
    return bool(error.subgroup(kinds)) if isinstance(error, BaseExceptionGroup) else isinstance(error, kinds)


@types.coroutine
def _within(context: contextvars.Context, call: Call) -> Generator[Any, Any, Any]:
    """Await the call in a context of its own, as a new task would, at a tenth of the cost of one."""
    steps = context.run(call.function, call.argument).__await__()
    resume, received = steps.send, None
    while True:
        try:
            request = context.run(resume, received)
        except StopIteration as stop:
            return stop.value
        try:
            resume, received = steps.send, (yield request)
        except BaseException as error:
            resume, received = steps.throw, error

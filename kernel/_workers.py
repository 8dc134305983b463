"""Workers that take calls one at a time from a shared queue, in a thread, on a loop or in a runtime.

A worker keeps going while calls are waiting, so one switch to a thread or loop serves many calls. It holds
only the call that it is running, so other workers can serve the rest of the queue if that call is stuck.
"""

import asyncio
import contextvars
import dis
import signal
import threading
import time
import traceback
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Protocol

import trio
from msgspec import Struct

from evalnest.kernel._signal import Signal, checkpoint, on_trio
from evalnest.kernel._stalls import stuck_threads

Function = Callable[[Any], Any]
Invoke = Callable[[Function, Any], Awaitable[Any]]
"""`await invoke(function, argument)` runs one call in a `Runtime`, and returns its result or raises."""

TIME_SLICE = 0.001
"""Seconds after which a worker yields to its loop between calls, in case they never suspend."""


class Runtime(Protocol):
    """A place outside this process to run functions in."""

    def check(self, function: Function) -> None:
        """Raise if `function` cannot be sent there."""

    def open(self, functions: Sequence[Function], *, timeout: float) -> AbstractAsyncContextManager[Invoke]:
        """Get ready, on trio, to run `functions`, which may be sync or async.

        The `invoke(function, argument)` that it yields applies `timeout` itself, since only the runtime knows
        when the wait for a worker ends. Cancelling it must stop or abandon the call.
        """


class Call(Struct, eq=False):
    """A request to run `function(argument)`, in a copy of `context` or else of the dispatcher's context.

    Once it has ended it holds its `value` or `error`, and the seconds `elapsed`. `tag` is for the caller to
    recognize it by; the dispatcher never reads it. If its thread gets stuck, that counts against `owner`,
    the user's function behind it, or else against `function`.
    """

    function: Function
    argument: Any
    tag: Any = None
    context: contextvars.Context | None = None
    owner: object = None
    value: Any = None
    error: BaseException | None = None
    elapsed: float = 0.0
    held_up: float = 0.0
    """The part of `elapsed` in which other code blocked its loop, if the dispatcher excuses stalls."""
    _worker: "Worker | None" = None

    def restart_timeout(self) -> bool:
        """Count the timeout from now. The running function calls this, from any thread or loop.

        Returns False if the call is not running: it has timed out, or its dispatcher has closed. An abandoned
        thread should then go no further. `elapsed` still covers the whole call.
        """
        worker = self._worker
        if worker is None:
            return False
        with worker.lock:
            if worker.cancelled or worker.call is not self:
                return False
            worker.charge(self)
        return True


class CallQueue:
    """The state that a dispatcher shares with the workers of one `Place`. Its deques are thread-safe."""

    def __init__(self, signal: Signal, timeout: float) -> None:
        self.waiting: deque[Call] = deque()
        self.finished: deque[Call | Worker] = deque()
        """Calls that have ended, and workers that have exited, each after its last call."""
        self.signal, self.timeout = signal, timeout
        self.now = trio.lowlevel.current_clock().current_time
        self.context = contextvars.copy_context()
        self.stalled: Callable[[], float] | None = None
        """How long the loop of these workers has been blocked so far, if that is watched."""
        self.running: set[Worker] = set()
        self.stopping: set[Worker] = set()
        """Workers that were cancelled and have not exited yet, such as stuck threads."""

    def pop(self) -> Call | None:
        try:
            return self.waiting.popleft()
        except IndexError:  # another thread may take the last call at any moment
            return None


class Worker:
    """Runs `call` and then further waiting calls, until one fails, none is left or it is cancelled."""

    def __init__(self, queue: CallQueue, call: Call) -> None:
        self.queue = queue
        self.call: Call | None = call
        call._worker = self
        self._step_began: float | None = None
        self._stalled_before = self._own_time = 0.0
        self.begin(queue.now())
        self.cancelled = self.exited = False
        self.returned = False
        """Set by its thread, while `exited` is set when the dispatcher hears of that."""
        self.lock = threading.Lock()
        """Ensures that a call either finishes or times out, never both."""
        self.cancel_task: Callable[[], object] = lambda: None

    def begin(self, now: float) -> None:
        """Count the timeout from `now`."""
        self.started_at = now
        if (stalled := self.queue.stalled) is not None:
            self._watch_from(stalled())

    def charge(self, call: Call) -> None:
        """Add the time since `started_at` to the call's, and count the timeout from now."""
        now = self.queue.now()
        if now > self.started_at:
            call.elapsed += now - self.started_at
        self.started_at = now
        if (stalled := self.queue.stalled) is not None:
            if (total := stalled()) != self._stalled_before:
                call.held_up += self.held_up()
            self._watch_from(total)

    def _watch_from(self, stalled: float) -> None:
        self._stalled_before, self._own_time = stalled, 0.0
        if self._step_began is not None:
            self._step_began = time.perf_counter()

    def held_up(self) -> float:
        """For how many seconds since `started_at` something other than this call has blocked its loop."""
        if (stalled := self.queue.stalled) is None or (blocked := stalled() - self._stalled_before) <= 0:
            return 0.0
        began = self._step_began
        own = self._own_time + (0.0 if began is None else time.perf_counter() - began)
        return max(0.0, blocked - own)

    def work_in_thread(self) -> None:
        call, context = self._start(), self.queue.context
        while call is not None:
            try:
                value = (call.context or context).copy().run(call.function, call.argument)
            except BaseException as error:
                call = self._finish(None, error)
            else:
                call = self._finish(value, None)

    async def work_on_loop(self, invoke: Invoke | None = None) -> None:
        call, context, yielded_at = self._start(), self.queue.context, time.perf_counter()
        while call is not None:
            try:
                if time.perf_counter() > yielded_at + TIME_SLICE:
                    await checkpoint()
                    yielded_at = time.perf_counter()
                if invoke is None:
                    value = await self._await_in_context((call.context or context).copy(), call)
                else:
                    value = await invoke(call.function, call.argument)
            except BaseException as error:
                if _must_propagate(error):
                    raise
                call = self._finish(None, error)
            else:
                call = self._finish(value, None)

    @types.coroutine
    def _await_in_context(self, context: contextvars.Context, call: Call) -> Generator[Any, Any, Any]:
        """Await the call in a context of its own, as a new task would, at a tenth of the cost of one."""
        steps = context.run(call.function, call.argument).__await__()
        resume, received, timed = steps.send, None, self.queue.stalled is not None
        while True:
            if timed:
                self._step_began = time.perf_counter()
            try:
                request = context.run(resume, received)
            except StopIteration as stop:
                return stop.value
            finally:
                if self._step_began is not None:
                    self._own_time += time.perf_counter() - self._step_began
                    self._step_began = None
            try:
                resume, received = steps.send, (yield request)
            except BaseException as error:
                resume, received = steps.throw, error

    def start_in_thread(self) -> None:
        def exit(_outcome: object) -> None:
            self.returned = True
            stuck_threads().discard(self)
            self._exit()

        trio.lowlevel.start_thread_soon(self.work_in_thread, exit)

    def start_on_trio(self, nursery: trio.Nursery, invoke: Invoke | None = None) -> None:
        scope = trio.CancelScope()
        self.cancel_task = scope.cancel

        async def work() -> None:
            try:
                with scope:
                    await self.work_on_loop(invoke)
            finally:
                self._exit()

        nursery.start_soon(work)

    def start_on_asyncio(self, loop: asyncio.AbstractEventLoop) -> None:
        tasks: list[asyncio.Task[None]] = []

        def start() -> None:
            tasks.append(loop.create_task(self.work_on_loop()))
            tasks[0].add_done_callback(self._exit)

        def cancel_task() -> None:
            with suppress(RuntimeError):  # the loop has closed, and its tasks with it
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())

        self.cancel_task = cancel_task
        try:
            loop.call_soon_threadsafe(start)
        except RuntimeError as error:
            self._finish(None, error)
            self._exit()

    def _start(self) -> Call | None:
        with self.lock:
            self.begin(self.queue.now())
            return None if self.cancelled else self.call

    def _finish(self, value: Any, error: BaseException | None) -> Call | None:
        """Record the call's result and return the next call. After a timeout or an error there is none."""
        queue = self.queue
        with self.lock:
            if self.cancelled or (call := self.call) is None:
                return None
            call.value, call.error = value, error
            self.charge(call)
            queue.finished.append(call)
            self.call = call = queue.pop() if error is None else None
            if call is not None:
                call._worker = self
        queue.signal.notify()
        return call

    def _exit(self, _outcome: object = None) -> None:
        self.queue.finished.append(self)
        self.queue.signal.notify()


def _must_propagate(error: BaseException) -> bool:
    """Whether `error` cancels or interrupts the worker's task, as opposed to being the call's own failure."""
    if isinstance(error, asyncio.CancelledError):  # user code can also raise it with nobody having cancelled
        return not on_trio() and (task := asyncio.current_task()) is not None and task.cancelling() > 0
    if isinstance(error, BaseExceptionGroup):
        return any(map(_must_propagate, error.exceptions))
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return not _raised_by_code(error)
    return isinstance(error, trio.Cancelled)


def _raised_by_code(error: BaseException) -> bool:
    """Whether a `raise` statement made it, and not Ctrl-C or the closing of a coroutine."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return isinstance(error, KeyboardInterrupt) and threading.current_thread() != threading.main_thread()
    # trio and asyncio answer Ctrl-C with a `raise` in their own handler.
    handler = signal.getsignal(signal.SIGINT)
    code = getattr(getattr(handler, "func", handler), "__code__", None)
    return all(frame.f_code is not code for frame, _ in traceback.walk_tb(error.__traceback__))

"""Worker processes on this machine: the one runtime that can stop code which holds the GIL."""

import os
import pickle
import signal
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from attrs import field, frozen
from attrs.validators import ge, gt, optional

from evalnest.kernel._errors import CallTimedOut, WorkerLost
from evalnest.kernel._workers import Function, Invoke

HEADER = struct.Struct("!Q")

_WORKER = """
import sys
descriptor, sys.path[:], sys.argv[1:] = int(sys.argv[1]), sys.argv[2:], []
from evalnest.kernel._process_worker import serve
serve(descriptor)
"""
# A worker that holds the GIL cannot notice that its parent has died, so another process watches for it.
_WATCHDOG = """
import os, sys, time
while os.getppid() == int(sys.argv[1]):
    time.sleep(0.2)
os.killpg(0, 9)
"""


@frozen(kw_only=True)
class ProcessRuntime:
    """Runs each call in a worker process, which is killed, with all that it started, if the call times out.

    `Source(runtime="process")` uses one with these defaults. It needs Linux or macOS.
    """

    processes: int | None = field(default=None, validator=optional(ge(1)))
    """The most workers of one source. By default one per core, and at least two."""
    startup: float = field(default=60.0, validator=gt(0))
    """Seconds for a worker to start and import what the function needs."""

    def check(self, function: Function) -> None:
        from evalnest.kernel.pickling import dumps  # cloudpickle is slow to import, and most runs need none

        if os.name != "posix":
            raise NotImplementedError("the process runtime needs Linux or macOS")
        dumps(function, "the function")

    @asynccontextmanager
    async def open(self, functions: Sequence[Function], *, timeout: float) -> AsyncIterator[Invoke]:
        from evalnest.kernel.pickling import dump_function, dumps, load_outcome

        pickled = [dump_function(function) for function in functions]
        slots = trio.Semaphore(self.processes or max(_cores(), 2))
        idle: list[_WorkerProcess] = []

        async def invoke(function: Function, argument: Any) -> Any:
            number = functions.index(function)
            async with slots:
                request = (number, pickled[number], dumps(argument, "the item"))
                while True:
                    reused = bool(idle)
                    worker = idle.pop() if reused else await nursery.start(_run_worker)
                    try:
                        outcome = await worker.call(*request, startup=self.startup, timeout=timeout)
                    except BaseException as error:
                        worker.kill()
                        if reused and isinstance(error, WorkerLost) and not worker.call_started:
                            continue  # it died while idle, which is no fault of this call
                        raise
                    idle.append(worker)
                    return load_outcome(outcome)

        async with trio.open_nursery() as nursery:
            yield invoke
            nursery.cancel_scope.cancel()


class _WorkerProcess:
    def __init__(self, process: trio.Process, channel: trio.SocketStream, scope: trio.CancelScope) -> None:
        self._process, self._channel, self.kill = process, channel, scope.cancel
        self._sent_functions: set[int] = set()
        self._received = bytearray()
        self.call_started = False
        """Whether the function of the latest call has started."""

    async def call(
        self, number: int, function: bytes, argument: bytes, *, startup: float, timeout: float
    ) -> bytes:
        self.call_started = False
        request = pickle.dumps((number, b"" if number in self._sent_functions else function, argument))
        self._sent_functions.add(number)
        try:
            with trio.move_on_after(startup) as scope:
                await self._channel.send_all(request)
                if outcome := await self._receive():
                    return outcome
                self.call_started, scope.relative_deadline = True, timeout
                return await self._receive()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            with trio.move_on_after(1):
                await self._process.wait()
            raise WorkerLost(f"the worker process {_describe_exit(self._process.returncode)}") from None
        raise CallTimedOut(
            f"no answer in {timeout:g} s"
            if self.call_started
            else f"no worker process was ready in {startup:g} s"
        )

    async def _receive(self) -> bytes:
        (size,) = HEADER.unpack(await self._read(HEADER.size))
        return await self._read(size)

    async def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            if not (more := await self._channel.receive_some()):
                raise trio.BrokenResourceError
            self._received += more
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken


async def _run_worker(task_status: trio.TaskStatus[_WorkerProcess]) -> None:
    """Run one worker until it dies or is killed, in a process group that a terminal's Ctrl-C misses."""
    ours, theirs = trio.socket.socketpair()
    with ours, theirs, trio.CancelScope() as scope:
        watchdog = await _spawn("-I", "-S", "-c", _WATCHDOG, str(os.getpid()), process_group=0)
        started = [watchdog]
        try:
            os.set_blocking(descriptor := theirs.fileno(), True)
            arguments = (str(descriptor), *map(str, sys.path))
            started.append(
                await _spawn("-uPc", _WORKER, *arguments, process_group=watchdog.pid, pass_fds=[descriptor])
            )
            theirs.close()
            task_status.started(_WorkerProcess(started[1], trio.SocketStream(ours), scope))
            await started[1].wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(watchdog.pid, signal.SIGKILL)
            with trio.move_on_after(5, shield=True):
                for process in started:
                    process.kill()  # in case it has left the group
                    await process.wait()


async def _spawn(*arguments: str, **options: Any) -> trio.Process:
    # Prints go to standard error, since standard output may be carrying JSON.
    process: trio.Process = await trio.lowlevel.open_process(
        [sys.executable, *arguments], stdin=subprocess.DEVNULL, stdout=2, **options
    )
    return process


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection"
    return f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""A Dask worker's child processes. They last as long as their source does, and not just for one task."""

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio
from attrs import frozen

from evalnest.kernel import Invoke, ProcessRuntime, Promise
from evalnest.kernel.pickling import PickledFunction, dumps
from evalnest.providers.dask.tasks import Demand, while_wanted


class Processes:
    """A call that hangs or crashes costs one of them, and never the worker. `functions` are pickled."""

    def __init__(self, runtime: ProcessRuntime, functions: list[bytes], timeout: float) -> None:
        self._runtime, self._pickled, self._timeout = runtime, functions, timeout
        self._functions: list[Any] = [PickledFunction(each) for each in functions]
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._opened: Promise[tuple[Invoke, trio.lowlevel.TrioToken]] = Promise()

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, (self._runtime, self._pickled, self._timeout)

    def __call__(self, request: tuple[int, bytes], demand: Demand) -> Any:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._opened = Promise()
                serve = (while_wanted, demand.for_program, self._serve)
                self._thread = threading.Thread(target=trio.run, args=serve, name="evalnest", daemon=True)
                self._thread.start()
        invoke, token = self._opened.result_sync()
        call = partial(invoke, self._functions[request[0]], PickledFunction(request[1]))
        return trio.from_thread.run(while_wanted, demand.for_answer, call, trio_token=token)

    async def _serve(self) -> None:
        async with self._runtime.open(self._functions, timeout=self._timeout) as invoke:
            self._opened.resolve((invoke, trio.lowlevel.current_trio_token()))
            await trio.sleep_forever()


@frozen
class Borrowed:
    """The runtime of one shard, which borrows the processes of its worker."""

    processes: Processes
    demand: Demand

    def check(self, function: Any) -> None:
        """It has been sent already."""

    @asynccontextmanager
    async def open(self, functions: Sequence[Any], *, timeout: float) -> AsyncIterator[Invoke]:
        async def invoke(function: Any, argument: Any) -> Any:
            request = (functions.index(function), dumps(argument, "the item"))
            return await trio.to_thread.run_sync(
                self.processes, request, self.demand, limiter=trio.CapacityLimiter(1), abandon_on_cancel=True
            )

        yield invoke

"""A Dask worker's child processes. They last as long as their source does, and not just for one task."""

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio
from attrs import frozen

from evalnest.kernel import Invoke, ProcessRuntime, Promise
from evalnest.kernel.pickling import PickledFunction, dump_function, dumps
from evalnest.providers.dask.tasks import Wanted, while_wanted


class ProcessPool:
    """A call that hangs or crashes costs one process, and never the worker. `functions` are pickled."""

    def __init__(self, runtime: ProcessRuntime, functions: list[bytes], timeout: float) -> None:
        self._runtime, self._pickled, self._timeout = runtime, functions, timeout
        self._functions: list[Any] = [PickledFunction(each) for each in functions]
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._opened: Promise[tuple[Invoke, trio.lowlevel.TrioToken]] = Promise()

    @classmethod
    def of(cls, runtime: ProcessRuntime, functions: Sequence[Any], timeout: float) -> "ProcessPool":
        return cls(runtime, list(map(dump_function, functions)), timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessPool, (self._runtime, self._pickled, self._timeout)

    def __call__(self, request: tuple[int, bytes], wanted: Wanted) -> Any:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._opened = Promise()
                serve = (while_wanted, wanted, self._serve)
                self._thread = threading.Thread(target=trio.run, args=serve, name="evalnest", daemon=True)
                self._thread.start()
        invoke, token = self._opened.result_sync()
        call = partial(invoke, self._functions[request[0]], PickledFunction(request[1]))
        return trio.from_thread.run(while_wanted, wanted, call, trio_token=token)

    async def _serve(self) -> None:
        async with self._runtime.open(self._functions, timeout=self._timeout) as invoke:
            self._opened.resolve((invoke, trio.lowlevel.current_trio_token()))
            await trio.sleep_forever()


@frozen
class SharedPoolRuntime:
    """The runtime of one shard. It uses the pool that its source keeps on the worker."""

    pool: ProcessPool
    wanted: Wanted

    def check(self, function: Any) -> None:
        """The pool already holds the function."""

    @asynccontextmanager
    async def open(self, functions: Sequence[Any], *, timeout: float) -> AsyncIterator[Invoke]:
        async def invoke(function: Any, argument: Any) -> Any:
            request = (functions.index(function), dumps(argument, "the item"))
            return await trio.to_thread.run_sync(
                self.pool, request, self.wanted, limiter=trio.CapacityLimiter(1), abandon_on_cancel=True
            )

        yield invoke

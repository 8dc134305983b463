"""A source's calls on a cluster. Each worker runs them in a process runtime, which applies the timeout."""

import logging
import math
import sys
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import trio
from attrs import field, frozen

from evalnest.kernel import Invoke, ProcessRuntime
from evalnest.kernel.pickling import dumps
from evalnest.model import Outage, UsageError
from evalnest.providers.dask.link import Link, check_target, import_dask, keep_link
from evalnest.providers.dask.processes import ProcessPool

log = logging.getLogger("evalnest")

RECONNECT_AFTER = 10.0


@frozen
class DaskRuntime:
    """Runs a source's functions and evaluators on a Dask cluster: `Source(..., runtime=DaskRuntime(...))`.

    `cluster` is a scheduler's address, or a `distributed.Client`, which is left open.
    """

    cluster: Any = field(validator=lambda _owner, _field, target: check_target(target))

    def __attrs_post_init__(self) -> None:
        import_dask()

    def check(self, function: Any) -> None:
        dumps(function, "the function")

    @asynccontextmanager
    async def open(self, functions: Sequence[Any], *, timeout: float) -> AsyncIterator[Invoke]:
        unbounded = ProcessRuntime(processes=sys.maxsize)  # a worker's threads already bound its calls
        program = dumps(ProcessPool.of(unbounded, functions, timeout), "the function")
        busy: Counter[str] = Counter()

        async def invoke(function: Any, argument: Any) -> Any:
            link = await connector.connect()
            threads = await link.ready()
            worker = min(threads, key=lambda address: busy[address] / threads[address])
            busy[worker] += 1
            try:
                request = (functions.index(function), dumps(argument, "the item"))
                return await link.call(program, request, worker, movable=True)
            finally:
                busy[worker] -= 1

        async with trio.open_nursery() as nursery:
            connector = _Connector(self.cluster, nursery)
            yield invoke
            nursery.cancel_scope.cancel()


class _Connector:
    """Connects when needed, and again after a loss. Just after a failed try, calls fail at once."""

    def __init__(self, target: Any, nursery: trio.Nursery) -> None:
        self._target, self._nursery = target, nursery
        self._link: Link | None = None
        self._lock = trio.Lock()
        self._problem, self._retry_at = "", -math.inf

    async def connect(self) -> Link:
        async with self._lock:
            if (self._link is None or self._link.failure) and trio.current_time() >= self._retry_at:
                try:
                    self._link = await self._nursery.start(keep_link, self._target)
                    self._problem = ""
                except UsageError as error:
                    if not self._problem:
                        log.error("%s", error)
                    self._problem, self._retry_at = str(error), trio.current_time() + RECONNECT_AFTER
            if self._link is None:  # not an outage, or a batch would wait for a wrong address
                raise UsageError(self._problem)
            if self._link.failure:
                raise Outage(self._problem or self._link.failure)
            return self._link

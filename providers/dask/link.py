"""A connection to a Dask scheduler, for trio: which workers there are, and calls on one of them."""

import asyncio
import concurrent.futures
import logging
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import trio

from evalnest.kernel import Promise, Signal, WorkerLost
from evalnest.kernel.pickling import dumps, load_outcome
from evalnest.model import Outage, UsageError
from evalnest.model.errors import describe, missing_extra
from evalnest.providers.dask.tasks import LoadedProgram, perform, this_build

log = logging.getLogger("evalnest")

CONNECT_TIMEOUT = 3.0
MAX_SILENCE = 60.0
"""How long a cluster may be silent, or have no workers, before it counts as lost."""
QUICK_POLL, SLOW_POLL = 0.05, 1.0
"""Seconds between looks at the workers: just after they have changed, and once they have long been steady."""
_DISCONNECTED = (asyncio.CancelledError, concurrent.futures.CancelledError, OSError)


def import_dask() -> ModuleType:
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("a cluster", "dask") from error
    return distributed


def check_target(target: object) -> None:
    """Dask takes a blank address as an order to start a cluster of its own."""
    if not (target.strip() if isinstance(target, str) else hasattr(target, "submit")):
        raise UsageError(f"{target!r:.60} is no cluster; give an address, as in tcp://host:8786, or a Client")


class Link:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._loaded: defaultdict[str, dict[bytes, Any]] = defaultdict(dict)
        self.workers: dict[str, int] = {}
        """Each worker's number of threads, by address, oldest first."""
        self.failure: str | None = None
        """Why the cluster is lost, once it is."""
        self.changed = Signal()

    async def ready(self) -> dict[str, int]:
        """Wait until there are workers. Raises `Outage` if the cluster is lost."""
        await self.changed.until(lambda: self.workers or self.failure)
        if self.failure is not None:
            raise Outage(self.failure)
        return self.workers

    async def call(self, program: bytes, request: object, worker: str, *, movable: bool = False) -> Any:
        """What the program answers or raises on `worker`. Raises `WorkerLost` or `Outage` if neither comes.

        The pickled `program` is sent to each worker once, and stays until `unload` or the link's end.
        Dask may move a `movable` call to an idler worker, and run it again if its worker dies.
        """
        pickled, key = dumps(request, "the item"), f"evalnest-{uuid.uuid4().hex}"
        place = {"workers": [worker], "allow_other_workers": movable, "pure": False}
        loaded = self._loaded[worker]

        async def submit() -> Any:
            if program not in loaded:
                loaded[program] = self._client.submit(LoadedProgram, program, this_build(), **place)
            # In a partial, since Dask would take a key among the arguments for that task's result.
            task = partial(perform, program_key=loaded[program].key)
            future = self._client.submit(task, loaded[program], pickled, key=key, **place)
            # Dask logs a traceback if its wait is cancelled, and none if releasing the future ends it.
            result = asyncio.gather(future, return_exceptions=True)
            try:
                (outcome,) = await asyncio.shield(result)
            finally:
                future.release()
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome

        def gone() -> bool:
            return self.failure is not None or not (movable or worker in self.workers)

        try:
            outcome = await self._on_its_loop(submit, unless=gone)
        except import_dask().KilledWorker:
            raise WorkerLost("each worker that ran it died") from None
        except (Exception, asyncio.CancelledError) as error:
            if self._client.status == "running" and not isinstance(error, _DISCONNECTED):
                raise
            self._lose(_disconnection(error))
            outcome = None
        if outcome is None:
            raise Outage(self.failure) if self.failure else WorkerLost(f"the worker at {worker} died")
        return load_outcome(outcome)

    def unload(self, program: bytes) -> None:
        """Drop the program from every worker, which stops its calls there."""
        for loaded in self._loaded.values():
            if (future := loaded.pop(program, None)) is not None:
                future.release()

    async def watch(self) -> None:
        """Keep `workers` current, until the cluster is lost."""
        pause = QUICK_POLL
        try:
            with trio.move_on_after(MAX_SILENCE) as silence:
                while self.failure is None:
                    now = await self._on_its_loop(self._client.nthreads)
                    for address in self.workers.keys() - now.keys():
                        log.warning("the worker at %s is gone; what it was running goes to another", address)
                        self._loaded.pop(address, None)
                    steady = now and now == self.workers
                    pause = min(1.2 * pause, SLOW_POLL) if steady else QUICK_POLL
                    self.workers = {at: now[at] for at in (*self.workers, *now) if at in now}
                    self.changed.notify()
                    if now:
                        silence.deadline = trio.current_time() + MAX_SILENCE
                    await trio.sleep(pause)
            self._lose(f"the cluster has offered no worker for {MAX_SILENCE:g} s")
        except (Exception, asyncio.CancelledError) as error:
            self._lose(_disconnection(error))
        finally:
            self._lose("the cluster was shut down")
            for loaded in self._loaded.values():
                for future in list(loaded.values()):
                    future.release()

    def _lose(self, why: str) -> None:
        self.failure = self.failure or why
        self.changed.notify()

    async def _on_its_loop(
        self, work: Callable[[], Awaitable[Any]], unless: Callable[[], bool] = lambda: False
    ) -> Any:
        """Await `work` on the client's own loop. Gives None if `unless` comes true first."""
        done: Promise[Any] = Promise()

        async def run() -> None:
            try:
                done.resolve(await work())
            except BaseException as error:
                done.fail(error)
            self.changed.notify()

        running = asyncio.run_coroutine_threadsafe(run(), self._client.loop.asyncio_loop)
        try:
            await self.changed.until(lambda: done.done or unless())
            return await done.result() if done.done else None
        finally:
            if not done.done:
                with suppress(RuntimeError):  # the loop has closed
                    running.cancel()


async def keep_link(target: Any, security: Any = None, *, task_status: trio.TaskStatus[Link]) -> None:
    """For `nursery.start`, which raises `UsageError` if nobody answers. It ends if the cluster is lost.

    `target` is an address, or a client, which is left open.
    """
    own = isinstance(target, str)
    alone = trio.CapacityLimiter(1)
    client = await trio.to_thread.run_sync(_connect, target, security, limiter=alone) if own else target
    try:
        if client.status != "running":
            raise UsageError(f"the Dask client is {client.status}; give one that is running")
        link = Link(client)
        task_status.started(link)
        await link.watch()
    finally:
        if own:
            with trio.move_on_after(5, shield=True), suppress(OSError):
                await trio.to_thread.run_sync(_close, client, limiter=alone, abandon_on_cancel=True)


def _disconnection(error: BaseException) -> str:
    detail = "" if isinstance(error, _DISCONNECTED) else f": {describe(error)}"
    return f"the connection to the scheduler was lost{detail}"


def _close(client: Any) -> None:
    """Closing cancels a client's try to reconnect, for which Dask would log a page of tracebacks."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    dask_log = logging.getLogger("distributed.client")
    dask_log.addFilter(is_news)
    try:
        client.close()
    finally:
        dask_log.removeFilter(is_news)


def _connect(address: str, security: Any) -> Any:
    dask = import_dask()
    try:
        return dask.Client(address.strip(), timeout=CONNECT_TIMEOUT, security=security, set_as_default=False)
    except Exception as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {describe(error)}") from error

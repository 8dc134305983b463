"""A cluster on this machine for one run. A process runtime owns its processes, so none is left behind."""

import asyncio
import gc
import logging
import math
import tempfile
from functools import partial
from typing import Any

import trio

from evalnest.kernel import Invoke, ProcessRuntime, Promise, WorkerLost, open_background, run_on_asyncio
from evalnest.model import UsageError
from evalnest.providers.dask.link import Link, import_dask, keep_link

START_TIMEOUT = 60.0

_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's own monitoring would take CPU time from the workers, and there is no dashboard to show it.
    "distributed.admin.system-monitor.interval": "1 minute",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.memory.monitor-interval": "1 minute",
    "distributed.worker.profile.enabled": False,
}


async def keep_local_cluster(count: int, *, task_status: trio.TaskStatus[Link]) -> None:
    """For `nursery.start`. A worker that dies is replaced."""
    scheduled: Promise[tuple[str, Any]] = Promise()
    # The processes outlast the client, which would log tracebacks if its scheduler went first.
    async with open_background(partial(_keep_processes, count, scheduled)):
        await trio.to_thread.run_sync(import_dask)
        async with trio.open_nursery() as nursery:
            link: Link = await nursery.start(keep_link, *await scheduled.result())
            with trio.move_on_after(START_TIMEOUT):
                await link.changed.until(lambda: len(link.workers) == count or link.failure)
            if len(link.workers) < count:
                raise UsageError(f"only {len(link.workers)} of {count} workers started; ask for fewer")
            task_status.started(link)


async def _keep_processes(count: int, scheduled: Promise[tuple[str, Any]]) -> None:
    functions: list[Any] = [_warm_up, _start_scheduler, _work]

    async def keep_worker(invoke: Invoke) -> None:
        while True:
            try:
                await invoke(_warm_up, None)  # while the scheduler starts
                await invoke(_work, (*await scheduled.result(), folder))
            except (WorkerLost, OSError):
                await trio.sleep(0.1)

    try:
        with tempfile.TemporaryDirectory(prefix="evalnest-") as folder:
            async with (
                ProcessRuntime().open(functions, timeout=START_TIMEOUT) as on_scheduler,
                ProcessRuntime(processes=count).open(functions, timeout=math.inf) as on_worker,
                trio.open_nursery() as nursery,
            ):
                for _ in range(count):
                    nursery.start_soon(keep_worker, on_worker)
                scheduled.resolve(await on_scheduler(_start_scheduler, folder))
    except Exception as error:
        scheduled.fail(error)


def _warm_up(_: None) -> None:
    import evalnest.providers.dask.shards  # noqa: F401

    import_dask()
    gc.freeze()  # or every full collection would walk all that Dask has imported


def _options(folder: str, security: Any) -> dict[str, Any]:
    import dask

    dask.config.set({**_SETTINGS, "temporary-directory": folder})
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # a lost worker is reported by the run
    return {
        "host": "127.0.0.1",
        "port": 0,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }


def _start_scheduler(folder: str) -> tuple[str, Any]:
    dask = import_dask()
    # A scheduler runs any code that it is sent, so other users of this machine must not get in.
    security = dask.Security.temporary()

    async def start() -> str:
        return str((await dask.Scheduler(**_options(folder, security))).address)

    return trio.run(partial(run_on_asyncio, start)), security  # that loop outlives this call


def _work(given: tuple[str, Any, str]) -> None:
    address, security, folder = given
    dask = import_dask()

    async def work() -> None:
        async with dask.Worker(address, nthreads=1, memory_limit=0, **_options(folder, security)) as worker:
            await worker.finished()

    asyncio.run(work())

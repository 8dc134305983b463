"""The options `cluster` and `workers`: a Dask cluster that serves a batch for as long as it runs."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio

from evalnest.actors import Pipeline
from evalnest.kernel import Promise, open_background
from evalnest.model import UsageError
from evalnest.model.errors import describe
from evalnest.providers.dask.batch import Deployment
from evalnest.providers.dask.link import Link, check_target, keep_link
from evalnest.providers.dask.local import keep_local_cluster

log = logging.getLogger("evalnest")


class Cluster:
    def __init__(self, target: Any, workers: int | None) -> None:
        self._link: Promise[Link] = Promise()
        self._keep: Callable[..., Awaitable[None]]
        if workers is None:
            check_target(target)
            self._keep = partial(keep_link, target)
        elif target is not None:
            raise UsageError("give a cluster or a number of workers, not both: workers start a cluster here")
        elif type(workers) is not int or workers < 1:
            raise UsageError(f"{workers=}; give a whole number from 1")
        else:
            self._keep = partial(keep_local_cluster, workers)

    @asynccontextmanager
    async def serving(self, pipeline: Pipeline) -> AsyncIterator[None]:
        """Raises `UsageError` if the cluster cannot be reached or cannot run the pipeline's code."""
        async with open_background(partial(self._serve, Deployment(pipeline))):
            await self._link.result()
            yield

    async def unless_lost(self, feed: Callable[[], Awaitable[bool]]) -> bool:
        """If the cluster is lost, the run ends as incomplete, so that it can be resumed."""
        link = await self._link.result()

        async def watch() -> None:
            await link.changed.until(lambda: link.failure)
            scope.cancel()

        with trio.CancelScope() as scope:
            async with open_background(watch):
                return await feed()
        log.error("the run stopped early: %s", link.failure)
        return False

    async def _serve(self, deployment: Deployment) -> None:
        try:
            async with trio.open_nursery() as nursery:
                link = await nursery.start(self._keep)
                await deployment.move_to(link)
                self._link.resolve(link)
        except Exception as error:
            failure = UsageError(describe(error))
            failure.__cause__ = error
            self._link.fail(failure)

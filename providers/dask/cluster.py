"""The options `cluster` and `workers`: a Dask cluster that runs a batch's agent and sources.

Redaction, splitting, sampling, breakers, deadlines, the ledger and the journal stay in the caller's process,
so they behave as in a local run.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from evalnest.actors.compiled import CompiledCases, CompiledSource
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.messages import Evaluated
from evalnest.kernel import ProcessRuntime, Promise, Ref, open_background
from evalnest.model import UsageError
from evalnest.model.errors import describe
from evalnest.model.metric import Check
from evalnest.providers.dask.evaluator import ClusterEvaluator
from evalnest.providers.dask.link import CONNECT_TIMEOUT, MAX_SILENCE, Link, check_target, keep_link
from evalnest.providers.dask.local import keep_local_cluster
from evalnest.providers.dask.runner import ClusterRunner
from evalnest.providers.dask.scheduler import ShardScheduler

log = logging.getLogger("evalnest")


class Cluster:
    """Build a pipeline with the factories `runner` and `evaluator`, then run it through `serve`."""

    def __init__(self, target: Any, workers: int | None, *, redacting: bool = False) -> None:
        self._redacting = redacting
        self._link: Promise[Link] = Promise()
        self._schedulers: list[ShardScheduler[Any]] = []
        self._keep_link: Callable[..., Awaitable[None]]
        if workers is None:
            check_target(target)
            self._keep_link = partial(keep_link, target)
        elif target is not None:
            raise UsageError("give a cluster or a number of workers, not both: workers start a cluster here")
        elif type(workers) is not int or workers < 1:
            raise UsageError(f"{workers=}; give a whole number from 1")
        else:
            self._keep_link = partial(keep_local_cluster, workers)

    def runner(self, *arguments: Any, **settings: Any) -> ClusterRunner:
        self._schedulers.append(runner := ClusterRunner(*arguments, **settings))
        return runner

    def evaluator(self, plan: CompiledSource, breaker: Ref[Evaluated]) -> ClusterEvaluator | EvaluatorActor:
        runtime = plan.runtime()
        # What was redacted must not leave this process, so the metrics that need it stay too.
        needs_originals = self._redacting and any(
            isinstance(leaf, Check) or getattr(leaf, "original", False) for leaf in plan.leaves
        )
        if runtime is not None and not isinstance(runtime, ProcessRuntime):  # it has a cluster of its own
            return EvaluatorActor(plan, breaker)
        if needs_originals or isinstance(plan, CompiledCases):
            return EvaluatorActor(plan, breaker)
        self._schedulers.append(evaluator := ClusterEvaluator(plan, runtime, breaker))
        return evaluator

    async def serve(self, run: Callable[[], Awaitable[None]]) -> None:
        """Connect, await `run`, and disconnect. If the cluster is lost, `run` is cancelled.

        Raises `UsageError` before `run` starts if the cluster cannot be reached or cannot load the code.
        """
        for scheduler in self._schedulers:
            scheduler.pickle_program()
        scope = trio.CancelScope()
        async with open_background(partial(self._connect, on_loss=scope.cancel)):
            link = await self._link.result()
            with scope:
                await run()
            if scope.cancelled_caught:
                log.error("the run stopped early: %s", link.failure)

    async def _connect(self, on_loss: Callable[[], None]) -> None:
        try:
            async with trio.open_nursery() as nursery:
                link = await nursery.start(self._keep_link)
                await self._deploy(link)
                self._link.resolve(link)
                await link.changed.until(lambda: link.failure)
                on_loss()
        except Exception as error:
            failure = UsageError(describe(error))
            failure.__cause__ = error
            self._link.fail(failure)

    async def _deploy(self, link: Link) -> None:
        with trio.move_on_after(CONNECT_TIMEOUT):
            await link.ready()
        if not link.workers:
            log.warning("the cluster has no workers yet; waiting up to %g s for one", MAX_SILENCE)
        workers, quarantine = len(await link.ready()), trio.Lock()
        async with trio.open_nursery() as nursery:
            for scheduler in self._schedulers:
                nursery.start_soon(scheduler.deploy, link, workers, quarantine)

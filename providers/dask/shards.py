"""What a worker does with a shard: it starts a kernel, and runs the same actors on it as a local run."""

import copy
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import trio
from attrs import evolve, frozen

from evalnest.actors.agent import Agent
from evalnest.actors.branch import SourceBranch
from evalnest.actors.circuit import BreakerState
from evalnest.actors.messages import Job, RunCase
from evalnest.actors.runner import RunnerActor
from evalnest.actors.source import Source
from evalnest.kernel import Mailbox, open_background_sync
from evalnest.model import Item, Score
from evalnest.providers.dask.budget import ration
from evalnest.providers.dask.link import import_dask
from evalnest.providers.dask.processes import Borrowed, Processes
from evalnest.providers.dask.tasks import Demand, while_wanted

SHARD_SECONDS = 2.0
"""What a shard is sized to take. At twice this, it starts nothing more and hands back the rest."""


class Shard(NamedTuple):
    tasks: Sequence[Any]
    slots: int
    """Its part of the concurrency."""
    grants: Mapping[str, float] = {}
    """The dollars that it may spend on each judge, by the name of the judge's purse."""
    workers: int = 1
    """How many share each judge's concurrency."""


class Returned(NamedTuple):
    results: list[Any]
    """One for each task."""
    finished: int
    seconds: float
    costs: list[float]


class Progress(NamedTuple):
    """What became of a job."""

    settled: bool
    leaves: list[Score | None]
    agents: Sequence[str]
    answered: bool
    fault: str | None
    seconds: float | None
    outage: str | None
    """What its batch met, if it was held over."""


@frozen
class Work(ABC):
    on_trio: bool
    """Whether the caller's coroutines are written for trio."""

    def __call__(self, shard: Shard | None, demand: Demand) -> Returned | None:
        if shard is None:  # only a test that the code can be loaded
            return None
        import_dask().secede()  # a shard that hangs must not hold the thread that another source needs
        main = partial(while_wanted, demand.for_answer, partial(self._timed, shard, demand))
        if self.on_trio:
            return trio.run(main)
        with open_background_sync(main) as result:
            return result.result_sync()

    async def _timed(self, shard: Shard, demand: Demand) -> Returned:
        began = time.monotonic()
        results, finished, costs = await self.run(shard, demand)
        return Returned(results, finished, time.monotonic() - began, costs)

    @abstractmethod
    async def run(self, shard: Shard, demand: Demand) -> tuple[list[Any], int, list[float]]: ...


@frozen
class Scoring(Work):
    """Its tasks are items, each with the leaves that it already has, and whether it was held over."""

    source: Source
    processes: Processes | None
    """Stands in for the source's process runtime, which would start anew for each shard."""

    async def run(self, shard: Shard, demand: Demand) -> tuple[list[Any], int, list[float]]:
        # The run keeps the deadline and the real breaker. A fresh one here cuts a failing shard short.
        breaker = copy.copy(self.source.breaker)
        runtime = Borrowed(self.processes, demand) if self.processes else self.source.runtime
        source = evolve(self.source, concurrency=shard.slots, deadline=None, breaker=breaker, runtime=runtime)
        branch = SourceBranch(source, Mailbox[Any](sys.maxsize).ref)
        desk, allowances = branch.desk, ration(branch.plan, shard.workers, shard.grants)
        for number, (item, leaves, held_over) in enumerate(shard.tasks):
            desk.backlog.append(job := Job((number, 0), item, leaves=leaves))
            job.held_over = held_over
        jobs = list(desk.backlog)
        branch.flush()

        def holding_back() -> bool:
            desk.backlog.clear()
            return bool(desk.granted)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(branch.run)
            with trio.move_on_after(2 * SHARD_SECONDS):
                await desk.changed.until(lambda: desk.idle or desk.breaker.state is not BreakerState.CLOSED)
            await desk.changed.until(lambda: not holding_back())
            branch.stop()
        progress = [_progress(job, desk.breaker.last_failure) for job in jobs]
        return progress, sum(each.settled for each in progress), [allowance.cost for allowance in allowances]


def _progress(job: Job, last_failure: str) -> Progress:
    outage = last_failure if job.held_over else None
    return Progress(
        job.outcome is not None, job.leaves, job.agents, job.answered, job.fault, job.seconds, outage
    )


@frozen
class Running(Work):
    """Its tasks are cases. Its results are items, and None for a case that was not begun."""

    agent: Agent
    timeout: float
    repetitions: int

    async def run(self, shard: Shard, demand: Demand) -> tuple[list[Any], int, list[float]]:
        orders, runs = Mailbox[RunCase](len(shard.tasks)), Mailbox[Any](len(shard.tasks))
        for order in shard.tasks:
            orders.ref.send_nowait(order)
        orders.close()
        runner = RunnerActor(
            self.agent, runs.ref, concurrency=shard.slots, timeout=self.timeout, repetitions=self.repetitions
        )

        async def hand_back() -> None:
            while not orders.received:  # the agent's set-up may outlast one wait
                await trio.sleep(2 * SHARD_SECONDS)
            orders.drain()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(hand_back)
            await runner(orders)
            nursery.cancel_scope.cancel()
        items: dict[int, Item] = {run.position: run.item for run in runs.drain()}
        return [items.get(order.position) for order in shard.tasks], len(items), []

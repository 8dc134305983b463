"""What a worker does with a shard: it starts a kernel, and runs the same actor on it as a local run."""

import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Any

import trio
from attrs import evolve, field, frozen
from msgspec.structs import astuple

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.messages import Evaluate, Evaluated, Job, JobResult, RunCase
from evalnest.actors.participants import ConversationOptions
from evalnest.actors.runner import RunnerActor
from evalnest.actors.source import Source
from evalnest.kernel import Mailbox, host_is_trio, open_background_sync
from evalnest.llm.budget import CostBudget
from evalnest.llm.client import ModelClient
from evalnest.llm.judge import Judge
from evalnest.llm.simulated_user import SimulatedUser
from evalnest.metrics.judged.metric import JudgedMetric, Jury
from evalnest.model import Case, Metric
from evalnest.model.user import ModelUser, NextTurn
from evalnest.providers.dask.link import import_dask
from evalnest.providers.dask.processes import ProcessPool, SharedPoolRuntime
from evalnest.providers.dask.tasks import Wanted, while_wanted

SHARD_SECONDS = 2.0
"""What a shard is sized to take. At twice this, it starts nothing more and hands back the rest."""


@frozen
class Shard:
    tasks: Sequence[Any]
    concurrency: int
    budgets: Mapping[str, CostBudget] = field(factory=dict)
    """What it may spend on each judge, by the id of the judge's state."""
    workers: int = 1
    """How many workers share each judge's concurrency."""

    def limits(self, judge: Judge) -> tuple[CostBudget, int]:
        """Its part of the judge's budget, and its worker's part of the concurrency."""
        return self.budgets[judge.state.id], max(judge.concurrency // self.workers, 1)


@frozen
class ShardResult:
    results: list[Any]
    """One for each task, or None if it was not begun."""
    seconds: float
    costs: Mapping[str, float]


@frozen(eq=False)
class ShardProgram(ABC):
    on_trio: bool = field(factory=host_is_trio, kw_only=True)
    """Whether the caller's coroutines are written for trio."""

    def __call__(self, shard: Shard | None, wanted: Wanted) -> ShardResult | None:
        if shard is None:  # only a test that the code can be loaded
            return None
        import_dask().secede()  # a shard that hangs must not hold the thread that another source needs
        main = partial(while_wanted, wanted, partial(self._timed, shard, wanted))
        if self.on_trio:
            return trio.run(main)
        with open_background_sync(main) as result:
            return result.result_sync()

    async def _timed(self, shard: Shard, wanted: Wanted) -> ShardResult:
        began = time.monotonic()
        results = await self.run(shard, wanted)
        costs = {judge: budget.spent for judge, budget in shard.budgets.items()}
        return ShardResult(results, time.monotonic() - began, costs)

    @abstractmethod
    async def run(self, shard: Shard, wanted: Wanted) -> list[Any]: ...


@frozen(eq=False)
class RunCases(ShardProgram):
    """Its tasks are `RunCase` messages, and its results are `Admit` messages."""

    agent: ConversationOptions
    timeout: float
    repetitions: int

    async def run(self, shard: Shard, wanted: Wanted) -> list[Any]:
        cases, runs = Mailbox[RunCase](len(shard.tasks)), Mailbox[Any](len(shard.tasks))
        for case in shard.tasks:
            cases.ref.send_nowait(case)
        cases.close()
        user = self._simulated_user
        runner = RunnerActor(
            self.agent
            if user is None
            else evolve(self.agent, user=ShardUser(user, *shard.limits(user.judge))),
            runs.ref,
            concurrency=shard.concurrency,
            timeout=self.timeout,
            repetitions=self.repetitions,
        )

        async def hand_back() -> None:
            while not cases.received:  # the agent's set-up may outlast one wait
                await trio.sleep(2 * SHARD_SECONDS)
            cases.drain()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(hand_back)
            await runner(cases)
            nursery.cancel_scope.cancel()
        finished = {run.position: run for run in runs.drain()}
        return [finished.get(case.position) for case in shard.tasks]

    @cached_property
    def _simulated_user(self) -> SimulatedUser | None:
        if not isinstance(user := self.agent.user, SimulatedUser):
            return None
        user.judge.state.join()  # for all its shards, or each would try a rejected key again
        return user


@frozen(eq=False)
class ShardUser(ModelUser):
    """A simulated user that is held to a shard's part of its model's limits."""

    user: SimulatedUser
    budget: CostBudget
    concurrency: int

    def check(self) -> None:
        self.user.check()

    def plays(self, case: Case) -> bool:
        return self.user.plays(case)

    def open(self, *, timeout: float) -> AbstractAsyncContextManager[NextTurn]:
        return self.user.open(timeout=timeout, budget=self.budget, concurrency=self.concurrency)


@frozen(eq=False)
class ScoreJobs(ShardProgram):
    """Its tasks are jobs. A result is the fields of a `JobResult` after the job, which is not sent back."""

    source: Source
    """Its metrics are the leaves of the user's source, in the order of their slots."""
    pool: ProcessPool | None
    """Replaces the source's process runtime, which would start anew for each shard."""

    async def run(self, shard: Shard, wanted: Wanted) -> list[Any]:
        source = evolve(
            self.source,
            metrics=self._leaves(shard),
            concurrency=shard.concurrency,
            runtime=SharedPoolRuntime(self.pool, wanted) if self.pool else "thread",
        )
        plan, queue = CompiledSource(source), deque[Job](shard.tasks)
        requests, answers = Mailbox[Evaluate](sys.maxsize), Mailbox[Evaluated](sys.maxsize)
        results: dict[Job, JobResult] = {}
        capacity, held, deadline = plan.capacity, 0, trio.current_time() + 2 * SHARD_SECONDS
        async with trio.open_nursery() as nursery:
            nursery.start_soon(EvaluatorActor(plan, answers.ref), requests)
            while queue or held:
                jobs = [queue.popleft() for _ in range(min(capacity - held, len(queue)))]
                requests.ref.send_nowait(Evaluate(jobs, flush=not queue))
                held += len(jobs)
                for answer in await answers.receive_batch():
                    results |= {result.job: result for result in answer.results}
                    capacity, held = answer.capacity or capacity, held - len(answer.results)
                    # After a failure, the run's breaker decides what becomes of the rest.
                    if trio.current_time() > deadline or any(result.failure for result in answer.results):
                        queue.clear()
            requests.close()
        return [astuple(results[job])[1:] if job in results else None for job in shard.tasks]

    def _leaves(self, shard: Shard) -> list[Metric]:
        """The leaves, with each judge held to the shard's part of its limits."""
        limits = {judge: shard.limits(judge) for judge in self._judges}
        return [
            evolve(leaf, jury=ShardJury(leaf.jury.judges, limits, samples=leaf.jury.samples))
            if isinstance(leaf, JudgedMetric)
            else leaf
            for leaf in self.source.metrics
        ]

    @cached_property
    def _judges(self) -> list[Judge]:
        for judge in (judges := judges_of(self.source.metrics)):
            judge.state.join()  # for all its shards, or each would try a rejected key again
        return judges


@frozen
class ShardJury(Jury):
    limits: Mapping[Judge, tuple[CostBudget, int]] = field(eq=False)
    """Each judge's budget and concurrency."""

    def client(self, judge: Judge, timeout: float) -> ModelClient:
        budget, concurrency = self.limits[judge]
        return ModelClient(judge, timeout, budget=budget, concurrency=concurrency)


def judges_of(leaves: Sequence[Metric]) -> list[Judge]:
    """In one order for all sources, so that two shards never wait for each other's reservations."""
    judges = {judge for leaf in leaves if isinstance(leaf, JudgedMetric) for judge in leaf.jury.judges}
    return sorted(judges, key=lambda judge: judge.state.id)

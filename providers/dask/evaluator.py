"""A source's evaluator for a batch on a cluster. It gets and sends the same messages as the local one."""

import sys
from contextlib import AsyncExitStack

import trio
from attrs import evolve
from msgspec.structs import replace

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.messages import Evaluate, Evaluated, Job, JobResult
from evalnest.kernel import Mailbox, ProcessRuntime, Ref
from evalnest.model import Cause, Score
from evalnest.model.evaluator import Batched
from evalnest.model.metric import Function
from evalnest.providers.dask.budget import reserve_part
from evalnest.providers.dask.processes import ProcessPool
from evalnest.providers.dask.scheduler import ShardScheduler
from evalnest.providers.dask.shards import ScoreJobs, Shard, judges_of

BUDGET_MARGIN = 2
"""A shard reserves this many times its expected cost, so that it seldom runs out."""


class ClusterEvaluator(ShardScheduler[Job]):
    def __init__(self, plan: CompiledSource, runtime: ProcessRuntime | None, breaker: Ref[Evaluated]) -> None:
        self._plan, self._runtime, self._breaker = plan, runtime, breaker
        self._judges, batched = judges_of(plan.leaves), [leaf for _, leaf in plan.slots(Batched)]
        super().__init__(
            f"source {plan.name!r}",
            plan.source.concurrency,
            batch=max([leaf.batch_size for leaf in batched], default=1),
            # A judge with fewer slots than there are workers is called from only that many of them.
            max_workers=min([judge.concurrency for judge in self._judges], default=None),
        )
        self._batch_wait = min([leaf.batch_wait for leaf in batched], default=0.0)
        self._flush, self._queued = False, 0

    async def __call__(self, mailbox: Mailbox[Evaluate]) -> None:
        checks_only = Mailbox[Evaluate](sys.maxsize)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._schedule)
            nursery.start_soon(self._local_evaluator(), checks_only)
            async for message in mailbox:
                if message.calls:
                    self._waiting += message.jobs
                else:
                    checks_only.ref.send_nowait(message)
                self._flush, self._queued = message.flush, message.queued
                self._changed.notify()
            nursery.cancel_scope.cancel()

    def _local_evaluator(self) -> EvaluatorActor:
        """Runs the checks while the circuit is open. It leaves out users' code, which stays remote."""
        leaves = [
            Function(f"slot_{slot}", bool) if isinstance(leaf, Batched | Function) else leaf
            for slot, leaf in enumerate(self._plan.leaves)
        ]
        source = evolve(self._plan.source, metrics=leaves, runtime="thread")
        return EvaluatorActor(CompiledSource(source), self._breaker)

    def _program(self) -> ScoreJobs:
        plan = self._plan
        pool = ProcessPool.of(self._runtime, plan.functions, plan.timeout) if self._runtime else None
        return ScoreJobs(evolve(plan.source, metrics=plan.leaves, sample=1.0), pool)

    async def _wait_for_tasks(self) -> int:
        await super()._wait_for_tasks()
        with trio.move_on_after(self._batch_wait):
            await self._changed.until(lambda: len(self._waiting) >= self._batch or self._flush)
        return len(self._waiting) + self._queued

    async def _attempt(self, tasks: list[Job], concurrency: int) -> None:
        async with AsyncExitStack() as reservations:
            budgets = {}
            for judge in self._judges:
                part = reserve_part(judge, len(tasks), "job", margin=BUDGET_MARGIN)
                budgets[judge.state.id] = await reservations.enter_async_context(part)
            jobs = [Job(job.key, job.item, leaves=job.leaves) for job in tasks]  # a context cannot be pickled
            shard = await self._send(Shard(jobs, concurrency, budgets, self._workers))
            results = [
                JobResult(job, *fields or [job.leaves])
                for job, fields in zip(tasks, shard.results, strict=True)
            ]
            paid = sum(result.called and not any(map(_over_budget, result.leaves)) for result in results)
            for judge in self._judges:
                if cost := shard.costs[judge.state.id]:
                    judge.budget.charge(cost, paid, "job")
        if self._judges and all(judge.budget.left for judge in self._judges):
            # Only the shard's part has run out, so those leaves are tried again.
            results = [
                replace(result, leaves=tuple(None if _over_budget(leaf) else leaf for leaf in result.leaves))
                for result in results
            ]
        self._answer(results)

    async def _give_up(self, tasks: list[Job], cause: Cause, why: str) -> None:
        gaps = self._plan.skipped_leaves(cause, why)
        # A crash counts as a failure, so that the breaker stops a source that kills a worker at every item.
        failure = gaps[0].reason if cause is Cause.CRASHED else None
        results = []
        for job in tasks:
            known = job.leaves if len(job.leaves) == len(gaps) else gaps
            leaves = tuple(leaf or gap for leaf, gap in zip(known, gaps, strict=True))
            results.append(JobResult(job, leaves, failure=failure))
        self._answer(results)

    def _answer(self, results: list[JobResult]) -> None:
        if any(result.failure for result in results):  # the breaker decides about the jobs that still wait
            results += [JobResult(job, job.leaves) for job in self._waiting]
            self._waiting.clear()
        self._breaker.send_nowait(Evaluated(results, self.capacity))


def _over_budget(leaf: Score | None) -> bool:
    return leaf is not None and any(score.cause is Cause.BUDGET_SPENT for score in leaf.walk())

"""The runner and the evaluator of a batch on a cluster. They get and send the same messages as local ones."""

from typing import Any

import trio
from attrs import evolve

from evalnest.actors.agent import NOT_RUN
from evalnest.actors.desk import Desk
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.messages import Admit, Announce, Evaluate, Job, RunCase
from evalnest.actors.runner import RunnerActor
from evalnest.kernel import Mailbox, WorkerLost
from evalnest.model import Cause, Score
from evalnest.model.evaluator import Batched
from evalnest.model.events import ItemStarted
from evalnest.providers.dask.budget import Budget
from evalnest.providers.dask.lanes import Lanes
from evalnest.providers.dask.shards import Progress, Shard


class ClusterRunner(Lanes[RunCase]):
    def __init__(self, local: RunnerActor, **lanes: Any) -> None:
        super().__init__(concurrency=local.concurrency, **lanes)
        self._local = local
        self._announced: set[int] = set()

    async def __call__(self, mailbox: Mailbox[RunCase]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.run)
            async for orders in mailbox.batches():
                self.waiting += orders
                self.changed.notify()
                await self.changed.until(lambda: len(self.waiting) < 2 * self.appetite)
            nursery.cancel_scope.cancel()

    async def attempt(self, tasks: list[RunCase], slots: int) -> None:
        for order in tasks:
            if self._local.reporter is not None and order.position not in self._announced:
                self._announced.add(order.position)
                await self._local.reporter.send(Announce(ItemStarted(0, str(self._local.dialogue(order).id))))
        items = (await self.send(Shard(tasks, slots))).results
        self.waiting.extendleft(
            order for order, item in zip(tasks[::-1], items[::-1], strict=True) if not item
        )
        self.changed.notify()
        for order, item in zip(tasks, items, strict=True):
            if item is not None:
                self._announced.discard(order.position)
                await self._local.splitter.send(Admit(order.position, item, from_agent=True))

    async def give_up(self, tasks: list[RunCase], cause: Cause, why: str) -> None:
        if cause is Cause.OUTAGE:  # the run is ending, and a resumed one will run what was never recorded
            await trio.sleep_forever()
        for order in tasks:
            dialogue = self._local.dialogue(order)
            dialogue.answer(order.case.query, "", 0.0)
            unknown = evolve(dialogue.item(), telemetry=None, unreadable=f"{NOT_RUN} to its end: {why}")
            await self._local.splitter.send(Admit(order.position, unknown, from_agent=True))


class ClusterEvaluator(Lanes[Job]):
    def __init__(self, local: EvaluatorActor, desk: Desk, budget: Budget, **lanes: Any) -> None:
        super().__init__(concurrency=desk.plan.source.concurrency, **lanes)
        self._local, self._desk, self._budget = local, desk, budget
        self._purses = budget.purses(desk.plan)
        batched = [leaf for _, leaf in desk.plan.slots(Batched)]
        self.batch = max([leaf.batch_size for leaf in batched], default=1)
        self._batch_wait = min([leaf.batch_wait for leaf in batched], default=0.0)
        self._flushed = False

    async def __call__(self, mailbox: Mailbox[Evaluate]) -> None:
        self.waiting.clear()  # after a crash, the branch has accounted for these
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.run)
            async for message in mailbox:
                if message.permit is None:  # nothing to call, so nothing to send
                    await self._local.evaluate(message)
                else:
                    self.waiting += message.jobs
                self._flushed = message.flush
                self.changed.notify()
            nursery.cancel_scope.cancel()

    async def fill(self) -> int:
        await super().fill()
        with trio.move_on_after(self._batch_wait):
            await self.changed.until(lambda: len(self.waiting) >= self.batch or self._flushed)
        return len(self.waiting) + len(self._desk.backlog)

    async def attempt(self, tasks: list[Job], slots: int) -> None:
        desk, purses = self._desk, self._purses
        grants = await self._budget.reserve(purses, len(tasks))
        try:
            if any(job.permit and desk.breaker.revoked(job.permit) for job in tasks):
                return await self._pass_on(unfinished=tasks)
            work = [(job.item, job.leaves, job.held_over) for job in tasks]
            returned = await self.send(Shard(work, slots, grants, self.workers))
            paid = sum(
                progress.answered and not _out_of_money(*progress.leaves) for progress in returned.results
            )
            for purse, cost in zip(purses, returned.costs, strict=True):
                purse.pay(cost, paid)
        except WorkerLost:
            for purse in purses:
                purse.write_off(len(tasks))
            raise
        finally:
            self._budget.release(purses, grants)
        # A shard that ran out of its grant has not shown that the cap is spent.
        solvent = all(purse.left > 0 for purse in purses if purse.judge.max_cost is not None)
        results = zip(tasks, returned.results, strict=True)
        await self._pass_on([job for job, progress in results if not self._settle(job, progress, solvent)])

    async def give_up(self, tasks: list[Job], cause: Cause, why: str) -> None:
        if cause is Cause.CRASHED:  # so that the breaker stops a source that kills workers at every item
            tasks[0].fault = f"skipped (crashed): {why}"
        self._desk.skip(tasks, cause, why)
        await self._pass_on([])

    def _settle(self, job: Job, progress: Progress, solvent: bool) -> bool:
        settled, job.leaves, job.agents, job.answered, job.fault, job.seconds, outage = progress
        if outage is not None and not job.held_over and job.permit is not None:
            job.held_over = True
            self._desk.breaker.hold(job.permit, outage)
        if solvent and self._purses and _out_of_money(*job.leaves):
            job.leaves, settled = [None if _out_of_money(leaf) else leaf for leaf in job.leaves], False
        if settled:
            self._desk.settle(job)
        return settled

    async def _pass_on(self, unfinished: list[Job]) -> None:
        for job in reversed(unfinished):
            self._desk.give_back(job)
        self._desk.window = 2 * self.appetite
        await self._local.pass_on()


def _out_of_money(*leaves: Score | None) -> bool:
    return any(score.cause is Cause.BUDGET_SPENT for leaf in leaves if leaf for score in leaf.walk())

"""The runner of a batch on a cluster. It gets and sends the same messages as the local one."""

import trio
from attrs import evolve

from evalnest.actors.conversation import NOT_RUN
from evalnest.actors.messages import Admit, Announce, RunCase, ToReporter, ToSplitter
from evalnest.actors.participants import ConversationOptions
from evalnest.actors.runner import new_conversation
from evalnest.kernel import Mailbox, Ref
from evalnest.llm.simulated_user import SimulatedUser
from evalnest.model import Cause, Ending
from evalnest.model.events import ItemStarted
from evalnest.providers.dask.budget import reserve_part
from evalnest.providers.dask.scheduler import ShardScheduler
from evalnest.providers.dask.shards import RunCases, Shard

BUDGET_MARGIN = 4
"""A shard reserves this many times its user's expected cost, since running out repeats calls of the agent."""


class ClusterRunner(ShardScheduler[RunCase]):
    def __init__(
        self,
        agent: ConversationOptions,
        splitter: Ref[ToSplitter],
        reporter: Ref[ToReporter] | None,
        *,
        concurrency: int,
        timeout: float,
        repetitions: int,
    ) -> None:
        self._user = agent.user if isinstance(agent.user, SimulatedUser) else None
        max_workers = None if self._user is None else self._user.judge.concurrency
        super().__init__("the agent", concurrency, max_workers=max_workers)
        self._agent, self._timeout, self._repetitions = agent, timeout, repetitions
        self._splitter, self._reporter = splitter, reporter
        self._announced: set[int] = set()

    async def __call__(self, mailbox: Mailbox[RunCase]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._schedule)
            async for cases in mailbox.batches():
                self._waiting += cases
                self._changed.notify()
                await self._changed.until(lambda: len(self._waiting) < self.capacity)
            nursery.cancel_scope.cancel()

    def _program(self) -> RunCases:
        return RunCases(self._agent, self._timeout, self._repetitions)

    async def _attempt(self, tasks: list[RunCase], concurrency: int) -> None:
        for case in tasks:
            if self._reporter is not None and case.position not in self._announced:
                self._announced.add(case.position)
                started = ItemStarted(0, str(new_conversation(case, self._repetitions).id))
                await self._reporter.send(Announce(started))
        if self._user is None:
            runs = (await self._send(Shard(tasks, concurrency))).results
        else:
            runs = await self._send_with_user(tasks, concurrency, self._user)
        self._waiting.extendleft(reversed([case for case, run in zip(tasks, runs, strict=True) if not run]))
        self._changed.notify()
        for run in filter(None, runs):
            self._announced.discard(run.position)
            await self._splitter.send(run)

    async def _send_with_user(
        self, tasks: list[RunCase], concurrency: int, user: SimulatedUser
    ) -> list[Admit | None]:
        """Send a shard with a part of the budget of the user's model. None is a case to play again."""
        judge, budget = user.judge, user.judge.budget
        played = sum(user.plays(task.case) for task in tasks)
        async with reserve_part(judge, played, "conversation", margin=BUDGET_MARGIN) as part:
            shard = await self._send(Shard(tasks, concurrency, {judge.state.id: part}, self._workers))
            runs: list[Admit | None] = shard.results
            whole = [run if run and run.item.ended != Ending.USER_ERROR else None for run in runs]
            if cost := shard.costs[judge.state.id]:
                budget.charge(
                    cost, sum(bool(run and run.item.user_telemetry) for run in whole), "conversation"
                )
        only_its_part_ran_out = part.limit and cost >= part.limit and budget.left
        return whole if only_its_part_ran_out else runs

    async def _give_up(self, tasks: list[RunCase], cause: Cause, why: str) -> None:
        if cause is Cause.OUTAGE:  # the run is ending, and a resumed one will run what was never recorded
            await trio.sleep_forever()
        for case in tasks:
            conversation = new_conversation(case, self._repetitions)
            conversation.give_up(f"{NOT_RUN} to its end: {why}")
            item = evolve(conversation.item(), telemetry=None)
            await self._splitter.send(Admit(case.position, item, from_agent=True))

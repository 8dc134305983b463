"""The splitter actor: it redacts each run, builds its views, and admits them to every source."""

import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import Context
from typing import Any

from attrs import evolve

from evalnest.actors.messages import (
    Admit,
    Destination,
    Entry,
    Job,
    Open,
    Restore,
    Settle,
    ToReporter,
    ToSplitter,
)
from evalnest.actors.redaction import REDACT_TIMEOUT, Redact, redacted
from evalnest.actors.source import CompiledSource
from evalnest.kernel import Mailbox, MailboxClosed, Ref, open_dispatcher
from evalnest.model import Cause, Item, Outcome
from evalnest.model.errors import describe
from evalnest.model.results import Key, unmeasured
from evalnest.model.splitting import Split, agent_views, splitter

SAMPLED_OUT = Outcome({}, weight=0.0)


class SplitterActor:
    """`branches()` gives the sources of the moment. `pace()` is awaited between batches."""

    def __init__(
        self,
        branches: Callable[[], Collection[Destination]],
        reporter: Ref[ToReporter],
        *,
        split: Split = None,
        redact: Redact | None = None,
        pace: Callable[[], Awaitable[None]] | None = None,
        seed: Callable[[], str] = str,
    ) -> None:
        self._branches, self._reporter, self._redact = branches, reporter, redact
        self._split, self._pace, self._seed = None if split is None else splitter(split), pace, seed
        self._entries: list[Entry] = []
        self._jobs: defaultdict[Destination, list[Job]] = defaultdict(list)

    async def __call__(self, mailbox: Mailbox[ToSplitter]) -> None:
        async with open_dispatcher(concurrency=16, timeout=REDACT_TIMEOUT) as dispatcher:
            async for messages in mailbox.batches():
                if self._redact is not None:
                    messages = await redacted(messages, self._redact, dispatcher)
                await self._admit_all(messages)
                if self._pace is not None:
                    await self._pace()

    async def _admit_all(self, messages: Sequence[ToSplitter]) -> None:
        self._entries, self._jobs = [], defaultdict(list)
        branches = self._branches()
        names = tuple(branch.name for branch in branches)
        for message in messages:
            if isinstance(message, Restore):
                self._restore(message, branches, names)
            elif message.branches is None:
                self._admit(message, branches, names)
            else:
                self._admit(message, message.branches, tuple([branch.name for branch in message.branches]))
        await self._reporter.send(Open(self._entries, len(messages)))
        for branch, jobs in self._jobs.items():
            await self._offer(branch, jobs)

    def _admit(self, message: Admit, branches: Collection[Destination], names: tuple[str, ...]) -> None:
        views, context = self._views(message.item, message.position), message.context
        for turn, view in enumerate(views):
            key = message.position, turn
            self._entries.append(
                Entry(key, view, names, message.from_agent, context, message.ticket, len(views))
            )
            for branch in branches:
                self._jobs[branch].append(self._job(branch.plan, key, view, context))

    def _views(self, item: Item, position: int) -> Sequence[Item]:
        """The items to score. Whatever is wrong with one, it comes out as an unreadable item."""
        try:
            if item.id is None:
                item = item.with_id(f"item-{position + 1}")
            if item.workflow is not None:
                agent_views(item)  # so that no later actor is the first to find out
            try:
                return (item,) if self._split is None else self._split(item)
            except Exception as error:
                return (evolve(item, unreadable=f"the split function failed: {describe(error)}"),)
        except Exception as error:
            return (Item(id=f"item-{position + 1}", unreadable=f"the item is malformed: {describe(error)}"),)

    def _restore(self, message: Restore, branches: Collection[Destination], names: tuple[str, ...]) -> None:
        for key, item, outcomes in message.stored:
            finished = {}
            for branch in branches:
                outcome = outcomes.get(branch.name)
                if outcome is None or outcome.leaves == ():  # it was never sampled
                    self._jobs[branch].append(self._job(branch.plan, key, item, None))
                elif outcome.leaves is not None:
                    self._jobs[branch].append(Job(key, item, None, outcome.weight, outcome.leaves))
                else:
                    finished[branch.name] = outcome
            self._entries.append(Entry(key, item, names, stored=finished))

    def _job(self, plan: CompiledSource, key: Key, item: Item, context: Context | None) -> Job:
        """The item's job for one source. It has its outcome already if there is nothing to run."""
        sample, weight = plan.source.sample, 1.0
        if item.unreadable is not None:
            return Job(key, item, outcome=unmeasured(plan.keys, item.unreadable))
        if sample != 1:
            try:
                chance = _probability(sample(item) if callable(sample) else sample)
            except Exception as error:
                why = f"the sample function failed: {describe(error)}"
                return Job(key, item, outcome=evolve(plan.skipped(Cause.ERROR, why), leaves=()))
            if self._draw(plan.name, key) >= chance:
                return Job(key, item, outcome=SAMPLED_OUT)
            weight = 1 / chance
        if item.error is not None and item.response is None and not item.response_messages:
            return Job(
                key, item, outcome=unmeasured(plan.keys, "the agent failed and left no response", weight)
            )
        return Job(key, item, context, weight)

    def _draw(self, source: str, key: Key) -> float:
        """Uniform in 0..1, and the same again when a run is resumed."""
        digest = hashlib.blake2b(f"{self._seed()} {source} {key}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    async def _offer(self, branch: Destination, jobs: list[Job]) -> None:
        settled = [job for job in jobs if job.outcome is not None]
        if waiting := [job for job in jobs if job.outcome is None] if settled else jobs:
            try:
                await branch.offer(waiting)
            except MailboxClosed:
                why = "the source was removed"
                settled += [
                    job.settled(branch.plan.skipped(Cause.CANCELLED, why, (), job.weight)) for job in waiting
                ]
        if settled:
            await self._reporter.send(Settle(branch.name, settled))


def _probability(given: Any) -> float:
    if not 0 <= given <= 1:
        raise ValueError(f"it returned {given!r}, which is not a probability")
    return float(given)

"""The splitter actor: it redacts each run, builds its views, and admits them to every source."""

import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import Context
from typing import Any

from attrs import evolve

from evalnest.actors.branch import SourceBranch
from evalnest.actors.ledger import Entry
from evalnest.actors.messages import Admit, Job, Open, Restore, Settle, ToReporter, ToSplitter
from evalnest.actors.plan import Plan
from evalnest.actors.redacting import REDACT_TIMEOUT, Redact, redacted
from evalnest.kernel import Dispatcher, Mailbox, MailboxClosed, Ref, open_dispatcher
from evalnest.model import Cause, Item, ItemResult, Outcome, Verdict
from evalnest.model.copying import with_field
from evalnest.model.errors import describe
from evalnest.model.results import Key, unmeasured
from evalnest.model.splitting import Split, splitter

_WORST_FIRST = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS)
SAMPLED_OUT = Outcome({}, weight=0.0)


class SplitterActor:
    """`branches()` gives the sources of the moment, and `pace()` holds a batch's intake back."""

    def __init__(
        self,
        branches: Callable[[], Sequence[SourceBranch]],
        reporter: Ref[ToReporter],
        *,
        split: Split = None,
        redact: Redact | None = None,
        pace: Callable[[], Awaitable[None]] | None = None,
        seed: Callable[[], str] = str,
    ) -> None:
        self._branches, self._reporter, self._redact = branches, reporter, redact
        self._split, self._pace, self._seed = splitter(split), pace, seed

    async def __call__(self, mailbox: Mailbox[ToSplitter]) -> None:
        async with open_dispatcher(concurrency=16, timeout=REDACT_TIMEOUT) as dispatcher:
            await self._serve(mailbox, dispatcher)

    async def _serve(self, mailbox: Mailbox[ToSplitter], dispatcher: Dispatcher) -> None:
        async for messages in mailbox.batches():
            if self._redact is not None:
                messages = await redacted(messages, self._redact, dispatcher)
            branches = self._branches()
            entries: list[Entry] = []
            jobs: defaultdict[SourceBranch, list[Job]] = defaultdict(list)
            for message in messages:
                if isinstance(message, Admit):
                    self._admit(
                        message, branches if message.branches is None else message.branches, entries, jobs
                    )
                else:
                    self._restore(message, branches, entries, jobs)
            await self._reporter.send(Open(entries, len(messages)))
            for branch, its_jobs in jobs.items():
                await self._offer(branch, its_jobs)
            if self._pace is not None:
                await self._pace()

    def _admit(
        self,
        message: Admit,
        branches: Collection[SourceBranch],
        entries: list[Entry],
        jobs: defaultdict[SourceBranch, list[Job]],
    ) -> None:
        item = message.item
        if item.id is None:
            item = with_field(item, "id", f"item-{message.position + 1}")
        try:
            views = self._split(item)
        except Exception as error:
            views = [evolve(item, unreadable=f"the split function failed: {describe(error)}")]
        for turn, view in enumerate(views):
            entry = Entry((message.position, turn), view, {branch.name: None for branch in branches})
            entry.from_agent, entry.context = message.from_agent, message.context
            entries.append(entry)
            for branch in branches:
                jobs[branch].append(self._job(branch.plan, entry.key, view, message.context))
        if message.ticket is not None:
            answer = _worst_of(len(views), message.ticket.resolve)
            for entry in entries[-len(views) :]:
                entry.answer = answer

    def _restore(
        self,
        message: Restore,
        branches: Collection[SourceBranch],
        entries: list[Entry],
        jobs: defaultdict[SourceBranch, list[Job]],
    ) -> None:
        for key, item, stored in message.stored:
            entry = Entry(key, item, {branch.name: None for branch in branches}, restored=True)
            entries.append(entry)
            for branch in branches:
                outcome = stored.get(branch.name)
                if outcome is None:
                    jobs[branch].append(self._job(branch.plan, key, item, None))
                elif outcome.leaves is not None:
                    jobs[branch].append(Job(key, item, None, outcome.weight, list(outcome.leaves)))
                else:
                    entry.outcomes[branch.name] = outcome

    def _job(self, plan: Plan, key: Key, item: Item, context: Context | None) -> Job:
        """The item's job for one source. It has its outcome already if there is nothing to run."""
        job = Job(key, item, context)
        sample = plan.source.sample
        if sample != 1 and item.unreadable is None:
            try:
                chance = _probability(sample(item) if callable(sample) else sample)
            except Exception as error:
                job.outcome = plan.skipped(Cause.ERROR, f"the sample function failed: {describe(error)}")
                return job
            if self._draw(plan.name, key) >= chance:
                job.outcome = SAMPLED_OUT
                return job
            job.weight = 1 / chance
        if item.unreadable is not None:
            job.outcome = unmeasured(plan.keys, item.unreadable)
        elif item.error is not None and item.response is None and not item.response_messages:
            job.outcome = unmeasured(plan.keys, "the agent failed and left no response", job.weight)
        return job

    def _draw(self, source: str, key: Key) -> float:
        """Uniform in 0..1, and the same again when a run is resumed."""
        digest = hashlib.blake2b(f"{self._seed()} {source} {key}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    async def _offer(self, branch: SourceBranch, jobs: list[Job]) -> None:
        decided = [job for job in jobs if job.outcome is not None]
        if waiting := [job for job in jobs if job.outcome is None] if decided else jobs:
            try:
                await branch.offer(waiting)
            except MailboxClosed:
                for job in waiting:
                    job.outcome = branch.plan.skipped(Cause.CANCELLED, "the source was removed")
                decided = jobs
        if decided:
            await self._reporter.send(Settle(branch.name, decided))


def _probability(given: Any) -> float:
    if not 0 <= given <= 1:
        raise ValueError(f"it returned {given!r}, which is no probability")
    return float(given)


def _worst_of(count: int, answer: Callable[[ItemResult], None]) -> Callable[[ItemResult], None]:
    """One ticket for several turns gets the result of the worst, once all have settled."""
    results: list[ItemResult] = []

    def collect(result: ItemResult) -> None:
        results.append(result)
        if len(results) == count:
            answer(min(results, key=lambda each: _WORST_FIRST.index(each.verdict)))

    return answer if count == 1 else collect

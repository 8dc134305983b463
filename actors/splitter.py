"""The splitter actor: it redacts each run, builds its views, and admits them to every source."""

import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.evaluator import run_checks
from evalnest.actors.guardrail import Guardrail
from evalnest.actors.messages import (
    Admit,
    Announce,
    Destination,
    Entry,
    Job,
    Open,
    Restore,
    Settle,
    ToReporter,
    ToSplitter,
)
from evalnest.actors.redaction import REDACT_TIMEOUT, Redact, Redaction
from evalnest.kernel import Dispatcher, Mailbox, MailboxClosed, Ref, open_dispatcher
from evalnest.model import Cause, Item, Outcome
from evalnest.model.errors import describe
from evalnest.model.events import ItemStarted
from evalnest.model.results import Key, unmeasured
from evalnest.model.splitting import Split, agent_views, splitter

BATCH_SIZE = 256
SAMPLED_OUT = Outcome({}, weight=0.0)
NO_CHECKS = Outcome({})


class SplitterActor:
    """`branches()` gives the sources of the moment. `pace()` is awaited between batches, which hold at most
    `batch_size()` messages."""

    def __init__(
        self,
        branches: Callable[[], Collection[Destination]],
        reporter: Ref[ToReporter],
        *,
        split: Split = None,
        redact: Redact | None = None,
        pace: Callable[[], Awaitable[None]] | None = None,
        seed: Callable[[], str] = str,
        batch_size: Callable[[], int] = lambda: BATCH_SIZE,
    ) -> None:
        self._batch_size = batch_size
        self._branches, self._reporter = branches, reporter
        self._redaction = None if redact is None else Redaction(redact)
        self._split, self._pace, self._seed = None if split is None else splitter(split), pace, seed
        self._entries: list[Entry] = []
        self._size = 0
        self._jobs: defaultdict[Destination, list[Job]] = defaultdict(list)

    async def __call__(self, mailbox: Mailbox[ToSplitter]) -> None:
        async with open_dispatcher(concurrency=16, timeout=REDACT_TIMEOUT) as dispatcher:
            while messages := await mailbox.receive_batch(self._batch_size()):
                await self._admit_all(messages, await self._redacted(messages, dispatcher))
                messages.clear()  # or an idle service would hold its last batch
                if self._pace is not None:
                    await self._pace()

    def preview(self, item: Item, position: int, guardrail: Guardrail) -> None:
        """Decide a guardrail of quick checks in the calling thread, for an item that needs no redaction."""
        views = {(position, turn): view for turn, view in enumerate(self._views(item, position))}
        guardrail.admit(views)
        for key, view in views.items():
            for name, plan in guardrail.plans.items():
                outcome = self._sampled(Job(key, view, guardrail=guardrail), plan).outcome
                guardrail.settle(name, key, outcome or plan.outcome(run_checks(plan, view)))

    async def _redacted(self, messages: Sequence[ToSplitter], dispatcher: Dispatcher) -> dict[int, Item]:
        """The redacted items, by position."""
        if self._redaction is None:
            return {}
        admitted = [message for message in messages if isinstance(message, Admit)]
        items = await self._redaction.items(
            [(each.item, each.context) for each in admitted], dispatcher, self._seed()
        )
        return {message.position: item for message, item in zip(admitted, items, strict=True)}

    async def _admit_all(self, messages: Sequence[ToSplitter], redacted: Mapping[int, Item]) -> None:
        self._entries, self._jobs, self._size = [], defaultdict(list), 0
        branches = self._branches()
        names = tuple(branch.name for branch in branches)
        for message in messages:
            if isinstance(message, Restore):
                self._restore(message, branches, names)
            elif message.branches is None:
                self._admit(message, redacted, branches, names)
            else:
                self._admit(
                    message, redacted, message.branches, tuple([each.name for each in message.branches])
                )
        if redacted:  # an id may be redacted too, so the runner could not announce it
            for entry in self._entries:
                if entry.from_agent and not entry.key[1]:
                    await self._reporter.send(Announce(ItemStarted(0, str(entry.item.id))))
        await self._reporter.send(Open(self._entries, len(messages), self._size))
        for branch, jobs in self._jobs.items():
            await self._offer(branch, jobs)
        self._entries, self._jobs = [], defaultdict(list)  # or an idle service would hold its last batch

    def _admit(
        self,
        message: Admit,
        redacted: Mapping[int, Item],
        branches: Collection[Destination],
        names: tuple[str, ...],
    ) -> None:
        position, context = message.position, message.context
        item = redacted.get(position, message.item)
        views = self._views(item, position)
        originals = None if item is message.item else self._originals(message.item, views, position)
        guardrail, turns = message.guardrail, len(views)
        if size := message.size:
            self._size += size
            size = size // turns + 1
        if guardrail is not None:
            guardrail.admit({(position, turn): view for turn, view in enumerate(views)})
        for turn in range(turns):
            key, view, original = (position, turn), views[turn], originals.get(turn) if originals else None
            self._entries.append(
                Entry(key, view, names, message.from_agent, context, message.ticket, turns, None, size)
            )
            # By position, since keywords would double the cost of building it.
            job = Job(key, view, context, 1.0, (), None, None, False, self._redaction, original, size)
            usual = guardrail is None and view.unreadable is None and view.error is None
            for branch in branches:
                if usual and branch.plan.takes_every_item:
                    self._jobs[branch].append(job)
                else:
                    urgent = guardrail is not None and branch.name in guardrail.plans
                    own = replace(job, guardrail=guardrail) if urgent else job
                    self._jobs[branch].append(self._sampled(own, branch.plan))

    def _originals(self, original: Item | None, views: Sequence[Item], position: int) -> dict[int, Item]:
        """The views before redaction, by turn, unless the hook changed the turns themselves."""
        if original is None or original.redacted or not views[0].redacted:
            return {}
        unredacted = self._views(original, position)
        return dict(enumerate(unredacted)) if len(unredacted) == len(views) else {}

    def _views(self, item: Item, position: int) -> Sequence[Item]:
        """The items to score. Whatever is wrong with one, it comes out as an unreadable item."""
        try:
            if item.id is None:
                item = item.with_id(f"item-{position + 1}")
            if not (item.error is None or isinstance(item.error, str)) or not (
                item.tool_calls is None or isinstance(item.tool_calls, tuple)
            ):
                raise TypeError("its error is not text, or its tool_calls are not a tuple")
            if item.workflow is not None:
                agent_views(item)  # so that no later actor is the first to find out
            try:
                return (item,) if self._split is None else self._split(item)
            except Exception as error:
                return (evolve(item, unreadable=f"the split function failed: {self._describe(error)}"),)
        except Exception as error:
            return (
                Item(id=f"item-{position + 1}", unreadable=f"the item is malformed: {self._describe(error)}"),
            )

    def _restore(self, message: Restore, branches: Collection[Destination], names: tuple[str, ...]) -> None:
        views = [stored.item for stored in message.stored]
        originals = self._originals(message.original, views, message.stored[0].key[0])
        for stored in message.stored:
            key, finished = stored.key, {}
            job = Job(key, stored.item, redaction=self._redaction, original=originals.get(key[1]))
            for branch in branches:
                outcome = stored.outcomes.get(branch.name)
                if outcome is None or outcome.leaves == () or not branch.plan.applies_to(key):
                    drawn = message.adopted and branch.name in stored.outcomes
                    owed = replace(job, weight=outcome.weight or 1.0) if drawn and outcome else job
                    self._jobs[branch].append(self._sampled(owed, branch.plan, drawn=drawn))
                elif outcome.leaves is not None:
                    known = branch.plan.for_item(key).known_leaves(outcome)
                    self._jobs[branch].append(replace(job, weight=outcome.weight, leaves=known))
                else:
                    finished[branch.name] = outcome
            self._entries.append(Entry(key, stored.item, names, stored=finished))

    def _sampled(self, job: Job, plan: CompiledSource, *, drawn: bool = False) -> Job:
        """The job with its weight, or with its outcome if there is nothing to run."""
        item, sample = job.item, plan.source.sample
        if not plan.applies_to(job.key):
            return job.settled(NO_CHECKS)
        if item.unreadable is not None:
            return job.settled(unmeasured(plan.for_item(job.key).keys, item.unreadable))
        if sample != 1 and job.guardrail is None and not drawn:
            try:
                chance = _probability(sample(item) if callable(sample) else sample)
            except Exception as error:
                why = f"the sample function failed: {self._describe(error)}"
                return job.settled(evolve(plan.skipped(Cause.ERROR, why), leaves=()))  # a resume draws again
            if self._draw(plan.name, job.key) >= chance:
                return job.settled(SAMPLED_OUT)
            job = replace(job, weight=1 / chance)
        if item.error is not None and item.response is None and not item.response_messages:
            why = "the agent failed and left no response"
            return job.settled(unmeasured(plan.for_item(job.key).keys, why, job.weight))
        return job

    def _describe(self, error: Exception) -> str:
        return describe(error) if self._redaction is None else self._redaction.error_text(describe(error))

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

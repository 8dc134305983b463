"""Service policy: items arrive without end, nothing waits, and what does not fit is shed and counted."""

import contextvars
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import trio
from attrs import evolve

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.ledger import Ledger, SourceCounts
from evalnest.actors.messages import Admit, Restore
from evalnest.actors.pipeline import Folder, Pipeline
from evalnest.actors.recorder import BackgroundRecorder, Recorder
from evalnest.actors.redaction import Redact
from evalnest.actors.reporter import Write
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Source
from evalnest.journal import Loss, Manifest, Record, SharedJournal, StoredItem, run_record
from evalnest.journal.contents import was_stopped
from evalnest.journal.format import source_version
from evalnest.kernel import Child, Log, MailboxClosed, MailboxFull, Promise
from evalnest.model import (
    Cause,
    Item,
    ItemResult,
    JournalError,
    Outcome,
    RunInfo,
    Score,
    SourceResult,
    UsageError,
)
from evalnest.model.events import Event, EventsMissed
from evalnest.model.results import Key, conclude
from evalnest.model.splitting import Split, for_service

EVENTS_KEPT = 10_000
RESULTS_KEPT = 1_000
INTAKE = 10_000
"""How many submitted items a service holds before it has looked at them."""
ADOPTED_AT_ONCE = 100
REST = 0.01
"""Seconds between a busy service's looks at its intake. An idle one looks at once."""


class ServicePipeline(Pipeline):
    """Its public methods are safe from any thread."""

    live = True
    _recorder: BackgroundRecorder | None

    def __init__(
        self,
        sources: Sequence[Source],
        info: RunInfo,
        *,
        split: Split,
        redact: Redact | None,
        sinks: Sequence[Sink],
        journal: Folder | None,
        retention: int,
        drain: float,
    ) -> None:
        super().__init__(
            sources,
            info,
            ledger=Ledger(RESULTS_KEPT, by_case=False),
            events=Log[Event](EventsMissed, EVENTS_KEPT),
            intake=INTAKE,
            split=for_service(split),
            redact=redact,
            sinks=sinks,
            journal=journal,
        )
        self._retention, self._drain = retention, drain
        self._closing: Promise[None] = Promise()
        # The intake: inputs that the ledger has not seen yet, or never will. Submitters write these.
        self._intake = threading.Lock()
        self._open = False
        self._first_position = self._accepted = self._adopted = 0
        self._promised, self._refused = Counter[str](), Counter[str]()
        self._last_refusal: str | None = None

    def submit(self, item: Item) -> Promise[ItemResult]:
        """Never blocks and never raises. What cannot be taken is counted, and inconclusive."""
        ticket: Promise[ItemResult] = Promise()
        with self._intake:
            if not self._open:
                self._refuse(item, ticket, Cause.CANCELLED, "the service is not running")
                return ticket
            position, branches = self._first_position + self._accepted, self.branches
            try:
                self._splitter.ref.send_nowait(
                    Admit(position, item, False, contextvars.copy_context(), ticket, branches.values())
                )
                self._accepted += 1
                for name in branches:
                    self._promised[name] += 1
            except MailboxFull:
                self._refuse(item, ticket, Cause.OVERLOADED, "the service's intake was full")
            except MailboxClosed:
                self._refuse(item, ticket, Cause.CRASHED, "the service has stopped")
        return ticket

    def add_source(self, source: Source) -> None:
        with self._intake, self.ledger.lock:  # so that its manifest is in the journal before its items
            if source.name in self.ledger.sources and source.name not in self.branches:
                self._retire_if_changed(source)
            self._add_branch(source)
            if self._recorder is not None:
                self._recorder.post([run_record(self._manifest())])

    def remove_source(self, name: str, drain: float | None) -> None:
        with self._intake, self.ledger.lock:
            if name not in self.branches:
                raise UsageError(
                    f"there is no source {name!r}; there are {', '.join(self.branches) or 'none'}"
                )
            branch, counts, promised = self.branches[name], self.ledger.sources[name], self._promised[name]
            self.branches = {other: each for other, each in self.branches.items() if other != name}
        branch.set_drain(
            self._drain if drain is None else drain, expects_more=lambda: counts.inputs < promised
        )
        branch.stop()

    def close(self) -> None:
        """Take no more items, and begin to drain."""
        with self._intake:
            self._open = False
            self._closing.resolve(None)
        if self._recorder is not None:
            self._recorder.give_up_at = min(self._recorder.give_up_at, time.monotonic() + self._drain)

    async def run(self, started: Callable[[], object]) -> None:
        def open_intake() -> None:
            self._open = True
            started()

        try:
            # A judge's imports hold the GIL for about a second, which must not fall on live requests.
            for panel in {leaf.panel for branch in self.branches.values() for _, leaf in branch.plan.judged}:
                await trio.to_thread.run_sync(
                    panel.load, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                )
            await super().run(open_intake)
        finally:
            self.close()
            self._refuse_the_rest()

    async def _feed(self) -> bool:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._finish_leftovers)
            await self._closing.wait()
            nursery.cancel_scope.deadline = deadline = trio.current_time() + self._drain
            await self._until_settled(self._accepted)
        with trio.move_on_at(deadline):
            await self._until_settled(self._accepted + self._adopted)
            return True
        return False

    def _retire_if_changed(self, successor: Source) -> None:
        name = successor.name
        if source_version(CompiledSource(successor).description) != self.ledger.sources[name].version:
            former = self.ledger.retire(
                name, range(self._first_position, self._first_position + self._accepted)
            )
            self._every_branch[former] = self._every_branch.pop(name)
            for counter in (self._promised, self._refused):
                if name in counter:
                    counter[former] = counter.pop(name)

    async def _pace(self) -> None:
        """Woken for every item, the kernel would take the GIL from each request just as it is answered."""
        if len(self._splitter.mailbox) < 100:  # with more, the hops are shared well enough
            await trio.sleep(REST)

    def _children(self) -> list[Child]:
        return [*([self._recorder.actor] if self._recorder else []), *super()._children()]

    def _current_info(self) -> RunInfo:
        """A service that turned items away, or lost records, cannot vouch for all that it was given."""
        lossy = self._refused or (self._recorder and self._recorder.lost)
        return evolve(self.info, complete=False) if lossy else self.info

    def _describe(self, counts: SourceCounts) -> SourceResult:
        result = counts.result()
        refused, unseen = self._refused[result.name], max(self._promised[result.name] - counts.inputs, 0)
        last_error = (self._last_refusal if refused else None) or result.last_error
        return evolve(
            result, skipped=result.skipped + refused, pending=result.pending + unseen, last_error=last_error
        )

    def _manifest(self) -> Manifest:
        manifest = super()._manifest()
        current = {
            name: each for name, each in manifest.sources.items() if self._every_branch[name].name == name
        }
        return evolve(manifest, sources=current)

    def _open_journal(self, folder: Folder) -> BackgroundRecorder:
        recorder = BackgroundRecorder(SharedJournal(folder, self._manifest(), self._retention))
        recorder.join()
        self._first_position = recorder.journal.first_position
        return recorder

    def _writer(self, recorder: Recorder) -> Write:
        assert self._recorder is not None
        return self._recorder.write_later

    async def _end_journal(self, recorder: Recorder) -> None:
        assert self._recorder is not None
        self._refuse_the_rest()
        await self._recorder.end(run_record(self._manifest()))

    def _stop(self) -> None:
        self.close()
        super()._stop()

    async def _finish_leftovers(self) -> None:
        """Score what processes that have ended left unscored, a few at a time, beside new items."""
        while (recorder := self._recorder) is not None:
            try:
                adopted = await recorder.in_thread(recorder.journal.adopt, ADOPTED_AT_ONCE)
            except JournalError:  # they stay pending, for the next start
                return
            if not adopted:
                return
            for stored in adopted:
                await self._restore(stored, recorder)
            keys, sent = [each.key for each in adopted], self._accepted + self._adopted
            await self.ledger.changed.until(partial(self._are_settled, keys, sent))

    def _are_settled(self, keys: Sequence[Key], inputs: int) -> bool:
        return self.ledger.inputs >= inputs and not any(key in self.ledger.unsettled for key in keys)

    async def _restore(self, stored: StoredItem, recorder: BackgroundRecorder) -> None:
        owed = [name for name, outcome in stored.outcomes.items() if outcome is None or was_stopped(outcome)]
        branches, versions = self.branches, stored.versions or {}
        for name in owed:
            if name not in branches:
                why, keys = (
                    "the service came back without this source",
                    recorder.journal.sources.description(name).metrics,
                )
                scores = {key: Score.skipped(Cause.CRASHED, why, name=key.partition(":")[2]) for key in keys}
                recorder.post([Record("outcome", *stored.key, name, Outcome(scores, leaves=()))])
        if any(name in branches for name in owed):
            same = [name for name in branches if versions.get(name) == self.ledger.sources[name].version]
            await self._splitter.ref.send(
                Restore([stored._replace(outcomes={name: stored.outcomes[name] for name in same})])
            )
            with self._intake:
                self._adopted += 1
                self._promised.update([] if stored.key[1] else list(branches))

    def _refuse(self, item: Item, ticket: Promise[ItemResult], cause: Cause, why: str) -> None:
        branches, self._last_refusal = self.branches, why
        self._refused.update(list(branches))
        if self._recorder is not None:
            self._recorder.note(Loss(now := time.time(), now, f"items were turned away, as {why}", 1))
        ticket.resolve(
            conclude(item, {name: each.plan.skipped(cause, why) for name, each in branches.items()})
        )

    def _refuse_the_rest(self) -> None:
        """Items that the splitter never got to, as when a slow redact hook met the deadline."""
        mailbox = self._splitter.mailbox
        with self._intake:
            for message in [*mailbox.in_flight, *mailbox.drain()]:
                if isinstance(message, Admit) and message.ticket is not None and not message.ticket.done:
                    self._refuse(message.item, message.ticket, Cause.CANCELLED, "the service was stopped")
            self._promised.clear()

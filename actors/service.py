"""Service policy: items arrive without end, nothing waits, and what does not fit is shed and counted."""

import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import trio
from attrs import evolve

from evalnest.actors.ledger import Ledger, SourceCounts
from evalnest.actors.messages import Admit
from evalnest.actors.pipeline import Folder, Pipeline
from evalnest.actors.recorder import Recorder
from evalnest.actors.redaction import Redact
from evalnest.actors.reporter import Write
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Source
from evalnest.journal import JournalWriter, Manifest, run_record
from evalnest.kernel import Child, Log, MailboxClosed, MailboxFull, Promise
from evalnest.model import (
    Cause,
    EvalnestError,
    Item,
    ItemResult,
    JournalError,
    RunInfo,
    SourceResult,
    UsageError,
)
from evalnest.model.events import Event, EventsMissed
from evalnest.model.results import conclude
from evalnest.model.splitting import Split

EVENTS_KEPT = 10_000
RESULTS_KEPT = 1_000
INTAKE = 10_000
"""How many submitted items a service holds before it has looked at them."""
REST = 0.01
"""Seconds between a busy service's looks at its intake. An idle one looks at once."""


class ServicePipeline(Pipeline):
    """Its public methods are safe from any thread."""

    live = True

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
            split=split,
            redact=redact,
            sinks=sinks,
            journal=journal,
        )
        self._retention, self._drain = retention, drain
        self._former_sources: Mapping[str, SourceResult] = {}
        """Those of an earlier service, whose items are still in the journal."""
        self._closing: Promise[None] = Promise()
        # The intake: inputs that the ledger has not seen yet, or never will. Submitters write these.
        self._intake = threading.Lock()
        self._open = False
        self._first_position = self._accepted = 0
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
        await self._closing.wait()
        with trio.move_on_after(self._drain):
            await self._until_settled(self._accepted)
            return True
        return False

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
        return evolve(manifest, sources={**self._former_sources, **manifest.sources})

    def _open_journal(self, folder: Folder) -> Recorder:
        with JournalWriter(folder, append=True, limit=self._retention).closed_on_error() as journal:
            if journal.earlier is not None:
                before = journal.earlier.manifest()
                if not before.service:
                    raise JournalError(f"{folder} holds a batch's journal; give the service another folder")
                self._former_sources = before.sources
            journal.begin(self._manifest())
        self._first_position = journal.next_position
        return Recorder(journal)

    def _writer(self, recorder: Recorder) -> Write:
        return recorder.write_later

    async def _end_journal(self, recorder: Recorder) -> None:
        try:
            await recorder.write([run_record(self._manifest())])
        except EvalnestError as error:
            recorder.lose(1, str(error))

    def _refuse(self, item: Item, ticket: Promise[ItemResult], cause: Cause, why: str) -> None:
        branches, self._last_refusal = self.branches, why
        self._refused.update(list(branches))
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

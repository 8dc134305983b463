"""The reporter actor: it records outcomes in the ledger and the journal, and then tells the readers."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from attrs import evolve

from evalnest.actors.guardrail import worst
from evalnest.actors.ledger import Ledger
from evalnest.actors.memory import EventTrimmer
from evalnest.actors.messages import Entry, Open, Settle, ToReporter
from evalnest.journal import Record
from evalnest.kernel import Log, Mailbox, Promise
from evalnest.model import ItemResult, Outcome
from evalnest.model.events import AgentFinished, Event, ItemSettled, ItemStarted, SourceSettled

Write = Callable[[list[Record], int], Awaitable[None]]
"""Takes records, and about how many bytes their items take."""


class ReporterActor:
    """Publishes to `events` and passes journal records to `write`. Without them, it builds neither."""

    def __init__(
        self,
        ledger: Ledger,
        events: Log[Event] | None = None,
        write: Write | None = None,
        *,
        versioned: bool = False,
        trimmer: EventTrimmer | None = None,
    ) -> None:
        self._trimmer, self._size = trimmer, 0
        self._versioned = versioned
        """Whether each outcome is stored with its source's version, as it is where sources can change."""
        self._ledger, self._log, self._write = ledger, events, write
        self._records: list[Record] = []
        self._events: list[Callable[[int], Event]] = []
        self._tickets: list[tuple[Promise[ItemResult], ItemResult]] = []
        self._turns: dict[int, list[ItemResult]] = {}

    async def __call__(self, mailbox: Mailbox[ToReporter]) -> None:
        async for messages in mailbox.batches():
            await self.handle(messages)

    async def handle(self, messages: Sequence[ToReporter]) -> None:
        with self._ledger.lock:
            for message in messages:
                if isinstance(message, Settle):
                    self._settle(message)
                elif isinstance(message, Open):
                    self._open(message)
                elif self._log is not None:
                    self._events.append(partial(_numbered, message.event))
        # The journal goes first, so that whatever a reader of a batch has seen survives a crash.
        if self._write is not None and self._records:
            records, self._records = self._records, []
            size, self._size = self._size, 0
            await self._write(records, size)
        self._publish()
        if self._log is not None:
            await self._log.room()

    def _open(self, message: Open) -> None:
        self._ledger.inputs += message.inputs
        self._ledger.admitted_bytes += message.size
        self._size += message.size
        now = time.time()
        self._ledger.open(message.entries, now)
        for entry in message.entries:
            item = entry.item
            if self._write is not None and entry.stored is None:
                self._records.append(Record("item", *entry.key, ":".join(entry.sources), item, now))
            if self._log is not None:
                if entry.from_agent:
                    self._events.append(
                        partial(AgentFinished, item_id=str(item.id), error=item.error, item=item)
                    )
                else:
                    self._events.append(partial(ItemStarted, item_id=str(item.id)))
            if entry.stored is not None or not entry.sources:
                self._restore(entry)

    def _restore(self, entry: Entry) -> None:
        """Record the outcomes that it came with. It may need no others."""
        for source, outcome in (entry.stored or {}).items():
            self._ledger.record(source, entry.key, outcome)
            if self._log is not None:
                self._announce(entry, source, outcome)
        if result := self._ledger.close_if_whole(self._ledger.unsettled[entry.key]):
            self._close(entry, result)

    def _settle(self, message: Settle) -> None:
        ledger, source, now = self._ledger, message.source, time.time()
        for job in message.jobs:
            assert job.outcome is not None
            if found := ledger.record(source, job.key, job.outcome, job.seconds):
                if job.guardrail is not None:
                    job.guardrail.settle(source, job.key, job.outcome)
                if self._write is not None:
                    name = source
                    if self._versioned:
                        name += f":{ledger.sources[ledger.counted_as(source, job.key)].version}"
                    self._records.append(Record("outcome", *job.key, name, job.outcome, now))
                if self._log is not None:
                    self._announce(found.entry, source, job.outcome)
                if result := ledger.close_if_whole(found):
                    self._close(found.entry, result)

    def _announce(self, entry: Entry, source: str, outcome: Outcome) -> None:
        details = (str(entry.item.id), source, outcome.scores, outcome.weight, entry.item, entry.context)
        self._events.append(lambda number: SourceSettled(number, *details))

    def _close(self, entry: Entry, result: ItemResult) -> None:
        if self._log is not None:
            self._events.append(lambda number: ItemSettled(number, result.id, result.verdict, result))
            if self._trimmer is not None:
                self._trimmer.add(self._log.last + len(self._events), entry.size)
        if entry.ticket is not None:  # one ticket for several turns gets the worst, once all have settled
            turns = self._turns.setdefault(entry.key[0], [])
            turns.append(result)
            if len(turns) == entry.turns:
                del self._turns[entry.key[0]]
                self._tickets.append((entry.ticket, worst(turns)))

    def _publish(self) -> None:
        if self._log is not None:
            self._log.extend([make(number) for number, make in enumerate(self._events, self._log.last + 1)])
        if self._trimmer is not None:
            self._trimmer.trim()
        for ticket, result in self._tickets:
            ticket.resolve(result)
        self._events, self._tickets = [], []
        self._ledger.changed.notify()


def _numbered(event: Event, number: int) -> Event:
    return evolve(event, sequence=number)

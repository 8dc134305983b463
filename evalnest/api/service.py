"""`open_service`: evaluation inside a long-running program."""

import contextvars
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import trio

from evalnest.actors import Admit, Ledger, Pipeline, Source
from evalnest.actors.redacting import Redact
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Sources, to_sources
from evalnest.api.recording import Function, record
from evalnest.api.session import Folder, Session, new_run_info
from evalnest.api.size import is_larger
from evalnest.journal import JournalWriter
from evalnest.kernel import Log, MailboxClosed, MailboxFull, Promise
from evalnest.model import Cause, Item, ItemResult, JournalError, UsageError
from evalnest.model.errors import describe
from evalnest.model.events import Event, EventsMissed
from evalnest.model.results import conclude
from evalnest.model.splitting import Split

Ticket = Promise[ItemResult]
"""`await ticket.result()`, or `ticket.result_sync()` in a thread. It always gets a result."""

EVENTS_KEPT = 10_000
RESULTS_KEPT = 1_000
MAX_ITEM_SIZE = 4_000_000


class Service(Session):
    """Scores what is submitted to it while its block is open. Every method is safe from any thread.

    `drain` bounds, in seconds, how long the block's end waits for queued items; the rest are skipped.
    `retention` is how many items the journal keeps, and `max_item_size` is in characters.
    """

    def __init__(
        self,
        sources: Sources = (),
        *,
        split: Split = "last_turn",
        redact: Redact | None = None,
        sinks: Sequence[Sink] = (),
        journal: Folder | None = None,
        retention: int = 100_000,
        drain: float = 10.0,
        max_item_size: int = MAX_ITEM_SIZE,
        title: str | None = None,
        subject: str | None = None,
    ) -> None:
        if retention < 1 or not drain >= 0:
            raise UsageError(f"{retention=}, {drain=}; give retention >= 1 and drain >= 0")
        pipeline = Pipeline(
            to_sources(sources),
            new_run_info(title, subject),
            ledger=Ledger(RESULTS_KEPT, by_case=False),
            events=Log[Event](EventsMissed, EVENTS_KEPT),
            live=True,
            split=split,
            redact=redact,
            sinks=sinks,
        )
        super().__init__(pipeline, journal)
        self._retention, self._drain, self._max_item_size = retention, drain, max_item_size
        self._first_position = self._accepted = 0
        self._intake = threading.Lock()
        self._closing: Promise[None] = Promise()

    def submit(self, item: Item | Any) -> Ticket:
        """Queue an item, or a transcript in any format. Never blocks and never raises.

        What cannot be taken, because it is unreadable, too large or too much, is counted and inconclusive.
        """
        item, ticket, pipeline = self._vetted(item), Ticket(), self._pipeline
        with self._intake:
            if self._closing.done or not self._ready.done:
                self._refuse(item, ticket, Cause.CANCELLED, "the service is not running")
                return ticket
            position, branches = self._first_position + self._accepted, pipeline.branches
            try:
                admit = Admit(position, item, False, contextvars.copy_context(), ticket, branches.values())
                pipeline.splitter.ref.send_nowait(admit)
                self._accepted += 1
                for name in branches:
                    pipeline.ledger.accounts[name].promised += 1
            except MailboxFull:
                self._refuse(item, ticket, Cause.OVERLOADED, "the service's intake was full")
            except MailboxClosed:
                self._refuse(item, ticket, Cause.CRASHED, "the service has stopped")
        return ticket

    def record(self, agent: Function) -> Function:
        """Decorate an agent so that each call is submitted. Results and exceptions pass through.

        The query is its argument named `query` or `messages`, or else the first that is text or messages.
        """
        return record(agent, self.submit)

    def add_source(self, source: Source) -> None:
        """Score later items with this source too."""
        self._pipeline.add_source(source)

    def remove_source(self, name: str, *, drain: float | None = None) -> None:
        """Give the source no more items. It has `drain` seconds for those already submitted."""
        with self._intake:
            self._pipeline.remove_source(name, self._drain if drain is None else drain)

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    def _vetted(self, given: Any) -> Item:
        try:
            item = given if isinstance(given, Item) else Item.from_messages(given)
            if is_larger(item, self._max_item_size):
                why = f"the item is over the size limit of {self._max_item_size:,} characters"
                return Item(
                    id=item.id and item.id[:200], unreadable=why, error=item.error and item.error[:200]
                )
        except Exception as error:
            return Item(unreadable=describe(error))
        return item

    def _refuse(self, item: Item, ticket: Ticket, cause: Cause, why: str) -> None:
        branches, accounts = self._pipeline.branches, self._pipeline.ledger.accounts
        for name in branches:
            accounts[name].refused += 1
            accounts[name].last_error = why
        ticket.resolve(
            conclude(item, {name: each.plan.skipped(cause, why) for name, each in branches.items()})
        )

    def _open_journal(self, folder: Folder) -> None:
        pipeline = self._pipeline
        with JournalWriter(folder, append=True, limit=self._retention).closed_on_error() as journal:
            if journal.earlier is not None:
                before = journal.earlier.manifest()
                if not before.service:
                    raise JournalError(f"{folder} holds a batch's journal; give the service another folder")
                pipeline.former_sources = before.sources
            pipeline.record_to(journal, {})
        self._first_position = journal.next_position

    async def _main(self) -> None:
        try:
            # A judge's imports hold the GIL for about a second, which must not fall on live requests.
            plans = [branch.plan for branch in self._pipeline.branches.values()]
            for panel in {leaf.panel for plan in plans for _, leaf in plan.judged}:
                await trio.to_thread.run_sync(
                    panel.load, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                )
            await super()._main()
        finally:
            self._account_for_the_rest()

    async def _feed(self) -> bool:
        await self._closing.wait()
        with trio.move_on_after(self._drain):
            await self._pipeline.settle(lambda: self._accepted)
            return True
        return False

    def _wind_down(self, error: BaseException | None) -> bool:
        with self._intake:
            self._closing.resolve(None)
        return error is None or isinstance(error, Exception)  # cancellation and Ctrl-C do not wait

    def _account_for_the_rest(self) -> None:
        """Items that the splitter never got to, as when a slow redact hook met the deadline."""
        mailbox, ledger = self._pipeline.splitter.mailbox, self._pipeline.ledger
        with self._intake:
            self._closing.resolve(None)
            for message in [*mailbox.in_flight, *mailbox.drain()]:
                if isinstance(message, Admit) and message.ticket is not None and not message.ticket.done:
                    self._refuse(message.item, message.ticket, Cause.CANCELLED, "the service was stopped")
            for account in ledger.accounts.values():
                account.promised = account.admitted


open_service = Service

"""Writing the journal off the loop. A batch waits for it and stops at a fault; a service does neither."""

import logging
from collections.abc import Sequence

import trio

from evalnest.journal import JournalWriter, Record
from evalnest.kernel import Actor, Mailbox, MailboxClosed, MailboxFull
from evalnest.model.errors import describe

log = logging.getLogger("evalnest")

MAX_WAITING_RECORDS = 50_000


class Recorder:
    def __init__(self, journal: JournalWriter) -> None:
        self.journal = journal
        self.lost = 0
        self.last_error: str | None = None
        self.actor: Actor[Record] = Actor(
            "journal", self._write_behind, capacity=MAX_WAITING_RECORDS, overflow="reject", on="kernel"
        )
        self._failing = False
        self._one_thread = trio.CapacityLimiter(1)

    async def write(self, records: Sequence[Record]) -> None:
        """Return once the records are on disk, or raise `JournalError`."""
        await trio.to_thread.run_sync(self.journal.append, records, limiter=self._one_thread)

    async def write_later(self, records: Sequence[Record]) -> None:
        self.post(records)

    def post(self, records: Sequence[Record]) -> None:
        """Hand the records to `actor`, from any thread. Never waits and never raises."""
        for record in records:
            try:
                self.actor.ref.send_nowait(record)
            except (MailboxFull, MailboxClosed):
                self.lose(1, f"{self.journal.path}: the journal cannot keep up")

    async def _write_behind(self, mailbox: Mailbox[Record]) -> None:
        try:
            async for records in mailbox.batches(4096):
                try:
                    await self.write(records)
                except Exception as error:
                    self.lose(len(records), describe(error))
                else:
                    self._failing = False
        finally:
            if unwritten := mailbox.drain():
                self.lose(
                    len(unwritten), f"{self.journal.path}: the service stopped before the journal caught up"
                )

    def lose(self, count: int, why: str) -> None:
        self.lost += count
        self.last_error = why
        if not self._failing:
            self._failing = True
            log.error("%s; scoring goes on, and statistics() counts the records lost", why)

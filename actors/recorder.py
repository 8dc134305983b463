"""Writing the journal off the loop. A batch waits for it and stops at a fault; a service does neither."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple, TypeVar

import trio

from evalnest.journal import Loss, Record, SharedJournal
from evalnest.journal.files import is_busy
from evalnest.journal.shared import loss_record
from evalnest.journal.writer import JournalFile
from evalnest.kernel import Actor, HomeThread, Mailbox, MailboxClosed, Signal
from evalnest.model import JournalError
from evalnest.model.errors import describe

log = logging.getLogger("evalnest")
T = TypeVar("T")

MAX_WAITING_RECORDS = 50_000
MOST_AT_ONCE, MOST_BYTES_AT_ONCE = 4096, 2_000_000
PATIENCE = 5.0
"""Seconds that scoring waits for a journal that has fallen that far behind, before it gives up on it."""


class _RecordBatch(NamedTuple):
    records: Sequence[Record]
    size: int


class Recorder:
    def __init__(self, journal: JournalFile) -> None:
        self.journal = journal
        self.lost = 0
        self.last_error: str | None = None
        self._one_thread = trio.CapacityLimiter(1)

    async def write(self, records: Sequence[Record], _size: int = 0) -> None:
        """Return once the records are on disk, or raise `JournalError`."""
        await self.in_thread(self.journal.append, records)

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._one_thread)


class BackgroundRecorder(Recorder):
    """Writes behind a service. What it cannot write is counted, and goes on record as soon as it can."""

    journal: SharedJournal

    def __init__(self, journal: SharedJournal, max_bytes: int, on_loss: Callable[[str, int], None]) -> None:
        super().__init__(journal)
        self._max_bytes, self._on_loss = max_bytes, on_loss
        self._waiting = self._bytes = 0
        # With no limit to its grace, all that was scored is written at a clean exit.
        self.actor: Actor[_RecordBatch] = Actor(
            "journal", self._write_behind, capacity=sys.maxsize, grace=math.inf, on="kernel"
        )
        self.give_up_at = math.inf
        """By `time.monotonic()`, when to stop waiting for a file that someone else has locked."""
        self._failing = self._stalled = False
        self._progress = Signal()
        self._noting = threading.Lock()
        self._losses: dict[str, Loss] = {}
        self._manifests: list[Record] = []
        """Those that have yet to be written. Later records cannot be read without them."""

    def join(self) -> None:
        try:
            self.journal.join()
        except JournalError as error:
            self._fail(str(error))

    @property
    def backlog(self) -> float:
        """What waits to be written, as a share of the most that may."""
        return max(self._waiting / (2 * MAX_WAITING_RECORDS), self._bytes / self._max_bytes)

    async def write_later(self, records: Sequence[Record], size: int) -> None:
        """A slow disk slows the service, which then sheds items at its intake. A stalled one does not."""
        self.post(records, size)
        while self.backlog > 0.5 and not self._stalled:
            with trio.move_on_after(PATIENCE) as waiting:
                await self._progress.until(partial(self._has_written, self._waiting))
            self._stalled = waiting.cancelled_caught

    def post(self, records: Sequence[Record], size: int = 0) -> None:
        """Hand the records to `actor`, from any thread. Never waits and never raises."""
        if not (self._stalled and self.backlog >= 1):
            with self._noting, suppress(MailboxClosed):
                self.actor.ref.send_nowait(_RecordBatch(records, size))
                self._waiting += len(records)
                self._bytes += size
                return
        self._lose(records, f"{self.journal.path}: the journal cannot keep up")

    def note(self, loss: Loss) -> None:
        """From any thread. It is written with the next records."""
        with self._noting:
            self._losses[loss.what] = loss.joined(self._losses.get(loss.what))

    async def end(self, manifest: Record) -> None:
        await self.in_thread(self._append, [manifest], True)

    def _has_written(self, waiting_before: int) -> bool:
        return self._waiting < waiting_before

    async def _write_behind(self, mailbox: Mailbox[_RecordBatch]) -> None:
        # malloc keeps what a thread has freed for that thread. A pool's would each keep megabytes.
        with closing(HomeThread.start(owner=self, concurrency=1)) as thread:
            await self._write_all(mailbox, thread)

    async def _run_on(self, thread: HomeThread, work: Callable[..., object], *arguments: object) -> None:
        async with self._one_thread:
            with trio.CancelScope(shield=True):
                await thread.submit(partial(work, *arguments)).result()

    async def _write_all(self, mailbox: Mailbox[_RecordBatch], thread: HomeThread) -> None:
        async for batches in mailbox.batches(64):
            for records, size in _regrouped(batches):
                if self._failing and time.monotonic() > self.give_up_at:
                    self._lose(records, self.last_error or "")
                else:
                    await self._run_on(thread, self._append, records)
                with self._noting:
                    self._waiting -= len(records)
                    self._bytes -= size
                self._stalled = False
                self._progress.notify()
            with suppress(JournalError):  # readers count what it leaves
                while self.journal.untidy and self.give_up_at == math.inf:
                    await self._run_on(thread, self.journal.tidy)
                    if len(mailbox):
                        break

    def _append(self, records: Sequence[Record], last: bool = False) -> None:
        with self._noting:
            losses, manifests = list(self._losses.values()), self._manifests
            self._losses, self._manifests = {}, []
        while True:
            try:
                self.journal.append([*manifests, *map(loss_record, losses), *records], last=last)
            except Exception as error:
                if is_busy(error.__cause__) and time.monotonic() < self.give_up_at:
                    time.sleep(0.01)  # another process is writing, or erasing
                    continue
                for loss in losses:
                    self.note(loss)
                with self._noting:
                    self._manifests[:0] = manifests
                self._lose(records, str(error) if isinstance(error, JournalError) else describe(error))
                if self._losses:
                    self.journal.mark_loss()
                return
            self._failing = False
            return

    def _lose(self, records: Sequence[Record], why: str) -> None:
        with self._noting:
            self.lost += len(records)
            self._manifests += [each for each in records if each.kind == "run"]
        if times := [each.time or time.time() for each in records if each.kind != "run"]:
            self.note(loss := Loss(min(times), max(times), "records could not be written", len(times)))
            self._on_loss(loss.what, len(times))
        self._fail(why)

    def _fail(self, why: str) -> None:
        self.last_error = why
        if not self._failing:
            self._failing = True
            log.error("%s; scoring goes on, and statistics() counts the records lost", why)


def _regrouped(batches: list[_RecordBatch]) -> Iterator[_RecordBatch]:
    """One transaction's records at a time: enough to share its cost, and few enough to encode at once."""
    records, size = list[Record](), 0
    while batches:
        batch = batches.pop(0)  # so that written items are let go
        parts = 1 + max(len(batch.records) // MOST_AT_ONCE, batch.size // MOST_BYTES_AT_ONCE)
        for part in range(parts):
            records += batch.records[
                len(batch.records) * part // parts : len(batch.records) * (part + 1) // parts
            ]
            size += batch.size * (part + 1) // parts - batch.size * part // parts
            if len(records) >= MOST_AT_ONCE or size >= MOST_BYTES_AT_ONCE:
                yield _RecordBatch(records, size)
                records, size = [], 0
    if records or size:
        yield _RecordBatch(records, size)

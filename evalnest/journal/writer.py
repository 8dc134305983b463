"""Appending to a journal. Every method blocks, and a failed append leaves the file as it was."""

import sqlite3
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Self

from evalnest.journal.format import LOCK_WAIT, SCHEMA, Chain, Manifest, Record, journal_file, link, naming
from evalnest.journal.reader import JournalReader
from evalnest.model import JournalError, codec

ROWS_PER_STATEMENT = 256


class JournalWriter:
    """Creates the journal in `folder`, or with `append` continues the one that is there.

    With a `limit`, only about that many of the newest items are kept.
    """

    def __init__(
        self, folder: str | PathLike[str], *, append: bool = False, limit: int | None = None
    ) -> None:
        self.path = journal_file(folder)
        self.earlier: JournalReader | None = None
        """What the journal held when it was opened, if anything."""
        self._limit = limit
        self._manifest: Manifest | None = None
        self._db: sqlite3.Connection | None = None
        self._item_numbers: deque[int] = deque()
        self.next_position = 0
        with naming(self.path, "cannot open the journal"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not _create(self.path) and not append:
                raise JournalError(
                    f"{self.path.parent} already holds a run; resume it, or choose another folder"
                )
            self._lock = _lock(self.path)
        with self.closed_on_error():
            found = JournalReader(self.path)
            self.chain = found.verify()
        self.earlier = found if self.chain.last else None
        self._blank = found.blank

    @contextmanager
    def closed_on_error(self) -> Iterator[Self]:
        try:
            yield self
        except BaseException:
            self.close()
            raise

    def begin(self, manifest: Manifest) -> None:
        """Start writing. Until now an existing journal is untouched, so the caller can still refuse it."""
        with naming(self.path, "cannot open the journal"):
            # Each batch size is another statement, and a cached one holds on to its last rows.
            self._db = db = sqlite3.connect(
                self.path, timeout=LOCK_WAIT, check_same_thread=False, cached_statements=4
            )
            # A killed process loses no committed record under these settings; a power cut may lose the last.
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if self._blank:
                db.executescript(SCHEMA)
            if self._limit is not None:
                rows = db.execute("SELECT number FROM records WHERE kind = 'item' ORDER BY number")
                self._item_numbers.extend(number for (number,) in rows)
            (self.next_position,) = db.execute(
                "SELECT coalesce(max(position) + 1, 0) FROM records"
            ).fetchone()
        self.append([run_record(manifest)])

    def append(self, records: Sequence[Record]) -> None:
        """Write all of `records` or none."""
        assert self._db is not None
        self._manifest = next((each.body for each in reversed(records) if each.kind == "run"), self._manifest)
        added = [number for number, each in enumerate(records, self.chain.last + 1) if each.kind == "item"]
        with naming(self.path, "cannot write the journal"), self._db as db:
            chain = self._insert(db, self.chain, records)
            if surplus := self._surplus():
                chain = self._prune(db, chain, self._item_numbers[surplus] - 1)
            db.execute("UPDATE chain SET pruned = ?, anchor = ?, last = ?, head = ?", chain)
        self.chain = chain
        if self._limit is not None:
            for _ in range(surplus):
                self._item_numbers.popleft()
            self._item_numbers.extend(added)

    def close(self) -> None:
        if self._db is not None:
            # Back to one file, which also opens from a read-only disk. A reader at work prevents only that.
            with suppress(sqlite3.Error):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
            self._db.close()
        with suppress(OSError):
            self.path.with_suffix(".lock").unlink()
        self._lock.close()

    def _insert(self, db: sqlite3.Connection, chain: Chain, records: Sequence[Record]) -> Chain:
        number, head = chain.last, chain.head
        # Many rows to a statement: executemany would give up the GIL for each row.
        for start in range(0, len(records), ROWS_PER_STATEMENT):
            values: list[object] = []
            for record in records[start : start + ROWS_PER_STATEMENT]:
                number += 1
                stored = Record(*record[:4], codec.to_json(record.body))
                head = link(head, number, stored)
                values += (number, *stored, head)
            try:
                db.execute(
                    f"INSERT INTO records VALUES {','.join(['(?,?,?,?,?,?,?)'] * (len(values) // 7))}", values
                )
            except sqlite3.IntegrityError:
                raise JournalError(f"{self.path}: another process is writing this journal") from None
        return chain._replace(last=number, head=head)

    def _surplus(self) -> int:
        """How many items to remove. A tenth of slack makes removals rare."""
        if self._limit is None or len(self._item_numbers) <= self._limit * 1.1:
            return 0
        return len(self._item_numbers) - self._limit

    def _prune(self, db: sqlite3.Connection, chain: Chain, through: int) -> Chain:
        assert self._manifest is not None
        (anchor,) = db.execute("SELECT hash FROM records WHERE number = ?", [through]).fetchone()
        db.execute("DELETE FROM records WHERE number <= ?", [through])
        return self._insert(db, chain._replace(pruned=through, anchor=anchor), [run_record(self._manifest)])


def _create(path: Path) -> bool:
    """Make an empty file that only its owner can read. Returns False if it was already there."""
    try:
        path.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def _lock(journal: Path) -> sqlite3.Connection:
    """Keeps other writers out until it is closed or the process dies. SQLite locks on every platform."""
    _create(path := journal.with_suffix(".lock"))
    lock = sqlite3.connect(path, timeout=0, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
    except sqlite3.OperationalError as error:
        lock.close()
        raise JournalError(
            f"{journal}: locked by another run or service; give each its own folder"
        ) from error
    return lock


def run_record(manifest: Manifest) -> Record:
    return Record("run", None, None, "", manifest)

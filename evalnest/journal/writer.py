"""Appending to a journal. Every method blocks, and a failed append leaves the file as it was."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from typing import Self

from evalnest.journal import files
from evalnest.journal.format import Chain, Manifest, Record, journal_file, naming, run_record
from evalnest.journal.index import index_scores
from evalnest.journal.reader import JournalReader
from evalnest.journal.store import Store
from evalnest.journal.version1 import migrate
from evalnest.model import JournalError

MANY_RECORDS = 20_000
"""A smaller journal is sorted quickly enough without an index."""


class JournalFile:
    """A connection for writing. It opens on first use, and then creates or migrates the file."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.path = journal_file(folder)
        self.chain = Chain()
        """As this writer last left it."""
        self._owner = 0
        self._db: sqlite3.Connection | None = None
        self._store: Store | None = None
        self._lock: files.FileLock | None = None

    @contextmanager
    def transaction(self) -> Iterator[Store]:
        with files.failing_as(self.path, "cannot write the journal"):
            db = self._db = self._db or self._connect()
            db.execute("BEGIN IMMEDIATE")
            store, self._store = self._store, None  # what it remembers is wrong after a rollback
            with db:
                yield (store := store or self._open_store(db))
            self._store, self.chain = store, store.chain

    def append(self, records: Sequence[Record]) -> None:
        """Write all of `records` or none."""
        with self.transaction() as store:
            store.append(timed(records))

    @property
    def untidy(self) -> bool:
        """Whether some items may be in no stored summary, so that each reader has to count them."""
        return self._store is not None and self._store.untidy

    def tidy(self) -> None:
        """Count some of those items."""
        with self.transaction() as store:
            store.tidy()

    def close(self) -> None:
        if self._db is not None:
            if self._store is not None:
                with suppress(JournalError):  # readers then count the last block themselves
                    self._db.execute("PRAGMA busy_timeout = 200")
                    with self.transaction() as store:
                        store.end_block()
            files.close_after_writing(self._db)
        if self._lock is not None:
            self._lock.release()
        self._db = self._store = self._lock = None

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        files.create(self.path)
        return files.connect_to_write(self.path)

    def _open_store(self, db: sqlite3.Connection) -> Store:
        if not (version := files.stored_version(db, self.path)):
            files.create_tables(db)
        elif version == 1:
            with ExitStack() as stack:
                if self._lock is None:
                    stack.callback(files.lock_folder(self.path).release)
                migrate(db)
        return Store(db, self._owner)


class JournalWriter(JournalFile):
    """Creates a batch's journal in `folder`, or with `append` continues the one that is there."""

    def __init__(self, folder: str | PathLike[str], *, append: bool = False) -> None:
        super().__init__(folder)
        with naming(self.path, "cannot open the journal"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not files.create(self.path) and not append:
                raise JournalError(
                    f"{self.path.parent} already holds a run; resume it, or choose another folder"
                )
            self._lock = files.lock_folder(self.path)
        with self.closed_on_error():
            found = JournalReader(self.path)
            self.chain = found.verify()
        self.earlier = found if self.chain.last else None
        """The journal that was there, if it held anything."""

    @contextmanager
    def closed_on_error(self) -> Iterator[Self]:
        try:
            yield self
        except BaseException:
            self.close()
            raise

    def begin(self, manifest: Manifest) -> None:
        """Start writing. Until now an existing journal is untouched, so the caller can still refuse it."""
        with self.transaction() as store:
            store.uncount_damaged()  # A resume takes its figures from the blocks.
            store.append(timed([run_record(manifest)]))

    def close(self) -> None:
        with suppress(JournalError):
            while self.untidy:
                self.tidy()
            if self._store is not None and self.chain.last >= MANY_RECORDS:
                with self.transaction() as store:
                    index_scores(store.db, store.contents.sources)
        super().close()


def timed(records: Sequence[Record]) -> list[Record]:
    now = time.time()
    return [each._replace(time=now) if each.time is None else each for each in records]

"""A service's journal: one file that any number of processes append to, one transaction at a time.

Each holds a lock file while it lives. Whoever starts later finds the dead by their locks, puts on record
that they may have lost something, and takes over the items that they left unscored.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from secrets import randbelow

from evalnest.journal import files
from evalnest.journal.contents import SourceCatalog, StoredItem
from evalnest.journal.format import STOPPED, UNCLEAN_END, Loss, Manifest, Record, run_record
from evalnest.journal.reader import JournalReader
from evalnest.journal.retention import prune
from evalnest.journal.store import Store
from evalnest.journal.window import UNRECORDED, unrecorded
from evalnest.journal.writer import JournalFile, timed
from evalnest.model import JournalError

POSITIONS = 10**12
"""Each process numbers its items from its own multiple of this, so that none has to ask another."""


class SharedJournal(JournalFile):
    """Keeps about `limit` of the newest items. If it cannot `join`, each append tries again."""

    def __init__(self, folder: str | PathLike[str], manifest: Manifest, limit: int) -> None:
        super().__init__(folder)
        self.first_position = (10**6 + randbelow(10**6)) * POSITIONS
        """For this process's items. It is drawn by lot until `join` succeeds."""
        self._manifest, self._limit = manifest, limit
        self.sources = SourceCatalog(())
        """As of the last `adopt`."""
        self._since_pruning = limit
        self._inode, self._place = 0, self.path.absolute()  # The host may change its working folder.
        self._refusal: tuple[float, JournalError] | None = None

    def join(self) -> None:
        """Put this process on record as a writer."""
        if self._refusal is not None and time.monotonic() < self._refusal[0]:
            raise self._refusal[1].with_traceback(None)
        began = time.process_time()
        try:
            self._check_file()
            with self.transaction() as store:
                fresh, owner = not store.chain.last, self._register(store)
        except JournalError as error:
            self.close()
            # Finding damage in a large file takes long, and should not be all that the host does.
            spent = time.process_time() - began
            self._refusal = (time.monotonic() + 20 * spent, error) if spent > 0.1 else None
            raise
        self._owner, self._store, self._inode = owner, None, self._current_inode()
        self.first_position = 0 if fresh else owner * POSITIONS
        with suppress(OSError):
            self.path.with_name(UNRECORDED).unlink()

    def append(self, records: Sequence[Record], *, last: bool = False) -> None:
        """With `last`, this process also goes off the list of writers."""
        if not self._owner:
            self.join()
        if self._current_inode() != self._inode:
            raise JournalError(f"{self.path} was deleted or replaced; restart the service")
        with self.transaction() as store:
            store.append(records := timed(records))
            self._since_pruning += sum([each.kind == "item" for each in records])
            if self._since_pruning > self._limit // 50:
                prune(store, self._limit)
                self._since_pruning = 0
            if last:
                store.db.execute("DELETE FROM writers WHERE id = ?", [self._owner])
            elif seen := max([each.time or 0 for each in records if each.position is not None], default=0):
                store.db.execute("UPDATE writers SET seen = ? WHERE id = ?", [seen, self._owner])

    def adopt(self, count: int) -> list[StoredItem]:
        """Take over up to `count` items that processes which have ended left unscored."""
        if not self._owner:
            return []
        with self.transaction() as store:
            orphans = f"state >= {STOPPED} AND owner NOT IN (SELECT id FROM writers) ORDER BY number LIMIT ?"
            rows = store.db.execute(f"SELECT number FROM items WHERE {orphans}", [count]).fetchall()
            store.db.executemany(f"UPDATE items SET owner = {self._owner} WHERE number = ?", rows)
            self.sources = store.contents.sources
            return store.contents.numbered(number for (number,) in rows)

    def mark_loss(self) -> None:
        """Leave a trace of lost records, if the journal does not even know of this process."""
        if not self._owner or self._current_inode() != self._inode:
            with suppress(OSError):
                self._place.with_name(UNRECORDED).touch(0o600)

    def _current_inode(self) -> int:
        """SQLite would go on writing to a file that has lost its name."""
        with suppress(OSError):
            return self._place.stat().st_ino
        return 0

    def _check_file(self) -> None:
        """A file that is damaged, newer or a batch's is not opened for writing."""
        if self.path.is_file() and (found := JournalReader(self.path)).chain.last:
            if not found.manifest().service:
                raise JournalError(
                    f"{self.path.parent} holds a batch's journal; give the service another folder"
                )
            if found.version == 1:
                found.verify()

    def _register(self, store: Store) -> int:
        """Locks are taken and tested only inside a transaction, so two starters never cross."""
        db, now, run = store.db, time.time(), self._manifest.info.id
        alive = set()
        for path in self.path.parent.glob("writer-*.lock"):
            if (lock := files.FileLock.take(path)) is None:
                alive.add(path)
            else:
                lock.release()
        losses = unrecorded(store.contents, self.path)
        for id, other, seen in db.execute("SELECT id, run, seen FROM writers").fetchall():
            if self._lock_file(other) not in alive:
                losses.append(Loss(seen, now, UNCLEAN_END))
                db.execute("DELETE FROM writers WHERE id = ?", [id])
        store.uncount("body IS NULL AND owner NOT IN (SELECT id FROM writers)")
        self._lock = files.FileLock.take(self._lock_file(run))
        owner = db.execute("INSERT INTO writers (run, seen) VALUES (?, ?)", [run, now]).lastrowid or 0
        store.append(timed([*map(loss_record, losses), run_record(self._manifest)]))
        return owner

    def _lock_file(self, run: str) -> Path:
        return self.path.with_name(f"writer-{run}.lock")


def loss_record(loss: Loss) -> Record:
    return Record("loss", None, None, "", loss)

"""Opening a journal's files: for reading without changing them, for writing, and as locks."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalnest.journal.format import APPLICATION_ID, LOCK_WAIT, SCHEMA, VERSION, BrokenChain, naming
from evalnest.model import JournalError


@contextmanager
def failing_as(path: Path, failure: str) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        with naming(path, failure):
            yield
    except BrokenChain as error:
        raise BrokenChain(f"{path}: the journal is damaged: {error}") from error.__cause__


def connect_to_read(path: Path) -> sqlite3.Connection:
    """In a transaction: one view of the file, whatever a writer adds meanwhile."""

    def connect(mode: str) -> sqlite3.Connection:
        uri = f"{path.absolute().as_uri()}?{mode}"
        db = sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT, check_same_thread=False)
        try:
            db.execute("BEGIN")
            db.execute("PRAGMA schema_version")
        except sqlite3.Error:
            db.close()
            raise
        return db

    try:
        return connect("mode=ro")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            # A writer was killed as it opened or closed, and this undoes that step.
            return connect("mode=rw")
        # In a read-only folder SQLite cannot make its write-ahead log. If there is none, nobody is writing.
        if is_busy(error) or any(Path(f"{path}-{log}").exists() for log in ("wal", "journal")):
            raise
        return connect("immutable=1")


def connect_to_write(path: Path) -> sqlite3.Connection:
    # Each batch size is another statement, and a cached one holds on to its last rows.
    db = sqlite3.connect(path, timeout=LOCK_WAIT, check_same_thread=False, cached_statements=32)
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            # A killed process loses no committed record under these settings; a power cut may lose the last.
            db.executescript(
                "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            )
            return db
        except sqlite3.Error as error:  # SQLite does not wait when two processes switch the mode at once
            if not is_busy(error) or time.monotonic() > deadline:
                db.close()
                raise
            time.sleep(0.01)


def close_after_writing(db: sqlite3.Connection) -> None:
    # Back to one file. A viewer's read is soon over; another writer, or a long read, prevents only that.
    for _ in range(25):
        try:
            db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
            break
        except sqlite3.Error as error:
            if not is_busy(error):
                break
            time.sleep(0.01)
    db.close()


def stored_version(db: sqlite3.Connection, path: Path) -> int:
    """0 for a journal whose writer has yet to write anything."""
    owner, version = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
    )
    if not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
        return 0
    if owner != APPLICATION_ID:
        raise JournalError(f"{path}: this is not an evalnest journal")
    if version > VERSION:
        raise JournalError(
            f"{path}: the journal has format version {version}, and this evalnest reads up to "
            f"version {VERSION}; upgrade evalnest"
        )
    return int(version)


def create_tables(db: sqlite3.Connection) -> None:
    for statement in SCHEMA.split(";"):  # a script would end the transaction
        db.execute(statement)


def create(path: Path) -> bool:
    """Make an empty file that only its owner can read. Returns False if it was already there."""
    try:
        path.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def is_busy(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class FileLock:
    """Held until it is released or the process dies. SQLite locks on every platform."""

    def __init__(self, path: Path, held: sqlite3.Connection) -> None:
        self._path, self._held = path, held

    @classmethod
    def take(cls, path: Path) -> "FileLock | None":
        """None if someone else holds it."""
        create(path)
        held = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            held.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
        except sqlite3.Error as error:
            held.close()
            if is_busy(error):
                return None
            raise
        return cls(path, held)

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._held.close()


def lock_folder(journal: Path) -> FileLock:
    """Keep out other batches, and any writer of version 1."""
    if (lock := FileLock.take(journal.with_suffix(".lock"))) is None:
        raise JournalError(f"{journal}: locked by another run; give each its own folder")
    return lock

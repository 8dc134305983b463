"""Reading a journal, also while another process writes it. Nothing here changes the file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from itertools import groupby
from os import PathLike
from typing import NamedTuple

from evalnest.journal.format import (
    APPLICATION_ID,
    GENESIS,
    LOCK_WAIT,
    VERSION,
    Chain,
    Manifest,
    Record,
    journal_file,
    link,
    naming,
)
from evalnest.model import Item, JournalError, Outcome, codec
from evalnest.model.results import Key


class StoredItem(NamedTuple):
    key: Key
    item: Item
    outcomes: dict[str, Outcome | None]
    """The latest outcome from each of the item's sources, or None where there is none yet."""


class BrokenChain(JournalError):
    """A record was changed, removed or reordered."""


class JournalReader:
    """A journal as it stood when this object was made. Raises `JournalError` if it cannot be read."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.path = journal_file(folder)
        if not self.path.is_file():
            raise JournalError(f"{folder}: there is no journal here; give the folder of a recorded run")
        with self._connect() as db:
            (owner,), (version,) = (
                db.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
            )
            self.blank = not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]
            """True for a journal whose writer was killed before it had written anything."""
            if not self.blank and owner != APPLICATION_ID:
                raise JournalError(f"{self.path}: this is not an evalnest journal")
            if version > VERSION:
                raise JournalError(
                    f"{self.path}: the journal has format version {version}, and this evalnest reads up to "
                    f"version {VERSION}; upgrade evalnest"
                )
            self.chain = Chain(0, GENESIS, 0, GENESIS) if self.blank else self._chain(db)

    def manifest(self) -> Manifest:
        if not self.chain.last:
            raise JournalError(f"{self.path}: the journal is empty: its run recorded nothing")
        query = "SELECT body FROM records WHERE position IS NULL AND number <= ? ORDER BY number DESC"
        with self._connect() as db:
            row = db.execute(query, [self.chain.last]).fetchone()
        if row is None:
            raise JournalError(f"{self.path}: the journal is damaged: its run record is missing")
        return codec.from_json(row[0], Manifest)

    def items(self) -> Iterator[StoredItem]:
        """Every item, in input order, one at a time."""
        query = """
            SELECT kind, position, turn, sources, body FROM records
            WHERE position IS NOT NULL AND number <= ? ORDER BY position, turn, number
        """
        # Code checks give most items the very same outcome, which is then read and held once.
        read_outcome = lru_cache(256)(partial(codec.from_json, kind=Outcome))
        with self._connect() as db:
            for key, rows in groupby(db.execute(query, [self.chain.last]), lambda row: row[1:3]):
                records = list(map(Record._make, rows))
                # A resume may record an item anew. With none, retention took it and left a late outcome.
                if starts := [index for index, record in enumerate(records) if record.kind == "item"]:
                    first, *rest = records[starts[-1] :]
                    outcomes: dict[str, Outcome | None] = dict.fromkeys(
                        filter(None, first.sources.split(":"))
                    )
                    outcomes |= {record.sources: read_outcome(record.body) for record in rest}
                    yield StoredItem(key, codec.from_json(first.body, Item), outcomes)

    def verify(self, head: str | None = None) -> Chain:
        """Recompute the hash chain, and raise `BrokenChain` naming the first record that does not fit.

        `head` is a hash kept elsewhere, which the chain must end in.
        """
        chain = self.chain
        if not self.blank:
            with self._connect() as db:
                chain = self._chain(db)
                self._follow(db, chain)
                problem = db.execute("PRAGMA integrity_check(1)").fetchone()[0]
            if problem != "ok":
                raise self._broken(problem.replace("\n", " "))
        if chain.pruned and not self.manifest().service:
            raise self._broken("record 1 was removed")
        if head is not None and head.strip().lower() != chain.head:
            raise self._broken(
                f"its head is {chain.head}, not {head}: it was rewritten, cut short or added to"
            )
        return chain

    def _follow(self, db: sqlite3.Connection, chain: Chain) -> None:
        number, previous = chain.pruned, chain.anchor
        for found, *columns, digest in db.execute("SELECT * FROM records ORDER BY number"):
            number, record = number + 1, Record(*columns)
            if found != number:
                raise self._broken(f"record {number} was removed or moved")
            if link(previous, number, record) != digest:
                raise self._broken(f"record {number} ({_describe(record)}) was changed or moved")
            previous = digest
        if number < chain.last:
            raise self._broken(f"record {number + 1} was removed")
        if (number, previous) != (chain.last, chain.head):
            raise self._broken(f"record {min(number, chain.last + 1)} was changed or added")

    def _chain(self, db: sqlite3.Connection) -> Chain:
        row = db.execute("SELECT * FROM chain").fetchone()
        if row is None:
            raise self._broken("the chain's head was removed")
        return Chain(*row)

    def _broken(self, what: str) -> BrokenChain:
        return BrokenChain(f"{self.path}: the journal is damaged: {what}")

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.absolute().as_uri()}?mode=ro"
        with (
            naming(self.path, "the journal is damaged, locked or unreadable"),
            closing(sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT, check_same_thread=False)) as db,
        ):
            db.execute("BEGIN")  # one view of the file, whatever a writer adds meanwhile
            yield db


def _describe(record: Record) -> str:
    if record.position is None:
        return "the run's description"
    what = "item" if record.kind == "item" else f"the outcome of source {record.sources!r} for item"
    return f"{what} at position {record.position}"

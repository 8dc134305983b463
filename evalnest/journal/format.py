"""The journal's stored form: hash-chained records, and an index that is derived from them."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from attrs import field, frozen

from evalnest.model import JournalError, RunInfo, SourceResult

VERSION = 2
APPLICATION_ID = int.from_bytes(b"evnj")
FILE_NAME = "journal.sqlite"
GENESIS = "0" * 64
LOCK_WAIT = 5.0
ROWS_PER_STATEMENT = (256, 64, 16)
"""Each number of rows is another statement, and compiling one takes several times as long as running it."""
UNCLEAN_END = "a service did not end cleanly, so records may be missing"
"""A `Loss.what`. A report groups losses by that text."""

FINISHED, RETRY, STOPPED, PENDING = range(4)
"""An item's `state`: whole, worth a resume's second try, cut off by a shutdown, or still owed an outcome."""

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE records (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, position INTEGER, turn INTEGER, sources TEXT NOT NULL,
    time REAL, salt TEXT NOT NULL, hash TEXT NOT NULL, body TEXT
);
CREATE INDEX records_by_item ON records (position, turn);
CREATE TABLE chain (
    pruned INTEGER NOT NULL, anchor TEXT NOT NULL, last INTEGER NOT NULL, head TEXT NOT NULL,
    revision INTEGER NOT NULL, horizon REAL
);
INSERT INTO chain VALUES (0, '{GENESIS}', 0, '{GENESIS}', 0, NULL);
CREATE TABLE items (
    number INTEGER PRIMARY KEY, position INTEGER, turn INTEGER, id TEXT, "case" TEXT, time REAL,
    latency REAL, cost REAL, facets TEXT, owner INTEGER,
    block INTEGER, state INTEGER, verdict TEXT, verdicts TEXT, scores TEXT, failures TEXT
);
CREATE INDEX items_by_position ON items (position, turn);
CREATE INDEX items_by_id ON items (id);
CREATE INDEX items_by_time ON items (time);
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, owner INTEGER, version INTEGER, first REAL, last REAL,
    digest TEXT, body TEXT
);
CREATE TABLE writers (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, seen REAL NOT NULL)
"""


class Record(NamedTuple):
    """By `kind`, the body is a `Manifest` (`run`), an `Item`, an `Outcome`, a `Loss` or an `Erasure`."""

    kind: str
    position: int | None
    turn: int | None
    sources: str
    """All of an item's, joined by colons, or an outcome's one. A service adds a colon and its version."""
    body: Any
    time: float | None = None


class Chain(NamedTuple):
    pruned: int = 0
    """The number of the last record that retention removed; `anchor` is its hash."""
    anchor: str = GENESIS
    last: int = 0
    head: str = GENESIS
    revision: int = 0
    """Counts manifests and erasures, after which a writer cannot trust what it remembers."""
    horizon: float | None = None
    """The time of the newest item that retention removed."""


@frozen(kw_only=True)
class Manifest:
    """What a run was. It is written at each start and end, and the last one of a run holds."""

    info: RunInfo
    sources: Mapping[str, SourceResult]
    inputs: Mapping[str, str] = field(factory=dict)
    """What decides the items, such as the inputs' digest and the repetitions."""
    gate: Any = None
    service: bool = False


@frozen
class Loss:
    """Something that a service was given between two times is not in the journal."""

    since: float
    until: float
    what: str
    count: int | None = None

    def joined(self, other: "Loss | None") -> "Loss":
        if other is None:
            return self
        since, until = min(self.since, other.since), max(self.until, other.until)
        return Loss(since, until, self.what, (self.count or 0) + (other.count or 0))


@frozen
class Erasure:
    items: int
    records: tuple[int, ...]
    """The numbers of the records whose bodies were removed."""


class BrokenChain(JournalError):
    """A record was changed, removed or reordered."""


def run_record(manifest: Manifest) -> Record:
    return Record("run", None, None, "", manifest)


def source_version(source: SourceResult) -> str:
    """Eight hex digits that change with the source's metrics, and with whether it is required."""
    described = ascii(sorted(source.metrics.items())) + ("" if source.required else " optional")
    return hashlib.sha256(described.encode()).hexdigest()[:8]


def journal_file(folder: str | PathLike[str]) -> Path:
    path = Path(folder)
    return path if path.name == FILE_NAME else path / FILE_NAME


def storable(text: str) -> str:
    """SQLite takes no lone surrogate."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def execute_rows(
    db: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]], last: str = "?"
) -> None:
    """Run `statement` with many rows in place of its `{}`. `executemany` would give up the GIL for each.

    `last` is the expression for each row's last value.
    """
    done = 0
    while left := len(rows) - done:
        part = rows[done : done + next((size for size in ROWS_PER_STATEMENT if size <= left), left)]
        done += len(part)
        marks = ",".join([f"({'?,' * (len(part[0]) - 1)}{last})"] * len(part))
        db.execute(statement.format(marks), list(chain.from_iterable(part)))


@contextmanager
def naming(path: Path, failure: str) -> Iterator[None]:
    """Turn storage errors into a `JournalError` that names the file."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise JournalError(f"{path}: {failure}: {error}") from error

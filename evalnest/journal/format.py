"""The journal's stored form: one append-only table of hash-chained records. Frozen per `VERSION`."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from attrs import field, frozen

from evalnest.model import JournalError, RunInfo, SourceResult

VERSION = 1
APPLICATION_ID = int.from_bytes(b"evnj")
FILE_NAME = "journal.sqlite"
GENESIS = "0" * 64
LOCK_WAIT = 5.0

SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE records (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    position INTEGER,
    turn INTEGER,
    sources TEXT NOT NULL,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE INDEX by_item ON records (position, turn);
CREATE TABLE chain (pruned INTEGER NOT NULL, anchor TEXT NOT NULL, last INTEGER NOT NULL, head TEXT NOT NULL);
INSERT INTO chain VALUES (0, '{GENESIS}', 0, '{GENESIS}');
COMMIT;
"""


class Record(NamedTuple):
    """A `run` record holds a `Manifest`, an `item` record an `Item`, and an `outcome` record an `Outcome`."""

    kind: str
    position: int | None
    turn: int | None
    sources: str
    """An outcome's source, or all of an item's, joined by colons."""
    body: Any


class Chain(NamedTuple):
    pruned: int
    """The number of the last record that retention removed; `anchor` is its hash."""
    anchor: str
    last: int
    head: str


@frozen(kw_only=True)
class Manifest:
    """What a run was. It is written at each start and end, and the last one holds."""

    info: RunInfo
    sources: Mapping[str, SourceResult]
    inputs: Mapping[str, str] = field(factory=dict)
    """What decides the items, such as the inputs' digest and the repetitions."""
    gate: Any = None
    service: bool = False


def link(previous: str, number: int, record: Record) -> str:
    """The hash of a record whose body is JSON text."""
    text = "\n".join(map(str, (previous, number, *record))).encode(errors="backslashreplace")
    digest = hashlib.sha256()
    # A longer piece would release the GIL, and winning it back from a busy host costs 5 ms each time.
    for start in range(0, len(text), 2047):
        digest.update(text[start : start + 2047])
    return digest.hexdigest()


def journal_file(folder: str | PathLike[str]) -> Path:
    path = Path(folder)
    return path if path.name == FILE_NAME else path / FILE_NAME


@contextmanager
def naming(path: Path, failure: str) -> Iterator[None]:
    """Turn storage errors into a `JournalError` that names the file."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise JournalError(f"{path}: {failure}: {error}") from error

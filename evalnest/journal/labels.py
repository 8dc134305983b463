"""Labels and end users' ratings. They are kept beside a run, and change neither its scores nor its chain."""

import sqlite3
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing, contextmanager
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from attrs import astuple, frozen

from evalnest.journal.files import connect_to_read
from evalnest.journal.format import LOCK_WAIT, Erasure, journal_file, naming, storable
from evalnest.model import JournalError, UsageError, codec, fields

FILE_NAME = "labels.sqlite"
MAX_TEXT = 100_000
RANDOM_QUEUE = "queue"
"""The origin of labels given to a random sample, which alone can correct a rate."""
END_USER = "user"

_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS labels (
    item TEXT NOT NULL, value REAL NOT NULL, metric TEXT NOT NULL, note TEXT NOT NULL,
    origin TEXT NOT NULL, author TEXT NOT NULL, time REAL NOT NULL,
    UNIQUE (item, metric, origin, author)
);
"""


@frozen
class Label:
    """A person's rating of a stored item, or of one of its metrics."""

    item: str
    """The item's id."""
    value: float
    """From 0, bad, to 1, good."""
    metric: str | None
    """A metric's name or its `source:metric` key. None is the item as a whole."""
    note: str
    origin: str
    """Where it came from: `api`, `user` for an end user, `viewer`, or `queue` for a random sample."""
    author: str | None
    time: float
    """In seconds since the epoch."""

    @property
    def good(self) -> bool:
        return self.value >= 0.5


def add_label(
    folder: str | PathLike[str],
    item: str | int,
    value: bool | float,
    *,
    metric: str | None = None,
    note: str = "",
    origin: str = "api",
    author: str | None = None,
) -> Label:
    """Label the item with that id as good (True), bad (False) or in between, from any thread or process.

    It replaces the label with the same item, metric, origin and author, and blocks while it writes. Raises
    `UsageError` for a bad value, and `JournalError` if the folder holds no run or cannot be written.
    """
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise UsageError(f"a label must be True, False or a number from 0 to 1, not {value!r:.80}")
    label = Label(
        _text("item", fields.label("item", item)),
        float(value),
        None if metric is None else _text("metric", metric),
        _text("note", note),
        _text("origin", origin),
        None if author is None else _text("author", author),
        time.time(),
    )
    with _writing(folder) as db:
        row = ["" if each is None else each for each in astuple(label)]
        db.execute("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return label


def remove_label(
    folder: str | PathLike[str],
    item: str | int,
    *,
    metric: str | None = None,
    origin: str = "api",
    author: str | None = None,
) -> bool:
    """Take a label back. Returns whether there was one."""
    key = [storable(str(each)) for each in (item, metric or "", origin, author or "")]
    with _writing(folder) as db:
        query = "DELETE FROM labels WHERE (item, metric, origin, author) = (?, ?, ?, ?)"
        return db.execute(query, key).rowcount > 0


def load_labels(folder: str | PathLike[str], item: str | int | None = None) -> list[Label]:
    """A run's labels, or one item's, oldest first. Where two disagree, the later one holds."""
    where, values = ("", []) if item is None else ("WHERE item = ?", [storable(str(item))])
    rows = _read(folder, f"SELECT * FROM labels {where} ORDER BY rowid", values)
    return [
        Label(id, value, metric or None, note, origin, author or None, when)
        for id, value, metric, note, origin, author, when in rows
    ]


def labels_revision(folder: str | PathLike[str]) -> Hashable:
    """A value that changes whenever the labels do."""
    return tuple(_read(folder, "SELECT count(*), max(time), total(time) FROM labels", []))


def erase_labels(folder: str | PathLike[str], stand_ins: Mapping[str, str]) -> None:
    """Remove the labels of the items with those ids from the file's bytes.

    The value of a random label stays, under the id of the item's stand-in. Without it, erasing the bad
    items would raise the corrected rate.
    """
    if not _file(folder).exists():
        return
    ids = [(storable(id), stand_in) for id, stand_in in stand_ins.items()]
    with _writing(folder) as db:
        keep = "UPDATE OR REPLACE labels SET item = ?, note = '' WHERE (item, origin) = (?, ?)"
        db.executemany(keep, [(stand_in, id, RANDOM_QUEUE) for id, stand_in in ids])
        db.executemany("DELETE FROM labels WHERE item = ?", [[id] for id, _ in ids])
        db.commit()
        db.execute("VACUUM")


def erased_since(folder: str | PathLike[str], moment: float) -> int:
    """How many items were erased after `moment`, and so could still be labelled then."""
    query = "SELECT body FROM records WHERE position IS NULL AND kind = 'erasure' AND time > ?"
    with (
        naming(path := journal_file(folder), "the journal is damaged, locked or unreadable"),
        closing(connect_to_read(path)) as db,
    ):
        return sum(codec.from_json(body, Erasure).items for (body,) in db.execute(query, [moment]))


def _text(name: str, given: object) -> str:
    if len(text := fields.instance(f"a label's {name}", str, given)) > MAX_TEXT:
        raise UsageError(f"a label's {name} is over the limit of {MAX_TEXT:,} characters")
    return storable(text)


def _file(folder: str | PathLike[str]) -> Path:
    if not (journal := journal_file(folder)).is_file():
        raise JournalError(f"{folder}: there is no journal here; give the folder of a recorded run")
    return journal.with_name(FILE_NAME)


def _read(folder: str | PathLike[str], query: str, values: list[str]) -> list[Any]:
    if not (path := _file(folder)).exists():
        return []
    with (
        naming(path, "the labels are damaged, locked or unreadable"),
        closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=LOCK_WAIT)) as db,
    ):
        (tables,) = db.execute("SELECT count(*) FROM sqlite_schema").fetchone()
        return db.execute(query, values).fetchall() if tables else []


@contextmanager
def _writing(folder: str | PathLike[str]) -> Iterator[sqlite3.Connection]:
    with naming(path := _file(folder), "cannot write the labels"):
        if not path.exists():  # closing a file that is in use would drop this process's locks on it
            path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT)) as db, db:
            db.executescript(_SCHEMA)
            yield db

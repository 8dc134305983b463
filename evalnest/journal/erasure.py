"""Erasing items from a journal. Their verdicts and values stay, so that erasing never changes a rate."""

import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from evalnest.journal.bodies import ERASED
from evalnest.journal.chain import remove_bodies
from evalnest.journal.echoes import echo_positions, failures_of, without_echoes
from evalnest.journal.files import failing_as
from evalnest.journal.format import LOCK_WAIT, Erasure, Record
from evalnest.journal.labels import erase_labels
from evalnest.journal.reader import JournalReader
from evalnest.journal.stand_ins import GroupNames, stand_in, stand_in_id
from evalnest.journal.store import Store
from evalnest.journal.writer import JournalFile
from evalnest.model import Item, JournalError

_AT = "position IN (SELECT value FROM json_each(?))"


def erase_items(reader: JournalReader, where: Callable[[Item], object]) -> int:
    """Erase the matching items, with their conversations' other turns, and count them. `compact` follows."""
    positions, names = set(), GroupNames()
    for position, item in reader.history():
        names.add(position, item)
        if item.unreadable != ERASED and where(item):
            positions.add(position)
    if not positions and not reader.erased():
        return 0
    positions |= names.erase(positions)
    with closing(JournalFile(reader.path)) as journal:
        with journal.transaction() as store:
            erased = _replace(store, sorted(positions), names, reader.path) if positions else 0
        while journal.untidy:
            journal.tidy()
    return erased


def _replace(store: Store, positions: list[int], names: GroupNames, path: Path) -> int:
    db, values = store.db, [json.dumps(positions)]
    found = list(store.contents.items(f"i.{_AT}", values))
    fresh = [each for each in found if each.item.unreadable != ERASED]
    # First, while their ids are still known.
    erase_labels(path, {str(each.item.id): stand_in_id(each) for each in fresh})
    failures = failures_of(fresh)
    echoing = sorted(echo_positions(db, failures) - {*positions})
    touched = [json.dumps([*positions, *echoing])]
    # An outcome may have outlived its item under retention, and then no one can tell whose it is.
    query = f"""
        SELECT number FROM records WHERE body IS NOT NULL
        AND ({_AT} OR (position IS NOT NULL AND position NOT IN (SELECT position FROM items)))
    """
    numbers = tuple(number for (number,) in db.execute(query, touched))
    owners = db.execute(f"SELECT owner, position FROM items WHERE {_AT}", touched).fetchall()
    records = [record for stored in found for record in stand_in(stored, names)]
    for stored in list(store.contents.items(f"i.{_AT}", [json.dumps(echoing)])):
        records += without_echoes(stored, failures)
    store.append([*records, Record("erasure", None, None, "", Erasure(len(fresh), numbers), time.time())])
    db.executemany("UPDATE items SET owner = ? WHERE position = ?", owners)
    remove_bodies(db, numbers)
    return len(fresh)


def compact(path: Path) -> None:
    """Old bytes linger in free pages, and in the write-ahead log until no reader needs them."""
    with closing(JournalFile(path)) as journal:
        with journal.transaction() as store:
            db = store.db
        _vacuum(db, path)


def _vacuum(db: sqlite3.Connection, path: Path) -> None:
    with failing_as(path, "the items are erased, but their old bytes are not; erase again"):
        db.execute("VACUUM")
        deadline = time.monotonic() + 6 * LOCK_WAIT
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise JournalError(
                    f"{path}: the items are erased, but a reader still holds their old bytes; "
                    "close it and erase again"
                )
            time.sleep(0.05)

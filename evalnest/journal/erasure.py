"""Erasing items from a journal. Their verdicts and values stay, so that erasing never changes a figure."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from evalnest.journal.bodies import ERASED, without_text
from evalnest.journal.chain import remove_bodies
from evalnest.journal.contents import StoredItem
from evalnest.journal.files import failing_as
from evalnest.journal.format import LOCK_WAIT, Erasure, Record
from evalnest.journal.labels import erase_labels
from evalnest.journal.reader import JournalReader
from evalnest.journal.store import Store
from evalnest.journal.writer import JournalFile
from evalnest.model import Item, JournalError

_AT = "position IN (SELECT value FROM json_each(?))"


def erase_items(reader: JournalReader, where: Callable[[Item], object]) -> int:
    """Erase the items that match, with the other turns of their conversations, and count them."""
    positions = {position for position, item in reader.history() if item.unreadable != ERASED and where(item)}
    if not positions and not reader.erased():
        return 0
    with closing(JournalFile(reader.path)) as journal:
        with journal.transaction() as store:
            erased = _replace(store, sorted(positions), reader.path) if positions else 0
        while journal.untidy:
            journal.tidy()
        _compact(store, reader.path)
    return erased


def _replace(store: Store, positions: list[int], path: Path) -> int:
    db, values = store.db, [json.dumps(positions)]
    found = list(store.contents.items(f"i.{_AT}", values))
    # First, while their ids are still known.
    erase_labels(path, {str(each.item.id): _stand_in_id(each) for each in found})
    # An outcome may have outlived its item under retention, and then no one can tell whose it is.
    query = f"""
        SELECT number FROM records WHERE body IS NOT NULL
        AND ({_AT} OR (position IS NOT NULL AND position NOT IN (SELECT position FROM items)))
    """
    numbers = tuple(number for (number,) in db.execute(query, values))
    owners = db.execute(f"SELECT owner, position FROM items WHERE {_AT}", values).fetchall()
    cases: dict[str, str] = {}
    records = [record for stored in found for record in _stand_in(stored, cases)]
    store.append([*records, Record("erasure", None, None, "", Erasure(len(found), numbers), time.time())])
    db.executemany("UPDATE items SET owner = ? WHERE position = ?", owners)
    remove_bodies(db, numbers)
    return len(found)


def _stand_in_id(stored: StoredItem) -> str:
    position, turn = stored.key
    return f"erased-{position + 1}" + (f"/turn-{turn + 1}" if turn else "")


def _stand_in(stored: StoredItem, cases: dict[str, str]) -> Iterator[Record]:
    item, (position, turn) = stored.item, stored.key
    id = _stand_in_id(stored)
    failed = item.error is not None or (item.workflow is not None and item.workflow.fault is not None)
    bare = Item(
        id=id,
        case=None if item.case is None else cases.setdefault(item.case, id),
        repetition=item.repetition,
        error=ERASED if failed else None,
        unreadable=ERASED,
    )
    yield Record("item", position, turn, ":".join(stored.outcomes), bare, stored.time)
    for source, outcome in stored.outcomes.items():
        if outcome is not None:
            version = (stored.versions or {}).get(source)
            name = f"{source}:{version}" if version else source
            yield Record("outcome", position, turn, name, without_text(outcome), stored.time)


def _compact(store: Store, path: Path) -> None:
    """Old bytes linger in free pages, and in the write-ahead log until no reader needs them."""
    with failing_as(path, "the items are erased, but their old bytes are not; erase again"):
        store.db.execute("VACUUM")
        deadline = time.monotonic() + 6 * LOCK_WAIT
        while store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise JournalError(
                    f"{path}: the items are erased, but a reader still holds their old bytes; "
                    "close it and erase again"
                )
            time.sleep(0.05)

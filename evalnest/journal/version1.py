"""Version 1: one table of records whose hashes cover their bodies. It is read by converting it."""

import sqlite3
import time
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache, partial
from itertools import islice

from evalnest.journal.chain import changed, check_end, read_chain, sha256
from evalnest.journal.files import create_tables
from evalnest.journal.format import UNCLEAN_END, BrokenChain, Chain, Loss, Manifest, Record, source_version
from evalnest.journal.store import Store
from evalnest.model import Item, Outcome, codec


def check_version_1(db: sqlite3.Connection, kept_head: str | None = None) -> Chain:
    chain = read_chain(db)
    number, previous = chain.pruned, chain.anchor
    for found, *columns, stored in db.execute("SELECT * FROM records ORDER BY number"):
        number += 1
        if found != number:
            raise BrokenChain(f"record {number} was removed or moved")
        linked = "\n".join(map(str, (previous, number, *columns)))
        if (previous := sha256(linked.encode())) != stored:
            raise changed(number, columns[0], columns[1], columns[3])
    check_end(chain, number, previous, kept_head)
    return chain


def converted(old: sqlite3.Connection) -> sqlite3.Connection:
    """A temporary copy in the present version, under the original's audit hash."""
    new = sqlite3.connect("", check_same_thread=False)
    with new:
        chain = check_version_1(old)
        _copy(old.execute("SELECT * FROM records ORDER BY number"), chain, new)
        new.execute("UPDATE chain SET head = ?", [chain.head])
    return new


def migrate(db: sqlite3.Connection) -> None:
    """Inside a write transaction. The old chain is checked first, so that the new one hides no damage."""
    chain = check_version_1(db)
    db.execute("ALTER TABLE records RENAME TO old_records")
    db.execute("DROP TABLE chain")
    _copy(db.execute("SELECT * FROM old_records ORDER BY number"), chain, db)
    db.execute("DROP TABLE old_records")


def _copy(rows: sqlite3.Cursor, chain: Chain, db: sqlite3.Connection) -> None:
    create_tables(db)
    db.execute("UPDATE chain SET horizon = ?", [0.0 if chain.pruned else None])
    store, records = Store(db), _records(rows)
    while batch := list(islice(records, 1000)):
        store.append(batch)
    while store.untidy:
        store.tidy()
    store.end_block()


def _records(rows: sqlite3.Cursor) -> Iterator[Record]:
    read_outcome = lru_cache(256)(partial(codec.from_json, kind=Outcome))
    last: Manifest | None = None
    versions: dict[str, str] = {}
    for _, kind, position, turn, sources, body, _ in rows:
        if kind == "item":
            yield Record(kind, position, turn, sources, codec.from_json(body, Item))
        elif kind == "outcome":
            yield Record(kind, position, turn, sources + versions.get(sources, ""), read_outcome(body))
        else:
            manifest = codec.from_json(body, Manifest)
            if last is not None and last.info.id != manifest.info.id:
                yield from _loss(last, _started(manifest))
            if (last := manifest).service:
                versions |= {name: f":{source_version(each)}" for name, each in manifest.sources.items()}
            yield Record(kind, None, None, "", manifest)
    if last is not None:
        yield from _loss(last, time.time())


def _loss(manifest: Manifest, until: float) -> Iterator[Record]:
    if manifest.service and not manifest.info.complete:
        loss = Loss(_started(manifest), until, UNCLEAN_END)
        yield Record("loss", None, None, "", loss)


def _started(manifest: Manifest) -> float:
    return datetime.fromisoformat(manifest.info.started).timestamp() if manifest.info.started else 0.0

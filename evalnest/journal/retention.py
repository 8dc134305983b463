"""Dropping a service's oldest items. The chain then starts at the oldest record that is left."""

from typing import Any

from evalnest.journal.format import Loss, Manifest, Record
from evalnest.journal.store import Store
from evalnest.model import codec


def prune(store: Store, limit: int) -> None:
    """A tenth of slack makes removals rare."""
    db = store.db
    (count,) = db.execute("SELECT count(*) FROM items").fetchone()
    if count <= limit * 1.1:
        return
    query = "SELECT number - 1 FROM items ORDER BY number LIMIT 1 OFFSET ?"
    (through,) = db.execute(query, [count - limit]).fetchone()
    (horizon,) = db.execute("SELECT max(+time) FROM items WHERE number <= ?", [through]).fetchone()
    horizon = max(horizon or 0.0, store.chain.horizon or 0.0)
    kept = _still_needed(store, through, horizon)
    (anchor,) = db.execute("SELECT hash FROM records WHERE number = ?", [through]).fetchone()
    # The rest of a block that is cut in two is soon dropped too, so it is not worth a new summary.
    db.execute("DELETE FROM blocks WHERE id IN (SELECT block FROM items WHERE number <= ?)", [through])
    db.execute("DELETE FROM items WHERE number <= ?", [through])
    db.execute("DELETE FROM records WHERE number <= ?", [through])
    db.execute("UPDATE chain SET pruned = ?, anchor = ?, horizon = ?", [through, anchor, horizon])
    store.restate(kept)


def _still_needed(store: Store, through: int, horizon: float) -> list[Record]:
    """The losses that reach past the horizon, and the manifests of the runs that have not ended before it."""
    running = {run for (run,) in store.db.execute("SELECT run FROM writers")}
    query = "SELECT number, kind, body, time FROM records WHERE position IS NULL AND kind != 'erasure'"
    dropped = []
    for number, kind, body, time in store.db.execute(query).fetchall():
        value: Any = codec.from_json(body, Manifest if kind == "run" else Loss)
        if number <= through:
            dropped.append(Record(kind, None, None, "", value, time))
        elif kind == "run" and (time or 0) > horizon:
            running.add(value.info.id)
    return [
        each
        for each in dropped
        if (each.body.info.id in running if each.kind == "run" else each.body.until > horizon)
    ]

"""Adding records to an open database, and keeping its index in step."""

import json
import sqlite3
from collections.abc import Sequence

from evalnest.journal.bodies import ERASED, item_body, outcome_body, part_body, without_text
from evalnest.journal.chain import EncodedRecord, extend_chain, read_chain, sha256
from evalnest.journal.contents import Contents, StoredItem
from evalnest.journal.format import Record
from evalnest.journal.index import BLOCK_SIZE, UNCOUNTED, Index
from evalnest.model import Outcome, codec
from evalnest.model.results import Key
from evalnest.stats.tally import TALLY_VERSION

MAX_REMEMBERED = 20_000


class Store:
    """Call it inside a write transaction, and drop it if that fails. Others may write between calls."""

    def __init__(self, db: sqlite3.Connection, owner: int = 0) -> None:
        self.db, self.chain, self.contents = db, read_chain(db), Contents(db)
        self.untidy = True
        """Whether some items may be in no block."""
        self._index = Index(db, owner)
        self._unsettled: dict[Key, StoredItem] = {}
        self._texts: dict[int, tuple[Outcome, tuple[Outcome, bytes]]] = {}
        self._tidied = 0
        db.execute(
            "DELETE FROM blocks WHERE version != ? OR (owner = ? AND body IS NULL)", [TALLY_VERSION, owner]
        )

    def append(self, records: Sequence[Record]) -> None:
        self._catch_up()
        sources, revision = self.contents.sources, self.chain.revision
        wholes = {each.position: each for each in records if each.turn and each.kind == "item"}
        encoded: list[EncodedRecord] = []
        touched: dict[Key, StoredItem] = {}
        last = self.chain.last
        for kind, position, turn, names, body, time in records:
            if position is None or turn is None:
                revision += kind != "loss"
                if kind == "run" and sources.add(body):
                    self.uncount("1")
                text = codec.to_utf8(body)
            elif kind == "item":
                whole, part = wholes.get(position), None
                if whole is not None and whole.turn is not None and turn < whole.turn:
                    part = part_body(body, whole.body, whole.turn)
                item, text = item_body(body) if part is None else (body, part)
                key, owed = (position, turn), dict.fromkeys(names.split(":") if names else ())
                touched[key] = StoredItem(key, item, owed, time, last + len(encoded) + 1, {})
            else:
                key = position, turn
                if (stored := touched.get(key) or self._stored(key)) is None:
                    continue  # retention took its item, or that was lost
                touched[key] = stored
                outcome = without_text(body, item=stored.item) if stored.item.unreadable == ERASED else body
                source, _, version = names.partition(":")
                stored.outcomes[source], text = self._outcome_body(outcome)
                if stored.versions is not None:
                    stored.versions[source] = version
            encoded.append((kind, position, turn, names, text, time))
        self.chain = extend_chain(self.db, self.chain._replace(revision=revision), encoded)
        self._update_index(touched, last)

    def restate(self, records: Sequence[Record]) -> None:
        """Append manifests and losses again, as they were. They change no result."""
        self._catch_up()
        encoded = [each._replace(body=codec.to_utf8(each.body)) for each in records]
        self.chain = extend_chain(self.db, self.chain, encoded)

    def tidy(self) -> None:
        """Index and count afresh some of the items that are in no block."""
        self._catch_up()
        query = (
            f"SELECT number FROM items i WHERE number > ? AND {UNCOUNTED} ORDER BY number LIMIT {BLOCK_SIZE}"
        )
        numbers = [number for (number,) in self.db.execute(query, [self._tidied]).fetchall()]
        self._index.write((), self.contents.numbered(numbers), self.contents.sources)
        self.untidy, self._tidied = len(numbers) == BLOCK_SIZE, max(numbers, default=0)

    def uncount_damaged(self) -> None:
        """Drop the blocks that do not fit their digests."""
        rows = self.db.execute("SELECT id, digest, body FROM blocks WHERE body IS NOT NULL")
        damaged = [id for id, digest, body in rows if sha256(str(body).encode()) != digest]
        self.uncount("id IN (SELECT value FROM json_each(?))", [json.dumps(damaged)])

    def end_block(self) -> None:
        self._index.end_block()

    def uncount(self, where: str, values: Sequence[object] = ()) -> None:
        """Drop the blocks that match, so that their items are counted afresh."""
        if self.db.execute(f"DELETE FROM blocks WHERE {where}", values).rowcount:
            self.untidy, self._tidied = True, 0

    def _catch_up(self) -> None:
        chain = read_chain(self.db)
        if chain.revision != self.chain.revision:
            self.contents, self._unsettled = Contents(self.db), {}
        self.chain = chain

    def _stored(self, key: Key) -> StoredItem | None:
        if (stored := self._unsettled.pop(key, None)) is not None:
            return stored if stored.number > self.chain.pruned else None
        self.uncount("id IN (SELECT block FROM items WHERE (position, turn) = (?, ?))", key)
        return next(iter(list(self.contents.items("(i.position, i.turn) = (?, ?)", key))), None)

    def _outcome_body(self, outcome: Outcome) -> tuple[Outcome, bytes]:
        """Code checks give most items the very same outcome."""
        if (known := self._texts.get(id(outcome))) is None:
            if len(self._texts) == 256:
                self._texts.clear()
            known = self._texts[id(outcome)] = outcome, outcome_body(outcome)
        return known[1]

    def _update_index(self, touched: dict[Key, StoredItem], last: int) -> None:
        added = [each for each in touched.values() if each.number > last]
        changed = [each for each in touched.values() if each.number <= last]
        if positions := [each.key[0] for each in added if not each.key[1]]:
            # A later item replaces all the turns of the earlier one.
            replaced, values = (
                "items WHERE position IN (SELECT value FROM json_each(?))",
                [json.dumps(positions)],
            )
            if self.db.execute(f"SELECT 1 FROM {replaced}", values).fetchone():
                self.uncount(f"id IN (SELECT block FROM {replaced})", values)
                self.db.execute(f"DELETE FROM {replaced}", values)
        self._index.write(added, changed, self.contents.sources)
        if len(self._unsettled) > MAX_REMEMBERED:
            self._unsettled.clear()
        for key, stored in touched.items():
            if all(stored.outcomes.values()):
                self._unsettled.pop(key, None)
            else:
                self._unsettled[key] = stored

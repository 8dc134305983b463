"""Reading a journal, also while other processes write it. Nothing here changes the file."""

import json
import sqlite3
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import islice
from os import PathLike
from typing import Any, NamedTuple

from evalnest.journal import window
from evalnest.journal.audit import check_counts, check_index
from evalnest.journal.chain import check_chain, read_chain
from evalnest.journal.contents import Contents, StoredItem
from evalnest.journal.files import connect_to_read, failing_as, stored_version
from evalnest.journal.format import FINISHED, BrokenChain, Chain, Erasure, Loss, Manifest, journal_file
from evalnest.journal.index import groups_in
from evalnest.journal.labels import load_labels
from evalnest.journal.outlines import Outline, alike, outlines
from evalnest.journal.query import Condition, ItemFilter, Moment, order_by, where
from evalnest.journal.summary import Summary
from evalnest.journal.version1 import check_version_1, converted
from evalnest.journal.window import RunSummary
from evalnest.model import Item, ItemResult, JournalError, UsageError
from evalnest.stats.trend import TrendPoint

Wanted = Callable[[str, str, list[str]], bool]
"""Given an item's id, its verdict and the ids of its failure groups."""

EVERYTHING = ItemFilter()
_UNFINISHED = f"SELECT position FROM items WHERE state != {FINISHED}"


class ItemPage(NamedTuple):
    results: list[ItemResult]
    total: int
    """How many items match the filter."""


def _column(db: sqlite3.Connection, name: str, query: str, values: list[object]) -> list[Any]:
    """As one row, since a thread has to win the GIL back for each. SQLite keeps the query's order."""
    (text,) = db.execute(f"SELECT json_group_array({name}) FROM ({query})", values).fetchone()
    return list(json.loads(text))


class JournalReader:
    """Each call reads the journal as it then stands, from any thread, or raises `JournalError`.

    A version 1 journal is converted into a temporary file on first use, so keep its reader.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.path = journal_file(folder)
        if not self.path.is_file():
            raise JournalError(f"{folder}: there is no journal here; give the folder of a recorded run")
        self._converting = threading.Lock()
        self._copy: tuple[Chain, sqlite3.Connection] | None = None
        with self._connect() as (db, version):
            self.version, self.chain = version, read_chain(db) if version else Chain()
            """As they stood when this object was made."""

    def manifest(self) -> Manifest:
        """Of the run, or of the service that started last."""
        with self._connect() as (db, version):
            if not version:
                raise self._empty()
            return self._manifest(Contents(db))

    def summary(self, since: Moment = None, until: Moment = None) -> RunSummary:
        """The figures of the run, or of a span of its time, from the summaries that the journal stores."""
        span = ItemFilter(since=since, until=until)
        with self._contents() as contents:
            manifest = self._manifest(contents)
            return window.describe(contents, manifest, window.summarize(contents, span), span, self.path)

    def load(self, since: Moment = None, until: Moment = None) -> tuple[RunSummary, list[ItemResult]]:
        """Every result, with figures counted from them. It also checks the chain."""
        span, summary, results = ItemFilter(since=since, until=until), Summary(), []
        with self._contents(checked=True) as contents:
            manifest, sources = self._manifest(contents), contents.sources
            for stored in contents.items(*where(span), self._order(contents)):
                results.append(result := sources.result(stored))
                summary.add(result, sources.outcomes(stored))
            return window.describe(contents, manifest, summary, span, self.path), results

    def load_later(self) -> tuple[RunSummary, Callable[[], list[ItemResult]]]:
        """The stored figures, and a function that reads every result from a copy of the journal in memory."""
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        with self._contents() as contents:
            manifest, counted = self._manifest(contents), window.summarize(contents, EVERYTHING)
            summary = window.describe(contents, manifest, counted, EVERYTHING, self.path)
            contents.db.backup(copy)

        def read() -> list[ItemResult]:
            with failing_as(self.path, "the journal is damaged"):
                held = Contents(copy)
                return list(map(held.sources.result, held.items(order=self._order(held))))

        weakref.finalize(read, copy.close)
        return summary, read

    def trend(self, interval: timedelta | None = None, filter: ItemFilter = EVERYTHING) -> list[TrendPoint]:
        """The verdicts in each interval. By default, a round one that gives at most 30 points."""
        if not (interval is None or (isinstance(interval, timedelta) and interval > timedelta())):
            raise UsageError(f"{interval=}; give a timedelta above zero")
        if filter.label is not None:
            raise UsageError("a trend cannot be filtered by label")
        with self._contents() as contents:
            return window.trend(contents, filter, interval.total_seconds() if interval else None, self.path)

    def result(self, id: str) -> ItemResult | None:
        """The item with that id, or the last of several."""
        return next(iter(self.page(ItemFilter(id=id), limit=1, descending=True).results), None)

    def page(
        self,
        filter: ItemFilter = EVERYTHING,
        *,
        offset: int = 0,
        limit: int = 50,
        sort: str | None = None,
        descending: bool = False,
    ) -> ItemPage:
        """`sort` is position, time, id, case, verdict, latency, cost or a `source:metric` key.

        By default a batch is in input order, and a service in the order of time.
        """
        if not (0 <= offset < 2**62 and 0 <= limit < 2**62):
            raise UsageError(f"{offset=}, {limit=}; give whole numbers from 0")
        sql, values = self._where(filter)
        with self._contents() as contents:
            db, order = contents.db, self._order(contents, sort, descending, filter)
            query = f"SELECT number FROM items i WHERE {sql} ORDER BY {order} LIMIT ? OFFSET ?"
            if filter.text:  # one scan of the bodies gives both the page and the count
                numbers = [number for (number,) in db.execute(query, [*values, -1, 0])]
                total, numbers = len(numbers), numbers[offset : offset + limit]
            else:
                numbers = [number for (number,) in db.execute(query, [*values, limit, offset])]
                (total,) = db.execute(f"SELECT count(*) FROM items i WHERE {sql}", values).fetchone()
            return ItemPage(list(map(contents.sources.result, contents.numbered(numbers))), total)

    def select(
        self, filter: ItemFilter = EVERYTHING, *, sort: str | None = None, descending: bool = False
    ) -> list[int]:
        """The record number of every item that matches, in the order that `page` gives."""
        sql, values = self._where(filter)
        with self._contents() as contents:
            order = self._order(contents, sort, descending, filter)
            query = f"SELECT number FROM items i WHERE {sql} ORDER BY {order}"
            return _column(contents.db, "number", query, values)

    def numbered(self, numbers: Iterable[int]) -> dict[int, ItemResult]:
        """The results with those record numbers, in the order given. Any that are gone are left out."""
        with self._contents() as contents:
            return {each.number: contents.sources.result(each) for each in contents.numbered(numbers)}

    def results(self, filter: ItemFilter = EVERYTHING) -> Iterator[ItemResult]:
        """Every result that matches, one at a time."""
        with self._contents() as contents:
            yield from map(
                contents.sources.result, contents.items(*self._where(filter), self._order(contents))
            )

    def skim(self, filter: ItemFilter, wanted: Wanted) -> Iterator[tuple[int, ItemResult]]:
        """As `enumerate(results(filter))`, but it reads only the items that are `wanted` at the time."""
        sql, values = self._where(filter)
        with self._contents() as contents:
            order = self._order(contents)
            query = f"SELECT number, id, verdict, failures FROM items i WHERE {sql} ORDER BY {order}"
            rows = enumerate(contents.db.execute(query, values))
            chosen = (
                (number, place)
                for place, (number, id, verdict, failures) in rows
                if wanted(id, verdict, groups_in(failures))
            )
            while places := dict(islice(chosen, 50)):
                for stored in contents.numbered(places):
                    yield places[stored.number], contents.sources.result(stored)

    def outlines(self, filter: ItemFilter = EVERYTHING) -> Iterator[tuple[Outline, ItemResult]]:
        """In the order of `results`, all that a comparison needs of each item."""
        with self._contents() as contents:
            yield from outlines(contents, self._where(filter), self._order(contents))

    def alike(self, filter: ItemFilter, moment: float) -> Iterator[tuple[ItemResult, int]]:
        """The items that were there at `moment`: a result for each set that scored alike, and its size."""
        with self._contents() as contents:
            yield from alike(contents, self._where(filter), moment)

    def ids(self, filter: ItemFilter = EVERYTHING) -> list[str]:
        """The ids that match, without reading their items, as for drawing a sample."""
        sql, values = self._where(filter)
        with self._contents() as contents:
            query = f"SELECT id FROM items i WHERE {sql} ORDER BY {self._order(contents)}"
            return _column(contents.db, "id", query, values)

    def facets(self) -> dict[str, Counter[str]]:
        """How many items have each `tag`, and call each `tool`."""
        counts = {"tag": Counter[str](), "tool": Counter[str]()}
        with self._contents() as contents:
            for facets, count in contents.db.execute("SELECT facets, count(*) FROM items GROUP BY facets"):
                for line in facets.split("\n")[1:]:
                    if (kind := line.partition('"')[0]) in counts:
                        counts[kind][json.loads(line.removeprefix(kind))] += count
        return counts

    def changes(self, after: int, limit: int = 1000) -> tuple[list[ItemResult], int]:
        """The items that the next `limit` records added or scored, and the number to pass as `after` next."""
        with self._contents() as contents:
            chain = read_chain(contents.db)
            last = min(chain.last, max(after, chain.pruned) + limit)
            touched = (
                "(i.position, i.turn) IN (SELECT position, turn FROM records WHERE number BETWEEN ? AND ?)"
            )
            return list(map(contents.sources.result, contents.items(touched, [after + 1, last]))), last

    def items(self, *, unfinished: bool = False) -> Iterator[StoredItem]:
        """Every item in input order, one at a time, or only those at positions that are not `finished()`."""
        with self._contents() as contents:
            yield from contents.items(f"i.position IN ({_UNFINISHED})" if unfinished else "1")

    def history(self) -> Iterator[tuple[int, Item]]:
        """Every item that the file holds, with its position, including those that a resume replaced."""
        query = (
            "SELECT number, position, CAST(body AS BLOB) FROM records WHERE kind = 'item' AND body NOTNULL"
        )
        with self._contents() as contents:
            yield from ((row[1], contents.item(*row)) for row in contents.db.execute(query))

    def finished(self) -> set[int]:
        """The positions whose every turn is readable, and has a whole outcome from each source."""
        with self._contents() as contents:
            return {at for (at,) in contents.db.execute(f"SELECT position FROM items EXCEPT {_UNFINISHED}")}

    def losses(self) -> list[Loss]:
        with self._contents() as contents:
            return window.losses(contents, self.path)

    def erased(self) -> int:
        """How many items have been erased."""
        with self._connect() as (db, version):
            return sum(each.items for each in Contents(db).bodies("erasure", Erasure)) if version else 0

    def verify(self, head: str | None = None, *, recount: bool = False) -> Chain:
        """Recompute the hash chain, and raise `BrokenChain` naming the first record that does not fit.

        `head` is a hash kept elsewhere, which only erasures may follow. `recount` also reads every item, to
        check the file's pages, the index and the stored summaries.
        """
        head = None if head is None else head.strip().lower()
        with self._connect() as (db, version):
            if not version:
                if head not in (None, Chain().head):
                    raise BrokenChain(f"it is empty, so its head is not {head}")
                return Chain()
            chain = check_version_1(db, head) if version == 1 else self._check(db, head)
            if chain.pruned and not self._manifest(Contents(db)).service:
                raise BrokenChain("record 1 was removed")
            if recount:
                if (problem := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                    raise BrokenChain(problem.replace("\n", " "))
                if version > 1:
                    check_counts(Contents(db))
            return chain

    def _check(self, db: sqlite3.Connection, head: str | None = None) -> Chain:
        chain = check_chain(db, head)
        check_index(Contents(db))
        return chain

    def _where(self, filter: ItemFilter) -> Condition:
        return where(filter, load_labels(self.path) if filter.label else ())

    def _order(
        self,
        contents: Contents,
        sort: str | None = None,
        descending: bool = False,
        filter: ItemFilter = EVERYTHING,
    ) -> str:
        return order_by(sort or ("time" if contents.sources.service else "position"), descending, filter)

    def _manifest(self, contents: Contents) -> Manifest:
        if not read_chain(contents.db).last:
            raise self._empty()
        if not contents.sources.runs:
            raise BrokenChain("its run record is missing")
        return list(contents.sources.runs.values())[-1]

    def _empty(self) -> JournalError:
        return JournalError(f"{self.path}: the journal is empty: its run recorded nothing")

    @contextmanager
    def _contents(self, *, checked: bool = False) -> Iterator[Contents]:
        with self._connect() as (db, version):
            if not version:
                raise self._empty()
            if version == 1:
                with self._converting:
                    if self._copy is None or self._copy[0] != read_chain(db):
                        self._copy = read_chain(db), converted(db)
                db.rollback()
                db = self._copy[1]
            elif checked:
                self._check(db)
            yield Contents(db)

    @contextmanager
    def _connect(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        with (
            failing_as(self.path, "the journal is damaged, locked or unreadable"),
            closing(connect_to_read(self.path)) as db,
        ):
            yield db, stored_version(db, self.path)

"""What a journal holds, read through one connection. Readers and writers share it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from attrs import evolve

from evalnest.journal.bodies import read_item
from evalnest.journal.chain import read_chain
from evalnest.journal.format import BrokenChain, Manifest, source_version
from evalnest.model import Cause, Item, ItemResult, Outcome, Score, SourceResult, codec
from evalnest.model.results import Key, conclude, unmeasured

T = TypeVar("T")


class StoredItem(NamedTuple):
    key: Key
    item: Item
    outcomes: dict[str, Outcome | None]
    """The latest outcome from each of the item's sources, or None where there is none yet."""
    time: float | None = None
    number: int = 0
    """Of the item's record."""
    versions: dict[str, str] | None = None
    """In a service's journal, the version of the source behind each outcome."""


class Contents:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        # Retention appends old manifests again, under their own times.
        self._age = "time, number" if read_chain(db).horizon is not None else "number"
        # Code checks give most items the very same outcome, which is then read and held once.
        self._read_outcome = lru_cache(256)(partial(codec.from_json, kind=Outcome))
        self._whole: tuple[int, Item] | None = None

    def bodies(self, kind: str, cls: type[T]) -> list[T]:
        """Every manifest, loss or erasure, oldest first."""
        rows = self.db.execute(
            "SELECT body FROM records WHERE position IS NULL AND kind = ? ORDER BY " + self._age, [kind]
        )
        return [self._decoded(codec.from_json, body, cls) for (body,) in rows]

    @cached_property
    def sources(self) -> "SourceCatalog":
        return SourceCatalog(self.bodies("run", Manifest))

    def items(self, where: str = "1", values: Sequence[object] = (), order: str = "") -> Iterator[StoredItem]:
        """The items whose row `i` of the index matches, one at a time. By default, in input order."""
        query = f"""
            SELECT i.number, r.number, r.position, r.turn, r.sources, r.time, CAST(r.body AS BLOB)
            FROM items i CROSS JOIN records r USING (position, turn)
            WHERE r.number >= i.number AND ({where}) ORDER BY {order or "i.position, i.turn"}, i.number
        """
        for number, rows in groupby(self.db.execute(query, values), itemgetter(0)):
            (_, _, position, turn, sources, time, body), *later = sorted(rows)
            outcomes: dict[str, Outcome | None] = dict.fromkeys(filter(None, sources.split(":")))
            versions = {}
            for row in later:
                source, _, version = row[4].partition(":")
                outcomes[source], versions[source] = self._decoded(self._read_outcome, row[6]), version
            item = self.item(number, position, body)
            yield StoredItem((position, turn), item, outcomes, time, number, versions)

    def numbered(self, numbers: Iterable[int]) -> list[StoredItem]:
        """In the order given."""
        order = list(numbers)
        found = self.items("i.number IN (SELECT value FROM json_each(?))", [json.dumps(order)])
        by_number = {each.number: each for each in found}
        return [by_number[number] for number in order if number in by_number]

    def item(self, number: int, position: int, body: bytes) -> Item:
        def whole_at(turn: int) -> Item:
            query = "SELECT min(number), body FROM records WHERE (position, turn) = (?, ?) AND number > ?"
            found, text = self.db.execute(f"{query} AND kind = 'item'", [position, turn, number]).fetchone()
            if self._whole is None or self._whole[0] != found:
                self._whole = found, codec.from_json(text, Item)
            return self._whole[1]

        item: Item = self._decoded(read_item, body, whole_at)
        return item

    def _decoded(self, read: Any, *arguments: object) -> Any:
        try:
            return read(*arguments)
        except sqlite3.Error:
            raise
        except Exception as error:  # cattrs has no one type of error.
            raise BrokenChain(f"a record was changed, and cannot be read ({type(error).__name__})") from error


class SourceCatalog:
    """The sources that a journal's manifests describe.

    Where a service's source was replaced, the earlier one's figures go by the name `source@version`.
    """

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.runs: dict[str, Manifest] = {}
        """The last manifest of each run, in the order of their starts."""
        self.current: dict[str, SourceResult] = {}
        self.described: dict[str, SourceResult] = {}
        """The current sources and the replaced ones."""
        self.service = False
        self._versions: dict[str, str] = {}
        self._optional: set[str] = set()
        for manifest in manifests:
            self.add(manifest)

    def add(self, manifest: Manifest) -> bool:
        """Returns whether results that are already stored now read differently."""
        before, self.service, stale = self.runs.get(manifest.info.id), manifest.service, False
        self.runs[manifest.info.id] = manifest
        for name, source in manifest.sources.items():
            version = source_version(source) if self.service else str(source.required)
            self.described[f"{name}@{version}"] = source_as(source, f"{name}@{version}")
            # An old worker that ends during a rolling update does not bring its sources back.
            if before is None or before.sources.get(name) != source:
                stale |= self._versions.get(name, version) != version
                self.current[name] = self.described[name] = source
                self._versions[name] = version
        self._optional = {name for name, source in self.described.items() if not source.required}
        return stale

    def outcomes(self, stored: StoredItem) -> Mapping[str, Outcome | None]:
        """By the names under which they are counted."""
        if not self.service or not stored.versions:
            return stored.outcomes
        named: dict[str, Outcome | None] = {}
        for name, outcome in stored.outcomes.items():
            version = stored.versions.get(name)
            if outcome is None or not version or version == self._versions.get(name):
                named[name] = outcome
            else:
                named[f"{name}@{version}"] = outcome_as(outcome, f"{name}@{version}")
        return named

    def description(self, name: str) -> SourceResult:
        return self.described.get(name) or SourceResult(name=name)

    def result(self, stored: StoredItem) -> ItemResult:
        """What a source has yet to score is unknown."""
        outcomes = self.outcomes(stored)
        if not all(outcomes.values()):
            outcomes = {
                name: outcome or not_reached(self.description(name)) for name, outcome in outcomes.items()
            }
        return conclude(stored.item, outcomes, self._optional, stored.time)  # type: ignore[arg-type]  # no None


def not_reached(source: SourceResult) -> Outcome:
    return unmeasured(source.metrics, "the source had not got to it")


def was_stopped(outcome: Outcome) -> bool:
    """Whether the source still held the item when it was shut down."""
    return any(part.cause is Cause.CANCELLED for score in outcome.scores.values() for part in score.walk())


def result_as(result: ItemResult, source: str, name: str) -> ItemResult:
    """With `source`'s scores under another name."""

    def renamed(values: Mapping[str, T]) -> dict[str, T]:
        split = [(key.partition(":"), value) for key, value in values.items()]
        return {
            f"{name if its == source else its}{colon}{rest}": value for (its, colon, rest), value in split
        }

    agents = {agent: result_as(part, source, name) for agent, part in result.agents.items()}
    weights = result.weights and renamed(result.weights)
    return evolve(result, scores=renamed(result.scores), agents=agents, weights=weights)


def source_as(source: SourceResult, name: str) -> SourceResult:
    return evolve(source, name=name, metrics=_keyed(source.metrics, name))


def outcome_as(outcome: Outcome, source: str) -> Outcome:
    agents: Mapping[str, Mapping[str, Score]] | None = outcome.agents and {
        agent: _keyed(scores, source) for agent, scores in outcome.agents.items()
    }
    return evolve(outcome, scores=_keyed(outcome.scores, source), agents=agents)


def _keyed(values: Mapping[str, T], source: str) -> dict[str, T]:
    return {f"{source}:{key.partition(':')[2]}": value for key, value in values.items()}

"""The parts of a run that an analysis needs. A journal gives them without decoding every item."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import msgspec

from evalnest.model import Item, ItemResult

_NAMES_AT_ONCE = 30_000
"""SQLite limits the parameters of a query."""


class Outline(msgspec.Struct, gc=False):
    """An item without its conversation. The fields are named as an `Item`'s, and so as its stored body's."""

    id: str | None = None
    case: str | None = None
    goal: str | None = None
    query: str | None = None
    expected_output: str | None = None
    unreadable: str | None = None
    ended: str | None = None
    telemetry: Any = None
    part_of_turn: int | None = None
    """Set where a body holds only its differences from another."""

    @classmethod
    def of(cls, result: ItemResult) -> Self:
        item = result.item
        task = item.goal, item.query, item.expected_output
        return cls(item.id, item.case, *task, item.unreadable, item.ended, item.telemetry)


class ItemNames(NamedTuple):
    id: tuple[str, ...] | None = None
    case: tuple[str, ...] | None = None


@runtime_checkable
class IndexedResults(Protocol):
    """Results that answer this module's questions from an index."""

    def outlines(self) -> Iterator[tuple[Outline, ItemResult]]: ...
    def alike(self, moment: float) -> Iterator[tuple[ItemResult, int]]: ...
    def matching(self, names: ItemNames) -> Iterator[ItemResult]: ...


def case_of(item: Item | Outline, position: int) -> str:
    """An item without a case is its own case, named by its id."""
    return item.case or item.id or f"item-{position + 1}"


def outlines(results: Sequence[ItemResult]) -> Iterable[tuple[Item | Outline, ItemResult]]:
    """Each item, and a result that has its verdicts, values, weights and error, if not its texts."""
    if isinstance(results, IndexedResults):
        return results.outlines()
    return ((result.item, result) for result in results)


def alike(results: Sequence[ItemResult], moment: float = math.inf) -> Iterable[tuple[ItemResult, int]]:
    """The items that were there at `moment`, as a result for each set that scored alike, with its size."""
    if isinstance(results, IndexedResults):
        return results.alike(moment)
    return ((result, 1) for result in results if result.time is None or result.time <= moment)


def with_ids(results: Sequence[ItemResult], ids: Collection[str]) -> list[ItemResult]:
    if isinstance(results, IndexedResults):
        results = [each for part in _parts(ids) for each in results.matching(ItemNames(id=part))]
    return [result for result in results if result.id in ids]


def of_cases(results: Sequence[ItemResult], cases: Collection[str]) -> Iterable[tuple[str, ItemResult]]:
    """The results of those cases, which the run must have, each with its case."""
    if isinstance(results, IndexedResults):
        found = [
            (case_of(each.item, -1), each)
            for part in _parts(cases)
            for each in results.matching(ItemNames(case=part))
        ]
        if {case for case, _ in found} == set(cases):  # one with no name at all goes by its position
            return found
    named = ((case_of(result.item, position), result) for position, result in enumerate(results))
    return ((case, result) for case, result in named if case in cases)


def _parts(names: Collection[str]) -> list[tuple[str, ...]]:
    listed = tuple(names)
    return [listed[start : start + _NAMES_AT_ONCE] for start in range(0, len(listed), _NAMES_AT_ONCE)]

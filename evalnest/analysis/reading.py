"""The parts of a run that an analysis needs. A journal gives them without decoding every item."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from evalnest.journal import ItemFilter
from evalnest.journal.outlines import Outline
from evalnest.model import Item, ItemResult

_NAMES_AT_ONCE = 30_000
"""SQLite limits the parameters of a query."""


@runtime_checkable
class IndexedResults(Protocol):
    """Results that answer this module's questions from an index."""

    def outlines(self) -> Iterator[tuple[Outline, ItemResult]]: ...
    def alike(self, moment: float) -> Iterator[tuple[ItemResult, int]]: ...
    def matching(self, names: ItemFilter) -> Iterator[ItemResult]: ...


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
        results = [each for part in _parts(ids) for each in results.matching(ItemFilter(id=part))]
    return [result for result in results if result.id in ids]


def of_cases(results: Sequence[ItemResult], cases: Collection[str]) -> Iterable[tuple[str, ItemResult]]:
    """The results of those cases, which the run must have, each with its case."""
    if isinstance(results, IndexedResults):
        found = [
            (case_of(each.item, -1), each)
            for part in _parts(cases)
            for each in results.matching(ItemFilter(case=part))
        ]
        if {case for case, _ in found} == set(cases):  # one with no name at all goes by its position
            return found
    named = ((case_of(result.item, position), result) for position, result in enumerate(results))
    return ((case, result) for case, result in named if case in cases)


def _parts(names: Collection[str]) -> list[tuple[str, ...]]:
    listed = tuple(names)
    return [listed[start : start + _NAMES_AT_ONCE] for start in range(0, len(listed), _NAMES_AT_ONCE)]

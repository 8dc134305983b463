"""Labels as people record them, read as positive or negative and as a grade."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from evalnest.model import InputError, UsageError

Positive = str | float | bool | Collection[str] | None

_FLAGS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
_BLANKS = ("", "na", "n/a", "nan", "null")


class Label(NamedTuple):
    given: str
    positive: bool
    grade: float


def read_cell(given: Any) -> float | str | None:
    """A number where the cell holds one or a yes or no, None where it is blank, and otherwise its word."""
    word = "" if given is None else " ".join(str(given).split()).casefold()
    if word in _BLANKS:
        return None
    try:
        number = _FLAGS[word] if word in _FLAGS else float(word)
    except ValueError:
        return word
    return number if math.isfinite(number) else word


def read_labels(given: Sequence[Any], positive: Positive) -> list[Label | None]:
    """One label per cell, and None for a blank. Raises where it is not clear which labels are positive."""
    cells = [read_cell(cell) for cell in given]
    spellings = {cell: str(raw).strip() for raw, cell in zip(given, cells, strict=True) if cell is not None}
    if not spellings:
        raise InputError("no item has a label")
    seen = "the labels are " + ", ".join(sorted(spellings.values())[:10])
    if positive is None and not spellings.keys() <= {0.0, 1.0}:
        raise UsageError(f"{seen}; name the positive one, or for grades the lowest positive one")
    names = [positive] if isinstance(positive, str | int | float) else positive or ["true"]
    good = {read_cell(name) for name in names}
    grades = _grades(spellings.keys(), good)
    if grades:
        lowest = min(name for name in good if isinstance(name, float))
        if not min(grades) < lowest <= max(grades):
            raise UsageError(
                f"{seen}; with {lowest:g} as the lowest positive grade, they all fall on one side"
            )
        good = {grade for grade in grades if grade >= lowest}
    elif positive is not None and not good <= spellings.keys():
        raise UsageError(f"positive={positive!r} names a label that no item has; {seen}")
    labels = {
        cell: Label(spelling, cell in good, float(cell if grades else cell in good))
        for cell, spelling in spellings.items()
    }
    return [None if cell is None else labels[cell] for cell in cells]


def _grades(kinds: Collection[float | str], good: Collection[float | str | None]) -> list[float]:
    """The labels as grades, where one number was named and it is not just one of two classes."""
    numbers = [kind for kind in kinds if isinstance(kind, float)]
    named = next(iter(good))
    if len(good) > 1 or not isinstance(named, float) or (len(numbers) <= 2 and named in numbers):
        return []
    if numbers and (words := [kind for kind in kinds if isinstance(kind, str)]):
        raise InputError(
            f"the labels are grades, but {words[0]!r} is no number; correct it or leave it blank"
        )
    return numbers

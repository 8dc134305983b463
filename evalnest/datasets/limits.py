"""Limits on a record's size and nesting, and the type that the syntax readers yield."""

import gc
from typing import Any

from evalnest.model import InputError
from evalnest.model.frozen import MAX_DEPTH

MAX_SIZE = 256_000_000
"""Characters in a line, a table row, or a document that has to be parsed whole."""
MAX_ALIASED = 5_000_000
"""Values that the aliases of a YAML file may repeat. Text counts as one value per 100 characters."""
MAX_EXPANDED, MAX_RATIO = 100_000_000, 200
"""A compressed file may expand to this many bytes, or to this many times its size if that is more."""

TOO_LARGE = f"over the limit of {MAX_SIZE:,} characters; save it as JSON Lines, one run a line"
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels; flatten it"

SUITES = ("cases", "tests", "test_cases", "goldens")
"""These keys hold the records even beside a `prompt` or an `input`, which is then the whole file's."""

Record = tuple[int | str, Any]
"""The line on which a record starts, and its data, or else the `InputError` that says why it has none."""


class LocatedList(list[Any]):
    """The records under a key such as `cases`, with the line of each."""

    lines: list[int]


class UnreadableFile(Exception):
    """The whole file is unreadable. The loader adds the file's name and raises `InputError`."""

    def __init__(self, line: int | str, cause: object) -> None:
        super().__init__(f"{line}: {cause}")


def most_expanded(compressed: int) -> int:
    return max(MAX_EXPANDED, MAX_RATIO * compressed)


def check_expansion(expanded: int, compressed: int) -> None:
    if expanded > most_expanded(compressed):
        limit = f"{MAX_EXPANDED:,} bytes and {MAX_RATIO} times its size"
        raise UnreadableFile(1, f"the file expands to more than {limit}; unpack it, or save it as JSON Lines")


def check_depth(data: Any) -> None:
    """Refuse parsed JSON that would overflow the stack of whatever walks it later."""
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        # The members of all the lists and dicts of a level, at C speed: this runs on every record.
        level = gc.get_referents(*level)
        if not level:
            return
    raise InputError(TOO_DEEP)

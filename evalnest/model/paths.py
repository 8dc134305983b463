"""The one language for paths into users' data: `info.reward`, `runs.-1.score` or `runs[-1].score`."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any

ABSENT: Any = object()
_INDEX = re.compile(r"\[(-?\d+)\]")
_POSITION = re.compile(r"-?\d{1,18}").fullmatch


def steps_of(path: str) -> tuple[str, ...]:
    return tuple(_INDEX.sub(r".\1", path.strip()).split("."))


def plain_name(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_key(name: str, keys: Collection[Any]) -> Any:
    """The key that is spelt as `name`, or else nearly so. None if there is none."""
    if name in keys:
        return name
    wanted = plain_name(name)
    return next((key for key in keys if plain_name(str(key)) == wanted), None)


def parse_container(text: str) -> Any:
    """The object or list that JSON text spells, or None."""
    if not (text := text.strip()).startswith(("{", "[")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def follow(value: Any, steps: Sequence[str], parse: Callable[[str], Any] = parse_container) -> Any:
    """What is at the end of the steps, or `ABSENT`. Text on the way is read with `parse`."""
    while steps:
        if isinstance(value, str):
            value = parse(value)
        if isinstance(value, dict):
            for length in range(len(steps), 0, -1):  # A key may hold dots, as a flattened table's do.
                if (key := find_key(".".join(steps[:length]), value)) is not None:
                    value, steps = value[key], steps[length:]
                    break
            else:
                return ABSENT
        elif (
            isinstance(value, list | tuple)
            and _POSITION(steps[0])
            and -len(value) <= int(steps[0]) < len(value)
        ):
            value, steps = value[int(steps[0])], steps[1:]
        else:
            return ABSENT
    return value


def look_up(data: Any, path: str) -> Any:
    """The value at a path, or None."""
    if isinstance(data, dict) and path in data:
        return data[path]
    found = follow(data, steps_of(path))
    return None if found is ABSENT else found


def metadata_values(metadata: Any, path: str) -> list[Any]:
    """The value at a path in an item's metadata, or the members of a list there.

    A record's own `metadata` object is one level down in its item's, so that step may be given or left out.
    """
    for each in (path, path.removeprefix("metadata."), f"metadata.{path}"):
        if (found := look_up(metadata, each)) is not None:
            return [*found] if isinstance(found, list | tuple) else [found]
    return []

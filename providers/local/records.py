"""JSON as records of plain statements, which a model trained on prose can read."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

MAX_FIELD_WORDS = 12
"""A longer text in a field is read as prose."""
MAX_STATEMENTS = 200
"""A larger object becomes several records."""
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
_KEY_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z])")


class JSONRecord(NamedTuple):
    """One JSON object. The first statement usually says what it is about."""

    statements: tuple[str, ...]


def parse(text: str) -> Any:
    """The data in JSON or in a printed Python dict or list. None for any other text."""
    text = text.strip()
    with suppress(ValueError, RecursionError):
        return _DECODER.decode(text)
    if text.startswith(("{", "[")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return None


def records(data: Any, name: str = "") -> Iterator[JSONRecord | str]:
    """A record for each object in `data`, and its long texts as they are."""
    waiting: list[tuple[Any, str, tuple[str, ...]]] = [(data, name, ())]
    while waiting:
        data, name, about = waiting.pop()
        if _is_nested(data):
            waiting += [(member, name, about) for member in reversed(data)]
            continue
        statements: list[str] = []
        lists = []
        for key, value in _fields(data, name):
            if _is_nested(value):
                lists.append((value, key))
            elif isinstance(value, str) and len(value.split()) > MAX_FIELD_WORDS:
                yield value
            else:
                statements.append(statement(key, value))
        for start in range(0, len(statements), MAX_STATEMENTS):
            yield JSONRecord((*about, *statements[start : start + MAX_STATEMENTS]))
        waiting += [(value, key, (*about, *statements[:1])[-3:]) for value, key in reversed(lists)]


def statement(key: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"{key or 'result'}: {', '.join(map(_spoken, value)) or 'none'}"
    return f"{key or 'result'}: {_spoken(value)}"


def spaced(key: object) -> str:
    """`total_price` and `totalPrice` as words. A key that is itself an id stays whole."""
    text = str(key)
    return text if re.search(r"\d{3}", text) else _KEY_BREAK.sub(" ", text).strip().lower()


def _fields(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The values of an object and of the objects in it, each under its last few keys."""
    waiting: list[tuple[tuple[str, ...], Any]] = [((name,) if name else (), data)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, Mapping) and value:
            waiting += reversed([((*path[-2:], spaced(key)), each) for key, each in value.items()])
        else:
            yield " ".join(path), value


def _is_nested(value: Any) -> bool:
    """Whether it is a list that does not fit one statement."""
    return isinstance(value, list | tuple) and (
        len(value) > MAX_FIELD_WORDS
        or any(isinstance(each, Mapping | list | tuple) or len(str(each).split()) > 3 for each in value)
    )


def _spoken(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "none" if value in (None, "", {}) else str(value)
    return text.replace("_", " ") if re.fullmatch(r"[a-z_]+", text) else text

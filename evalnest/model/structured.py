"""Structured queries, answers and states: dicts, lists, dataclasses and pydantic models as plain data."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import attrs
import msgspec

from evalnest.model.errors import UsageError, describe
from evalnest.model.frozen import FrozenDict, FrozenList, freeze


def is_structured(value: Any) -> bool:
    kind = type(value)
    return (
        isinstance(value, Mapping | list | tuple | msgspec.Struct)
        or dataclasses.is_dataclass(kind)
        or attrs.has(kind)
        or hasattr(kind, "model_dump")
    )


def plain(name: str, value: Any) -> Any:
    """A frozen copy that holds only what JSON does, so that it is the same after storage."""
    if value is None or type(value) in (FrozenDict, FrozenList, str):
        return value
    return freeze(json.loads(json_text(name, value)), name)


def json_text(name: str, value: Any) -> str:
    """Text stays as it is. Raises `UsageError`, which mentions `name`, for what cannot be stored."""
    if type(value) is str:
        return value
    try:
        return json.dumps(json_data(value), ensure_ascii=False)
    except Exception as error:  # The value's own methods may raise anything.
        raise UsageError(f"{name} must be data that JSON can hold: {describe(error)}") from None


def parsed(text: str | None) -> Any:
    """The data that a text spells, or None."""
    try:
        return freeze(json.loads(text or ""))
    except (ValueError, RecursionError):
        return None


def json_data(value: Any, unknown: Callable[[Any], Any] | None = None) -> Any:
    """The JSON form in which values are recorded, stored and compared.

    `unknown` is given each object that has no such form. By default it becomes its text, if it has any.
    """

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            return {key if type(key) is str else json_key(key): convert(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(convert, value))
        if isinstance(value, set | frozenset):
            return sorted(map(convert, value), key=_numbers_first)
        simpler = _simpler(value)
        return (unknown or _text)(value) if simpler is value else convert(simpler)

    return convert(value)


def json_key(key: Any) -> str:
    data = json_data(key)
    return str.__str__(data) if isinstance(data, str) else json.dumps(data)


def _simpler(value: Any) -> Any:
    """One step towards JSON, or the value itself if there is none."""
    kind = type(value)
    if isinstance(value, Decimal):
        return _number(value)
    if isinstance(value, bytes | bytearray):
        with suppress(UnicodeDecodeError):  # As base64, text would be hidden from checks and redaction.
            return value.decode()
    if hasattr(kind, "model_dump"):
        return _with_decimals(value.model_dump(mode="json"), value.model_dump())
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # any mapping, or a database's row
        return dict(value)
    if hasattr(kind, "tolist"):  # numpy's numbers and arrays. It would give a finer time as an integer.
        is_time = getattr(getattr(value, "dtype", None), "str", "").endswith("M8[ns]")
        return (value.astype("datetime64[us]") if is_time else value).tolist()
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if attrs.has(kind):
        return attrs.asdict(value, recurse=False)
    with suppress(TypeError):  # dates, durations, UUIDs and enums
        return msgspec.to_builtins(value, builtin_types=(Decimal,))
    return value


def _number(value: Decimal) -> Any:
    """Databases give amounts as decimals, and case files as numbers. Text, if a float would lose digits."""
    text = str(value)
    number = parsed(text) if value.is_finite() else None
    if number is not None and Decimal(str(number)) == value:
        return number
    return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text


def _with_decimals(data: Any, original: Any) -> Any:
    """pydantic writes a decimal as text."""
    if isinstance(data, dict) and isinstance(original, dict) and len(data) == len(original):
        return dict(zip(data, map(_with_decimals, data.values(), original.values()), strict=True))
    if isinstance(data, list) and isinstance(original, list | tuple) and len(data) == len(original):
        return list(map(_with_decimals, data, original))
    return original if isinstance(original, Decimal) and data == str(original) else data


def _numbers_first(data: Any) -> tuple[bool, Any]:
    return (False, data) if isinstance(data, int | float) else (True, str(data))


def _text(value: Any) -> str:
    if (text := str(value)) == object.__repr__(value):
        raise TypeError(f"an object of type {type(value).__name__} has no value to store")
    return text

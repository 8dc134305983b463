"""Structured queries, answers and states: dicts, lists, dataclasses and pydantic models as plain data."""

import dataclasses
import json
from collections.abc import Mapping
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
        return json.dumps(value, ensure_ascii=False, default=_simpler)
    except Exception as error:  # The value's own methods may raise anything.
        raise UsageError(f"{name} must be data that JSON can hold: {describe(error)}") from None


def parsed(text: str | None) -> Any:
    """The data that a text spells, or None."""
    try:
        return freeze(json.loads(text or ""))
    except (ValueError, RecursionError):
        return None


def json_number(value: Decimal) -> Any:
    """Databases give amounts as decimals, and case files as numbers. Text, if a float would lose digits."""
    number = parsed(str(value)) if value.is_finite() else None
    return number if number is not None and Decimal(str(number)) == value else str(value)


def _simpler(value: Any) -> Any:
    if isinstance(value, Decimal):
        return json_number(value)
    if hasattr(type(value), "model_dump"):
        return _with_decimals(value.model_dump(mode="json"), value.model_dump())
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # any mapping, or a database's row
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(type(value), "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    return msgspec.to_builtins(value, builtin_types=(Decimal,), enc_hook=_unknown, str_keys=True)


def _with_decimals(data: Any, original: Any) -> Any:
    """pydantic writes a decimal as text."""
    if isinstance(data, dict) and isinstance(original, dict) and len(data) == len(original):
        return dict(zip(data, map(_with_decimals, data.values(), original.values()), strict=True))
    if isinstance(data, list) and isinstance(original, list | tuple) and len(data) == len(original):
        return list(map(_with_decimals, data, original))
    return original if isinstance(original, Decimal) and data == str(original) else data


def _unknown(value: Any) -> Any:
    if any(hasattr(type(value), name) for name in ("model_dump", "keys", "tolist")):
        return _simpler(value)
    if (text := str(value)) == object.__repr__(value):
        raise TypeError(f"an object of type {type(value).__name__} has no value to store")
    return text

"""Checks for the model's fields. Each returns an immutable value, or raises a `UsageError` naming it."""

import functools
import json
import math
import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import StrEnum
from numbers import Real
from typing import Any, TypeVar, cast

from evalnest.model.errors import UsageError
from evalnest.model.frozen import EMPTY, freeze
from evalnest.model.structured import json_text

T = TypeVar("T")
Choice = TypeVar("Choice", bound=StrEnum)


def wrong(name: str, wanted: str, given: Any) -> UsageError:
    return UsageError(f"{name} must be {wanted}, not {reprlib.repr(given)}")


def instance(name: str, kind: type[T], given: Any) -> T:
    if isinstance(given, kind):
        return given
    raise wrong(name, "text" if kind is str else f"of type {kind.__name__}", given)


def optional(name: str, kind: type[T], given: Any) -> T | None:
    return given if given is None or type(given) is kind else instance(name, kind, given)


def flag(name: str, given: Any) -> bool:
    if given in (True, False):
        return bool(given)
    raise wrong(name, "True or False", given)


def choice(name: str, kind: type[Choice], given: Any) -> Choice:
    try:
        return given if type(given) is kind else cast("Choice", _member(kind, given))
    except (ValueError, TypeError):
        raise wrong(name, f"one of {', '.join(kind)}", given) from None


@functools.cache
def _member(kind: Any, value: Any) -> Any:
    """Calling an enum takes several times as long."""
    return kind(value)


def text(name: str, given: Any) -> str | None:
    """A number or a structured value is read as its JSON text."""
    if given is None or isinstance(given, str):
        return given
    with suppress(UsageError):  # in an output's form, which an expected one is compared with
        return json_text(name, given)
    try:
        return json.dumps(given, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{name} must be text, or data that JSON can hold: {error}") from None


def label(name: str, given: Any) -> str | None:
    """An id or a tag, which may be given as a number or a UUID."""
    if given is None or type(given) is str:
        return given
    if isinstance(given, Mapping | list | set):
        raise wrong(name, "text or a number", given)
    return str(given)


def number(name: str, given: Any) -> float | None:
    """NaN, as tables write a missing number, is read as None."""
    if given is None or (type(given) is float and math.isfinite(given)):
        return given
    if isinstance(given, Real | Decimal | str) and not isinstance(given, bool):
        with suppress(ValueError, OverflowError):
            if not math.isinf(value := float(given)):
                return None if math.isnan(value) else int(value) if isinstance(given, int) else value
    raise wrong(name, "a finite number", given)


def count(name: str, given: Any) -> int | None:
    if given is None or (type(given) is int and given.bit_length() < 64):
        return given
    value = number(name, given)
    return None if value is None else int(value)


def mapping(name: str, given: Any) -> Mapping[str, Any] | None:
    if type(given) is dict and not given:
        return EMPTY
    if given is None or isinstance(given, (dict, Mapping)):
        frozen: Mapping[str, Any] | None = freeze(given, name)
        return frozen
    raise wrong(name, "a dict", given)


def sequence(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, (tuple, list)) or (
        isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    ):
        return tuple(given)
    raise wrong(name, "a list", given)


def tuple_of(name: str, kind: type[T], given: Any) -> tuple[T, ...]:
    members = given if type(given) is tuple else sequence(name, given)
    for member in members:
        if type(member) is not kind:
            instance(f"each of {name}", kind, member)
    return members

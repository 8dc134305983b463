"""Text that identifies settings and functions across processes, so that a resumed run can spot a change."""

import functools
import hashlib
import re
from collections.abc import Mapping
from types import CodeType
from typing import Any

import attrs


def fingerprint(value: Any) -> str:
    """A digest of `value`. A function counts by its code and the constants that it closes over."""
    return hashlib.sha256(ascii(_outline(value, depth=8)).encode()).hexdigest()[:16]


def _outline(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if depth == 0:
        return None
    inner = functools.partial(_outline, depth=depth - 1)
    if isinstance(value, Mapping):
        return sorted((str(key), ascii(inner(member))) for key, member in value.items())
    if isinstance(value, list | tuple):
        return [inner(member) for member in value]
    if isinstance(value, set | frozenset):
        return sorted(ascii(inner(member)) for member in value)
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, CodeType):
        return inner([value.co_code, value.co_consts, value.co_names])
    if attrs.has(type(value)):
        return type(value).__name__, inner(attrs.astuple(value, recurse=False))
    if code := getattr(value, "__code__", None):
        return inner([code, value.__defaults__, value.__kwdefaults__, _closed_over(value)])
    return type(value).__qualname__


def _closed_over(function: Any) -> list[Any]:
    """Mutable cells hold counters and clients, which change during a run without changing the metric."""
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [cell for cell in cells if isinstance(cell, str | float | tuple | frozenset | re.Pattern)]

"""The digest by which the first release named a `FunctionJudge` in its verdict caches.

It only serves to read those caches, so it must never change.
"""

import dis
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import attrs

_SCALARS = (str, bytes, int, float)
_CONSTANTS = (*_SCALARS, tuple, frozenset, re.Pattern, FunctionType, functools.partial)
_MUTATORS = frozenset({"add", "append", "extend", "pop", "put", "setdefault", "update", "write"})
_STORES = frozenset({"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR"})


def first_digest(value: Any) -> str:
    """A digest of `value`. A function counts by its code, and by the data and functions that it refers to."""
    return hashlib.sha256(ascii(_outline(value, 12, set())).encode()).hexdigest()[:16]


def _outline(value: Any, depth: int, seen: set[object]) -> Any:
    if value is None or isinstance(value, _SCALARS):
        return value
    if depth == 0:
        return None
    inner = functools.partial(_outline, depth=depth - 1, seen=seen)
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
    function, owner = (value.__func__, value.__self__) if isinstance(value, MethodType) else (value, None)
    if not isinstance(function, FunctionType):
        function, owner = type(value).__call__, value
    if not isinstance(function, FunctionType) or (function, id(owner)) in seen:
        return inner(getattr(value, "__dict__", {}).get("__wrapped__")) or type(value).__qualname__
    seen.add((function, id(owner)))
    return inner(
        [function.__code__, function.__defaults__, function.__kwdefaults__, _settings(function, owner)]
    )


def _settings(function: FunctionType, owner: object) -> dict[str, Any]:
    """What a function reads besides its arguments: from its closure, its object and its module."""
    code = function.__code__
    steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
    names = {step.argval for step in steps if isinstance(step.argval, str)}
    found = {f".{name}": value for name, value in getattr(owner, "__dict__", {}).items() if name in names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is still empty
            found[name] = cell.cell_contents
    written = {
        step.argval
        for step in steps
        if step.opname in _STORES or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
    }
    shared = {
        name: value
        for name in names & function.__globals__.keys()
        # Another module's function is a library's, and following it would never end.
        if not callable(value := function.__globals__[name])
        or getattr(value, "__module__", "") == function.__module__
    }
    if not written and not names & _MUTATORS:
        return {name: _without_switches(value) for name, value in (found | shared).items()}
    # It keeps counters, caches or logs, which change during a run. Only what cannot be one of those counts.
    return {
        name: value
        for name, value in (found | {name: each for name, each in shared.items() if callable(each)}).items()
        if isinstance(value, _CONSTANTS) and not isinstance(value, bool) and name.lstrip(".") not in written
    }


def _without_switches(value: Any) -> Any:
    """A flag in a mutable container is state that something else flips, such as "the service is down"."""
    if isinstance(value, dict):
        return {key: member for key, member in value.items() if not isinstance(member, bool)}
    return [member for member in value if not isinstance(member, bool)] if isinstance(value, list) else value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)

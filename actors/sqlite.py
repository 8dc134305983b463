"""Letting any thread use an environment's SQLite connections.

`sqlite3.connect` ties a connection to its thread, while agents and frameworks run tools on theirs. So each
such connection that the environment holds is replaced by a handle that passes calls to that thread.
"""

import sqlite3
import threading
import types
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from evalnest.kernel import HomeThread
from evalnest.model.frozen import FrozenDict, FrozenList

MAX_DEPTH = 6
MAX_MEMBERS = 64
"""Only so many members of each list or dict are searched: larger ones hold data, not connections."""
MAX_OBJECTS = 2000
_NEVER_HOLD_ONE = (str, bytes, int, float, types.NoneType, type, types.ModuleType, FrozenDict, FrozenList)
_WRONG_THREAD = "SQLite objects created in a thread can only be used in that same thread"


def wrong_thread(texts: Iterable[str]) -> str | None:
    """What to do, if an error or a tool's result shows that a tied connection was not found."""
    if _WRONG_THREAD not in "\n".join(texts):
        return None
    return (
        "an SQLite connection was used outside the thread that opened it; "
        "keep it in the environment's object, or open it with check_same_thread=False"
    )


class SQLiteHandle:
    """Stands in for a connection, or for a cursor, blob or dump of one."""

    __slots__ = ("_home", "_target")
    _home: HomeThread
    _target: Any

    def __init__(self, target: Any, home: HomeThread) -> None:
        self._target, self._home = target, home

    @property  # type: ignore[misc]  # It is read-only. Libraries such as pandas ask isinstance.
    def __class__(self) -> type:
        return type(self._target)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        is_method = getattr(found, "__self__", None) is self._target
        return partial(self._call, found) if is_method else self._wrapped(found)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SQLiteHandle.__slots__:
            super().__setattr__(name, value)
        else:
            self._call(setattr, self._target, name, value)

    def __eq__(self, other: object) -> bool:
        return self._target is (other._target if type(other) is SQLiteHandle else other)

    def __hash__(self) -> int:
        return hash(self._target)

    def __enter__(self) -> Any:
        return self._call(self._target.__enter__)

    def __exit__(self, *raised: Any) -> Any:
        return self._call(self._target.__exit__, *raised)

    def __iter__(self) -> "SQLiteHandle":
        return self

    def __next__(self) -> Any:
        return self._call(next, self._target)

    def _call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = [each._target if type(each) is SQLiteHandle else each for each in args]
        return self._wrapped(self._home.call(partial(method, *given, **kwargs)))

    def _wrapped(self, value: Any) -> Any:
        if value is self._target:
            return self
        is_tied = isinstance(value, sqlite3.Connection | sqlite3.Cursor | sqlite3.Blob | types.GeneratorType)
        return SQLiteHandle(value, self._home) if is_tied else value


def share_connections(roots: list[Any], home: HomeThread) -> list[Any]:
    """Put handles in place of the connections under `roots` that are tied to this thread, which is `home`."""
    seen: dict[int, tuple[Any, Any]] = {}  # Holding each object keeps its id unique.

    def visit(value: Any, depth: int) -> Any:
        if type(value) is SQLiteHandle or issubclass(type(value), _NEVER_HOLD_ONE):
            return value
        if id(value) not in seen:
            if issubclass(type(value), sqlite3.Connection | sqlite3.Cursor):
                is_tied = _is_tied(value.connection if isinstance(value, sqlite3.Cursor) else value)
                seen[id(value)] = value, SQLiteHandle(value, home) if is_tied else value
            elif depth and len(seen) < MAX_OBJECTS:
                seen[id(value)] = value, value
                seen[id(value)] = value, _with_members(value, partial(visit, depth=depth - 1))
            else:
                return value
        return seen[id(value)][1]

    return [visit(root, MAX_DEPTH) for root in roots]


def _with_members(value: Any, visit: Callable[[Any], Any]) -> Any:
    """Replace each member that `visit` changes: in place, or in a copy if the value is immutable."""
    kind = type(value)
    if issubclass(kind, dict | list):
        members = value.items() if issubclass(kind, dict) else enumerate(value)
        for key, member in list(islice(members, MAX_MEMBERS)):
            if (new := visit(member)) is not member:
                value[key] = new
    elif issubclass(kind, tuple):
        visited = [visit(member) for member in value[:MAX_MEMBERS]]
        if any(new is not old for new, old in zip(visited, value, strict=False)):
            return getattr(value, "_make", tuple)([*visited, *value[MAX_MEMBERS:]])
    elif kind is types.MethodType:
        visit(value.__self__)
    elif kind is types.FunctionType:
        for cell in value.__closure__ or ():
            _replace_attribute(cell, types.CellType.__dict__["cell_contents"], visit)
    elif kind is partial:
        visit(value.func), visit(value.keywords)
        if (args := visit(value.args)) is not value.args:
            shared = partial(value.func, *args, **value.keywords)
            vars(shared).update(vars(value))
            return shared
    else:
        if kind.__dictoffset__:
            _with_members(vars(value), visit)
        for base in kind.__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    _replace_attribute(value, slot, visit)
    return value


def _replace_attribute(owner: Any, descriptor: Any, visit: Callable[[Any], Any]) -> None:
    try:
        member = descriptor.__get__(owner)
    except (AttributeError, ValueError):  # it has no value yet
        return
    if (new := visit(member)) is not member:
        descriptor.__set__(owner, new)


def _is_tied(connection: sqlite3.Connection) -> bool:
    """Whether this thread may use the connection and another may not. It has no attribute that tells."""
    usable: list[bool] = []

    def probe() -> None:
        try:
            usable.append(connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) >= 0)
        except sqlite3.ProgrammingError:
            usable.append(False)

    probe()
    (other := threading.Thread(target=probe)).start()
    other.join()
    return usable == [True, False]

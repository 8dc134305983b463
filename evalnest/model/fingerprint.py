"""Digests of settings and of users' code, the same in every process, by which a resume notices a change.

It errs towards "changed". A function of the user's counts by its code and by everything that it refers to,
in any of the user's modules. Library code counts by its name, and a library's object by its attributes.
"""

import dis
import functools
import hashlib
import importlib.util
import json
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import Context, ContextVar
from enum import Enum
from inspect import getattr_static
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from evalnest.model.named_settings import named_settings

MAX_DEPTH = 64
MAX_LIBRARY_DEPTH = 6
"""How many library objects deep to look. A framework keeps an agent's settings within a few."""
MAX_SETTINGS = 200
"""A longer list or dict is data, and names no setting."""

_SCALARS = (str, bytes, int, float)
_EXTENDED = (*_SCALARS, Enum, Mapping, list, tuple, set)
_VALUE_MODULES = frozenset(
    {"builtins", "datetime", "decimal", "fractions", "ipaddress", "operator", "types", "typing", "uuid"}
    | {"zoneinfo"}
)
"""Their objects count by their repr."""
_SETTINGS_MODULES = frozenset({"argparse", "string", "textwrap", "types"})
"""The standard library's objects that count by their attributes. Most others hold only state."""
_RUN_OPTIONS = frozenset({"resume", "concurrency", "timeout"})
"""In a script's parsed arguments, these are the run's and not the agent's."""
_LIBRARY_STATE = re.compile(r"_(\w*_)?(cached?|loop|identity)(_|$)|invocation_\w*count$").match
"""The attributes in which frameworks note that an agent has run."""
_FINDS_BY_NAME = frozenset({"globals", "eval", "__subclasses__"})
_IMPORTS_BY_NAME = frozenset({"import_module", "__import__"})
_CONNECTION_MODULES = frozenset(
    {"aiohttp", "anthropic", "anyio", "botocore", "distributed", "httpx", "httpx2", "openai", "opentelemetry"}
    | {"requests", "sqlalchemy", "trio", "urllib3"}
)
"""Their objects are clients and locks, which hold state and keys. Only a client's address counts."""
_SECRET_NAME = re.compile(r"(api_?key|secret|password|(?<![a-z])token|credentials?|authorization)$", re.I)
_KEY_NAME = re.compile(r"(api_?key|credentials?|authorization)$", re.I)
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}| at 0x[0-9a-f]+")
_CLASS_DETAILS = frozenset({"__annotations__", "__doc__", "__pydantic_fields__"})


def fingerprint(value: Any, *, with_secrets: bool = False) -> str:
    """A digest of `value`, and of the code and data that it refers to.

    `with_secrets` counts the user's variables with names such as `SECRET`, which a metric may look for.
    """
    parts = fingerprint_parts(value, with_secrets=with_secrets)
    return parts[""] if len(parts) == 1 else _digest(sorted(parts.items()))


def fingerprint_parts(value: Any, *, with_secrets: bool = False) -> dict[str, str]:
    """A digest of `value` itself, under "", and one for each variable that it reads, under that name."""
    walker, parts = _Walker(value, _KEY_NAME if with_secrets else _SECRET_NAME), dict[str, str]()
    for name, outline in walker.outlines():
        while name in parts:
            name += "'"
        parts[name] = _digest(outline)
    return parts


def _digest(outline: Any) -> str:
    return hashlib.sha256(ascii(outline).encode()).hexdigest()[:16]


class _Walker:
    """Turns values into plain outlines. Variables that functions read are queued, to be outlined apart."""

    def __init__(self, root: Any, left_out: re.Pattern[str]) -> None:
        self._left_out = left_out
        """The names of the user's variables and attributes that do not count."""
        self._waiting = deque([("", root)])
        self._queued: set[object] = set()
        self._seen: dict[int, tuple[object, str]] = {}
        """Each object with its digest. Holding it keeps its id from being used again."""
        self._open: set[int] = set()
        self._installed: dict[str, bool] = {}
        self._texts, self._folders = set[str](), set[Path]()
        """Those that may name a setting, and where its file may lie."""
        while isinstance(root, functools.partial):
            root = root.func
        # The user's own package may be installed like a library. Its files then stand for it.
        if isinstance(root, FunctionType | MethodType) and self._is_installed(top := _package(root)):
            files = b"".join(file.read_bytes() for file in _source_files(top)) if top != "evalnest" else b""
            self._waiting.append((top, hashlib.sha256(files).digest()))

    def outlines(self) -> Iterator[tuple[str, Any]]:
        while self._waiting:
            name, found = self._waiting.popleft()
            yield name, self._outline(found, 0, 0)
        if self._folders:  # only the user's own code reads what it names
            texts = [text for text in self._texts if _counts(text, "")]
            yield from named_settings(texts, self._folders)

    def _outline(self, value: Any, depth: int, library_depth: int) -> Any:
        kind = type(value)
        if not library_depth:
            self._note_names(value)
        if kind.__module__ != "builtins" and isinstance(value, _EXTENDED) and self._is_users(kind.__module__):
            self._queue(kind.__qualname__, kind, kind)  # for its methods
        if isinstance(value, Enum) and not isinstance(value, _SCALARS):
            return type(value).__name__, value.name
        if value is None or isinstance(value, _SCALARS):
            return _GENERATED_ID.sub("", value) if library_depth and isinstance(value, str) else value
        if depth > MAX_DEPTH or id(value) in self._open:
            return None
        self._open.add(id(value))
        try:
            return self._composite(value, functools.partial(self._outline, depth=depth + 1), library_depth)
        except Exception:  # a proxy, or a container that another thread is changing
            return type(value).__qualname__
        finally:
            self._open.discard(id(value))

    def _note_names(self, value: Any) -> None:
        if isinstance(value, str | Path):
            self._texts.add(str(value))
            if isinstance(value, Path):
                self._folders.add(value)
        elif type(value) in (dict, list, tuple) and len(value) <= MAX_SETTINGS:
            members = list(value.values() if type(value) is dict else value)
            self._texts.update(member for member in members if type(member) is str)

    def _composite(self, value: Any, outline: Any, library_depth: int) -> Any:
        inner = functools.partial(outline, library_depth=library_depth)
        if self._seen and not library_depth and isinstance(value, dict | list | tuple):
            # Plain data that code refers to. It may be large, and a prompt may show its keys in their order.
            with suppress(TypeError, ValueError, RecursionError):
                return _digest(json.dumps(value))
        if isinstance(value, dict) or (isinstance(value, Mapping) and _package(type(value)) != "os"):
            members = [
                (key, member)
                for key, member in list(value.items())
                if not library_depth or _counts(key, member)
            ]
            return sorted((str(inner(key)), ascii(inner(member))) for key, member in members)
        if isinstance(value, list | tuple | deque):
            return [inner(member) for member in list(value)]
        if isinstance(value, set | frozenset):
            return sorted(ascii(inner(member)) for member in list(value))
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return inner([value.__func__, value.__self__])
        if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, (*_EXTENDED, re.Pattern)):
            return value.__name__, inner(value.__self__)  # as `TEMPLATE.format`
        if isinstance(value, ContextVar):
            return value.name, inner(Context().run(value.get))  # its default
        if isinstance(value, property | staticmethod | classmethod | functools.cached_property):
            return inner([getattr(value, name, None) for name in ("fget", "__func__", "func")])
        if isinstance(value, CodeType):
            return inner([value.co_code, value.co_consts, value.co_names, value.co_varnames])
        if _package(type(value)) == "evalnest":
            if isinstance(own := getattr(value, "fingerprint", None), str):
                return own
            if attrs.has(type(value)):
                compared = [each.name for each in attrs.fields(type(value)) if each.eq]
                return type(value).__name__, inner([getattr(value, name) for name in compared])
        if id(value) not in self._seen:
            self._seen[id(value)] = value, ""
            self._seen[id(value)] = value, _digest(self._code_or_object(value, outline, library_depth))
        return self._seen[id(value)][1]

    def _code_or_object(self, value: Any, outline: Any, library_depth: int) -> Any:
        inner = functools.partial(outline, library_depth=library_depth)
        if isinstance(value, FunctionType):
            return self._function(value, functools.partial(outline, library_depth=0), inner)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value, functools.partial(outline, library_depth=0))
        return self._object(value, outline, library_depth)

    def _function(self, function: FunctionType, own: Any, inner: Any) -> Any:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is still empty
                cells[name] = cell.cell_contents
        if not self._is_users(module):
            return function.__qualname__, inner(cells), inner(getattr(function, "__wrapped__", None))
        self._folders.add(Path(code.co_filename).parent)
        for name, found in cells.items():
            self._queue(name, found, (id(function), name))
        steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
        names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used = {name for each in _nested(code) for name in each.co_names}
        for name in list(function.__globals__) if used & _FINDS_BY_NAME else names:
            if name in function.__globals__ and not name.startswith("__"):
                label = name if module[:2] in ("", "__") else f"{module}.{name}"
                self._queue(label, function.__globals__[name], (id(function.__globals__), name))
        package = function.__globals__.get("__package__") or ""
        for step in steps:
            if step.opname == "IMPORT_NAME":  # it may not be loaded yet, so its files stand for it
                self._queue_files(step.argval, package)
        if used & _IMPORTS_BY_NAME:  # any text within its reach may name the module
            texts = [step.argval for step in steps if step.opname == "LOAD_CONST"]
            for text in [*texts, *map(function.__globals__.get, names), *cells.values()]:
                if isinstance(text, str) and re.fullmatch(r"[\w.]+", text):
                    self._queue_files(text, package)
        return own(
            [code, function.__defaults__, function.__kwdefaults__, function.__annotations__, vars(function)]
        )

    def _module(self, module: ModuleType) -> str:
        if self._is_users(module.__name__):
            for name, found in list(vars(module).items()):
                if not name.startswith("__"):
                    self._queue(f"{module.__name__}.{name}", found, (id(vars(module)), name))
        return module.__name__

    def _class(self, kind: type, own: Any) -> Any:
        if not self._is_users(kind.__module__):
            return kind.__qualname__
        members = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith("__") or name in _CLASS_DETAILS or isinstance(member, FunctionType)
        }
        return kind.__qualname__, own([members, kind.__bases__])

    def _object(self, value: Any, outline: Any, library_depth: int) -> Any:
        kind, package = type(value), _package(type(value))
        if self._is_users(kind.__module__):
            return outline([kind, _attributes(value, self._left_out)], library_depth=0)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # as by functools.cache
            return outline(wrapped, library_depth=library_depth)
        if package in _SETTINGS_MODULES and hasattr(value, "__dict__"):
            left_out = _RUN_OPTIONS if package == "argparse" else ()
            found = {name: each for name, each in _attributes(value).items() if name not in left_out}
            return outline(found, library_depth=library_depth)
        if package in _VALUE_MODULES or isinstance(value, PurePath):
            return _GENERATED_ID.sub("", repr(value))
        if package in _CONNECTION_MODULES and ".types." not in kind.__module__:  # those are settings
            return kind.__qualname__, re.sub(r"[^/]*@|\?.*", "", str(getattr(value, "base_url", "")))
        if package in sys.stdlib_module_names or library_depth >= MAX_LIBRARY_DEPTH:
            return kind.__qualname__
        with suppress(TypeError, ValueError):  # an array
            return hashlib.sha256(memoryview(value).tobytes()).hexdigest()
        settings = {
            name: each
            for name, each in _attributes(value).items()
            if not _LIBRARY_STATE(name)
            and not isinstance(getattr_static(kind, name, None), functools.cached_property)
        }
        return kind.__qualname__, outline(settings, library_depth=library_depth + 1)

    def _queue(self, name: str, value: Any, place: object) -> None:
        if place not in self._queued and _counts(name, value, self._left_out):
            self._queued.add(place)
            self._waiting.append((name, value))

    def _queue_files(self, module: str, package: str) -> None:
        """Queue the source of a user's module or package, and of those that it imports in turn."""
        for top in dict.fromkeys(name.partition(".")[0] for name in (module, package) if name):
            if top in self._queued or not self._is_users(top):
                continue
            self._queued.add(top)
            for file in _source_files(top):
                with suppress(OSError, SyntaxError, ValueError):
                    self._waiting.append((file.name, source := file.read_bytes()))
                    for code in _nested(compile(source, file, "exec", dont_inherit=True)):
                        for step in dis.get_instructions(code):
                            if step.opname == "IMPORT_NAME":
                                self._queue_files(step.argval, "")

    def _is_users(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top != "evalnest" and top not in sys.stdlib_module_names and not self._is_installed(top)

    def _is_installed(self, top: str) -> bool:
        if top not in self._installed:
            folders = {part for place in _locations(top) for part in place.parts}
            self._installed[top] = not folders.isdisjoint({"site-packages", "dist-packages"})
        return self._installed[top]


def _package(defined: Any) -> str:
    return str(defined.__module__).partition(".")[0]


def _counts(name: Any, value: Any, left_out: re.Pattern[str] = _SECRET_NAME) -> bool:
    """Keys get replaced, which is the very reason for many a resume."""
    could_be_key = isinstance(value, str | None) or "Secret" in type(value).__name__
    return not (could_be_key and isinstance(name, str) and left_out.search(name))


def _attributes(value: object, left_out: re.Pattern[str] = _SECRET_NAME) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    found |= getattr(value, "__dict__", {})
    return {name: member for name, member in sorted(found.items()) if _counts(name, member, left_out)}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _locations(top: str) -> list[Path]:
    """Where a top-level module or package lies, found without importing it."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            return [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]
    return []


def _source_files(top: str) -> list[Path]:
    return sorted(
        file for place in _locations(top) for file in (place.rglob("*.py") if place.is_dir() else [place])
    )

"""Pickling of functions, arguments and outcomes for another process. Importing this imports cloudpickle."""

import inspect
import io
import pickle
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]  # it ships no types
import trio

from evalnest.kernel._bridge import host_is_trio, run_on_asyncio
from evalnest.kernel._errors import NotSendable
from evalnest.kernel._workers import Function

_registry_lock = threading.RLock()


class PickledFunction:
    """Wraps pickled bytes so that they can be forwarded as they are. Unpickling it gives their value."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


def dumps(value: object, what: str) -> bytes:
    """Pickle `value`, or raise `NotSendable` with `what` as its name, such as "the item"."""
    try:
        with io.BytesIO() as file:
            _Pickler(file).dump(value)
            return file.getvalue()
    except Exception as error:
        raise NotSendable(f"{what} cannot be pickled: {error}") from error


def loads(pickled: bytes, what: str) -> Any:
    """Unpickle a value, or raise `NotSendable` with `what` as its name."""
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise NotSendable(f"{what} cannot be unpickled: {type(error).__name__}: {error}") from error


def dump_function(function: Function) -> bytes:
    """Pickle a sync or async function as a sync one. Call it on the kernel's loop.

    In the other process, a coroutine runs on the same kind of loop as this kernel's host.
    """
    return dumps(partial(_call_sync, function, host_is_trio()), "the function")


def dump_outcome(work: Callable[[], object]) -> bytes:
    """Call `work`, and pickle its result or exception for `load_outcome`. Never raises."""
    try:
        return dumps((work(), None), "the result")
    except BaseException as error:
        return _dump_error(error)


def load_outcome(pickled: bytes) -> Any:
    """Return the result, or raise the exception, that `dump_outcome` pickled."""
    value, error = loads(pickled, "the result")
    if error is not None:
        raise error
    return value


def _dump_error(error: BaseException) -> bytes:
    """Pickle as much of an exception as survives, since callers classify it by its class and attributes."""
    if isinstance(error, Exception):  # any other, such as SystemExit, would stop the receiving process
        for form in (error, _PicklableError(error)):
            with suppress(Exception):
                pickled = dumps((None, form), "the exception")
                if str(pickle.loads(pickled)[1]) == str(error):
                    return pickled
    return dumps((None, RuntimeError(f"{type(error).__name__}: {error}")), "the exception")


class _PicklableError:
    """An exception with only its plain attributes, rebuilt without its constructor."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self._error)
        plain = {name: value for name, value in vars(self._error).items() if isinstance(value, str | int)}
        return _rebuild, (kind, str(self._error)), plain


def _rebuild(kind: type[Exception], message: str) -> Exception:
    error = kind.__new__(kind)
    error.args = (message,)
    return error


def _call_sync(function: Function, on_trio: bool, argument: Any) -> Any:
    result = function(argument)
    if not inspect.isawaitable(result):
        return result

    async def wait(awaitable: Awaitable[Any] = result) -> Any:
        return await awaitable

    return trio.run(wait) if on_trio else trio.run(run_on_asyncio, wait)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle is untyped
    """Also pickles by value the code of modules that cannot be imported by name, such as some tests."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, FunctionType | type):
            module = sys.modules.get(value.__module__)
            if module is not None and not _importable(module):
                with _registry_lock:
                    if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                        cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(value)


@cache
def _importable(module: ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    if module.__name__ not in sys.modules or not getattr(module, "__file__", None):
        return True  # cloudpickle handles these itself
    return any(finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))

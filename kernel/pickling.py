"""Functions, arguments and outcomes as bytes for another process. Importing this imports cloudpickle."""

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
    """A value that can be passed on unopened. Unpickling a parcel gives the value itself."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


def dumps(value: object, what: str) -> bytes:
    """Raises `NotSendable`, which names `what` the value is."""
    try:
        with io.BytesIO() as file:
            _Pickler(file).dump(value)
            return file.getvalue()
    except Exception as error:
        raise NotSendable(f"{what} cannot be pickled: {error}") from error


def loads(pickled: bytes, what: str) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise NotSendable(f"{what} cannot be unpickled: {type(error).__name__}: {error}") from error


def dump_function(function: Function) -> bytes:
    """It arrives as a plain function, which awaits on the same kind of loop as this kernel's host."""
    return dumps(partial(_call_to_the_end, function, host_is_trio()), "the function")


def dump_outcome(work: Callable[[], object]) -> bytes:
    """Do `work` and dumps what it returns or raises. This always succeeds."""
    try:
        return dumps((work(), None), "the result")
    except BaseException as error:
        return _dump_error(error)


def load_outcome(pickled: bytes) -> Any:
    """Return or raise what the work did."""
    value, error = loads(pickled, "the result")
    if error is not None:
        raise error
    return value


def _dump_error(error: BaseException) -> bytes:
    """Its class and attributes say whether it is an outage, so as much of them is kept as can travel."""
    if isinstance(error, Exception):  # any other, such as SystemExit, would act on the receiver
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


def _call_to_the_end(function: Function, on_trio: bool, argument: Any) -> Any:
    result = function(argument)
    if not inspect.isawaitable(result):
        return result

    async def wait(awaitable: Awaitable[Any] = result) -> Any:
        return await awaitable

    return trio.run(wait) if on_trio else trio.run(run_on_asyncio, wait)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle is untyped
    """Also sends by value what lives in a module that was loaded from a path, as pytest can load tests."""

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
        return True  # cloudpickle knows what to do with these
    return any(finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))

"""Hooks on users' own objects, for frameworks whose run call takes none. They last only while in use."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_attached: dict[int, ExitStack] = {}
_users: dict[int, int] = {}
_lock = threading.Lock()


@contextmanager
def attached(target: T, hook: Callable[[T], AbstractContextManager[None]]) -> Iterator[None]:
    """Keep `hook(target)` entered until the last conversation that shares `target` has left."""
    key = id(target)
    with _lock:
        if key not in _attached:
            (stack := ExitStack()).enter_context(hook(target))
            _attached[key], _users[key] = stack, 0
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                _attached.pop(key).close()


def wrapping(name: str, wrap: Callable[[Any], Any]) -> Callable[[type], AbstractContextManager[None]]:
    """A hook that wraps a method of a class."""

    @contextmanager
    def hook(kind: type) -> Iterator[None]:
        original = vars(kind)[name]
        # Bound as the class would bind it, since a tracing library may have put a descriptor there.
        wrapped = wrap(lambda self, /, *args, **kwargs: original.__get__(self)(*args, **kwargs))
        setattr(kind, name, functools.update_wrapper(wrapped, original))
        try:
            yield
        finally:
            if vars(kind)[name] is wrapped:  # or a tracing library has wrapped it since
                setattr(kind, name, original)

    return hook

"""Hooks on users' own objects, for frameworks whose run call takes none. They last only while in use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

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

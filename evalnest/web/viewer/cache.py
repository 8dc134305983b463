"""Results that may take long, worked out in threads, so that a page can say so and fill in later."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent import futures
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Cached(NamedTuple, Generic[T]):
    value: T | None
    """None until the first result is there."""
    fresh: bool
    """False while it is of an older version."""


class _Computation(Generic[T]):
    def __init__(self, version: Hashable, compute: Callable[[], T], previous: T | None) -> None:
        self.version, self.value = version, previous
        self.done = futures.Future[None]()
        # Unlike an executor's thread, a daemon does not hold up Ctrl-C.
        threading.Thread(target=self._run, args=[compute], daemon=True).start()

    def _run(self, compute: Callable[[], T]) -> None:
        try:
            self.value = compute()
        except Exception as error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)


class BackgroundCache(Generic[T]):
    """Keeps the latest result of the `size` keys that were last used. A key has one computation at a time."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._entries = OrderedDict[Hashable, _Computation[T]]()

    def get(
        self,
        key: Hashable,
        version: Hashable,
        compute: Callable[[], T],
        *,
        wait: float | None,
        renew: float | None,
    ) -> Cached[T]:
        """Waits `wait` seconds for a first result, or `renew` for a newer one. Raises what `compute` did."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or (entry.done.done() and entry.version != version):
                entry = _Computation(version, compute, entry.value if entry else None)
            self._entries[key] = entry
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        if not futures.wait([entry.done], wait if entry.value is None else renew).done:
            return Cached(entry.value, fresh=False)
        if (error := entry.done.exception()) is not None:
            with self._lock:  # the cause may pass, as a lock does
                self._entries.pop(key, None)
            raise error
        return Cached(entry.value, entry.version == version)

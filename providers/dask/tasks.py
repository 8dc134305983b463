"""The tasks that Dask runs. Only bytes cross it, so its scheduler never needs the user's modules."""

import functools
import hashlib
import importlib.metadata
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import trio

import evalnest
from evalnest.kernel.pickling import dump_outcome, loads
from evalnest.model import UsageError

T = TypeVar("T")

Wanted = Callable[[], bool]
"""Whether a client still holds the program. Dask never interrupts a task, so a program must poll this."""
Program = Callable[[Any, Wanted], Any]
"""Answers a request, in a thread of a Dask worker."""


class LoadedProgram:
    """A program that stays loaded on one worker for as long as a client holds its future."""

    def __init__(self, pickled: bytes, build: str) -> None:
        """`build` is the caller's `this_build()`."""
        self._pickled, self._build, self._lock = pickled, build, threading.Lock()
        self._program: Program | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedProgram, (self._pickled, self._build)

    def load(self) -> Program:
        if self._build != this_build():  # it would score differently, or misread what it is sent
            raise UsageError(f"a worker has evalnest {this_build()}, and this process has {self._build}")
        with self._lock:
            if self._program is None:
                self._program = loads(self._pickled, "the code, on a worker,")
            return self._program


@functools.cache
def this_build() -> str:
    """The version, and a digest of the source, since two checkouts can share a version."""
    digest, root = hashlib.sha256(), Path(evalnest.__file__).parent
    for folder in sorted(path for path in root.iterdir() if path.is_dir()):
        for file in sorted(folder.rglob("*.py")):
            digest.update(file.read_text(encoding="utf-8").encode())
    return f"{importlib.metadata.version('evalnest')} (source {digest.hexdigest()[:8]})"


def perform(program: LoadedProgram, request: bytes, program_key: str) -> bytes:
    from distributed import get_worker

    data = get_worker().data
    return dump_outcome(lambda: program.load()(loads(request, "the item"), lambda: program_key in data))


async def while_wanted(wanted: Wanted, work: Callable[[], Awaitable[T]]) -> T | None:
    """Cancel `work` once nobody waits for it, so that a stopped run stops spending."""

    async def watch() -> None:
        while wanted():
            await trio.sleep(0.25)
        nursery.cancel_scope.cancel()

    result, failure = None, None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            result = await work()
        except Exception as error:
            failure = error  # raised outside the nursery, which would wrap it in a group
        nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure
    return result

"""A model's replies on disk, one small JSON file each, so that any number of processes can share a folder."""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

log = logging.getLogger("evalnest.judge")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def cache_key(*parts: Any) -> str:
    """A key for all that a reply depends on. Users' cache folders rely on this form."""
    return digest(json.dumps(parts))


class ReplyCache:
    """A file that cannot be read is a miss. A folder that cannot be written logs one warning."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser()
        self._threads = trio.CapacityLimiter(2)
        self._warned = False

    async def read(self, keys: Iterable[str]) -> dict[str, Any]:
        """The JSON value of each key that is there."""
        return await trio.to_thread.run_sync(self._read, keys, limiter=self._threads, abandon_on_cancel=True)

    async def write(self, values: Mapping[str, Any]) -> None:
        try:
            await trio.to_thread.run_sync(self._write, values, limiter=self._threads, abandon_on_cancel=True)
        except OSError as error:
            if not self._warned:
                log.warning("replies cannot be cached in %s: %s", self._folder, error)
            self._warned = True

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key[2:]}.json"

    def _read(self, keys: Iterable[str]) -> dict[str, Any]:
        values = {}
        for key in keys:
            with suppress(OSError, ValueError):
                values[key] = json.loads(self._path(key).read_bytes())
        return values

    def _write(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            path = self._path(key)
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = path.with_suffix(f".{uuid.uuid4().hex}")
            temporary.write_text(json.dumps(value))
            temporary.replace(path)

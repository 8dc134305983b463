"""Server-sent events, read under the size limit that every reply has."""

import json
from collections.abc import Callable
from typing import Any

import httpx2

from evalnest.model import EvalnestError
from evalnest.providers.http import read_body


async def read_events(response: httpx2.Response, limit: int, take: Callable[[Any], object]) -> bool:
    """Give `take` the JSON of each event as it arrives. Returns whether `[DONE]` came."""
    parser = _EventParser(take)
    await read_body(response, limit, parser.feed)
    parser.feed(b"\n\n")
    return parser.done


class _EventParser:
    """Lines are cut as bytes: as text they would also break at U+2028, which JSON may hold."""

    def __init__(self, take: Callable[[Any], object]) -> None:
        self._take = take
        self._line = bytearray()
        self._data: list[bytearray] = []
        self.done = False

    def feed(self, chunk: bytes) -> None:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            line, self._line = (self._line + piece).removesuffix(b"\r"), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line:
                self._dispatch()
        self._line += rest

    def _dispatch(self) -> None:
        data, self._data = b"\n".join(self._data).strip(), []
        if data == b"[DONE]":
            self.done = True
        elif data:
            try:
                event = json.loads(data)
            except (ValueError, RecursionError):
                raise EvalnestError("the stream holds an event whose data is not JSON") from None
            self._take(event)

"""Replies that arrive piece by piece, under the size limit that all providers' replies have."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from evalnest.model import EvalnestError
from evalnest.providers.http import Streamed, read_bounded


async def read_chunks(response: Streamed, limit: int, take: Callable[[bytes], object]) -> bytes:
    """The body. `take` gets each piece as it arrives."""
    return await read_bounded(_Tapped(response, take), limit)


async def read_events(response: Streamed, limit: int, take: Callable[[Any], object]) -> bool:
    """Give `take` the JSON of each server-sent event as it arrives. Returns whether `[DONE]` came."""
    events = _Events(take)
    await read_chunks(response, limit, events.feed)
    events.feed(b"\n\n")
    return events.done


class _Tapped:
    def __init__(self, response: Streamed, take: Callable[[bytes], object]) -> None:
        self._response, self._take = response, take

    @property
    def headers(self) -> Mapping[str, str]:
        return self._response.headers

    async def __anext__(self) -> bytes:
        self._take(chunk := await anext(self._chunks))
        return chunk

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    def aiter_raw(self) -> AsyncIterator[bytes]:
        self._chunks = self._response.aiter_raw()
        return self


class _Events:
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

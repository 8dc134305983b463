"""A request's body, read and unpacked within limits, so that no request can use up the memory."""

import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from starlette.requests import ClientDisconnect, Request

from evalnest.datasets.syntax.json_text import parse_json
from evalnest.model import InputError

MAX_BODY = 32_000_000
"""Bytes in a body, before and after decompression."""
MAX_VALUES = 2_000_000
"""About how many values a body may hold. Parsed, an empty one takes fifty times its two bytes."""
MAX_HELD = 2 * MAX_BODY
"""Bytes in all the bodies that are being received, or wait to be parsed."""
READ_TIMEOUT = 60.0

JSON, JSON_LINES, PROTOBUF = "application/json", "application/x-ndjson", "application/x-protobuf"
_TOO_LARGE = f"the body is over the limit of {MAX_BODY:,} bytes; send smaller batches"
# Each JSON value follows one of these marks. Each small protobuf field has a length below 32.
_JSON_MARKS, _PROTOBUF_MARKS = b"[{,", bytes(range(32))


class Refusal(Exception):
    """The request is not taken. Exporters send it again after a 429 or a 503, and after nothing else."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status

    @property
    def temporary(self) -> bool:
        return self.status in (429, 503)


class Unread(Refusal):
    """A temporary refusal, before the whole body had come."""


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


class BodyReader:
    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytearray]:
        """The body as it was sent. It counts towards `MAX_HELD` until the block ends."""
        stated = request.headers.get("content-length", "")
        if stated.isdecimal() and float(stated) > MAX_BODY:
            raise Refusal(413, _TOO_LARGE)
        body = bytearray()
        try:
            await self._fill(body, request)
            yield body
        finally:
            self._held -= len(body)

    async def _fill(self, body: bytearray, request: Request) -> None:
        try:
            with anyio.fail_after(READ_TIMEOUT):
                async for chunk in request.stream():
                    if len(body) + len(chunk) > MAX_BODY:
                        raise Refusal(413, _TOO_LARGE)
                    if self._held + len(chunk) > MAX_HELD:
                        raise Unread(429, "too many large requests are being received; send it again")
                    body += chunk
                    self._held += len(chunk)
        except (TimeoutError, ClientDisconnect):
            raise Unread(503, f"the body did not arrive whole within {READ_TIMEOUT:g} s") from None


def unpack(sent: bytearray, encoding: str, media: str) -> bytes:
    """The decompressed body, once it is known to be safe to parse."""
    if encoding in ("", "identity"):
        body = bytes(sent)
    elif encoding in ("gzip", "deflate"):
        body = _inflate(sent, encoding)
    else:
        raise Refusal(415, f"the encoding {encoding!r:.40} is not read; use gzip, deflate or none")
    marks = _PROTOBUF_MARKS if media == PROTOBUF else _JSON_MARKS
    if len(body) > MAX_VALUES and len(body) - len(body.translate(None, marks)) > MAX_VALUES:
        raise Refusal(413, f"the body is over the limit of {MAX_VALUES:,} values; send smaller batches")
    return body


def _inflate(sent: bytearray, encoding: str) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32 accepts the header of either encoding
    try:
        body = stream.decompress(sent, MAX_BODY + 1)
    except zlib.error:
        body = b""
    if len(body) > MAX_BODY:
        raise Refusal(413, _TOO_LARGE)
    if not stream.eof or stream.unused_data:
        raise Refusal(400, f"the body is not one whole {encoding} stream")
    return body


def read_json(body: bytes) -> Any:
    data = parse_json(body.decode(errors="surrogateescape"))
    if isinstance(data, InputError):
        raise Refusal(400, str(data))
    return data

"""JSON over HTTP for providers: replies have a size limit, and no redirect is followed."""

import json
import re
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Protocol
from urllib.parse import SplitResult, parse_qsl, urlsplit

from attrs import field, frozen

from evalnest.model import EvalnestError, Outage, UsageError
from evalnest.model.errors import describe

MAX_REPLY = 32 * 2**20
HEADERS = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
"""Replies are asked for uncompressed, so that the size limit bounds memory too."""
_SHORTEST_SECRET = 6


class Streamed(Protocol):
    """A response of httpx or httpx2 whose body has not been read."""

    @property
    def headers(self) -> Mapping[str, str]: ...
    def aiter_raw(self) -> AsyncIterator[bytes]: ...


@frozen(repr=False)
class Endpoint:
    """A URL that takes and gives JSON. Misuse raises `UsageError`; no error quotes a credential."""

    url: str
    headers: Mapping[str, str] = field(factory=dict)
    max_reply: int = MAX_REPLY

    def __attrs_post_init__(self) -> None:
        _split(self.url)
        for name, value in self.headers.items():
            # The HTTP client would quote such a value in its error.
            if not isinstance(value, str) or not re.fullmatch(r"([!-~]+( +[!-~]+)*)?", value):
                raise UsageError(f"the value for {name} is not text that a header can hold; copy it again")

    @property
    def host(self) -> str:
        return _split(self.url).netloc.rpartition("@")[2]

    async def post(self, body: Any) -> Any:
        """The reply's JSON. Its client lives for this call only, and the caller bounds the time.

        Raises `Outage` where a later try may work, and `EvalnestError` for any other bad reply.
        """
        import httpx

        try:
            async with (
                httpx.AsyncClient(verify=certificates(), timeout=None, headers=HEADERS) as client,
                client.stream("POST", self.url, content=encode(body), headers=self.headers) as response,
            ):
                return self.decode(response.status_code, await read_bounded(response, self.max_reply))
        except httpx.TransportError as error:
            raise self.unreachable(error) from None

    def decode(self, status: int, content: bytes) -> Any:
        """The JSON of a successful reply. Raises as `post` does."""
        if 300 <= status < 400:
            raise EvalnestError(f"HTTP {status}: the URL redirects; give the address that it leads to")
        if status < 300:
            with suppress(ValueError, RecursionError):
                return json.loads(content)
        said = " ".join(self.redact(content[:20_000].decode(errors="replace")).split())[:300]
        if status < 300:
            raise EvalnestError(f"the reply from {self.host} is not JSON: {said!r}")
        kind = Outage if is_outage(status) else EvalnestError
        raise kind(f"HTTP {status} from {self.host}: {said}".removesuffix(": "))

    def unreachable(self, error: BaseException) -> Outage:
        return Outage(f"no connection to {self.host}: {self.redact(describe(error))}")

    def redact(self, text: str) -> str:
        """Servers quote a bad key in their errors."""
        for secret in self._secrets():
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return text

    def _secrets(self) -> Iterable[str]:
        url = _split(self.url)
        yield url.password or ""
        yield from (value for name, value in parse_qsl(url.query) if name != "api-version")
        yield from (value.rpartition(" ")[2] for value in self.headers.values())


def is_outage(status: int) -> bool:
    return status in (408, 429) or status >= 500


def encode(body: Any) -> bytes:
    """Strict JSON, so that a NaN or a lone surrogate in one item does not get a whole request refused."""
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(body, default=str), parse_constant=str), ensure_ascii=False)
    return text.encode(errors="replace")


async def read_bounded(response: Streamed, limit: int) -> bytes:
    """The body. Raises `EvalnestError` as soon as it is over `limit` bytes."""
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise EvalnestError("the reply is compressed, though it was asked for uncompressed")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limit:
            raise EvalnestError(f"the reply is over the size limit of {limit:,} bytes")
    return bytes(body)


@cache
def certificates() -> ssl.SSLContext:
    """Loading them takes 30 ms, and a context belongs to no loop."""
    import httpx

    return httpx.create_ssl_context()


def _split(url: str) -> SplitResult:
    """The error leaves the URL out, since it may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(str(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    raise UsageError("the URL is not valid; write it in full, as in http://localhost:8000/score")

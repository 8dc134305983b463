"""The HTTP client of every provider. It limits a reply's size, follows no redirect and keeps no cookie."""

import json
import random
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cache, lru_cache
from http.cookiejar import CookieJar
from typing import Any

import anyio
import httpx2

from evalnest.llm.failures import retry_after
from evalnest.model import EvalnestError, Outage
from evalnest.model.errors import describe
from evalnest.model.outages import is_outage_status
from evalnest.providers.endpoint import Endpoint

MAX_RETRY_AFTER = 120.0
_HEADERS = {
    "accept": "*/*",
    "accept-encoding": "identity",  # so that the size limit bounds memory too
    "content-type": "application/json",
    "user-agent": "evalnest",
}
_CONNECTION_ERRORS = (httpx2.TransportError, ssl.SSLError)


class HTTPClient:
    """Use it on one event loop, and close it. The caller bounds the total time of a request.

    Each request in flight has a connection pool of its own, because one pool slows down as it grows.
    """

    def __init__(self, *, retries: int = 0, timeout: float | None = None) -> None:
        """`retries` are further tries after an outage. `timeout` bounds each wait on the network."""
        self._retries, self._extensions = retries, {"timeout": httpx2.Timeout(timeout).as_dict()}
        self._pools: list[httpx2.AsyncClient] = []
        self._idle: list[httpx2.AsyncClient] = []

    async def request(self, endpoint: Endpoint, path: str = "", body: Any = None, **query: Any) -> Any:
        """The JSON of the reply. Raises as `stream` and `Endpoint.decode` do."""
        async with self.stream(endpoint, path, body, **query) as response:
            return endpoint.decode(response.status_code, await read_body(response, endpoint.max_reply))

    @asynccontextmanager
    async def stream(
        self, endpoint: Endpoint, path: str = "", body: Any = None, **query: Any
    ) -> AsyncIterator[httpx2.Response]:
        """POST `body` as JSON, or GET if there is none. Yields the response before its body is read.

        Raises `Outage` if the connection fails, also while the body is being read.
        """
        url = _join(endpoint.url, path)
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url,
            headers={**_HEADERS, **endpoint.headers},
            content=None if body is None else _encode(body),
            extensions=self._extensions,
        )
        request.url = _URLWithoutSecrets(url.copy_merge_params(query)) if query else url
        pool = self._idle.pop() if self._idle else self._new_pool()
        try:
            async with aclosing(await self._send(pool, request)) as response:
                yield response
        except _CONNECTION_ERRORS as error:
            raise Outage(f"no connection to {endpoint.host}: {endpoint.redact(_why(error))}") from None
        finally:
            self._idle.append(pool)

    async def aclose(self) -> None:
        if self._pools:
            with anyio.move_on_after(5, shield=True):
                for pool in self._pools:
                    await pool.aclose()

    async def _send(self, pool: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
        for attempt in range(self._retries):
            wait = min(0.5 * 2 ** min(attempt, 4), 8) * random.uniform(0.75, 1)
            with suppress(*_CONNECTION_ERRORS):
                response = await pool.send(request, stream=True)
                wait = retry_after(response.headers) or wait
                is_final = response.headers.get("x-should-retry") == "false"  # OpenAI's API sends this
                if is_final or not is_outage_status(response.status_code) or wait > MAX_RETRY_AFTER:
                    return response
                await response.aclose()
            await anyio.sleep(wait)
        return await pool.send(request, stream=True)

    def _new_pool(self) -> httpx2.AsyncClient:
        self._pools.append(httpx2.AsyncClient(verify=certificates(), cookies=_NoCookies()))
        return self._pools[-1]


@cache
def certificates() -> ssl.SSLContext:
    """The system's certificates, or those that SSL_CERT_FILE or SSL_CERT_DIR names.

    The first call blocks while it loads them and imports the transport, so make it off the event loop.
    """
    return httpx2.create_ssl_context()


async def read_body(
    response: httpx2.Response, limit: int, on_chunk: Callable[[bytes], object] | None = None
) -> bytes:
    """Read the whole body. Raises `EvalnestError` as soon as it is over `limit` bytes."""
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise EvalnestError("the reply is compressed, though it was asked for uncompressed")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limit:
            raise EvalnestError(f"the reply is over the size limit of {limit:,} bytes")
        if on_chunk is not None:
            on_chunk(chunk)
    return bytes(body)


def _why(error: BaseException) -> str:
    """On trio, only a cause of the error says what went wrong, such as a certificate that is not trusted."""
    cause = error.__cause__ or error.__context__
    return describe(error) if str(error) or cause is None else f"{describe(error)}: {_why(cause)}"


def _encode(body: Any) -> bytes:
    """Strict JSON, so that a NaN or a lone surrogate in one item does not get a whole request refused."""
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(body, default=str), parse_constant=str), ensure_ascii=False)
    return text.encode(errors="replace")


@lru_cache(maxsize=64)
def _join(base: str, path: str) -> httpx2.URL:
    address, mark, query = base.partition("#")[0].partition("?")
    return _URLWithoutSecrets(f"{address.rstrip('/')}{path}{mark}{query}" if path else base)


class _URLWithoutSecrets(httpx2.URL):
    """httpx2 logs each request's URL as text, and its login or its query may hold a key."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc.decode()}{self.path}"


class _NoCookies(CookieJar):
    def extract_cookies(self, response: Any, request: Any) -> None:
        """Keep none, so that no case sees another's session."""

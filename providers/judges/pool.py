"""The HTTP client beneath a judge's SDK client."""

from functools import cache
from typing import Any

import httpx2

from evalnest.providers.http import MAX_REPLY, read_bounded

_certificates = cache(httpx2.create_ssl_context)  # loading them takes 30 ms


class Pool(httpx2.AsyncClient):
    """Bounds the reply, and leaves out what a judge has no use for: cookies, redirects and merged defaults.

    Those cost a tenth of a call. It also logs no URL, whose query may hold a key.
    """

    def __init__(self) -> None:
        super().__init__(verify=_certificates(), timeout=None)

    def build_request(self, method: str, url: Any, **given: Any) -> httpx2.Request:
        return httpx2.Request(method, url, **{name: given[name] for name in ("params", "headers", "content")})

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        # The client has no public way to ask which transport the environment's proxy settings choose.
        response = await self._transport_for_url(request.url).handle_async_request(request)
        try:
            content = await read_bounded(response, MAX_REPLY)
        finally:
            await response.aclose()
        return httpx2.Response(
            response.status_code, headers=response.headers, content=content, request=request
        )

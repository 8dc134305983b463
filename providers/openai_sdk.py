"""A client of the openai SDK that keeps an `Endpoint`'s promises: a size limit, and no redirect."""

from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from evalnest.providers.http import HEADERS, Endpoint, certificates, read_bounded


def new_sdk(
    endpoint: Endpoint, *, key: str | None, retries: int, timeout: float | None
) -> openai.AsyncOpenAI:
    """It never takes the environment's key. The caller bounds a successful reply that it asks to stream."""
    url = urlsplit(endpoint.url)
    return openai.AsyncOpenAI(
        base_url=url._replace(query="", fragment="").geturl(),
        api_key=key or "none",
        default_headers=HEADERS,
        default_query=dict(parse_qsl(url.query)),
        max_retries=retries,
        timeout=timeout,
        http_client=_BoundedPool(endpoint.max_reply),
    )


class _BoundedPool(httpx2.AsyncClient):
    """The SDK reads a reply whole, and an error's too, so the limit is applied beneath it."""

    def __init__(self, limit: int) -> None:
        super().__init__(verify=certificates())
        self._limit = limit

    async def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        response = await super().send(request, stream=True, follow_redirects=False)
        if stream and response.is_success:
            return response
        try:
            content = await read_bounded(response, self._limit)
        finally:
            await response.aclose()
        return httpx2.Response(
            response.status_code, headers=response.headers, content=content, request=request
        )

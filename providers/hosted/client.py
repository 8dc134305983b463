"""Requests to an Evals API through the openai SDK, which retries and honours Retry-After."""

import inspect
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
import openai
from attrs import evolve

from evalnest.model import EvalnestError
from evalnest.model.errors import describe
from evalnest.providers.http import HEADERS, Endpoint, certificates, encode, read_bounded
from evalnest.providers.judges.settings import TokenProvider

REQUEST_TIMEOUT = 60.0
RETRIES = 3


class _BoundedPool(httpx2.AsyncClient):
    """The SDK reads a reply whole, and an error's too, so the limit is applied beneath it."""

    def __init__(self, limit: int) -> None:
        super().__init__(verify=certificates())
        self._limit = limit

    async def send(self, request: httpx2.Request, **_options: Any) -> httpx2.Response:
        response = await super().send(request, stream=True, follow_redirects=False)
        try:
            content = await read_bounded(response, self._limit)
        finally:
            await response.aclose()
        return httpx2.Response(
            response.status_code, headers=response.headers, content=content, request=request
        )


class EvalsClient:
    """Use it on one loop, and close it. Requests raise as `Endpoint.post` does."""

    def __init__(self, endpoint: Endpoint, token_provider: TokenProvider | None) -> None:
        self._endpoint, self._token_provider = endpoint, token_provider
        url = urlsplit(endpoint.url)
        self._sdk = openai.AsyncOpenAI(
            base_url=url._replace(query="", fragment="").geturl(),
            api_key="none",  # never the environment's: the endpoint's headers hold the credential
            default_query=dict(parse_qsl(url.query)),
            max_retries=RETRIES,
            timeout=REQUEST_TIMEOUT,
            http_client=_BoundedPool(endpoint.max_reply),
        )

    async def get(self, path: str, **query: Any) -> Mapping[str, Any]:
        return await self._request(self._sdk.get, path, query)

    async def post(self, path: str, body: Any) -> Mapping[str, Any]:
        return await self._request(self._sdk.post, path, {}, content=encode(body))

    async def aclose(self) -> None:
        await self._sdk.close()

    def redact(self, text: str) -> str:
        return self._endpoint.redact(text)

    async def _request(self, method: Any, path: str, query: Any, **content: bytes) -> Mapping[str, Any]:
        # `get` and `post` skip the SDK's typed models, which demand fields that Foundry leaves null.
        await self._refresh_token()
        options = {"headers": {**HEADERS, **self._endpoint.headers}, "params": query}
        try:
            response = await method(path, cast_to=httpx2.Response, options=options, **content)
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            raise self._endpoint.unreachable(error.__cause__ or error) from None
        reply = self._endpoint.decode(response.status_code, response.content)
        if not isinstance(reply, dict):
            raise EvalnestError(f"the reply from {self._endpoint.host} is not a JSON object")
        return reply

    async def _refresh_token(self) -> None:
        if self._token_provider is None:
            return
        try:
            given = await anyio.to_thread.run_sync(self._token_provider, abandon_on_cancel=True)
            token = await given if inspect.isawaitable(given) else given
        except Exception as error:
            raise EvalnestError(f"the token provider failed: {describe(error):.300}") from error
        if not isinstance(token, str):
            raise EvalnestError("the token provider must return the token as text")
        headers = {**self._endpoint.headers, "Authorization": f"Bearer {token.strip()}"}
        self._endpoint = evolve(self._endpoint, headers=headers)

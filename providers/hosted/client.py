"""Requests to an Evals API through the openai SDK, which retries and honours Retry-After."""

import inspect
from collections.abc import Mapping
from typing import Any

import anyio
import httpx2
import openai
from attrs import evolve

from evalnest.model import EvalnestError
from evalnest.model.errors import describe
from evalnest.providers.http import HEADERS, Endpoint, encode
from evalnest.providers.judges.settings import TokenProvider
from evalnest.providers.openai_sdk import new_sdk

REQUEST_TIMEOUT = 60.0
RETRIES = 3


class EvalsClient:
    """Use it on one loop, and close it. Requests raise as `Endpoint.post` does."""

    def __init__(self, endpoint: Endpoint, token_provider: TokenProvider | None, *, is_openai: bool) -> None:
        self._endpoint, self._token_provider = endpoint, token_provider
        # The endpoint's headers hold the credential.
        self._sdk = new_sdk(endpoint, key=None, retries=RETRIES, timeout=REQUEST_TIMEOUT)
        # The SDK adds OpenAI's organization, project and custom headers from the environment.
        withheld = () if is_openai else self._sdk.default_headers
        self._headers = {name: openai.omit for name in withheld if name != "Accept"} | HEADERS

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
        options = {"headers": {**self._headers, **self._endpoint.headers}, "params": query}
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

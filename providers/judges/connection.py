"""A judge's chat completion requests. A feature that the server refuses is left out of later ones."""

import logging
import re
from functools import partial
from typing import Any

from attrs import evolve

from evalnest.kernel import dispatch
from evalnest.llm.failures import ServerError
from evalnest.llm.judge import Answer, Prompt, Rejected
from evalnest.model import EvalnestError, Outage, Usage
from evalnest.model.errors import describe
from evalnest.providers.endpoint import MIN_SECRET_IN_PROSE, Endpoint
from evalnest.providers.http import HTTPClient, read_body
from evalnest.providers.judges.replies import read_reply
from evalnest.providers.judges.settings import ChatJudge

log = logging.getLogger("evalnest.judge")

_FORMAT_WORDS = r"response.?format|json.?(schema|object|mode)|structured.?output|schema|grammar"
_FEATURE_WORDS = {
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_completion_tokens",
    "json_schema": _FORMAT_WORDS,
    "json_object": _FORMAT_WORDS,
    "system": r"system.(role|message|prompt)|support 'system'|developer instruction|roles must alternate",
}
"""The optional features of a request, and the words by which an error names each."""


class ChatConnection:
    def __init__(self, judge: ChatJudge) -> None:
        self._judge, self._http = judge, HTTPClient()
        self._endpoint, self._token_provider = judge.access()
        self._token: object = None
        self._state = judge.state

    async def complete(self, prompt: Prompt) -> Answer:
        while True:
            limit = self._output_limit(prompt)
            body, features = self._request(prompt, limit)
            reply = await self._post(body, prompt)
            if isinstance(reply, Answer):
                return reply
            if limit and (ceiling := reply.output_ceiling) and ceiling < limit:
                self._state.output_ceiling = ceiling
            elif not self._drop_feature(reply, features):
                answer = reply.conclude(
                    has_answered=self._state.answers > 0, key_hint=self._endpoint.key_hint
                )
                # An error reports no usage, but a reply that ran into the limit is billed in full.
                return evolve(answer, usage=Usage(None, limit)) if answer.truncated and limit else answer

    async def aclose(self) -> None:
        await self._http.aclose()

    def _output_limit(self, prompt: Prompt) -> int | None:
        limit = self._judge.max_tokens
        if prompt.max_output_tokens:
            limit = max(prompt.max_output_tokens, 2 * (limit or 0))
        return limit and min(limit, self._state.output_ceiling or limit)

    def _request(self, prompt: Prompt, limit: int | None) -> tuple[dict[str, Any], list[str]]:
        """The request's body, and the names of the optional features in it."""
        judge = self._judge
        # `max_tokens` goes first: a server that lacks it says so, but may silently ignore the newer name.
        alternatives: list[list[tuple[str, str, Any]]] = [
            [("temperature", "temperature", judge.temperature)],
            [(name, name, limit) for name in ("max_tokens", "max_completion_tokens")],
        ]
        if prompt.schema is not None:
            schema = {"name": "verdicts", "strict": True, "schema": prompt.schema}
            formats: list[Any] = [{"type": "json_schema", "json_schema": schema}, {"type": "json_object"}]
            alternatives.append([(each["type"], "response_format", each) for each in formats])
        body: dict[str, Any] = {"model": judge.model, "messages": prompt.messages}
        features = []
        for choices in alternatives:
            for feature, name, value in choices:
                if value is not None and feature not in self._state.unsupported:
                    body[name] = value
                    features.append(feature)
                    break
        if "system" in self._state.unsupported:
            body["messages"] = prompt.without_system().messages
        elif prompt.system:
            features.append("system")
        return {**body, **judge.extra_body}, features

    def _drop_feature(self, error: ServerError, features: list[str]) -> bool:
        """Stop using the feature that the error names. Returns whether it named one."""
        for feature in features if error.is_bad_request else ():
            if re.search(_FEATURE_WORDS[feature], error.details, re.IGNORECASE):
                if feature == "temperature" and feature not in self._state.unsupported:
                    log.warning("judge %s takes no temperature, so none is sent", self._judge.model)
                self._state.unsupported.add(feature)
                return True
        return False

    async def _post(self, body: dict[str, Any], prompt: Prompt) -> Answer | ServerError:
        endpoint = await self._authorized()
        async with self._http.stream(endpoint, "/chat/completions", body) as response:
            text = (await read_body(response, endpoint.max_reply)).decode(errors="replace")
        read = partial(read_reply, response.status_code, headers=response.headers, prompt=prompt.user)
        # Even an answer may quote the key, since a gateway may send its error as the model's reply.
        reply = read(endpoint.redact(text, min_length=MIN_SECRET_IN_PROSE))
        # An error's message is shortened, so short keys too are hidden before it is read.
        return read(endpoint.redact(text)) if isinstance(reply, ServerError) else reply

    async def _authorized(self) -> Endpoint:
        """The endpoint, with the token provider's current token if there is a provider."""
        if (provider := self._token_provider) is None:
            return self._endpoint
        try:
            token = await dispatch(lambda _: provider(), None)
        except Exception as error:
            why = f"its token provider failed: {' '.join(describe(error).split()):.300}"
            raise Outage(why) if self._state.answers else Rejected(why) from error
        try:
            if token is None or token != self._token:
                self._endpoint, self._token = self._endpoint.with_token(token), token
        except EvalnestError as error:
            raise Rejected(str(error)) from None
        return self._endpoint

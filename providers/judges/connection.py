"""Chat completions through the openai SDK, at the least cost per call."""

import json
import logging
import re
from base64 import b64encode
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2
import openai
from attrs import evolve

from evalnest.kernel import dispatch
from evalnest.llm.judge import Answer, Prompt, Rejected
from evalnest.model import Outage
from evalnest.model.errors import describe
from evalnest.providers.http import HEADERS
from evalnest.providers.judges.pool import Pool
from evalnest.providers.judges.replies import Failure, read_reply
from evalnest.providers.judges.settings import ChatJudge

log = logging.getLogger("evalnest.judge")

_FORMAT_WORDS = r"response.?format|json.?(schema|object|mode)|structured.?output|schema|grammar"
_BLAME = {
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_completion_tokens",
    "json_schema": _FORMAT_WORDS,
    "json_object": _FORMAT_WORDS,
    "system": r"system.(role|message|prompt)|support 'system'|developer instruction|roles must alternate",
}
"""The optional features of a request, and the words with which an error blames each."""
_SHORTEST_SECRET = 6
"""Local servers take placeholder keys such as "x", which must not be blanked out of every message."""
_SHORTEST_IN_VERDICT = 16
"""A shorter one may be a plain word that a verdict needs."""


class ChatConnection:
    """Each call in flight has a client of its own, since one pool slows down as its connections grow."""

    def __init__(self, judge: ChatJudge) -> None:
        self._judge, self._access = judge, judge.access()
        self._unsupported = judge.account.unsupported
        self._has_answered = False

        access, url = self._access, urlsplit(self._access.url)
        self._host = url.netloc.rpartition("@")[2]
        self._base = f"{url.scheme}://{self._host}{url.path.rstrip('/')}"
        password = unquote(url.password or "")
        query = dict(parse_qsl(url.query))
        in_query = [value for name, value in query.items() if name != "api-version"]
        in_headers = [value.rpartition(" ")[2] for value in judge.headers.values()]  # without "Bearer"
        self._secrets = [access.key, password, *in_query, *in_headers]
        self._headers: dict[str, Any] = {**HEADERS, **judge.headers}
        if access.key and access.key_header:
            self._headers |= {access.key_header: access.key, "Authorization": openai.omit}
        if url.username:
            login = b64encode(f"{unquote(url.username)}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
            self._secrets.append(login)
        self._sdk = openai.AsyncOpenAI(
            base_url=self._base,
            api_key=access.key or "none",
            default_query=query,
            max_retries=0,
            timeout=None,
            http_client=Pool(),
        )
        # The SDK's headers about itself tell a judge nothing, and cost a tenth of each call. Those that it
        # takes from OPENAI_* variables are not for Azure's eyes.
        own = [*self._sdk.default_headers, "X-Stainless-Retry-Count", "X-Stainless-Read-Timeout"]
        kept = {"accept", "user-agent", "authorization", *map(str.lower, self._headers)}
        for name in own:
            if name.lower() not in kept and (access.foreign or name.startswith("X-Stainless")):
                self._headers[name] = openai.omit
        self._clients = [self._sdk]
        self._idle = [self._sdk]

    async def complete(self, prompt: Prompt) -> Answer:
        while True:
            body, features = self._request(prompt)
            reply = await self._post(body, prompt)
            if isinstance(reply, Answer):
                self._has_answered = True
                return reply
            if not self._step_down(reply, features):
                return reply.conclude(has_answered=self._has_answered)

    async def aclose(self) -> None:
        for client in self._clients:
            await client.close()

    def _request(self, prompt: Prompt) -> tuple[dict[str, Any], list[str]]:
        """The body, with the best features that the server has not refused, and the names of those."""
        judge = self._judge
        schema = {"name": "verdicts", "strict": True, "schema": prompt.schema}
        room = max(prompt.room, 2 * (judge.max_tokens or 0)) if prompt.room else judge.max_tokens
        # `max_tokens` goes first: a server that dislikes it says so, while its successor may be ignored.
        ladders: list[list[tuple[str, str, Any]]] = [
            [("temperature", "temperature", judge.temperature)],
            [(name, name, room) for name in ("max_tokens", "max_completion_tokens")],
            [
                ("json_schema", "response_format", {"type": "json_schema", "json_schema": schema}),
                ("json_object", "response_format", {"type": "json_object"}),
            ],
        ]
        body: dict[str, Any] = {"model": judge.model, "messages": prompt.messages}
        features = []
        for ladder in ladders:
            for feature, name, value in ladder:
                if value is not None and feature not in self._unsupported:
                    body[name] = value
                    features.append(feature)
                    break
        if "system" in self._unsupported:
            body["messages"] = [{"role": "user", "content": f"{prompt.system}\n\n{prompt.user}"}]
        else:
            features.append("system")
        return {**body, **judge.extra_body}, features

    def _step_down(self, failure: Failure, features: list[str]) -> bool:
        """Give up the feature that the error blames, if it blames one."""
        for feature in features if failure.blames_request else ():
            if re.search(_BLAME[feature], failure.details, re.IGNORECASE):
                if feature == "temperature" and feature not in self._unsupported:
                    log.warning("judge %s takes no temperature, so none is sent", self._judge.model)
                self._unsupported.add(feature)
                return True
        return False

    async def _post(self, body: dict[str, Any], prompt: Prompt) -> Answer | Failure:
        token = await self._token()
        headers = self._headers | {"Authorization": f"Bearer {token}"} if token else self._headers
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            # Bytes spare the SDK its typed models, a whole URL a merge, and stated options a deep copy each.
            response = await client.post(
                f"{self._base}/chat/completions",
                cast_to=httpx2.Response,
                content=json.dumps(body).encode(),
                options={"headers": headers, "params": {}, "max_retries": 0, "timeout": None},
            )
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            why = self._redact(describe(error.__cause__ or error), token)
            raise Outage(f"no connection to {self._host}: {why}") from None
        finally:
            self._idle.append(client)
        reply = read_reply(response.status_code, response.text, response.headers, prompt.user)
        if isinstance(reply, Failure):  # servers quote a bad key; blank it before the message is shortened
            text = self._redact(response.text, token)
            return read_reply(response.status_code, text, response.headers, prompt.user)
        text = self._redact(
            reply.text, token, _SHORTEST_IN_VERDICT
        )  # a gateway may word its error as a reply
        return reply if text == reply.text else evolve(reply, text=text)

    async def _token(self) -> str | None:
        provider = self._access.token
        if provider is None or isinstance(provider, str):
            return provider
        try:
            token = await dispatch(lambda _: provider(), None)
        except Exception as error:
            why = f"its token provider failed: {' '.join(describe(error).split()):.300}"
            raise Outage(why) if self._has_answered else Rejected(why) from error
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
            raise Rejected("its token provider must return the token as text")
        return token.strip()

    def _redact(self, text: str, token: str | None, shortest: int = _SHORTEST_SECRET) -> str:
        for secret in (*self._secrets, token):
            if secret and len(secret) >= shortest:
                text = text.replace(secret, "[hidden]").replace(secret.replace("/", "\\/"), "[hidden]")
        return text

    def _new_client(self) -> openai.AsyncOpenAI:
        client = self._sdk.with_options(http_client=Pool())
        self._clients.append(client)
        return client

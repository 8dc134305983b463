"""An agent behind an HTTP endpoint."""

import inspect
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import httpx2

from evalnest.model import EvalnestError, Message, Outage, UsageError
from evalnest.model.context import ConversationContext, asked_names
from evalnest.model.frozen import thaw
from evalnest.model.outages import UNAVAILABLE
from evalnest.model.structured import plain
from evalnest.providers.agents.adapter import Adapter, AdapterDialogue
from evalnest.providers.agents.blame import AgentFailed, call_hook, check_finish
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.sse import read_events
from evalnest.providers.agents.steps import StepRecorder
from evalnest.providers.endpoint import MAX_REPLY, Endpoint
from evalnest.providers.http import HTTPClient, certificates, read_body
from evalnest.transcripts import read_tools
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import as_text, describe_shape, fields_of, several
from evalnest.transcripts.messages import read_into
from evalnest.transcripts.usage import read_usage

_SET_UP_WRONGLY = (401, 402, 403, 404, 405, 407, 415, 422)
"""Statuses that say that the request never reached the agent: its key, URL or body is wrong."""


class HTTPAgent(Adapter):
    """POSTs `{"query", "history"}` to `url`, or whatever `body(query, history)` returns.

    `body` may also ask by name for `case`, `environment` and `conversation_id`, which is new for each case.
    The reply is JSON with `response` or `messages`, plain text, or server-sent events; see docs/agents.md.
    No redirect is followed, no request is repeated, and no cookie is kept.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: Callable[..., Any] | None = None,
        max_reply: int = MAX_REPLY,
    ) -> None:
        super().__init__()
        self.endpoint = Endpoint(url, dict(headers or {}), max_reply)
        self._body: Callable[..., Any] = body or (lambda query, history: {"query": query, "history": history})
        self._takes_id = "conversation_id" in inspect.signature(self._body).parameters
        self._names = asked_names(self._with_new_id(), "body", positional=2)

    def prepare(self) -> None:
        super().prepare()
        certificates()

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        body = partial(self._with_new_id(), **context.arguments(self._names))
        return _HTTPDialogue(self, context, http, body)

    def _with_new_id(self) -> Callable[..., Any]:
        return partial(self._body, conversation_id=str(uuid.uuid4())) if self._takes_id else self._body


class _HTTPDialogue(AdapterDialogue):
    def __init__(
        self, agent: HTTPAgent, context: ConversationContext, http: HTTPClient, body: Callable[..., Any]
    ) -> None:
        super().__init__(agent, context)
        self._endpoint, self._http, self._body = agent.endpoint, http, body

    async def run(self, recording: Recording) -> None:
        reader = _ReplyReader(recording, self._endpoint)
        body = call_hook("body", self._body, thaw(plain("query", recording.input)), self.history)
        try:
            async with self._http.stream(self._endpoint, body=body) as response:
                await reader.read(response)
        finally:
            reader.count()


class _ReplyReader:
    def __init__(self, recording: Recording, endpoint: Endpoint) -> None:
        self._recording, self._endpoint = recording, endpoint
        self._step: StepRecorder = recording.begin()
        self._text: list[str] = []
        self._answered = False
        self._usage: Any = None
        self._model: str | None = None
        recording.calls_recorded = False  # Until the reply brings messages.

    async def read(self, response: httpx2.Response) -> None:
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        limit = self._endpoint.max_reply
        if response.is_success and kind == "text/event-stream":
            try:
                await read_events(response, limit, self._take_event)
            finally:
                if self._text and not self._answered:
                    self._say("".join(self._text))
            if not self._answered:
                raise EvalnestError("the stream ended with no `delta`, `response` or `messages`")
        elif response.is_success and kind == "text/plain":
            # A body of a known length was finished before it was sent.
            whole = "content-length" in response.headers
            body = await read_body(response, limit, None if whole else self._recording.note_token)
            self._say(body.decode(response.encoding or "utf-8", errors="replace"))
        else:
            reply = self._decode(response.status_code, await read_body(response, limit))
            self._take(reply)
            if not self._answered:
                raise EvalnestError(
                    f"the reply needs `response` or `messages`; found {describe_shape(reply)}"
                )

    def count(self) -> None:
        usage = read_usage(self._usage)
        self._recording.add_usage(self._model, usage.input_tokens, usage.output_tokens)

    def _decode(self, status: int, content: bytes) -> Any:
        try:
            return self._endpoint.decode(status, content)
        except EvalnestError as error:
            if status in UNAVAILABLE:
                raise Outage(str(error)) from None
            kind = UsageError if status < 400 or status in _SET_UP_WRONGLY else AgentFailed
            raise kind(str(error)) from None

    def _take_event(self, event: Any) -> None:
        fields = fields_of(event)
        delta = fields.get("delta", fields_of(_choice(fields).get("delta")).get("content"))
        if isinstance(delta, str):
            self._recording.note_token(delta)
            self._text.append(delta)
        self._take(fields)

    def _take(self, reply: Any) -> None:
        fields, recording = fields_of(reply), self._recording
        text = fields.get("response", fields_of(_choice(fields).get("message")).get("content"))
        if fields.get("messages"):
            read_into(builder := TranscriptBuilder(), several(fields["messages"]))
            self._take_messages(builder.finish())
            recording.set_result(text)
        elif isinstance(text, str):
            self._say(text)
        elif text is not None:
            recording.set_result(text)
            self._answered = True
        if fields.get("tools") is not None:
            recording.add_tools(read_tools(fields["tools"]))
        if fields.get("context"):
            recording.context = [as_text(passage) for passage in several(fields["context"])]
        if fields.get("usage"):
            self._usage = fields["usage"]  # Some streams repeat a running total, so the last one counts.
        if isinstance(fields.get("model"), str):
            self._model = fields["model"]
        if error := fields.get("error"):
            said = as_text(fields_of(error).get("message") or error)
            raise AgentFailed(self._endpoint.redact(said)[:1000])
        check_finish(_choice(fields).get("finish_reason"))

    def _take_messages(self, messages: Sequence[Message]) -> None:
        """They may be the whole conversation, in which case this turn follows the last copy of the query."""
        users = [index for index, said in enumerate(messages) if said.role == "user"]
        echoes = [index for index in users if messages[index].text == self._recording.query] or users
        self._step.final = messages[echoes[-1] + 1 :] if echoes else messages
        if echoes and messages[0].role == "system":
            self._recording.system = messages[0].text
        self._answered = self._recording.calls_recorded = True

    def _say(self, text: str) -> None:
        self._step.log = [{"role": "assistant", "content": text}]
        self._answered = True


def _choice(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    """An endpoint that imitates Chat Completions is read as text: the agent's own calls are not in it."""
    return fields_of(next(iter(several(reply.get("choices"))), None))

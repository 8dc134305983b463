"""One chat completion, put together from its chunks or taken whole."""

import secrets
from collections import defaultdict
from typing import Any

from attrs import define, field

from evalnest.model import EvalnestError
from evalnest.providers.agents.recording import Recording
from evalnest.providers.endpoint import Endpoint
from evalnest.transcripts.coerce import as_text, fields_of, several
from evalnest.transcripts.usage import count, read_usage

_UNFINISHED = {
    None: "the model's reply ended before it was complete",
    "length": "the model's reply was cut off at its token limit",
    "content_filter": "the model's reply was stopped by a content filter",
}


@define
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(factory=list)


class CompletionBuilder:
    def __init__(self, recording: Recording, model: str, endpoint: Endpoint) -> None:
        self._recording, self._model, self._endpoint = recording, model, endpoint
        self._text: list[str] = []
        self._calls: dict[object, _PartialCall] = defaultdict(_PartialCall)
        self._usage: Any = None
        self.finish_reason: str | None = None

    def take(self, piece: Any) -> None:
        """A chunk, or the whole completion."""
        fields = fields_of(piece)
        if error := fields.get("error"):
            why = self._endpoint.redact(as_text(fields_of(error).get("message") or error))
            raise EvalnestError(f"the model's server reported an error: {why:.300}")
        self._model, self._usage = fields.get("model") or self._model, fields.get("usage") or self._usage
        for choice in map(fields_of, several(fields.get("choices"))[:1]):
            whole = "delta" not in choice
            said = fields_of(choice.get("message" if whole else "delta"))
            if text := said.get("content") or said.get("refusal"):
                self._text.append(as_text(text))
                self._recording.note_token(not whole)
            for call in map(fields_of, several(said.get("tool_calls"))):
                self._take_call(call, None if whole else call.get("index"))
            self.finish_reason = (
                choice.get("finish_reason") or self.finish_reason or ("stop" if whole else None)
            )

    def message(self) -> dict[str, Any]:
        calls: dict[str, Any] = {}
        for call in self._calls.values():
            id = call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(6)}"
            function = {"name": call.name, "arguments": "".join(call.arguments)}
            calls[id] = {"id": id, "type": "function", "function": function}
        message = {"role": "assistant", "content": "".join(self._text)}
        return {**message, "tool_calls": list(calls.values())} if calls else message

    def conclude(self) -> None:
        """Count the request. Raises `EvalnestError` if the reply is not whole: its calls must not run."""
        usage = read_usage(self._usage)
        cached = count(fields_of(fields_of(self._usage).get("prompt_tokens_details")).get("cached_tokens"))
        self._recording.add_usage(self._model, usage.input_tokens, usage.output_tokens, cached)
        if self.finish_reason in _UNFINISHED:
            raise EvalnestError(_UNFINISHED[self.finish_reason])

    def _take_call(self, part: Any, index: object) -> None:
        """A part with no index is a whole call."""
        call, function = self._calls[object() if index is None else index], fields_of(part.get("function"))
        call.id, call.name = call.id or part.get("id") or "", call.name or function.get("name") or ""
        call.arguments.append(as_text(function.get("arguments") or ""))

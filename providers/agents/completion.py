"""One chat completion, put together from its chunks or taken whole."""

import secrets
from collections.abc import Mapping
from typing import Any

from attrs import define, field

from evalnest.llm.usage import read_chat_usage
from evalnest.model import Outage, Usage
from evalnest.model.outages import excuse_status
from evalnest.model.structured import parsed
from evalnest.providers.agents.blame import AgentFailed, check_finish, check_stream_end
from evalnest.providers.agents.recording import Recording
from evalnest.providers.endpoint import Endpoint
from evalnest.transcripts.coerce import as_text, fields_of, several

_REASONING = ("reasoning_content", "reasoning")
"""Where servers put the model's reasoning. DeepSeek refuses a request that does not send it back."""


@define
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(factory=list)
    extra_content: Any = None
    """Gemini's thought signature, which it needs back."""


class CompletionBuilder:
    def __init__(self, recording: Recording, model: str, endpoint: Endpoint) -> None:
        self._recording, self._model, self._endpoint = recording, model, endpoint
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._thinking: list[str] = []
        """Mistral's reasoning, which is a part of the content."""
        self._echoed: dict[str, Any] = {}
        self._calls: list[_PartialCall] = []
        self._by_index: dict[object, _PartialCall] = {}
        self._usage: Any = None
        self.finish_reason: str | None = None

    def take(self, piece: Any) -> None:
        """A chunk, or the whole completion."""
        fields = fields_of(piece)
        if error := fields.get("error"):
            code, why = fields_of(error).get("code"), self._endpoint.redact(as_text(error))
            raise model_error(code if isinstance(code, int) else 0, f"its server reported {why:.300}")
        self._model, self._usage = fields.get("model") or self._model, fields.get("usage") or self._usage
        for choice in map(fields_of, several(fields.get("choices"))[:1]):
            whole = "delta" not in choice
            said = fields_of(choice.get("message" if whole else "delta"))
            self._take_reasoning(said)
            for part in several(said.get("content") or said.get("refusal")):
                if isinstance(part, dict) and part.get("type") == "thinking":
                    self._thinking += map(_text_of, several(part.get("thinking")))
                elif text := _text_of(part):
                    self._text.append(text)
                    self._recording.note_token(not whole)
            for call in map(fields_of, several(said.get("tool_calls"))):
                self._take_call(call, None if whole else call.get("index"))
            self.finish_reason = (
                choice.get("finish_reason") or self.finish_reason or ("stop" if whole else None)
            )

    def message(self) -> dict[str, Any]:
        """The reply, with all that its server wants back in the next request."""
        calls: dict[str, Any] = {}
        for call in self._calls:
            # Mistral takes only ids of nine letters and digits.
            id = call.id if call.id and call.id not in calls else secrets.token_hex(5)[:9]
            function = {"name": call.name, "arguments": "".join(call.arguments) or "{}"}
            signature = {"extra_content": call.extra_content} if call.extra_content else {}
            calls[id] = {"id": id, "type": "function", "function": function, **signature}
        message: dict[str, Any] = {"role": "assistant", "content": "".join(self._text), **self._echoed}
        message |= {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._thinking:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": "".join(self._thinking)}]}
            said = [{"type": "text", "text": message["content"]}] if self._text else []
            message["content"] = [thought, *said]
        return {**message, "tool_calls": list(calls.values())} if calls else message

    def transcribed(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """`message` in the plain form that the transcript keeps."""
        reasoning = "".join(self._thinking or next(iter(self._reasoning.values()), ()))
        plain = {"role": "assistant", "content": "".join(self._text), "tool_calls": message.get("tool_calls")}
        return {**plain, "reasoning_content": reasoning} if reasoning else plain

    def conclude(self) -> None:
        """Count the request. Raises if the reply is not whole: its calls must not run."""
        usage, cached = read_chat_usage(self._usage)
        usage, url = usage or Usage(), self._endpoint.url
        self._recording.add_usage(
            self._model, usage.input_tokens, usage.output_tokens, cached, billed=usage.cost, url=url
        )
        check_stream_end(self.finish_reason)
        check_finish(self.finish_reason)

    def _take_reasoning(self, said: Mapping[str, Any]) -> None:
        for name in _REASONING:
            if isinstance(said.get(name), str):  # DeepSeek wants even an empty one back.
                self._reasoning.setdefault(name, []).append(said[name])
        if said.get("extra_content"):
            self._echoed["extra_content"] = said["extra_content"]
        for detail in map(fields_of, several(said.get("reasoning_details"))):
            _add_detail(self._echoed.setdefault("reasoning_details", []), detail)

    def _take_call(self, part: Mapping[str, Any], index: object) -> None:
        """A part with no index is a whole call. Ollama gives every call the index 0, and a new id."""
        function, id = fields_of(part.get("function")), part.get("id") or ""
        call = None if index is None else self._by_index.get(index)
        if call is None or (function.get("name") and _is_another(call, id, function)):
            self._calls.append(call := _PartialCall())
            self._by_index[index] = call
        call.id, call.name = call.id or id, call.name or function.get("name") or ""
        call.extra_content = part.get("extra_content") or call.extra_content
        call.arguments.append(as_text(function.get("arguments") or ""))


def model_error(status: int, said: str) -> Exception:
    """The exception for an error from the model's server. Only a request that it refused is the agent's."""
    if reason := excuse_status(status, said):
        return Outage(f"{reason}: {said}")
    return AgentFailed(said) if 400 <= status < 500 else Outage(f"the agent's model failed: {said}")


def _text_of(part: Any) -> str:
    return part if isinstance(part, str) else fields_of(part).get("text") or ""


def _is_another(call: _PartialCall, id: str, function: Mapping[str, Any]) -> bool:
    """Some servers repeat the name in each piece of one call, and some give two calls one id or none."""
    if id and call.id and id != call.id:
        return True
    return bool(function.get("arguments")) and parsed("".join(call.arguments)) is not None


def _add_detail(details: list[dict[str, Any]], detail: Mapping[str, Any]) -> None:
    """OpenRouter streams one block of reasoning in pieces, and its signature holds for the whole."""
    last = details[-1] if details else {}
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
    if key and all(last.get(same) == detail.get(same) for same in ("type", "index")):
        text = (last.get(key) or "") + (detail.get(key) or "")
        last |= {name: value for name, value in detail.items() if value} | {key: text}
    else:
        details.append(dict(detail))

"""What the loopback server can be told to answer, and how each reply looks on the wire."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from evalnest.model import ToolCall, Usage

_CRITERION = re.compile(r'^Criterion "(\w+)", levels 1 to (\d+):', re.MULTILINE)


def _criteria(prompt: str) -> dict[str, int]:
    return {name: int(best) for name, best in _CRITERION.findall(prompt)}


@frozen
class Request:
    """One request that the server received."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    """Names are in lower case."""
    body: bytes = field(repr=False)
    time: float
    """When it arrived, by `time.monotonic`."""

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.json["messages"])

    @property
    def prompt(self) -> str:
        """The text of the last message."""
        content = self.messages[-1].get("content") or ""
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    @property
    def criteria(self) -> dict[str, int]:
        """The best level of each criterion that an evalnest judge asks about. Empty for other requests."""
        return _criteria(self.prompt)


@frozen
class Completion:
    """A chat completion. It is streamed when the request asks for a stream."""

    text: str | None = None
    calls: Sequence[ToolCall] = field(default=(), kw_only=True)
    usage: Usage | None = field(default=Usage(100, 20), kw_only=True)
    finish_reason: str | None = field(default=None, kw_only=True)
    refusal: str | None = field(default=None, kw_only=True)


@frozen
class Verdicts:
    """A valid reply to a judge request: `levels` by criterion, and the best level for the rest."""

    levels: Mapping[str, int] = field(factory=dict)
    usage: Usage | None = field(default=Usage(100, 20), kw_only=True)

    def text(self, prompt: str) -> str:
        """The JSON that answers a judge's prompt."""
        reason = "A scripted verdict for tests."
        levels = {name: self.levels.get(name, best) for name, best in _criteria(prompt).items()}
        return json.dumps({name: {"reason": reason, "level": level} for name, level in levels.items()})


@frozen
class Fault:
    """An HTTP error with an OpenAI error body."""

    status: int
    message: str = "a scripted fault"
    code: str | None = field(default=None, kw_only=True)
    param: str | None = field(default=None, kw_only=True)
    retry_after: float | str | None = field(default=None, kw_only=True)


@frozen
class Raw:
    """Any response. Bytes and text go as they are; other values go as JSON."""

    body: Any
    status: int = field(default=200, kw_only=True)
    headers: Mapping[str, str] = field(factory=dict, kw_only=True)


@frozen
class Delay:
    """`reply` after `seconds`; by default, the server's usual reply."""

    seconds: float
    reply: "Reply" = None


@frozen
class Hang:
    """No reply, until the client gives up."""


@frozen
class Drop:
    """The connection closes without a reply."""


Immediate = str | Completion | Verdicts | Fault | Raw | None
Reply = Immediate | Delay | Hang | Drop
"""Text is a completion. None is the usual reply: passing verdicts for a judge, a fixed sentence otherwise."""


def render(reply: Immediate, request: Request, number: int) -> Raw:
    """`number` counts the server's requests, and makes the ids of completions and calls distinct."""
    match reply:
        case Raw():
            return reply
        case Fault():
            error = {"message": reply.message, "type": "error", "param": reply.param, "code": reply.code}
            headers = {} if reply.retry_after is None else {"retry-after": str(reply.retry_after)}
            return Raw({"error": error}, status=reply.status, headers=headers)
        case Completion():
            return _completion(reply, request.json, number)
        case str():
            return render(Completion(reply), request, number)
        case Verdicts():
            return render(Completion(reply.text(request.prompt), usage=reply.usage), request, number)
        case None:
            usual = Verdicts() if request.criteria else "A scripted reply from the loopback server."
            return render(usual, request, number)
    raise TypeError(f"{reply!r:.80} is not a reply; wrap a JSON body in Raw(...)")


def _completion(reply: Completion, asked: Mapping[str, Any], number: int) -> Raw:
    head = {"id": f"chatcmpl-{number}", "created": 1_700_000_000, "model": asked.get("model", "loopback")}
    calls = [_call(call, f"call_{number}_{index}") for index, call in enumerate(reply.calls)]
    finish = reply.finish_reason or ("tool_calls" if calls else "stop")
    usage = reply.usage and {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "total_tokens": reply.usage.tokens,
    }
    if not asked.get("stream"):
        message = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
        choice = {"index": 0, "message": message | ({"tool_calls": calls} if calls else {})}
        choices = [choice | {"finish_reason": finish}]
        return Raw(head | {"object": "chat.completion", "choices": choices, "usage": usage})
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
        for delta in _deltas(reply, calls)
    ]
    if usage and (asked.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Raw(body, headers={"content-type": "text/event-stream"})


def _call(call: ToolCall, default_id: str) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments or {})
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id or default_id, "type": "function", "function": function}


def _deltas(reply: Completion, calls: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant"}
    yield from ({"content": word} for word in re.findall(r"\S+|\s+", reply.text or ""))
    yield from ({"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls))
    if reply.refusal:
        yield {"refusal": reply.refusal}
    yield {}

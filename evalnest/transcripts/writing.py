"""The conversation model as a Chat Completions request, the form that nearly every service takes."""

from collections.abc import Iterable
from typing import Any

from evalnest.model import Message, ToolCall, ToolDefinition
from evalnest.model.frozen import thaw
from evalnest.transcripts.coerce import as_text, fields_of

_USER_PARTS = ("image_url", "input_audio", "file")


def to_chat(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """The messages as Chat Completions dicts.

    That API wants an id on every call, and an answer straight after it. So a call without an id gets one,
    and a call without a result an empty one. Reasoning and results that answer no call are left out.
    """
    written: list[dict[str, Any]] = []
    blank: dict[str | None, dict[str, Any]] = {}
    for message in messages:
        if message.role == "tool":
            # Messages made by hand may hold a result only here, and not on its call.
            if message.call_id in blank:
                blank.pop(message.call_id)["content"] = message.text or ""
            continue
        entry: dict[str, Any] = {"role": message.role, "content": _content(message)}
        written.append(entry)
        for call in message.calls:
            id = call.id or f"call_{len(written)}"
            entry["content"] = entry["content"] or None
            entry.setdefault("tool_calls", []).append(_call(id, call))
            written.append({"role": "tool", "tool_call_id": id, "content": call.result or ""})
            blank.pop(id, None)
            if call.result is None:
                blank[id] = written[-1]
    return written


def tools_to_chat(tools: Iterable[ToolDefinition]) -> list[dict[str, Any]]:
    """The definitions as the `tools` of a Chat Completions request."""
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description}
            | ({} if tool.parameters is None else {"parameters": thaw(tool.parameters)}),
        }
        for tool in tools
    ]


def _content(message: Message) -> Any:
    media = [thaw(part) for part in message.extras if _is_chat_media(part)]
    if message.role != "user" or not media:
        return message.text or ""
    return [{"type": "text", "text": message.text}, *media] if message.text else media


def _is_chat_media(part: Any) -> bool:
    kind = fields_of(part).get("type")
    return kind in _USER_PARTS and kind in part


def _call(id: str, call: ToolCall) -> dict[str, Any]:
    arguments = as_text({} if call.arguments is None else call.arguments)
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

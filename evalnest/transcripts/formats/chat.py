"""OpenAI Chat Completions, read and written. Legacy function calls are read too."""

from collections.abc import Iterable
from typing import Any

from evalnest.model import Message, ToolCall, ToolOutcome
from evalnest.transcripts.builder import Builder, read_arguments, role_of
from evalnest.transcripts.formats.content import read_content, read_tool_message
from evalnest.transcripts.plain import Fields, as_text, decoded, fields_of, first, several

_SPEECH = frozenset({"content", "tool_calls", "function_call", "tool_call_id", "refusal", "audio"})
_PLAIN = frozenset({"role", "content", "name", "tool_calls", "tool_call_id"})
_USER_PARTS = ("image_url", "input_audio", "file")


def claims(message: Fields) -> bool:
    return "role" in message and (len(message) == 1 or not _SPEECH.isdisjoint(message))


def read_plain(builder: Builder, message: dict[str, Any]) -> bool:
    """Read a message that has nothing unusual about it, as most have. Returns False for any other."""
    if not _PLAIN.issuperset(message):
        return False
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        calls = message.get("tool_calls")
        if content is None and calls:
            content = ""
        if type(content) is not str or "think>" in content:
            return False
        calls = _calls(builder, calls) if calls else ()
        builder.add(Message("assistant", content, calls, None, message.get("name")))
    elif type(content) is not str:
        return False
    elif role == "tool":
        builder.result(message.get("tool_call_id"), content, message.get("name"))
    elif role == "user" or role == "system":
        builder.add(Message(role, content, (), None, message.get("name")))
    else:
        return False
    return True


def read(builder: Builder, message: Fields) -> None:
    role, content, name = role_of(message["role"]), message.get("content"), message.get("name")
    if role == "tool":
        failed = message.get("is_error") is True or message.get("status") == "error"
        outcome = ToolOutcome.ERROR if failed else None
        read_tool_message(builder, message.get("tool_call_id"), content, name, outcome)
        return
    draft = builder.begin(role, name)
    builder.reasoning(first(message, "reasoning_content", "reasoning"))
    if not content:
        content = message.get("refusal") or fields_of(message.get("audio")).get("transcript") or content
    read_content(builder, content)
    read_calls(builder, message)
    if content is None and not draft.calls and ("content" not in message or role != "assistant"):
        builder.text(None)


def read_calls(builder: Builder, message: Fields) -> None:
    """Add a message's calls, but for those that its content has already given."""
    draft = builder.current
    given = message.get("tool_calls") or message.get("function_call")
    known = {call.id for call in draft.calls}
    calls = [call for call in several(decoded(given) or None) if fields_of(call).get("id", "") not in known]
    draft.calls.extend(_calls(builder, calls))


def _calls(builder: Builder, given: Any) -> tuple[ToolCall, ...]:
    calls = []
    for call in given if type(given) is list else several(decoded(given)):
        call = fields_of(call)
        if function := call.get("function"):
            function = fields_of(function)
            name, arguments = function.get("name"), read_arguments(function.get("arguments"))
        elif custom := fields_of(call.get("custom")):
            name, arguments = custom.get("name"), read_arguments(custom.get("input"))
        else:
            name, arguments = call.get("name"), read_arguments(first(call, "arguments", "args", "input"))
        calls.append(builder.open_call(name, arguments, call.get("id")))
    return tuple(calls)


def to_chat(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """The messages as a Chat Completions request takes them.

    That API wants an id on every call and its result straight after it. So calls without an id get one, and
    each result is written from its call. Reasoning is left out, and so is a result whose call is unknown.
    """
    written: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "tool":
            if not written or written[-1]["role"] != "tool":
                continue
            _fill_result(written, message)
            continue
        entry: dict[str, Any] = {"role": message.role, "content": _content(message)}
        ids = [call.id or f"call_{len(written)}_{n}" for n, call in enumerate(message.calls)]
        written.append(entry)
        if ids:
            entry["content"] = entry["content"] or None
            entry["tool_calls"] = [_call(id, call) for id, call in zip(ids, message.calls, strict=True)]
            written += [
                {"role": "tool", "tool_call_id": id, "content": call.result or ""}
                for id, call in zip(ids, message.calls, strict=True)
            ]
    return written


def _fill_result(written: list[dict[str, Any]], result: Message) -> None:
    """Messages made by hand may hold a result only in the tool message."""
    for entry in reversed(written):
        if entry["role"] != "tool":
            return
        if entry["tool_call_id"] == result.call_id:
            entry["content"] = entry["content"] or result.text or ""
            return


def _content(message: Message) -> Any:
    media = [part for part in message.extras if fields_of(part).get("type") in _USER_PARTS]
    if message.role != "user" or not media:
        return message.text or ""
    return [{"type": "text", "text": message.text}, *media] if message.text else media


def _call(id: str, call: ToolCall) -> dict[str, Any]:
    arguments = as_text({} if call.arguments is None else call.arguments)
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

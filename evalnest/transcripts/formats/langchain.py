"""LangChain and LangGraph messages. A serialised constructor is read as data, and never instantiated."""

from typing import Any

from evalnest.transcripts.builder import TranscriptBuilder, role_of
from evalnest.transcripts.coerce import Fields, fields_of, first, several
from evalnest.transcripts.formats.chat import read_calls
from evalnest.transcripts.formats.content import flagged_outcome, or_error, read_content, read_tool_message
from evalnest.transcripts.formats.responses import read_tool_item
from evalnest.transcripts.usage import read_usage

_KINDS = ("human", "ai", "system", "tool", "function", "chat", "remove")
# Blocks that repeat an entry of `tool_calls` or `invalid_tool_calls`, which are the better record.
_ECHOES = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "custom_tool_call")
_PROVIDER_ECHOES = ("function_call", "functionCall")


def claims(message: Fields) -> bool:
    kind, body = _unwrapped(message)
    return kind in _KINDS and (kind == "remove" or "content" in body or "tool_calls" in body)


def read(builder: TranscriptBuilder, message: Fields) -> None:
    kind, body = _unwrapped(message)
    if kind == "remove":
        return
    role = role_of(body.get("role") if kind == "chat" else kind)
    if role == "tool":
        content = or_error(body.get("content"), body)
        read_tool_message(builder, body.get("tool_call_id"), content, body.get("name"), flagged_outcome(body))
        return
    builder.begin(role, body.get("name"))
    provider = fields_of(body.get("additional_kwargs"))
    # A call that could not be parsed may even lack its name.
    invalid = [
        {**call, "name": call.get("name") or ""}
        for call in map(fields_of, several(body.get("invalid_tool_calls")))
    ]
    parsed = [*several(body.get("tool_calls")), *invalid]
    calls = parsed or provider.get("tool_calls") or provider.get("function_call")
    builder.reasoning(provider.get("reasoning_content"))
    _read_blocks(builder, body.get("content") or provider.get("refusal"), skip_calls=bool(calls))
    read_calls(builder, calls)
    if role == "assistant":
        metadata = fields_of(body.get("response_metadata"))
        usage = body.get("usage_metadata") or first(metadata, "token_usage", "tokenUsage", "usage")
        builder.spent(read_usage(usage), first(metadata, "model_name", "model"))


def _read_blocks(builder: TranscriptBuilder, content: Any, *, skip_calls: bool) -> None:
    for given in several(content):
        block = fields_of(given)
        kind = str(block.get("type"))
        if skip_calls and (kind in _ECHOES or kind in _PROVIDER_ECHOES):
            continue
        if kind.endswith("_call") and not kind.endswith("tool_call"):
            read_tool_item(builder, block)
        else:
            read_content(builder, [given])


def _unwrapped(message: Fields) -> tuple[str, Fields]:
    """The kind of a message and its fields, from any of the three wrappers."""
    kind = message.get("type")
    if kind == "constructor":
        kind, message = ["", *several(message.get("id"))][-1], fields_of(message.get("kwargs"))
    elif "content" not in message and "data" in message:
        message = fields_of(message["data"])
    return str(kind).removesuffix("Chunk").removesuffix("Message").lower(), message

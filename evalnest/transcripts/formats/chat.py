"""OpenAI Chat Completions, with its legacy function calls."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalnest.model import Message
from evalnest.model.conversation import Role
from evalnest.transcripts.builder import PendingMessage, TranscriptBuilder, read_arguments, role_of
from evalnest.transcripts.coerce import Fields, decoded, fields_of, first, several
from evalnest.transcripts.formats.content import (
    flagged_outcome,
    or_error,
    read_content,
    read_invocation,
    read_tool_message,
)
from evalnest.transcripts.pairing import PendingCall

_SPEAKERS: tuple[Role, ...] = ("user", "assistant", "system")
_SPEECH = frozenset(
    {"content", "tool_calls", "toolCalls", "function_call", "tool_call_id", "refusal", "audio"}
)
# Fields that the plain reader reads, or that say nothing of the conversation.
_PLAIN = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "id", "timestamp", "weight"})
# The SDK writes these on every message of a model's, nearly always empty.
_SELDOM = ("refusal", "function_call", "audio", "reasoning_content", "reasoning")
_FROM_SDK = _PLAIN | {*_SELDOM, "annotations", "provider_specific_fields"}


def claims(message: Fields) -> bool:
    return "role" in message and (len(message) == 1 or not _SPEECH.isdisjoint(message))


def read_plain(builder: TranscriptBuilder, messages: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Read the messages that have nothing unusual about them, as most have, and yield the others.

    Each is yielded with its number, to be read before this goes on. It is `read`, trimmed for speed.
    """
    add = builder.entries.append
    for number, message in enumerate(messages, 1):
        if type(message) is dict and "role" in message:
            if builder.draft is not None:
                builder.end()
            role, content = message["role"], message.get("content")
            if len(message) == 2 and type(content) is str and role in _SPEAKERS and "think>" not in content:
                add(Message(role, content))
                continue
            if _PLAIN.issuperset(message) or (
                _FROM_SDK.issuperset(message) and not any(map(message.get, _SELDOM))
            ):
                if role == "tool" and type(content) is str:
                    builder.result(message.get("tool_call_id"), content, message.get("name"))
                    continue
                calls = message.get("tool_calls")
                if content is None and calls:
                    content = ""
                if type(content) is str and role in _SPEAKERS and "think>" not in content:
                    add(
                        PendingMessage(
                            role, content, _calls(builder, calls) if calls else (), message.get("name")
                        )
                    )
                    continue
        yield number, message


def read(builder: TranscriptBuilder, message: Fields) -> None:
    role, content, name = role_of(message["role"]), message.get("content"), message.get("name")
    if role == "tool":
        id, name = first(message, "tool_call_id", "toolCallId"), name or message.get("function")
        read_tool_message(builder, id, or_error(content, message), name, flagged_outcome(message))
        return
    draft = builder.begin(role, name)
    builder.reasoning(first(message, "reasoning_content", "reasoning"))
    if not content:
        content = message.get("refusal") or fields_of(message.get("audio")).get("transcript") or content
    read_content(builder, content)
    read_calls(builder, message.get("tool_calls") or first(message, "function_call", "toolCalls"))
    for invocation in several(message.get("toolInvocations")):
        read_invocation(builder, fields_of(invocation))
    if content is None and not draft.calls and ("content" not in message or role != "assistant"):
        builder.text(None)


def read_calls(builder: TranscriptBuilder, given: Any) -> None:
    """Add calls to the open message, but for those that it has already, as a content block for instance."""
    draft = builder.current
    known = {call.id for call in draft.calls if call.id}
    calls = [call for call in several(decoded(given) or None) if str(fields_of(call).get("id")) not in known]
    draft.calls.extend(_calls(builder, calls))


def _calls(builder: TranscriptBuilder, given: Any) -> tuple[PendingCall, ...]:
    calls = []
    name: Any
    for call in given if type(given) is list else several(decoded(given)):
        call = call if type(call) is dict else fields_of(call)
        if type(function := call.get("function")) is str:  # Inspect
            name, arguments = function, read_arguments(call.get("arguments"))
        elif function:
            function = function if type(function) is dict else fields_of(function)
            name, arguments = function.get("name"), read_arguments(function.get("arguments"))
        elif custom := fields_of(call.get("custom")):
            name, arguments = custom.get("name"), read_arguments(custom.get("input"))
        else:
            name, arguments = call.get("name"), read_arguments(first(call, "arguments", "args", "input"))
        calls.append(builder.open_call(name, arguments, call.get("id")))
    return tuple(calls)

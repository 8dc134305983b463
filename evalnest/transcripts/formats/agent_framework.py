"""Microsoft Agent Framework messages, from Python or .NET, and those of its forerunner Semantic Kernel."""

from typing import Any

from evalnest.model import ToolOutcome
from evalnest.transcripts.builder import TranscriptBuilder, role_of
from evalnest.transcripts.coerce import Fields, as_data, fields_of, first, several
from evalnest.transcripts.formats.content import result_content

_CALL_IDS = ("call_id", "callId", "image_id", "id")
_HOSTED_ARGUMENTS = ("inputs", "commands", "actions")


def claims(message: Fields) -> bool:
    return "role" in message and ("contents" in message or "items" in message) and "content" not in message


def read(builder: TranscriptBuilder, message: Fields) -> None:
    role = role_of(fields_of(message["role"]).get("value", message["role"]))
    builder.begin(role, first(message, "author_name", "authorName"), keep_empty=role != "tool")
    for given in several(first(message, "contents", "items")):
        content = fields_of(given)
        kind = str(first(content, "type", "$type", "content_type"))
        if isinstance(given, str) or kind == "text":
            builder.text(content.get("text", "") if content else given)
        elif kind in ("text_reasoning", "reasoning"):
            builder.reasoning(content.get("text"))
        elif kind in ("function_call", "functionCall") or kind.endswith("_tool_call"):
            name = first(content, "name", "tool_name") or kind.removesuffix("_tool_call")
            builder.call(name, _arguments(content), first(content, *_CALL_IDS))
        elif kind in ("function_result", "functionResult") or kind.endswith("_tool_result"):
            _read_result(builder, content)
        else:
            # An approval request nests a call that is not made until it appears by itself.
            builder.extra(given)


def _arguments(call: Fields) -> Any:
    if "arguments" in call:
        return call["arguments"]
    return {name: as_data(call[name]) for name in _HOSTED_ARGUMENTS if name in call}


def _read_result(builder: TranscriptBuilder, content: Fields) -> None:
    result = first(content, "result", "output", "outputs", "items")
    text, extras = result_content("" if result is None else result)
    if result is not content.get("items"):
        items = several(content.get("items"))
        extras += tuple(as_data(item) for item in items if fields_of(item).get("type") != "text")
    failed = content.get("exception") is not None or content.get("status") == "failed"
    outcome = ToolOutcome.ERROR if failed else None
    builder.result(first(content, *_CALL_IDS), text, content.get("tool_name"), outcome, extras)

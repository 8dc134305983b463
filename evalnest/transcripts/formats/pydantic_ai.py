"""Pydantic AI messages: requests and responses made of parts, with no roles."""

from typing import Any

from evalnest.model import Message, ToolOutcome
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import Fields, as_text, fields_of, first, several
from evalnest.transcripts.formats.content import read_content
from evalnest.transcripts.usage import read_usage

_OUTCOMES = {
    "failed": ToolOutcome.ERROR,
    "retried": ToolOutcome.ERROR,
    "denied": ToolOutcome.NOT_RUN,
    "skipped": ToolOutcome.NOT_RUN,
    "interrupted": ToolOutcome.UNKNOWN,
}


def claims(message: Fields) -> bool:
    return "parts" in message and message.get("kind") in ("request", "response")


def is_output_tool(name: Any) -> bool:
    """Structured output is a call to a tool of this name. Its arguments are the answer, and nothing runs."""
    return name == "final_result" or str(name).startswith("final_result_")


def read(builder: TranscriptBuilder, message: Fields) -> None:
    if message["kind"] == "request":
        builder.end()
        if message.get("instructions") and not builder.entries:
            builder.add(Message("system", as_text(message["instructions"])))
        for part in several(message["parts"]):
            _read_request_part(builder, fields_of(part))
        return
    builder.begin("assistant")
    for part in several(message["parts"]):
        _read_response_part(builder, fields_of(part))
    builder.spent(read_usage(message.get("usage")), message.get("model_name"))


def read_answer(builder: TranscriptBuilder, arguments: Any) -> None:
    """An output tool's arguments are the whole answer. Text that came with them only leads up to it."""
    if builder.current.texts:
        builder.begin("assistant")
    builder.text(arguments)


def _read_request_part(builder: TranscriptBuilder, part: Fields) -> None:
    kind = part.get("part_kind")
    if kind in ("system-prompt", "user-prompt", "speech"):
        builder.begin("system" if kind == "system-prompt" else "user")
        read_content(builder, first(part, "content", "transcript"))
    elif kind in ("tool-return", "retry-prompt") and part.get("tool_name"):
        _read_result(builder, part)
    else:
        # Feedback on output and the framework's bookkeeping are no turn of the user's.
        builder.begin("system")
        builder.extra(part)


def _read_response_part(builder: TranscriptBuilder, part: Fields) -> None:
    kind = part.get("part_kind")
    if kind in ("text", "speech"):
        builder.text(first(part, "content", "transcript"))
    elif kind == "thinking":
        builder.reasoning(part.get("content"))
    elif kind == "tool-call" and is_output_tool(part.get("tool_name")):
        read_answer(builder, part.get("args"))
    elif kind in ("tool-call", "builtin-tool-call"):
        builder.call(part.get("tool_name"), part.get("args"), part.get("tool_call_id"))
    elif kind == "builtin-tool-return":
        _read_result(builder, part)
    else:
        builder.extra(part)


def _read_result(builder: TranscriptBuilder, part: Fields) -> None:
    if is_output_tool(part.get("tool_name")):
        return
    retry = part.get("part_kind") == "retry-prompt"
    outcome = ToolOutcome.ERROR if retry else _OUTCOMES.get(str(part.get("outcome")))
    text = "" if part.get("content") is None else as_text(part["content"])
    builder.result(part.get("tool_call_id"), text, part.get("tool_name"), outcome)

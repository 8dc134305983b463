"""Anthropic Messages. All that is particular to it lies in its content blocks, which any format may hold."""

from evalnest.transcripts.builder import TranscriptBuilder, role_of
from evalnest.transcripts.coerce import Fields
from evalnest.transcripts.formats.content import read_content


def claims(message: Fields) -> bool:
    return message.get("role") in ("system", "user", "assistant") and bool(
        "content" in message and not message.get("tool_calls") and not message.get("function_call")
    )


def read(builder: TranscriptBuilder, message: Fields) -> None:
    builder.begin(role_of(message["role"]))
    read_content(builder, message["content"])

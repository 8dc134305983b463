"""What a span of the Vercel AI SDK says. It has GenAI names for the model and usage, but not for content."""

from typing import Any

from evalnest.transcripts.coerce import decoded, fields_of, several
from evalnest.transcripts.traces.attributes import structure, text
from evalnest.transcripts.traces.span import Span


def kind(span: Span) -> str | None:
    operation = str(span.attributes.get("ai.operationId"))
    if operation == "ai.toolCall":
        return "tool"
    if operation.endswith((".doGenerate", ".doStream")):
        return "model"
    return "chain" if operation.startswith(("ai.generate", "ai.stream")) else None


def inputs(span: Span) -> list[Any]:
    messages = decoded(span.attributes.get("ai.prompt.messages"))
    return messages if isinstance(messages, list) else []


def outputs(span: Span) -> list[Any]:
    said = span.attributes.get("ai.response.text", span.attributes.get("ai.response.object"))
    calls = decoded(span.attributes.get("ai.response.toolCalls"))
    if isinstance(calls, str) or (said is None and not calls):  # Cut short, or not captured.
        return []
    parts = [{**fields_of(call), "type": "tool-call"} for call in several(calls)]
    return [{"role": "assistant", "content": [said or "", *parts]}]


def tool_name(span: Span) -> Any:
    return span.attributes.get("ai.toolCall.name")


def call_id(span: Span) -> Any:
    return span.attributes.get("ai.toolCall.id")


def tool_arguments(span: Span) -> Any:
    return text(span.attributes, "ai.toolCall.args")


def tool_result(span: Span) -> Any:
    return structure(span.attributes, "ai.toolCall.result")


def tools(span: Span) -> Any:
    return [decoded(tool) for tool in several(decoded(span.attributes.get("ai.prompt.tools")))]


def documents(_span: Span) -> None:
    """The SDK has no retrieval step."""

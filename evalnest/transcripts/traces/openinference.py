"""What a span says in the OpenInference conventions."""

from typing import Any

from evalnest.transcripts.coerce import Fields, decoded, fields_of, first, several
from evalnest.transcripts.traces.attributes import structure, text
from evalnest.transcripts.traces.span import Span

_KINDS = {
    "LLM": "model",
    **{
        name.upper(): name
        for name in ("tool", "agent", "chain", "retriever", "reranker", "guardrail", "evaluator")
    },
}
# smolagents retells each step to the model as text. The tool spans have the calls themselves.
_RETOLD = ("tool-call", "tool-response")


def kind(span: Span) -> str | None:
    if span.name.startswith("handoff") and "tool.name" not in span.attributes:
        return None  # The Agents SDK's note of a handoff, beside the `transfer_to_` call that made it.
    return _KINDS.get(str(span.attributes.get("openinference.span.kind")).upper())


def inputs(span: Span) -> list[Any]:
    return _messages(span, "llm.input_messages", "user")


def outputs(span: Span) -> list[Any]:
    return _messages(span, "llm.output_messages", "assistant")


def tool_name(span: Span) -> Any:
    return span.attributes.get("tool.name")


def call_id(span: Span) -> Any:
    return first(span.attributes, "tool_call.id", "tool.id") or _tool_message(span).get("tool_call_id")


def tool_arguments(span: Span) -> Any:
    given = text(span.attributes, "input.value")
    # Some instrumentation records the Python call rather than the model's arguments.
    call = fields_of(decoded(given))
    positional, named = call.get("args"), call.get("kwargs")
    if not (isinstance(positional, list) and isinstance(named, dict)):
        return given
    schema = fields_of(structure(span.attributes, "tool.parameters"))
    names = list(fields_of(schema.get("properties")) if schema.get("type") == "object" else schema)
    # Values whose names are unknown count as not captured.
    return dict(zip(names, positional, strict=False)) | named if len(positional) <= len(names) else None


def tool_result(span: Span) -> Any:
    return _tool_message(span).get("content", text(span.attributes, "output.value"))


def tools(span: Span) -> Any:
    listed = several(structure(span.attributes, "llm.tools"))
    return [decoded(_member(entry, "tool").get("json_schema")) for entry in listed] or None


def documents(span: Span) -> Any:
    return _documents(span, "retrieval.documents", "reranker.output_documents")


def reranked(span: Span) -> list[Fields]:
    """The documents that a reranker chose from."""
    return _documents(span, "reranker.input_documents")


def _documents(span: Span, *keys: str) -> list[Fields]:
    return [_member(entry, "document") for entry in several(structure(span.attributes, *keys))]


def reports_failure(span: Span) -> bool:
    """LangChain answers an error that it handled with a flagged message, and the span ends well."""
    return _tool_message(span).get("status") == "error"


def _tool_message(span: Span) -> Fields:
    """LangChain's tools return a whole message."""
    message = fields_of(decoded(span.attributes.get("output.value")))
    message = fields_of(first(message, "data", "kwargs")) or message
    return message if "tool_call_id" in message and "content" in message else {}


def _messages(span: Span, key: str, role: str) -> list[Any]:
    if (found := structure(span.attributes, key)) is None:
        return []
    messages = [_member(entry, "message") for entry in several(found)]
    return [_as_chat(message, role) for message in messages if message and message.get("role") not in _RETOLD]


def _as_chat(message: Fields, role: str) -> Fields:
    chat: dict[str, Any] = {"role": message.get("role") or role}
    calls = [_member(call, "tool_call") for call in several(message.get("tool_calls"))]
    if "function_call_name" in message:
        calls.append(
            {"name": message["function_call_name"], "args": message.get("function_call_arguments_json")}
        )
    parts = []
    for entry in several(message.get("contents")):
        part = _member(entry, "message_content")
        if part.get("type") != "tool_use":
            parts.append(part)
        elif not message.get("tool_calls"):  # Otherwise it repeats one of those.
            calls.append(_member(entry, "tool_call") or part)
    content = parts or message.get("content")
    if content is None and "content" in message:
        content = [{"type": "text", "text": None}] if chat["role"] != "tool" else None  # Redacted
    said = {"content": content, "tool_calls": calls or None, "tool_call_id": message.get("tool_call_id")}
    if chat["role"] == "user" and said["tool_call_id"]:  # An Anthropic result
        chat["role"] = "tool"
    chat |= {key: value for key, value in said.items() if value is not None}
    return chat | {"name": message["name"]} if "name" in message and len(chat) > 1 else chat


def _member(entry: Any, name: str) -> Fields:
    return fields_of(fields_of(entry).get(name))

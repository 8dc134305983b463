"""What a span says in the OpenTelemetry GenAI conventions, present and past."""

from typing import Any

from evalnest.transcripts.coerce import Fields, decoded, fields_of, first, several
from evalnest.transcripts.formats.content import bare_error
from evalnest.transcripts.traces.attributes import structure, text
from evalnest.transcripts.traces.span import Span

_KINDS = {
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "completion": "model",
    "execute_tool": "tool",
    "tool": "tool",
    "invoke_agent": "agent",
    "agent": "agent",
    "retrieval": "retriever",
    "create_agent": "setup",
}
_MODEL_HINTS = (
    "gen_ai.request.model",
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.prompt.0.role",
)
_ADK_REQUEST, _ADK_RESPONSE = "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"
_ADK_ARGUMENTS, _ADK_RESULT = "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"
_ADK_HIDDEN = "<elided>"


def kind(span: Span) -> str | None:
    facts = span.attributes
    named = first(facts, "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
    if named is not None:
        return _KINDS.get(str(named).lower(), "chain")
    if "gen_ai.tool.name" in facts:
        return "tool"
    if "agent_name" in facts and "model_name" in facts:  # Older Pydantic AI
        return "agent"
    if first(facts, *_MODEL_HINTS) is not None and "embed" not in span.name.lower():
        return "model"
    return None


def inputs(span: Span) -> list[Any]:
    facts = span.attributes
    request = fields_of(structure(facts, _ADK_REQUEST))
    messages = (
        _listed(structure(facts, "gen_ai.input.messages"))
        or _listed(structure(facts, "gen_ai.prompt"))
        or [_from_event(name, body) for name, body in _events(span) if name.endswith(".message")]
        or _listed(request.get("contents"))
    )
    system = structure(facts, "gen_ai.system_instructions")
    if messages and messages is request.get("contents"):
        system = fields_of(request.get("config")).get("system_instruction")
    if system and messages and fields_of(messages[0]).get("role") not in ("system", "developer"):
        return [{"role": "system", "parts": fields_of(system).get("parts", system)}, *messages]
    return messages


def outputs(span: Span) -> list[Any]:
    facts = span.attributes
    choices = [body for name, body in _events(span) if name == "gen_ai.choice"]
    messages = (
        _listed(structure(facts, "gen_ai.output.messages"))
        or _listed(structure(facts, "gen_ai.completion"))
        or [_from_event("gen_ai.assistant.message", _choice(body)) for body in choices[:1]]
        or _listed(several(fields_of(structure(facts, _ADK_RESPONSE)).get("content")))
    )
    return [{"role": "assistant", **message} for message in messages]


def tool_name(span: Span) -> Any:
    return first(span.attributes, "gen_ai.tool.name", "traceloop.entity.name")


def call_id(span: Span) -> Any:
    return span.attributes.get("gen_ai.tool.call.id")


def tool_arguments(span: Span) -> Any:
    given = _of_tool(span, ("gen_ai.tool.call.arguments", "tool_arguments"), _ADK_ARGUMENTS)
    return _of_event(span, "gen_ai.tool.message", "content") if given is None else given


def tool_result(span: Span) -> Any:
    given = _of_tool(span, ("gen_ai.tool.call.result", "tool_response"), _ADK_RESULT)
    return decoded(_of_event(span, "gen_ai.choice", "message")) if given is None else bare_error(given)


def tools(span: Span) -> Any:
    return structure(span.attributes, "gen_ai.tool.definitions", "llm.request.functions")


def documents(span: Span) -> Any:
    return structure(span.attributes, "gen_ai.retrieval.documents")


def _of_tool(span: Span, keys: tuple[str, ...], adk_key: str) -> Any:
    # With content capture off, Google ADK writes an empty object for both the arguments and the result.
    hidden = span.attributes.get(_ADK_ARGUMENTS) == span.attributes.get(_ADK_RESULT) == "{}"
    return text(span.attributes, *keys) if hidden else text(span.attributes, *keys, adk_key)


def _of_event(span: Span, name: str, key: str) -> Any:
    """Strands logs a tool's arguments and its result as events."""
    return next((event.attributes.get(key) for event in span.events if event.name == name), None)


def _listed(value: Any) -> list[Any]:
    """Messages. Text that an exporter cut short is no longer JSON, and counts as not captured."""
    if isinstance(value, list | tuple) and all(isinstance(member, dict) for member in value):
        return value if isinstance(value, list) else list(value)
    return []


def _events(span: Span) -> list[tuple[str, Fields]]:
    if not span.events and "events" not in "".join(span.attributes):
        return []
    events: list[tuple[str, Fields]] = [(event.name, event.attributes) for event in span.events]
    # Older Pydantic AI keeps its events in an attribute.
    events += [(str(body.get("event.name")), body) for body in _listed(structure(span.attributes, "events"))]
    return [
        (name, fields_of(decoded(body.get("gen_ai.event.content"))) or body)
        for name, body in events
        if name.startswith("gen_ai.") and body.get("content") != _ADK_HIDDEN
    ]


def _choice(body: Fields) -> Fields:
    message = decoded(body.get("message"))
    if isinstance(message, dict):
        return message
    content = first(body, "message", "content")
    return {} if content is None else {"content": content}


def _from_event(name: str, body: Fields) -> Fields:
    message = {"role": name.split(".")[1], **body}
    if "parts" in (whole := fields_of(body.get("content"))):  # Gemini's message, which has the true role.
        return {"role": whole.get("role") or message["role"], "parts": whole["parts"]}
    blocks = _listed(decoded(body.get("content")))
    if blocks and all(len(block) == 1 or "type" in block for block in blocks):
        message["content"] = blocks
    if message["role"] == "tool":
        message.setdefault("tool_call_id", body.get("id"))
    if "content" not in message and "tool_calls" not in message:
        return {"role": message["role"]}
    return message

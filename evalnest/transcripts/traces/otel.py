"""What a span says in the OpenTelemetry GenAI conventions, present and past."""

from typing import Any

from evalnest.transcripts.plain import Fields, decoded, fields_of, first, several
from evalnest.transcripts.traces.attributes import structure, text
from evalnest.transcripts.traces.spans import Span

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
}
_MODEL_HINTS = (
    "gen_ai.request.model",
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.prompt.0.role",
)
_ADK_REQUEST, _ADK_RESPONSE = "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"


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


def tool_arguments(span: Span) -> Any:
    keys = ("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args")
    return text(span.attributes, *keys)


def tool_result(span: Span) -> Any:
    return text(span.attributes, "gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response")


def tools(span: Span) -> Any:
    return structure(span.attributes, "gen_ai.tool.definitions", "llm.request.functions")


def documents(span: Span) -> Any:
    return structure(span.attributes, "gen_ai.retrieval.documents")


def _listed(value: Any) -> list[Any]:
    """Messages. Text that an exporter cut short is no longer JSON, and counts as not captured."""
    if isinstance(value, list | tuple) and all(isinstance(member, dict) for member in value):
        return value if isinstance(value, list) else list(value)
    return []


def _events(span: Span) -> list[tuple[str, Fields]]:
    events: list[tuple[str, Fields]] = [(event.name, event.attributes) for event in span.events]
    # Older Pydantic AI keeps its events in an attribute.
    events += [(str(body.get("event.name")), body) for body in _listed(structure(span.attributes, "events"))]
    return [
        (name, fields_of(decoded(body.get("gen_ai.event.content"))) or body)
        for name, body in events
        if name.startswith("gen_ai.")
    ]


def _choice(body: Fields) -> Fields:
    message = decoded(body.get("message"))
    return message if isinstance(message, dict) else {"content": body.get("message")}


def _from_event(name: str, body: Fields) -> Fields:
    message = {"role": name.split(".")[1], **body}
    blocks = _listed(decoded(body.get("content")))
    if blocks and all(len(block) == 1 or "type" in block for block in blocks):
        message["content"] = blocks
    if message["role"] == "tool":
        message.setdefault("tool_call_id", body.get("id"))
    if "content" not in message and "tool_calls" not in message:
        return {"role": message["role"]}
    return message

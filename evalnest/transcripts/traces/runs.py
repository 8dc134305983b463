"""What a run of Langfuse or LangSmith says. Its input and output are whatever the program passed and got."""

import ast
from typing import Any

from evalnest.transcripts.coerce import Fields, decoded, fields_of, first, several
from evalnest.transcripts.messages import is_message
from evalnest.transcripts.records import find_conversation
from evalnest.transcripts.traces import openinference, otel
from evalnest.transcripts.traces.span import Span

KIND, BY_HAND = "run.kind", "run.by_hand"
INPUT, OUTPUT = "input.value", "output.value"
"""OpenInference's names, so that a tool's run and the outermost one are read as its spans are."""


def run_attributes(
    kind: str | None, given: Any, returned: Any, model: Any, tokens: tuple[Any, Any], cost: Any
) -> dict[str, Any]:
    """A run's facts under the names that the conventions read. What was not recorded is left out."""
    spent = tokens if any(tokens) else (None, None)  # Both tools write zeros where they saw no count.
    attributes = {
        KIND: kind,
        INPUT: given,
        OUTPUT: returned,
        "gen_ai.response.model": model,
        "gen_ai.usage.input_tokens": spent[0],
        "gen_ai.usage.output_tokens": spent[1],
        "gen_ai.usage.cost": decoded(cost) or None,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def kind(span: Span) -> str | None:
    return span.attributes.get(KIND)


def is_logged_by_hand(span: Span) -> bool:
    """Whether the program chose the output, where an instrumentor might print any object."""
    return bool(span.attributes.get(BY_HAND))


def logs_only_text(span: Span) -> bool:
    """Whether a model's response was kept as bare text, which does not show the calls that came with it."""
    return kind(span) == "model" and not _responses(span) and _text(span, OUTPUT) is not None


def inputs(span: Span) -> list[Any]:
    if KIND not in span.attributes:
        return []
    request = _request(span)
    held = _first_of_batch(request.get("messages"))
    found = find_conversation({**request, "messages": held} if held else request)
    if found is None or not found.messages:
        prompt = _text(span, INPUT)
        return [] if prompt is None else [{"role": "user", "content": prompt}]
    messages = [message for message in found.messages if _definition(message) is None]
    system = found.system or fields_of(request.get("config")).get("system_instruction")
    if not system and kind(span) == "model":
        system = fields_of(decoded(span.attributes.get(OUTPUT))).get("instructions")
    if system and all(fields_of(message).get("role") != "system" for message in messages[:1]):
        return [{"role": "system", "content": fields_of(system).get("parts", system)}, *messages]
    return messages


def outputs(span: Span) -> list[Any]:
    if KIND not in span.attributes:
        return []
    if messages := _responses(span):
        return messages
    said = _text(span, OUTPUT)
    return [] if said is None else [{"role": "assistant", "content": said}]


def tool_name(span: Span) -> None:
    """A tool's run has the tool's name."""


def call_id(span: Span) -> None:
    """The converters store it under the GenAI name."""


def tool_arguments(span: Span) -> Any:
    """LangChain logs a tool's arguments as the text of a Python dict."""
    if KIND not in span.attributes:
        return None
    given = span.attributes.get(INPUT)
    if isinstance(given, dict) and given.keys() == {"input"}:
        given = given["input"]
    if not (isinstance(given, str) and given.startswith("{")):
        return None
    try:
        return parsed if isinstance(parsed := decoded(given), dict) else ast.literal_eval(given)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def tool_result(span: Span) -> None:
    """OpenInference's reader has it."""


def tools(span: Span) -> Any:
    if kind(span) != "model":
        return None
    request = _request(span)
    listed = [found for message in several(request.get("messages")) if (found := _definition(message))]
    for holder in (request, request.get("config"), decoded(span.attributes.get(OUTPUT))):
        listed = listed or fields_of(holder).get("tools") or []
    return listed


def documents(span: Span) -> Any:
    if KIND not in span.attributes:
        return None
    found = decoded(span.attributes.get(OUTPUT))
    found = fields_of(found).get("documents", found)
    return [fields_of(each).get("kwargs", each) for each in found] if isinstance(found, list) else None


def _request(span: Span) -> Fields:
    given = decoded(span.attributes.get(INPUT))
    if isinstance(given, list) or is_message(given):
        return {"messages": several(given)}
    return fields_of(given)


def _responses(span: Span) -> list[Any]:
    returned = decoded(span.attributes.get(OUTPUT))
    response = fields_of(returned)
    if generations := _first_of_batch(response.get("generations")):  # LangChain
        returned = fields_of(generations[0]).get("message")
    elif candidates := several(response.get("candidates")):  # Gemini
        returned = fields_of(candidates[0]).get("content")
    elif "parts" in fields_of(response.get("content")):  # Google ADK
        returned = response["content"]
    elif isinstance(returned, list) and returned and "toolName" in fields_of(returned[0]):  # Vercel
        parts = [{**fields_of(call), "type": "tool-call"} for call in returned]
        returned = {"role": "assistant", "content": parts}
    elif response.get("tool_calls") and "type" not in response:
        returned = {"role": "assistant", **response}
    found = find_conversation(returned) if isinstance(returned, list | dict) else None
    return [*found.messages, *found.reply] if found else []


def response_error(span: Span) -> str | None:
    """A failure that a model's response states, though its client raised nothing."""
    returned = decoded(span.attributes.get(OUTPUT)) if kind(span) == "model" else None
    found = find_conversation(returned) if isinstance(returned, dict) else None
    return found.error if found else None


def _text(span: Span, key: str) -> Any:
    """A model's prompt or response that was logged as bare text, unless the span's attributes say more."""
    reading = "inputs" if key == INPUT else "outputs"
    if kind(span) != "model" or getattr(otel, reading)(span) or getattr(openinference, reading)(span):
        return None
    value = span.attributes.get(key)
    if isinstance(value, dict):
        held = _first_of_batch(first(value, "prompts", "generations", "choices", "prompt"))
        value = fields_of(held[0]).get("text", held[0]) if held else None
    return value if isinstance(value, str) else None


def _first_of_batch(value: Any) -> Any:
    """LangChain puts one call's messages in a list of lists. One message may be a pair."""
    listed = several(value)
    return listed[0] if listed and isinstance(listed[0], list) and not is_message(listed[0]) else listed


def _definition(message: Any) -> Any:
    """Langfuse's LangChain handler logs each tool definition as a tool message."""
    fields = fields_of(message)
    content = fields_of(fields.get("content"))
    defines = "function" in content or {"name", "description"} <= content.keys()
    return content if fields.get("role") == "tool" and "tool_call_id" not in fields and defines else None

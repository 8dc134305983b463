"""One conversation in every transcript and trace format that evalnest reads."""

import json
from collections.abc import Callable
from typing import Any

QUERY = "Find me a flight from Paris to Oslo on Friday, and book the cheapest one."
ANSWER = "I booked flight SK842, which leaves at 09:40 on Friday. It cost 129 euros."
ARGUMENTS = {"origin": "CDG", "destination": "OSL", "date": "2026-03-06"}
ARGUMENTS_TEXT = json.dumps(ARGUMENTS)
RESULT = json.dumps({"flights": [{"number": "SK842", "price": 129}, {"number": "AF1274", "price": 164}]})

# Each function writes one turn of four messages: a query, a call, its result and an answer.
Turn = Callable[[str], list[Any]]


def chat(id: str) -> list[Any]:
    call = {"id": id, "type": "function", "function": {"name": "search", "arguments": ARGUMENTS_TEXT}}
    return [
        {"role": "user", "content": QUERY},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": RESULT},
        {"role": "assistant", "content": ANSWER},
    ]


def legacy(id: str) -> list[Any]:
    return [
        {"role": "user", "content": QUERY},
        {"role": "assistant", "function_call": {"name": "search", "arguments": ARGUMENTS_TEXT}},
        {"role": "function", "name": "search", "content": RESULT},
        {"role": "assistant", "content": ANSWER},
    ]


def responses(id: str) -> list[Any]:
    return [
        {"role": "user", "content": QUERY},
        {"type": "function_call", "call_id": id, "name": "search", "arguments": ARGUMENTS_TEXT},
        {"type": "function_call_output", "call_id": id, "output": RESULT},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
    ]


def anthropic(id: str) -> list[Any]:
    call = {"type": "tool_use", "id": id, "name": "search", "input": ARGUMENTS}
    return [
        {"role": "user", "content": QUERY},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": RESULT}]},
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
    ]


def langchain(id: str) -> list[Any]:
    return [
        {"type": "human", "content": QUERY},
        {"type": "ai", "content": "", "tool_calls": [{"id": id, "name": "search", "args": ARGUMENTS}]},
        {"type": "tool", "tool_call_id": id, "content": RESULT},
        {"type": "ai", "content": ANSWER},
    ]


def maf(id: str) -> list[Any]:
    contents = [
        ("user", {"type": "text", "text": QUERY}),
        ("assistant", {"type": "function_call", "call_id": id, "name": "search", "arguments": ARGUMENTS}),
        ("tool", {"type": "function_result", "call_id": id, "result": RESULT}),
        ("assistant", {"type": "text", "text": ANSWER}),
    ]
    return [{"role": role, "contents": [content]} for role, content in contents]


def pydantic_ai(id: str) -> list[Any]:
    tool = {"tool_name": "search", "tool_call_id": id}
    parts = [
        ("request", {"part_kind": "user-prompt", "content": QUERY}),
        ("response", {"part_kind": "tool-call", "args": ARGUMENTS, **tool}),
        ("request", {"part_kind": "tool-return", "content": RESULT, **tool}),
        ("response", {"part_kind": "text", "content": ANSWER}),
    ]
    return [{"kind": kind, "parts": [part]} for kind, part in parts]


def genai(id: str) -> list[Any]:
    parts = [
        ("user", {"type": "text", "content": QUERY}),
        ("assistant", {"type": "tool_call", "id": id, "name": "search", "arguments": ARGUMENTS}),
        ("tool", {"type": "tool_call_response", "id": id, "response": RESULT}),
        ("assistant", {"type": "text", "content": ANSWER}),
    ]
    return [{"role": role, "parts": [part]} for role, part in parts]


def span(trace: str, number: int, attributes: dict[str, str]) -> dict[str, Any]:
    return {
        "traceId": trace,
        "spanId": f"{number + 1:016x}",
        "name": "span",
        "startTimeUnixNano": str(10 * number + 1),
        "endTimeUnixNano": str(10 * number + 9),
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }


def otel(trace: str, turns: int) -> list[Any]:
    """A tool span for each call, and a model span that holds the whole conversation."""
    *asked, answer = conversation(genai, turns)
    model = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(asked)}
    tools = [{"gen_ai.tool.name": "search", "gen_ai.tool.call.id": f"call_{n}"} for n in range(turns)]
    spans = [*tools, model | {"gen_ai.output.messages": json.dumps([answer])}]
    return [span(trace, number, attributes) for number, attributes in enumerate(spans)]


def openinference(trace: str, turns: int) -> list[Any]:
    attributes = {"openinference.span.kind": "LLM", "llm.output_messages.0.message.content": ANSWER}
    for number, message in enumerate(conversation(chat, turns)[:-1]):
        for call in message.pop("tool_calls", ()):
            message["tool_calls.0.tool_call.id"] = call["id"]
            message |= {f"tool_calls.0.tool_call.function.{k}": v for k, v in call["function"].items()}
        attributes |= {f"llm.input_messages.{number}.message.{k}": v for k, v in message.items() if v}
    return [span(trace, 0, attributes)]


def conversation(turn: Turn, turns: int) -> list[Any]:
    return [message for number in range(turns) for message in turn(f"call_{number}")]


def transcripts(turn: Turn, records: int, turns: int) -> list[str]:
    return [json.dumps({"messages": conversation(turn, turns)})] * records


def exports(spans: Callable[[str, int], list[Any]], records: int, turns: int) -> list[str]:
    scopes = ([{"spans": spans(f"{number + 1:032x}", turns)}] for number in range(records))
    return [json.dumps({"resourceSpans": [{"scopeSpans": scope}]}) for scope in scopes]


MESSAGE_FORMATS = (chat, legacy, responses, anthropic, langchain, maf, pydantic_ai, genai)
TRACE_FORMATS = (otel, openinference)

"""An item as a row of an Evals API run. Only the fields that its criteria read are sent."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from evalnest.metrics.judged.evidence import answered
from evalnest.metrics.judged.media import has_media, without_media
from evalnest.model import Item, Message
from evalnest.providers.hosted.inputs import grounding
from evalnest.transcripts import to_chat, tools_to_chat
from evalnest.transcripts.coerce import decoded

ROW_ID = "row_id"
"""The field that pairs a result with its item. The service echoes it in `datasource_item`."""
MAX_ROW = 2_000_000
"""The most bytes that the service takes in one row."""


class Field(NamedTuple):
    type: str
    needs: tuple[str, ...]
    value: Callable[[Item], Any]


def _tools(item: Item) -> list[Any]:
    empty = {"parameters": {"type": "object", "properties": {}}}
    return [empty | tool["function"] for tool in tools_to_chat(item.tools or ())]


def _turns(item: Item) -> list[tuple[list[str], list[str]]]:
    """What the user and the agent said in each turn that is judged."""
    turns: list[tuple[list[str], list[str]]] = [([item.query] if item.query else [], [])]
    for message in answered(item.response_messages):
        if message.role == "user":
            if turns[-1][1]:
                turns.append(([], []))
            turns[-1][0].append(_text(message))
        elif message.role == "assistant" and message.text:
            turns[-1][1].append(message.text)
    return turns


def _said(item: Item, side: int) -> str:
    """One side of the conversation. Several turns are numbered, which pairs each answer with its question."""
    texts = ["\n\n".join(turn[side]) for turn in _turns(item)]
    if len(texts) > 1:
        texts = [f"Turn {number}: {text}" for number, text in enumerate(texts, 1)]
    return without_media("\n\n".join(texts))


def _history(item: Item) -> list[dict[str, Any]]:
    """The conversation up to its last question. The calls of the judged turns are only in the response."""
    judged = [message for message in answered(item.response_messages) if message.role != "tool"]
    while judged and judged[-1].role != "user":
        judged.pop()
    spoken = [evolve(message, calls=()) for message in judged if _text(message)]
    return _conversation([*item.query_messages, *spoken])


def _text(message: Message) -> str:
    """The service refuses any part that is not text."""
    note = "(an image or another file, not shown)" if message.extras and has_media(message) else None
    return "\n".join(filter(None, [without_media(message.text or ""), note]))


def _conversation(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Foundry's form: Chat Completions roles, with calls and results as typed parts of the content."""
    texts = [evolve(message, text=_text(message), extras=()) for message in messages]
    return [_message(chat) for chat in to_chat(texts) if chat["content"] or chat["role"] != "system"]


def _message(chat: dict[str, Any]) -> dict[str, Any]:
    content = chat["content"]
    if chat["role"] == "tool":
        return chat | {"content": [{"type": "tool_result", "tool_result": decoded(without_media(content))}]}
    if chat["role"] == "system":
        return chat
    calls = [_call(call["id"], **call["function"]) for call in chat.get("tool_calls", ())]
    parts = [{"type": "text", "text": content}] if content or not calls else []
    return {"role": chat["role"], "content": [*parts, *calls]}


def _tool_calls(item: Item) -> list[dict[str, Any]]:
    said = [message for message in _conversation(item.response_messages) if message["role"] == "assistant"]
    return [part for message in said for part in message["content"] if part["type"] == "tool_call"]


def _call(id: str, name: str, arguments: str) -> dict[str, Any]:
    read = decoded(arguments)
    # The service takes only an object, and broken arguments must stay visible to its judge.
    given = read if isinstance(read, dict) else {"_raw_arguments": arguments}
    return {"type": "tool_call", "tool_call_id": id, "name": name, "arguments": given}


FIELDS = {
    "query": Field("string", ("query",), lambda item: _said(item, 0)),
    "response": Field("string", ("response",), lambda item: item.response),
    "responses": Field("string", ("response",), lambda item: _said(item, 1)),
    "context": Field("string", ("context",), lambda item: "\n\n".join(item.passages)),
    "grounding": Field("string", ("grounding",), grounding),
    "expected_output": Field("string", ("expected_output",), lambda item: str(item.expected_output)),
    "query_messages": Field("array", ("query",), lambda item: _conversation(item.query_messages)),
    "response_messages": Field("array", ("response",), lambda item: _conversation(item.response_messages)),
    "history_messages": Field("array", ("query",), _history),
    "tool_calls": Field("array", ("tool_calls",), _tool_calls),
    "tool_definitions": Field("array", (), _tools),
    "expected_actions": Field(
        "array", ("expected_calls",), lambda item: [call.name for call in item.expected_calls or ()]
    ),
}


def stand_in(name: str, item: Item) -> str | None:
    """The field to give a built-in evaluator in place of `name`, or None if it should get nothing.

    The service drops the user's messages from a response, and judges only the text that it is given as one.
    """
    if name == "response" and sum(len(answers) for _, answers in _turns(item)) > 1:
        return "responses"
    if name == "query_messages" and any(each.role == "user" for each in answered(item.response_messages)):
        return "history_messages"
    return None if name == "query" and not (item.query or "").strip() else name


def row(row_id: str, item: Item, fields: Iterable[str]) -> dict[str, Any]:
    return {ROW_ID: row_id, "id": item.id or ""} | {name: FIELDS[name].value(item) for name in fields}


def is_too_large(item: Item, fields: Iterable[str]) -> bool:
    text = json.dumps(row("row-1000", item, fields), ensure_ascii=False, default=str)
    return len(text.encode(errors="replace")) > MAX_ROW


def schema(fields: Iterable[str]) -> dict[str, Any]:
    types = {ROW_ID: "string", "id": "string"} | {name: FIELDS[name].type for name in fields}
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}

"""An item as a row of an Evals API run. Only the fields that its criteria read are sent."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from evalnest.model import Item, Message
from evalnest.providers.hosted.inputs import grounding
from evalnest.transcripts import to_chat, tools_to_chat
from evalnest.transcripts.coerce import decoded

ROW_ID = "row_id"
"""The field that pairs a result with its item. The service echoes it in `datasource_item`."""


class Field(NamedTuple):
    type: str
    needs: tuple[str, ...]
    value: Callable[[Item], Any]


def _tools(item: Item) -> list[Any]:
    empty = {"parameters": {"type": "object", "properties": {}}}
    return [empty | tool["function"] for tool in tools_to_chat(item.tools or ())]


def _conversation(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Foundry's form: Chat Completions roles, with calls and results as typed parts of the content."""
    return [_message(message) for message in to_chat(messages)]


def _message(chat: dict[str, Any]) -> dict[str, Any]:
    content = chat["content"]
    if chat["role"] == "tool":
        return chat | {"content": [{"type": "tool_result", "tool_result": decoded(content)}]}
    if chat["role"] == "system":
        return chat
    calls = [_call(call["id"], **call["function"]) for call in chat.get("tool_calls", ())]
    if isinstance(content, list):
        parts = [_image(part) if part["type"] == "image_url" else part for part in content]
    else:
        parts = [{"type": "text", "text": content}] if content or not calls else []
    return {"role": chat["role"], "content": [*parts, *calls]}


def _call(id: str, name: str, arguments: str) -> dict[str, Any]:
    read = decoded(arguments)
    # The service takes only an object, and broken arguments must stay visible to its judge.
    given = read if isinstance(read, dict) else {"_raw_arguments": arguments}
    return {"type": "tool_call", "tool_call_id": id, "name": name, "arguments": given}


def _image(part: dict[str, Any]) -> dict[str, Any]:
    image = part["image_url"]
    return {"type": "input_image", "image_url": image.get("url") if isinstance(image, dict) else image}


FIELDS = {
    "query": Field("string", ("query",), lambda item: item.query),
    "response": Field("string", ("response",), lambda item: item.response),
    "context": Field("string", ("context",), lambda item: "\n\n".join(item.passages)),
    "grounding": Field("string", ("grounding",), grounding),
    "expected_output": Field("string", ("expected_output",), lambda item: str(item.expected_output)),
    "query_messages": Field("array", ("query",), lambda item: _conversation(item.query_messages)),
    "response_messages": Field("array", ("response",), lambda item: _conversation(item.response_messages)),
    "tool_definitions": Field("array", (), _tools),
    "expected_actions": Field(
        "array", ("expected_calls",), lambda item: [call.name for call in item.expected_calls or ()]
    ),
}


def row(row_id: str, item: Item, fields: Iterable[str]) -> dict[str, Any]:
    return {ROW_ID: row_id, "id": item.id or ""} | {name: FIELDS[name].value(item) for name in fields}


def schema(fields: Iterable[str]) -> dict[str, Any]:
    types = {ROW_ID: "string", "id": "string"} | {name: FIELDS[name].type for name in fields}
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}

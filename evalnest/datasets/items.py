"""A record as an item: a recorded run, a query with its response, or a row of scores."""

import re
from typing import Any

from attrs import evolve

from evalnest.datasets import values
from evalnest.datasets.columns import Columns, Layout
from evalnest.datasets.hints import missing_field
from evalnest.datasets.numbering import Numbering
from evalnest.datasets.records import split_record
from evalnest.datasets.type_inference import infer_types
from evalnest.model import InputError, Item, Message
from evalnest.model.paths import plain_name
from evalnest.model.views import call_messages
from evalnest.transcripts import is_transcript, read_item, read_messages
from evalnest.transcripts.coerce import as_text, fields_of, first, several
from evalnest.transcripts.messages import are_messages

# Where a logged exchange keeps its conversation.
_REQUESTS = frozenset(
    {"request", "request_body", "body", "inputs", "contents", "conversations", "values", "value"}
)
_LOGGED = _REQUESTS | {"input", "response", "response_body", "outputs", "output", "choices"}
_SCORE = re.compile(r"score|label|reward|rating")


def read_record(
    record: Any, columns: Columns, format: str | None, numbering: Numbering, *, untyped: bool
) -> Item:
    """Raises `InputError`. The item may still lack its id and its repetition."""
    if not isinstance(record, dict):
        return read_item(infer_types(record, transcript=True) if untyped else record, format=format)
    layout = columns.layout(tuple(record))
    fields, rest = split_record(record, layout, untyped)
    if untyped and fields == {"response": ""}:  # A row of units or notes, which records no run.
        raise InputError("the row has no query and no response; fill it in or delete it")
    fields["metadata"] = rest
    if rest and "id" in fields and "case" not in fields and type(rest.get("epoch")) is int:
        fields["case"] = fields.pop("id")  # Inspect's word for a repetition.
    in_messages = "history" in fields
    for half in ("query", "response"):
        if type(given := fields.get(half, "")) is str:
            continue
        if is_transcript(given):
            in_messages = True
        else:
            fields[half] = as_text(given)
    calls = fields.pop("tool_calls", None)
    if "messages" in fields:
        if are_messages(fields["messages"]):  # A trace brings its own id.
            numbering.fill(fields)
        item = _from_messages(fields, layout, format)
    elif "messages" in columns.paths:
        raise InputError(
            f"the record has no messages at {columns.paths['messages']!r}; add them or remove it"
        )
    elif (logged := _logged_exchange(record, layout, untyped)) is not None:
        beside = {
            name: value for name, value in fields.items() if name not in ("query", "response", "history")
        }
        beside["metadata"] = {key: value for key, value in rest.items() if key not in _LOGGED}
        item = read_item(logged, format=format, **beside)
    elif in_messages:
        item = _from_halves(fields, format)
    elif "query" in fields or "response" in fields or calls is not None or _holds_scores(fields, columns):
        numbering.fill(fields)
        return Item(tool_calls=calls, **fields)
    else:
        raise missing_field(record, wants_cases=False)
    if calls is not None and not item.tool_calls and item.messages is not None:
        messages = (*item.query_messages, *call_messages(calls), *item.response_messages)
        return evolve(item, messages=messages, calls_recorded=True)
    return item


def _from_messages(fields: dict[str, Any], layout: Layout, format: str | None) -> Item:
    raw, rest, query = fields.pop("messages"), fields["metadata"], fields.pop("query", None)
    if "history" in fields:
        rest["history"] = fields.pop("history")
    if (layout.in_turns or isinstance(raw, dict)) and (retrieved := _turns_context(raw)):
        # What was retrieved comes before a record's `context`, which DeepEval uses for background.
        named = [column for column in layout.columns if column.field == "context"]
        if "context" in fields and all(plain_name(c.key) == "context" and not c.chosen for c in named):
            rest["context"] = fields.pop("context")
        fields.setdefault("context", retrieved)
    holder = "request"
    if isinstance(raw, list):
        holder = "messages"
        if layout.in_turns:
            raw = _with_called_tools(raw)
    # The transcript reader knows what may stand beside the messages, such as `system` and `usage`.
    if "response" in layout.fields:
        raw = {**rest, holder: raw, "response": fields.pop("response", None) or None}
    elif rest and holder == "messages":
        raw = {**rest, holder: raw}
    item = read_item(raw, format=format, **fields)
    if query is None or item.query is not None:
        return item
    # Some frameworks record only what the agent produced.
    asked = read_messages(_as_messages(query), format=format)
    return evolve(item, messages=(*asked, *(item.messages or ())), start=len(asked), query=None)


def _from_halves(fields: dict[str, Any], format: str | None) -> Item:
    """A query and a response, of which one at least is messages."""
    history, query, response = (fields.pop(name, None) for name in ("history", "query", "response"))
    if response == "[]" and isinstance(query, list):  # A list of no messages, and not an answer.
        response = None
    if response is None and history is None:  # Ragas keeps the whole conversation in `user_input`.
        return read_item(query, format=format, **fields)
    asked = read_messages(history or [], format=format) + read_messages(_as_messages(query), format=format)
    if isinstance(response, list | dict):
        return read_item({"messages": asked, "response": response}, format=format, start=len(asked), **fields)
    # Text alone does not show whether calls were made.
    return Item(
        messages=(*asked, Message("assistant", response)), start=len(asked), calls_recorded=False, **fields
    )


def _logged_exchange(record: dict[str, Any], layout: Layout, untyped: bool) -> dict[str, Any] | None:
    """The record, if it is a request and a response as an API logged them."""
    structured = type(record.get("input")) in (list, dict) or type(record.get("output")) is list
    if not structured and _REQUESTS.isdisjoint(record) and "choices" not in record:
        return None
    for column in layout.columns:
        if column.field in ("query", "response") and (column.chosen or column.key not in _LOGGED):
            return None
    data: dict[str, Any] = infer_types(record, transcript=True) if untyped else record
    return data if is_transcript(data) else None


def _holds_scores(fields: dict[str, Any], columns: Columns) -> bool:
    """Whether this is a row of recorded scores and labels, which needs no conversation."""
    rest = fields["metadata"]
    if not any(isinstance(value, int | float) for value in rest.values()):
        return False
    if "id" in columns.paths:
        return True
    named = "id" in fields or "case" in fields or any(_SCORE.search(plain_name(key)) for key in rest)
    # Sentences and lists are more likely a run under names that are not known here.
    return named and not any(
        isinstance(value, list | dict) or (isinstance(value, str) and len(value.split()) > 3)
        for value in rest.values()
    )


def _turns_context(conversation: Any) -> list[str]:
    """Foundry and DeepEval keep context on a conversation's turns, and Foundry also beside them."""
    holders = conversation
    if isinstance(conversation, dict):
        holders = [conversation, *several(conversation.get("messages"))]
    found = [first(fields_of(holder), "retrieval_context", "context") for holder in holders]
    return [passage for context in found if context for passage in several(values.context(context))]


def _with_called_tools(turns: list[Any]) -> list[Any]:
    """DeepEval lists a turn's calls, with their results, beside its text."""
    messages: list[Any] = []
    for turn in turns:
        if isinstance(turn, dict) and turn.get("tools_called"):
            messages += call_messages(values.tool_calls(turn["tools_called"]))
        messages.append(turn)
    return messages


def _as_messages(query: Any) -> Any:
    return [Message("user", query)] if isinstance(query, str) else query or []

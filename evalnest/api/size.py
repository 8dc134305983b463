"""How large an item is, found cheaply enough to ask on a request's path."""

import dataclasses
import sys
from itertools import filterfalse
from typing import Any, NamedTuple

import attrs

from evalnest.model import Item

_CHARACTERS_PER_VALUE = 16
"""What any value counts for besides its text, so that a huge structure of empty ones hits the limit too."""
_BYTES_PER_VALUE, _BYTES_PER_ITEM = 120, 1500


class Size(NamedTuple):
    characters: int
    bytes: int
    """About what holding the item costs, if it shares nothing with others."""


def measure(item: Item, limit: int) -> Size:
    """Stops looking soon after `limit` characters."""
    pending: list[Any] = [item.id, item.case, item.context, item.expected_output, item.error, item.unreadable]
    pending += (item.metadata, item.tags, item.references, item.goal, item.persona, item.injection)
    pending += (item.input, item.output, item.state, item.expected_state, item.expected_calls, item.workflow)
    pending = list(filter(None, pending))
    texts: list[Any] = []
    results: list[str | None] = []
    values, opaque, seen = 0, 0, set[int]()
    for tool in item.tools or ():
        pending += (tool.name, tool.description, tool.parameters)
    if item.messages is None:
        pending += (item.query, item.response, item.tool_calls)
    else:  # the query and the response repeat what the messages say
        values = len(item.messages)
        for message in item.messages if values * _CHARACTERS_PER_VALUE <= limit else ():
            texts += (message.text, message.reasoning)
            pending += message.extras
            for call in message.calls:
                pending += (call.name, call.arguments)
                results.append(call.result)
        texts = list(filter(None, texts))
    # A result is usually a tool message's text too.
    counted = max(sum(map(len, filter(None, results))) - sum(map(len, texts)), 0)
    while pending and values * _CHARACTERS_PER_VALUE <= limit:
        value = pending.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, (dict, list, tuple, frozenset)):
            values += len(value)
            if values * _CHARACTERS_PER_VALUE <= limit:
                pending += value
                pending += value.values() if isinstance(value, dict) else ()
        elif isinstance(value, bytes):
            counted += len(value)
        elif value is not None and not isinstance(value, (int, float)) and id(value) not in seen:
            seen.add(id(value))
            pending.append(_fields_of(value))
            opaque += sys.getsizeof(value)  # Arrays and tables count their data in.
    characters = counted + sum(map(len, texts))
    wide = sum([sys.getsizeof(text) - len(text) for text in filterfalse(str.isascii, texts)])
    return Size(
        characters + values * _CHARACTERS_PER_VALUE,
        _BYTES_PER_ITEM + characters + wide + opaque + values * _BYTES_PER_VALUE,
    )


def _fields_of(value: Any) -> tuple[Any, ...]:
    """What a record holds. Other objects, such as a client, lead to much that the item only shares."""
    kind = type(value)
    if attrs.has(kind):
        return tuple(getattr(value, each.name, None) for each in attrs.fields(kind))
    if dataclasses.is_dataclass(kind):
        return tuple(getattr(value, each.name, None) for each in dataclasses.fields(kind))
    return tuple(vars(value).values()) if hasattr(kind, "model_fields") else ()

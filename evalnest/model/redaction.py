"""Changing every text in an item, as a redact hook must: a secret left in one field is still a leak."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from evalnest.model.conversation import ExpectedCall, Message, Step, ToolCall, ToolDefinition, Workflow
from evalnest.model.item import Item
from evalnest.model.matchers import is_matcher

_RECORDS = (Item, Message, ToolCall, ToolDefinition, ExpectedCall, Step, Workflow)
_VIEWS = ("query", "response", "tool_calls")
_TIES = {"id", "call_id", "role", "outcome", "name", "author", "executor", "edges", "start", "repetition"}
_STRUCTURE = frozenset({*_TIES, "duration", "telemetry", "_original"})
"""Fields that hold the conversation together or time it, and are not its content."""


def map_text(item: Item, change: Callable[[str], str]) -> Item:
    """A copy of the item with `change` applied to every text but ids and the names of tools and agents.

    Any other value, such as a number or an object in the metadata, becomes text if `change` alters its text.
    """

    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if value is None or isinstance(value, bool) or is_matcher(value):
            return value
        if isinstance(value, Mapping):
            return {visit(key): visit(member) for key, member in value.items()}
        if isinstance(value, list):
            return [visit(member) for member in value]
        if type(value) in (tuple, frozenset):
            return type(value)(map(visit, value))
        if isinstance(value, _RECORDS):
            content = [field.name for field in attrs.fields(type(value)) if field.name not in _STRUCTURE]
            changes = {name: visit(getattr(value, name)) for name in content}
            if isinstance(value, Item) and value.messages is not None:
                changes |= dict.fromkeys(_VIEWS)  # They are read again from the changed messages.
            return attrs.evolve(value, **changes)
        changed = change(text := str(value))
        return value if changed == text else changed

    redacted: Item = visit(item)
    return redacted

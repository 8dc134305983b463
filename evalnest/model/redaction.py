"""Changing every text in an item, as a redact hook must: a secret left in one field is still a leak."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from evalnest.model.item import Item

_STRUCTURE = frozenset(
    {
        "id",
        "call_id",
        "role",
        "outcome",
        "name",
        "author",
        "executor",
        "edges",
        "telemetry",
        "start",
        "repetition",
    }
)
"""Fields that tie the conversation together, and are not its content."""


def map_text(item: Item, change: Callable[[str], str]) -> Item:
    """A copy of the item with `change` applied to every text but ids and the names of tools and agents."""

    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if isinstance(value, Mapping):
            # A matcher is a mapping with behaviour of its own, which a plain copy would lose.
            return (
                value if "$match" in value else {visit(key): visit(member) for key, member in value.items()}
            )
        if isinstance(value, list | tuple):
            return (tuple if isinstance(value, tuple) else list)(map(visit, value))
        if attrs.has(type(value)):
            content = [field for field in attrs.fields(type(value)) if field.name not in _STRUCTURE]
            return attrs.evolve(value, **{f.alias: visit(getattr(value, f.name)) for f in content if f.init})
        if type(value) is int and (text := change(str(value))) != str(value):
            return text  # a card or phone number, passed to a tool as a number
        return value

    changed: Item = visit(item)
    return changed

"""Items and outcomes as records' bodies. The turns of a conversation share one copy of it."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve, fields

from evalnest.model import Item, Outcome, Score, codec
from evalnest.model.errors import describe

ERASED = "the item was erased"
MISSING_ITEMS = "missing-items"
"""The id of the unreadable item that stands for all that a stored run lacks."""
_WHOLE = "part_of_turn"
_OWN_FIELDS = [each.name for each in fields(Item) if each.name not in ("messages", "tool_calls", "_original")]


def is_missing_items(item: Item) -> bool:
    return item.unreadable is not None and item.id == MISSING_ITEMS


def item_body(item: Item) -> tuple[Item, bytes]:
    """What is stored for the item, and its JSON. One that cannot be written costs no other its record."""
    try:
        return item, codec.to_utf8(item)
    except Exception as error:
        failure = item.error or (item.workflow.fault if item.workflow else None)
        item = Item(id=item.id, error=failure, unreadable=f"the item could not be stored: {describe(error)}")
        return item, codec.to_utf8(item)


def part_body(item: Item, whole: Item, turn: int) -> bytes | None:
    """An earlier turn as its differences from `whole`, which is stored at `turn`, if they are few."""
    if item.messages is None or item.messages != (whole.messages or ())[: len(item.messages)]:
        return None
    data: dict[str, Any] = {_WHOLE: turn, "messages": len(item.messages)}
    for name in _OWN_FIELDS:
        value, other = getattr(item, name), getattr(whole, name)
        if value is not other and value != other:
            if value is not None and not isinstance(value, str | int):
                return None
            data[name] = value
    return codec.to_utf8(data)


def read_item(body: bytes, whole_at: Callable[[int], Item]) -> Item:
    data = codec.parse(body)
    if _WHOLE not in data:
        return codec.from_data(data, Item)
    whole, count = whole_at(data.pop(_WHOLE)), data.pop("messages")
    shared = {name: getattr(whole, name) for name in _OWN_FIELDS}
    return Item(**shared | data, messages=(whole.messages or ())[:count])


def outcome_body(outcome: Outcome) -> tuple[Outcome, bytes]:
    """What is stored for the outcome, and its JSON."""
    # The leaves that need no second try are in `scores` too.
    outcome = evolve(outcome, leaves=(None,)) if outcome.leaves else outcome
    try:
        return outcome, codec.to_utf8(outcome)
    except Exception:  # Its numbers can always be written.
        outcome = without_text(outcome, "the details could not be stored")
        return outcome, codec.to_utf8(outcome)


def without_text(outcome: Outcome, reason: str = ERASED, *, item: Item | None = None) -> Outcome:
    """The same figures. A reason, evidence and even the name of a part may quote the item.

    Agents' scores stay only for those that `item` names.
    """

    def bare(scores: Mapping[str, Score]) -> dict[str, Score]:
        blank: dict[str, Any] = dict.fromkeys(("warnings", "evidence", "children", "shares"), ())
        return {key: evolve(score, reason=reason, **blank) for key, score in scores.items()}

    named = {step.executor for step in item.workflow.steps} if item and item.workflow else ()
    agents = {name: bare(part) for name, part in (outcome.agents or {}).items() if name in named}
    return Outcome(bare(outcome.scores), agents or None, outcome.leaves and (None,), outcome.weight)

"""Splitting a conversation into the query half and the response half that is scored."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

from attrs import evolve

from evalnest.model.conversation import Message
from evalnest.model.errors import UsageError
from evalnest.model.item import Item
from evalnest.model.views import after_first_user_message

Cut = Callable[[Sequence[Message]], int]
"""A user's splitter: given the messages, the index at which the response half begins."""
Split = Literal["last_turn", "full", "per_turn", "last_question"] | Cut | None


def splitter(split: Split) -> Callable[[Item], Sequence[Item]]:
    """The function that gives an item's views. None keeps each item's own cut."""
    if split is None:
        return lambda item: (item,)
    if split == "per_turn":
        return _per_turn
    if split == "last_question":
        return _last_question
    cut = split if callable(split) else _CUTS.get(split)
    if cut is None:
        raise UsageError(f"split={split!r} is unknown; use 'last_turn', 'full', 'per_turn' or a function")
    return lambda item: (_recut(item, cut),)


def for_service(split: Split) -> Split:
    """A recording may end on a goodbye, but in a live conversation the last message was due an answer."""
    return "last_question" if split == "last_turn" else split


def agent_views(item: Item) -> dict[str, Item]:
    """Each agent's own part of a workflow. Expectations describe the whole, so the parts get none.

    An executor that did not finish has a part even if it said nothing, or its figures would omit its crashes.
    """
    if item.workflow is None:
        return {}
    conversations: dict[str, list[Message]] = {}
    errors: dict[str, str] = {}
    unfinished = [step for step in item.workflow.steps if not step.finished]
    # Where one crashed, the others were only cut short by it.
    for step in [step for step in unfinished if step.error] or unfinished:
        errors.setdefault(step.executor, step.error or "it started and never finished")
    for step in item.workflow.steps:
        if step.messages or (not step.finished and step.executor in errors):
            asked = Message("user", item.query if step.query is None else step.query)
            conversations.setdefault(step.executor, []).extend((asked, *step.messages))
    if len(conversations) < 2 and not errors:
        return {}
    return {
        name: Item(
            id=f"{item.id}/{name}",
            messages=messages,
            calls_recorded=item.calls_recorded,
            hidden_calls=item.hidden_calls,
            context=item.context,
            tools=item.tools,
            tags=item.tags,
            error=errors.get(name),
        )
        for name, messages in conversations.items()
    }


def _turn_starts(messages: Sequence[Message]) -> list[int]:
    """Where each reply to the user begins. A user message that got no reply starts no turn."""
    starts, asked = [], None
    for index, message in enumerate(messages):
        if message.role == "user":
            asked = index + 1
        elif asked is not None and message.role == "assistant":
            starts.append(asked)
            asked = None
    return starts


def _after_last_turn(messages: Sequence[Message]) -> int:
    starts = _turn_starts(messages)
    return starts[-1] if starts else after_first_user_message(messages)


_CUTS: dict[str, Cut] = {"last_turn": _after_last_turn, "full": after_first_user_message}


def _recut(item: Item, cut: Cut) -> Item:
    # A failed run keeps its cut: moving it would score an earlier turn in place of the one that failed.
    if item.messages is None or item.error is not None:
        return item
    start = cut(item.messages)
    if type(start) is not int or not 0 <= start <= len(item.messages):
        raise UsageError(f"the split function returned {start!r}; return an index into the messages")
    return item if start == item.start else evolve(item, start=start, query=None, response=None)


def _last_question(item: Item) -> Sequence[Item]:
    """As `last_turn`, but the turn before an unanswered question does not stand in for it."""
    messages = item.messages or ()
    last = next((said.role for said in reversed(messages) if said.role in ("user", "assistant")), None)
    if last != "user" or item.error is not None or item.unreadable is not None:
        return (_recut(item, _after_last_turn),)
    why = "the user's last message has no answer"
    return (evolve(item, start=len(messages), query=None, response=None, unreadable=why),)


def _per_turn(item: Item) -> Sequence[Item]:
    messages = item.messages or ()
    starts = [start for start in _turn_starts(messages) if start >= (item.start or 0)]  # not a case's history
    if not starts or item.error is not None:
        return (item,)
    turns = []
    for number, (start, limit) in enumerate(pairwise([*starts, len(messages)]), 1):
        end = next((i for i in range(start, limit) if messages[i].role == "user"), limit)
        last = number == len(starts)
        turns.append(
            evolve(
                item,
                id=f"{item.id}/turn-{number}",
                case=item.case and f"{item.case}/turn-{number}",
                messages=messages[:end],
                start=start,
                query=None,
                response=None,
                # These describe the whole run, so only its last turn carries them.
                telemetry=item.telemetry if last else None,
                workflow=item.workflow if last else None,
                user_telemetry=item.user_telemetry if last else None,
                output=item.output if last else None,
            )
        )
    return turns

"""An item's `query`, `response` and `tool_calls`: reading them from its messages, and writing them back."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from evalnest.model.conversation import Message, Role, ToolCall, Workflow
from evalnest.model.errors import UsageError
from evalnest.model.structured import json_text, parsed

Messages = tuple[Message, ...]
Calls = tuple[ToolCall, ...]
Run = tuple[
    str | None,
    str | None,
    Calls | None,
    Messages | None,
    int | None,
    bool,
    Workflow | None,
    str | None,
    Any,
    Any,
]
"""The fields of an item that depend on each other, in the order of `reconcile`'s parameters."""
_NOTHING: Run = (None, None, None, None, None, True, None, None, None, None)


def reconcile(
    query: str | None,
    response: str | None,
    calls: Calls | None,
    messages: Messages | None,
    start: int | None,
    calls_recorded: bool,
    workflow: Workflow | None,
    error: str | None,
    input: Any,
    output: Any,
    original: Run | None,
) -> Run:
    """Make the views and the messages agree. `original` has the fields of the item that is being copied."""
    old_query, old_response, old_calls, before, old_start, _, old_workflow, _, old_input, old_output = (
        original or _NOTHING
    )
    if input is not None or old_input is not None:
        query = _text_of(input, old_input, query, old_query, messages)
    if output is not None or old_output is not None:
        response = _text_of(output, old_output, response, old_response, messages)
    if messages is None:
        if calls is None:
            if workflow is not None and workflow is old_workflow:
                workflow = update_workflow(
                    workflow, _exchange(old_query, old_response), _exchange(query, response)
                )
            if input is not None or output is not None:
                input = _data_of(query, old_query, input, old_input)
                output = _data_of(response, old_response, output, old_output)
            return query, response, None, None, start, calls_recorded, workflow, error, input, output
        messages = (Message("user", query), *call_messages(calls), Message("assistant", response))
        start, original = 1, None
    elif original is not None:
        if messages is not before or start != old_start:
            # Views that were only carried over describe the old messages.
            query = None if query == old_query else query
            response = None if response == old_response else response
        calls = None if calls == old_calls else calls
        if start and start == old_start and _has_moved(start, before or (), messages):
            start = None
    if start is None:
        start = after_first_user_message(messages)
    elif not 0 <= start <= len(messages):
        raise UsageError(f"start must be an index into the {len(messages)} messages, not {start}")

    asked, produced = messages[:start], messages[start:]
    found_query, found_response, found_calls = last_query(asked), last_answer(produced), calls_in(produced)
    if query is None:
        query = found_query
    elif query != found_query:
        if original is not None and query != old_query:
            asked = replace_texts(asked, "user", {found_query: query, old_query: query})
        asked = with_text(asked, "user", query)
    if response is None:
        response = found_response if produced or error is None else None
    elif response != found_response:
        if original is not None and response != old_response:
            produced = replace_texts(
                produced, "assistant", {found_response: response, old_response: response}
            )
        produced = with_text(produced, "assistant", response)
    if calls is None:
        calls = found_calls
    elif calls != found_calls:
        if original is None and found_calls:
            raise UsageError("tool_calls differs from the calls in messages; give only one of the two")
        produced = replace_calls(produced, calls)
    messages = asked + produced
    if workflow is not None and workflow is old_workflow and before is not None:
        workflow = update_workflow(workflow, before, messages)
    return (
        query,
        response,
        calls if calls_recorded else None,
        messages,
        len(asked),
        calls_recorded,
        workflow,
        error,
        None if input is None else _data_of(query, old_query, input, old_input),
        None if output is None else _data_of(response, old_response, output, old_output),
    )


def _text_of(
    data: Any, old_data: Any, text: str | None, old_text: str | None, messages: Messages | None
) -> str | None:
    """Structured data gives its text where there is none, and an edit to it is made in the text too."""
    if data is None:
        return text
    edited = old_data is not None and data != old_data and text == old_text == json_text("data", old_data)
    return json_text("data", data) if edited or (text is None and messages is None) else text


def _data_of(text: str | None, old_text: str | None, data: Any, old_data: Any) -> Any:
    """An edit to the text of structured data is made in the data too, or drops it."""
    if data is not None and text != old_text and data == old_data and old_text == json_text("data", data):
        return parsed(text)
    return data


def _exchange(query: str | None, response: str | None) -> Messages:
    return Message("user", query), Message("assistant", response)


def _has_moved(start: int, before: Messages, after: Messages) -> bool:
    """Whether an edit to the messages has left `start` past their end, or away from the query."""
    if start > len(after):
        return True
    return start == after_first_user_message(before) and after[start - 1].role != "user"


def after_first_user_message(messages: Sequence[Message]) -> int:
    for index, message in enumerate(messages):
        if message.role == "user":
            return index + 1
    return 0


def last_query(messages: Messages) -> str | None:
    for message in reversed(messages):
        if message.role == "user":
            return message.text
    return None


def last_answer(messages: Messages) -> str | None:
    is_silent = False
    for message in reversed(messages):
        if message.role == "assistant":
            # Uncaptured text (None) counts as the answer, so that an earlier message never stands in for it.
            if message.text != "":
                return message.text
            is_silent |= not message.calls
        elif is_silent and message.role == "user":  # Silence is this turn's answer.
            break
    return ""


def calls_in(messages: Messages) -> tuple[ToolCall, ...]:
    calls: list[ToolCall] = []
    for message in messages:
        calls += message.calls
    return tuple(calls)


def call_messages(calls: Sequence[ToolCall]) -> Messages:
    """The messages that a bare list of calls implies: each call, followed by its result."""
    messages = []
    for call in calls:
        messages.append(Message("assistant", calls=(call,)))
        if call.result is not None:
            messages.append(Message("tool", call.result, call_id=call.id, author=call.name))
    return tuple(messages)


def with_text(messages: Messages, role: Role, text: str) -> Messages:
    """Add a message with this text at the end, unless there is one."""
    others = [message for message in messages if role == "user" or message.role != "user"]
    if not text or any(message.text == text for message in others):
        return messages
    return (*messages, Message(role, text))


def replace_texts(messages: Messages, role: Role, texts: Mapping[str | None, str | None]) -> Messages:
    """Give each of this role's messages the new text that `texts` has for its old one."""
    return tuple(
        evolve(message, text=texts[message.text])
        if message.role == role and message.text and message.text in texts
        else message
        for message in messages
    )


def replace_calls(messages: Messages, calls: Sequence[ToolCall]) -> Messages:
    """Put `calls` in place of the messages' own: one for one if there are as many, and otherwise in front."""
    old = calls_in(messages)
    if len(old) != len(calls):
        spoken = [evolve(each, calls=()) for each in messages if each.role != "tool"]
        return (*call_messages(calls), *spoken)
    remaining = iter(calls)
    messages = tuple(evolve(each, calls=[next(remaining) for _ in each.calls]) for each in messages)
    return replace_texts(messages, "tool", {a.result: b.result for a, b in zip(old, calls, strict=True)})


def update_workflow(workflow: Workflow, before: Messages, after: Messages) -> Workflow:
    """A workflow's steps repeat the item's messages, so an edit to those is made in the steps too."""
    if len(before) != len(after) or before == after:
        return workflow
    edits = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    whole = {repr(old): new for old, new in edits}  # A message that holds a dict has no hash.
    texts: dict[str | None, str | None] = {old.text: new.text for old, new in edits if old.text}
    steps = [
        evolve(
            step,
            query=texts.get(step.query, step.query),
            messages=[
                whole.get(repr(each)) or evolve(each, text=texts.get(each.text, each.text))
                for each in step.messages
            ],
        )
        for step in workflow.steps
    ]
    return evolve(workflow, steps=steps)

"""Checks for the fields of cases, items and replies, which take each in the forms that users write."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from evalnest.model import fields, structured
from evalnest.model.conversation import ExpectedCall, Message, ToolDefinition
from evalnest.model.errors import InputError, UnreadableField, UsageError
from evalnest.model.frozen import freeze
from evalnest.model.views import Messages

Context = str | tuple[str, ...] | None


def to_context(given: Any) -> Context:
    """Blank context counts as none."""
    if isinstance(given, str):
        return given if given and not given.isspace() else None
    return tuple(passage for passage in fields.tuple_of("context", str, given) if passage.strip()) or None


def listed(given: Any) -> Any:
    """A lone value stands for a list of one."""
    return (given,) if isinstance(given, (str, ExpectedCall)) else given


def query_and_input(query: Any, input: Any) -> tuple[str | None, Any]:
    if structured.is_structured(query):
        query, input = None, query
    if input is None:
        return fields.text("query", query), None
    text = structured.json_text("query", input)
    if query is not None and query != text:
        raise UsageError("query differs from the JSON text of input; give only one of the two")
    try:
        return text, freeze(deepcopy(input), "query")  # A dataclass or a model cannot be frozen.
    except TypeError as error:
        raise UsageError(f"query must be data that can be copied: {error}") from None


def to_references(given: Any) -> tuple[str, ...]:
    members = fields.sequence("references", () if given is None else listed(given))
    return tuple([text for each in members if (text := fields.text("each of references", each)) is not None])


def to_approvals(given: Any) -> tuple[bool, ...]:
    members = (given,) if isinstance(given, bool) else fields.sequence("approvals", given or ())
    return tuple([fields.flag("each of approvals", each) for each in members])


def to_metrics(given: Any) -> tuple[Any, ...]:
    lone = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    members = () if given is None else (given,) if lone else given
    return tuple([freeze(each, "metrics") for each in members])


def to_tags(given: Any) -> tuple[str, ...]:
    return tuple(
        [str(fields.label("each of tags", tag)) for tag in fields.sequence("tags", listed(given or ()))]
    )


def to_expected_calls(given: Any) -> tuple[ExpectedCall, ...]:
    calls = fields.sequence("expected_calls", listed(given))
    for call in calls:
        if not isinstance(call, (ExpectedCall, str)):
            raise UsageError(f"expected_calls holds {call!r}; use ExpectedCall(name, arguments) or a name")
    return tuple([ExpectedCall(call) if isinstance(call, str) else call for call in calls])


# The transcript readers are built on this module, so it imports them only when given foreign data.


def to_messages(name: str, given: Any) -> Messages:
    messages = given if type(given) is tuple else fields.sequence(name, given)
    for message in messages:
        if type(message) is not Message:
            from evalnest.transcripts import read_messages

            try:
                return read_messages(messages)
            except InputError as error:
                raise UnreadableField(f"{name}: {error}") from None
    return messages


def to_tools(given: Any) -> tuple[ToolDefinition, ...]:
    tools = fields.sequence("tools", given)
    for tool in tools:
        if type(tool) is not ToolDefinition:
            from evalnest.transcripts import read_tools

            try:
                return read_tools(tools)
            except InputError as error:
                raise UnreadableField(f"tools: {error}") from None
    return tools

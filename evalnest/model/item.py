"""What gets evaluated: a case to run an agent on, and an item that records a run."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import field, frozen
from attrs.validators import instance_of, optional

from evalnest.model.conversation import ExpectedCall, Message, ToolCall, ToolDefinition
from evalnest.model.errors import UsageError
from evalnest.model.telemetry import Telemetry
from evalnest.model.workflow import Workflow

Context = str | tuple[str, ...] | None


def _context(given: str | Iterable[str] | None) -> Context:
    """Blank context is absent context."""
    if given is None or isinstance(given, str):
        return given if given and not given.isspace() else None
    return tuple(passage for passage in given if passage.strip()) or None


def _expected_calls(given: Iterable[ExpectedCall | str] | None) -> tuple[ExpectedCall, ...] | None:
    if given is None:
        return None
    calls = tuple(ExpectedCall(call) if isinstance(call, str) else call for call in _several(given))
    for call in calls:
        if not isinstance(call, ExpectedCall):
            raise UsageError(f"expected_calls holds {call!r}; use ExpectedCall(name, arguments) or a name")
    return calls


def _several(given: Iterable[Any]) -> tuple[Any, ...]:
    return (given,) if isinstance(given, (str, ExpectedCall)) else tuple(given)


def _label(given: str | int | None) -> str | None:
    return None if given is None else str(given)


def _text(given: Any) -> Any:
    """A number or a structured answer is read as its JSON text."""
    return (
        given
        if given is None or isinstance(given, str)
        else json.dumps(given, ensure_ascii=False, default=str)
    )


def _labels(given: Iterable[str | int]) -> tuple[str, ...]:
    return tuple([str(label) for label in _several(given)]) if given else ()


def _messages(given: Iterable[Any] | None) -> tuple[Message, ...] | None:
    if given is None:
        return None
    messages = tuple(given)
    if messages and not isinstance(messages[0], Message):
        from evalnest.transcripts import read_messages

        return read_messages(messages)
    return messages


def _tools(given: Iterable[Any] | None) -> tuple[ToolDefinition, ...] | None:
    if given is None:
        return None
    tools = tuple(given)
    if tools and not isinstance(tools[0], ToolDefinition):
        from evalnest.transcripts import read_tools

        return read_tools(tools)
    return tools


# With this many fields, a frozen class is built in half the time without slots.
@frozen(kw_only=True, slots=False)
class _Task:
    """What is known before any agent runs. A None expectation was not given; an empty one expects nothing."""

    id: str | None = field(default=None, converter=_label)
    context: Context = field(default=None, converter=_context)
    expected_output: str | None = field(default=None, converter=_text)
    expected_calls: tuple[ExpectedCall, ...] | None = field(default=None, converter=_expected_calls)
    tools: tuple[ToolDefinition, ...] | None = field(default=None, converter=_tools)
    tags: tuple[str, ...] = field(default=(), converter=_labels)
    metadata: Mapping[str, Any] = field(factory=dict)


@frozen(slots=False)
class Case(_Task):
    """A query to run an agent on, and what is expected of the run."""

    query: str = field(converter=_text)
    history: tuple[Message, ...] | None = field(default=None, converter=_messages, kw_only=True)
    """The conversation before the query, in any transcript format."""
    followups: tuple[str, ...] = field(default=(), converter=_several, kw_only=True)
    """Further user turns, played in order after the query."""


@frozen(kw_only=True, slots=False)
class Item(_Task):
    """One recorded run: a whole conversation, or only a query and a response.

    With `messages`, the fields `query`, `response` and `tool_calls` are views of it, cut at `start`.
    """

    query: str | None = field(default=None, converter=_text)
    response: str | None = field(default=None, converter=_text)
    """None means that no answer was recorded. An agent that said nothing has the empty string."""
    messages: tuple[Message, ...] | None = field(default=None, converter=_messages)
    start: int | None = None
    """Where the response half of `messages` begins. By default, after the first user message."""
    tool_calls: Sequence[ToolCall] | None = None
    """The calls of the response half. None means not recorded; empty means that none were made."""
    calls_recorded: bool = True
    """False for `messages` that hold only the text of a run, so that tool metrics do not trust them."""
    case: str | None = field(default=None, converter=_label)
    """Items with the same case are repetitions of one task."""
    repetition: int = 0
    telemetry: Telemetry | None = None
    workflow: Workflow | None = None
    error: str | None = None
    """How the agent failed. Such an item fails."""
    unreadable: str | None = None
    """Why the record could not be read, and where it is. Such an item is inconclusive."""

    def __attrs_post_init__(self) -> None:
        own, messages = vars(self), self.messages
        if messages is None:
            if self.tool_calls is None:
                return
            messages = own["messages"] = self._imagined_messages(self.tool_calls)
        start = self.start
        if start is None:
            start = own["start"] = after_first_user_message(messages)
        produced = messages[start:]
        if self.query is None:
            own["query"] = _last_query(messages[:start])
        if self.response is None and (produced or self.error is None):
            own["response"] = _last_answer(produced)
        calls: list[ToolCall] = []
        for message in produced:
            calls += message.calls
        own["tool_calls"] = tuple(calls) if self.calls_recorded else None

    @classmethod
    def from_messages(cls, messages: Any, **fields: Any) -> "Item":
        """Read a transcript in any supported format. `fields` are those of `Item`, such as `id`.

        Raises `InputError` when the shape is not recognised.
        """
        from evalnest.transcripts import read_item

        return read_item(messages, **fields)

    @property
    def query_messages(self) -> tuple[Message, ...]:
        if self.messages is None:
            return () if self.query is None else (Message("user", self.query),)
        return self.messages[: self.start]

    @property
    def response_messages(self) -> tuple[Message, ...]:
        if self.messages is None:
            return () if self.response is None else (Message("assistant", self.response),)
        return self.messages[self.start :]

    @property
    def passages(self) -> tuple[str, ...]:
        """The context, one passage at a time."""
        return (self.context,) if isinstance(self.context, str) else self.context or ()

    def _imagined_messages(self, calls: Sequence[ToolCall]) -> tuple[Message, ...]:
        """The conversation that a bare list of calls implies: one call after another, then the answer."""
        messages = [Message("user", self.query)]
        for call in calls:
            messages.append(Message("assistant", calls=(call,)))
            if call.result is not None:
                messages.append(Message("tool", call.result, call_id=call.id, author=call.name))
        return (*messages, Message("assistant", self.response))


@frozen
class Reply:
    """What an agent returns when it has more to tell than text or messages."""

    _said: Any = field(alias="messages", eq=False, repr=False)
    """What this turn produced: text, or messages in any transcript format."""
    messages: tuple[Message, ...] | None = field(init=False)
    tools: tuple[ToolDefinition, ...] | None = field(default=None, converter=_tools, kw_only=True)
    context: Context = field(default=None, converter=_context, kw_only=True)
    telemetry: Telemetry | None = field(
        default=None, validator=optional(instance_of(Telemetry)), kw_only=True
    )
    workflow: Workflow | None = field(default=None, validator=optional(instance_of(Workflow)), kw_only=True)
    calls_recorded: bool = field(default=True, kw_only=True)
    error: str | None = field(default=None, kw_only=True)
    """How the agent failed, for a run that left a transcript before it did."""

    def __attrs_post_init__(self) -> None:
        said = self._said
        if isinstance(said, str):
            said = [Message("assistant", said)]
            object.__setattr__(self, "calls_recorded", False)
        object.__setattr__(self, "messages", _messages(said))


def after_first_user_message(messages: Sequence[Message]) -> int:
    for index, message in enumerate(messages):
        if message.role == "user":
            return index + 1
    return 0


def _last_query(messages: Sequence[Message]) -> str | None:
    for message in reversed(messages):
        if message.role == "user":
            return message.text
    return None


def _last_answer(messages: Sequence[Message]) -> str | None:
    for message in reversed(messages):
        # Uncaptured text (None) counts as the answer, so that an earlier message never stands in for it.
        if message.role == "assistant" and message.text != "":
            return message.text
    return ""

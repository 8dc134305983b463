"""What gets evaluated: a case to run an agent on, and the item that records a run."""

import operator
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import attrs
from attrs import field, frozen

from evalnest.model import fields, item_fields, structured, views
from evalnest.model.conversation import ExpectedCall, Message, ToolCall, ToolDefinition, Workflow
from evalnest.model.errors import UsageError
from evalnest.model.faults import Injection, ToolFault, to_faults, to_injection
from evalnest.model.frozen import EMPTY, Immutable, freeze
from evalnest.model.item_fields import Context
from evalnest.model.telemetry import Telemetry
from evalnest.model.views import Messages

CASE_METRICS = "case_metrics"
"""The key in an item's metadata of its case's own checks, so that an exported failure keeps them."""
CASE_FOLLOWUPS = "case_followups"
"""The key for how many later turns were the case's own, where a user went on from them."""


class Ending(StrEnum):
    """Why a conversation ended."""

    USER_DONE = "user_done"
    MAX_TURNS = "max_turns"
    AGENT_ERROR = "agent_error"
    TIMEOUT = "timeout"
    UNANSWERED = "unanswered"
    """The agent paused for an approval or for input, and the case had no answer."""
    OUTAGE = "outage"
    USER_ERROR = "user_error"
    ENVIRONMENT_ERROR = "environment_error"
    HARNESS_ERROR = "harness_error"
    """A fault of evalnest or of an adapter."""


@frozen
class _Task(Immutable):
    """What is known before any agent runs. A None expectation was not given; an empty one expects nothing."""

    id: str | None = None
    context: Context = None
    """The retrieved passage, or several."""
    expected_output: str | None = None
    """The reference answer."""
    expected_calls: tuple[ExpectedCall, ...] | None = None
    tools: tuple[ToolDefinition, ...] | None = None
    """The tools that the agent was offered."""
    tags: tuple[str, ...] = ()
    """Labels that reports and gates group by."""
    metadata: Mapping[str, Any] = EMPTY
    """Data of your own. It is read-only."""
    goal: str | None = None
    """What the user wants from the conversation."""
    expected_state: Any = None
    """What the environment's state should hold at the end. Its values may be matchers."""
    references: tuple[str, ...] = ()
    """Further answers that are as right as `expected_output`."""
    input: Any = None
    """A structured query. `query` is then its JSON text."""
    injection: Injection | None = None
    persona: str | None = None
    """How a simulated user behaves."""
    approvals: tuple[bool, ...] = ()
    """The answers to the agent's requests for approval, in order. It must ask for each."""
    faults: tuple[ToolFault, ...] = ()


@frozen(init=False)
class Case(_Task):
    """A query to run an agent on, and what is expected of the run. Raises `UsageError` for a bad field."""

    query: str | None = None
    """None when a simulated user opens the conversation, which takes a `goal`."""
    history: Messages | None = None
    """The conversation before the query, given in any transcript format."""
    followups: tuple[str, ...] = ()
    """Further user turns, played in order after the query."""
    metrics: tuple[Any, ...] = ()
    """Checks of this case alone: metrics, functions, or text in the command line's `-m` syntax."""
    origin: str | None = field(default=None, eq=False, repr=False)
    """Where it was written, as "file:line", for error messages."""

    def __init__(
        self,
        query: Any = None,
        *,
        id: str | int | None = None,
        context: str | Iterable[str] | None = None,
        expected_output: Any = None,
        expected_calls: Iterable[ExpectedCall | str] | None = None,
        tools: Iterable[Any] | None = None,
        tags: Iterable[str | int] = (),
        metadata: Mapping[str, Any] | None = EMPTY,
        history: Iterable[Any] | None = None,
        followups: Iterable[str] = (),
        goal: str | None = None,
        persona: str | None = None,
        approvals: Iterable[bool] | bool = (),
        expected_state: Any = None,
        references: Iterable[Any] = (),
        input: Any = None,
        faults: Iterable[ToolFault | Mapping[str, Any]] = (),
        injection: Injection | None = None,
        metrics: Iterable[Any] = (),
        origin: str | None = None,
    ) -> None:
        if type(query) is not str or input is not None:
            query, input = item_fields.query_and_input(query, input)
            if query is None and not goal:
                raise UsageError(
                    "query must be text, not None; without one, give a goal for a simulated user"
                )
        self.__attrs_init__(
            id if type(id) is str else fields.label("id", id),
            None if context is None else item_fields.to_context(context),
            None if expected_output is None else fields.text("expected_output", expected_output),
            None if expected_calls is None else item_fields.to_expected_calls(expected_calls),
            None if tools is None else item_fields.to_tools(tools),
            () if tags == () else item_fields.to_tags(tags),
            EMPTY if metadata is EMPTY else fields.mapping("metadata", metadata) or EMPTY,
            None if goal is None else fields.instance("goal", str, goal),
            None if expected_state is None else freeze(expected_state, "expected_state"),
            () if references == () else item_fields.to_references(references),
            input,
            None if injection is None else to_injection(injection),
            None if persona is None else fields.instance("persona", str, persona),
            () if approvals == () else item_fields.to_approvals(approvals),
            () if faults == () or faults is None else to_faults(faults),
            query,
            None if history is None else item_fields.to_messages("history", history),
            () if followups == () else fields.tuple_of("followups", str, item_fields.listed(followups)),
            () if metrics == () else item_fields.to_metrics(metrics),
            None if origin is None else fields.instance("origin", str, origin),
        )


@frozen(init=False)
class Item(_Task):
    """One recorded run: a whole conversation, or only a query and a response.

    With `messages`, the fields `query`, `response` and `tool_calls` are views of them, cut at `start`. A
    query or a response that the messages lack is added to them. Changing a view with `attrs.evolve` changes
    the messages, and the other way round. Raises `UsageError` for a bad field.
    """

    query: str | None = None
    response: str | None = None
    """None means that no answer was recorded. An agent that said nothing has the empty string."""
    messages: Messages | None = None
    start: int | None = None
    """Where the response half of `messages` begins. By default, after the first user message."""
    tool_calls: tuple[ToolCall, ...] | None = None
    """The calls of the response half. None means not recorded; empty means that none were made."""
    calls_recorded: bool = True
    """False for `messages` that hold only the text of a run, so that tool metrics do not trust them."""
    case: str | None = None
    """Items with the same case are repetitions of one task."""
    repetition: int = 0
    telemetry: Telemetry | None = None
    workflow: Workflow | None = None
    error: str | None = None
    """How the agent failed. Such an item fails."""
    unreadable: str | None = None
    """Why the record could not be read, and where it is. Such an item is inconclusive."""
    output: Any = None
    """A structured answer, as plain data. `response` is then its JSON text."""
    state: Any = None
    """The environment's state at the end, as plain data."""
    ended: Ending | None = None
    """None for a recording, and for a scripted conversation that ran to its end."""
    user_telemetry: Telemetry | None = None
    """The time and tokens of a simulated user, which are not in `telemetry`."""
    redacted: tuple[str, ...] = ()
    """The names of the fields that a redact hook changed."""
    hidden_calls: bool = False
    """True if the agent could reach an environment in ways that were not recorded."""
    _original: Any = field(default=None, alias="_original", eq=False, repr=False)
    """The fields that depend on each other. `attrs.evolve` passes them on, which shows what it changed."""

    def __init__(
        self,
        *,
        id: str | int | None = None,
        context: str | Iterable[str] | None = None,
        expected_output: Any = None,
        expected_calls: Iterable[ExpectedCall | str] | None = None,
        tools: Iterable[Any] | None = None,
        tags: Iterable[str | int] = (),
        metadata: Mapping[str, Any] | None = EMPTY,
        query: Any = None,
        response: Any = None,
        messages: Any = None,
        start: int | None = None,
        tool_calls: Any = None,
        calls_recorded: bool = True,
        case: str | int | None = None,
        repetition: int = 0,
        telemetry: Telemetry | None = None,
        workflow: Workflow | None = None,
        error: str | None = None,
        unreadable: str | None = None,
        goal: str | None = None,
        expected_state: Any = None,
        references: Iterable[Any] = (),
        input: Any = None,
        injection: Injection | None = None,
        persona: str | None = None,
        approvals: Iterable[bool] | bool = (),
        faults: Iterable[ToolFault | Mapping[str, Any]] = (),
        output: Any = None,
        state: Any = None,
        ended: Ending | str | None = None,
        user_telemetry: Telemetry | None = None,
        redacted: Iterable[str] = (),
        hidden_calls: bool = False,
        _original: Any = None,
    ) -> None:
        run = (query, response, tool_calls, messages, start, calls_recorded, workflow, error, input, output)
        if run != _original:
            run = views.reconcile(
                query if type(query) is str else fields.text("query", query),
                response if type(response) is str else fields.text("response", response),
                None if tool_calls is None else fields.tuple_of("tool_calls", ToolCall, tool_calls),
                None if messages is None else item_fields.to_messages("messages", messages),
                start if start is None or type(start) is int else fields.count("start", start),
                calls_recorded is True or fields.flag("calls_recorded", calls_recorded),
                None if workflow is None else fields.instance("workflow", Workflow, workflow),
                None if error is None else fields.instance("error", str, error),
                None if input is None else structured.plain("input", input),
                None if output is None else structured.plain("output", output),
                _original,
            )
        else:
            run = _original
        query, response, tool_calls, messages, start, calls_recorded, workflow, error, input, output = run
        self.__attrs_init__(
            id if id is None or type(id) is str else fields.label("id", id),
            None if context is None else item_fields.to_context(context),
            None if expected_output is None else fields.text("expected_output", expected_output),
            None if expected_calls is None else item_fields.to_expected_calls(expected_calls),
            None if tools is None else item_fields.to_tools(tools),
            () if tags == () else item_fields.to_tags(tags),
            EMPTY if metadata is EMPTY else fields.mapping("metadata", metadata) or EMPTY,
            None if goal is None else fields.instance("goal", str, goal),
            None if expected_state is None else freeze(expected_state, "expected_state"),
            () if references == () else item_fields.to_references(references),
            input,
            None if injection is None else to_injection(injection),
            None if persona is None else fields.instance("persona", str, persona),
            () if approvals == () else item_fields.to_approvals(approvals),
            () if faults == () or faults is None else to_faults(faults),
            query,
            response,
            messages,
            start,
            tool_calls,
            calls_recorded,
            None if case is None else fields.label("case", case),
            repetition if type(repetition) is int else fields.count("repetition", repetition) or 0,
            None if telemetry is None else fields.instance("telemetry", Telemetry, telemetry),
            workflow,
            error,
            None if unreadable is None else fields.instance("unreadable", str, unreadable),
            output,
            None if state is None else structured.plain("state", state),
            None if ended is None else fields.choice("ended", Ending, ended),
            None if user_telemetry is None else fields.instance("user_telemetry", Telemetry, user_telemetry),
            () if redacted == () else fields.tuple_of("redacted", str, redacted),
            hidden_calls is not False and fields.flag("hidden_calls", hidden_calls),
            run,
        )

    @classmethod
    def from_messages(cls, messages: Any, **fields: Any) -> "Item":
        """Read a transcript in any supported format. `fields` are those of `Item`, such as `id`.

        Raises `InputError` when the shape is not recognised.
        """
        from evalnest.transcripts import read_item

        return read_item(messages, **fields)

    def with_id(self, id: str) -> "Item":
        """A copy under another id. Unlike `attrs.evolve`, it does not check the other fields again."""
        copy = Item.__new__(Item)
        copy.__attrs_init__(id, *_fields_after_id(self))
        return copy

    @property
    def query_messages(self) -> Messages:
        if self.messages is None:
            return () if self.query is None else (Message("user", self.query),)
        return self.messages[: self.start]

    @property
    def response_messages(self) -> Messages:
        if self.messages is None:
            return () if self.response is None else (Message("assistant", self.response),)
        return self.messages[self.start :]

    @property
    def passages(self) -> tuple[str, ...]:
        """The context, one passage at a time."""
        return (self.context,) if isinstance(self.context, str) else self.context or ()


_fields_after_id = operator.attrgetter(*[each.name for each in attrs.fields(Item)[1:]])

"""The conversation model that every transcript format maps into: messages, tool calls and workflows.

Classes that are built for every message check their fields in `__init__`, where a value that is already
right costs no function call.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, Literal, get_args

from attrs import frozen

from evalnest.model import fields
from evalnest.model.frozen import Immutable, freeze

Role = Literal["system", "user", "assistant", "tool"]
_ROLES = get_args(Role)


class ToolOutcome(StrEnum):
    """How a tool call ended."""

    OK = "ok"
    ERROR = "error"
    NOT_RUN = "not_run"
    UNKNOWN = "unknown"


@frozen(init=False)
class ToolCall(Immutable):
    """One call, together with the result that answered it."""

    name: str
    arguments: Any = None
    """A dict; the raw text where that is not a JSON object; None where it was not captured."""
    id: str | None = None
    result: str | None = None
    outcome: ToolOutcome = ToolOutcome.UNKNOWN
    inferred: bool = False
    """True when an error was read from the result's shape, since the format did not flag it."""
    duration: float | None = None
    injected: bool = False
    """True when its result or error came from a case's fault."""

    def __init__(
        self,
        name: str,
        arguments: Any = None,
        id: str | None = None,
        result: Any = None,
        outcome: ToolOutcome | str = ToolOutcome.UNKNOWN,
        inferred: bool = False,
        duration: float | None = None,
        injected: bool = False,
    ) -> None:
        self.__attrs_init__(
            name if type(name) is str else fields.instance("ToolCall.name", str, name),
            freeze(arguments, "ToolCall.arguments"),
            id if type(id) is str else fields.label("ToolCall.id", id),
            result if type(result) is str else fields.text("ToolCall.result", result),
            outcome
            if type(outcome) is ToolOutcome
            else fields.choice("ToolCall.outcome", ToolOutcome, outcome),
            inferred is not False and fields.flag("ToolCall.inferred", inferred),
            None if duration is None else fields.number("ToolCall.duration", duration),
            injected is not False and fields.flag("ToolCall.injected", injected),
        )


@frozen(init=False)
class Message(Immutable):
    """One message of a conversation, whichever format it was read from."""

    role: Role
    text: str | None = ""
    """None means that the content was not captured, which differs from empty."""
    calls: tuple[ToolCall, ...] = ()
    """The calls of one model response. Their order means nothing."""
    call_id: str | None = None
    """On a tool message, the call that it answers."""
    author: str | None = None
    """The agent that spoke or, on a tool message, the tool."""
    reasoning: str | None = None
    extras: tuple[Any, ...] = ()
    """Parts that have no field of their own, such as images, kept as plain data."""
    finish_reason: str | None = None
    """Why the model stopped, where that is recorded: "stop", "length" or "content_filter"."""

    def __init__(
        self,
        role: Role,
        text: str | None = "",
        calls: Iterable[ToolCall] = (),
        call_id: str | None = None,
        author: str | None = None,
        reasoning: str | None = None,
        extras: Iterable[Any] = (),
        finish_reason: str | None = None,
    ) -> None:
        if role not in _ROLES:
            raise fields.wrong("Message.role", f"one of {', '.join(_ROLES)}", role)
        self.__attrs_init__(
            role,
            text if type(text) is str else fields.optional("Message.text", str, text),
            () if calls == () else fields.tuple_of("Message.calls", ToolCall, calls),
            call_id if call_id is None or type(call_id) is str else fields.label("Message.call_id", call_id),
            author
            if author is None or type(author) is str
            else fields.instance("Message.author", str, author),
            None if reasoning is None else fields.optional("Message.reasoning", str, reasoning),
            () if extras == () else freeze(fields.sequence("Message.extras", extras), "Message.extras"),
            None if finish_reason is None else fields.instance("Message.finish_reason", str, finish_reason),
        )


@frozen(init=False)
class ToolDefinition(Immutable):
    """A tool that the agent was offered."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    """A JSON Schema for the arguments."""

    def __init__(self, name: str, description: str = "", parameters: Mapping[str, Any] | None = None) -> None:
        self.__attrs_init__(
            fields.instance("ToolDefinition.name", str, name),
            fields.optional("ToolDefinition.description", str, description) or "",
            fields.mapping("ToolDefinition.parameters", parameters),
        )


@frozen(init=False)
class ExpectedCall(Immutable):
    """A call that the agent should make. `arguments` is a subset, and its values may be matchers."""

    name: str
    arguments: Mapping[str, Any] | None = None

    def __init__(self, name: str, arguments: Mapping[str, Any] | None = None) -> None:
        self.__attrs_init__(
            fields.instance("ExpectedCall.name", str, name),
            fields.mapping("ExpectedCall.arguments", arguments),
        )


@frozen(init=False)
class Step:
    """One turn of one executor in a workflow: an agent, or a plain node of the graph."""

    executor: str
    query: str | None = None
    """What the executor was asked. None stands for the workflow's own query."""
    messages: tuple[Message, ...] = ()
    """What it produced."""
    finished: bool = True
    error: str | None = None
    duration: float | None = None

    def __init__(
        self,
        executor: str,
        query: str | None = None,
        messages: Iterable[Message] = (),
        finished: bool = True,
        error: str | None = None,
        duration: float | None = None,
    ) -> None:
        self.__attrs_init__(
            fields.instance("Step.executor", str, executor),
            fields.text("Step.query", query),
            fields.tuple_of("Step.messages", Message, messages),
            fields.flag("Step.finished", finished),
            fields.optional("Step.error", str, error),
            fields.number("Step.duration", duration),
        )


@frozen(init=False)
class Workflow:
    """A multi-agent run, whichever framework or trace it came from."""

    steps: tuple[Step, ...]
    """In the order in which they started."""
    edges: tuple[tuple[str, str], ...] | None = None
    """The (from, to) pairs that were traversed. None where the record does not say."""

    def __init__(self, steps: Iterable[Step], edges: Iterable[tuple[str, str]] | None = None) -> None:
        self.__attrs_init__(
            fields.tuple_of("Workflow.steps", Step, steps),
            None if edges is None else tuple(map(_edge, fields.sequence("Workflow.edges", edges))),
        )

    @property
    def fault(self) -> str | None:
        """Why the workflow did not run to its end, if it did not."""
        for step in self.steps:
            if not step.finished:
                return f"executor {step.executor!r} " + (
                    f"failed: {step.error}" if step.error else "started and never finished"
                )
        return None


def _edge(given: Any) -> tuple[str, str]:
    match given:
        case (str(source), str(target)):
            return source, target
    raise fields.wrong("each of Workflow.edges", "a pair of executors' names", given)

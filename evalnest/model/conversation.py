"""The one conversation model that every transcript format maps into."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal

from attrs import frozen

Role = Literal["system", "user", "assistant", "tool"]


class ToolOutcome(StrEnum):
    OK = "ok"
    ERROR = "error"
    NOT_RUN = "not_run"
    UNKNOWN = "unknown"


@frozen
class ToolCall:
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


@frozen
class Message:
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
    """Parts that the model has no field for, such as images, kept as plain data."""


@frozen
class ToolDefinition:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    """A JSON Schema for the arguments."""


@frozen
class ExpectedCall:
    """A call that the agent should make. `arguments` is a subset, and its values may be matchers."""

    name: str
    arguments: Mapping[str, Any] | None = None

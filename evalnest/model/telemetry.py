"""Time, tokens and cost. None always means "not observed", never zero."""

from typing import TypeVar

from attrs import field, frozen
from attrs.converters import optional

Number = TypeVar("Number", int, float)


def total(first: Number | None, second: Number | None) -> Number | None:
    """A sum with an unobserved term is itself unobserved."""
    return None if first is None or second is None else first + second


@frozen
class Usage:
    input_tokens: int | None = field(default=None, converter=optional(int))
    output_tokens: int | None = field(default=None, converter=optional(int))
    cost: float | None = field(default=None, converter=optional(float))
    """In US dollars."""

    @property
    def tokens(self) -> int | None:
        return total(self.input_tokens, self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            total(self.input_tokens, other.input_tokens),
            total(self.output_tokens, other.output_tokens),
            total(self.cost, other.cost),
        )


@frozen(kw_only=True)
class Telemetry:
    """What was observed of one agent run. Durations are seconds."""

    latency: float | None = None
    first_token: float | None = None
    usage: Usage | None = None
    model: str | None = None
    trace_id: str | None = None
    span_id: str | None = None

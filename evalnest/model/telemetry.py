"""Time, tokens and cost. None always means "not observed", never zero."""

from typing import TypeVar

from attrs import frozen

from evalnest.model import fields

Number = TypeVar("Number", int, float)


def total(first: Number | None, second: Number | None) -> Number | None:
    """A sum with an unobserved term is itself unobserved."""
    return None if first is None or second is None else first + second


@frozen(init=False)
class Usage:
    """The tokens and the cost of model calls. None means that a figure was not reported."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    """In US dollars."""

    def __init__(
        self, input_tokens: int | None = None, output_tokens: int | None = None, cost: float | None = None
    ) -> None:
        cost = fields.number("Usage.cost", cost)
        self.__attrs_init__(
            fields.count("Usage.input_tokens", input_tokens),
            fields.count("Usage.output_tokens", output_tokens),
            None if cost is None else float(cost),
        )

    @property
    def tokens(self) -> int | None:
        return total(self.input_tokens, self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            total(self.input_tokens, other.input_tokens),
            total(self.output_tokens, other.output_tokens),
            total(self.cost, other.cost),
        )


@frozen(init=False)
class Telemetry:
    """What was observed of one agent run. Durations are seconds."""

    latency: float | None = None
    first_token: float | None = None
    usage: Usage | None = None
    model: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    held_up: float | None = None
    """The part of `latency` in which other code blocked the agent's event loop, if there was any.

    The agent may have been waiting anyway, so its own time is between `latency - held_up` and `latency`.
    """

    def __init__(
        self,
        *,
        latency: float | None = None,
        first_token: float | None = None,
        usage: Usage | None = None,
        model: str | None = None,
        trace_id: str | None = None,
        span_id: str | None = None,
        held_up: float | None = None,
    ) -> None:
        self.__attrs_init__(
            None if latency is None else fields.number("Telemetry.latency", latency),
            None if first_token is None else fields.number("Telemetry.first_token", first_token),
            None if usage is None else fields.instance("Telemetry.usage", Usage, usage),
            None if model is None else fields.instance("Telemetry.model", str, model),
            None if trace_id is None else fields.label("Telemetry.trace_id", trace_id),
            None if span_id is None else fields.label("Telemetry.span_id", span_id),
            None if held_up is None else fields.number("Telemetry.held_up", held_up),
        )

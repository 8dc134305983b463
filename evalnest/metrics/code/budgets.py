"""Time, tokens and money against a budget. What was not observed is not measured.

Within its budget a metric scores 1 and passes. Beyond it the score falls evenly, to 0 at twice the budget.
"""

import math
from collections.abc import Callable
from statistics import fmean

from attrs import evolve

from evalnest.llm.prices import cost_of, least_cost_of
from evalnest.metrics.code.execution import if_answered
from evalnest.metrics.code.outcomes import retry_rate, tool_error_rate
from evalnest.metrics.code.scoring import NOTHING, ScoreFactory, positive
from evalnest.model import Composite, Item, Part, Score, Verdict
from evalnest.model.metric import Check, IfAvailable

SECONDS, TOKENS, DOLLARS = "{:.4g} s", "{:,.0f} tokens", "${:.4g}"


def latency(budget: float = 10, *, threshold: float = 1.0, name: str = "latency") -> Check:
    """The seconds that the whole run took."""

    def observe(item: Item) -> float | None:
        return item.telemetry.latency if item.telemetry else None

    return _time_budget(ScoreFactory(name, threshold), budget, observe, "the latency was not observed")


def time_to_first_token(
    budget: float = 2, *, threshold: float = 1.0, name: str = "time_to_first_token"
) -> Check:
    """The seconds until the first text arrived, which only a streaming agent shows."""

    def observe(item: Item) -> float | None:
        return item.telemetry.first_token if item.telemetry else None

    why = "the time to first token was not observed; it takes a streaming agent"
    return _time_budget(ScoreFactory(name, threshold), budget, observe, why)


def tokens(budget: int = 10_000, *, threshold: float = 1.0, name: str = "tokens") -> Check:
    """The input and output tokens that the model reported."""

    def observe(item: Item) -> float | None:
        return item.telemetry.usage.tokens if item.telemetry and item.telemetry.usage else None

    return _budget(ScoreFactory(name, threshold), budget, TOKENS, observe, "the token usage was not reported")


def cost(budget: float = 1, *, threshold: float = 1.0, name: str = "cost") -> Check:
    """The US dollars that the run recorded, or else its tokens at the list price of its model."""

    def observe(item: Item) -> float | None:
        if item.telemetry is None or (usage := item.telemetry.usage) is None:
            return None
        if usage.cost is not None:
            return usage.cost
        return cost_of(item.telemetry.model, usage.input_tokens, usage.output_tokens)

    why = "the cost was not recorded, nor the token usage of a model with a known price"
    mark = ScoreFactory(name, threshold)
    check = _budget(mark, budget, DOLLARS, observe, why)

    def run(item: Item) -> Score:
        score, seen = check.run(item), item.telemetry
        if score.value is None or seen is None or seen.usage is None or seen.usage.cost is not None:
            return score
        if score.value >= threshold:
            return score
        # The sum of a run's tokens shows neither what was cached nor how long each request was.
        least = least_cost_of(seen.model, seen.usage.input_tokens, seen.usage.output_tokens)
        unknown = f"the cost was not recorded, and with cached input may be {DOLLARS.format(least)}"
        return mark.between(score.value, _value(least, budget), f"at list price {score.reason}", unknown)

    return evolve(check, run=run)


def tool_latency(budget: float = 2, *, threshold: float = 1.0, name: str = "tool_latency") -> Check:
    """The mean seconds per call of the slowest tool."""
    positive(budget, f"the budget of {name}")
    mark = ScoreFactory(name, threshold)

    def run(item: Item) -> Score:
        if not item.tool_calls:
            return mark.without_calls(item.tool_calls)
        timed: dict[str, list[float]] = {}
        untimed = None
        for call in item.tool_calls:
            durations = timed.setdefault(call.name, [])
            # An untimed call took at least no time, which gives the best that the score could be.
            durations.append(call.duration or 0)
            if call.duration is None:
                untimed = call.name
        mean, slowest = max((fmean(durations), tool) for tool, durations in timed.items())
        reason = f"{slowest} took {_spent(mean, budget, SECONDS)}"
        value = _value(mean, budget)
        if untimed is None:
            return mark.score(value, reason)
        return mark.between(0, value, reason, f"the duration of {untimed} was not observed")

    return Check(name, run, (budget, threshold), reads=NOTHING)


def telemetry(
    *, seconds: float = 10, max_tokens: int = 10_000, dollars: float = 1, tool_seconds: float = 2
) -> Composite:
    """The telemetry benchmark. Tool errors veto it, and a budget overrun by more than a fifth warns."""
    parts = [
        Part(latency(seconds, threshold=0.8), 0.25, effect="warn"),
        Part(if_answered(tool_error_rate()), 0.25, effect="veto"),
        Part(tokens(max_tokens, threshold=0.8), 0.20, effect="warn"),
        Part(cost(dollars, threshold=0.8), 0.15, effect="warn"),
        Part(IfAvailable(retry_rate()), 0.10, effect="warn"),
        Part(IfAvailable(tool_latency(tool_seconds, threshold=0.8)), 0.05, effect="warn"),
    ]
    return Composite("telemetry", parts, threshold=0.8)


def _budget(
    mark: ScoreFactory, budget: float, unit: str, observe: Callable[[Item], float | None], why: str
) -> Check:
    positive(budget, f"the budget of {mark.name}")
    unobserved = mark.not_measured(why)

    def run(item: Item) -> Score:
        used = observe(item)
        if used is None:
            return unobserved
        if not 0 <= used < math.inf:
            return mark.unusable(f"the record holds {used!r}, which cannot have been observed")
        return mark.score(_value(used, budget), _spent(used, budget, unit))

    return Check(mark.name, run, (budget, mark.threshold), reads=NOTHING)


def _time_budget(
    mark: ScoreFactory, budget: float, observe: Callable[[Item], float | None], why: str
) -> Check:
    """An overrun is not measured if it may be the doing of other code that blocked the agent's loop."""
    check = _budget(mark, budget, SECONDS, observe, why)

    def run(item: Item) -> Score:
        score, held_up = check.run(item), item.telemetry.held_up if item.telemetry else None
        if not held_up or score.verdict is not Verdict.FAIL:
            return score
        if _value((observe(item) or 0) - held_up, budget) < mark.threshold:
            return score
        return mark.not_measured(f"{score.reason}, but other code blocked its event loop for {held_up:.2g} s")

    return evolve(check, run=run)


def _value(used: float, budget: float) -> float:
    return min(1, max(0, 2 - used / budget))


def _spent(used: float, budget: float, unit: str) -> str:
    return f"{unit.format(used)}, {'over' if used > budget else 'within'} the budget of {unit.format(budget)}"

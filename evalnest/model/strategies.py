"""The ways to fold parts into one score. Each never falls when a part rises, which the bounds rely on."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import accumulate

from evalnest.model.score import Severity


class Strategy(StrEnum):
    WEIGHTED_SUM = "weighted_sum"
    MIN = "min"
    WEIGHTED_MEDIAN = "weighted_median"
    CAP_BY_WORST = "cap_by_worst"
    MAJORITY_VOTE = "majority_vote"


Reading = tuple[float, float, Severity]
"""A part's value, weight and severity, as they would be if the unknowns turned out one particular way."""

_CAPS = {Severity.CRITICAL: 0.40, Severity.HIGH: 0.69}


def _weighted_sum(parts: Sequence[Reading]) -> float:
    return sum([value * weight for value, weight, _ in parts]) / sum([weight for _, weight, _ in parts])


def _weighted_median(parts: Sequence[Reading]) -> float:
    ordered = sorted(parts)
    running = list(accumulate(weight for _, weight, _ in ordered))
    half = running[-1] / 2 * (1 - 1e-12)
    return next(value for (value, _, _), weight in zip(ordered, running, strict=True) if weight >= half)


def _cap_by_worst(parts: Sequence[Reading]) -> float:
    return min(_weighted_sum(parts), *[_CAPS.get(severity, 1.0) for _, _, severity in parts])


FOLDS: dict[Strategy, Callable[[Sequence[Reading]], float]] = {
    Strategy.WEIGHTED_SUM: _weighted_sum,
    Strategy.MIN: lambda parts: min([value for value, _, _ in parts]),
    Strategy.WEIGHTED_MEDIAN: _weighted_median,
    Strategy.CAP_BY_WORST: _cap_by_worst,
    Strategy.MAJORITY_VOTE: lambda parts: sum([value for value, _, _ in parts]) / len(parts),
}

"""The ways to fold parts into one score. Each never falls when a part rises, which the bounds rely on."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple

from evalnest.model.score import Severity


class Strategy(StrEnum):
    WEIGHTED_SUM = "weighted_sum"
    MIN = "min"
    WEIGHTED_MEDIAN = "weighted_median"
    CAP_BY_WORST = "cap_by_worst"
    MAJORITY_VOTE = "majority_vote"


class Reading(NamedTuple):
    """One part as it would be if the unknowns turned out one particular way."""

    value: float
    weight: float
    severity: Severity


_CAPS = {Severity.CRITICAL: 0.40, Severity.HIGH: 0.69}


def _weighted_sum(parts: Sequence[Reading]) -> float:
    return sum([part.value * part.weight for part in parts]) / sum([part.weight for part in parts])


def _weighted_median(parts: Sequence[Reading]) -> float:
    ordered = sorted(parts)
    running = list(accumulate(part.weight for part in ordered))
    half = running[-1] / 2 * (1 - 1e-12)
    return next(part.value for part, weight in zip(ordered, running, strict=True) if weight >= half)


def _cap_by_worst(parts: Sequence[Reading]) -> float:
    return min(_weighted_sum(parts), *[_CAPS.get(part.severity, 1.0) for part in parts])


FOLDS: dict[Strategy, Callable[[Sequence[Reading]], float]] = {
    Strategy.WEIGHTED_SUM: _weighted_sum,
    Strategy.MIN: lambda parts: min([part.value for part in parts]),
    Strategy.WEIGHTED_MEDIAN: _weighted_median,
    Strategy.CAP_BY_WORST: _cap_by_worst,
    Strategy.MAJORITY_VOTE: lambda parts: sum([part.value for part in parts]) / len(parts),
}

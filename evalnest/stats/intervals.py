"""Means and their 95% intervals, from running sums over independent clusters."""

import functools
import math
from collections.abc import Sequence
from statistics import NormalDist

from attrs import astuple, define, frozen

from evalnest.model import Score, State
from evalnest.model.score import decide

Interval = tuple[float, float]
TAIL = 0.025
Z = 1.959963984540054
"""The normal quantile that leaves `TAIL` above it."""
_NEARLY_NORMAL = 1000


@frozen
class Estimate:
    """A rate or a mean, with its confidence interval and the bounds that unknown scores leave."""

    value: float | None = None
    """Computed from the known scores. None if there are none."""
    interval: Interval | None = None
    """The 95% confidence interval of `value`."""
    low: float = 0.0
    """The figure if every unknown score were 0."""
    high: float = 1.0
    """The figure if every unknown score were 1."""

    def as_range(self) -> "Estimate":
        """Keep only the bounds, unless they are equal. Use it when the known scores are a biased sample."""
        return self if self.low == self.high else Estimate(low=self.low, high=self.high)


@define
class Moments:
    """Running sums for a weighted mean and its cluster-robust standard error."""

    clusters: int = 0
    weight: float = 0.0
    total: float = 0.0
    weight_squares: float = 0.0
    products: float = 0.0
    total_squares: float = 0.0

    def add(self, weight: float, total: float, times: int = 1) -> None:
        """Count a cluster, given the sum of its weights and the sum of its weighted values."""
        if weight:
            weights, totals = weight * times, total * times
            self.clusters += times
            self.weight += weights
            self.total += totals
            self.weight_squares += weights * weight
            self.products += weights * total
            self.total_squares += totals * total

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*[mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)])

    @property
    def mean(self) -> float | None:
        return share(self.total, self.weight) if self.weight else None

    @property
    def variance(self) -> float:
        """The variance of the mean, before any correction for few clusters."""
        mean = self.total / self.weight
        residue = self.total_squares - 2 * mean * self.products + mean * mean * self.weight_squares
        # Equal values leave only rounding error behind.
        return residue / self.weight**2 if residue > 1e-10 * self.total_squares else 0.0

    def margin(self, tail: float = TAIL) -> float:
        """Half the width of the t interval. It needs two clusters."""
        freedom = self.clusters - 1
        return critical_value(tail, freedom) * math.sqrt(self.variance * self.clusters / freedom)

    def rate_interval(self, observations: int) -> Interval | None:
        """Wilson's interval at the effective sample size, which is at most `observations`."""
        rate = self.mean
        if rate is None:
            return None
        if not self.variance:  # with no variance to go by, count each cluster as one observation
            return wilson(rate, self.weight**2 / self.weight_squares)
        # Korn and Graubard's correction: a variance taken from few clusters is itself uncertain.
        correction = critical_value(TAIL, max(observations, 2) - 1) / critical_value(TAIL, self.clusters - 1)
        return wilson(rate, min(observations, rate * (1 - rate) / self.variance * correction**2))

    def mean_interval(self) -> Interval | None:
        """The t interval, kept within 0..1. Constant values get Wilson's, since t would have no width."""
        mean = self.mean
        if mean is None or not self.variance:
            return self.rate_interval(self.clusters)
        margin = self.margin()
        return max(0.0, mean - margin), min(1.0, mean + margin)


def share(part: float, whole: float) -> float:
    """Divide and round, so that floating-point error cannot make a mean of 0.7 miss a limit of 0.7."""
    return round(part / whole, 10)


def quantile(ordered: Sequence[float], share: float) -> float:
    """The least value that `share` of the values do not exceed."""
    return ordered[math.ceil(share * len(ordered)) - 1]


def wilson(rate: float, size: float) -> Interval:
    centre = rate * size + Z * Z / 2
    margin = Z * math.sqrt(rate * (1 - rate) * size + Z * Z / 4)
    return abs(share(centre - margin, size + Z * Z)), share(centre + margin, size + Z * Z)


def bounded_score(name: str, low: float, high: float, threshold: float) -> Score:
    """A score that is known only to lie between `low` and `high`."""
    if low == high:
        return Score(low, name=name, threshold=threshold)
    return Score(
        None,
        f"between {low:.3g} and {high:.3g}, since measurements were lost",
        name=name,
        threshold=threshold,
        state=State.PARTIAL,
        verdict=decide(passes_at_worst=low >= threshold, passes_at_best=high >= threshold),
        low=low,
        high=high,
        coverage=1 - (high - low),
    )


@functools.lru_cache(maxsize=256)
def critical_value(tail: float, freedom: int) -> float:
    """Student's t that is exceeded with probability `tail`, which is below a half."""
    if freedom > _NEARLY_NORMAL:  # Fisher's expansion, Abramowitz and Stegun 26.7.5
        z = -NormalDist().inv_cdf(tail)
        return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), by the finite series of Abramowitz and Stegun 26.7.3 and 4."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, series = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * series) * 2 / math.pi if odd else math.sin(angle) * series

"""How far chance alone can move the mean change between two runs of the same cases."""

import functools
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

from evalnest.stats.intervals import Interval, Moments, critical_value
from evalnest.stats.repetitions import Trials


class Sample(NamedTuple):
    """One case's values in one run."""

    runs: int
    mean: float
    mean_square: float

    @classmethod
    def known(cls, trials: Trials) -> "Sample":
        """Of the runs that have a value."""
        runs = round(trials.runs * trials.weight / (trials.weight + trials.open_weight))
        return cls(max(runs, 1), trials.total / trials.weight, trials.squares / trials.weight)

    @classmethod
    def filled(cls, trials: Trials, open_total: float) -> "Sample":
        """With the unknown runs at the values that add up to `open_total`."""
        weight = trials.weight + trials.open_weight
        open_squares = open_total**2 / trials.open_weight if trials.open_weight else 0.0
        return cls(
            trials.runs, (trials.total + open_total) / weight, (trials.squares + open_squares) / weight
        )


def within_case_noise(base: Sample, new: Sample) -> float:
    """The variance of a case's change when its runs are dealt to the two sides at random."""
    runs, spread = base.runs + new.runs, _pooled(base, new)[0]
    return (1 / base.runs + 1 / new.runs) * spread * runs / (runs - 1) if spread > 1e-12 else 0.0


def _pooled(base: Sample, new: Sample) -> tuple[float, float, float]:
    """The variance, the mean and the mean square of both sides' runs together."""
    runs = base.runs + new.runs
    mean = (base.runs * base.mean + new.runs * new.mean) / runs
    mean_square = (base.runs * base.mean_square + new.runs * new.mean_square) / runs
    return mean_square - mean * mean, mean, mean_square


class Changes:
    """The weighted mean of the cases' changes, and its noise.

    Where cases are `repeated`, the noise is measured within them: it is the variance of the change when each
    case's runs are dealt to the two sides at random. Otherwise it is the spread of the changes, as in a
    paired t test.
    """

    def __init__(self, repeated: bool) -> None:
        self.moments = Moments()
        self._repeated = repeated
        self._variance = 0.0
        self._step = 0.0
        """The most that swapping two runs of one case moves the total. Half is the continuity correction."""

    def add(self, base: Sample, new: Sample, weight: float, times: int) -> None:
        self.moments.add(weight, weight * (new.mean - base.mean), times)
        if self._repeated and (noise := within_case_noise(base, new)):
            self._variance += times * weight * weight * noise
            spread, mean, mean_square = _pooled(base, new)
            size = 1 if math.isclose(mean_square, mean) else 2 * math.sqrt(spread)  # yes or no, or graded
            self._step = max(self._step, weight * (1 / base.runs + 1 / new.runs) * size)

    @property
    def mean(self) -> float | None:
        return self.moments.mean

    def interval(self, tail: float, cases: int | None = None) -> Interval | None:
        """With `tail` beyond each end. Given `cases`, as it would be with that many cases like these."""
        if (mean := self.mean) is None:
            return None
        moments = self.moments
        cases = cases or moments.clusters
        growth = cases / moments.clusters
        if self._variance:
            noise = -NormalDist().inv_cdf(tail) * math.sqrt(self._variance * growth) + self._step / 2
            half_width = noise / (moments.weight * growth)
        elif moments.variance:
            half_width = critical_value(tail, cases - 1) * math.sqrt(
                moments.variance / growth * cases / (cases - 1)
            )
        else:  # Every case changed equally. Allow for the share of unseen cases that could go the other way.
            half_width = (1 - tail ** (1 / cases)) * (2 * abs(mean) or 1)
        return max(-1.0, mean - half_width), min(1.0, mean + half_width)

    def fell(self, margin: float, tail: float, cases: int | None = None) -> bool:
        """Whether the fall is past `margin` by more than chance explains."""
        interval = self.interval(tail, cases)
        return interval is not None and interval[1] < -margin

    def cases_to_settle(self, margin: float, tail: float) -> int:
        """How many more cases like these would prove the fall, which must be past `margin`."""
        low = high = self.moments.clusters
        while not self.fell(margin, tail, high):
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.fell(margin, tail, middle) else (middle, high)
        return high - self.moments.clusters


def certain_changes(pairs: Mapping[str, tuple[Trials, Trials]], tail: float) -> dict[str, float]:
    """The cases whose passes moved beyond chance, by Fisher's exact test, with the change of each.

    The cases share `tail`, and an unknown run counts against the change.
    """
    limit, found = tail / len(pairs), {}
    for case, (base, new) in pairs.items():
        for sign, better, worse in ((-1, base, new), (1, new, base)):
            most = worse.passed + worse.unknown
            change = better.passed / better.runs - most / worse.runs
            if change > 0 and _fisher(better.passed, better.runs, most, worse.runs) < limit:
                found[case] = sign * change
    return found


@functools.lru_cache(maxsize=1024)
def _fisher(passed: int, runs: int, other_passed: int, other_runs: int) -> float:
    """The chance that one side gets at least `passed` of the two sides' passes."""
    passes = passed + other_passed
    ways = sum(
        math.comb(runs, mine) * math.comb(other_runs, passes - mine)
        for mine in range(passed, min(runs, passes) + 1)
    )
    return ways / math.comb(runs + other_runs, passes)

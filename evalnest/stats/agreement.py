"""How well scores agree with labels: accuracy, Cohen's kappa, AUC and Spearman's rho, with 95% intervals.

Each observation names its cluster, so that the repetitions of one case count as one piece of evidence.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from statistics import correlation
from typing import NamedTuple

from attrs import frozen

from evalnest.stats.intervals import Interval, Moments, Z, share, wilson


@frozen
class Statistic:
    value: float | None = None
    """None where the data cannot give it, as with labels that are all alike."""
    interval: Interval | None = None


class LabelledVerdict(NamedTuple):
    """An item's verdict and its label."""

    cluster: Hashable
    passed: bool
    positive: bool


class LabelledScore(NamedTuple):
    """An item's score and its label."""

    cluster: Hashable
    score: float
    positive: bool
    grade: float
    """The label as a number."""


@frozen
class Confusion:
    """Verdicts against labels. A false pass is a passed item with a negative label."""

    true_pass: int = 0
    false_pass: int = 0
    false_fail: int = 0
    true_fail: int = 0

    @classmethod
    def of(cls, rows: Iterable[LabelledVerdict]) -> "Confusion":
        seen = Counter((row.passed, row.positive) for row in rows)
        return cls(seen[True, True], seen[True, False], seen[False, True], seen[False, False])

    @property
    def total(self) -> int:
        return self.true_pass + self.false_pass + self.false_fail + self.true_fail

    @property
    def accuracy(self) -> float:
        return (self.true_pass + self.true_fail) / self.total

    @property
    def pass_rate(self) -> float:
        return (self.true_pass + self.false_pass) / self.total

    @property
    def positive_rate(self) -> float:
        return (self.true_pass + self.false_fail) / self.total

    @property
    def chance(self) -> float:
        """The accuracy expected of random verdicts with the same pass rate."""
        return self.pass_rate * self.positive_rate + (1 - self.pass_rate) * (1 - self.positive_rate)

    @property
    def kappa(self) -> float | None:
        if not self.total or self.positive_rate in (0, 1):
            return None
        return share(self.accuracy - self.chance, 1 - self.chance)


@frozen
class Threshold:
    """A pass mark, and how the verdicts at that mark agree with the labels."""

    value: float
    accuracy: float
    kappa: float


def accuracy(rows: Sequence[LabelledVerdict]) -> Statistic:
    sizes = Counter(row.cluster for row in rows)
    right = Counter(row.cluster for row in rows if row.passed == row.positive)
    moments = Moments()
    for cluster, size in sizes.items():
        moments.add(size, right[cluster])
    return Statistic(moments.mean, moments.rate_interval(len(rows)))


def kappa(rows: Sequence[LabelledVerdict]) -> Statistic:
    """The interval is the delta method's, widened to hold the accuracy's interval on kappa's scale."""
    table, agreed = Confusion.of(rows), accuracy(rows).interval
    value = table.kappa
    if value is None or agreed is None:
        return Statistic()
    chance, hit_rate = table.chance, table.accuracy
    pass_rate, positive_rate = table.pass_rate, table.positive_rate

    def influence(row: LabelledVerdict) -> float:
        by_chance = (positive_rate if row.passed else 1 - positive_rate) + (
            pass_rate if row.positive else 1 - pass_rate
        )
        hit = (row.passed == row.positive) - hit_rate
        return (hit - (1 - value) * (by_chance - 2 * chance)) / (1 - chance) / len(rows)

    half_width = Z * math.sqrt(_variance((row.cluster, influence(row)) for row in rows))
    low, high = ((end - chance) / (1 - chance) for end in agreed)
    return Statistic(
        value, (max(-1.0, min(low, value - half_width)), min(1.0, max(high, value + half_width)))
    )


def auc(rows: Sequence[LabelledScore]) -> Statistic:
    """The chance that a positive item outscores a negative one, with DeLong's variance. A tie is a half."""
    scores = {side: sorted(row.score for row in rows if row.positive == side) for side in (True, False)}
    if not scores[True] or not scores[False]:
        return Statistic()

    def placement(row: LabelledScore) -> float:
        others = scores[not row.positive]
        below = (bisect_left(others, row.score) + bisect_right(others, row.score)) / 2 / len(others)
        return below if row.positive else 1 - below

    placed = [(row, placement(row)) for row in rows]
    value = share(sum(place for row, place in placed if row.positive), len(scores[True]))
    variance = _variance((row.cluster, (place - value) / len(scores[row.positive])) for row, place in placed)
    # Wilson's form keeps the interval inside 0..1, and gives a perfect separation some width.
    fewest = min(len({row.cluster for row in rows if row.positive == side}) for side in (True, False))
    size = value * (1 - value) / variance if variance > 1e-18 else fewest
    return Statistic(value, wilson(value, size or fewest))


def spearman(rows: Sequence[LabelledScore]) -> Statistic:
    """The interval is Fisher's, with Bonett and Wright's variance."""
    scores, grades = [row.score for row in rows], [row.grade for row in rows]
    if len(set(scores)) < 2 or len(set(grades)) < 2:
        return Statistic()
    value = share(correlation(_ranks(scores), _ranks(grades)), 1)
    clusters = len({row.cluster for row in rows})
    if clusters < 4:
        return Statistic(value, (-1.0, 1.0))
    finite = value * (1 - 1 / clusters) if abs(value) == 1 else value
    half_width = Z * math.sqrt((1 + value * value / 2) / (clusters - 3))
    low, high = math.tanh(math.atanh(finite) - half_width), math.tanh(math.atanh(finite) + half_width)
    return Statistic(value, (min(low, value), max(high, value)))


def best_threshold(rows: Sequence[LabelledScore]) -> Threshold | None:
    """The observed score that, as the lowest to pass, gives the highest kappa."""
    positives = sum(row.positive for row in rows)
    negatives = len(rows) - positives
    if not positives or not negatives:
        return None
    true_pass = false_pass = 0
    best: Threshold | None = None
    for score, tied in groupby(sorted(rows, key=lambda row: -row.score), key=lambda row: row.score):
        for row in tied:
            true_pass += row.positive
            false_pass += not row.positive
        table = Confusion(true_pass, false_pass, positives - true_pass, negatives - false_pass)
        agreement = table.kappa or 0.0
        if best is None or agreement > best.kappa:
            best = Threshold(score, table.accuracy, agreement)
    return best


def _variance(influences: Iterable[tuple[Hashable, float]]) -> float:
    sums: defaultdict[Hashable, float] = defaultdict(float)
    for cluster, influence in influences:
        sums[cluster] += influence
    return sum(total * total for total in sums.values()) * len(sums) / max(1, len(sums) - 1)


def _ranks(values: Sequence[float]) -> list[float]:
    """Tied values get the mean of their ranks."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]

"""What repeated runs of a case show: pass^k, pass@k and stability."""

import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from evalnest.model import Score, Share
from evalnest.model.rollup import roll_up
from evalnest.stats.intervals import Estimate, Interval, Moments, bounded_score, share

MAX_K = 100
STABLE = 0.8
_PARTS = {"pass_rate": 0.5, "score_consistency": 0.3, "failure_consistency": 0.2}
_WIDE_VARIANCE = 0.1

RunCounts = Counter[tuple[int, int, int]]
"""How many cases had each (passed, failed, unknown)."""


class Trials(NamedTuple):
    """One metric over the repetitions of one case. All but the three counts are weighted."""

    passed: int = 0
    failed: int = 0
    unknown: int = 0
    pass_weight: float = 0.0
    fail_weight: float = 0.0
    weight: float = 0.0
    """The total weight of the scores that have a value."""
    total: float = 0.0
    squares: float = 0.0
    open_weight: float = 0.0
    """The total weight of the scores that have only bounds."""
    open_low: float = 0.0
    open_high: float = 0.0

    @property
    def runs(self) -> int:
        return self.passed + self.failed + self.unknown

    def plus(self, other: "Trials") -> "Trials":
        return Trials._make(map(operator.add, self, other))


NO_TRIALS = Trials()


@frozen
class PassK:
    k: int
    cases: int
    """How many cases have at least k verdicts. The two estimates are means over those cases."""
    all_pass: Estimate
    """pass^k: the chance that k runs of a case all pass."""
    any_pass: Estimate
    """pass@k: the chance that at least one of k runs passes."""

    def as_range(self) -> "PassK":
        return PassK(self.k, self.cases, self.all_pass.as_range(), self.any_pass.as_range())


@frozen
class CaseResult:
    """The repetitions of one case."""

    passed: int
    failed: int
    inconclusive: int

    @property
    def flaky(self) -> bool:
        return bool(self.passed and self.failed)


def pass_k(runs: RunCounts) -> tuple[PassK, ...]:
    """pass^k and pass@k, for each k up to the most runs of any case."""
    most = max(map(sum, runs))
    mirrored: RunCounts = Counter({(failed, passed, lost): n for (passed, failed, lost), n in runs.items()})
    return tuple(
        PassK(
            k,
            sum(times for (passed, failed, _), times in runs.items() if passed + failed >= k),
            _all_of(k, runs),
            _complement(_all_of(k, mirrored)),
        )
        for k in range(1, min(most, MAX_K) + 1)
    )


def _all_of(k: int, runs: RunCounts) -> Estimate:
    """The chance that k runs, drawn from a case without replacement, are all hits."""
    known, low, high = Moments(), Moments(), Moments()
    for (hits, misses, lost), times in runs.items():
        if draws := math.comb(hits + misses, k):
            known.add(1.0, math.comb(hits, k) / draws, times)
        if draws := math.comb(hits + misses + lost, k):
            low.add(1.0, math.comb(hits, k) / draws, times)
            high.add(1.0, math.comb(hits + lost, k) / draws, times)
    observations = sum((hits + misses) // k * times for (hits, misses, _), times in runs.items())
    interval = known.rate_interval(observations)
    return Estimate(known.mean, interval, share(low.total, low.weight), share(high.total, high.weight))


def _complement(of: Estimate) -> Estimate:
    def rest(value: float) -> float:
        return share(1 - value, 1)

    interval = of.interval and (rest(of.interval[1]), rest(of.interval[0]))
    return Estimate(None if of.value is None else rest(of.value), interval, rest(of.high), rest(of.low))


def stability(items: Mapping[str, Trials], metrics: Sequence[Mapping[str, Trials]]) -> Score:
    """The stability composite, each part averaged over the cases that ran at least twice."""
    histories = Counter(
        (trials, *[metric.get(case, NO_TRIALS) for metric in metrics])
        for case, trials in items.items()
        if trials.runs > 1
    )
    if not histories:
        return Score.not_measured("no case ran at least twice", name="stability")
    cases = histories.total()
    bounds = [(_case_bounds(history[0], history[1:]), times) for history, times in histories.items()]
    parts = [
        bounded_score(
            name,
            share(sum(case[index][0] * times for case, times in bounds), cases),
            share(sum(case[index][1] * times for case, times in bounds), cases),
            STABLE,
        )
        for index, name in enumerate(_PARTS)
    ]
    return roll_up("stability", parts, [Share(weight) for weight in _PARTS.values()], threshold=STABLE)


def _case_bounds(item: Trials, metrics: Sequence[Trials]) -> tuple[Interval, Interval, Interval]:
    rate = (item.passed / item.runs, (item.passed + item.unknown) / item.runs)
    if item.unknown or any(metric.open_weight for metric in metrics):
        return rate, (0.0, 1.0), (0.0, 1.0)
    variances = [m.squares / m.weight - (m.total / m.weight) ** 2 for m in metrics if m.weight]
    variance = max(0.0, sum(variances) / len(variances)) if variances else 0.0
    consistency = max(0.0, 1 - variance / _WIDE_VARIANCE)
    commonest = max([metric.failed for metric in metrics], default=0)
    same_failure = commonest / item.failed if commonest and item.failed else 1.0
    return rate, (consistency, consistency), (same_failure, same_failure)

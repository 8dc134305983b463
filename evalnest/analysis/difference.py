"""One measure in two runs, paired by case: how far it moved, and whether that is a regression."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from attrs import frozen

from evalnest.model import Verdict
from evalnest.model.rollup import decide
from evalnest.stats.intervals import Estimate, Interval, Moments, share
from evalnest.stats.repetitions import Trials

LARGE_DROP = 0.25
"""A fall this far past the margin never passes, even where the cases are too few to prove it."""
OUTAGE = 0.1
"""Once this share of the cases has lost a measurement, failing takes a hundred times stronger evidence."""


class CaseChange(NamedTuple):
    """A case, and the share of its runs that passed before and after."""

    case: str
    base: float
    new: float


@frozen(kw_only=True)
class Difference:
    """How one measure changed between two runs."""

    name: str
    """`pass rate` for items' verdicts, or a metric's key for its mean."""
    cases: int
    """The cases that have a value in both runs. `base`, `new` and `change.value` are means over them."""
    base: float | None
    new: float | None
    change: Estimate
    """New minus base, in -1..1. The interval allows for multiple tests, so it agrees with the verdict."""
    verdict: Verdict
    gated: bool
    """False if the difference is shown but does not affect the verdict."""
    reason: str
    broke: tuple[CaseChange, ...]
    """The cases that pass less often than they did, the largest fall first."""
    fixed: tuple[CaseChange, ...]


Pairs = Mapping[str, tuple[Trials, Trials]]


def difference(
    name: str, pairs: Pairs, *, margin: float, tail: float, gated: bool, optional: bool
) -> Difference:
    """A one-sided paired t test of "worse by more than `margin`", with unknowns at their worst and best."""
    before, after, known, worst, best = (Moments() for _ in range(5))
    incomplete = 0
    for (base, new), times in Counter(pairs.values()).items():
        if (base.open_weight or new.open_weight) and not optional:
            incomplete += times
        if base.weight and new.weight:
            before.add(1.0, base.total / base.weight, times)
            after.add(1.0, new.total / new.weight, times)
            known.add(1.0, new.total / new.weight - base.total / base.weight, times)
        (base_low, base_high), (new_low, new_high) = _bounds(base), _bounds(new)
        worst.add(1.0, new_low - base_high, times)
        best.add(1.0, new_high - base_low, times)
    if optional:
        worst = best = known

    def regressed(changes: Moments, tail: float = tail) -> bool:
        interval = _interval(changes, tail)
        return interval is not None and interval[1] < -margin

    low, high = -1.0 if worst.mean is None else worst.mean, 1.0 if best.mean is None else best.mean
    # An unknown read as 0 adds variance, which can hide a regression that the known pairs show.
    clear = known.mean is not None and not regressed(worst) and not regressed(known)
    proven = regressed(best, tail / 100 if incomplete >= OUTAGE * len(pairs) else tail)
    verdict = decide(
        passes_at_worst=clear and not proven and low > -margin - LARGE_DROP, passes_at_best=not proven
    )
    # After an outage only a run's failures may be known. Their zeros are not its mean.
    if incomplete and verdict is Verdict.INCONCLUSIVE and not (before.total and after.total):
        before = after = known = Moments()
    change = Estimate(known.mean, _interval(known, tail), low, high)
    changes = _changes(pairs)
    return Difference(
        name=name,
        cases=known.clusters,
        base=before.mean,
        new=after.mean,
        change=change,
        verdict=verdict,
        gated=gated,
        reason=_reason(verdict, change, margin),
        broke=tuple(change for change in changes if change.new < change.base),
        fixed=tuple(change for change in changes if change.new > change.base),
    )


def _bounds(trials: Trials) -> Interval:
    weight = trials.weight + trials.open_weight
    return (trials.total + trials.open_low) / weight, (trials.total + trials.open_high) / weight


def _interval(changes: Moments, tail: float) -> Interval | None:
    mean = changes.mean
    if mean is None:
        return None
    if changes.variance:
        half_width = changes.margin(tail)
    else:  # Every case changed equally. Allow for the share of unseen cases that could change the other way.
        half_width = (1 - tail ** (1 / changes.clusters)) * (2 * abs(mean) or 1)
    return max(-1.0, mean - half_width), min(1.0, mean + half_width)


def _changes(pairs: Pairs) -> list[CaseChange]:
    changes = [
        CaseChange(case, _pass_share(base), _pass_share(new))
        for case, (base, new) in pairs.items()
        if base.passed * new.failed != new.passed * base.failed
    ]
    return sorted(changes, key=lambda change: -abs(change.new - change.base))


def _pass_share(trials: Trials) -> float:
    return share(trials.passed, trials.passed + trials.failed)


def _reason(verdict: Verdict, change: Estimate, margin: float) -> str:
    bounded = f"with the lost measurements the change lies between {change.low:+.3f} and {change.high:+.3f}"
    if change.value is None or change.interval is None:
        return "no case has a value in both runs" if (change.low, change.high) == (-1, 1) else bounded
    moved = f"{change.value:+.3f} ({change.interval[0]:+.3f} to {change.interval[1]:+.3f})"
    if verdict is Verdict.PASS:
        return f"{moved}: no regression shown"
    if verdict is Verdict.FAIL:
        return f"{moved}: worse" + (f" by more than {margin:g}" if margin else "")
    if change.low < change.high:
        return f"{moved}: {bounded}"
    return f"{moved}: a large fall, on too few cases to tell it from chance"

"""One measure in two runs, paired by case: how far it moved, and whether that is a regression."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from evalnest.formatting import count, few
from evalnest.model import Verdict
from evalnest.model.score import decide
from evalnest.stats.intervals import Estimate, Moments, share
from evalnest.stats.paired import Changes, Sample, certain_changes
from evalnest.stats.repetitions import Trials

LARGE_DROP = 0.25
"""A fall this far past the margin never passes, even where the cases are too few to prove it."""
LARGE_PASS_RATE_DROP = 0.1
"""The same for the fall that was observed in the items' pass rate."""
SINGLE_CASES = 0.1
"""With repetitions, the share of the allowed false alarms that goes to the tests of single cases."""
OUTAGE = 0.1
"""Once this share of the cases has lost a measurement, failing takes a hundred times stronger evidence."""


class CaseChange(NamedTuple):
    """A case, and its mean before and after. For the pass rate, that is the share of its runs that passed."""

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
    """The cases whose mean fell, the largest fall first."""
    fixed: tuple[CaseChange, ...]
    certain: tuple[str, ...] = ()
    """The repeated cases that, each by itself, pass less often by more than chance explains."""
    more_cases: int | None = None
    """For a large fall that is not proven, about how many more cases would settle it."""


Pairs = Mapping[str, tuple[Trials, Trials]]


def difference(
    key: str | None, pairs: Pairs, *, margin: float, tail: float, gated: bool, optional: bool
) -> Difference:
    """A one-sided test of "worse by more than `margin`", with unknowns at their worst and best.

    `key` is a metric's, or None for the pass rate.
    """
    histories = Counter(pairs.values())
    repetitions = [max([pair[side].runs for pair in histories], default=1) for side in (0, 1)]
    repeated = max(repetitions) > 1
    before, after = Moments(), Moments()
    known, worst, best = (Changes(repeated) for _ in range(3))
    incomplete = 0
    for (base, new), times in histories.items():
        if base.weight and new.weight:
            old, now, weight = Sample.known(base), Sample.known(new), _weight((base, new), repetitions)
            before.add(weight, weight * old.mean, times)
            after.add(weight, weight * now.mean, times)
            known.add(old, now, weight, times)
    if optional or not any(base.open_weight or new.open_weight for base, new in histories):
        worst = best = known
    else:
        for (base, new), times in histories.items():
            incomplete += times * bool(base.open_weight or new.open_weight)
            weight = _weight((base, new), repetitions)
            worst.add(Sample.filled(base, base.open_high), Sample.filled(new, new.open_low), weight, times)
            best.add(Sample.filled(base, base.open_low), Sample.filled(new, new.open_high), weight, times)
    low, high = -1.0 if worst.mean is None else worst.mean, 1.0 if best.mean is None else best.mean

    certain = _certain_falls(pairs, margin, tail * SINGLE_CASES) if repeated and high < -margin else ()
    tail *= 1 - SINGLE_CASES * repeated
    outage = incomplete >= OUTAGE * len(pairs)
    proven = bool(certain) or best.fell(margin, tail / 100 if outage else tail)
    # An unknown read as 0 adds variance, which can hide a regression that the known pairs show.
    clear = known.mean is not None and not worst.fell(margin, tail) and not known.fell(margin, tail)
    too_far = LARGE_PASS_RATE_DROP if key is None else LARGE_DROP
    large = known.mean is not None and round(known.mean + margin + too_far, 9) <= 0
    safe = clear and not proven and not large and low > -margin - LARGE_DROP
    verdict = decide(passes_at_worst=safe, passes_at_best=not proven)
    more_cases = known.cases_to_settle(margin, tail) if large and clear and not proven else None
    # After an outage only a run's failures may be known. Their zeros are not its mean.
    if incomplete and verdict is Verdict.INCONCLUSIVE and not (before.total and after.total):
        before, after, known, more_cases = Moments(), Moments(), Changes(repeated), None
    change = Estimate(known.mean, known.interval(tail), low, high)
    changes = _changes(pairs)
    return Difference(
        name=key or "pass rate",
        cases=known.moments.clusters,
        base=before.mean,
        new=after.mean,
        change=change,
        verdict=verdict,
        gated=gated,
        reason=_reason(verdict, change, margin, certain, more_cases),
        broke=tuple(change for change in changes if change.new < change.base),
        fixed=tuple(change for change in changes if change.new > change.base),
        certain=certain,
        more_cases=more_cases,
    )


def _weight(pair: tuple[Trials, Trials], repetitions: Sequence[int]) -> float:
    """The inverse of the chance that both runs sampled the case at least once. Runs sample independently."""
    chance = 1.0
    for trials, draws in zip(pair, repetitions, strict=True):
        each = min(1.0, trials.runs / (trials.weight + trials.open_weight))
        chance *= 1 - (1 - each) ** draws
    return 1 / chance


def _certain_falls(pairs: Pairs, margin: float, tail: float) -> tuple[str, ...]:
    """The cases that certainly broke, if they outweigh the margin and those that were certainly fixed."""
    changes = certain_changes(pairs, tail)
    fell = sum(changes.values()) / len(pairs) < -margin - 1e-9
    return tuple(case for case, change in changes.items() if fell and change < 0)


def _changes(pairs: Pairs) -> list[CaseChange]:
    changes = [
        CaseChange(case, share(base.total, base.weight), share(new.total, new.weight))
        for case, (base, new) in pairs.items()
        if base.weight and new.weight and base.total * new.weight != new.total * base.weight
    ]
    return sorted(changes, key=lambda change: -abs(change.new - change.base))


def _reason(
    verdict: Verdict, change: Estimate, margin: float, certain: tuple[str, ...], more_cases: int | None
) -> str:
    bounded = f"with the lost measurements the change lies between {change.low:+.3f} and {change.high:+.3f}"
    if change.value is None or change.interval is None:
        return "no case has a value in both runs" if (change.low, change.high) == (-1, 1) else bounded
    moved = f"{change.value:+.3f} ({change.interval[0]:+.3f} to {change.interval[1]:+.3f})"
    if verdict is Verdict.PASS:
        return f"{moved}: no regression shown"
    if verdict is Verdict.FAIL:
        worse = f"{moved}: worse" + (f" by more than {margin:g}" if margin else "")
        return f"{worse}; beyond chance in {few(certain)}" if certain else worse
    if more_cases is None:
        return f"{moved}: {bounded}"
    return (
        f"{moved}: a large fall, on too few cases to tell it from chance; "
        f"if it holds, about {count(more_cases, 'more case')} would settle it"
    )

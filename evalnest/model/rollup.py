"""From children's scores to their parent's: bounds first, then the verdict that the bounds allow."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import accumulate
from typing import Any

from evalnest.model.score import Effect, Score, Severity, Share, State, Verdict, decide

Counted = Sequence[tuple[Score, Share]]


class Strategy(StrEnum):
    """How a composite turns its parts' scores into its own."""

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


# No strategy falls when a part rises, which the bounds rely on.
FOLDS: dict[Strategy, Callable[[Sequence[Reading]], float]] = {
    Strategy.WEIGHTED_SUM: _weighted_sum,
    Strategy.MIN: lambda parts: min([value for value, _, _ in parts]),
    Strategy.WEIGHTED_MEDIAN: _weighted_median,
    Strategy.CAP_BY_WORST: _cap_by_worst,
    Strategy.MAJORITY_VOTE: lambda parts: sum([value for value, _, _ in parts]) / len(parts),
}


def roll_up(
    name: str,
    children: Sequence[Score],
    shares: Sequence[Share],
    *,
    threshold: float | None,
    strategy: Strategy = Strategy.WEIGHTED_SUM,
) -> Score:
    """The score of a composite. `threshold` may be None only for a majority vote."""
    counted = [
        (child, share)
        for child, share in zip(children, shares, strict=True)
        if child.state is not State.NOT_APPLICABLE and (share.required or not child.unknown)
    ]
    weighted = [(child, share) for child, share in counted if share.weight]
    failed = [(child, share) for child, share in counted if child.verdict is Verdict.FAIL]
    unknown = [
        (child, share) for child, share in counted if child.verdict is not Verdict.PASS and child.unknown
    ]
    vetoes = [child.name for child, share in failed if share.effect is Effect.VETO]
    tree: dict[str, Any] = {
        "name": name,
        "threshold": threshold,
        "strategy": strategy.value,
        "children": tuple(children),
        "shares": tuple(shares),
        "warnings": _warnings(children, failed),
    }
    if not weighted and not vetoes:
        return _without_measurements(children, tree)

    low, high = _bounds(weighted, strategy)
    worst = threshold is None or low >= threshold
    best = threshold is None or high >= threshold
    if strategy is Strategy.MAJORITY_VOTE:
        verdicts = [child.verdict for child, _ in weighted]
        worst = worst and 2 * verdicts.count(Verdict.PASS) > len(verdicts)
        best = best and 2 * verdicts.count(Verdict.FAIL) < len(verdicts)
    may_veto = Effect.VETO in [share.effect for _, share in unknown]
    verdict = decide(
        passes_at_worst=worst and not vetoes and not may_veto, passes_at_best=best and not vetoes
    )

    coverage = _coverage(weighted)
    if verdict is Verdict.INCONCLUSIVE and not coverage and unknown:
        return _without_measurements(children, tree)
    exact = low == high and verdict is not Verdict.INCONCLUSIVE
    return Score(
        low if exact else None,
        _reason(weighted, unknown, vetoes, strategy),
        state=State.MEASURED if exact else State.PARTIAL,
        verdict=verdict,
        low=low,
        high=high,
        coverage=coverage,
        severity=_severity(failed) if verdict is Verdict.FAIL else Severity.NONE,
        **tree,
    )


def _bounds(weighted: Counted, strategy: Strategy) -> tuple[float, float]:
    if not weighted:
        return 0.0, 1.0
    fold = FOLDS[strategy]
    worst = [(child.low, share.weight, _worst_severity(child, share)) for child, share in weighted]
    best = [(child.high, share.weight, _known_severity(child, share)) for child, share in weighted]
    # Rounding keeps 0.7 from missing a threshold of 0.7 by a floating-point hair.
    low = round(fold(worst), 12)
    return low, low if best == worst else round(fold(best), 12)


def _known_severity(child: Score, share: Share) -> Severity:
    return (share.severity or child.severity) if child.verdict is Verdict.FAIL else Severity.NONE


def _worst_severity(child: Score, share: Share) -> Severity:
    """An unknown leaf might have reported a critical failure, unless its part fixes the severity."""
    if child.verdict is not Verdict.PASS and any(score.unknown for score in child.walk()):
        return share.severity or Severity.CRITICAL
    return _known_severity(child, share)


def _severity(failed: Counted) -> Severity:
    severities = [_known_severity(child, share) for child, share in failed]
    return max([Severity.MEDIUM, *severities], key=lambda severity: severity.rank)


def _coverage(weighted: Counted) -> float:
    weight = sum([share.weight for _, share in weighted])
    return round(sum([child.coverage * share.weight for child, share in weighted]) / (weight or 1), 12)


def _warnings(children: Sequence[Score], failed: Counted) -> tuple[str, ...]:
    own = [f"{child.name} failed" for child, share in failed if share.effect is Effect.WARN]
    return (*own, *[warning for child in children for warning in child.warnings])


def _reason(weighted: Counted, unknown: Counted, vetoes: Sequence[str], strategy: Strategy) -> str:
    notes = [f"vetoed by {', '.join(vetoes)}"] if vetoes else []
    if strategy is Strategy.MAJORITY_VOTE:
        votes = [child.verdict for child, _ in weighted]
        notes.append(f"{votes.count(Verdict.PASS)} of {len(votes)} parts passed")
    notes += [f"{child.name} is unknown ({child.reason})" for child, _ in unknown]
    return "; ".join(notes)


def _without_measurements(children: Sequence[Score], tree: dict[str, Any]) -> Score:
    """A composite with nothing to go on takes the state of its children, a lost measurement first."""
    unknown = [child for child in children if child.unknown]
    if not unknown:
        return Score.not_applicable("none of its weighted parts applies", **tree)
    lost = next((child for child in unknown if child.state is not State.NOT_MEASURED), unknown[0])
    return Score(None, lost.reason, state=lost.state, cause=lost.cause, **tree)

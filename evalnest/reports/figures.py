"""The finished numbers of a metric, or of items' verdicts."""

from attrs import frozen

from evalnest.reports.column import Column
from evalnest.reports.estimates import Estimate, Interval, Moments, share
from evalnest.reports.repetitions import PassK, pass_k
from evalnest.reports.sheet import Sheet


@frozen(kw_only=True)
class Figures:
    """Counts are of items: total = passed + failed + unknown + not_applicable."""

    total: int
    passed: int
    failed: int
    unknown: int
    not_applicable: int
    measured: int
    """Scores that have a value."""
    agent_errors: int
    """Runs in which the agent failed. They are among `failed`, and count as 0 in the mean."""
    pass_rate: Estimate
    mean: Estimate
    coverage: float | None
    """The share that was measured, of what applies. None where nothing does."""
    pass_k: tuple[PassK, ...]
    """For k = 1, 2, and so on. Empty unless some case was repeated."""

    @classmethod
    def of(cls, column: Column) -> "Figures":
        verdicts, values = column.moments()
        weight = values.weight + column.open_weight
        lost = column.unknown_weight
        return cls(
            total=column.size,
            passed=column.passed,
            failed=column.failed,
            unknown=column.unknown,
            not_applicable=column.not_applicable,
            measured=column.valued - column.agent_errors,
            agent_errors=column.agent_errors,
            pass_rate=_estimate(
                verdicts, verdicts.rate_interval(column.passed + column.failed), lost, 0.0, lost
            ),
            mean=_estimate(
                values,
                values.mean_interval() if column.graded else values.rate_interval(column.valued),
                column.open_weight,
                column.open_low,
                column.open_high,
            ),
            coverage=share(weight - column.unmeasured_weight, weight) if weight else None,
            pass_k=pass_k(column),
        )


@frozen
class Breakdown:
    """The figures of a group of items."""

    overall: Figures
    """Of the items' own verdicts, where `unknown` means inconclusive."""
    metrics: dict[str, Figures]

    @classmethod
    def of(cls, sheet: Sheet, keys: list[str]) -> "Breakdown":
        return cls(Figures.of(sheet.items), {key: Figures.of(sheet.column(key)) for key in keys})


def _estimate(known: Moments, interval: Interval | None, lost: float, low: float, high: float) -> Estimate:
    weight = known.weight + lost
    if not weight:
        return Estimate()
    return Estimate(known.mean, interval, share(known.total + low, weight), share(known.total + high, weight))

"""The finished numbers of a metric, or of items' verdicts."""

from attrs import evolve, frozen

from evalnest.stats.intervals import Estimate, Interval, Moments, share
from evalnest.stats.metrics import MetricAccumulator
from evalnest.stats.repetitions import PassK, pass_k
from evalnest.stats.table import MetricTable


@frozen(kw_only=True)
class MetricStats:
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
    def of(cls, column: MetricAccumulator) -> "MetricStats":
        verdicts, values = column.moments()
        weight = values.weight + column.open_weight
        lost = column.unknown_weight
        rate = _estimate(verdicts, verdicts.rate_interval(column.passed + column.failed), lost, 0.0, lost)
        interval = values.mean_interval() if column.graded else values.rate_interval(column.valued)
        mean = _estimate(values, interval, column.open_weight, column.open_low, column.open_high)
        measured = column.valued - column.agent_errors
        # An outage leaves only the agent's errors known, and their zeros must not stand for the rest.
        judged = column.passed + column.failed - column.agent_errors
        return cls(
            total=column.size,
            passed=column.passed,
            failed=column.failed,
            unknown=column.unknown,
            not_applicable=column.not_applicable,
            measured=measured,
            agent_errors=column.agent_errors,
            pass_rate=rate if judged else rate.as_range(),
            mean=mean if measured else mean.as_range(),
            coverage=share(weight - column.unmeasured_weight, weight) if weight else None,
            pass_k=pass_k(column) if judged else _as_ranges(pass_k(column)),
        )

    @classmethod
    def of_items(cls, column: MetricAccumulator) -> "MetricStats":
        """One source's failures stay known while another's outage hides every pass, which is not a 0."""
        figures = cls.of(column)
        if figures.passed:
            return figures
        rate = figures.pass_rate.as_range()
        return evolve(figures, pass_rate=rate, mean=rate, pass_k=_as_ranges(figures.pass_k))


@frozen
class Breakdown:
    """The figures of a group of items."""

    overall: MetricStats
    """Of the items' own verdicts, where `unknown` means inconclusive."""
    metrics: dict[str, MetricStats]

    @classmethod
    def of(cls, table: MetricTable, keys: list[str]) -> "Breakdown":
        return cls(
            MetricStats.of_items(table.items), {key: MetricStats.of(table.accumulator(key)) for key in keys}
        )


def _estimate(known: Moments, interval: Interval | None, lost: float, low: float, high: float) -> Estimate:
    weight = known.weight + lost
    if not weight:
        return Estimate()
    return Estimate(known.mean, interval, share(known.total + low, weight), share(known.total + high, weight))


def _as_ranges(rows: tuple[PassK, ...]) -> tuple[PassK, ...]:
    return tuple(PassK(row.k, row.cases, row.all_pass.as_range(), row.any_pass.as_range()) for row in rows)

"""Lines of a rate over runs or over time. Positions are in 0..1, and the template draws them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from datetime import timedelta

from attrs import frozen

from evalnest.formatting import counts, line, number, percent
from evalnest.journal import TrendPoint
from evalnest.reports.render.charts import MAX_CHARTS
from evalnest.reports.render.counts import CountedText, by_verdict
from evalnest.reports.render.view import Bar
from evalnest.stats.intervals import Estimate
from evalnest.stats.trend import VerdictCounts
from evalnest.web.viewer.overview import PASS_RATE, RunRow
from evalnest.web.viewer.site import clock, url

MAX_RUNS = 40


@frozen(kw_only=True)
class ChartPoint:
    x: float
    value: float | None
    spread: tuple[float, float] | None
    """The 95% interval, or where there is no value, the bounds."""
    title: str
    href: str
    whole: bool
    """False if scores are unknown or records are missing. The point is then hollow."""
    series: Hashable = None
    """Only points of one series are joined."""


@frozen
class LineChart:
    title: str
    latest: str
    points: Sequence[ChartPoint]
    ends: tuple[str, str]
    width: float
    """Of each point's column."""

    @property
    def segments(self) -> Iterator[tuple[ChartPoint, ChartPoint]]:
        last: dict[Hashable, ChartPoint] = {}
        for point in self.points:
            if point.value is not None:
                if point.series in last:
                    yield last[point.series], point
                last[point.series] = point


@frozen
class VolumeColumn:
    outcomes: Bar
    height: float
    title: str
    query: Mapping[str, object]
    whole: bool


def history(runs: Sequence[tuple[str, RunRow]]) -> Iterator[LineChart]:
    """Each metric's mean in the newest runs. `runs` has their names, the newest first."""
    batches = [(name, row) for name, row in runs if row.measures and not row.service]
    for key in list({key: None for _, row in batches for key in row.measures})[:MAX_CHARTS]:
        having = [(name, row) for name, row in batches if key in row.measures][:MAX_RUNS][::-1]
        points, shown = [], ""
        for place, (name, row) in enumerate(having):
            estimate, version = row.measures[key]
            shown = _with_bounds(estimate, percent if key == PASS_RATE else number)
            whole = row.info.complete or row.info.stopped_early is not None
            points.append(
                ChartPoint(
                    x=(place + 0.5) / len(having),
                    value=estimate.value,
                    spread=(estimate.low, estimate.high) if estimate.value is None else estimate.interval,
                    title=f"{line(name, 100)}: {shown}" + ("" if whole else ", not complete"),
                    href=url("run", run=name),
                    whole=whole and estimate.low == estimate.high,
                    series=(row.info.title, version),
                )
            )
        if len(points) > 1:
            ends = (line(having[0][0], 24), line(having[-1][0], 24))
            yield LineChart(line(key, 100), shown, points, ends, 1 / len(having))


def volume(trend: Sequence[TrendPoint], run: str, window: str | None = None) -> list[VolumeColumn]:
    bars = [Bar(each.overall.passed, each.overall.failed, each.overall.inconclusive) for each in trend]
    most = max([bar.total for bar in bars], default=0) or 1
    return [
        VolumeColumn(
            bar, bar.total / most, _title(each, each.overall), _span(each, run, window), each.complete
        )
        for each, bar in zip(trend, bars, strict=True)
    ]


def pass_rates(trend: Sequence[TrendPoint], run: str, window: str | None = None) -> Iterator[LineChart]:
    """Of the items, and of each metric."""
    for key in [None, *{key: None for each in trend for key in each.metrics}][:MAX_CHARTS]:
        points, latest = [], ""
        for place, each in enumerate(trend):
            found = each.overall if key is None else each.metrics.get(key, VerdictCounts())
            rate, whole = found.pass_rate, each.complete and not found.inconclusive
            if rate is not None or not whole:  # an outage gets a point, and a quiet interval none
                lost = f", {found.inconclusive:,} inconclusive" if found.inconclusive else ""
                span = _span(each, run, window) | {"metric": key or ""}
                latest = CountedText("unknown" if rate is None else percent(rate) + lost, by_verdict(span))
                points.append(
                    ChartPoint(
                        x=(place + 0.5) / len(trend),
                        value=rate,
                        spread=(0.0, 1.0) if rate is None else None,
                        title=_title(each, found),
                        href=url("items", span),
                        whole=whole,
                    )
                )
        if points:
            yield LineChart(line(key or "All items", 100), latest, points, ends(trend), 1 / len(trend))


def ends(trend: Sequence[TrendPoint]) -> tuple[str, str]:
    first, last = trend[0].start, trend[-1].end
    form = "%H:%M:%S" if last - first < timedelta(hours=1) else "%b %d %H:%M"
    return f"{first:{form}}", f"{last:{form}}"


def _with_bounds(estimate: Estimate, show: Callable[[float], str]) -> str:
    """The value, and where it could lie if any score is unknown."""
    bounds = f"{show(estimate.low)}–{show(estimate.high)}"
    if estimate.value is None:
        return bounds
    return show(estimate.value) + (f" ({bounds})" if estimate.low < estimate.high else "")


def _span(point: TrendPoint, run: str, window: str | None) -> dict[str, str]:
    """The window may begin inside the first interval."""
    since, until = (str(int(each.timestamp())) for each in (point.start, point.end))
    return {"run": run, "window": window or "", "since": since, "until": until}


def _title(point: TrendPoint, found: VerdictCounts) -> str:
    said = counts(passed=found.passed, failed=found.failed, inconclusive=found.inconclusive) or "no items"
    return f"From {clock(point.start.timestamp())} UTC: {said}" + (
        "" if point.complete else "; records are missing"
    )

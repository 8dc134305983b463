"""A stored run's trend, on the screen and as JSON."""

from collections.abc import Sequence
from typing import Any

from evalnest.cli.screen import Screen
from evalnest.formatting import percent
from evalnest.journal.window import TrendPoint, VerdictCounts
from evalnest.reports.render.terminal import print_table
from evalnest.reports.render.view import Table, TableCell


def print_trend(trend: Sequence[TrendPoint], screen: Screen) -> None:
    head = ["From (UTC)", "Passed", "Failed", "Inconclusive", "Pass rate", "Records"]
    with screen.console() as console:
        print_table(Table("Trend", head, [list(map(TableCell, _row(point))) for point in trend]), console)


def trend_data(trend: Sequence[TrendPoint]) -> list[dict[str, Any]]:
    return [
        {
            "start": point.start.isoformat(),
            "end": point.end.isoformat(),
            **_figures(point.overall),
            "complete": point.complete,
            "metrics": {key: _figures(counts) for key, counts in point.metrics.items()},
        }
        for point in trend
    ]


def _row(point: TrendPoint) -> list[str]:
    counts = point.overall
    return [
        f"{point.start:%Y-%m-%d %H:%M:%S}",
        *[f"{each:,}" for each in (counts.passed, counts.failed, counts.inconclusive)],
        "" if counts.pass_rate is None else percent(counts.pass_rate),
        "whole" if point.complete else "some missing",
    ]


def _figures(counts: VerdictCounts) -> dict[str, Any]:
    return {name: getattr(counts, name) for name in ("passed", "failed", "inconclusive", "pass_rate")}

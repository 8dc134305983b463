"""A journal's trend as plain JSON data."""

from collections.abc import Sequence
from typing import Any

from evalnest.stats.trend import TrendPoint, VerdictCounts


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


def _figures(counts: VerdictCounts) -> dict[str, Any]:
    return {name: getattr(counts, name) for name in ("passed", "failed", "inconclusive", "pass_rate")}

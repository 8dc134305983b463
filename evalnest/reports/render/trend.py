"""A journal's trend as a table."""

from collections.abc import Sequence

from evalnest.formatting import percent
from evalnest.reports.render.view import Bar, Table, TableCell
from evalnest.stats.trend import TrendPoint


def trend_table(trend: Sequence[TrendPoint]) -> Table:
    """The latest interval comes first, since a format that cuts a long table keeps its start."""
    head = ["From (UTC)", "Passed", "Failed", "Inconclusive", "Pass rate", "Records", ""]
    return Table("Trend", head, [_row(point) for point in reversed(trend)])


def _row(point: TrendPoint) -> list[TableCell]:
    counts = point.overall
    amounts = counts.passed, counts.failed, counts.inconclusive
    return [
        TableCell(f"{point.start:%Y-%m-%d %H:%M:%S}"),
        *[TableCell(f"{each:,}") for each in amounts],
        TableCell("" if counts.pass_rate is None else percent(counts.pass_rate)),
        TableCell("whole") if point.complete else TableCell("some missing", tone="unknown"),
        TableCell(chart=Bar(*amounts) if any(amounts) else None),
    ]

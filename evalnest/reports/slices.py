"""A run's items, split by a value in their metadata."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from attrs import evolve

from evalnest.formatting import as_text, few
from evalnest.model import ItemResult, SourceResult, UsageError
from evalnest.model.paths import metadata_values
from evalnest.reports.rows import Row, uniform
from evalnest.stats.metrics import source_of
from evalnest.stats.run import RunStats

if TYPE_CHECKING:
    from evalnest.reports.report import Report


class Slices(dict[Any, "Report"]):
    """A report for each value at `path`, the largest first. Items that lack it are under None."""

    def __init__(self, path: str, reports: Mapping[Any, "Report"]) -> None:
        super().__init__(reports)
        self.path = path

    def rows(self) -> list[Row]:
        """A flat dict for each slice, with its counts, its pass rate and each metric's mean."""
        return uniform([{self.path: value} | _figures(report) for value, report in self.items()])

    def _repr_html_(self) -> str:
        from evalnest.reports.render.html import notebook_table
        from evalnest.reports.render.tables import slices

        return notebook_table(slices(self.path, self))


def split(run: RunStats, path: str) -> dict[Any, list[ItemResult]]:
    """An item with a list at `path` is in the slice of each member."""
    if len(run.items) < run.overall.total:
        raise UsageError(
            f"the report holds only {len(run.items):,} of its {run.overall.total:,} results; "
            "run it without keep=, or with a journal"
        )
    parts: dict[Any, list[ItemResult]] = {}
    keys: list[str] = []
    for result in run.items:
        metadata = result.item.metadata
        keys = keys or _keys(metadata)
        for value in dict.fromkeys(map(_label, metadata_values(metadata, path) or [None])):
            parts.setdefault(value, []).append(result)
    if list(parts) == [None]:
        raise UsageError(f"no item has {path!r} in its metadata; the keys there are {few(keys)}")
    return dict(sorted(parts.items(), key=lambda pair: (pair[0] is None, -len(pair[1]))))


def recount(sources: Mapping[str, SourceResult], results: Iterable[ItemResult]) -> dict[str, SourceResult]:
    """How each source fared on only these results."""
    counts = {name: dict.fromkeys(("scored", "skipped", "sampled_out", "pending"), 0) for name in sources}
    for result in results:
        outcomes = {source_of(key): "scored" for key in result.scores}
        for key, score in result.scores.items():
            if any(part.cause is not None for part in score.walk()):
                outcomes[source_of(key)] = "skipped"
        for name in sources:
            counts[name][outcomes.get(name, "sampled_out")] += 1
    return {name: evolve(source, **counts[name]) for name, source in sources.items()}  # type: ignore[arg-type]  # the counts are ints


def _keys(metadata: Mapping[Any, Any]) -> list[str]:
    inner = metadata.get("metadata")
    keys = [*inner, *metadata.keys() - {"metadata"}] if isinstance(inner, dict) else metadata
    return sorted(map(str, keys))


def _label(value: Any) -> Any:
    if isinstance(value, float) and value != value:  # NaN, which a data frame puts for a missing value
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    return as_text(value) if isinstance(value, dict | list | tuple) else str(value)  # as a journal has it


def _figures(run: RunStats) -> Row:
    overall = run.overall
    low, high = overall.pass_rate.interval or (None, None)
    return {
        "items": overall.total,
        "passed": overall.passed,
        "failed": overall.failed,
        "inconclusive": overall.unknown,
        "pass_rate": overall.pass_rate.value,
        "pass_rate_low": low,
        "pass_rate_high": high,
        **{key: stats.mean.value for key, stats in run.metrics.items()},
    }

"""A run's results, and the numbers and the verdict that follow from them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from attrs import evolve

from evalnest.analysis.gate import Gate, GateResult
from evalnest.analysis.gate_check import check
from evalnest.model import ItemResult, RunInfo, SourceResult, UsageError, Verdict
from evalnest.reports.rows import Row, rows_of
from evalnest.reports.slices import Slices, recount, split
from evalnest.reports.summary import summarize
from evalnest.stats.run import RunStats
from evalnest.stats.tally import Tally


class Report(RunStats):
    """A run's results, statistics and verdict. Statistics are computed on first use, in one pass.

    If `tally` has already counted `items`, they are read only to write a file or to compare runs.
    """

    def __init__(
        self,
        items: Sequence[ItemResult],
        sources: Mapping[str, SourceResult],
        info: RunInfo = RunInfo(),  # noqa: B008  # frozen
        *,
        gate: Gate | None = None,
        tally: Tally | None = None,
    ) -> None:
        super().__init__(items, sources, info, tally=tally)
        self.gate = gate

    def __repr__(self) -> str:
        counts = self.overall
        return f"<Report: {counts.passed} passed, {counts.failed} failed, {counts.unknown} inconclusive>"

    @property
    def verdict(self) -> Verdict:
        return self.check().verdict

    def check(self, gate: Gate | None = None) -> GateResult:
        """Check the run against `gate`, by default its own. Raises `UsageError` for an unknown metric."""
        if not isinstance(gate := gate or self.gate or None, Gate | None):
            raise UsageError(f"gate={gate!r} is not a Gate; write Gate(min_pass_rate=0.9)")
        return check(self, gate)

    def assert_passed(self, gate: Gate | None = None) -> None:
        """Raise `AssertionError`, with the reasons, unless the verdict is pass."""
        __tracebackhide__ = True
        result = self.check(gate)
        if result.verdict is not Verdict.PASS:
            raise AssertionError(result.explain())

    def summary(self) -> dict[str, Any]:
        """The verdict and the numbers, as plain JSON data."""
        return summarize(self, self.check())

    def rows(self, *, wide: bool = False) -> list[Row]:
        """Flat dicts for pandas or polars, with the columns of the CSV: a row for each score.

        With `wide`, a row for each item, with each metric's value under its key.
        """
        return rows_of(self.items, wide=wide)

    def slices(self, path: str) -> Slices:
        """A report for each value at `path` in the items' metadata. Raises `UsageError` if no item has it."""
        # The verdicts of an early stop and against a baseline, and the audit hash, are about the whole run.
        complete = self.info.complete and self.info.stopped_early is None
        info = evolve(self.info, complete=complete, stopped_early=None, baseline=None, audit_hash=None)
        gate = self.gate and evolve(self.gate, tags={}, each_tag=False)
        reports = {
            value: Report(
                items,
                recount(self.sources, items),
                evolve(info, title=f"{info.title}: {path} {value}"),
                gate=gate,
            )
            for value, items in split(self, path).items()
        }
        return Slices(path, reports)

    def write(self, path: str | PathLike[str]) -> None:
        """Save the report, in the format that the suffix of `path` names."""
        from evalnest.reports.render import write  # here, since most runs write no file

        write(self, self.check(), path)

    def _repr_html_(self) -> str:
        from evalnest.reports.render.html import notebook

        return notebook(self, self.check())

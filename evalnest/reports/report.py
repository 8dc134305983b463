"""A run's results, and the numbers and the verdict that follow from them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from evalnest.analysis.gate import Gate, GateResult
from evalnest.analysis.gate_check import check
from evalnest.model import ItemResult, RunInfo, SourceResult, UsageError, Verdict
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

    def write(self, path: str | PathLike[str]) -> None:
        """Save the report, in the format that the suffix of `path` names."""
        from evalnest.reports.render import write  # here, since most runs write no file

        write(self, self.check(), path)

"""The comparison of two or more reports."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from attrs import evolve

from evalnest.analysis.changed_cases import ChangedCase
from evalnest.analysis.comparison import ComparisonOptions, RunDifferences
from evalnest.analysis.difference import CaseChange, Difference
from evalnest.analysis.gate import Gate, GateResult
from evalnest.analysis.gate_check import check
from evalnest.analysis.resources import ResourceChange
from evalnest.analysis.variants import BASELINE, NEW, compare_runs
from evalnest.formatting import few, line
from evalnest.model import UsageError, Verdict
from evalnest.reports.comparison_summary import run_row, summarize_comparison
from evalnest.reports.report import Report
from evalnest.stats.run import RunStats


class Comparison:
    """Each run against the baseline, and the verdict on all of them.

    `comparison[name]` holds one run's differences. With two runs, the comparison has those attributes too.
    """

    def __init__(
        self, runs: Mapping[str, RunStats], options: ComparisonOptions, gate: Gate | None = None
    ) -> None:
        """Given a `gate`, each run must pass it too."""
        self.runs = compare_runs(runs, options)
        """By name, the baseline first."""
        self.margin, self.alpha = options.margin, options.alpha
        self.differences = {name: run.differences for name, run in self.runs.items() if run.differences}
        self._unmet = [
            evolve(finding, text=f"{name}, under the gate: {finding.text}")
            for name, run in (runs.items() if gate else ())
            for finding in check(run, gate).findings
            if finding.verdict is not Verdict.PASS
        ]

    def __repr__(self) -> str:
        size = f"{self.cases} cases" if len(self.runs) == 2 else f"{len(self.runs)} runs"
        return f"<Comparison of {size}: {self.verdict}>"

    def __getitem__(self, name: str) -> RunDifferences:
        if name not in self.differences:
            raise UsageError(
                f"{name!r} is not compared with the baseline; these are: {few(self.differences)}"
            )
        return self.differences[name]

    @property
    def verdict(self) -> Verdict:
        return self.check().verdict

    @property
    def best(self) -> tuple[str, ...]:
        """The runs that no other beats on both quality and cost."""
        return tuple(name for name, run in self.runs.items() if not run.beaten_by)

    @property
    def warnings(self) -> tuple[str, ...]:
        pairs = self.differences.items()
        return tuple(self._about(name, text) for name, pair in pairs for text in pair.warnings)

    @property
    def gaps(self) -> tuple[str, ...]:
        return tuple(self._about(name, text) for name, pair in self.differences.items() for text in pair.gaps)

    def check(self) -> GateResult:
        changes = [
            evolve(finding, text=self._about(name, finding.text))
            for name, pair in self.differences.items()
            for finding in pair.findings
        ]
        return GateResult((*changes, *self._unmet))

    def assert_passed(self) -> None:
        """Raise `AssertionError`, with the reasons, unless the verdict is pass."""
        __tracebackhide__ = True
        result = self.check()
        if result.verdict is not Verdict.PASS:
            notes = [
                self._about(name, f"broke: {few([change.case for change in pair.broke])}")
                for name, pair in self.differences.items()
                if pair.broke
            ]
            notes += [f"warning: {warning}" for warning in self.warnings]
            raise AssertionError("\n  ".join([result.explain("comparison"), *map(line, notes)]))

    def summary(self) -> dict[str, Any]:
        """The verdict and the numbers, as plain JSON data."""
        return summarize_comparison(self.runs, self.check())

    def rows(self) -> list[dict[str, Any]]:
        """The table, with a flat dict for each run."""
        return [run_row(run) for run in self.runs.values()]

    def write(self, path: str | PathLike[str]) -> None:
        """Save the comparison, in the format that the suffix of `path` names."""
        from evalnest.reports.render import write

        write(self, self.check(), path)

    def _repr_html_(self) -> str:
        from evalnest.reports.render.html import notebook

        return notebook(self, self.check())

    def _about(self, name: str, text: str) -> str:
        return text if len(self.differences) == 1 else f"{name}: {text}"

    @property
    def _pair(self) -> RunDifferences:
        if len(self.differences) > 1:
            example = next(iter(self.differences))
            raise UsageError(f"several runs are compared; pick one, as in comparison[{example!r}]")
        return next(iter(self.differences.values()))

    @property
    def base(self) -> RunStats:
        return next(iter(self.runs.values())).stats

    @property
    def new(self) -> RunStats:
        return self._pair.new

    @property
    def cases(self) -> int:
        return self._pair.cases

    @property
    def confidence(self) -> float:
        return self._pair.confidence

    @property
    def overall(self) -> Difference:
        return self._pair.overall

    @property
    def metrics(self) -> dict[str, Difference]:
        return self._pair.metrics

    @property
    def resources(self) -> dict[str, ResourceChange]:
        return self._pair.resources

    @property
    def broke(self) -> tuple[CaseChange, ...]:
        return self._pair.broke

    @property
    def fixed(self) -> tuple[CaseChange, ...]:
        return self._pair.fixed

    @property
    def worse(self) -> tuple[ChangedCase, ...]:
        return self._pair.worse

    @property
    def better(self) -> tuple[ChangedCase, ...]:
        return self._pair.better


def compare(
    base: Report | Mapping[str, Report],
    new: Report | None = None,
    *others: Report,
    margin: float = 0.0,
    alpha: float = 0.05,
    metrics: Iterable[str] | None = None,
    max_broke: int | None = None,
    max_cost_rise: float | None = None,
    max_token_rise: float | None = None,
    max_latency_rise: float | None = None,
) -> Comparison:
    """Pair runs by case, and fail if any is worse than the first by more than `margin`.

    Give the reports one by one, or as a mapping from their names. The pass rate and every metric's mean are
    tested, or only `metrics`. `alpha` is the most that chance alone may fail the whole comparison.
    `max_broke` limits the cases that pass less often. A rise is a share of the baseline's figure, so 0.2
    allows a fifth more. Raises `UsageError` if a run shares no case with the baseline, or holds only some of
    its results.
    """
    options = ComparisonOptions(
        margin=margin,
        alpha=alpha,
        metrics=metrics,
        max_broke=max_broke,
        max_cost_rise=max_cost_rise,
        max_token_rise=max_token_rise,
        max_latency_rise=max_latency_rise,
    )
    return Comparison(_named(base, new, others), options)


def _named(base: Any, new: Any, others: tuple[Any, ...]) -> dict[str, RunStats]:
    mapping = isinstance(base, Mapping) and new is None
    runs = list(base.values()) if mapping else [base, *([] if new is None else [new]), *others]
    for run in runs:
        if not isinstance(run, RunStats):
            raise UsageError(
                f"compare takes two reports or more, not {run!r:.80}; load_report reads a stored one"
            )
    if len(runs) < 2:
        raise UsageError("compare takes two reports or more, the baseline first")
    plain = [BASELINE, NEW] if len(runs) == 2 else [BASELINE, *[f"run {n}" for n in range(2, len(runs) + 1)]]
    subjects, titles = [run.info.subject for run in runs], [run.info.title for run in runs]
    choices = [list(map(str, base))] if mapping else [subjects, titles]
    names = next((names for names in choices if all(names) and len(set(names)) == len(runs)), plain)
    return dict(zip(names, runs, strict=True))

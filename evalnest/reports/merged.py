"""One report of many evaluations, each of which had its own gate."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from attrs import evolve

from evalnest.analysis.gate import Finding, Gate, GateResult
from evalnest.model import ItemResult, RunInfo, SourceResult
from evalnest.reports.report import Report
from evalnest.stats.metrics import MetricStats
from evalnest.stats.tally import Tally


class MergedReport(Report):
    """Its verdict is the worst of `findings`, unless it has none or is given a gate of its own."""

    def __init__(
        self,
        items: Sequence[ItemResult],
        sources: Mapping[str, SourceResult],
        info: RunInfo,
        findings: Sequence[Finding] = (),
        *,
        tally: Tally | None = None,
    ) -> None:
        super().__init__(items, sources, info, tally=tally)
        self.findings = tuple(findings)

    def check(self, gate: Gate | None = None) -> GateResult:
        if self.findings and gate is None and self.gate is None:
            return GateResult(self.findings)
        return super().check(gate)

    @cached_property
    def metrics(self) -> dict[str, MetricStats]:
        """Count each metric alone. Otherwise one evaluation's unknown would count for the others' metrics."""
        scored: defaultdict[str, list[ItemResult]] = defaultdict(list)
        for result in self.items:
            for key, score in result.scores.items():
                scored[key].append(evolve(result, scores={key: score}))
        return {key: Report(results, {}).metrics[key] for key, results in scored.items()}

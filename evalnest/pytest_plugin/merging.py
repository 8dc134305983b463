"""The reports of many tests as one. Each travels as JSON text, since it may come from another process."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from attrs import evolve, frozen

from evalnest.analysis.gate import Finding, GateResult
from evalnest.model import Item, ItemResult, RunInfo, Score, SourceResult, Verdict, codec
from evalnest.reports import Gate, Report
from evalnest.stats.metrics import MetricStats


@frozen
class _Packed:
    items: list[ItemResult]
    sources: list[SourceResult]
    findings: list[Finding]


def pack(report: Report) -> str:
    findings = list(report.check().findings)
    return codec.to_json(_Packed(list(report.items), list(report.sources.values()), findings))


class MergedReport(Report):
    """The evaluations of many tests. Each had its own gate, so the verdict is the worst of theirs."""

    findings: tuple[Finding, ...] = ()

    def check(self, gate: Gate | None = None) -> GateResult:
        return GateResult(self.findings) if self.findings and gate is None else super().check(gate)

    @cached_property
    def metrics(self) -> dict[str, MetricStats]:
        """Count each metric alone. Otherwise one test's unknown would count for other tests' metrics."""
        scored: defaultdict[str, list[ItemResult]] = defaultdict(list)
        for result in self.items:
            for key, score in result.scores.items():
                scored[key].append(evolve(result, scores={key: score}))
        return {key: Report(results, {}).metrics[key] for key, results in scored.items()}


def merge(packed: Mapping[str, str], info: RunInfo, *, complete: bool) -> MergedReport:
    """One report from the packed reports of tests, by the tests' names."""
    items: list[ItemResult] = []
    sources: dict[str, SourceResult] = {}
    findings: list[Finding] = []
    for test, text in packed.items():
        part = codec.from_json(text, _Packed)
        items += _results(test, part)
        for source in part.sources:
            sources[source.name] = _sum(sources[source.name], source) if source.name in sources else source
        for finding in part.findings:
            examples = tuple(evolve(each, item=f"{test}/{each.item}") for each in finding.examples)
            findings.append(Finding(finding.verdict, f"{test}: {finding.text}", examples))
    if not complete or not packed:
        why = "no test made an evaluation" if complete else "some tests did not run to their end"
        findings.append(Finding(Verdict.INCONCLUSIVE, why))
    report = MergedReport(items, sources, evolve(info, complete=complete))
    report.findings = tuple(findings)
    return report


def _results(test: str, part: _Packed) -> Iterator[ItemResult]:
    for result in part.items:
        case = result.item.case and f"{test}/{result.item.case}"
        yield evolve(result, item=evolve(result.item, id=f"{test}/{result.id}", case=case))
    # The merged report stores no gate, so add an item that keeps a missed limit from loading as a pass.
    missed = next((finding for finding in part.findings if finding.verdict is not Verdict.PASS), None)
    if missed and all(result.verdict is Verdict.PASS for result in part.items):
        score = Score(0.0 if missed.verdict is Verdict.FAIL else None, missed.text, name="gate")
        yield ItemResult(Item(id=f"{test}/gate"), {"pytest:gate": score}, missed.verdict)


def _sum(first: SourceResult, second: SourceResult) -> SourceResult:
    return SourceResult(
        name=first.name,
        required=first.required or second.required,
        metrics={**first.metrics, **second.metrics},
        scored=first.scored + second.scored,
        skipped=first.skipped + second.skipped,
        sampled_out=first.sampled_out + second.sampled_out,
        pending=first.pending + second.pending,
        last_error=second.last_error or first.last_error,
        run_id=first.run_id or second.run_id,
        report_url=first.report_url or second.report_url,
    )

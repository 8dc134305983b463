"""The reports of many tests as one. Each travels as JSON text, since it may come from another process."""

from collections.abc import Iterator, Mapping

from attrs import evolve, frozen

from evalnest.analysis.gate import Finding
from evalnest.model import ItemResult, RunInfo, SourceResult, Verdict, codec
from evalnest.reports import Report
from evalnest.reports.merged import MergedReport


@frozen
class _Packed:
    items: list[ItemResult]
    sources: list[SourceResult]
    findings: list[Finding]


def pack(report: Report) -> str:
    findings = list(report.check().findings)
    return codec.to_json(_Packed(list(report.items), list(report.sources.values()), findings))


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
    return MergedReport(items, sources, evolve(info, complete=complete), findings)


def _results(test: str, part: _Packed) -> Iterator[ItemResult]:
    for result in part.items:
        case = result.item.case and f"{test}/{result.item.case}"
        yield evolve(result, item=evolve(result.item, id=f"{test}/{result.id}", case=case))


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

"""A gate held against a report: one finding per limit, and the verdict that they allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from evalnest.analysis.gate import Gate, find_key
from evalnest.formatting import line
from evalnest.model import Verdict
from evalnest.model.rollup import decide
from evalnest.stats.figures import MetricStats
from evalnest.stats.intervals import Estimate, share
from evalnest.stats.table import source_of
from evalnest.stats.tally import Example, Tally

if TYPE_CHECKING:
    from evalnest.reports.report import Report

_LINE = 200
ENDINGS = {Verdict.PASS: "passed", Verdict.FAIL: "failed", Verdict.INCONCLUSIVE: "is inconclusive"}


@frozen
class Finding:
    verdict: Verdict
    text: str
    examples: tuple[Example, ...] = ()


@frozen
class GateResult:
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> Verdict:
        return all_of(finding.verdict for finding in self.findings)

    def explain(self, subject: str = "evaluation") -> str:
        """A few lines on the limits that were not met."""
        lines = [f"The {subject} {ENDINGS[self.verdict]}"]
        for finding in self.findings:
            if finding.verdict is not Verdict.PASS:
                lines.append(f"  {line(finding.text, _LINE)}")
                lines += [f"    {line(': '.join(filter(None, each)), _LINE)}" for each in finding.examples]
        return "\n".join(lines)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return decide(passes_at_worst=seen == {Verdict.PASS}, passes_at_best=Verdict.FAIL not in seen)


def check(report: Report, gate: Gate) -> GateResult:
    return GateResult(tuple(_findings(report, gate)))


def _findings(report: Report, gate: Gate) -> Iterator[Finding]:
    if not report.overall.total:
        yield Finding(Verdict.INCONCLUSIVE, "the run has no items")
        return
    if not report.info.complete:
        yield Finding(Verdict.INCONCLUSIVE, "the run is not complete, so items may be missing")
    scopes: list[tuple[str | None, Gate]] = [(None, gate if gate.sets_quality else _all_pass(gate))]
    for name, limits in gate.metrics.items():
        key = find_key(name, report.metrics, report.tally.table.unnamed_sources)
        scopes.append((key, _all_pass(limits) if limits == Gate() else limits))
    for scope, limits in scopes:
        yield from _limits(report, limits, scope)
    if gate.each_agent:
        yield from _agent_findings(report, scopes)


def _all_pass(limits: Gate) -> Gate:
    return evolve(limits, min_pass_rate=1.0)


def _agent_findings(report: Report, scopes: list[tuple[str | None, Gate]]) -> Iterator[Finding]:
    if not report.agents:
        yield Finding(Verdict.INCONCLUSIVE, "the gate covers each agent, but no item has several agents")
    for agent, part in report.agents.items():
        for key, limits in scopes:
            # A metric that never applies to an agent, such as one of tools that it lacks, does not bind it.
            if key is None or MetricStats.of(part.tally.table.accumulator(key)).coverage is not None:
                for finding in _limits(part, limits, key):
                    yield evolve(finding, text=f"agent {agent}: {finding.text}")


def _limits(report: Report, limits: Gate, key: str | None) -> Iterator[Finding]:
    if key is None:
        figures, mean, coverage = report.overall, *_across_metrics(report)
    else:
        figures = report.metrics.get(key) or MetricStats.of(report.tally.table.accumulator(key))
        mean, coverage = figures.mean, figures.coverage
    prefix = "" if key is None else f"{key}: "
    for measure, estimate, limit in (
        ("pass rate", figures.pass_rate, limits.min_pass_rate),
        ("mean", mean, limits.min_mean),
    ):
        if limit is not None:
            # Items that an incomplete run has yet to score could lift any figure, though not to 1.
            reachable = estimate.high >= limit or (not report.info.complete and limit < 1)
            known = estimate.value is not None or estimate.low > 0
            verdict = decide(passes_at_worst=known and estimate.low >= limit, passes_at_best=reachable)
            if measure == "pass rate" and limit == 1:  # "every item" includes those that weigh nothing
                clean = verdict is Verdict.PASS and not figures.failed and not figures.unknown
                verdict = decide(passes_at_worst=clean, passes_at_best=not figures.failed)
            text = f"{prefix}{measure} {_shown(estimate)}, needs {limit:g} ({_counts(figures, key)})"
            yield Finding(verdict, text, _examples(report.tally, key, verdict))
    if limits.min_coverage is not None:
        enough = coverage is not None and coverage >= limits.min_coverage
        verdict = decide(passes_at_worst=enough, passes_at_best=True)
        text = f"{prefix}coverage {coverage or 0:.4g}, needs {limits.min_coverage:g}"
        yield Finding(verdict, text, _examples(report.tally, key, verdict))


def _across_metrics(report: Report) -> tuple[Estimate, float | None]:
    """The mean of the metrics' means, and of their coverages. Optional sources count only where known."""
    means, coverages = [], []
    for key, figures in report.metrics.items():
        if report.tally.table.accumulator(key).idle:  # or one crash would give it a mean of 0
            continue
        if figures.coverage is not None and report.requires(source_of(key)):
            means.append(figures.mean)
            coverages.append(figures.coverage)
        elif (value := figures.mean.value) is not None:
            if errors := figures.agent_errors:
                applying = figures.total - figures.not_applicable
                value = round(value * _correction(figures.measured, errors, applying), 8)
            means.append(Estimate(value, None, value, value))
    if not means:
        return Estimate(), None
    values = [mean.value for mean in means if mean.value is not None]
    low, high = share(sum(m.low for m in means), len(means)), share(sum(m.high for m in means), len(means))
    coverage = share(sum(coverages), len(coverages)) if coverages else 1.0
    return Estimate(fmean(values) if values else None, None, low, high), coverage


def _correction(measured: int, errors: int, applying: int) -> float:
    """An agent's errors are never lost, so among the known scores they hold more than their share."""
    return (1 - errors / applying) * (measured + errors) / (measured or 1)


def _shown(estimate: Estimate) -> str:
    if estimate.low == estimate.high:
        return _figure(estimate.low)
    if estimate == Estimate():
        return "unknown"
    return f"between {_figure(estimate.low)} and {_figure(estimate.high)}"


def _figure(value: float) -> str:
    """Three places, or more where those would round a near miss onto a limit such as 0.9 or 1."""
    short = f"{value:.3f}"
    return f"{value:.6g}" if short.endswith("0") else short


def _counts(figures: MetricStats, key: str | None) -> str:
    counts = {
        "failed": figures.failed,
        "inconclusive" if key is None else "unknown": figures.unknown,
        "not applicable": figures.not_applicable,
    }
    return ", ".join([f"{figures.passed} passed", *[f"{n} {kind}" for kind, n in counts.items() if n]])


def _examples(tally: Tally, key: str | None, verdict: Verdict) -> tuple[Example, ...]:
    if verdict is Verdict.PASS:
        return ()
    return tuple(tally.examples.get((key, verdict)) or tally.examples.get((None, verdict), ()))

"""A report's numbers as plain JSON data."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import asdict

from evalnest.model import Score, SourceResult, Usage
from evalnest.stats.figures import MetricStats
from evalnest.stats.intervals import Estimate, Interval

if TYPE_CHECKING:
    from evalnest.reports.report import Report

MAX_LISTED_CASES = 100


def summarize(report: Report) -> dict[str, Any]:
    gate, usage = report.check(), report.usage
    summary = {
        "verdict": gate.verdict.value,
        **_group(report.overall, report.metrics),
        "complete": report.info.complete,
        "gate": [{"verdict": finding.verdict.value, "text": finding.text} for finding in gate.findings],
        "sources": {name: _source(source, usage.get(name)) for name, source in report.sources.items()},
    }
    if usage:
        summary["judge_usage"] = asdict(functools.reduce(operator.add, usage.values()))
    if report.overall.pass_k:
        summary["cases"] = len(report.tally.table.items.cases)
        summary["flaky"] = len(report.flaky)
        summary["flaky_cases"] = report.flaky[:MAX_LISTED_CASES]
        summary["stability"] = score_summary(report.stability)
    if report.tags:
        summary["tags"] = {tag: _group(group.overall, group.metrics) for tag, group in report.tags.items()}
        summary["tags_left_out"] = report.tally.tags_left_out
    if report.agents:
        summary["agents"] = {name: _group(part.overall, part.metrics) for name, part in report.agents.items()}
    if report.info.audit_hash:
        summary["audit_hash"] = report.info.audit_hash
    return summary


def score_summary(score: Score) -> dict[str, Any]:
    parts = {child.name: child.value for child in score.children}
    return {
        "verdict": score.verdict.value,
        "value": score.value,
        "bounds": [score.low, score.high],
        "parts": parts,
    }


def listed(interval: Interval | None) -> list[float] | None:
    return None if interval is None else list(interval)


def _group(overall: MetricStats, metrics: Mapping[str, MetricStats]) -> dict[str, Any]:
    return {
        "items": overall.total,
        "passed": overall.passed,
        "failed": overall.failed,
        "inconclusive": overall.unknown,
        "agent_errors": overall.agent_errors,
        **_estimate("pass_rate", overall.pass_rate),
        **_pass_k(overall),
        "metrics": {key: _metric(figures) for key, figures in metrics.items()},
    }


def _metric(figures: MetricStats) -> dict[str, Any]:
    return {
        **_estimate("mean", figures.mean),
        "measured": figures.measured,
        "passed": figures.passed,
        "failed": figures.failed,
        "not_applicable": figures.not_applicable,
        "unknown": figures.unknown,
        "agent_errors": figures.agent_errors,
        "coverage": figures.coverage,
        **_estimate("pass_rate", figures.pass_rate),
        **_pass_k(figures),
    }


def _estimate(name: str, estimate: Estimate) -> dict[str, Any]:
    return {
        name: estimate.value,
        f"{name}_interval": listed(estimate.interval),
        f"{name}_bounds": [estimate.low, estimate.high],
    }


def _pass_k(figures: MetricStats) -> dict[str, Any]:
    rows = [
        {
            **_estimate("pass_hat_k", row.all_pass),
            **_estimate("pass_at_k", row.any_pass),
            "k_cases": row.cases,
        }
        for row in figures.pass_k
    ]
    return {name: [row[name] for row in rows] for name in rows[0]} if rows else {}


def _source(source: SourceResult, usage: Usage | None) -> dict[str, Any]:
    return {
        "status": source.status.value,
        "submitted": source.submitted,
        **asdict(source, filter=lambda field, _: field.name not in ("name", "metrics")),
        "judge_usage": usage and asdict(usage),
    }

"""A report's numbers as plain JSON data."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

from attrs import asdict

from evalnest.analysis.gate import GateResult
from evalnest.formatting import MAX_LISTED_CASES, score_summary
from evalnest.model import SourceResult, Usage
from evalnest.model.codec import parse, to_json
from evalnest.reports.trend import trend_data
from evalnest.stats.failure_groups import FailureGroup
from evalnest.stats.intervals import Estimate
from evalnest.stats.metrics import MetricStats
from evalnest.stats.run import RunStats

MAX_GROUPS = 20
_RUN_FACTS = ("audit_hash", "parameters", "commit", "retried", "overrides", "stopped_early", "notes")


def summarize(run: RunStats, gate: GateResult) -> dict[str, Any]:
    usage = run.usage
    summary = {
        "verdict": gate.verdict.value,
        **_group(run.overall, run.metrics),
        "complete": run.info.complete,
        "gate": [{"verdict": finding.verdict.value, "text": finding.text} for finding in gate.findings],
        "sources": {name: _source(source, usage.get(name)) for name, source in run.sources.items()},
    }
    summary["tools"] = {name: asdict(counts) for name, counts in sorted(run.tally.tools.items())}
    summary["failure_groups"] = [_failure_group(group) for group in run.failure_groups[:MAX_GROUPS]]
    for name, totals in (("agent_usage", run.tally.agent_usage), ("user_usage", run.tally.user_usage)):
        if totals:
            summary[name] = asdict(totals) | asdict(totals.usage)
    if usage:
        summary["judge_usage"] = asdict(functools.reduce(operator.add, usage.values()))
    if run.overall.pass_k:
        summary["cases"] = len(run.tally.table.items.cases)
        summary["flaky"] = len(run.flaky)
        summary["flaky_cases"] = run.flaky[:MAX_LISTED_CASES]
        summary["stability"] = score_summary(run.stability)
    if run.tags:
        summary["tags"] = {tag: _group(group.overall, group.metrics) for tag, group in run.tags.items()}
        summary["tags_left_out"] = run.tally.tags_left_out
    if run.agents:
        summary["agents"] = {name: _group(part.overall, part.metrics) for name, part in run.agents.items()}
    if run.shown_trend is not None:
        summary["trend"] = trend_data(run.shown_trend)
    facts = {name: value for name in _RUN_FACTS if (value := getattr(run.info, name))}
    return summary | {
        name: value if type(value) is str else parse(to_json(value)) for name, value in facts.items()
    }


def _failure_group(group: FailureGroup) -> dict[str, Any]:
    return {
        "id": group.id,
        **{name: text or None for name, text in group.key._asdict().items()},
        "failures": group.failures,
        "items": group.items,
        "cases": group.cases,
        "examples": [{"item": example.item, "reason": example.reason} for example in group.examples],
    }


def _group(overall: MetricStats, metrics: Mapping[str, MetricStats]) -> dict[str, Any]:
    return {
        "items": overall.total,
        "passed": overall.passed,
        "failed": overall.failed,
        "inconclusive": overall.unknown,
        "agent_errors": overall.agent_errors,
        **_estimate("pass_rate", overall.pass_rate),
        **_pass_k(overall),
        "metrics": {key: _metric(stats) for key, stats in metrics.items()},
    }


def _metric(stats: MetricStats) -> dict[str, Any]:
    return {
        **_estimate("mean", stats.mean),
        "measured": stats.measured,
        "passed": stats.passed,
        "failed": stats.failed,
        "not_applicable": stats.not_applicable,
        "unknown": stats.unknown,
        "agent_errors": stats.agent_errors,
        "coverage": stats.coverage,
        **_estimate("pass_rate", stats.pass_rate),
        **_pass_k(stats),
    }


def _estimate(name: str, estimate: Estimate) -> dict[str, Any]:
    return {
        name: estimate.value,
        f"{name}_interval": estimate.interval and list(estimate.interval),
        f"{name}_bounds": [estimate.low, estimate.high],
    }


def _pass_k(stats: MetricStats) -> dict[str, Any]:
    rows = [
        {
            **_estimate("pass_hat_k", row.all_pass),
            **_estimate("pass_at_k", row.any_pass),
            "k_cases": row.cases,
        }
        for row in stats.pass_k
    ]
    return {name: [row[name] for row in rows] for name in rows[0]} if rows else {}


def _source(source: SourceResult, usage: Usage | None) -> dict[str, Any]:
    return {
        "status": source.status.value,
        "submitted": source.submitted,
        **asdict(source, filter=lambda field, _: field.name not in ("name", "metrics")),
        "judge_usage": usage and asdict(usage),
    }

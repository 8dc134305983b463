"""A comparison's numbers as plain JSON data."""

import math
from collections.abc import Mapping
from typing import Any

from attrs import asdict

from evalnest.analysis.comparison import RunDifferences
from evalnest.analysis.difference import Difference
from evalnest.analysis.gate import GateResult
from evalnest.analysis.resources import ResourceChange
from evalnest.analysis.variants import ComparedRun
from evalnest.formatting import MAX_LISTED_CASES
from evalnest.stats.intervals import Estimate


def summarize_comparison(runs: Mapping[str, ComparedRun], gate: GateResult) -> dict[str, Any]:
    pairs = {name: _pair(run.differences) for name, run in runs.items() if run.differences}
    return {
        **(next(iter(pairs.values())) if len(pairs) == 1 else {"differences": pairs}),
        "verdict": gate.verdict.value,
        "gate": [{"verdict": finding.verdict.value, "text": finding.text} for finding in gate.findings],
        "baseline": next(iter(runs)),
        "best": [name for name, run in runs.items() if not run.beaten_by],
        "runs": [
            run_row(run) | {"beaten_by": list(run.beaten_by), "tied_with": list(run.tied_with)}
            for run in runs.values()
        ],
    }


def run_row(run: ComparedRun) -> dict[str, Any]:
    stats, pair = run.stats, run.differences
    row: dict[str, Any] = {
        "name": run.name,
        "verdict": pair and pair.verdict.value,
        "best": not run.beaten_by,
        "items": stats.overall.total,
        "inconclusive": stats.overall.unknown,
    }
    measures = [("pass_rate", stats.overall.pass_rate, pair and pair.overall)]
    measures += [(key, each.mean, pair and pair.metrics.get(key)) for key, each in stats.metrics.items()]
    for name, estimate, moved in measures:
        row |= _columns(name, estimate) | _columns(f"{name}_change", moved.change if moved else Estimate())
    return row | {name: use.value for name, use in run.use.items()}


def _columns(name: str, estimate: Estimate) -> dict[str, float | None]:
    low, high = estimate.interval or (None, None)
    return {name: estimate.value, f"{name}_low": low, f"{name}_high": high}


def _pair(pair: RunDifferences) -> dict[str, Any]:
    worse, better = pair.examples(MAX_LISTED_CASES)
    return {
        "verdict": pair.verdict.value,
        "cases": pair.cases,
        "margin": pair.margin,
        "alpha": pair.alpha,
        "confidence": pair.confidence,
        "pass_rate": _difference(pair.overall),
        "metrics": {key: _difference(row) for key, row in pair.metrics.items()},
        "resources": {name: _resource(change) for name, change in pair.resources.items()},
        "broke": [change.case for change in pair.broke[:MAX_LISTED_CASES]],
        "fixed": [change.case for change in pair.fixed[:MAX_LISTED_CASES]],
        "worse": [asdict(case) for case in worse],
        "better": [asdict(case) for case in better],
        "gaps": list(pair.gaps),
        "warnings": list(pair.warnings),
    }


def _resource(change: ResourceChange) -> dict[str, Any]:
    return asdict(change) | {"rise": None if change.rise == math.inf else change.rise}


def _difference(row: Difference) -> dict[str, Any]:
    return {
        "verdict": row.verdict.value,
        "gated": row.gated,
        "cases": row.cases,
        "base": row.base,
        "new": row.new,
        "difference": row.change.value,
        "interval": row.change.interval and list(row.change.interval),
        "bounds": [row.change.low, row.change.high],
        "broke": len(row.broke),
        "fixed": len(row.fixed),
        "more_cases": row.more_cases,
        "reason": row.reason,
    }

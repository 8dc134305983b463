"""Our sources as a native evaluator for MAF's `evaluate_agent` and `evaluate_workflow`."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import agent_framework as maf

from evalnest.actors.source import Sources, to_sources
from evalnest.api.run import evaluate
from evalnest.model import ItemResult, Score, State, UsageError, Verdict
from evalnest.providers.maf.items import read_items
from evalnest.providers.maf.workflows import AgentParts
from evalnest.reports import Report

MAX_REASONS = 5
_NOTHING = "not measured: no metric had anything to judge"


class NativeResults(maf.EvalResults):
    """MAF's results, with the report that they were written from."""

    def __init__(self, report: Report, **fields: Any) -> None:
        super().__init__(**fields)
        self.report = report


class NativeEvaluator:
    def __init__(self, sources: Sources, name: str) -> None:
        self.name, self._sources, self._parts = name, to_sources(sources), AgentParts()
        if not self._sources:
            raise UsageError("there is nothing to evaluate with; give at least one source or metric")

    async def evaluate(
        self, items: Sequence[maf.EvalItem], *, eval_name: str = "Evaluation"
    ) -> NativeResults:
        """A failing source is a result, not an exception. Cancelling the call stops everything."""
        whole = self._parts.complete(items, read_items(items), eval_name)
        return write_results(await evaluate(whole, self._sources, title=eval_name), self.name)


def as_maf_evaluator(sources: Sources, *, name: str = "evalnest") -> NativeEvaluator:
    """An evaluator for MAF that scores with `sources`, under `source:metric` names.

    MAF knows only pass and fail, so an inconclusive item fails there, with the reason. `to_report` gives the
    full report of what MAF returns.
    """
    return NativeEvaluator(sources, name)


def write_results(report: Report, provider: str) -> NativeResults:
    items = [_item(report, index, result) for index, result in enumerate(report.items)]
    per_metric: dict[str, dict[str, int]] = {}
    for item in items:
        for score in item.scores:
            counts = per_metric.setdefault(score.name, _counts(0, 0))
            counts["passed" if score.passed else "failed"] += 1
    passed = sum(item.is_passed for item in items)
    reasons = (f"item {item.item_id}: {item.error_message}" for item in items if not item.is_passed)
    urls = (source.report_url for source in report.sources.values())
    return NativeResults(
        report,
        provider=provider,
        eval_id="evalnest",
        run_id=report.info.id,
        result_counts=_counts(passed, len(items) - passed),
        report_url=next(filter(None, urls), None),
        error="; ".join(islice(reasons, MAX_REASONS)) or None,
        per_evaluator=per_metric,
        items=items,
    )


def _counts(passed: int, failed: int) -> dict[str, int]:
    return {"passed": passed, "failed": failed, "errored": 0}


def _item(report: Report, index: int, result: ItemResult) -> maf.EvalItemResult:
    scores, left_out = [], {}
    for key, score in result.scores.items():
        # MAF wants a number for each score, and its assertions would fail an item on one that does not count.
        if score.verdict not in (Verdict.PASS, Verdict.FAIL) and not (
            score.unknown and report.requires(key.partition(":")[0])
        ):
            left_out[key] = score.reason
        else:
            scores.append(_score(key, score))
    passed = result.verdict is Verdict.PASS
    return maf.EvalItemResult(
        item_id=str(index),
        status="pass" if passed else "fail",
        scores=scores,
        error_message=None if passed else "; ".join(_reasons(result, scores)) or _NOTHING,
        input_text=result.item.query,
        output_text=result.item.response,
        metadata={"verdict": result.verdict.value, "left_out": left_out},
    )


def _reasons(result: ItemResult, scores: list[maf.EvalScoreResult]) -> Iterator[str]:
    for each in scores:
        if not each.passed:
            yield f"{each.name}: {result.scores[each.name].reason or f'scored {each.score:.3g}'}"


def _score(key: str, score: Score) -> maf.EvalScoreResult:
    """An unknown score counts as its lower bound, so that no assertion of MAF's passes on it."""
    sample = {"reason": score.reason, "state": score.state.value, "low": score.low, "high": score.high}
    parts = [*_dimensions(score)] if score.children else None
    return maf.EvalScoreResult(key, score.low, score.verdict is Verdict.PASS, sample, parts)


def _dimensions(parent: Score) -> Iterator[maf.RubricScore]:
    """Every part of a tree. MAF's dimensions take whole numbers, so scores and weights are in percent."""
    whole = sum(share.weight for share in parent.shares) or 1
    weights = [share.weight / whole for share in parent.shares] or [0] * len(parent.children)
    for child, weight in zip(parent.children, weights, strict=True):
        percent = None if child.value is None else round(100 * child.value)
        applies = child.state is not State.NOT_APPLICABLE
        yield maf.RubricScore(child.name, percent, applies, round(100 * weight), child.reason)
        yield from _dimensions(child)

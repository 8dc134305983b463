"""Compare a metric, or a recorded score column, with people's labels."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from attrs import evolve

from evalnest.actors import Source
from evalnest.analysis.calibration import Calibration, Positive, Rating, read_cell, read_labels
from evalnest.api import evaluate, evaluate_sync
from evalnest.metrics.code.recorded import look_up
from evalnest.model import InputError, Item, Score, State, UsageError, Verdict
from evalnest.model.metric import MetricLike
from evalnest.model.score import DEFAULT_THRESHOLD
from evalnest.reports import Report

Labeller = str | Callable[[Item], Any]
Scorer = MetricLike | Source | str


async def calibrate(
    items: Iterable[Item],
    score: Scorer,
    *,
    label: Labeller,
    positive: Positive = None,
    threshold: float | None = None,
    higher_is_better: bool = True,
    baseline: Calibration | None = None,
) -> Calibration:
    """Score the labelled items and measure how well the scores agree with the labels.

    `score` is a metric, a `Source` with one metric, or the dotted path of a column in the items' metadata.
    `label` is such a path, or a function of the item. `positive` names the good label or labels, or the
    lowest good grade; yes-or-no labels need none. `threshold` is the pass mark, on the scores' own scale.
    `baseline` is an earlier calibration on the same items, for drift.

    Raises `UsageError` or `InputError`, before anything is scored, if the labels cannot be read.
    """
    labelled = _LabelledItems(items, score, label, positive, threshold, higher_is_better, baseline)
    if isinstance(score, str):
        return labelled.of_column(score)
    return labelled.of_report(await evaluate(labelled.items, [score]))


def calibrate_sync(
    items: Iterable[Item],
    score: Scorer,
    *,
    label: Labeller,
    positive: Positive = None,
    threshold: float | None = None,
    higher_is_better: bool = True,
    baseline: Calibration | None = None,
) -> Calibration:
    """`calibrate`, for scripts and notebooks. It blocks until every labelled item is scored."""
    labelled = _LabelledItems(items, score, label, positive, threshold, higher_is_better, baseline)
    if isinstance(score, str):
        return labelled.of_column(score)
    return labelled.of_report(evaluate_sync(labelled.items, [score]))


class _LabelledItems:
    """The labelled items, checked before any judge is paid to score them."""

    def __init__(
        self,
        given: Iterable[Item],
        score: Scorer,
        label: Labeller,
        positive: Positive,
        threshold: float | None,
        higher_is_better: bool,
        baseline: Calibration | None,
    ) -> None:
        if not isinstance(score, str) and not higher_is_better:
            raise UsageError(
                "higher_is_better=False is for recorded columns; a metric's scores are higher when better"
            )
        if threshold is not None and not (
            math.isfinite(threshold) if isinstance(score, str) else 0 <= threshold <= 1
        ):
            raise UsageError(f"threshold={threshold!r} is not on the scores' scale; a metric's is 0..1")
        if isinstance(score, Source) and len(score.metrics) > 1:
            raise _not_one(metric.name for metric in score.metrics)
        items = list(given)
        if others := [item for item in items if not isinstance(item, Item)]:
            raise UsageError(f"calibrate takes Items, not {others[0]!r:.80}; put the label in the metadata")
        items = [item if item.id else evolve(item, id=str(number)) for number, item in enumerate(items, 1)]
        self._unreadable = sum(item.unreadable is not None for item in items)
        items = [item for item in items if item.unreadable is None]
        cells = _column(items, label) if isinstance(label, str) else [label(item) for item in items]
        labels = read_labels(cells, positive)
        self.items = [item for item, found in zip(items, labels, strict=True) if found]
        self._labels = [found for found in labels if found]
        self._unlabelled = len(items) - len(self.items)
        if baseline is not None and {r.id for r in baseline.ratings}.isdisjoint(i.id for i in self.items):
            raise UsageError("the baseline calibration shares no item id with this one")
        self._threshold, self._higher_is_better, self._baseline = threshold, higher_is_better, baseline

    def of_column(self, path: str) -> Calibration:
        cells = [read_cell(cell) for cell in _column(self.items, path)]
        numbers = [cell for cell in cells if isinstance(cell, float)]
        if not numbers:
            raise InputError(f"the column {path!r} holds no number, yes or no")
        threshold = self._threshold
        if threshold is None and min(numbers) >= 0 and max(numbers) <= 1:
            threshold = DEFAULT_THRESHOLD if self._higher_is_better else round(1 - DEFAULT_THRESHOLD, 12)
        outcomes: list[dict[str, Any]] = [
            {"score": cell, "passed": self._passes(cell, threshold)}
            if isinstance(cell, float)
            else {"reason": f"not measured: {path} is " + ("blank" if cell is None else f"{cell!r:.80}")}
            for cell in cells
        ]
        return self._calibration(path, outcomes, threshold)

    def of_report(self, report: Report) -> Calibration:
        if len(report.metrics) != 1:
            raise _not_one(report.metrics)  # an evaluator names its metrics only as it answers
        (key,) = report.metrics
        absent = Score.not_measured("its source gave no score for this item")
        scores = [result.scores.get(key, absent) for result in report.items]
        marks = {score.threshold for score in scores if score.value is not None}
        threshold = marks.pop() if self._threshold is None and len(marks) == 1 else self._threshold
        return self._calibration(key.partition(":")[2], [self._outcome(score) for score in scores], threshold)

    def _outcome(self, score: Score) -> dict[str, Any]:
        passed = None if score.verdict is Verdict.INCONCLUSIVE else score.verdict is Verdict.PASS
        if self._threshold is not None:
            passed = None if score.value is None else self._passes(score.value, self._threshold)
        applies = score.state is not State.NOT_APPLICABLE
        return {"score": score.value, "passed": passed, "reason": score.reason, "applies": applies}

    def _passes(self, value: float, threshold: float | None) -> bool | None:
        if threshold is None:
            return None
        return value >= threshold if self._higher_is_better else value <= threshold

    def _calibration(
        self, name: str, outcomes: Sequence[dict[str, Any]], threshold: float | None
    ) -> Calibration:
        ratings = [
            Rating(id=item.id or "", case=item.case, label=label, **outcome)
            for item, label, outcome in zip(self.items, self._labels, outcomes, strict=True)
        ]
        return Calibration(
            name,
            ratings,
            threshold=threshold,
            higher_is_better=self._higher_is_better,
            unlabelled=self._unlabelled,
            unreadable=self._unreadable,
            baseline=self._baseline,
        )


def _not_one(names: Iterable[str]) -> UsageError:
    return UsageError(f"calibrate takes one metric, and got {', '.join(names) or 'none'}")


def _column(items: Sequence[Item], path: str) -> list[Any]:
    cells = [look_up(item.metadata, path) for item in items]
    if items and all(cell is None for cell in cells):
        columns = ", ".join(map(str, items[0].metadata)) or "none"
        raise InputError(f"no item has a value at {path!r}; the first item's columns are {columns}")
    return cells

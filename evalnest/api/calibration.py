"""Compare a metric, or a recorded score column, with people's labels."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from attrs import asdict, evolve

from evalnest.actors import Source
from evalnest.analysis.calibration import (
    UNSCORED,
    Calibration,
    Positive,
    Rating,
    RunRate,
    read_cell,
    read_labels,
    shared_mark,
)
from evalnest.api import evaluate, evaluate_sync
from evalnest.journal.bodies import ERASED
from evalnest.model import InputError, Item, UsageError
from evalnest.model.metric import MetricLike
from evalnest.model.paths import look_up
from evalnest.model.score import DEFAULT_THRESHOLD
from evalnest.reports import Report
from evalnest.stats.correction import corrected_rate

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
    random_sample: bool = False,
) -> Calibration:
    """Score the labelled items and measure how well the scores agree with the labels.

    `score` is a metric, a `Source` with one metric, or the dotted path of a column in the items' metadata.
    `label` is such a path, or a function of the item. `positive` names the good label or labels, or the
    lowest good grade; yes-or-no labels need none. `threshold` is the pass mark, on the scores' own scale.
    `baseline` is an earlier calibration on the same items, for drift. `random_sample` declares that the
    labelled items were drawn at random, so that a recorded column gives a corrected rate for all of them.

    Raises `UsageError` or `InputError`, before anything is scored, if the labels cannot be read.
    """
    labelled = _LabelledItems(
        items, score, label, positive, threshold, higher_is_better, baseline, random_sample
    )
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
    random_sample: bool = False,
) -> Calibration:
    """`calibrate`, for scripts and notebooks. It blocks until every labelled item is scored."""
    labelled = _LabelledItems(
        items, score, label, positive, threshold, higher_is_better, baseline, random_sample
    )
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
        random_sample: bool,
    ) -> None:
        if random_sample and not isinstance(score, str):
            raise UsageError(
                "a corrected rate needs a recorded score for every item; score them all into a folder "
                "(evalnest score --out DIR), and calibrate that run"
            )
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
        self._erased = sum(item.unreadable == ERASED for item in items)
        items = [item for item in items if item.unreadable is None]
        cells = _column(items, label) if isinstance(label, str) else [label(item) for item in items]
        labels = read_labels(cells, positive)
        self.items = [item for item, found in zip(items, labels, strict=True) if found]
        self._labels = [found for found in labels if found]
        self._unlabelled = [item for item, found in zip(items, labels, strict=True) if not found]
        self._random_sample = random_sample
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
        ratings = []
        for item, label, cell in zip(self.items, self._labels, cells, strict=True):
            rating = Rating(id=item.id or "", case=item.case, label=label)
            if isinstance(cell, float):
                ratings.append(evolve(rating, score=cell, passed=self._passes(cell, threshold)))
            else:
                found = "blank" if cell is None else f"{cell!r:.80}"
                ratings.append(evolve(rating, reason=f"not measured: {path} is {found}"))
        return self._calibration(path, ratings, threshold, self._corrected(path))

    def of_report(self, report: Report) -> Calibration:
        if len(report.metrics) != 1:
            raise _not_one(report.metrics)  # an evaluator names its metrics only as it answers
        (key,) = report.metrics
        scores = [result.scores.get(key, UNSCORED) for result in report.items]
        ratings = [
            Rating.of(item.id or "", item.case, label, score, self._threshold)
            for item, label, score in zip(self.items, self._labels, scores, strict=True)
        ]
        threshold = shared_mark(scores) if self._threshold is None else self._threshold
        return self._calibration(key.partition(":")[2], ratings, threshold)

    def _passes(self, value: float, threshold: float | None) -> bool | None:
        if threshold is None:
            return None
        return value >= threshold if self._higher_is_better else value <= threshold

    def _corrected(self, path: str) -> RunRate | None:
        if not self._random_sample or not self._unlabelled:
            return None

        def score(item: Item) -> float | None:
            cell = read_cell(look_up(item.metadata, path))
            return None if not isinstance(cell, float) else cell if self._higher_is_better else -cell

        labelled = [
            (score(item), label.positive) for item, label in zip(self.items, self._labels, strict=True)
        ]
        rate = corrected_rate(labelled, [score(item) for item in self._unlabelled])
        sample = tuple(item.id or "" for item in self.items)
        return RunRate(**asdict(rate, recurse=False), erased=self._erased, sample=sample)

    def _calibration(
        self,
        name: str,
        ratings: Sequence[Rating],
        threshold: float | None,
        corrected: RunRate | None = None,
    ) -> Calibration:
        return Calibration(
            name,
            ratings,
            threshold=threshold,
            higher_is_better=self._higher_is_better,
            unlabelled=len(self._unlabelled),
            unreadable=self._unreadable,
            baseline=self._baseline,
            corrected=corrected,
        )


def _not_one(names: Iterable[str]) -> UsageError:
    return UsageError(f"calibrate takes one metric, and got {', '.join(names) or 'none'}")


def _column(items: Sequence[Item], path: str) -> list[Any]:
    cells = [look_up(item.metadata, path) for item in items]
    if items and all(cell is None for cell in cells):
        columns = ", ".join(map(str, items[0].metadata)) or "none"
        raise InputError(f"no item has a value at {path!r}; the first item's columns are {columns}")
    return cells

"""A stored run's scores against people's labels, and its rates corrected by them. Nothing is scored again."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from evalnest.actors.pipeline import Folder
from evalnest.analysis.calibration import (
    UNSCORED,
    Calibration,
    Positive,
    Rating,
    read_cell,
    read_labels,
    shared_mark,
)
from evalnest.api.stored import load_report
from evalnest.datasets.columns import ITEM_NAMES, Columns
from evalnest.datasets.files import Dataset
from evalnest.datasets.inputs import find_inputs
from evalnest.datasets.records import identity
from evalnest.datasets.unused import Notes
from evalnest.journal import Label, load_labels
from evalnest.journal.bodies import ERASED
from evalnest.journal.labels import END_USER, RANDOM_QUEUE
from evalnest.model import InputError, ItemResult, Score, State, UsageError, Verdict
from evalnest.model.paths import look_up
from evalnest.reports import Report
from evalnest.stats.correction import CorrectedRate, corrected_rate

OVERALL = "overall"
"""Stands for the item as a whole, where a metric's key would."""


def corrected_rates(run: Folder | Report, labels: Iterable[Label] | None = None) -> dict[str, CorrectedRate]:
    """The rates that people would give a whole run, by `source:metric`, or "overall" for whole items.

    `run` is a run's folder, whose stored labels are the default, or its report. Only labels from the random
    queue count, so the result is empty without them. It reads the run once, and asks no judge.
    """
    if labels is None:
        labels = () if isinstance(run, Report) else load_labels(run)
    if not (drawn := [label for label in labels if label.origin == RANDOM_QUEUE]):
        return {}
    report = run if isinstance(run, Report) else load_report(run, lazy=True)
    samples = {key: own for key in (OVERALL, *report.metrics) if (own := _labels_of(key, drawn))}
    rows: dict[str, list[_Row]] = {key: [] for key in samples}
    for result in report.items:
        for key, found in rows.items():
            found += _rows(result, _score(result, key))
    rates = {key: _corrected_by_queue(rows[key], sample) for key, sample in samples.items()}
    return {key: rate for key, rate in rates.items() if rate is not None}


def calibrate_run(
    folder: Folder,
    metric: str | None = None,
    *,
    labels: Mapping[str, Any] | str | None = None,
    positive: Positive = None,
    threshold: float | None = None,
    random_sample: bool = False,
) -> Calibration:
    """Measure how well a run's stored scores agree with labels. It blocks while it reads the run.

    `metric` is a name or a `source:metric` key. By default it is the run's only metric, or else the items'
    verdicts. `labels` maps item ids to labels, or is a dotted path in the items' metadata; by default they
    are those stored with the run. `random_sample` declares that the given labels' items were drawn at random.

    Raises `UsageError` or `InputError` for an unknown metric, and for labels that are missing or fit no item.
    """
    return LabelledRun(folder).calibrate(metric, labels, positive, threshold, random_sample)


class _Row(NamedTuple):
    id: str
    prediction: float | None
    time: float


class LabelledRun:
    """A stored run, opened once so that a caller can ask what it holds before calibrating it."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._report = folder, load_report(folder, lazy=True)

    def holds(self, metric: str | None) -> bool:
        return metric is None or bool(self._keys(metric))

    def calibrate(
        self,
        metric: str | None,
        labels: Mapping[str, Any] | str | None,
        positive: Positive,
        threshold: float | None,
        random_sample: bool,
    ) -> Calibration:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"threshold={threshold!r} is not on the scores' scale; a metric's is 0..1")
        if labels is None and (random_sample or positive is not None):
            raise UsageError(
                "a run's own labels already say which are good and which were drawn at random; "
                "positive and random_sample (--positive, --random-sample) are for labels that you give"
            )
        key, stored = self._key(metric), list[Label]()
        if labels is None:
            stored = self._stored_labels(key)
            labels = {label.item: label.good for label in stored}
        elif not isinstance(labels, str):
            labels = {str(id): label for id, label in labels.items()}

        ids, rows, labelled, unreadable = [], list[_Row](), [], 0
        for result in self._report.items:
            ids.append(result.id)
            rows += _rows(result, score := _score(result, key))
            cell = look_up(result.item.metadata, labels) if isinstance(labels, str) else labels.get(result.id)
            if result.item.unreadable is not None:
                unreadable += 1
            elif read_cell(cell) is not None:
                labelled.append((result.id, result.item.case, cell, score))
        if not isinstance(labels, str):
            check_ids(labels, ids)
        elif not labelled:
            raise InputError(f"no item of the run has a value at {labels!r}")
        found = read_labels([cell for _, _, cell, _ in labelled], positive)
        ratings = [
            Rating.of(id, case, label, score, threshold)
            for (id, case, _, score), label in zip(labelled, found, strict=True)
            if label
        ]
        if random_sample:
            corrected = _corrected(rows, {rating.id: rating.label.positive for rating in ratings})
        else:
            corrected = _corrected_by_queue(rows, [label for label in stored if label.origin == RANDOM_QUEUE])
        return Calibration(
            key.partition(":")[2] or key,
            ratings,
            threshold=shared_mark(score for *_, score in labelled) if threshold is None else threshold,
            unlabelled=len(ids) - len(ratings) - unreadable,
            unreadable=unreadable,
            corrected=corrected if corrected and corrected.labels < corrected.items else None,
        )

    def _keys(self, metric: str) -> list[str]:
        return [key for key in (OVERALL, *self._report.metrics) if _names(metric, key)]

    def _key(self, metric: str | None) -> str:
        keys = list(self._report.metrics)
        if metric is None:
            return keys[0] if len(keys) == 1 else OVERALL
        if len(found := self._keys(metric)) != 1:
            problem = "several metrics" if found else "no metric"
            raise UsageError(
                f"the run has {problem} named {metric!r}; name one of {', '.join(found or keys)}"
            )
        return found[0]

    def _stored_labels(self, key: str) -> list[Label]:
        """The metric's own labels or, if it has none, those of whole items. Never end users' ratings."""
        stored = [label for label in load_labels(self._folder) if label.origin != END_USER]
        if found := _labels_of(key, stored) or _labels_of(OVERALL, stored):
            return found
        if others := sorted({label.metric or "" for label in stored}):
            raise InputError(f"the run's labels are for {', '.join(others)}; calibrate one of those, with -m")
        raise InputError(
            "the run has no labels; add them in the viewer, or give --labels FILE or --label PATH"
        )


def read_label_file(path: Folder, column: str) -> dict[str, Any]:
    """The labels of a table or a JSON file by id. Raises `InputError` for a row that cannot be joined."""
    columns, labels = Columns(ITEM_NAMES, None), dict[str, Any]()
    for file in find_inputs([path]):
        for place, record in Dataset(file, columns, Notes()).records():
            if isinstance(record, InputError):
                raise InputError(f"{file.name}:{place}: {record}")
            if (id := identity(record, columns).get("id")) is None:
                raise InputError(f"{file.name}:{place}: the row has no id, by which labels are joined")
            cell = look_up(record, column)
            if read_cell(cell) is not None and read_cell(labels.setdefault(id, cell)) != read_cell(cell):
                raise InputError(f"{file.name}:{place}: {id!r} has two different labels; keep one")
    if not labels:
        raise InputError(f"{path}: no row has a value at {column!r}; name the labels' column with --label")
    return labels


def check_ids(labelled: Collection[str], ids: Sequence[str]) -> None:
    """A label that is dropped, or given to two items, would spoil a sample."""
    counts = Counter(ids)
    for problem, found in (
        ("no item has", [id for id in labelled if not counts[id]]),
        ("several items have", [id for id in labelled if counts[id] > 1]),
    ):
        if found:
            raise InputError(
                f"{problem} the id of {len(found):,} of the labels, such as {found[0]!r}; "
                f"the items' ids are {', '.join(ids[:3]) or 'none'} and so on"
            )


def _names(name: str | None, key: str) -> bool:
    return (name or OVERALL) in (key, key.partition(":")[2])


def _labels_of(key: str, labels: Iterable[Label]) -> list[Label]:
    return [label for label in labels if _names(label.metric, key)]


def _score(result: ItemResult, key: str) -> Score:
    """An agent's error counts as 0, as in the run's own rates. A whole item is as good as its worst score."""
    if result.error is not None:
        return Score(0.0, result.error)
    if key != OVERALL:
        return result.scores.get(key, UNSCORED)
    valued = [score for score in result.scores.values() if score.value is not None]
    worst = min(valued, key=lambda score: (score.verdict is not Verdict.FAIL, score.value), default=UNSCORED)
    reason = f"{worst.name}: {worst.reason}".strip(": ")
    return Score(worst.value, reason, threshold=None, verdict=result.verdict)


def _rows(result: ItemResult, score: Score) -> list[_Row]:
    """The item as a member of the population, unless the metric's rate leaves it out. An erased one stays."""
    if result.item.unreadable not in (None, ERASED) or score.state is State.NOT_APPLICABLE:
        return []
    return [_Row(result.id, score.value, -math.inf if result.time is None else result.time)]


def _corrected(rows: Sequence[_Row], good: Mapping[str, bool]) -> CorrectedRate | None:
    labelled = [(row.prediction, good[row.id]) for row in rows if row.id in good]
    others = [row.prediction for row in rows if row.id not in good]
    return corrected_rate(labelled, others) if labelled else None


def _corrected_by_queue(rows: Sequence[_Row], drawn: Sequence[Label]) -> CorrectedRate | None:
    """A label is a random draw only from the items that were there when it was given.

    So a run that has grown since is taken as it stood at the moment that most labels can speak for.
    """
    counts = Counter(row.id for row in rows)
    times = {row.id: row.time for row in rows if counts[row.id] == 1}
    latest = {label.item: label for label in drawn if times.get(label.item, math.inf) <= label.time}
    admitted, given = sorted(times[id] for id in latest), sorted(label.time for label in latest.values())
    moment = max(
        reversed(given), key=lambda at: bisect_right(admitted, at) - bisect_left(given, at), default=0
    )
    good = {id: label.good for id, label in latest.items() if label.time >= moment}
    return _corrected([row for row in rows if row.time <= moment], good)

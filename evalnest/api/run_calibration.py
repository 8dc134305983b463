"""A stored run's scores against people's labels, and its rates corrected by them. Nothing is scored again."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from attrs import evolve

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
from evalnest.analysis.reading import alike, with_ids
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
    queue count, so the result is empty without them. It asks no judge.
    """
    if labels is None:
        labels = () if isinstance(run, Report) else load_labels(run)
    if not (drawn := [label for label in labels if label.origin == RANDOM_QUEUE]):
        return {}
    report = run if isinstance(run, Report) else load_report(run, lazy=True)
    samples = {key: own for key in (OVERALL, *report.metrics) if (own := _labels_of(key, drawn))}
    labelled, population = with_ids(report.items, {label.item for label in drawn}), _Population(report)
    rates = {key: population.corrected_by_queue(key, labelled, sample) for key, sample in samples.items()}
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

        items, population, labelled = self._report.items, _Population(self._report), []
        results = items if isinstance(labels, str) else with_ids(items, labels)
        for result in results:
            cell = look_up(result.item.metadata, labels) if isinstance(labels, str) else labels[result.id]
            if result.item.unreadable is None and read_cell(cell) is not None:
                labelled.append((result, cell, _score(result, key)))
        unjoined: list[Any] = []
        if not isinstance(labels, str):
            ids, first = [result.id for result in results], [result.id for result in items[:3]]
            # Stored labels of erased items go by their stand-ins' ids.
            stand_ins = [result.id for result in results if result.item.unreadable == ERASED]
            gone = check_ids(labels, ids, first, erased=population.erased - len(stand_ins))
            unjoined = [labels[id] for id in (*gone, *stand_ins)]
        elif not labelled:
            raise InputError(f"no item of the run has a value at {labels!r}")
        elif random_sample and population.erased:
            raise InputError(
                f"erased items lost any label at {labels!r}, so the rest are no random sample of the run; "
                "give all the labels by id (--labels FILE), or leave out random_sample (--random-sample)"
            )
        found = read_labels([*[cell for _, cell, _ in labelled], *unjoined], positive)
        found, of_erased = found[: len(labelled)], [each.positive for each in found[len(labelled) :] if each]
        rated = [
            (result, label, score) for (result, _, score), label in zip(labelled, found, strict=True) if label
        ]
        ratings = [
            Rating.of(each.id, each.item.case, label, score, threshold) for each, label, score in rated
        ]
        if random_sample:
            sample = [(each, label.positive) for each, label, _ in rated]
            corrected = population.corrected(key, sample, of_erased=of_erased)
        else:
            drawn = [label for label in stored if label.origin == RANDOM_QUEUE]
            corrected = population.corrected_by_queue(key, results, drawn) if drawn else None
        unreadable = population.unreadable
        return Calibration(
            key.partition(":")[2] or key,
            ratings,
            threshold=shared_mark(score for *_, score in labelled) if threshold is None else threshold,
            unlabelled=len(items) - len(ratings) - unreadable,
            unreadable=unreadable,
            erased_labels=len(of_erased),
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


def check_ids(
    labelled: Collection[str], ids: Sequence[str], first: Sequence[str] = (), *, erased: int = 0
) -> list[str]:
    """A label that is dropped, or given to two items, would spoil a sample. `first` are examples of ids.

    Erased items have lost their ids, so as many labels as there are of those may fit no item. Returns them.
    """
    counts = Counter(ids)
    missing = [id for id in labelled if not counts[id]]
    for problem, found in (
        ("no item has", missing if len(missing) > erased else []),
        ("several items have", [id for id in labelled if counts[id] > 1]),
    ):
        if found:
            spared = f" (erased items account for {erased:,})" if erased and found is missing else ""
            raise InputError(
                f"{problem} the id of {len(found):,} of the labels{spared}, such as {found[0]!r}; "
                f"the items' ids are {', '.join(first or ids[:3]) or 'none'} and so on"
            )
    return missing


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


def _is_counted(result: ItemResult, key: str) -> bool:
    """Whether the metric's rate covers the item. An erased one stays."""
    return result.item.unreadable in (None, ERASED) and _score(result, key).state is not State.NOT_APPLICABLE


class _Population:
    """The run that labels are a sample of. Only its labelled items are read one by one."""

    def __init__(self, report: Report) -> None:
        self._at = lru_cache(4)(lambda moment: list(alike(report.items, moment)))

    @property
    def unreadable(self) -> int:
        return sum(count for result, count in self._at(math.inf) if result.item.unreadable is not None)

    @property
    def erased(self) -> int:
        return sum(count for result, count in self._at(math.inf) if result.item.unreadable == ERASED)

    def corrected(
        self,
        key: str,
        sample: Iterable[tuple[ItemResult, bool]],
        moment: float = math.inf,
        of_erased: Sequence[bool] = (),
    ) -> CorrectedRate | None:
        """`of_erased` are the sample's labels whose items were erased. Dropping them would bias the rate."""
        pairs = [(_score(each, key).value, good) for each, good in sample if _is_counted(each, key)]
        if not pairs:
            return None
        others, covered, uncovered = Counter[float | None](), 0, 0
        for result, count in self._at(moment):
            # No one can tell which erased item has which label, so the scores of all of them go unused.
            nameless = bool(of_erased) and result.item.unreadable == ERASED
            if _is_counted(result, key):
                others[None if nameless else _score(result, key).value] += count
                covered += count * nameless
            else:
                uncovered += count * nameless

        def rate(labels: Sequence[bool]) -> CorrectedRate:
            whole = [*pairs, *[(None, good) for good in labels]]
            return corrected_rate(whole, list((others - Counter(value for value, _ in whole)).elements()))

        if not uncovered:
            return rate(of_erased)
        # The metric did not apply to some erased items. Their labels may be the good ones, or the bad.
        good, bad = sum(of_erased), of_erased.count(False)
        least = max(0, len(of_erased) - uncovered)
        low = rate(sorted(of_erased)[: min(covered, max(least, bad))])
        high = rate(sorted(of_erased, reverse=True)[: min(covered, max(least, good))])
        return evolve(low, value=(low.value + high.value) / 2, interval=(low.interval[0], high.interval[1]))

    def corrected_by_queue(
        self, key: str, labelled: Sequence[ItemResult], drawn: Sequence[Label]
    ) -> CorrectedRate | None:
        """A label is a random draw only from the items that were there when it was given.

        So a run that has grown since is taken as it stood at the moment that most labels can speak for.
        """
        counted = [each for each in labelled if _is_counted(each, key)]
        counts = Counter(each.id for each in counted)
        times = {each.id: each.time or -math.inf for each in counted if counts[each.id] == 1}
        latest = {label.item: label for label in drawn if times.get(label.item, math.inf) <= label.time}
        admitted, given = sorted(times[id] for id in latest), sorted(label.time for label in latest.values())
        moment = max(
            reversed(given), key=lambda at: bisect_right(admitted, at) - bisect_left(given, at), default=0
        )
        good = {id: label.good for id, label in latest.items() if label.time >= moment >= times[id]}
        return self.corrected(key, [(each, good[each.id]) for each in counted if each.id in good], moment)

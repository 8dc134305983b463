"""A stored run's scores against people's labels, and its rates corrected by them. Nothing is scored again."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from attrs import asdict

from evalnest.actors.pipeline import Folder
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
from evalnest.analysis.reading import alike, with_ids
from evalnest.api.stored import StoredReport, load_report
from evalnest.datasets.columns import ITEM_NAMES, Columns
from evalnest.datasets.files import Dataset
from evalnest.datasets.inputs import find_inputs
from evalnest.datasets.records import identity
from evalnest.datasets.unused import Notes
from evalnest.journal import Label, load_labels
from evalnest.journal.bodies import ERASED
from evalnest.journal.labels import END_USER, RANDOM_QUEUE, erased_since
from evalnest.model import InputError, ItemResult, Score, State, UsageError, Verdict
from evalnest.model.paths import look_up
from evalnest.reports import Report
from evalnest.stats.correction import corrected_rate

OVERALL = "overall"
"""Stands for the item as a whole, where a metric's key would."""


def corrected_rates(run: Folder | Report, labels: Iterable[Label] | None = None) -> dict[str, RunRate]:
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
        unmatched, of_erased = list[str](), list[str]()
        if not isinstance(labels, str):
            ids, first = [result.id for result in results], [result.id for result in items[:3]]
            # Stored labels of erased items go by their stand-ins' ids.
            of_erased = [result.id for result in results if result.item.unreadable == ERASED]
            unmatched = check_ids(labels, ids, first, erased=population.erased - len(of_erased))
        elif not labelled:
            raise InputError(f"no item of the run has a value at {labels!r}")
        # These are read too, since `positive` may name a label that only they have.
        unjoined = [] if isinstance(labels, str) else [labels[id] for id in (*unmatched, *of_erased)]
        found = read_labels([*[cell for _, cell, _ in labelled], *unjoined], positive)[: len(labelled)]
        rated = [
            (result, label, score) for (result, _, score), label in zip(labelled, found, strict=True) if label
        ]
        ratings = [
            Rating.of(each.id, each.item.case, label, score, threshold) for each, label, score in rated
        ]
        if random_sample:
            sample = [(each, label.positive) for each, label, _ in rated]
            corrected = population.corrected(key, sample)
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
            unmatched_ids=unmatched,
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
    """Whether the metric's rate covers the item, as it does an erased one."""
    return result.item.unreadable in (None, ERASED) and _score(result, key).state is not State.NOT_APPLICABLE


class _Population:
    """The run that labels are a sample of. Only its labelled items are read one by one."""

    def __init__(self, report: Report) -> None:
        self._report = report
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
        population: Iterable[tuple[ItemResult, int]] | None = None,
        *,
        with_erased: bool = False,
    ) -> RunRate | None:
        """Erased items are no random part of a run, so they count on both sides or on neither.

        `population` has results with their counts, and is the whole run by default.
        """

        def is_left_out(result: ItemResult) -> bool:
            return result.item.unreadable == ERASED and not with_erased

        sample = [(each, good) for each, good in sample if _is_counted(each, key) and not is_left_out(each)]
        if not sample:
            return None
        pairs, scores, erased = [(_score(each, key).value, good) for each, good in sample], Counter[Any](), 0
        for result, count in self._at(math.inf) if population is None else population:
            if _is_counted(result, key) and is_left_out(result):
                erased += count
            elif _is_counted(result, key):
                scores[_score(result, key).value] += count
        rate = corrected_rate(pairs, list((scores - Counter(value for value, _ in pairs)).elements()))
        ids = tuple(each.id for each, _ in sample)
        return RunRate(**asdict(rate, recurse=False), erased=erased, sample=ids)

    def corrected_by_queue(
        self, key: str, labelled: Sequence[ItemResult], drawn: Sequence[Label]
    ) -> RunRate | None:
        """A label is a random draw only from the items that were there when it was given.

        So a run that has grown since is taken as it stood at the moment that most labels can speak for.
        Erased items count only if all of them went after the last label.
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
        never_drawn = [(each, -1) for each in self._sharing_ids if (each.time or -math.inf) <= moment]
        return self.corrected(
            key,
            [(each, good[each.id]) for each in counted if each.id in good],
            [*self._at(moment), *never_drawn],
            with_erased=bool(given) and self._all_erased_after(given[-1]),
        )

    @cached_property
    def _sharing_ids(self) -> list[ItemResult]:
        """Labels go by id, so the queue draws none of these."""
        run = self._report
        ids = run.journal.ids(run.window) if isinstance(run, StoredReport) else [r.id for r in run.items]
        return with_ids(run.items, {id for id, times in Counter(ids).items() if times > 1})

    def _all_erased_after(self, moment: float) -> bool:
        """Only a journal tells when its items were erased."""
        run, erased = self._report, self.erased
        return not erased or (
            isinstance(run, StoredReport) and erased_since(run.journal.path, moment) >= erased
        )

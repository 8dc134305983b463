"""How well a metric's scores agree with people's labels, and the judge-quality composite."""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from attrs import asdict, evolve, field, frozen

from evalnest.formatting import count, few, line, score_summary
from evalnest.model import Effect, InputError, Score, Share, State, UsageError, Verdict
from evalnest.model.rollup import roll_up
from evalnest.stats import agreement
from evalnest.stats.agreement import Confusion, LabelledScore, LabelledVerdict, Statistic, Threshold
from evalnest.stats.correction import CorrectedRate
from evalnest.stats.intervals import bounded_score, share

MAX_DISAGREEMENTS = 10
_KAPPA, _ACCURACY, _DRIFT, _QUALITY = 0.6, 0.85, 0.95, 0.75
"""The pass marks of the judge-quality composite's three parts, and of the whole."""
_SHARES = (Share(0.4, Effect.VETO), Share(0.4, Effect.VETO), Share(0.2, Effect.WARN))

UNSCORED = Score.not_measured("its source gave no score for this item")

Positive = str | float | bool | Collection[str] | None

_FLAGS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
_BLANKS = ("", "na", "n/a", "nan", "null")


class ParsedLabel(NamedTuple):
    given: str
    positive: bool
    grade: float


@frozen(kw_only=True)
class Rating:
    """One labelled item, with the metric's score and verdict."""

    id: str
    label: ParsedLabel
    score: float | None = None
    passed: bool | None = None
    reason: str = ""
    applies: bool = True
    case: str | None = None

    @classmethod
    def of(
        cls, id: str, case: str | None, label: ParsedLabel, score: Score, threshold: float | None
    ) -> "Rating":
        """With no `threshold`, the score's own verdict counts."""
        passed = {Verdict.PASS: True, Verdict.FAIL: False}.get(score.verdict)
        if threshold is not None:
            passed = None if score.value is None else score.value >= threshold
        applies = score.state is not State.NOT_APPLICABLE
        return cls(
            id=id,
            case=case,
            label=label,
            score=score.value,
            passed=passed,
            reason=score.reason,
            applies=applies,
        )

    @property
    def unknown(self) -> bool:
        return self.applies and self.score is None and self.passed is None


@frozen(kw_only=True)
class RunRate(CorrectedRate):
    """A corrected rate, with the part of the run that it rests on."""

    erased: int = 0
    """How many erased items it leaves out. They may differ from the rest."""
    sample: tuple[str, ...] = field(default=(), eq=False, repr=False)
    """The ids of the labelled items."""


class Calibration:
    """How far a metric can be trusted. Unknown scores are counted, and enter no statistic."""

    def __init__(
        self,
        name: str,
        ratings: Sequence[Rating],
        *,
        threshold: float | None,
        higher_is_better: bool = True,
        unlabelled: int = 0,
        unreadable: int = 0,
        erased_labels: int = 0,
        unmatched_ids: Sequence[str] = (),
        baseline: "Calibration | None" = None,
        corrected: RunRate | None = None,
    ) -> None:
        self.name = name
        self.ratings = ratings
        self.threshold = threshold
        self.unlabelled = unlabelled
        self.unreadable = unreadable
        self.erased_labels = erased_labels
        """How many labels were left out of the agreement, since their items were erased."""
        self.unmatched_ids = unmatched_ids
        """The ids of labels that fit no item. Each is mistyped, or that of an erased item."""
        self.corrected = corrected
        """The rate that people would give all the items. None unless a random part of them is labelled."""
        self._sign = 1 if higher_is_better else -1
        self._decided: list[LabelledVerdict] = []
        self._scored: list[LabelledScore] = []
        for position, rating in enumerate(ratings):
            cluster, label = position if rating.case is None else rating.case, rating.label
            if rating.passed is not None:
                self._decided.append(LabelledVerdict(cluster, rating.passed, label.positive))
            if rating.score is not None:
                self._scored.append(
                    LabelledScore(cluster, self._sign * rating.score, label.positive, label.grade)
                )
        self.measured = len(self._scored)
        self.unknown = sum(rating.unknown for rating in ratings)
        self.not_applicable = sum(not rating.applies for rating in ratings)
        self.confusion = Confusion.of(self._decided)
        self.accuracy: Statistic = agreement.accuracy(self._decided)
        self.kappa: Statistic = agreement.kappa(self._decided)
        self.auc: Statistic = agreement.auc(self._scored)
        self.spearman: Statistic = agreement.spearman(self._scored)
        best = agreement.best_threshold(self._scored)
        self.best_threshold: Threshold | None = best and evolve(best, value=self._sign * best.value)
        self.quality = roll_up(
            "judge_quality", [*self._agreement(), self._drift(baseline)], _SHARES, threshold=_QUALITY
        )

    def __repr__(self) -> str:
        return f"<Calibration of {self.name}: accuracy {self.accuracy.value}, AUC {self.auc.value}>"

    @property
    def verdict(self) -> Verdict:
        """The judge-quality composite's verdict. Unreadable records make a pass inconclusive."""
        doubtful = self.unreadable and self.quality.verdict is Verdict.PASS
        return Verdict.INCONCLUSIVE if doubtful else self.quality.verdict

    def explain(self) -> str:
        """A few lines on the verdict: the composite, and each of its parts."""
        lines = [f"Judge quality: {self.verdict}"]
        for name, score in (
            ("overall", self.quality),
            *[(part.name, part) for part in self.quality.children],
        ):
            found = score.reason if score.value is None else f"{score.value:.3f}, needs {score.threshold:g}"
            lines.append(f"{name}: {found}")
        if self.unreadable:
            lines.append(f"{self.unreadable:,} of the records could not be read, or were erased")
        if self.erased_labels:
            lines.append(f"the agreement leaves out {count(self.erased_labels, 'label')} of erased items")
        if ids := self.unmatched_ids:
            lines.append(f"the figures leave out {count(len(ids), 'label')} whose id no item has: {few(ids)}")
        return "\n  ".join(map(line, lines))

    @cached_property
    def disagreements(self) -> list[Rating]:
        """Up to ten items whose verdict contradicts the label, furthest from the pass mark first."""
        mark = self.threshold
        if mark is None and self.best_threshold is not None:
            mark = self.best_threshold.value

        def above_mark(rating: Rating) -> float | None:
            return None if mark is None or rating.score is None else self._sign * (rating.score - mark)

        def wrong(rating: Rating) -> bool:
            if rating.passed is not None:
                return rating.passed != rating.label.positive
            return (above := above_mark(rating)) is not None and (above >= 0) != rating.label.positive

        return heapq.nlargest(
            MAX_DISAGREEMENTS, filter(wrong, self.ratings), lambda r: abs(above_mark(r) or 0)
        )

    def assert_passed(self) -> None:
        """Raise `AssertionError`, with the reasons, unless the judge-quality composite passes."""
        __tracebackhide__ = True
        if self.verdict is not Verdict.PASS:
            raise AssertionError(f"The calibration of {line(self.name)} did not pass. {self.explain()}")

    def summary(self) -> dict[str, Any]:
        """The verdict and the numbers, as plain JSON data."""
        summary: dict[str, Any] = {
            "verdict": self.verdict.value,
            "metric": self.name,
            "items": len(self.ratings) + self.unlabelled + self.unreadable,
            "unlabelled": self.unlabelled,
            "unreadable": self.unreadable,
            "erased_labels": self.erased_labels,
            "unmatched_ids": list(self.unmatched_ids),
            "positive": sum(rating.label.positive for rating in self.ratings),
            "measured": self.measured,
            "unknown": self.unknown,
            "not_applicable": self.not_applicable,
            "first_unknown": next((f"{r.id}: {r.reason}" for r in self.ratings if r.unknown), None),
            "threshold": self.threshold,
        }
        for name in ("accuracy", "kappa", "auc", "spearman"):
            statistic: Statistic = getattr(self, name)
            summary |= {
                name: statistic.value,
                f"{name}_interval": statistic.interval and list(statistic.interval),
            }
        if self.corrected is not None:
            summary["corrected_rate"] = self.corrected.value
            summary["corrected_rate_interval"] = list(self.corrected.interval)
            summary["corrected_rate_labels"] = self.corrected.labels
            summary["corrected_rate_items"] = self.corrected.items
            summary["corrected_rate_erased"] = self.corrected.erased
        return summary | {
            "confusion": asdict(self.confusion),
            "best_threshold": self.best_threshold and asdict(self.best_threshold),
            "judge_quality": score_summary(self.quality),
            "disagreements": [
                {"id": rating.id, "label": rating.label.given, "score": rating.score, "reason": rating.reason}
                for rating in self.disagreements
            ],
        }

    def _agreement(self) -> tuple[Score, Score]:
        """Kappa and accuracy, bounded by counting all missing verdicts as wrong, then as right."""
        if not self._decided:
            why = (
                "the scores are not in 0..1, so they need a threshold"
                if self._scored
                else "no item was scored"
            )
            return Score.not_measured(why, name="kappa"), Score.not_measured(why, name="accuracy")
        lost = [rating.label.positive for rating in self.ratings if rating.applies and rating.passed is None]
        worst, best = (
            Confusion.of(
                [*self._decided, *[LabelledVerdict(None, positive == right, positive) for positive in lost]]
            )
            for right in (False, True)
        )
        accuracy = bounded_score("accuracy", share(worst.accuracy, 1), share(best.accuracy, 1), _ACCURACY)
        if worst.kappa is None or best.kappa is None:
            return Score.not_measured("the labels are all positive or all negative", name="kappa"), accuracy
        return bounded_score("kappa", max(0.0, worst.kappa), max(0.0, best.kappa), _KAPPA), accuracy

    def _drift(self, baseline: "Calibration | None") -> Score:
        """1 minus the largest change in an item's score. Scores outside 0..1 are divided by their span."""
        if baseline is None:
            return Score.not_applicable("there is no baseline calibration", name="drift")
        earlier = {rating.id: rating.score for rating in baseline.ratings if rating.applies}
        pairs = [(earlier[r.id], r.score) for r in self.ratings if r.applies and r.id in earlier]
        if not pairs:
            return Score.not_applicable("the metric applies to no item in both calibrations", name="drift")
        known = [(old, new) for old, new in pairs if old is not None and new is not None]
        scores = [score for pair in known for score in pair]
        span = max(1.0, max(scores, default=0) - min(scores, default=0))
        steady = share(span - max([abs(new - old) for old, new in known], default=0), span)
        return bounded_score("drift", steady if len(known) == len(pairs) else 0.0, steady, _DRIFT)


def shared_mark(scores: Iterable[Score]) -> float | None:
    """The scores' pass mark, if they have just one."""
    marks = {score.threshold for score in scores if score.value is not None}
    return marks.pop() if len(marks) == 1 else None


def read_cell(given: Any) -> float | str | None:
    """A number where the cell holds one or a yes or no, None where it is blank, and otherwise its word."""
    word = "" if given is None else " ".join(str(given).split()).casefold()
    if word in _BLANKS:
        return None
    try:
        number = _FLAGS[word] if word in _FLAGS else float(word)
    except ValueError:
        return word
    return number if math.isfinite(number) else word


def read_labels(given: Sequence[Any], positive: Positive) -> list[ParsedLabel | None]:
    """One label per cell, and None for a blank. Raises where it is not clear which labels are positive."""
    cells = [read_cell(cell) for cell in given]
    spellings = {cell: str(raw).strip() for raw, cell in zip(given, cells, strict=True) if cell is not None}
    if not spellings:
        raise InputError("no item has a label")
    seen = "the labels are " + ", ".join(sorted(spellings.values())[:10])
    if positive is None and not spellings.keys() <= {0.0, 1.0}:
        raise UsageError(f"{seen}; name the positive one, or for grades the lowest positive one")
    names = [positive] if isinstance(positive, str | int | float) else positive or ["true"]
    good = {read_cell(name) for name in names}
    grades = [] if positive is None else _grades(spellings.keys(), good)
    if grades:
        lowest = min(name for name in good if isinstance(name, float))
        if not min(grades) < lowest <= max(grades):
            raise UsageError(
                f"{seen}; with {lowest:g} as the lowest positive grade, they all fall on one side"
            )
        good = {grade for grade in grades if grade >= lowest}
    elif positive is not None and not good <= spellings.keys():
        raise UsageError(f"positive={positive!r} names a label that no item has; {seen}")
    labels = {
        cell: ParsedLabel(spelling, cell in good, float(cell if grades else cell in good))
        for cell, spelling in spellings.items()
    }
    return [None if cell is None else labels[cell] for cell in cells]


def _grades(kinds: Collection[float | str], good: Collection[float | str | None]) -> list[float]:
    """The labels as grades, where one number was named and it is not just one of two classes."""
    numbers = [kind for kind in kinds if isinstance(kind, float)]
    named = next(iter(good))
    if len(good) > 1 or not isinstance(named, float) or (len(numbers) <= 2 and named in numbers):
        return []
    if numbers and (words := [kind for kind in kinds if isinstance(kind, str)]):
        raise InputError(
            f"the labels are grades, but {words[0]!r} is no number; correct it or leave it blank"
        )
    return numbers

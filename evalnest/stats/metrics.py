"""The running sums of one metric over many items."""

import functools
import operator
from collections import Counter
from typing import NamedTuple

from attrs import Factory, define, fields

from evalnest.model import Score, State, Verdict
from evalnest.stats.intervals import Moments

_PASS, _FAIL, _NOT_APPLICABLE = Verdict.PASS, Verdict.FAIL, State.NOT_APPLICABLE


class Trials(NamedTuple):
    """One metric over the repetitions of one case. All but the three counts are weighted."""

    passed: int = 0
    failed: int = 0
    unknown: int = 0
    pass_weight: float = 0.0
    fail_weight: float = 0.0
    weight: float = 0.0
    """Of the scores that have a value."""
    total: float = 0.0
    squares: float = 0.0
    open_weight: float = 0.0
    """Of the scores that have bounds in place of a value."""
    open_low: float = 0.0
    open_high: float = 0.0

    @property
    def runs(self) -> int:
        return self.passed + self.failed + self.unknown

    def plus(self, other: "Trials") -> "Trials":
        return Trials._make(map(operator.add, self, other))


NO_TRIALS = Trials()


# Most cases have the same few histories. The cache lets them share one record, which saves time and memory.
@functools.lru_cache(maxsize=4096)
def _after(past: Trials, verdict: Verdict, value: float | None, low: float, high: float, w: float) -> Trials:
    passed, failed = verdict is _PASS, verdict is _FAIL
    decided = (passed, failed, not (passed or failed), passed * w, failed * w)
    if value is None:
        return Trials._make(map(operator.add, past, (*decided, 0, 0, 0, w, w * low, w * high)))
    return Trials._make(map(operator.add, past, (*decided, w, w * value, w * value * value, 0, 0, 0)))


@define
class MetricAccumulator:
    """Counts are raw, and sums are weighted. Only items that name a case take memory."""

    passed: int = 0
    failed: int = 0
    unknown: int = 0
    not_applicable: int = 0
    valued: int = 0
    graded: int = 0
    """Values other than 0 and 1."""
    agent_errors: int = 0
    unknown_weight: float = 0.0
    open_weight: float = 0.0
    open_low: float = 0.0
    open_high: float = 0.0
    unmeasured_weight: float = 0.0
    plain_passes: int = 0
    """Passes of value 1 and weight 1, without a case. Most scores are such, and a count is all they need."""
    verdicts: Moments = Factory(Moments)
    """Of the other items without a case; `moments` adds the rest."""
    values: Moments = Factory(Moments)
    cases: dict[str, Trials] = Factory(dict)

    def add(self, score: Score, weight: float, case: str | None) -> None:
        verdict, value = score.verdict, score.value
        if verdict is _PASS:
            self.passed += 1
            if case is None:
                if value == 1.0 == weight:
                    self.valued += 1
                    self.plain_passes += 1
                    return
                self.verdicts.add(weight, weight)
        elif verdict is _FAIL:
            self.failed += 1
            if case is None:
                self.verdicts.add(weight, 0.0)
        elif score.state is _NOT_APPLICABLE:
            self.not_applicable += 1
            return
        else:
            self.unknown += 1
            self.unknown_weight += weight
        if value is None:
            self.open_weight += weight
            self.open_low += weight * score.low
            self.open_high += weight * score.high
            self.unmeasured_weight += weight * (1 - score.coverage)
        else:
            self.valued += 1
            if 0.0 < value < 1.0:
                self.graded += 1
            if case is None:
                self.values.add(weight, weight * value)
        if case is not None:
            past = self.cases.get(case, NO_TRIALS)
            self.cases[case] = _after(past, verdict, value, score.low, score.high, weight)

    def __add__(self, other: "MetricAccumulator") -> "MetricAccumulator":
        cases = self.cases | {
            case: trials.plus(self.cases.get(case, NO_TRIALS)) for case, trials in other.cases.items()
        }
        sums = [field.name for field in fields(MetricAccumulator) if field.name != "cases"]
        return MetricAccumulator(
            cases=cases, **{name: getattr(self, name) + getattr(other, name) for name in sums}
        )

    @property
    def size(self) -> int:
        return self.passed + self.failed + self.unknown + self.not_applicable

    @property
    def idle(self) -> bool:
        """Whether the metric applied to none of the runs that the agent finished."""
        return 0 < self.not_applicable == self.size - self.agent_errors

    def moments(self) -> tuple[Moments, Moments]:
        """Of the verdicts and of the values, with each case as one cluster."""
        verdicts, values = Moments(), Moments()
        verdicts.add(1.0, 1.0, self.plain_passes)
        values.add(1.0, 1.0, self.plain_passes)
        for trials, times in Counter(self.cases.values()).items():
            verdicts.add(trials.pass_weight + trials.fail_weight, trials.pass_weight, times)
            values.add(trials.weight, trials.total, times)
        return verdicts + self.verdicts, values + self.values

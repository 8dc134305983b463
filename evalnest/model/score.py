"""The one score type, for leaves and composites alike."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

from attrs import NOTHING, Factory, field, frozen

from evalnest.model import fields
from evalnest.model.errors import UsageError
from evalnest.model.telemetry import Usage

DEFAULT_THRESHOLD = 0.7
_NO_EXPECTATION = "nothing to compare with"


class Verdict(StrEnum):
    """The judgement on a score, an item or a run. Inconclusive means that the evidence does not decide it."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not_applicable"
    """Only a score has it. An item to which no score applies is inconclusive."""


WORST_FIRST = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS)


def decide(*, passes_at_worst: bool, passes_at_best: bool) -> Verdict:
    """The one rule for unknowns: a verdict stands only if it holds however they turn out."""
    if passes_at_worst:
        return Verdict.PASS
    return Verdict.INCONCLUSIVE if passes_at_best else Verdict.FAIL


class State(StrEnum):
    """Whether a score has a value and, if not, why."""

    MEASURED = "measured"
    PARTIAL = "partial"
    """A composite with unknown parts: it has bounds in place of a value."""
    NOT_APPLICABLE = "not_applicable"
    NOT_MEASURED = "not_measured"
    SKIPPED = "skipped"


class Cause(StrEnum):
    """Why a score was skipped."""

    TIMEOUT = "timeout"
    OUTAGE = "outage"
    ERROR = "error"
    UNUSABLE = "unusable"
    """The call came back without a verdict for this item: refused, truncated, invalid or left out."""
    CIRCUIT_OPEN = "circuit_open"
    OVERLOADED = "overloaded"
    BUDGET_SPENT = "budget_spent"
    CRASHED = "crashed"
    CANCELLED = "cancelled"


class Severity(StrEnum):
    """How bad a failure is. A score that did not fail has `NONE`."""

    NONE = "none"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class Effect(StrEnum):
    """What a part's failure does to its parent, besides lowering the score."""

    AVERAGED = "averaged"
    WARN = "warn"
    VETO = "veto"


@frozen(init=False)
class Share:
    """How a child counts in its composite."""

    weight: float = 1.0
    effect: Effect = Effect.AVERAGED
    required: bool = True
    severity: Severity | None = None
    """Overrides the severity of the child's failure."""

    def __init__(
        self,
        weight: float = 1.0,
        effect: Effect | str = Effect.AVERAGED,
        required: bool = True,
        severity: Severity | str | None = None,
    ) -> None:
        self.__attrs_init__(
            float(weight),
            fields.choice("Share.effect", Effect, effect),
            bool(required),
            None if severity is None else fields.choice("Share.severity", Severity, severity),
        )


def _text(given: object) -> str:
    return given if type(given) is str else "" if given is None else str(given)


def _text_or_none(given: object) -> str | None:
    return given if given is None or type(given) is str else str(given)


def _positions(given: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, given))


@frozen
class Evidence:
    """One fact behind a score, such as a quotation, a link or a faulty tool call. Reports show it."""

    label: str = field(converter=_text)
    text: str = field(default="", converter=_text)
    url: str | None = field(default=None, converter=_text_or_none)
    calls: tuple[int, ...] = field(default=(), converter=_positions, kw_only=True)
    """The positions, in the item's `tool_calls`, of the calls at fault. Reports link to them."""
    kind: str | None = field(default=None, converter=_text_or_none, kw_only=True)
    """The kind of fault, such as `tool_error` or `missing_call`. Reports group failures by it."""
    tool: str | None = field(default=None, converter=_text_or_none, kw_only=True)


@frozen(kw_only=True)
class Provenance:
    """Where a judged or hosted score came from."""

    model: str | None = None
    rubric_version: str | None = None
    usage: Usage | None = None
    """This score's share of its request, so that the scores of a run add up to the bill."""
    cached: bool = False
    run_id: str | None = None
    report_url: str | None = None

    def __attrs_post_init__(self) -> None:
        fields.optional("Provenance.usage", Usage, self.usage)
        fields.flag("Provenance.cached", self.cached)
        for name in ("model", "rubric_version", "run_id", "report_url"):
            fields.optional(f"Provenance.{name}", str, getattr(self, name))


def _unit_interval(value: float | None) -> float | None:
    if value is None:
        return None
    try:
        if 0 <= value <= 1:  # False for NaN.
            return float(value)
    except TypeError:
        pass
    raise UsageError(f"a score must be between 0 and 1, not {value!r}")


def _state(score: Score) -> State:
    return State.NOT_MEASURED if score.value is None else State.MEASURED


def _verdict(score: Score) -> Verdict:
    if score.value is None:
        return Verdict.INCONCLUSIVE
    threshold = DEFAULT_THRESHOLD if score.threshold is None else score.threshold
    return Verdict.PASS if score.value >= threshold else Verdict.FAIL


def _severity(score: Score) -> Severity:
    if score.verdict is not Verdict.FAIL:
        return Severity.NONE
    return Severity.HIGH if score.high < 0.4 else Severity.MEDIUM


@frozen(init=False)
class Score:
    """A value in 0..1, where higher is better, or the reason why there is none.

    `Score(0.8, "why")` is enough: the verdict, bounds and severity follow from the value and the threshold.
    """

    value: float | None
    reason: str = ""
    name: str = ""
    threshold: float | None = DEFAULT_THRESHOLD
    """None where something other than the value decided, such as a vote or a provider's own flag."""
    state: State = Factory(_state, takes_self=True)
    verdict: Verdict = Factory(_verdict, takes_self=True)
    low: float = Factory(lambda self: self.value or 0.0, takes_self=True)
    """The score if every unknown leaf were 0."""
    high: float = Factory(lambda self: 1.0 if self.value is None else self.value, takes_self=True)
    """The score if every unknown leaf were 1."""
    coverage: float = Factory(lambda self: float(self.value is not None), takes_self=True)
    """The share of weight that was measured."""
    severity: Severity = Factory(_severity, takes_self=True)
    warnings: tuple[str, ...] = ()
    cause: Cause | None = None
    evidence: tuple[Evidence, ...] = ()
    provenance: Provenance | None = None
    strategy: str | None = None
    children: tuple[Score, ...] = ()
    shares: tuple[Share, ...] = ()
    """How each of `children` counts, in the same order. Empty where children only inform."""

    def __init__(
        self,
        value: float | None,
        reason: str = "",
        *,
        name: str = "",
        threshold: float | None = DEFAULT_THRESHOLD,
        state: State | str | None = None,
        verdict: Verdict | str | None = None,
        low: float | None = None,
        high: float | None = None,
        coverage: float | None = None,
        severity: Severity | str | None = None,
        warnings: Iterable[str] = (),
        cause: Cause | str | None = None,
        evidence: Iterable[Evidence] = (),
        provenance: Provenance | None = None,
        strategy: str | None = None,
        children: Iterable[Score] = (),
        shares: Iterable[Share] = (),
    ) -> None:
        derive: Any = NOTHING  # attrs then calls the field's factory.
        if state == "not_applicable":  # The state decides, also for a copy or a stored score.
            verdict = Verdict.NOT_APPLICABLE
        elif verdict == "not_applicable":
            state, verdict = (State.NOT_APPLICABLE, verdict) if state is None else (state, None)
        self.__attrs_init__(
            _unit_interval(value),
            reason if type(reason) is str else _text(reason),
            name if type(name) is str else fields.instance("Score.name", str, name),
            threshold if type(threshold) is float else fields.number("Score.threshold", threshold),
            derive if state is None else fields.choice("Score.state", State, state),
            derive if verdict is None else fields.choice("Score.verdict", Verdict, verdict),
            derive if low is None else float(low),
            derive if high is None else float(high),
            derive if coverage is None else float(coverage),
            derive if severity is None else fields.choice("Score.severity", Severity, severity),
            () if warnings == () else fields.tuple_of("Score.warnings", str, warnings),
            None if cause is None else fields.choice("Score.cause", Cause, cause),
            () if evidence == () else fields.tuple_of("Score.evidence", Evidence, evidence),
            None if provenance is None else fields.instance("Score.provenance", Provenance, provenance),
            None if strategy is None else fields.instance("Score.strategy", str, strategy),
            () if children == () else fields.tuple_of("Score.children", Score, children),
            () if shares == () else fields.tuple_of("Score.shares", Share, shares),
        )

    @classmethod
    def not_applicable(cls, why: str, **details: Any) -> Score:
        """There is nothing to judge. The score leaves its parent's denominator."""
        return cls(None, f"not applicable: {why}", state=State.NOT_APPLICABLE, **details)

    @classmethod
    def no_expectation(cls, what: str, **details: Any) -> Score:
        """Not applicable, since the item lacks the expectation that `what` names. Other items may have it."""
        return cls.not_applicable(f"{_NO_EXPECTATION}, as the item has no {what}", **details)

    @classmethod
    def not_measured(cls, why: str, **details: Any) -> Score:
        """An input is missing, and `why` names it. The score is unknown."""
        return cls(None, f"not measured: {why}", state=State.NOT_MEASURED, **details)

    @classmethod
    def skipped(cls, cause: Cause, why: str, **details: Any) -> Score:
        """The measurement was lost. The score is unknown."""
        reason = f"skipped ({cause.replace('_', ' ')}): {why}"
        return cls(None, reason, state=State.SKIPPED, cause=cause, **details)

    @property
    def unknown(self) -> bool:
        """True when the score applies and has no verdict."""
        return self.verdict is Verdict.INCONCLUSIVE

    @property
    def lacks_expectation(self) -> bool:
        """True for a score from `no_expectation`. A metric that gives nothing else has checked nothing."""
        return self.reason.startswith(f"not applicable: {_NO_EXPECTATION}")

    def walk(self) -> Iterator[Score]:
        """This score and all below it, parents first."""
        waiting = [self]
        while waiting:
            yield (score := waiting.pop())
            if score.children:
                waiting += score.children[::-1]

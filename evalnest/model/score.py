"""The one score type, for leaves and composites alike."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import partial
from typing import Any

from attrs import Factory, field, frozen
from attrs.converters import optional

from evalnest.model import fields
from evalnest.model.errors import UsageError
from evalnest.model.telemetry import Usage

DEFAULT_THRESHOLD = 0.7


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class State(StrEnum):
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


@frozen
class Share:
    """How a child counts in its composite."""

    weight: float = field(default=1.0, converter=float)
    effect: Effect = field(default=Effect.AVERAGED, converter=partial(fields.choice, "Share.effect", Effect))
    required: bool = field(default=True, converter=partial(fields.flag, "Share.required"))
    severity: Severity | None = field(
        default=None, converter=optional(partial(fields.choice, "Share.severity", Severity))
    )
    """Overrides the severity of the child's failure."""


def _words(given: object) -> str:
    return given if type(given) is str else "" if given is None else str(given)


def _positions(given: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, given))


@frozen
class Evidence:
    label: str = field(converter=_words)
    text: str = field(default="", converter=_words)
    url: str | None = field(default=None, converter=optional(_words))
    calls: tuple[int, ...] = field(default=(), converter=_positions, kw_only=True)
    """The positions, in the item's `tool_calls`, of the calls at fault. Reports link to them."""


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


def _warnings(given: Iterable[str]) -> tuple[str, ...]:
    return () if given == () else fields.tuple_of("Score.warnings", str, given)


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


@frozen(slots=False)  # quicker to build and to copy, with this many fields
class Score:
    """A value in 0..1, where higher is better, or the reason why there is none.

    `Score(0.8, "why")` is enough: the verdict, bounds and severity follow from the value and the threshold.
    """

    value: float | None = field(converter=_unit_interval)
    reason: str = field(default="", converter=_words)
    name: str = field(default="", kw_only=True)
    threshold: float | None = field(
        default=DEFAULT_THRESHOLD, converter=partial(fields.number, "Score.threshold"), kw_only=True
    )
    """None where something other than the value decided, such as a vote or a provider's own flag."""
    state: State = field(
        default=Factory(_state, takes_self=True),
        converter=partial(fields.choice, "Score.state", State),
        kw_only=True,
    )
    verdict: Verdict = field(
        default=Factory(_verdict, takes_self=True),
        converter=partial(fields.choice, "Score.verdict", Verdict),
        kw_only=True,
    )
    low: float = field(
        default=Factory(lambda self: self.value or 0.0, takes_self=True), converter=float, kw_only=True
    )
    """The score if every unknown leaf were 0."""
    high: float = field(
        default=Factory(lambda self: 1.0 if self.value is None else self.value, takes_self=True),
        converter=float,
        kw_only=True,
    )
    """The score if every unknown leaf were 1."""
    coverage: float = field(
        default=Factory(lambda self: float(self.value is not None), takes_self=True),
        converter=float,
        kw_only=True,
    )
    """The share of weight that was measured."""
    severity: Severity = field(
        default=Factory(_severity, takes_self=True),
        converter=partial(fields.choice, "Score.severity", Severity),
        kw_only=True,
    )
    warnings: tuple[str, ...] = field(default=(), converter=_warnings, kw_only=True)
    cause: Cause | None = field(default=None, kw_only=True)
    evidence: tuple[Evidence, ...] = field(default=(), converter=tuple, kw_only=True)
    provenance: Provenance | None = field(default=None, kw_only=True)
    strategy: str | None = field(default=None, kw_only=True)
    children: tuple[Score, ...] = field(default=(), converter=tuple, kw_only=True)
    shares: tuple[Share, ...] = field(default=(), converter=tuple, kw_only=True)
    """How each of `children` counts, in the same order. Empty where children only inform."""

    def __attrs_post_init__(self) -> None:
        if type(self.name) is not str:
            fields.instance("Score.name", str, self.name)
        if self.evidence or self.children or self.shares:
            fields.tuple_of("Score.evidence", Evidence, self.evidence)
            fields.tuple_of("Score.children", Score, self.children)
            fields.tuple_of("Score.shares", Share, self.shares)
        if self.cause is not None or self.provenance is not None or self.strategy is not None:
            fields.optional("Score.cause", Cause, self.cause)
            fields.optional("Score.provenance", Provenance, self.provenance)
            fields.optional("Score.strategy", str, self.strategy)

    @classmethod
    def not_applicable(cls, why: str, **details: Any) -> Score:
        """There is nothing to judge. The score leaves its parent's denominator."""
        return cls(None, f"not applicable: {why}", state=State.NOT_APPLICABLE, **details)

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
        return self.verdict is Verdict.INCONCLUSIVE and self.state is not State.NOT_APPLICABLE

    def walk(self) -> Iterator[Score]:
        """This score and all below it, parents first."""
        waiting = [self]
        while waiting:
            yield (score := waiting.pop())
            if score.children:
                waiting += score.children[::-1]

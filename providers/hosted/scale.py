"""A foreign scale, declared with its direction, and its conversion to 0..1."""

import math
from typing import Any

from attrs import field, frozen

from evalnest.model import Cause, Score, UsageError
from evalnest.model.score import DEFAULT_THRESHOLD


@frozen
class Scale:
    """Scores from `low` to `high`. `passes_at` is on this scale; without it, 0.70 of the way passes."""

    low: float = 0
    high: float = 1
    passes_at: float | None = field(default=None, kw_only=True)
    higher_is_better: bool = field(default=True, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not (_is_number(self.low) and _is_number(self.high) and self.low < self.high):
            raise UsageError(
                f"a scale runs from a lower number to a higher one, not from {self.low!r} to {self.high!r}; "
                "where low scores are good, add higher_is_better=False"
            )
        if self.passes_at is not None and not self._holds(self.passes_at):
            raise UsageError(f"passes_at={self.passes_at!r} is not on the scale {self}")

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + ("" if self.higher_is_better else ", lower is better")

    @property
    def threshold(self) -> float:
        return DEFAULT_THRESHOLD if self.passes_at is None else self._converted(self.passes_at)

    def score(self, raw: Any, reason: str = "", **fields: Any) -> Score:
        """`raw` as a score. A value that is off the scale is skipped, never clamped."""
        if not self._holds(raw):
            return Score.skipped(Cause.UNUSABLE, f"{raw!r:.60} is not on the scale {self}", **fields)
        reason = f"{reason} ({raw:g} on {self})" if reason else f"{raw:g} on {self}"
        return Score(self._converted(raw), reason, threshold=self.threshold, **fields)

    def _holds(self, raw: Any) -> bool:
        return _is_number(raw) and self.low <= raw <= self.high

    def _converted(self, raw: float) -> float:
        distance = raw - self.low if self.higher_is_better else self.high - raw
        return round(distance / (self.high - self.low), 12)


def check_scales(scales: Any) -> None:
    for name, scale in scales.items():
        if not isinstance(scale, Scale):
            raise UsageError(f"the scale of {name!r} is {scale!r}; write Scale(1, 5, passes_at=3)")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and -math.inf < value < math.inf

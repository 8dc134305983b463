"""Verdicts counted over the intervals of a span of time."""

from collections import Counter
from datetime import datetime

from attrs import Factory, define, frozen


@define
class VerdictCounts:
    passed: int = 0
    failed: int = 0
    inconclusive: int = 0
    _weights: Counter[str] = Factory(Counter)

    @property
    def pass_rate(self) -> float | None:
        """Of the items with a verdict, each weighted by the inverse of its sampling probability."""
        if self.inconclusive and not self.passed:  # An outage hides every pass, but not every failure.
            return None
        decided = self._weights["pass"] + self._weights["fail"]
        return self._weights["pass"] / decided if decided else None

    def add(self, verdict: str, count: int, weight: float) -> None:
        self.passed += count * (verdict == "pass")
        self.failed += count * (verdict == "fail")
        self.inconclusive += count * (verdict == "inconclusive")
        self._weights[verdict] += count * weight  # type: ignore[assignment]  # a Counter holds floats too


@frozen
class TrendPoint:
    start: datetime
    end: datetime
    overall: VerdictCounts
    metrics: dict[str, VerdictCounts]
    complete: bool
    """False if records from this interval were lost, or dropped by retention."""

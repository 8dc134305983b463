"""Weighted trees of metrics."""

import math
from collections.abc import Iterable, Sequence

from evalnest.model import fields
from evalnest.model.errors import UsageError
from evalnest.model.metric import Branch, Metric, MetricLike, check_threshold, to_metric
from evalnest.model.rollup import Strategy, roll_up
from evalnest.model.score import DEFAULT_THRESHOLD, Effect, Score, Severity, Share

MAX_DEPTH = 32


class Part:
    """A metric in a composite.

    When it fails, `effect="veto"` fails the composite and `effect="warn"` adds a warning. With
    `required=False` it leaves the denominator when unknown. `severity` fixes how bad its failure is.
    """

    def __init__(
        self,
        metric: MetricLike,
        weight: float = 1.0,
        *,
        effect: Effect | str = Effect.AVERAGED,
        required: bool = True,
        severity: Severity | str | None = None,
    ) -> None:
        self.metric = to_metric(metric)
        if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
            raise UsageError(f"{self.metric.name} has weight {weight!r}; a weight is a number, not negative")
        fixed = None if severity is None else fields.choice("severity", Severity, severity)
        self.share = Share(float(weight), fields.choice("effect", Effect, effect), required, fixed)


class Composite(Branch):
    """Folds its parts into one score, which passes at `threshold` (0.70 unless given).

    A part is a metric, a `(metric, weight)` pair or a `Part`. Under `majority_vote` the parts' verdicts
    decide, and a threshold applies only if given.
    """

    def __init__(
        self,
        name: str,
        parts: Iterable[MetricLike | tuple[MetricLike, float] | Part],
        *,
        threshold: float | None = None,
        strategy: Strategy | str = Strategy.WEIGHTED_SUM,
    ) -> None:
        check_threshold(self, None, threshold)
        self.name = name
        self.parts = tuple(_to_part(part) for part in parts)
        self.strategy = fields.choice("strategy", Strategy, strategy)
        by_vote = self.strategy is Strategy.MAJORITY_VOTE
        self.threshold = DEFAULT_THRESHOLD if threshold is None and not by_vote else threshold
        self._shares = tuple(part.share for part in self.parts)
        if not any(share.weight for share in self._shares):
            raise UsageError(f"composite {name!r} needs at least one part with a weight above 0")
        self.depth: int = 1 + max(getattr(child, "depth", 0) for child in self.children)
        if self.depth > MAX_DEPTH:
            raise UsageError(f"composite {name!r} nests deeper than the limit of {MAX_DEPTH} levels")

    def __repr__(self) -> str:
        return f"Composite({self.name!r}, {[child.name for child in self.children]})"

    @property
    def children(self) -> Sequence[Metric]:
        return [part.metric for part in self.parts]

    def combine(self, scores: Sequence[Score]) -> Score:
        return roll_up(self.name, scores, self._shares, threshold=self.threshold, strategy=self.strategy)

    @property
    def fingerprint(self) -> str:
        parts = ", ".join(f"{part.metric.fingerprint} {part.share}" for part in self.parts)
        return f"{self.name}({self.strategy}, {self.threshold}, {parts})"


def _to_part(given: MetricLike | tuple[MetricLike, float] | Part) -> Part:
    if isinstance(given, Part):
        return given
    return Part(*given) if isinstance(given, tuple) else Part(given)

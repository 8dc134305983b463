"""The evaluator contract: score a batch and answer by item id, as a hosted service does."""

import inspect
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Protocol

from attrs import evolve, field, frozen

from evalnest.model.errors import UsageError
from evalnest.model.fingerprint import fingerprint
from evalnest.model.item import Item
from evalnest.model.metric import Metric, Result, check_threshold, to_score
from evalnest.model.rollup import roll_up
from evalnest.model.score import Cause, Effect, Score, Share

Answers = Mapping[str, Result | Mapping[str, Result]]
"""For each item id, one result, or one result per metric name."""


class Evaluator(Protocol):
    """Scores a batch of items, whose ids are distinct. `evaluate` may be sync or async.

    Optional attributes: `name`; `metrics`, the names that every answer must hold; `batch_size`;
    `batch_wait`, the most seconds that an item waits for its batch to fill; `timeout`, the seconds that
    one batch may take where the source sets none; and `fingerprint`, which stands for its settings.

    An optional `open()`, sync or async, runs before its first batch and outside any timeout. If it raises,
    the evaluator's scores are skipped with that reason. `close()` is called at the end, if `open()` was.
    """

    def evaluate(self, items: Sequence[Item], /) -> Answers | Awaitable[Answers]: ...


@frozen(eq=False)
class Batched(Metric):
    """An evaluator as a leaf. Its calls are batched across items."""

    name: str
    evaluator: Evaluator
    metric: str | None = None
    """The one result to keep, of the several that the evaluator gives."""
    threshold: float | None = field(default=None, validator=check_threshold)
    spread: bool = False
    """Whether each of its results is a top-level score of the source."""
    version: str | None = None

    @property
    def batch_size(self) -> int:
        return int(getattr(self.evaluator, "batch_size", 100))

    @property
    def batch_wait(self) -> float:
        return float(getattr(self.evaluator, "batch_wait", 0.5))

    @property
    def declared(self) -> tuple[str, ...]:
        return tuple(getattr(self.evaluator, "metrics", ()))

    @property
    def fingerprint(self) -> str:
        stated = self.version or getattr(self.evaluator, "fingerprint", None)
        settings = stated or fingerprint(self.evaluator.evaluate, with_secrets=True)
        return f"{self.name}({settings}, {self.declared}, {self.metric}, {self.threshold})"

    def read(self, answer: Any) -> Score:
        """The leaf's score from the evaluator's answer for one item, or from None if it gave none."""
        if isinstance(answer, Mapping) and self.metric is not None:
            answer = answer.get(self.metric)
        if answer is None or answer == {}:
            return self._left_out(self.name)
        if not isinstance(answer, Mapping):
            if not self.spread:
                return to_score(answer, self.name, self.threshold)
            answer = {self.declared[0] if len(self.declared) == 1 else self.name: answer}
        children = [
            self._left_out(name) if answer.get(name) is None else to_score(answer[name], name, self.threshold)
            for name in dict.fromkeys([*self.declared, *answer])
        ]
        # The evaluator's own verdicts decide, and the mean only gives the leaf a value to be weighted.
        shares = [Share(effect=Effect.VETO)] * len(children)
        return evolve(roll_up(self.name, children, shares, threshold=0.0), threshold=None)

    def _left_out(self, name: str) -> Score:
        return Score.skipped(Cause.UNUSABLE, "the evaluator returned no result for this item", name=name)


class OpenedOnLoad:
    """Unpickles as an evaluator's `evaluate`, after its `open`, which thus runs outside the timeout."""

    def __init__(self, evaluator: Any) -> None:
        self._evaluator = evaluator

    @classmethod
    def of(cls, evaluator: Evaluator) -> Any:
        return cls(evaluator) if hasattr(evaluator, "open") else evaluator.evaluate

    def __repr__(self) -> str:
        return type(self._evaluator).__name__

    def __reduce__(self) -> tuple[Any, ...]:
        if inspect.iscoroutinefunction(self._evaluator.open):
            raise UsageError("in another process, open() must be a plain function")
        return _open, (self._evaluator,)


def _open(evaluator: Any) -> Any:
    evaluator.open()
    return evaluator.evaluate


def as_metric(
    evaluator: Evaluator,
    *,
    name: str | None = None,
    metric: str | None = None,
    threshold: float | None = None,
    version: str | None = None,
) -> Batched:
    """An evaluator as a metric, to be weighted in a `Composite` or listed beside other metrics.

    Where it gives several results per item, `metric` picks one. Otherwise the leaf is their mean, and passes
    when all of them do. `version` stands for its code and settings when a run is resumed.
    """
    if not callable(getattr(evaluator, "evaluate", None)):
        raise UsageError(f"{evaluator!r} is not an evaluator; it needs a method evaluate(items)")
    method = evaluator.evaluate
    if inspect.ismethod(method) and "eval_name" in inspect.signature(method).parameters:
        raise UsageError(
            f"{type(evaluator).__name__} is an evaluator of Agent Framework; "
            "wrap it in evalnest.providers.maf.from_maf_evaluator()"
        )
    own_name = getattr(evaluator, "name", type(evaluator).__name__)
    return Batched(name or metric or own_name, evaluator, metric, threshold, version=version)

"""A guardrail: the verdict of some sources on one item, as soon as it is certain."""

import threading
from collections.abc import Iterable, Mapping, Sequence

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.redaction import Redaction
from evalnest.kernel import Promise
from evalnest.model import Cause, Item, ItemResult, Outcome, Score, Verdict
from evalnest.model.results import Key, conclude
from evalnest.model.score import WORST_FIRST

_NOT_NEEDED = "the verdict was certain without it, and it is scored in the background"


def worst(turns: Iterable[ItemResult]) -> ItemResult:
    return min(turns, key=lambda each: WORST_FIRST.index(each.verdict))


class Guardrail:
    """Actors tell it what they learn of the item. It only watches, so the item is counted as any other.

    `unseen` stands for the item until the splitter has admitted it. It is safe from any thread.
    """

    def __init__(self, plans: Mapping[str, CompiledSource], unseen: Item) -> None:
        self.plans = plans
        self.verdict: Promise[ItemResult] = Promise()
        self._lock = threading.Lock()
        self._views: Mapping[Key, Item] = {(-1, 0): unseen}
        self._outcomes: dict[tuple[str, Key], Outcome] = {}
        self._leaves: dict[tuple[str, Key], Sequence[Score | None]] = {}

    def admit(self, views: Mapping[Key, Item]) -> None:
        with self._lock:
            self._views = views

    def advance(
        self, source: str, key: Key, leaves: Sequence[Score | None], redaction: Redaction | None = None
    ) -> None:
        """Some of the source's leaves have their scores, which have yet to be redacted."""
        if not self.verdict.done:
            own = leaves[: len(self.plans[source].leaves)]
            with self._lock:
                self._leaves[source, key] = (
                    [leaf and redaction.score(leaf) for leaf in own] if redaction else own
                )
                self._decide()

    def settle(self, source: str, key: Key, outcome: Outcome) -> None:
        if not self.verdict.done:
            with self._lock:
                self._outcomes[source, key] = outcome
                self._decide()

    def give_up(self, cause: Cause, why: str) -> ItemResult:
        """The verdict, with whatever is still unknown skipped for this reason."""
        if not self.verdict.done:
            with self._lock:
                self.verdict.resolve(self._result(cause, why))
        return self.verdict.result_sync()

    def _decide(self) -> None:
        """A score that is yet to come may be a failure, unless a composite passes whatever it is."""
        result = self._result(Cause.CANCELLED, _NOT_NEEDED)
        if result.verdict is Verdict.FAIL or not any(
            self._is_open(source, key) for source in self.plans for key in self._views
        ):
            self.verdict.resolve(result)

    def _is_open(self, source: str, key: Key) -> bool:
        leaves = self._leaves.get((source, key))
        if (source, key) in self._outcomes or (leaves and all(leaves)):
            return False
        return any(score.unknown for score in self._outcome(source, key, Cause.CANCELLED, "").scores.values())

    def _result(self, cause: Cause, why: str) -> ItemResult:
        optional = [name for name, plan in self.plans.items() if not plan.source.required]
        return worst(
            conclude(view, {name: self._outcome(name, key, cause, why) for name in self.plans}, optional)
            for key, view in self._views.items()
        )

    def _outcome(self, source: str, key: Key, cause: Cause, why: str) -> Outcome:
        known = self._leaves.get((source, key), ())
        return self._outcomes.get((source, key)) or self.plans[source].skipped(cause, why, known)

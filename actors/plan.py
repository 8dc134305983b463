"""A source's metrics as a flat list of leaves to run, and the way back from leaves to trees."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from operator import is_, itemgetter
from typing import Any, TypeVar

from attrs import evolve

from evalnest.actors.source import Source
from evalnest.model import Cause, Metric, Outcome, Score, SourceResult, UsageError
from evalnest.model.errors import describe
from evalnest.model.evaluator import Batched
from evalnest.model.metric import Branch, Check, Function, Judged, excuse_missing_input

DEFAULT_TIMEOUT = 60.0

Leaf = TypeVar("Leaf", bound=Metric)
Assemble = Callable[[Sequence[Score]], Score]


class Plan:
    def __init__(self, source: Source) -> None:
        self.source, self.name = source, source.name
        self.leaves: list[Metric] = []
        """What has to be run. A leaf's index is its slot."""
        self._metrics: dict[str, Metric] = {}
        self._roots: list[tuple[str, Assemble]] = []
        self._spreads: list[tuple[Batched, Assemble]] = []
        for metric in source.metrics:
            if isinstance(metric, Batched) and metric.spread:
                self._spreads.append((metric, self._compile(metric)))
                for name in metric.declared or (metric.name,):
                    self._metrics[self._free_key(name, self._metrics)] = metric
            else:
                self._metrics[key := self._free_key(metric.name, self._metrics)] = metric
                self._roots.append((key, self._compile(metric)))
        self.keys = tuple(self._metrics)
        self.open_ended = any(not metric.declared for metric, _ in self._spreads)
        """True if an evaluator's metric names are known only once it answers."""
        self._latest: tuple[Sequence[Score], Outcome | None] = (), None
        self.skipped_leaves = lru_cache(maxsize=8)(self._skipped_leaves)
        self.skipped = lru_cache(maxsize=8)(self._skipped)
        evaluators = [leaf.evaluator for _, leaf in self.slots(Batched)]
        asked = [getattr(evaluator, "timeout", None) or DEFAULT_TIMEOUT for evaluator in evaluators]
        if len(asked) < len(self.leaves):
            asked.append(DEFAULT_TIMEOUT)
        self.timeout: float = source.timeout or max(asked, default=DEFAULT_TIMEOUT)
        self.width = source.concurrency * max([1, *[leaf.batch_size for _, leaf in self.slots(Batched)]])
        """How many items it takes to keep the source busy."""
        self.functions: list[Callable[[Any], Any]] = [leaf.function for _, leaf in self.slots(Function)]
        self.functions += [evaluator.evaluate for evaluator in evaluators]

    def slots(self, kind: type[Leaf]) -> list[tuple[int, Leaf]]:
        return [(slot, leaf) for slot, leaf in enumerate(self.leaves) if isinstance(leaf, kind)]

    @cached_property
    def judged(self) -> list[tuple[int, Judged]]:
        return self.slots(Judged)  # type: ignore[type-abstract]  # only used with isinstance

    @cached_property
    def description(self) -> SourceResult:
        metrics = {key: metric.fingerprint for key, metric in self._metrics.items()}
        return SourceResult(name=self.name, required=self.source.required, metrics=metrics)

    def outcome(self, leaves: Sequence[Score], agents: Sequence[str] = (), weight: float = 1.0) -> Outcome:
        """`leaves` holds the item's slots, and then the same slots for each workflow agent's part."""
        # Checks hand out the same few score objects, so an item can often share the outcome before it.
        before, same = self._latest
        if same and not agents and weight == same.weight and all(map(is_, leaves, before)):
            return same
        parts = None
        if agents:
            size = len(self.leaves)
            # Expectations describe the whole workflow, so a part cannot be blamed for lacking them.
            excused = [excuse_missing_input(leaf) for leaf in leaves]
            parts = {name: self._scores(excused[size * number :]) for number, name in enumerate(agents, 1)}
        kept = None
        for leaf in leaves:
            if leaf.cause is not None or (leaf.children and _lost(leaf)):
                kept = tuple([None if _lost(each) else each for each in leaves])
                break
        outcome = Outcome(self._scores(leaves), parts, kept, weight)
        if not agents:
            self._latest = tuple(leaves), outcome
        return outcome

    def _skipped_leaves(self, cause: Cause, why: str) -> list[Score]:
        return [Score.skipped(cause, why, name=leaf.name) for leaf in self.leaves]

    def _skipped(self, cause: Cause, why: str) -> Outcome:
        """The outcome of an item that the source never got to see."""
        return evolve(self.outcome(self.skipped_leaves(cause, why)), leaves=())

    def _scores(self, leaves: Sequence[Score]) -> dict[str, Score]:
        scores = {key: assemble(leaves) for key, assemble in self._roots}
        for metric, assemble in self._spreads:
            whole = assemble(leaves)
            unanswered = [evolve(whole, name=name) for name in metric.declared if whole.value is None]
            for score in whole.children or unanswered or [whole]:
                scores[self._free_key(score.name, scores)] = score
        return scores

    def _free_key(self, name: str, taken: dict[str, Score] | dict[str, Metric]) -> str:
        key, number = f"{self.name}:{name}", 1
        while key in taken:
            key = f"{self.name}:{name}#{(number := number + 1)}"
        return key

    def _compile(self, metric: Metric) -> Assemble:
        if isinstance(metric, Branch):
            return _assembler(metric, [self._compile(child) for child in metric.children])
        if not isinstance(metric, Check | Function | Judged | Batched):
            raise UsageError(f"{metric!r} is no kind of metric that can run; write a plain function instead")
        # A panel asks once for equal leaves, and needs each mention so as to bill only one of them.
        if isinstance(metric, Judged) or metric not in self.leaves:
            self.leaves.append(metric)
            return itemgetter(len(self.leaves) - 1)
        return itemgetter(self.leaves.index(metric))


def _assembler(branch: Branch, children: Sequence[Assemble]) -> Assemble:
    def assemble(leaves: Sequence[Score]) -> Score:
        scores = [child(leaves) for child in children]
        try:
            return branch.combine(scores)
        except Exception as error:
            return Score.skipped(Cause.ERROR, describe(error), name=branch.name, children=tuple(scores))

    return assemble


def _lost(score: Score) -> bool:
    return any(each.cause is not None for each in score.walk())

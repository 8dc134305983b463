"""A source's metrics as a flat list of leaves to run, and the way back from leaves to trees."""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from typing import Any, TypeVar

from attrs import evolve

from evalnest.actors.circuit import DefaultBreaker
from evalnest.actors.source import CaseSource, CommandLineSource, Source
from evalnest.kernel import ProcessRuntime, Runtime
from evalnest.model import (
    Cause,
    Item,
    Metric,
    Outcome,
    Score,
    SourceResult,
    UsageError,
)
from evalnest.model.errors import describe
from evalnest.model.evaluator import Batched, OpenedOnLoad
from evalnest.model.fingerprint import fingerprint
from evalnest.model.metric import (
    Branch,
    Check,
    Function,
    IfAvailable,
    Judged,
    excuse_missing_input,
    failed_assert,
)
from evalnest.model.results import Key

DEFAULT_TIMEOUT = 60.0
MAX_SHARED_OUTCOMES = 64

Leaf = TypeVar("Leaf", bound=Metric)
Assemble = Callable[[Sequence[Score]], Score]


class CompiledSource:
    def __init__(self, source: Source) -> None:
        self.source, self.name = source, source.name
        self.leaves: list[Metric] = []
        """What has to be run. A leaf's index is its slot."""
        self._slots: dict[int, int] = {}
        self._mentions: list[int] = []
        """The slot of each leaf in the metrics' trees, depth first."""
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
        self.judged: list[tuple[int, Judged]] = self.slots(Judged)  # type: ignore[type-abstract]  # for isinstance
        checks = [leaf for _, leaf in self.slots(Check) if not leaf.blocking]
        self.only_checks = checks if len(checks) == len(self.leaves) else []
        """Its leaves, if none of them needs a call."""
        self.takes_every_item = source.sample == 1 and not isinstance(source, CaseSource)
        self.failure_causes = (source.breaker or DefaultBreaker).counts
        batched = [leaf for _, leaf in self.slots(Batched)]
        timeouts = [getattr(leaf.evaluator, "timeout", None) or DEFAULT_TIMEOUT for leaf in batched]
        self.timeout: float = source.timeout or max(
            timeouts + [DEFAULT_TIMEOUT] * (len(self.leaves) - len(batched))
        )
        self.capacity = source.concurrency * max([1, *[leaf.batch_size for leaf in batched]])
        """How many items it takes to keep the source busy."""
        self._remote = {
            id(leaf.function): partial(_catching_asserts, leaf.function) for _, leaf in self.slots(Function)
        }
        self._remote |= {id(leaf.evaluator): OpenedOnLoad.of(leaf.evaluator) for leaf in batched}
        self.functions: list[Callable[[Any], Any]] = list(self._remote.values())
        """What a runtime has to load."""
        self.variants = [self]
        self._shared: dict[tuple[float, ...], tuple[Outcome, Sequence[Score]]] = {}
        """Recent outcomes, by their weight and their leaves' ids, which stay unique while it holds them."""
        self.skipped_leaves = lru_cache(maxsize=8)(self._skipped_leaves)

    @cached_property
    def description(self) -> SourceResult:
        source = self.source
        specs = source.specs if isinstance(source, CommandLineSource) else {}
        return SourceResult(
            name=self.name, required=source.required, metrics=self.fingerprints(), specs=specs
        )

    @property
    def evaluator_keys(self) -> set[str]:
        return {key for key, metric in self._metrics.items() if isinstance(metric, Batched) and metric.spread}

    def fingerprints(self) -> dict[str, str]:
        return {key: metric.fingerprint for key, metric in self._metrics.items()}

    def slots(self, kind: type[Leaf]) -> list[tuple[int, Leaf]]:
        return [(slot, leaf) for slot, leaf in enumerate(self.leaves) if isinstance(leaf, kind)]

    def applies_to(self, key: Key) -> bool:
        return True

    def for_item(self, key: Key) -> "CompiledSource":
        """The metrics that apply to one item: all of them, unless each case has its own."""
        return self

    def remote(self, leaf: Batched | Function) -> Callable[[Any], Any]:
        """The member of `functions` that stands for the leaf."""
        return self._remote[id(leaf.function if isinstance(leaf, Function) else leaf.evaluator)]

    def runtime(self) -> Runtime | None:
        """None for threads. Raises `UsageError` if a function cannot be sent to the runtime."""
        if self.source.runtime == "thread":
            return None
        runtime = ProcessRuntime() if self.source.runtime == "process" else self.source.runtime
        for function in self.functions:
            try:
                runtime.check(function)
            except Exception as error:
                own = function.args[0] if isinstance(function, partial) else function
                name = getattr(own, "__qualname__", own)
                raise UsageError(
                    f"source {self.name!r} cannot send {name} to its runtime: {error}"
                ) from error
        return runtime

    def outcome(self, leaves: Sequence[Score], agents: Sequence[str] = (), weight: float = 1.0) -> Outcome:
        """`leaves` holds the item's slots, and then the same slots for each workflow agent's part."""
        # Checks hand out the same few score objects, so many items can share an outcome.
        key = (weight, *map(id, leaves))
        if not agents and (same := self._shared.get(key)):
            return same[0]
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
            if len(self._shared) >= MAX_SHARED_OUTCOMES:
                self._shared.clear()
            self._shared[key] = outcome, leaves
        return outcome

    def skipped(
        self, cause: Cause, why: str, known: Sequence[Score | None] = (), weight: float = 1.0
    ) -> Outcome:
        """The outcome of an item that the source did not finish. It keeps the `known` leaves."""
        gaps = self.skipped_leaves(cause, why)
        if not known:
            return self.outcome(gaps, (), weight)
        outcome = self.outcome([leaf or gap for leaf, gap in zip(known, gaps, strict=False)], (), weight)
        # The parts of a workflow's agents may be what is missing, and a resume must go back to them.
        return evolve(outcome, leaves=tuple(None if leaf is None or _lost(leaf) else leaf for leaf in known))

    def known_leaves(self, outcome: Outcome) -> tuple[Score | None, ...]:
        """The leaves of a stored outcome that need no second try. The inverse of `outcome`."""
        found: list[Score | None] = []
        for scores in (outcome.scores, *(outcome.agents or {}).values()):
            mentioned: list[Score | None] = []
            keys = iter(self._metrics)
            for metric in self.source.metrics:
                if isinstance(metric, Batched) and metric.spread:
                    own = [next(keys) for _ in metric.declared or (metric.name,)]
                    mentioned.append(self._regrouped(metric, own, scores))
                else:
                    mentioned += _leaf_scores(metric, scores.get(next(keys)))
            leaves = {
                slot: leaf
                for slot, leaf in zip(self._mentions, mentioned, strict=True)
                if leaf and not _lost(leaf)
            }
            found += map(leaves.get, range(len(self.leaves)))
        return tuple(found)

    def _regrouped(self, metric: Batched, keys: list[str], scores: Mapping[str, Score]) -> Score | None:
        """An evaluator's one leaf, from the top-level scores that it was spread into."""
        if not metric.declared:
            if sum(not other.declared for other, _ in self._spreads) > 1:
                return None  # there is no telling whose scores are whose
            keys = [key for key in scores if self._metrics.get(key, metric) is metric]
        if not keys or not all(key in scores for key in keys):
            return None
        return metric.read({scores[key].name: scores[key] for key in keys})

    def _skipped_leaves(self, cause: Cause, why: str) -> tuple[Score, ...]:
        return tuple(Score.skipped(cause, why, name=leaf.name) for leaf in self.leaves)

    def _scores(self, leaves: Sequence[Score]) -> dict[str, Score]:
        scores = {key: assemble(leaves) for key, assemble in self._roots}
        for metric, assemble in self._spreads:
            together = assemble(leaves)
            unanswered = [evolve(together, name=name) for name in metric.declared if together.value is None]
            for score in together.children or unanswered or [together]:
                scores[self._free_key(score.name, scores)] = score
        return scores

    def _free_key(self, name: str, taken: Container[str]) -> str:
        key, number = f"{self.name}:{name}", 1
        while key in taken:
            key = f"{self.name}:{name}#{(number := number + 1)}"
        return key

    def _compile(self, metric: Metric) -> Assemble:
        if isinstance(metric, Branch):
            return _assembler(metric, [self._compile(child) for child in metric.children])
        if not isinstance(metric, Check | Function | Judged | Batched):
            raise UsageError(
                f"{metric!r} is not a kind of metric that can run; write a plain function instead"
            )
        # A judge is asked once for equal leaves, and needs each mention so as to bill only one of them.
        identity = id(metric.function) if isinstance(metric, Function) else id(metric)
        slot = self._slots.get(identity)
        if slot is None or isinstance(metric, Judged) or self.leaves[slot] != metric:
            self._slots[identity] = slot = len(self.leaves)
            self.leaves.append(metric)
        self._mentions.append(slot)
        return itemgetter(slot)


class CompiledCases(CompiledSource):
    """Its own leaves are those of all cases, so that what they need is opened once."""

    def __init__(self, source: CaseSource) -> None:
        super().__init__(source)
        self.variants = [CompiledSource(variant) for variant in source.variants]
        self.keys = tuple(dict.fromkeys(key for variant in self.variants for key in variant.keys))
        self._variant_at, self._repetitions = source.variant_at, source.repetitions

    def fingerprints(self) -> dict[str, str]:
        """A key stands for every case's check of that name."""
        described = [variant.fingerprints() for variant in self.variants]
        uses: dict[str, list[tuple[int, str]]] = {key: [] for key in self.keys}
        for position, number in enumerate(self._variant_at):
            for key, version in () if number is None else described[number].items():
                uses[key].append((position, version))
        return {key: fingerprint(found) for key, found in uses.items()}

    def applies_to(self, key: Key) -> bool:
        return self._variant_at[key[0] // self._repetitions] is not None

    def for_item(self, key: Key) -> CompiledSource:
        return self.variants[self._variant_at[key[0] // self._repetitions] or 0]

    def _free_key(self, name: str, taken: Container[str]) -> str:
        return f"{len(self.leaves)}:{len(self._metrics)}"  # only the variants' keys are shown


def compile_source(source: Source) -> CompiledSource:
    return CompiledCases(source) if isinstance(source, CaseSource) else CompiledSource(source)


def _leaf_scores(metric: Metric, score: Score | None) -> list[Score | None]:
    """The score of each leaf in the metric's tree, depth first."""
    if not isinstance(metric, Branch):
        return [score]
    below: Sequence[Score | None] = (
        [score] if isinstance(metric, IfAvailable) else score.children if score else ()
    )
    if len(below) != len(metric.children):
        below = [None] * len(metric.children)
    return [
        leaf for child, each in zip(metric.children, below, strict=True) for leaf in _leaf_scores(child, each)
    ]


def _catching_asserts(function: Callable[[Item], Any], item: Item) -> Any:
    """In another process, since a traceback does not come back from there."""

    def verdict(error: AssertionError) -> Score:
        if score := failed_assert(error, function):
            return score
        raise error

    async def awaited(returned: Any) -> Any:
        try:
            return await returned
        except AssertionError as error:
            return verdict(error)

    try:
        returned = function(item)
    except AssertionError as error:
        return verdict(error)
    return awaited(returned) if inspect.isawaitable(returned) else returned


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

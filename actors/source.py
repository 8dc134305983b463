"""A source: metrics that are run, timed out and broken together, apart from all others."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import is_, itemgetter
from typing import Any, Literal, TypeVar, Union

from attrs import evolve, field, frozen

from evalnest.actors.circuit import Breaker, DefaultBreaker
from evalnest.kernel import ProcessRuntime, Runtime
from evalnest.model import (
    Cause,
    Evaluator,
    Item,
    Metric,
    Outcome,
    Score,
    SourceResult,
    ToolOutcome,
    UsageError,
    as_metric,
)
from evalnest.model.errors import describe
from evalnest.model.evaluator import Batched, OpenedOnLoad
from evalnest.model.metric import Branch, Check, Function, Judged, MetricLike, excuse_missing_input, to_metric

DEFAULT_TIMEOUT = 60.0

Leaf = TypeVar("Leaf", bound=Metric)
Assemble = Callable[[Sequence[Score]], Score]
Metrics = MetricLike | Evaluator | Iterable["Metrics"]
Sources = Union["Source", Metrics, Iterable[Union["Source", Metrics]]]
Sample = float | Callable[[Item], float]


def positive(_owner: object, attribute: Any, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"{attribute.name}={value!r}; give a number above 0")


def whole(_owner: object, attribute: Any, value: int) -> None:
    if type(value) is not int or value < 1:
        raise UsageError(f"{attribute.name}={value!r}; give a whole number from 1")


def _check_breaker(_owner: object, _attribute: object, breaker: Breaker | None) -> None:
    if not isinstance(breaker, Breaker | None):
        raise UsageError(f"{breaker=} is not a Breaker; write Breaker(failures=3, cooldown=60)")


def _check_name(_owner: object, _attribute: object, name: str) -> None:
    if not isinstance(name, str) or not name or ":" in name or not name.isprintable():
        raise UsageError(f"a source's name is printable text with no colon, not {name!r}")


def _check_sample(_owner: object, _attribute: object, sample: Sample) -> None:
    if not callable(sample) and not 0 <= sample <= 1:
        raise UsageError(f"sample={sample!r}; give a probability in 0..1, or a function that returns one")


def _check_runtime(_owner: object, _attribute: object, runtime: object) -> None:
    if runtime not in ("thread", "process") and not hasattr(runtime, "open"):
        raise UsageError(f"runtime={runtime!r} is unknown; use 'thread', 'process' or a runtime object")


def _flatten(given: Metrics) -> Iterator[Metric]:
    if hasattr(given, "evaluate") and not isinstance(given, Metric):
        leaf = as_metric(given)  # type: ignore[arg-type]  # it has the protocol's one method
        yield Batched(leaf.name, leaf.evaluator, spread=True)
    elif isinstance(given, Iterable) and not isinstance(given, str):
        for member in given:
            yield from _flatten(member)
    else:
        yield to_metric(given)  # type: ignore[arg-type]  # it refuses what is no metric


def _metrics(given: Metrics) -> tuple[Metric, ...]:
    if metrics := tuple(_flatten(given)):
        return metrics
    raise UsageError("a source needs at least one metric")


@frozen(eq=False)
class Source:
    """A named list of metrics, a preset or an evaluator. Its faults reach no other source."""

    name: str = field(validator=_check_name)
    metrics: tuple[Metric, ...] = field(converter=_metrics)
    timeout: float | None = field(default=None, validator=positive, kw_only=True)
    """Seconds for one call, from when it starts. By default 60, or an evaluator's own."""
    deadline: float | None = field(default=None, validator=positive, kw_only=True)
    """Seconds for the source's whole share of a batch, from its first item. A service ignores it."""
    concurrency: int = field(default=16, validator=whole, kw_only=True)
    breaker: Breaker | None = field(default=None, validator=_check_breaker, kw_only=True)
    required: bool = field(default=True, kw_only=True)
    """False lets an item pass while this source's scores are unknown. Its failures still count."""
    sample: Sample = field(default=1.0, validator=_check_sample, kw_only=True)
    """The probability of scoring an item, or a quick function that gives it for each."""
    queue: int = field(default=10_000, validator=whole, kw_only=True)
    """How many items may wait in a service. Further ones are skipped as overloaded."""
    combine: bool = field(default=True, kw_only=True)
    """Whether judged metrics that share a judge go out in one request."""
    runtime: Literal["thread", "process"] | Runtime = field(
        default="thread", validator=_check_runtime, kw_only=True
    )
    """Where users' functions and evaluators run."""


def to_sources(given: Sources) -> list[Source]:
    """Sources as users list them. Bare metrics form the source `local`."""
    members: list[Any] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    sources = [member for member in members if isinstance(member, Source)]
    if bare := [member for member in members if not isinstance(member, Source)]:
        sources.insert(0, Source("local", bare))
    names = [source.name for source in sources]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"duplicate source name {duplicate!r}; give each source its own")
    return sources


def errors_and(rest: float) -> Callable[[Item], float]:
    """A sample of every run with an agent or tool error, and this share of the others."""
    _check_sample(None, None, rest)

    def probability(item: Item) -> float:
        broken = item.error is not None or (item.workflow is not None and item.workflow.fault is not None)
        return 1.0 if broken or any(c.outcome is ToolOutcome.ERROR for c in item.tool_calls or ()) else rest

    return probability


class CompiledSource:
    """A source's metrics as a flat list of leaves to run, and the way back from leaves to trees."""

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
        self.judged: list[tuple[int, Judged]] = self.slots(Judged)  # type: ignore[type-abstract]  # for isinstance
        self.failure_causes = (source.breaker or DefaultBreaker).counts
        batched = [leaf for _, leaf in self.slots(Batched)]
        timeouts = [getattr(leaf.evaluator, "timeout", None) or DEFAULT_TIMEOUT for leaf in batched]
        self.timeout: float = source.timeout or max(
            timeouts + [DEFAULT_TIMEOUT] * (len(self.leaves) - len(batched))
        )
        self.capacity = source.concurrency * max([1, *[leaf.batch_size for leaf in batched]])
        """How many items it takes to keep the source busy."""
        self._remote: dict[int, Callable[[Any], Any]] = {
            id(leaf.evaluator): OpenedOnLoad.of(leaf.evaluator) for leaf in batched
        }
        self.functions = [leaf.function for _, leaf in self.slots(Function)] + list(self._remote.values())
        """What a runtime has to load."""
        self._latest: tuple[Sequence[Score], Outcome | None] = (), None
        self.skipped_leaves = lru_cache(maxsize=8)(self._skipped_leaves)

    @cached_property
    def description(self) -> SourceResult:
        metrics = {key: metric.fingerprint for key, metric in self._metrics.items()}
        return SourceResult(name=self.name, required=self.source.required, metrics=metrics)

    def slots(self, kind: type[Leaf]) -> list[tuple[int, Leaf]]:
        return [(slot, leaf) for slot, leaf in enumerate(self.leaves) if isinstance(leaf, kind)]

    def remote(self, leaf: Batched) -> Callable[[Any], Any]:
        """The member of `functions` that stands for the leaf's evaluator."""
        return self._remote[id(leaf.evaluator)]

    def runtime(self) -> Runtime | None:
        """None for threads. Raises `UsageError` if a function cannot be sent to the runtime."""
        if self.source.runtime == "thread":
            return None
        runtime = ProcessRuntime() if self.source.runtime == "process" else self.source.runtime
        for function in self.functions:
            try:
                runtime.check(function)
            except Exception as error:
                name = getattr(function, "__qualname__", function)
                raise UsageError(
                    f"source {self.name!r} cannot send {name} to its runtime: {error}"
                ) from error
        return runtime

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
            self._latest = leaves, outcome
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

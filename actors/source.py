"""A source: metrics that are run, timed out and broken together, apart from all others."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Union

from attrs import field, frozen

from evalnest.actors.circuit import Breaker
from evalnest.kernel import Runtime
from evalnest.model import (
    Evaluator,
    Item,
    Metric,
    ToolOutcome,
    UsageError,
    as_metric,
)
from evalnest.model.evaluator import Batched
from evalnest.model.metric import MetricLike, to_metric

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


@frozen(eq=False)
class CommandLineSource(Source):
    """A source whose metrics were named with `-m`."""

    specs: Mapping[str, str] = field(kw_only=True)
    """The text that named each metric, by its fingerprint."""


@frozen(eq=False)
class CaseSource(Source):
    """The source `case`, in which each case has its own metrics. `metrics` holds those of all cases."""

    variants: Sequence[Source] = field(kw_only=True)
    """One source for each distinct list of metrics."""
    variant_at: Sequence[int | None] = field(kw_only=True)
    """By case. None for one without metrics."""
    repetitions: int = field(kw_only=True)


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
    """A rule for `Source(sample=...)`: always score an item that has an agent, workflow or tool error.

    Any other item is scored with the probability `rest`.
    """
    _check_sample(None, None, rest)

    def probability(item: Item) -> float:
        broken = item.error is not None or (item.workflow is not None and item.workflow.fault is not None)
        return 1.0 if broken or any(c.outcome is ToolOutcome.ERROR for c in item.tool_calls or ()) else rest

    return probability

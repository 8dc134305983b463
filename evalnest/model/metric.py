"""The metric contract: a tree whose leaves each say where they must run."""

import functools
import inspect
import linecache
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from numbers import Number
from typing import Any, Protocol

from attrs import Factory, evolve, field, frozen

from evalnest.model.errors import UsageError, describe
from evalnest.model.fingerprint import fingerprint
from evalnest.model.item import Item
from evalnest.model.outages import is_outage
from evalnest.model.score import (
    DEFAULT_THRESHOLD,
    Cause,
    Score,
    State,
)

Result = Score | bool | float | tuple[bool | float, str]
"""What a user's function may return."""


class Metric(ABC):
    """The base class of metrics. A metric gives each item one `Score`, which may hold its parts' scores."""

    __slots__ = ()
    name: str

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the metric would score differently, and is the same in every process."""


MetricLike = Metric | Callable[[Item], Result | Awaitable[Result]]


def check_threshold(_owner: object, _field: object, threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"threshold={threshold!r} is outside 0..1; scores run from 0 to 1")


@frozen(eq=False)
class Check(Metric):
    """A built-in code metric. It runs on the kernel's own loop, so it must be quick and never block."""

    name: str
    run: Callable[[Item], Score] = field(repr=False)
    """Returns a score that already carries the metric's name."""
    settings: Any = None
    """The arguments that the metric was built from."""
    reads: frozenset[str] | None = field(default=None, kw_only=True)
    """The fields of an item whose text it reads. None stands for all."""
    blocking: bool = field(default=False, kw_only=True)
    """True if it calls a user's function. It then runs in a thread, under the source's timeout."""

    def __call__(self, item: Item) -> Score:
        return self.run(item)

    @property
    def fingerprint(self) -> str:
        return f"{self.name}({fingerprint(self.settings)})"


@frozen
class Function(Metric):
    """A user's function, sync or async. It runs isolated from the kernel, under the source's timeout."""

    name: str
    function: Callable[[Item], Any]
    threshold: float | None = field(default=None, validator=check_threshold)
    version: str | None = None
    original: bool = False
    """Whether it gets the item as it was before redaction."""

    @property
    def fingerprint(self) -> str:
        code = (
            fingerprint(self.function, with_secrets=True)
            if self.version is None
            else f"version {self.version}"
        )
        return f"{self.name}({code}, {self.threshold}{', original' * self.original})"


class Branch(Metric):
    """A metric computed from other metrics' scores."""

    __slots__ = ()

    @property
    @abstractmethod
    def children(self) -> Sequence[Metric]: ...

    @abstractmethod
    def combine(self, scores: Sequence[Score]) -> Score:
        """The branch's score, given one score for each of `children`."""


class Judged(Metric):
    """A leaf that a judge answers. A source's leaves with equal panels are asked together."""

    __slots__ = ()

    @property
    @abstractmethod
    def panel(self) -> "Panel": ...

    @property
    @abstractmethod
    def sees_reference(self) -> bool: ...

    @abstractmethod
    def screen(self, item: Item) -> Score | None:
        """The score where it takes no judge to tell, as with a missing input; otherwise None."""


Ask = Callable[[Item, Sequence[Judged]], Awaitable[Sequence[Score]]]


class Panel(Hashable, Protocol):
    def load(self) -> None:
        """Do ahead of time the slow imports that its first call would. It blocks, and never raises."""

    def open(self, *, timeout: float, combine: bool) -> AbstractAsyncContextManager[Ask]:
        """Connect, on trio, for as long as a source runs.

        The function that it yields gives one named score per leaf, and turns faults into skipped scores.
        It applies `timeout` itself, since only the panel can tell a call from the wait for a slot.
        """


@frozen(eq=False)
class IfAvailable(Branch):
    """A side part of a preset: where its input is missing, it is not applicable instead of unknown."""

    metric: Metric
    name: str = field(init=False, default=Factory(lambda self: self.metric.name, takes_self=True))

    @property
    def children(self) -> Sequence[Metric]:
        return (self.metric,)

    def combine(self, scores: Sequence[Score]) -> Score:
        return excuse_missing_input(scores[0])

    @property
    def fingerprint(self) -> str:
        return f"if_available({self.metric.fingerprint})"


def excuse_missing_input(score: Score) -> Score:
    if score.state is not State.NOT_MEASURED:
        return score
    reason = "not applicable: " + score.reason.removeprefix("not measured: ")
    return evolve(score, state=State.NOT_APPLICABLE, reason=reason)


def function(
    metric: Callable[[Item], Any],
    *,
    name: str | None = None,
    threshold: float | None = None,
    version: str | None = None,
    original: bool = False,
) -> Metric:
    """A plain function as a metric, with options.

    Args:
        name: By default, the function's own.
        threshold: The pass mark. By default 0.70.
        version: Stands for its code, so that a resume scores again only when you change this.
        original: Give it each item as it was before redaction.
    """
    inner = metric.func if isinstance(metric, functools.partial) else metric
    own_name = getattr(inner, "name", None) or getattr(inner, "__name__", type(inner).__name__)
    return Function(name or str(own_name).strip("<>"), metric, threshold, version, original)


def failed_assert(error: BaseException, metric: Callable[..., Any]) -> Score | None:
    """The failing score for an `assert` in the metric's own body. One from deeper code is a fault."""
    if not isinstance(error, AssertionError) or error.__traceback__ is None:
        return None
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    while isinstance(metric := inspect.unwrap(metric), functools.partial):
        metric = metric.func
    body = metric if hasattr(metric, "__code__") else inspect.unwrap(type(metric).__call__)
    if frame.f_code is not getattr(body, "__code__", None):
        return None
    source = linecache.getline(frame.f_code.co_filename, line).strip()
    return Score(0.0, str(error) or (f"failed: {source}" if source else f"the assert at line {line} failed"))


def to_metric(given: MetricLike) -> Metric:
    if isinstance(given, Metric):
        return given
    if hasattr(given, "evaluate"):
        raise UsageError(
            f"{type(given).__name__} is an evaluator; wrap it in as_metric() to use it as a metric"
        )
    if not callable(given):
        raise UsageError(f"{given!r} is not a metric; give a built-in metric, a Composite or a function")
    if str(getattr(given, "__module__", "")).startswith("evalnest.") and hasattr(given, "__name__"):
        raise UsageError(f"{given.__name__} builds a metric when called; write {given.__name__}(...)")
    return function(given)


def to_score(result: Any, name: str, threshold: float | None = None) -> Score:
    """What a user's code returned, as a named score. A result that is no score is never read as one."""
    if result is True or result is False:
        return _yes_or_no(name, result)
    if isinstance(result, Score):
        return _named(result, name, threshold)
    if type(result) is tuple and len(result) == 2 and isinstance(result[1], str):
        if type(value := result[0]) in (bool, float) and 0 <= value <= 1:
            mark = DEFAULT_THRESHOLD if threshold is None or type(value) is bool else threshold
            return Score(value, result[1], name=name, threshold=mark)
        score = to_score(value, name, threshold)
        return score if score.value is None else evolve(score, reason=result[1])
    if getattr(result, "shape", None) == ():  # a NumPy or PyTorch scalar
        return to_score(result.item(), name, threshold)
    if isinstance(result, (float, Number)) and not isinstance(result, complex):
        value = float(result)  # type: ignore[arg-type]  # every real number converts
        if 0 <= value <= 1:
            return Score(value, name=name, threshold=DEFAULT_THRESHOLD if threshold is None else threshold)
    shown = repr(result)  # whole or not at all, since half a secret would escape redaction
    shown = shown if len(shown) <= 200 else f"a long {type(result).__name__}"
    why = f"{name} returned {shown}; return a bool, a number in 0..1, either with a reason, or a Score"
    return Score.skipped(Cause.UNUSABLE, why, name=name)


def error_score(error: BaseException, name: str) -> Score:
    """The skipped score of a metric whose call raised `error`."""
    if isinstance(error, TimeoutError) or type(error).__name__ == "TooSlowError":  # trio's own
        return Score.skipped(Cause.TIMEOUT, describe(error), name=name)
    return Score.skipped(Cause.OUTAGE if is_outage(error) else Cause.ERROR, describe(error), name=name)


@functools.lru_cache(maxsize=1024)
def _yes_or_no(name: str, passed: bool) -> Score:
    return Score(float(passed), name=name)


def _named(score: Score, name: str, threshold: float | None) -> Score:
    if threshold is not None and score.value is not None and not score.children:
        marked = Score(score.value, threshold=threshold)
        severity = score.severity if marked.verdict is score.verdict else marked.severity
        score = evolve(score, threshold=threshold, verdict=marked.verdict, severity=severity)
    return score if score.name == name else evolve(score, name=name)

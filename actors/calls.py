"""The leaves that need a call: users' functions, judges and batch evaluators."""

import logging
import math
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from types import MappingProxyType
from typing import Any, TypeVar

import trio
from msgspec import Struct

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.messages import Job, JobResult
from evalnest.actors.redaction import check_original, depends_on_redacted, lacks_original, unless_masked
from evalnest.kernel import (
    Call,
    Dispatcher,
    KernelError,
    Place,
    Runtime,
    Signal,
    WorkerLost,
    dispatch,
    open_dispatcher,
    place_of,
)
from evalnest.model import Cause, Item, Score
from evalnest.model.evaluator import Batched
from evalnest.model.metric import Ask, Check, Function, Judged, error_score, failed_assert, to_score

log = logging.getLogger("evalnest")

LARGE_BATCH = 20
"""A batch of more items is worth sending again after an outage."""
CLOSE_TIMEOUT = 10.0

Leaf = TypeVar("Leaf")
Submit = Callable[[Call], None]
_NO_ORIGINALS: Mapping[int, Item] = MappingProxyType({})


class Progress(Struct, eq=False, gc=False):
    """How far the evaluator has got with one job."""

    job: Job
    began: float
    leaves: list[Score | None]
    agents: tuple[str, ...] = ()
    calls: int = 0
    """How many calls it still waits for."""
    called: bool = False
    failure: str | None = None
    batch_outage: str | None = None
    redacted: tuple[str, ...] = ()
    originals: Mapping[int, Item] = _NO_ORIGINALS
    """What the item and its agents' parts were before redaction, by their first slot."""

    def result(self, seconds: float | None) -> JobResult:
        return JobResult(
            self.job, tuple(self.leaves), self.agents, seconds, self.called, self.failure, self.batch_outage
        )


class MetricCall(Call, kw_only=True):
    """One call, with the job that its result belongs to. For a batch, that is the first of `batch`."""

    caller: "Caller"
    progress: Progress
    batch: Sequence[Progress] = ()

    @property
    def jobs(self) -> Sequence[Progress]:
        return self.batch or (self.progress,)


class Caller(ABC):
    """Turns an item's empty slots into calls, and a finished call into scores."""

    dispatch: Submit
    """Queues a call where this caller's calls run."""

    @abstractmethod
    def submit(self, progress: Progress, item: Item, base: int) -> None:
        """Ask for the leaves of `item`, whose slots start at `base`. Each call adds 1 to `progress.calls`."""

    @abstractmethod
    def read(self, call: MetricCall) -> Sequence[Score]:
        """Fill the slots. Returns the scores that tell how the call as a whole went."""


class FunctionCaller(Caller):
    """A user's function, or a built-in check that must not run inline: one call per item."""

    def __init__(
        self, slot: int, leaf: Function | Check, function: Callable[[Item], Any], submit: Submit
    ) -> None:
        self._slot, self._leaf, self._function, self.dispatch = slot, leaf, function, submit
        self._threshold = leaf.threshold if isinstance(leaf, Function) else None

    def submit(self, progress: Progress, item: Item, base: int) -> None:
        if progress.leaves[slot := base + self._slot] is None:
            leaf, function = self._leaf, self._function
            if progress.redacted and depends_on_redacted(leaf, progress.redacted):
                if (original := progress.originals.get(base)) is None:
                    progress.leaves[slot] = lacks_original(leaf.name)
                    return
                if isinstance(leaf, Check):
                    function = partial(check_original, function, original)
                else:
                    item = original
            progress.calls += 1
            self.dispatch(
                MetricCall(function, item, slot, progress.job.context, caller=self, progress=progress)
            )

    def read(self, call: MetricCall) -> Sequence[Score]:
        name, error, job = self._leaf.name, call.error, call.progress.job
        try:
            returned = (
                call.value if error is None else failed_assert(error, self._function) or _lost(error, name)
            )
            score = to_score(returned, name, self._threshold)
        except Exception as unreadable:  # what it returned is the user's object too
            score = _lost(unreadable, name)
        if job.redaction and job.original and isinstance(self._leaf, Function) and self._leaf.original:
            score = job.redaction.of_original(score)
        call.progress.leaves[call.tag] = score
        return (score,)


class JudgeCaller(Caller):
    """All of a source's leaves that one judge answers: one call per item."""

    def __init__(self, leaves: Sequence[tuple[int, Judged]], ask: Ask, submit: Submit) -> None:
        self._leaves, self._ask, self.dispatch = leaves, ask, submit

    def submit(self, progress: Progress, item: Item, base: int) -> None:
        if wanted := {
            base + slot: leaf for slot, leaf in self._leaves if progress.leaves[base + slot] is None
        }:
            progress.calls += 1
            question, context = (item, list(wanted.values())), progress.job.context
            self.dispatch(MetricCall(self._call, question, wanted, context, caller=self, progress=progress))

    def read(self, call: MetricCall) -> Sequence[Score]:
        wanted, error = call.tag, call.error
        scores: Sequence[Score] = (
            call.value if error is None else [_lost(error, leaf.name) for leaf in wanted.values()]
        )
        progress, item = call.progress, call.argument[0]
        for (slot, leaf), score in zip(wanted.items(), scores, strict=True):
            if item.redacted and leaf.sees_reference:
                score = unless_masked(score, progress.originals.get(0), item)
            progress.leaves[slot] = score
        return scores

    async def _call(self, question: tuple[Item, Sequence[Judged]]) -> Sequence[Score]:
        return await self._ask(*question)


class BatchCaller(Caller):
    """All of a source's leaves that one evaluator answers: one call per batch of items."""

    def __init__(
        self, leaves: Sequence[tuple[int, Batched]], function: Callable[[Any], Any], submit: Submit
    ) -> None:
        self._leaves, self._function, self.dispatch = leaves, function, submit
        self._first = leaves[0][1]
        self._batch: list[tuple[Progress, Item, int]] = []
        self._filling_since = 0.0
        self._started = Signal()

    def submit(self, progress: Progress, item: Item, base: int) -> None:
        if any(progress.leaves[base + slot] is None for slot, _ in self._leaves):
            progress.calls += 1
            if not self._batch:
                self._filling_since = trio.current_time()
                self._started.notify()
            self._batch.append((progress, item, base))
            if len(self._batch) >= self._first.batch_size:
                self.flush()

    def flush(self) -> None:
        if self._batch:
            jobs, items, bases = zip(*self._batch, strict=True)
            self._batch, distinct = [], list(_with_distinct_ids(items))
            tag, context = (bases, [item.id for item in distinct]), jobs[0].job.context
            self.dispatch(
                MetricCall(self._function, distinct, tag, context, caller=self, progress=jobs[0], batch=jobs)
            )

    async def flush_when_due(self) -> None:
        while True:
            await self._started.until(lambda: self._batch)
            await trio.sleep_until((since := self._filling_since) + self._first.batch_wait)
            if since == self._filling_since:
                self.flush()

    def read(self, call: MetricCall) -> Sequence[Score]:
        error, scores = call.error, []
        if error is None and not isinstance(call.value, Mapping):
            error = TypeError(
                f"the evaluator returned {type(call.value).__name__}; return results by item id"
            )
        for progress, base, id in zip(call.jobs, *call.tag, strict=True):
            for slot, leaf in self._leaves:
                if progress.leaves[base + slot] is None:
                    try:
                        score = _lost(error, leaf.name) if error else leaf.read(call.value.get(id))
                    except Exception as unreadable:
                        score = _lost(unreadable, leaf.name)
                    scores.append(score)
                    progress.leaves[base + slot] = score
        # An evaluator may report its fault in skipped scores. With nothing measured, the call failed.
        if any(score.coverage for score in scores):
            return ()
        if len(call.jobs) > LARGE_BATCH:
            outage = next((score.reason for score in scores if score.cause is Cause.OUTAGE), None)
            for progress in call.jobs:
                progress.batch_outage = progress.batch_outage or outage
        return scores


async def open_callers(
    plan: CompiledSource, runtime: Runtime | None, stack: AsyncExitStack
) -> tuple[Dispatcher, Callable[[CompiledSource], list[Caller]]]:
    """Open all that a source's calls need, for as long as `stack` lasts.

    Returns the dispatcher, and the function that builds the callers of one of the plan's variants.
    """
    source, timeout, enter = plan.source, plan.timeout, stack.enter_async_context
    invoke = await enter(runtime.open(plan.functions, timeout=timeout)) if runtime else None
    asks = {
        panel: await enter(panel.open(timeout=timeout, combine=source.combine)) for panel in _by_panel(plan)
    }
    evaluates = {
        evaluator: plan.remote(leaf) if runtime else await enter(_opened(leaf.evaluator))
        for evaluator, ((_, leaf), *_) in _by_evaluator(plan).items()
    }
    dispatcher = await enter(open_dispatcher(concurrency=source.concurrency, timeout=timeout, invoke=invoke))

    def placed(function: Callable[[Any], Any]) -> tuple[Callable[[Any], Any], Submit]:
        return function, dispatcher.submitter(Place.RUNTIME if runtime else place_of(function))

    def callers(variant: CompiledSource) -> list[Caller]:
        on_kernel = dispatcher.submitter(Place.KERNEL)
        return [
            *[
                FunctionCaller(slot, leaf, *placed(plan.remote(leaf) if runtime else leaf.function))
                for slot, leaf in variant.slots(Function)
            ],
            *[JudgeCaller(leaves, asks[panel], on_kernel) for panel, leaves in _by_panel(variant).items()],
            *[
                BatchCaller(leaves, *placed(evaluates[each]))
                for each, leaves in _by_evaluator(variant).items()
            ],
        ]

    return dispatcher, callers


@asynccontextmanager
async def _opened(evaluator: Any) -> AsyncIterator[Callable[[Any], Any]]:
    """The evaluator's `evaluate`, between its optional `open` and `close`."""
    if not hasattr(evaluator, "open"):
        yield evaluator.evaluate
        return
    try:
        await _call_method(evaluator.open)
    except Exception as error:
        failure = error

        def fail(_items: object) -> None:
            raise failure.with_traceback(None)

        yield fail
        return
    try:
        yield evaluator.evaluate
    finally:
        if hasattr(evaluator, "close"):
            with trio.CancelScope(shield=True):
                try:
                    await _call_method(evaluator.close, CLOSE_TIMEOUT)
                except Exception as error:
                    log.warning("%s.close() raised %s", type(evaluator).__name__, type(error).__name__)


async def _call_method(method: Callable[[], Any], timeout: float = math.inf) -> None:
    async def awaited(method: Callable[[], Any]) -> None:
        await method()

    await dispatch(awaited if place_of(method) is Place.HOST else operator.call, method, timeout=timeout)


def _lost(error: BaseException, name: str) -> Score:
    if not isinstance(error, KernelError):
        return error_score(error, name)
    cause = Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.ERROR
    return Score.skipped(Cause.CRASHED if isinstance(error, WorkerLost) else cause, str(error), name=name)


def _by_panel(plan: CompiledSource) -> dict[Any, list[tuple[int, Judged]]]:
    return _grouped(plan.judged, lambda leaf: leaf.panel)


def _by_evaluator(plan: CompiledSource) -> dict[Any, list[tuple[int, Batched]]]:
    return _grouped(plan.slots(Batched), lambda leaf: id(leaf.evaluator))


def _grouped(
    slots: Sequence[tuple[int, Leaf]], by: Callable[[Leaf], Hashable]
) -> dict[Any, list[tuple[int, Leaf]]]:
    groups = defaultdict(list)
    for slot, leaf in slots:
        groups[by(leaf)].append((slot, leaf))
    return groups


def _with_distinct_ids(items: Sequence[Item]) -> Iterator[Item]:
    """Answers come back by id, so two items with one id would get each other's."""
    taken: set[str] = set()
    for item in items:
        id = item.id or "item"
        while id in taken:
            id += f"~{len(taken)}"
        taken.add(id)
        yield item if id == item.id else item.with_id(id)

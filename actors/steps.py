"""How each kind of leaf that needs a call gets its score.

A step turns an item's empty slots into calls (`begin`), and a finished call into scores (`end`).
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import trio
from attrs import evolve

from evalnest.actors.messages import Job
from evalnest.kernel import Call, KernelError, Signal, WorkerLost
from evalnest.model import Cause, Item, Score
from evalnest.model.errors import describe
from evalnest.model.evaluator import Batched
from evalnest.model.metric import Ask, Function, Judged, to_score
from evalnest.model.outages import is_outage

Submit = Callable[[Call], None]


class Step(Protocol):
    def begin(self, job: Job, item: Item, base: int) -> None:
        """Ask for the leaves of `item`, whose slots start at `base`. Add one to `job.calls` for each call."""

    def end(self, call: "Order") -> Sequence[Score]:
        """Fill the slots. Returns the scores that tell how the call as a whole went."""


class Order(Call):
    """A call that knows its way back. It is one object, since each more would slow the garbage collector."""

    __slots__ = ("job", "riders", "step")

    def __init__(
        self,
        step: Step,
        job: Job,
        function: Callable[[Any], Any],
        argument: Any,
        notes: Any,
        riders: Sequence[Job] = (),
    ) -> None:
        Call.__init__(self, function, argument, notes, job.context)
        self.step, self.job, self.riders = step, job, riders
        """`riders` are the other jobs of a batch."""


def failure(error: BaseException, name: str) -> Score:
    return Score.skipped(_cause(error), _why(error), name=name)


def _why(error: BaseException) -> str:
    return str(error) if isinstance(error, KernelError) else describe(error)


def _cause(error: BaseException) -> Cause:
    if isinstance(error, TimeoutError | trio.TooSlowError):
        return Cause.TIMEOUT
    if isinstance(error, WorkerLost):
        return Cause.CRASHED
    return Cause.OUTAGE if is_outage(error) else Cause.ERROR


class FunctionStep:
    def __init__(self, slot: int, leaf: Function, submit: Submit) -> None:
        self._slot, self._leaf, self._submit = slot, leaf, submit

    def begin(self, job: Job, item: Item, base: int) -> None:
        if job.leaves[slot := base + self._slot] is None:
            job.calls += 1
            self._submit(Order(self, job, self._leaf.function, item, slot))

    def end(self, call: Order) -> Sequence[Score]:
        leaf, error = self._leaf, call.error
        score = (
            to_score(call.value, leaf.name, leaf.threshold) if error is None else failure(error, leaf.name)
        )
        call.job.leaves[call.tag] = score
        return (score,)


class PanelStep:
    """All of a source's leaves that one judge answers: one call per item."""

    def __init__(self, leaves: Sequence[tuple[int, Judged]], ask: Ask, submit: Submit) -> None:
        self._leaves, self._ask, self._submit = leaves, ask, submit

    def begin(self, job: Job, item: Item, base: int) -> None:
        if wanted := {base + slot: leaf for slot, leaf in self._leaves if job.leaves[base + slot] is None}:
            job.calls += 1
            question = (item, list(wanted.values()))
            self._submit(Order(self, job, self._put, question, wanted))

    def end(self, call: Order) -> Sequence[Score]:
        wanted, error = call.tag, call.error
        scores: Sequence[Score] = (
            call.value if error is None else [failure(error, x.name) for x in wanted.values()]
        )
        for slot, score in zip(wanted, scores, strict=True):
            call.job.leaves[slot] = score
        return scores

    async def _put(self, question: tuple[Item, Sequence[Judged]]) -> Sequence[Score]:
        return await self._ask(*question)


class BatchStep:
    """All of a source's leaves that one evaluator answers: one call per batch of items."""

    def __init__(self, leaves: Sequence[tuple[int, Batched]], submit: Submit) -> None:
        self._leaves, self._submit = leaves, submit
        self._lead = leaves[0][1]
        self._seats: list[tuple[Job, Item, int]] = []
        self._filling_since = 0.0
        self._seated = Signal()

    def begin(self, job: Job, item: Item, base: int) -> None:
        if any(job.leaves[base + slot] is None for slot, _ in self._leaves):
            job.calls += 1
            if not self._seats:
                self._filling_since = trio.current_time()
                self._seated.notify()
            self._seats.append((job, item, base))
            if len(self._seats) >= self._lead.batch_size:
                self.flush()

    def flush(self) -> None:
        if self._seats:
            seats, self._seats = self._seats, []
            first, *riders = [job for job, _, _ in seats]
            items = list(_with_distinct_ids([item for _, item, _ in seats]))
            notes = (seats, [item.id for item in items])
            self._submit(Order(self, first, self._lead.evaluator.evaluate, items, notes, riders))

    async def flush_when_due(self) -> None:
        while True:
            await self._seated.until(lambda: self._seats)
            await trio.sleep_until((since := self._filling_since) + self._lead.batch_wait)
            if since == self._filling_since:
                self.flush()

    def end(self, call: Order) -> Sequence[Score]:
        seats, ids = call.tag
        error = call.error
        if error is None and not isinstance(call.value, Mapping):
            error = TypeError(
                f"the evaluator returned {type(call.value).__name__}; return results by item id"
            )
        for (job, _, base), id in zip(seats, ids, strict=True):
            slots = job.leaves
            for slot, leaf in self._leaves:
                if slots[base + slot] is None:
                    slots[base + slot] = failure(error, leaf.name) if error else leaf.read(call.value.get(id))
        if error is not None:
            return (failure(error, self._lead.name),)
        # An evaluator may report its fault in skipped scores. With nothing measured, the call failed.
        given = [job.leaves[base + slot] for job, _, base in seats for slot, _ in self._leaves]
        scores = [score for score in given if score is not None]
        return () if any(score.coverage for score in scores) else scores


def grouped(slots: Sequence[tuple[int, Any]], by: Callable[[Any], object]) -> list[list[tuple[int, Any]]]:
    groups = defaultdict(list)
    for slot, leaf in slots:
        groups[by(leaf)].append((slot, leaf))
    return list(groups.values())


def _with_distinct_ids(items: Sequence[Item]) -> Iterator[Item]:
    """Answers come back by id, so two items with one id would get each other's."""
    taken: set[str] = set()
    for item in items:
        id = item.id or "item"
        while id in taken:
            id += f"~{len(taken)}"
        taken.add(id)
        yield item if id == item.id else evolve(item, id=id)

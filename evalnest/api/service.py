"""`open_service`: evaluation inside a long-running program."""

import hashlib
import math
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, overload

from evalnest.actors.guardrail import Guardrail
from evalnest.actors.memory import MAX_QUEUE_BYTES
from evalnest.actors.pipeline import Folder, new_run_info
from evalnest.actors.redaction import Redact, Redaction
from evalnest.actors.service import ServicePipeline
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Source, Sources, to_sources
from evalnest.api.handle import PipelineHandle
from evalnest.api.recording import Function, record
from evalnest.api.size import measure
from evalnest.journal import Label, add_label
from evalnest.kernel import Promise
from evalnest.model import Cause, Item, ItemResult, UsageError
from evalnest.model.errors import describe
from evalnest.model.events import Event
from evalnest.model.redaction import TextRule
from evalnest.model.splitting import Split
from evalnest.transcripts.records import with_stated_answer

MAX_ITEM_SIZE = 4_000_000

Names = str | Source | Iterable[str | Source] | None


class Ticket:
    """A handle on a submitted item's result. Await it, or call `result_sync()` in a thread.

    Every ticket gets a result. If the item could not be scored, it is inconclusive.
    """

    __slots__ = ("_promise",)

    def __init__(self, promise: Promise[ItemResult]) -> None:
        self._promise = promise

    def __await__(self) -> Generator[Any, None, ItemResult]:
        return self.result().__await__()

    @property
    def done(self) -> bool:
        return self._promise.done

    async def result(self) -> ItemResult:
        """Wait on trio or asyncio. Cancelling the wait does not cancel the scoring."""
        return await self._promise.result()

    def result_sync(self, timeout: float | None = None) -> ItemResult:
        """Block this thread. Raises `TimeoutError` after `timeout` seconds."""
        return self._promise.result_sync(timeout)


class Service(PipelineHandle[ServicePipeline]):
    """Scores what is submitted to it while its block is open. Every method is safe from any thread.

    `drain` bounds, in seconds, how long the block's end waits for queued items; the rest are skipped.
    `retention` is how many items the journal keeps, and `max_item_size` is in characters. `max_queue_bytes`
    bounds each place where items wait: the intake, a source, the journal and unread events.
    """

    def __init__(
        self,
        sources: Sources = (),
        *,
        split: Split = "last_turn",
        redact: Redact | None = None,
        sinks: Sequence[Sink] = (),
        journal: Folder | None = None,
        retention: int = 100_000,
        drain: float = 10.0,
        max_item_size: int = MAX_ITEM_SIZE,
        max_queue_bytes: int = MAX_QUEUE_BYTES,
        title: str | None = None,
        subject: str | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if retention < 1 or not drain >= 0:
            raise UsageError(f"{retention=}, {drain=}; give retention >= 1 and drain >= 0")
        if not (max_item_size >= 1 and max_queue_bytes >= 1):
            raise UsageError(f"{max_item_size=}, {max_queue_bytes=}; give numbers from 1")
        pipeline = ServicePipeline(
            to_sources(sources),
            new_run_info(title, subject, parameters),
            split=split,
            redact=redact,
            sinks=sinks,
            journal=journal,
            retention=retention,
            drain=drain,
            max_bytes=max_queue_bytes,
        )
        super().__init__(pipeline)
        self._max_item_size, self._redact = max_item_size, redact

    @property
    def journal(self) -> Folder | None:
        return self._pipeline.journal

    @property
    def room(self) -> int:
        """About how many more items it can take now. A producer that can wait should do so at 0."""
        return self._pipeline.room

    def submit(self, item: Item | Any) -> Ticket:
        """Queue an item, or a transcript in any format. Never blocks and never raises.

        What cannot be taken, because it is unreadable, too large or too much, is counted and inconclusive.
        """
        return Ticket(self._pipeline.submit(*self._checked(item)))

    async def check(self, item: Item | Any, sources: Names = None, *, budget: float = 0.2) -> ItemResult:
        """Submit the item, and return the verdict of `sources`, by default all, as soon as it is certain.

        They take it ahead of their queues, whatever their `sample`. What they have not scored within `budget`
        seconds is unknown in the result. Scoring goes on, also if this wait is cancelled. Raises `UsageError`
        for an unknown source, and nothing for any item.
        """
        guardrail, deadline = self._guard(item, sources, budget)
        await guardrail.verdict.wait_for(max(deadline - time.monotonic(), 0))
        return _by_now(guardrail, budget)

    def check_sync(self, item: Item | Any, sources: Names = None, *, budget: float = 0.2) -> ItemResult:
        """`check` for a plain thread, which it blocks."""
        guardrail, deadline = self._guard(item, sources, budget)
        guardrail.verdict.wait_sync(None if budget == math.inf else deadline - time.monotonic())
        return _by_now(guardrail, budget)

    @overload
    def record(self, agent: Function, *, query: str | None = None) -> Function: ...
    @overload
    def record(self, *, query: str) -> Callable[[Function], Function]: ...
    def record(self, agent: Any = None, *, query: str | None = None) -> Any:
        """Decorate an agent so that each call is submitted. Results and exceptions pass through.

        The query is the argument that `query` names, or else one with a usual name such as `query` or
        `messages`, or else the only one that could be. Raises `UsageError` if `query` names no argument.
        """
        if agent is None:
            return partial(self.record, query=query)
        return record(agent, self.submit, self._pipeline.recorded_calls, query)

    def add_label(
        self,
        item: str | int,
        value: bool | float,
        *,
        metric: str | None = None,
        note: str = "",
        origin: str = "api",
        author: str | None = None,
    ) -> Label:
        """`evalnest.add_label` for this service's journal, under its `redact`. It blocks while it writes."""
        if self.journal is None:
            raise UsageError("labels are kept beside the journal; give open_service a journal=")
        if (hook := self._redact) is not None:
            hide = Redaction(hook).error_text
            if isinstance(hook, TextRule) and hide(str(item)) != str(item):
                raise UsageError("the id holds text that is redacted; give items ids that do not")
            note = hide(note) if note and isinstance(note, str) else note
            if isinstance(author, str) and hide(author) != author:  # two authors must not become one
                author = hashlib.sha256(ascii((self._pipeline.info.id, author)).encode()).hexdigest()[:12]
        return add_label(self.journal, item, value, metric=metric, note=note, origin=origin, author=author)

    def note_loss(self, what: str, count: int = 1) -> None:
        """Put on record that something never reached `submit`, so that no report of this time can pass."""
        self._pipeline.note_loss(
            self._redact.change(what) if isinstance(self._redact, TextRule) else what, count
        )

    def add_source(self, source: Source) -> None:
        """Score later items with this source too."""
        self._pipeline.add_source(source)

    def remove_source(self, name: str, *, drain: float | None = None) -> None:
        """Give the source no more items. It has `drain` seconds for those already submitted."""
        self._pipeline.remove_source(name, drain)

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    def _guard(self, given: Any, sources: Names, budget: float) -> tuple[Guardrail, float]:
        if not (isinstance(budget, int | float) and budget >= 0):
            raise UsageError(f"{budget=}; give a number of seconds")
        deadline, names = time.monotonic() + budget, None
        if sources is not None:
            listed = [sources] if isinstance(sources, str | Source) else sources
            if not (names := [each.name if isinstance(each, Source) else each for each in listed]):
                raise UsageError("sources is empty; name at least one, or leave it out for all")
        return self._pipeline.check(*self._checked(with_stated_answer(given)), names), deadline

    def _checked(self, given: Any) -> tuple[Item, int]:
        """The item to score, and about how many bytes it takes."""
        try:
            item = given if isinstance(given, Item) else Item.from_messages(given)
            if (size := measure(item, self._max_item_size)).characters <= self._max_item_size:
                return item, size.bytes
            why = f"the item is over the size limit of {self._max_item_size:,} characters"
            item = Item(id=item.id and item.id[:200], unreadable=why, error=item.error and item.error[:200])
        except Exception as error:
            item = Item(unreadable=describe(error))
        return item, measure(item, self._max_item_size).bytes

    def _is_inherited(self) -> bool:
        return self._pipeline.forked

    def _wind_down(self, error: BaseException | None) -> bool:
        self._pipeline.close()
        return error is None or isinstance(error, Exception)  # cancellation and Ctrl-C do not wait


def _by_now(guardrail: Guardrail, budget: float) -> ItemResult:
    return guardrail.give_up(Cause.TIMEOUT, f"no answer within the budget of {budget:g} s")


open_service = Service
"""Make a `Service` with these arguments. Enter it with `async with` or `with` to start scoring."""

"""`open_service`: evaluation inside a long-running program."""

from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from typing import Any

from evalnest.actors.pipeline import Folder, new_run_info
from evalnest.actors.redaction import Redact
from evalnest.actors.service import ServicePipeline
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Source, Sources, to_sources
from evalnest.api.handle import PipelineHandle
from evalnest.api.recording import Function, record
from evalnest.api.size import is_larger
from evalnest.kernel import Promise
from evalnest.model import Item, ItemResult, UsageError
from evalnest.model.errors import describe
from evalnest.model.events import Event
from evalnest.model.splitting import Split

MAX_ITEM_SIZE = 4_000_000


class Ticket:
    """The result of a submitted item, which always comes. Await it, or call `result_sync()` in a thread."""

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
    `retention` is how many items the journal keeps, and `max_item_size` is in characters.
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
        title: str | None = None,
        subject: str | None = None,
    ) -> None:
        if retention < 1 or not drain >= 0:
            raise UsageError(f"{retention=}, {drain=}; give retention >= 1 and drain >= 0")
        pipeline = ServicePipeline(
            to_sources(sources),
            new_run_info(title, subject),
            split=split,
            redact=redact,
            sinks=sinks,
            journal=journal,
            retention=retention,
            drain=drain,
        )
        super().__init__(pipeline)
        self._max_item_size = max_item_size

    def submit(self, item: Item | Any) -> Ticket:
        """Queue an item, or a transcript in any format. Never blocks and never raises.

        What cannot be taken, because it is unreadable, too large or too much, is counted and inconclusive.
        """
        return Ticket(self._pipeline.submit(self._checked(item)))

    def record(self, agent: Function) -> Function:
        """Decorate an agent so that each call is submitted. Results and exceptions pass through.

        The query is its argument named `query` or `messages`, or else the first that is text or messages.
        """
        return record(agent, self.submit)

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

    def _checked(self, given: Any) -> Item:
        try:
            item = given if isinstance(given, Item) else Item.from_messages(given)
            if is_larger(item, self._max_item_size):
                why = f"the item is over the size limit of {self._max_item_size:,} characters"
                return Item(
                    id=item.id and item.id[:200], unreadable=why, error=item.error and item.error[:200]
                )
        except Exception as error:
            return Item(unreadable=describe(error))
        return item

    def _wind_down(self, error: BaseException | None) -> bool:
        self._pipeline.close()
        return error is None or isinstance(error, Exception)  # cancellation and Ctrl-C do not wait


open_service = Service

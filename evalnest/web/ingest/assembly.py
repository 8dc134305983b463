"""Spans wait here until their trace is whole, or has gone quiet."""

import sys
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from evalnest.model import Item
from evalnest.model.errors import describe
from evalnest.transcripts.traces.activity import kind_of, only_sets_up
from evalnest.transcripts.traces.grouping import trace_item
from evalnest.transcripts.traces.span import Span, SpanEvent
from evalnest.web.ingest.bodies import Refusal

MAX_OPEN_BYTES = 256_000_000
MAX_TRACE_BYTES = 64_000_000
REMEMBERED = 100_000
"""How many closed traces are known again. A trace counts once for each ten of its spans."""


class OpenTrace:
    __slots__ = ("absent", "due", "earlier", "events", "id", "size", "spans", "too_large", "unended")

    def __init__(self, id: str, earlier: Sequence[int] = ()) -> None:
        self.id = id
        self.earlier = frozenset(earlier)
        """If it was closed once already, the hashes of the span ids that it had then."""
        self.spans: dict[str, Span] = {}
        self.events: list[SpanEvent] = []
        self.absent: set[str] = set()
        """The spans that others name as their parent, and that have not come."""
        self.unended: set[str] = set()
        self.size, self.due, self.too_large = 1000 + 100 * len(earlier), 0.0, False

    @property
    def whole(self) -> bool:
        return bool(self.spans) and not (self.absent or self.unended)

    def add(self, part: Span | SpanEvent, size: int) -> None:
        if self.too_large or self.size + size > MAX_TRACE_BYTES:
            self.spans, self.events, self.absent, self.unended = {}, [], set(), set()
            self.size, self.too_large = 1000, True
            return
        self.size += size
        if isinstance(part, SpanEvent):
            self.events.append(part)
        elif hash(part.id) not in self.earlier:
            if (span := self.spans.setdefault(part.id, part)) is not part:
                span.update(part)
            self.absent.discard(span.id)
            if span.parent_id is not None and span.parent_id not in self.spans:
                self.absent.add(span.parent_id)
            (self.unended.add if span.end is None else self.unended.discard)(span.id)

    def has_agent(self) -> bool:
        spans = self.spans.values()
        return self.too_large or (any(map(kind_of, spans)) and not only_sets_up(spans))

    def item(self) -> Item:
        """Never raises. Whatever is wrong with the trace, it comes out as an unreadable item."""
        if self.earlier:
            why = "more of its spans came after it had been scored; raise --settle or --quiet"
            return Item(id=f"{self.id}#late", unreadable=f"trace {self.id}: {why}")
        why = f"it is over the limit of {MAX_TRACE_BYTES:,} bytes"
        if not self.too_large:
            for event in self.events:
                if event.span_id in self.spans:
                    self.spans[event.span_id].events.append(event)
            try:
                return trace_item(list(self.spans.values()))
            except Exception as error:
                why = describe(error)
        return Item(id=self.id, unreadable=f"trace {self.id}: {why}")


class TraceAssembler:
    """A trace is due `settle` seconds after its last span if it is whole, and else after `quiet`.

    Even a whole one waits, since nothing announces a span that another process has yet to export.
    Times are those of any one clock. It is for one thread at a time.
    """

    def __init__(self, *, settle: float, quiet: float, max_traces: int) -> None:
        self.size = 0
        """About how many bytes the open traces take."""
        self.ignored = 0
        """Traces without a span of an agent, a model or a tool."""
        self._settle, self._quiet, self._max_traces = settle, quiet, max_traces
        # Each is in the order of falling due.
        self._whole, self._partial = OrderedDict[str, OpenTrace](), OrderedDict[str, OpenTrace]()
        self._closed: OrderedDict[str, Sequence[int]] = OrderedDict()
        self._remembered = 0

    def __len__(self) -> int:
        return len(self._whole) + len(self._partial)

    def add(self, parts: Sequence[Span | SpanEvent], now: float) -> None:
        """Takes all of them, or raises `Refusal` and takes none, so that a retry repeats nothing."""
        sizes = list(map(_size, parts))
        self._check_room({part.trace_id for part in parts}, sum(sizes))
        touched: dict[str, OpenTrace] = {}
        for part, size in zip(parts, sizes, strict=True):
            if (trace := touched.get(id := part.trace_id)) is None:
                if trace := self._whole.pop(id, None) or self._partial.pop(id, None):
                    self.size -= trace.size
                trace = touched[id] = trace or OpenTrace(id, self._closed.get(id, ()))
            trace.add(part, size)
        for id, trace in touched.items():
            if trace.earlier and not (trace.spans or trace.too_large):
                continue  # an exporter sent again what was already scored
            queue, wait = (self._whole, self._settle) if trace.whole else (self._partial, self._quiet)
            queue[id], trace.due = trace, now + wait
            self.size += trace.size

    def take_due(self, now: float, limit: int) -> list[OpenTrace]:
        """Close up to `limit` traces. Those without an agent's work are only counted."""
        due: list[OpenTrace] = []
        for queue in (self._whole, self._partial):
            while queue and len(due) < limit and next(iter(queue.values())).due <= now:
                trace = queue.popitem(last=False)[1]
                self.size -= trace.size
                if trace.has_agent():
                    self._remember(trace)
                    due.append(trace)
                elif not trace.earlier:
                    self.ignored += 1
        return due

    def _check_room(self, ids: Iterable[str], size: int) -> None:
        new = sum([id not in self._whole and id not in self._partial for id in ids])
        for held, more, limit, what in (
            (len(self), new, self._max_traces, "open traces"),
            (self.size, size + 1000 * new, MAX_OPEN_BYTES, "bytes of open traces"),
        ):
            if more > limit:
                raise Refusal(413, f"the request is over the limit of {limit:,} {what}; send smaller batches")
            if more and held + more > limit:
                raise Refusal(429, f"the limit of {limit:,} {what} is reached; send it again")

    def _remember(self, trace: OpenTrace) -> None:
        if (former := self._closed.pop(trace.id, None)) is not None:
            self._remembered -= _weight(former)
        # The 0 marks a trace as closed even if it was too large to keep its spans.
        self._closed[trace.id] = ids = array("q", {0, *trace.earlier, *map(hash, trace.spans)})
        self._remembered += _weight(ids)
        while self._remembered > REMEMBERED:
            self._remembered -= _weight(self._closed.popitem(last=False)[1])


def _weight(span_ids: Sequence[int]) -> int:
    return 1 + len(span_ids) // 10


def _size(part: Span | SpanEvent) -> int:
    size = 600 + len(part.trace_id) + len(part.name) + _size_of(part.attributes)
    if isinstance(part, SpanEvent):
        return size + len(part.span_id)
    size += len(part.id) + len(part.parent_id or "") + len(part.error or "")
    return size + sum(map(_size, part.events))


def _size_of(value: Any) -> int:
    size = sys.getsizeof(value)
    if type(value) is dict:
        return size + 50 * len(value) + sum(map(len, value)) + sum(map(_size_of, value.values()))
    return size + sum(map(_size_of, value)) if type(value) is list else size

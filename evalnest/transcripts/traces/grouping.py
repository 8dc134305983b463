"""Spans in any order, gathered into traces."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalnest.model import Ending, InputError, Item, UsageError
from evalnest.transcripts.traces.activity import only_sets_up
from evalnest.transcripts.traces.items import item_fields
from evalnest.transcripts.traces.span import Span, SpanEvent
from evalnest.transcripts.traces.spans import read_spans


def read_traces(documents: Iterable[Any], *, ends: Mapping[str, int] | None = None) -> Iterator[Item]:
    """An item for each trace in these exports or spans, in the order of first appearance.

    Nothing marks a trace's last span, so every document is read before the first item is given. With the
    `trace_ends` of the same documents, each trace is given as soon as it is whole. A trace that is
    incomplete or cannot be understood is an unreadable item. Raises `InputError` for a document without
    spans.
    """
    return map(trace_item, _traces(documents, ends or {}))


def trace_item(spans: list[Span]) -> Item:
    """The item for the spans of one trace, which is unreadable if they cannot be understood."""
    try:
        return Item(**item_fields(spans))
    except (InputError, UsageError) as error:
        return Item(id=spans[0].trace_id, unreadable=f"trace {spans[0].trace_id}: {error}")


def trace_ends(documents: Iterable[Any]) -> dict[str, int]:
    """The position of the last document of each trace."""
    return {found.trace_id: at for at, document in enumerate(documents) for found in _spans(document)}


def trace_fields(raw: Any) -> dict[str, Any]:
    """The fields of the item for a document that holds exactly one trace."""
    traces = list(_traces([raw], {}))
    if len(traces) != 1:
        raise InputError(f"expected one trace and found {len(traces)}; read_traces() gives an item for each")
    return item_fields(traces[0])


def is_complete_trace(spans: Any) -> bool:
    """Whether these spans, or exports of them, are one whole run of an agent, so that it can be scored.

    A trace that only lacks an outer span, such as that of an HTTP request, is whole.
    """
    try:
        fields = trace_fields(spans)
    except (InputError, UsageError):
        return False
    return fields["unreadable"] is None or fields.get("ended") is Ending.OUTAGE


def _traces(documents: Iterable[Any], ends: Mapping[str, int]) -> Iterator[list[Span]]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    logged: dict[str, list[SpanEvent]] = defaultdict(list)

    def close(trace_ids: Iterable[str]) -> Iterator[list[Span]]:
        for trace_id in trace_ids:
            spans = traces.pop(trace_id, {})
            for event in logged.pop(trace_id, ()):
                if event.span_id in spans:
                    spans[event.span_id].events.append(event)
            if spans and not only_sets_up(spans.values()):
                yield list(spans.values())

    for position, document in enumerate(documents):
        found = _spans(document)
        for each in found:
            if isinstance(each, SpanEvent):
                logged[each.trace_id].append(each)
            elif (known := traces[each.trace_id].setdefault(each.id, each)) is not each:
                known.update(each)
        if ends:
            yield from close(each.trace_id for each in found if ends.get(each.trace_id) == position)
    yield from close(list(traces))


def _spans(document: Any) -> list[Span | SpanEvent]:
    try:
        return list(read_spans(document))
    except RecursionError:
        raise InputError("the spans are nested too deeply") from None

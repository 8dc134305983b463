"""Spans out of their containers: OTLP JSON, Jaeger JSON, flat lists, Langfuse and LangSmith."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from evalnest.model import InputError
from evalnest.transcripts.coerce import Fields, decoded, describe_shape, fields_of, first, several
from evalnest.transcripts.traces import langfuse, langsmith
from evalnest.transcripts.traces.attributes import read_attributes, unwrapped
from evalnest.transcripts.traces.span import Span, SpanEvent, instant

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
# A collector's file holds every signal. Logs may carry message content; metrics carry nothing for us.
_EXPORTS = frozenset({*_RESOURCES, "resourceLogs", "resourceMetrics"})
_WRAPPERS = ("data", "spans", "traces", "trace", "result", "runs")
_TRACE_IDS = ("traceId", "traceID", "trace_id", "context.trace_id")
_SPAN_IDS = ("spanId", "spanID", "span_id", "context.span_id")
_PARENT_IDS = ("parentSpanId", "parentSpanID", "parent_span_id", "parent_id", "parentId")
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_HEX_ID = re.compile(r"(?:0x)?([0-9a-fA-F]+)")
_PLATFORMS = (langfuse, langsmith)
"""Tools with records of their own. Each has `claims(record)` and `spans(record)`."""


def is_platform_record(raw: Any) -> bool:
    """Whether this is Langfuse's or LangSmith's. Its `input` and `output` are only a part of the run."""
    return type(raw) is dict and _platform(raw) is not None


def holds_spans(raw: Any) -> bool:
    """Whether this is a span, a list of spans or an export. Only the first member is looked at."""
    for _ in range(8):
        if isinstance(raw, list | tuple):
            raw = raw[0] if raw else None
            continue
        record = _fields(raw)
        if not _EXPORTS.isdisjoint(record) or is_platform_record(record) or _is_span(record):
            return True
        if (raw := first(record, *_WRAPPERS)) is None:
            break
    return False


def read_spans(raw: Any) -> Iterator[Span | SpanEvent]:
    """Every span in a document, and every log record that belongs to a span."""
    for member in several(raw):
        record = _fields(member)
        if isinstance(member, list | tuple):
            yield from read_spans(member)
        elif not _EXPORTS.isdisjoint(record):
            for span in _within(record, _RESOURCES, _SCOPES, ("spans",)):
                yield _span(span)
            yield from _logged(_within(record, ("resourceLogs",), ("scopeLogs",), ("logRecords",)))
        elif platform := _platform(record):
            yield from platform.spans(record)
        elif _is_span(record):
            yield _span(record)
        elif (inner := first(record, *_WRAPPERS)) is not None:
            yield from read_spans(inner)
        elif member != {}:
            raise InputError(f"expected spans; found {describe_shape(member)}")


def _platform(record: Fields) -> Any:
    for platform in _PLATFORMS:
        if platform.claims(record):
            return platform
    return None


def _fields(raw: Any) -> Fields:
    if hasattr(raw, "get_span_context") and hasattr(raw, "to_json"):  # The OpenTelemetry SDK's own
        try:
            return fields_of(decoded(raw.to_json()))
        except TypeError as error:
            raise InputError(f"the span {raw.name!r} has an attribute that JSON lacks: {error}") from None
    return fields_of(raw)


def _is_span(record: Fields) -> bool:
    # A dataset row may name the span that it came from, but it has no span's name and timing or attributes.
    return (
        ("name" in record or "operationName" in record)
        and first(record, "attributes", "tags", "startTimeUnixNano", "start_time", "startTime") is not None
        and _id(record, _SPAN_IDS) is not None
        and _id(record, _TRACE_IDS) is not None
    )


def _within(record: Fields, *levels: tuple[str, ...]) -> Iterator[Fields]:
    for member in several(first(record, *levels[0])):
        yield from _within(fields_of(member), *levels[1:]) if levels[1:] else (fields_of(member),)


def _span(raw: Fields) -> Span:
    trace_id, id = _id(raw, _TRACE_IDS), _id(raw, _SPAN_IDS)
    if trace_id is None or id is None:
        raise InputError(f"a span needs a trace id and a span id; found {describe_shape(raw)}")
    # A table of spans has a column for each attribute.
    columns = {key[11:]: value for key, value in raw.items() if str(key).startswith("attributes.")}
    attributes = read_attributes(first(raw, "attributes", "tags") or columns)
    if "span_kind" in raw:
        attributes.setdefault("openinference.span.kind", raw["span_kind"])
    span = Span(
        trace_id, id, _parent(raw), str(first(raw, "name", "operationName") or ""), *_times(raw), attributes
    )
    for given in several(first(raw, "events", "span_events", "logs")):
        event = fields_of(given)
        facts = read_attributes(first(event, "attributes", "fields"))
        name = first(event, "name", "event_name") or first(facts, "event", "event.name")
        span.events.append(SpanEvent(trace_id, id, str(name), facts))
    read_status(span, raw)
    return span


def _logged(records: Iterator[Fields]) -> Iterator[SpanEvent]:
    for record in records:
        trace_id, span_id = _id(record, _TRACE_IDS), _id(record, _SPAN_IDS)
        if trace_id and span_id:
            facts = {**read_attributes(record.get("attributes")), **fields_of(unwrapped(record.get("body")))}
            name = record.get("eventName") or first(facts, "event.name", "otel.event.name")
            yield SpanEvent(trace_id, span_id, str(name), facts)


def read_status(span: Span, raw: Fields) -> None:
    status, tags = fields_of(raw.get("status")), span.attributes
    code = first(status, "code", "status_code") if status else first(raw, "status", "status_code")
    word = str(code or tags.get("otel.status_code")).upper()
    span.succeeded = word == "1" or word.endswith("OK")
    flagged = tags.get("error") in (True, "true") or tags.get("gen_ai.tool.status") == "error"
    if word == "2" or word.endswith("ERROR") or tags.get("error.type") or flagged:
        raised = next((event.attributes for event in span.events if event.name == "exception"), {})
        span.error = str(
            first(status, "message", "description")
            or raw.get("status_message")
            or tags.get("otel.status_description")
            or raised.get("exception.message")
            or tags.get("error.type")
            or "the span has an error status"
        )


def _parent(raw: Fields) -> str | None:
    references = [fields_of(reference) for reference in several(raw.get("references"))]
    references.sort(key=lambda reference: reference.get("refType") != "CHILD_OF")
    return _label(first(raw, *_PARENT_IDS)) or (_id(references[0], _SPAN_IDS) if references else None)


def _id(record: Fields, names: tuple[str, ...]) -> str | None:
    return _label(first(record, *names) or first(fields_of(record.get("context")), *names))


def _label(id: Any) -> str | None:
    """An id as lower-case hex, which protobuf's own JSON writes as base64."""
    if not id:
        return None
    text = str(id)
    if hexadecimal := _HEX_ID.fullmatch(text):
        return hexadecimal[1].lower()
    return base64.b64decode(text).hex() if _BASE64_ID.fullmatch(text) else text


def _times(raw: Fields) -> tuple[int, int | None]:
    if "operationName" in raw:  # Jaeger counts in microseconds.
        start, duration = instant(raw.get("startTime"), 1000) or 0, instant(raw.get("duration"), 1000)
        return start, None if duration is None else start + duration
    start, end = (
        instant(first(raw, f"{edge}TimeUnixNano", f"{edge}_time_unix_nano"), 1)
        or instant(first(raw, f"{edge}_time", f"{edge}Time"))
        or 0
        for edge in ("start", "end")
    )
    return start, end or None

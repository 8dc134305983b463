"""OTLP's requests as spans, and its replies. https://opentelemetry.io/docs/specs/otlp/"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict, MessageToJson
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from starlette.responses import Response

from evalnest.model import InputError
from evalnest.transcripts.coerce import as_text, describe_shape
from evalnest.transcripts.traces.span import Span, SpanEvent
from evalnest.transcripts.traces.spans import read_spans, read_status
from evalnest.web.ingest.bodies import JSON, PROTOBUF, Refusal, read_json

MAX_SPANS = 50_000
"""In one request."""

_LEVELS = (("resourceSpans", "resource_spans"), ("scopeSpans", "scope_spans"), ("spans",))


class Export(NamedTuple):
    parts: list[Span | SpanEvent]
    faults: list[str]
    """Why each of the request's other spans could not be read."""


def read_traces_request(body: bytes, media: str) -> Export:
    """A bad span costs only itself. Raises `Refusal` if the whole request is unreadable or too large."""
    given: list[Any]
    if media == PROTOBUF:
        resources = _parsed(ExportTraceServiceRequest(), body).resource_spans
        scopes = (scope for resource in resources for scope in resource.scope_spans)
        given = _at_most(span for scope in scopes for span in scope.spans)
    else:
        given = _at_most(_members(_export(body, *_LEVELS[0]), *_LEVELS))
    export = Export([], [])
    for span in given:
        try:
            export.parts.extend([_span(span)] if media == PROTOBUF else read_spans(_alone(span)))
        except InputError as error:
            export.faults.append(str(error))
    return export


def read_logs_request(body: bytes, media: str) -> Export:
    """The GenAI events, in which some instrumentation sends the messages. Other logs are left out."""
    if media == PROTOBUF:
        data = MessageToDict(_parsed(ExportLogsServiceRequest(), body))
    else:
        data = _export(body, "resourceLogs")
    return Export([each for each in _at_most(read_spans(data)) if each.name.startswith("gen_ai.")], [])


def accepted(media: str, faults: list[str]) -> Response:
    """With nothing rejected, the replies to traces and to logs are the same empty message."""
    reply = ExportTraceServiceResponse()
    if faults:
        reply.partial_success.rejected_spans = len(faults)
        reply.partial_success.error_message = _encodable(faults[0])
    return _response(reply, media, 200)


def refused(media: str, refusal: Refusal) -> Response:
    # OTLP asks for google.rpc.Status, whose `message` has the same name and number as this one's.
    response = _response(trace_pb2.Status(message=_encodable(str(refusal))), media, refusal.status)
    if refusal.temporary:
        response.headers["Retry-After"] = "1"
    return response


def _response(message: Message, media: str, status: int) -> Response:
    if media == PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, media_type=JSON)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _parsed(request: Any, body: bytes) -> Any:
    try:
        request.ParseFromString(body)
    except DecodeError:
        raise Refusal(400, f"the body is not a protobuf {request.DESCRIPTOR.name}") from None
    if body and not request.ListFields():  # protobuf reads some other data as fields that it does not know
        raise Refusal(400, f"the body has no field of a protobuf {request.DESCRIPTOR.name}")
    return request


def _export(body: bytes, *names: str) -> dict[str, Any]:
    data = read_json(body)
    if type(data) is not dict or (data and data.keys().isdisjoint(names)):
        raise Refusal(400, f"expected OTLP's {names[0]}; found {describe_shape(data)}")
    return data


def _members(holder: dict[str, Any], names: tuple[str, ...], *deeper: tuple[str, ...]) -> Iterator[Any]:
    members = holder.get(names[0]) or holder.get(names[-1]) or []
    if type(members) is not list or not all(type(member) is dict for member in members):
        raise Refusal(400, f"{names[0]} is not a list of objects")
    for member in members:
        yield from _members(member, *deeper) if deeper else (member,)


def _alone(span: dict[str, Any]) -> dict[str, Any]:
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def _at_most(members: Iterable[Any]) -> list[Any]:
    if len(found := list(islice(members, MAX_SPANS + 1))) > MAX_SPANS:
        raise Refusal(413, f"the request is over the limit of {MAX_SPANS:,} spans; send smaller batches")
    return found


def _span(given: trace_pb2.Span) -> Span:
    """Built directly, since going through protobuf's JSON takes several times as long."""
    trace_id, id = given.trace_id.hex(), given.span_id.hex()
    if not trace_id or not id:
        raise InputError("a span needs a trace id and a span id")
    span = Span(
        trace_id,
        id,
        given.parent_span_id.hex() or None,
        given.name,
        given.start_time_unix_nano,
        given.end_time_unix_nano or None,
        _attributes(given.attributes),
    )
    for event in given.events:
        span.events.append(SpanEvent(trace_id, id, event.name, _attributes(event.attributes)))
    status = given.status
    read_status(span, {"status": {"code": status.code, "message": status.message or None}})
    return span


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(member) for member in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return as_text(value.bytes_value)
    return kind and getattr(value, kind)

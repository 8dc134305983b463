"""OpenTelemetry out: scores as `gen_ai.evaluation.result` events, and a service's statistics as metrics."""

import logging
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Protocol

from evalnest.actors import BreakerState, RunStatistics, SourceStatistics
from evalnest.model import Score, State, Telemetry
from evalnest.model.errors import missing_extra
from evalnest.model.events import Event, EventsMissed, LossNoted, SourceSettled
from evalnest.reports import Report

try:
    from opentelemetry import logs, metrics, trace
    from opentelemetry.context import Context
except ImportError as error:
    raise missing_extra("OpenTelemetry", "otel") from error

log = logging.getLogger("evalnest")

SCOPE = "evalnest"
EVENT_NAME = "gen_ai.evaluation.result"
LOSS_EVENT_NAME = "evalnest.loss"
CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_IN_EVENTS = ("true", "event_only", "span_and_event")

Value = str | float | bool


class OpenTelemetrySink:
    """For `sinks=[...]`: emits one event per score, tied to the span that was judged.

    Without a `logger_provider` it uses the global one, and never sets it. `parts` adds an event for each part
    of a composite. Reasons may quote the conversation, so they are sent only with `explanations=True`, or
    if OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT allows content in events.
    """

    def __init__(
        self,
        logger_provider: logs.LoggerProvider | None = None,
        *,
        parts: bool = False,
        explanations: bool | None = None,
    ) -> None:
        self._logger = logs.get_logger(SCOPE, logger_provider=logger_provider)
        if explanations is None:
            explanations = os.environ.get(CAPTURE_CONTENT, "").strip().lower() in _IN_EVENTS
        self._parts, self._explanations = parts, explanations

    def __call__(self, event: Event) -> None:
        if isinstance(event, EventsMissed):
            log.warning("the OpenTelemetry sink fell behind and missed %d events", event.count)
        if isinstance(event, EventsMissed | LossNoted):
            what = event.what if isinstance(event, LossNoted) else "events were not exported"
            self._logger.emit(
                event_name=LOSS_EVENT_NAME,
                timestamp=time.time_ns(),
                context=trace.set_span_in_context(trace.INVALID_SPAN),
                severity_number=logs.SeverityNumber.WARN,
                attributes={"evalnest.loss.what": _sendable(what), "evalnest.loss.count": event.count},
            )
        if not isinstance(event, SourceSettled):
            return
        context = _judged_span(event.item.telemetry)
        shared: dict[str, Value | None] = {
            "evalnest.source": event.source,
            "evalnest.item.id": event.item_id,
            "evalnest.sample.weight": event.weight,
            "evalnest.agent.failed": event.item.error is not None,
        }
        for key, score in self._with_parts(event.scores.items()):
            attributes = {**shared, "evalnest.score.key": key, **_result(score)}
            if self._explanations:
                attributes["gen_ai.evaluation.explanation"] = score.reason or None
            self._logger.emit(
                event_name=EVENT_NAME,
                timestamp=time.time_ns(),
                context=context,
                severity_number=logs.SeverityNumber.WARN if score.unknown else logs.SeverityNumber.INFO,
                attributes={name: _sendable(each) for name, each in attributes.items() if each is not None},
            )

    def _with_parts(self, scores: Iterable[tuple[str, Score]]) -> Iterator[tuple[str, Score]]:
        for key, score in scores:
            yield key, score
            if self._parts:
                yield from self._with_parts((f"{key}/{part.name}", part) for part in score.children)


def _result(score: Score) -> dict[str, Value | None]:
    """An evaluation that reached no verdict has an error type, and neither a value nor a label."""
    result: dict[str, Value | None] = {"gen_ai.evaluation.name": score.name}
    if score.unknown:
        result["error.type"] = next((each.cause for each in score.walk() if each.cause), State.NOT_MEASURED)
    else:
        decided = score.state is not State.NOT_APPLICABLE
        result["gen_ai.evaluation.score.label"] = score.verdict if decided else State.NOT_APPLICABLE
        result["gen_ai.evaluation.score.value"] = score.value
    if score.state is State.PARTIAL:
        result |= {"evalnest.score.low": score.low, "evalnest.score.high": score.high}
    if score.provenance is not None:
        result["evalnest.judge.model"] = score.provenance.model
    return result


def _sendable(value: Value) -> Value:
    """OTLP cannot encode a lone surrogate, and one would cost the exporter its whole batch."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _judged_span(telemetry: Telemetry | None) -> Context | None:
    """None stands for the current span: a sink runs under the context of whoever submitted the item."""
    if telemetry is None or not (telemetry.trace_id and telemetry.span_id):
        return None
    span = trace.INVALID_SPAN  # with ids of another system, no span is better than the wrong one
    with suppress(ValueError):
        trace_id, span_id = int(telemetry.trace_id, 16), int(telemetry.span_id, 16)
        if 0 < trace_id < 2**128 and 0 < span_id < 2**64:
            sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            span = trace.NonRecordingSpan(trace.SpanContext(trace_id, span_id, True, sampled))
    return trace.set_span_in_context(span)


class Observable(Protocol):
    """A service or a run."""

    def statistics(self) -> RunStatistics: ...

    def snapshot(self) -> Report: ...


Point = tuple[float | None, Mapping[str, str]]
Read = Callable[[RunStatistics], Iterable[Point]]


def observe_service(
    service: Observable,
    meter_provider: metrics.MeterProvider | None = None,
    *,
    attributes: Mapping[str, str] | None = None,
) -> None:
    """Publish `service.statistics()` as observable instruments, which are read only when a reader collects.

    Without a `meter_provider` it uses the global one, and never sets it. `attributes` go on every point.
    """
    # A meter ignores a second instrument of the same name, so each service gets a meter of its own.
    scope = {"evalnest.run.id": service.snapshot().info.id}
    meter = metrics.get_meter(SCOPE, meter_provider=meter_provider, attributes=scope)
    readings = _Readings(service)

    def callback(read: Read) -> metrics.CallbackT:
        def observe(_options: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
            if (current := readings.take(read)) is not None:
                for value, labels in read(current):
                    if value is not None:
                        yield metrics.Observation(value, {**(attributes or {}), **labels})

        return observe

    for name, (unit, description, read) in _COUNTERS.items():
        meter.create_observable_counter(f"evalnest.{name}", [callback(read)], unit, description)
    for name, (unit, description, read) in _GAUGES.items():
        meter.create_observable_gauge(f"evalnest.{name}", [callback(read)], unit, description)


class _Readings:
    """Statistics take milliseconds of the host's GIL, so the instruments of one collection share them."""

    def __init__(self, service: Observable) -> None:
        self._service = weakref.ref(service)  # an instrument can never be removed
        self._latest: RunStatistics | None = None
        self._served: set[Read] = set()

    def take(self, reader: Read) -> RunStatistics | None:
        """An instrument that comes back marks the start of the next collection."""
        if not self._served or reader in self._served:
            service = self._service()
            self._latest, self._served = None if service is None else service.statistics(), set()
        self._served.add(reader)
        return self._latest


def _by_source(read: Callable[[SourceStatistics], Iterable[Point]]) -> Read:
    return lambda run: [
        (value, {"evalnest.source": name, **labels})
        for name, source in run.sources.items()
        for value, labels in read(source)
    ]


def _field(name: str) -> Read:
    return _by_source(lambda source: [(getattr(source, name), {})])


def _outcomes(source: SourceStatistics) -> Iterator[Point]:
    for outcome in ("scored", "skipped", "sampled_out"):
        yield getattr(source, outcome), {"evalnest.outcome": outcome}


def _breaker(source: SourceStatistics) -> Iterator[Point]:
    for state in BreakerState:
        yield int(state is source.breaker), {"evalnest.breaker.state": state.value}


_COUNTERS: dict[str, tuple[str, str, Read]] = {
    "source.items": ("{item}", "Items that a source is done with.", _by_source(_outcomes)),
    "source.crashes": ("{crash}", "Crashes of a source's actors.", _field("crashes")),
    "items.settled": ("{item}", "Items that every source is done with.", lambda run: [(run.settled, {})]),
    "journal.lost": ("{record}", "Records that could not be written.", lambda run: [(run.journal_lost, {})]),
    "sink.failures": ("{event}", "Events that a sink failed to take.", lambda run: [(run.sink_failures, {})]),
}
_GAUGES: dict[str, tuple[str, str, Read]] = {
    "source.pending": ("{item}", "Items that are waiting or being scored.", _field("pending")),
    "source.queue_depth": ("{item}", "Items that are waiting.", _field("queue_depth")),
    "source.breaker": ("1", "1 for the state that the breaker is in.", _by_source(_breaker)),
    "source.pass_rate": ("1", "The weighted pass rate of recent items.", _field("pass_rate")),
    "source.coverage": ("1", "The share of recent items that have a verdict.", _field("coverage")),
    "source.pass_rate.low": ("1", "The pass rate if all the others had failed.", _field("pass_rate_low")),
    "source.pass_rate.high": ("1", "The pass rate if all the others had passed.", _field("pass_rate_high")),
    "source.latency.p50": ("s", "The median time to score a recent item.", _field("latency_p50")),
    "source.latency.p95": ("s", "The 95th percentile of that time.", _field("latency_p95")),
}

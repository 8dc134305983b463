import asyncio
import gc
import threading

import pytest
from hosts import on_every_loop
from opentelemetry import logs, trace
from opentelemetry import metrics as otel_metrics
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from evalnest import (
    Breaker,
    Composite,
    Item,
    Score,
    Source,
    Telemetry,
    evaluate_sync,
    metrics,
    open_service,
)
from evalnest.providers import OpenTelemetrySink, observe_service
from evalnest.testing import ScriptedJudge

NAME, VALUE, LABEL, WHY = (
    f"gen_ai.evaluation.{each}" for each in ("name", "score.value", "score.label", "explanation")
)
ITEM = Item(id="a", query="Hello", response="Hi")
tracer = TracerProvider(shutdown_on_exit=False).get_tracer("host")


class Exported:
    def __init__(self, **options):
        self._exporter, provider = InMemoryLogRecordExporter(), LoggerProvider(shutdown_on_exit=False)
        provider.add_log_record_processor(SimpleLogRecordProcessor(self._exporter))
        self.sink = OpenTelemetrySink(provider, **options)

    @property
    def records(self):
        return [each.log_record for each in self._exporter.get_finished_logs()]


def attributes_by_key(sources, item=ITEM, **options):
    exported = Exported(**options)
    evaluate_sync([item], sources, sinks=[exported.sink])
    return {each.attributes["evalnest.score.key"]: dict(each.attributes) for each in exported.records}


def down(item):
    raise ConnectionError("no route")


def test_a_score_is_an_event_of_the_convention():
    exported = Exported(explanations=True)
    judged = Source("judged", metrics.relevance(ScriptedJudge({"relevance": 2})))
    evaluate_sync([ITEM], [judged], sinks=[exported.sink])
    (record,) = exported.records
    assert record.event_name == "gen_ai.evaluation.result"
    assert record.timestamp
    assert dict(record.attributes) == {
        NAME: "relevance",
        VALUE: 0.25,
        LABEL: "fail",
        WHY: "A scripted verdict for tests.",
        "evalnest.source": "judged",
        "evalnest.score.key": "judged:relevance",
        "evalnest.item.id": "a",
        "evalnest.sample.weight": 1.0,
        "evalnest.agent.failed": False,
        "evalnest.judge.model": "scripted (not a real judge)",
    }
    assert {type(value) for value in record.attributes.values()} == {str, float, bool}


def test_a_failed_evaluation_has_an_error_type_and_no_score():
    def irrelevant(item):
        return Score.not_applicable("nothing to judge")

    sources = [down, metrics.tool_success(), irrelevant, metrics.contains("absent")]
    events = attributes_by_key([*sources, Source("rare", down, sample=0)])
    assert {
        key: (each.get(VALUE), each.get(LABEL), each.get("error.type")) for key, each in events.items()
    } == {
        "local:down": (None, None, "outage"),
        "local:tool_success": (None, None, "not_measured"),
        "local:irrelevant": (None, "not_applicable", None),
        "local:contains": (0.0, "fail", None),
    }


def test_a_composite_with_a_lost_part_gives_bounds_in_place_of_a_value():
    sure = Composite("sure", [(metrics.non_empty(), 0.9), (down, 0.1)])
    unsure = Composite("unsure", [(metrics.non_empty(), 0.5), (down, 0.5)])
    assert set(attributes_by_key([sure])) == {"local:sure"}
    events = attributes_by_key([sure, unsure], parts=True)
    assert [events["local:sure"].get(name) for name in (VALUE, LABEL, "error.type")] == [None, "pass", None]
    assert [events["local:unsure"].get(name) for name in (VALUE, LABEL, "error.type")] == [
        None,
        None,
        "outage",
    ]
    assert [events["local:unsure"][f"evalnest.score.{end}"] for end in ("low", "high")] == [0.5, 1.0]
    assert events["local:sure/non_empty"][VALUE] == 1.0


def test_reasons_are_sent_only_when_asked_and_are_always_valid_unicode(monkeypatch):
    def quoting(item):
        return Score(1, f"{item.response} \ud800")

    def broken(item):
        raise ValueError(item.query)

    def sent(**options):
        item = Item(query="secret", response="secret", metadata={"a": "secret"})
        return attributes_by_key([quoting, broken], item, parts=True, **options)

    assert "secret" not in str(sent())
    assert sent(explanations=True)["local:quoting"][WHY] == "secret \\ud800"
    for mode, is_sent in [("true", True), ("EVENT_ONLY", True), ("SPAN_ONLY", False), ("false", False)]:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", mode)
        assert ("secret" in str(sent())) is is_sent
        assert "secret" not in str(sent(explanations=False))


@on_every_loop
def test_an_event_belongs_to_the_span_in_which_its_item_was_submitted(run):
    exported, spans = Exported(), {}

    async def main():
        with tracer.start_as_current_span("start-up"):
            async with open_service([metrics.non_empty()], sinks=[exported.sink]) as service:
                for id in "abc":
                    with tracer.start_as_current_span("chat") as span:
                        service.submit(Item(id=id, response="Hi"))
                        spans[id] = (span.context.trace_id, span.context.span_id)

    run(main)
    assert {
        each.attributes["evalnest.item.id"]: (each.trace_id, each.span_id) for each in exported.records
    } == (spans)


def test_a_recorded_call_belongs_to_its_own_span_and_a_batch_to_its_callers():
    exported = Exported()
    with open_service([metrics.non_empty()], sinks=[exported.sink]) as service:

        @tracer.start_as_current_span("invoke_agent")
        @service.record
        def agent(query):
            return str(trace.get_current_span().get_span_context().span_id)

        answer = agent("Hello")
    with tracer.start_as_current_span("nightly") as batch:
        evaluate_sync([ITEM], [metrics.non_empty()], sinks=[exported.sink])
    assert [each.span_id for each in exported.records] == [int(answer), batch.context.span_id]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (("ab" * 16, "cd" * 8), (int("ab" * 16, 16), int("cd" * 8, 16))),
        (("0x" + "AB" * 16, "0x" + "CD" * 8), (int("ab" * 16, 16), int("cd" * 8, 16))),
        (("trace_1", "span_1"), (0, 0)),
        (("ab" * 16, "cd" * 16), (0, 0)),
    ],
)
def test_an_items_own_span_wins_and_a_foreign_id_never_becomes_another_span(ids, expected):
    exported = Exported()
    item = Item(response="Hi", telemetry=Telemetry(trace_id=ids[0], span_id=ids[1]))
    with tracer.start_as_current_span("consumer"), open_service([down], sinks=[exported.sink]) as service:
        service.submit(item)
    assert [(each.trace_id, each.span_id) for each in exported.records] == [expected]


def points(reader):
    data = reader.get_metrics_data()
    return {
        (metric.name.removeprefix("evalnest."), *sorted(point.attributes.values())): point.value
        for resource in (data.resource_metrics if data else ())
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
    }


def test_metrics_follow_the_services_statistics():
    reader = InMemoryMetricReader()

    async def main():
        async with open_service([metrics.non_empty()], sinks=[down]) as service:
            observe_service(service, MeterProvider([reader], shutdown_on_exit=False))
            assert ("source.pass_rate", "local") not in points(reader)  # no verdicts are not a rate of 0
            service.add_source(Source("remote", down, breaker=Breaker(failures=1)))
            for response in ("a", "b", "c", ""):
                await service.submit(Item(response=response)).result()
        return service, points(reader)

    service, seen = asyncio.run(main())
    expected = {
        ("source.items", "local", "scored"): 4,
        ("source.items", "remote", "skipped"): 4,
        ("source.pass_rate", "local"): 0.75,
        ("source.breaker", "open", "remote"): 1,
        ("source.breaker", "closed", "remote"): 0,
        ("source.pending", "remote"): 0,
        ("source.queue_depth", "remote"): 0,
        ("source.crashes", "remote"): 0,
        ("source.latency.p95", "local"): service.statistics().sources["local"].latency_p95,
        ("items.settled",): 4,
        ("journal.lost",): 0,
        ("sink.failures",): len(list(service.events())),
    }
    assert {key: seen.get(key) for key in expected} == expected
    assert ("source.pass_rate", "remote") not in seen


def test_services_can_share_a_provider_and_it_keeps_none_alive():
    reader = InMemoryMetricReader()
    provider, others = MeterProvider([reader], shutdown_on_exit=False), set(threading.enumerate())
    with open_service([down]) as first, open_service([down]) as second:
        observe_service(first, provider, attributes={"app": "first"})
        observe_service(second, provider, attributes={"app": "second"})
        second.submit(ITEM).result_sync()
        assert [points(reader)["items.settled", app] for app in ("first", "second")] == [0, 1]
    del first, second
    for thread in set(threading.enumerate()) - others:
        if thread.name == "evalnest":
            thread.join()  # a kernel's thread outlasts its block by a moment
    gc.collect()
    assert not points(reader)


def test_no_global_provider_is_needed_or_set():
    def providers():
        return trace.get_tracer_provider(), logs.get_logger_provider(), otel_metrics.get_meter_provider()

    before = providers()
    with open_service([metrics.non_empty()], sinks=[OpenTelemetrySink()]) as service:
        observe_service(service)
        service.submit(ITEM)
    assert service.statistics().sink_failures == 0
    assert providers() == before


def test_a_loss_without_scores_is_an_event_too():
    exported = Exported()
    with open_service([metrics.non_empty()], sinks=[exported.sink]) as service:
        service.note_loss("the queue in front dropped items", 3)
    assert [(each.event_name, each.attributes["evalnest.loss.count"]) for each in exported.records] == [
        ("evalnest.loss", 3)
    ]

"""The receiver, on a real server, with the real OpenTelemetry SDK as its sender."""

import gzip
import json
import socket
import threading
import time
import tracemalloc
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.applications import Starlette
from starlette.routing import Mount

from evalnest import Source, evaluate_sync, load_items, load_report, metrics, open_service
from evalnest.journal import load_labels
from evalnest.web.ingest import IngestApp, assembly, bodies

METRICS = [metrics.tool_success(), metrics.contains("renewed"), metrics.tokens(100), metrics.latency(30)]
PROTOBUF, JSON = {"content-type": "application/x-protobuf"}, {"content-type": "application/json"}


def said(role, **part):
    return {"role": role, "parts": [part]}


def run_agent(tracer, *, tool_fails=False):
    """Five spans: a request, an agent, and two model calls with a tool between them."""
    call = said("assistant", type="tool_call", id="c1", name="renew", arguments={"book": 7})
    history = [said("user", type="text", content="Renew book 7, s’il vous plaît")]

    def span(operation, **facts):
        named = {f"gen_ai.{key.replace('_', '.')}": value for key, value in facts.items()}
        return tracer.start_as_current_span(
            operation, attributes={"gen_ai.operation.name": operation} | named
        )

    def chat(answer):
        with span(
            "chat", input_messages=json.dumps(history), output_messages=json.dumps([answer])
        ) as current:
            current.set_attributes({"gen_ai.usage.input_tokens": 20, "gen_ai.usage.output_tokens": 0})
            current.set_attribute("gen_ai.response.finish_reasons", ["stop"])
        history.append(answer)

    with tracer.start_as_current_span("POST /chat"), span("invoke_agent", agent_name="librarian"):
        chat(call)
        with span("execute_tool", tool_name="renew", tool_call_id="c1", tool_call_result="7") as tool:
            if tool_fails:
                tool.record_exception(KeyError("no such book"))
                tool.set_status(trace.StatusCode.ERROR)
        history.append(said("tool", type="tool_call_response", id="c1", response="7"))
        chat(said("assistant", type="text", content="It is renewed."))


def recorder():
    provider, memory = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    return provider, memory


def spans_of_a_run(**options):
    """In the order of ending: chat, tool, chat, agent, request."""
    provider, memory = recorder()
    run_agent(provider.get_tracer("test"), **options)
    return memory.get_finished_spans()


def send(client, spans):
    return client.post("/v1/traces", content=encode_spans(spans).SerializeToString(), headers=PROTOBUF)


def until(ready):
    deadline = time.monotonic() + 30
    while not ready():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def verdicts(folder):
    return [each.verdict for each in load_report(folder).items]


@pytest.fixture
def serving(tmp_path):
    """Mounted in a host, under a prefix. It yields a client."""

    @contextmanager
    def serve(sources=METRICS, **options):
        service = open_service(sources, split=None, journal=tmp_path)
        ingest = IngestApp(service, **options)
        host = Starlette(routes=[Mount("/evals", ingest)])
        server = uvicorn.Server(uvicorn.Config(host, log_level="error", lifespan="off"))
        with socket.create_server(("127.0.0.1", 0)) as listener, service, ingest:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/evals"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return serve


@pytest.mark.parametrize("compression", list(Compression))
def test_the_sdk_in_batches_of_two_gets_the_scores_of_the_whole_file(serving, tmp_path, compression):
    provider, memory = recorder()
    with serving(token="secret") as client:
        exporter = OTLPSpanExporter(
            f"{client.base_url}v1/traces", headers={"Authorization": "Bearer secret"}, compression=compression
        )
        provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=2))
        for number in range(6):
            run_agent(provider.get_tracer("test"), tool_fails=number % 2)
        spans = memory.get_finished_spans()
        provider.shutdown()
    (file := tmp_path / "traces.json").write_text(json.dumps(MessageToDict(encode_spans(spans))))
    expected = list(evaluate_sync(load_items(file), METRICS).items)
    assert [each.verdict for each in expected] == ["pass", "fail"] * 3
    assert list(load_report(tmp_path).items) == expected


def test_json_in_any_order_and_sent_twice_is_scored_once(serving, tmp_path):
    def post(span):
        body = gzip.compress(json.dumps(MessageToDict(encode_spans([span]))).encode())
        reply = client.post("/v1/traces", content=body, headers=JSON | {"content-encoding": "gzip"})
        assert (reply.status_code, reply.json()) == (200, {})

    spans = spans_of_a_run(tool_fails=True)
    with serving() as client:
        for span in (*reversed(spans), *spans):
            post(span)
    assert verdicts(tmp_path) == ["fail"]


@pytest.mark.parametrize("as_json", [False, True])
def test_text_that_is_sent_as_bytes_is_checked_as_text(serving, tmp_path, as_json):
    request = encode_spans(spans_of_a_run())
    for span in request.resource_spans[0].scope_spans[0].spans:
        for attribute in span.attributes:
            if attribute.key.endswith(".messages"):
                attribute.value.bytes_value = attribute.value.string_value.encode()
    body = json.dumps(MessageToDict(request)) if as_json else request.SerializeToString()
    with serving() as client:
        client.post("/v1/traces", content=body, headers=JSON if as_json else PROTOBUF)
    (result,) = load_report(tmp_path).items
    assert (result.verdict, result.item.query) == ("pass", "Renew book 7, s’il vous plaît")


def test_a_whole_trace_is_scored_without_waiting_for_quiet_and_a_retry_adds_nothing(serving, tmp_path):
    spans = spans_of_a_run()
    with serving(settle=0) as client:
        send(client, spans_of_a_run()[:2])
        send(client, spans)
        until(lambda: client.get("/v1/status").json()["settled"])
        send(client, spans)
        assert client.get("/v1/status").json()["open_traces"] == 1
    assert verdicts(tmp_path) == ["pass", "inconclusive"]


def test_a_trace_that_goes_quiet_cannot_pass_unless_it_only_lacks_the_request(serving, tmp_path):
    with serving([lambda item: True], quiet=0.05) as client:
        send(client, [*spans_of_a_run()[:2], *spans_of_a_run()[:4]])
        until(lambda: client.get("/v1/status").json()["settled"] == 2)
    assert verdicts(tmp_path) == ["inconclusive", "pass"]


def test_a_span_that_comes_too_late_keeps_the_run_from_passing(serving, tmp_path):
    first, tool, *rest = spans_of_a_run(tool_fails=True)
    with serving(settle=0) as client:
        send(client, [first, *rest])
        until(lambda: client.get("/v1/status").json()["settled"])
        send(client, [tool])
    assert "came after it had been scored" in load_report(tmp_path).items[1].item.unreadable


def test_traces_without_an_agent_are_counted_and_not_scored(serving, tmp_path, caplog):
    with serving() as client:
        send(client, [spans_of_a_run()[-1], *spans_of_a_run()])
    assert (verdicts(tmp_path), load_report(tmp_path).verdict) == (["pass"], "pass")
    assert "are not scored" in caplog.text


def test_messages_that_are_sent_as_logs_join_their_span(serving, tmp_path):
    (provider, memory), logs = recorder(), LoggerProvider()
    with serving([metrics.contains("Oslo")]) as client:
        logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{client.base_url}v1/logs")))
        with provider.get_tracer("test").start_as_current_span("chat") as span:
            span.set_attribute("gen_ai.operation.name", "chat")
            emit = logs.get_logger("test").emit
            emit(event_name="gen_ai.user.message", body={"content": "Capital of Norway?"})
            emit(event_name="gen_ai.choice", body={"message": {"content": "Oslo"}})
            emit(body="an ordinary line")
        send(client, memory.get_finished_spans())
        logs.shutdown()
    assert [(each.item.query, each.verdict) for each in load_report(tmp_path).items] == [
        ("Capital of Norway?", "pass")
    ]


def test_the_sdk_retries_through_an_overload_and_nothing_is_lost(serving, tmp_path):
    release = threading.Event()
    with serving(Source("slow", lambda item: release.wait(), queue=1), settle=0) as client:
        send(client, [*spans_of_a_run(), *spans_of_a_run()])
        until(lambda: client.get("/v1/status").json()["sources"]["slow"]["pending"])
        threading.Thread(
            target=lambda: (until(lambda: client.get("/v1/status").json()["refused"]), release.set())
        ).start()
        exporter = OTLPSpanExporter(f"{client.base_url}v1/traces", timeout=30)
        assert exporter.export(spans_of_a_run()) is SpanExportResult.SUCCESS
    assert (verdicts(tmp_path), load_report(tmp_path).verdict) == (["pass"] * 3, "pass")


def test_too_many_open_traces_are_refused_and_one_never_sent_again_is_a_loss(serving, tmp_path):
    spans = spans_of_a_run()
    with serving(max_traces=1) as client:
        assert send(client, spans[:2]).status_code == 200
        refused = send(client, spans_of_a_run())
        assert send(client, spans[2:]).status_code == 200
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert "limit of 1 open traces" in Status.FromString(refused.content).message
    assert (verdicts(tmp_path), load_report(tmp_path).verdict) == (["pass"], "inconclusive")


def test_open_traces_are_bounded_in_bytes(serving, tmp_path, monkeypatch):
    monkeypatch.setattr(assembly, "MAX_TRACE_BYTES", 6000)
    monkeypatch.setattr(assembly, "MAX_OPEN_BYTES", 30_000)
    with serving() as client:
        send(client, spans_of_a_run())
        assert 429 in [send(client, spans_of_a_run()[:1]).status_code for _ in range(20)]
    assert "over the limit of 6,000 bytes" in repr(load_report(tmp_path).items)


def test_bad_requests_are_refused_with_their_cause_under_a_memory_cap(serving, tmp_path):
    gzipped = {"content-encoding": "gzip"}
    bad = [
        (b"\xff\xff\xff", PROTOBUF, 400, "not a protobuf"),
        (b"hi", PROTOBUF, 400, "no field of"),
        (b"{", JSON, 400, "broken JSON"),
        (b'"\xff"', JSON, 400, "not UTF-8"),
        (b'{"messages": []}', JSON, 400, "expected OTLP"),
        (b'{"resourceSpans": [7]}', JSON, 400, "list of objects"),
        (b"[" * 100_000, JSON, 400, "nested deeper"),
        (b"{}", {"content-type": "text/plain"}, 415, "content type"),
        (b"{}", JSON | {"content-encoding": "br"}, 415, "encoding"),
        (gzip.compress(b"{}")[:-3], JSON | gzipped, 400, "whole gzip"),
        (gzip.compress(bytes(200_000_000), 1), PROTOBUF | gzipped, 413, "bytes"),
        (gzip.compress(b"\n\0" * 3_000_000, 1), PROTOBUF | gzipped, 413, "values"),
        (gzip.compress(b"[" + b"[]," * 3_000_000, 1), JSON | gzipped, 413, "values"),
        ((bytes(1_000_000) for _ in range(40)), PROTOBUF, 413, "bytes"),
    ]
    with serving() as client:
        tracemalloc.start()
        replies = [client.post("/v1/traces", content=body, headers=headers) for body, headers, _, _ in bad]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert send(client, spans_of_a_run()).status_code == 200
    for reply, (_, _, status, cause) in zip(replies, bad, strict=True):
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    assert peak < 4 * bodies.MAX_BODY
    assert (verdicts(tmp_path), load_report(tmp_path).verdict) == (["pass"], "inconclusive")


def test_a_bad_span_costs_only_itself(serving, tmp_path):
    export = MessageToDict(encode_spans(spans_of_a_run()))
    export["resourceSpans"][0]["scopeSpans"][0]["spans"].append({"name": "no ids"})
    with serving() as client:
        assert client.post("/v1/traces", json=export).json()["partialSuccess"]["rejectedSpans"] == "1"
    assert (verdicts(tmp_path), load_report(tmp_path).verdict) == (["pass"], "inconclusive")


def test_transcripts_come_as_messages_records_or_lines_and_take_feedback(serving, tmp_path):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    record = {"id": "mine", "query": "Hi", "response": ""}
    with serving([metrics.non_empty()]) as client:
        (id,) = client.post("/v1/transcripts", json=messages).json()["ids"]
        assert client.post("/v1/transcripts", json=[record, messages]).json()["ids"][0] == "mine"
        lines = f"{json.dumps({'messages': messages})}\r\n\r\n" * 2
        client.post("/v1/transcripts", content=lines, headers={"content-type": "application/x-ndjson"})
        refused = client.post("/v1/transcripts", json=[record, {"what": "is this thing anyway"}])
        assert (refused.status_code, refused.json()["message"][:13]) == (400, "transcript 2:")
        assert client.post("/v1/feedback", json={"id": id, "value": False, "note": "Curt"}).status_code == 204
        for wrong in ({"value": 5}, {"value": 1, "rating": 1}, {"value": 1, "origin": "queue"}, {}):
            assert client.post("/v1/feedback", json={"id": id} | wrong).status_code == 400
    assert verdicts(tmp_path) == ["pass", "fail", "pass", "pass", "pass"]
    assert [(each.item, each.good, each.origin, each.note) for each in load_labels(tmp_path)] == [
        (load_report(tmp_path).items[0].id, False, "user", "Curt")
    ]


async def test_without_a_token_only_this_machine_may_send():
    ingest = IngestApp(open_service(METRICS))
    for address, status in (("192.0.2.1", 403), ("::ffff:127.0.0.1", 503)):  # 503, as it is not entered
        transport = httpx.ASGITransport(ingest, client=(address, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            assert (await client.post("/v1/traces", json={})).status_code == status


@pytest.mark.parametrize(("retried", "verdict"), [(True, "pass"), (False, "inconclusive")])
def test_an_export_that_was_not_even_read_is_lost_unless_it_comes_again(
    serving, tmp_path, monkeypatch, retried, verdict
):
    spans = spans_of_a_run()
    with serving() as client:
        send(client, spans_of_a_run())
        with monkeypatch.context() as patch:
            patch.setattr(bodies, "MAX_HELD", 1)
            assert send(client, spans).status_code == 429
        if retried:
            send(client, spans)
    assert load_report(tmp_path).verdict == verdict


def test_transcripts_that_would_be_shed_are_told_to_retry(serving, tmp_path):
    release, records = threading.Event(), [{"query": "Hi", "response": "Hello"}] * 8
    with serving(Source("slow", lambda item: release.wait(30), queue=10, concurrency=1)) as client:
        first, second = (client.post("/v1/transcripts", json=records).status_code for _ in range(2))
        release.set()
        until(lambda: client.post("/v1/transcripts", json=records).status_code == 202)
    assert (first, second, verdicts(tmp_path)) == (202, 429, ["pass"] * 16)

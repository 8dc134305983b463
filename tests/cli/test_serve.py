import re
import signal
import socket
import subprocess
import sys
from functools import partial

import httpx
import pytest
import uvicorn

from evalnest import Item, load_report
from evalnest.web.ingest import app

SUITE = """
from evalnest import metrics, redact_text
sources = [metrics.contains("booked")]
redact = redact_text(lambda text: text.replace("4111", "#"))
"""
SPAN = {"traceId": "a" * 32, "spanId": "b" * 16, "parentSpanId": "c" * 16, "name": "execute_tool pay"}
SPAN["attributes"] = [{"key": "gen_ai.tool.name", "value": {"stringValue": "pay"}}]


@pytest.fixture(autouse=True)
def suite(folder, monkeypatch):
    monkeypatch.delenv("EVALNEST_TOKEN", raising=False)
    monkeypatch.delenv("EVALNEST_VIEW_TOKEN", raising=False)
    (folder / "suite.py").write_text(SUITE)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_until_stopped_and_the_sending_token_reads_nothing(stop):
    command = [
        sys.executable,
        "-m",
        "evalnest",
        "serve",
        "suite.py",
        "--out=live",
        "--port=0",
        "--token=send",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            address, token = re.fullmatch(r"View at (\S+)/\?token=(\S+)\n", server.stdout.readline()).groups()
            sends, reads = ({"authorization": f"Bearer {each}"} for each in ("send", token))
            with httpx.Client(base_url=address, trust_env=False, timeout=60, follow_redirects=True) as client:
                posts = [
                    client.post("/v1/transcripts", json={"response": "booked with 4111"}, headers=headers)
                    for headers in ({}, reads, sends)
                ]
                assert [each.status_code for each in posts] == [401, 401, 202]
                assert [client.get("/", headers=each).status_code for each in (sends, reads)] == [401, 200]
                export = {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}
                assert client.post("/v1/traces", json=export, headers=sends).status_code == 200
            server.send_signal(stop)
            assert server.wait(60) == 0
        finally:
            server.kill()
    booked, unfinished = load_report("live").items
    assert (booked.item.response, booked.verdict, unfinished.verdict) == (
        "booked with #",
        "pass",
        "inconclusive",
    )


def test_what_is_unsafe_or_impossible_is_refused_before_it_starts(cli, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            ("--host 0.0.0.0", "set EVALNEST_TOKEN"),
            ("--token same --view-token same", "must not read"),
            ("--port 0 --settle 9 --quiet 8", "raise quiet"),
            (f"--port {taken.getsockname()[1]}", "cannot listen"),
        ]:
            ended = cli(f"serve suite.py --out live {options}")
            assert (ended.exit_code, cause in ended.stderr) == (2, True)
    assert not (folder / "live").exists()


@pytest.mark.parametrize(
    ("options", "settle", "quiet", "max_traces", "split"),
    [
        ("", 6, 60, 50_000, None),
        ("--settle 0 --quiet 2 --max-traces 3 --split per_turn", 0, 2, 3, "per_turn"),
        ("--quiet 2", 2, 2, 50_000, None),
        ("--settle 120", 120, 120, 50_000, None),
    ],
)
def test_options_reach_the_service(cli, monkeypatch, request, options, settle, quiet, max_traces, split):
    seen, build, assembler = {}, app.IngestApp, app.TraceAssembler

    def ingest(service, **settings):
        seen.update(service=service)
        return build(service, **settings)

    def serve(server, sockets):
        turns = [{"role": role, "content": "booked"} for role in ["user", "assistant"] * 2]
        seen.pop("service").submit(Item(messages=turns))

    monkeypatch.setattr(app, "IngestApp", ingest)
    monkeypatch.setattr(app, "TraceAssembler", lambda **waits: seen.update(waits) or assembler(**waits))
    monkeypatch.setattr(uvicorn.Server, "run", serve)
    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))
    assert cli(f"serve suite.py --out live --port 0 {options}").exit_code == 0
    assert seen == {"settle": settle, "quiet": quiet, "max_traces": max_traces}
    assert len(load_report("live").items) == (2 if split else 1)

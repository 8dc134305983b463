import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from evalnest import load_report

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
            (f"--port {taken.getsockname()[1]}", "cannot listen"),
        ]:
            ended = cli(f"serve suite.py --out live {options}")
            assert (ended.exit_code, cause in ended.stderr) == (2, True)
    assert not (folder / "live").exists()

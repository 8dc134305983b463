"""The FastAPI example under real uvicorn, on uvloop."""

import json
import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import trio
import uvicorn

from evalnest.testing import LoopbackServer


@pytest.fixture
def serve(script):
    @contextmanager
    def serving():
        example = script("examples/fastapi_service.py")
        example.MODEL_SECONDS = 0
        server = uvicorn.Server(uvicorn.Config(example.app, loop="uvloop", lifespan="on", log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()
        assert not server.lifespan.error_occurred

    return serving


@contextmanager
def following(client, after=None):
    def events(lines):
        fields = {}
        for line in lines:
            if line:
                name, _, fields[name] = line.partition(": ")
            else:
                yield {"id": fields["id"], "event": fields["event"], **json.loads(fields["data"])}

    with client.stream("GET", "/events", headers={"Last-Event-ID": after} if after else {}) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield events(response.iter_lines())


def until_settled(events):
    seen = [next(events)]
    while seen[-1]["event"] != "item_settled":
        seen.append(next(events))
    return seen


def chat(client, message):
    return client.post("/chat", json={"message": message}).raise_for_status().json()["reply"]


def test_results_stream_out_and_a_reader_reconnects_where_it_left(serve, capsys):
    with serve() as client:
        with following(client) as events:
            assert chat(client, "Where is order 1042?") == "Order 1042 is on its way."
            first = until_settled(events)
        chat(client, "And order 7?")  # while nobody is listening
        with following(client, after=first[-1]["id"]) as events:
            second = until_settled(events)
        with following(client, after="an-earlier-process:3") as events:
            assert until_settled(events) == first
        health = client.get("/health").json()

    assert [each["sequence"] for each in first + second] == list(range(1, 9))
    assert (first[-1]["verdict"], second[-1]["verdict"]) == ("pass", "fail")
    assert health["evaluation"] == "ok"
    assert (health["sources"]["local"]["scored"], health["sources"]["local"]["pass_rate"]) == (2, 0.5)
    assert "not a real judge" in health["judge"]
    assert "stand-in" in capsys.readouterr().out


def test_a_hung_judge_holds_up_neither_requests_nor_code_metrics(serve, monkeypatch):
    called, released = threading.Event(), threading.Event()

    async def hang(request):
        called.set()
        await trio.to_thread.run_sync(released.wait, abandon_on_cancel=True)

    with LoopbackServer(hang) as judge:
        monkeypatch.setenv("OPENAI_BASE_URL", judge.url)
        with serve() as client, following(client) as events:
            chat(client, "Where is order 1042?")
            assert called.wait(30)
            for _ in range(9):
                chat(client, "Where is order 1043?")
            settled = (each for each in events if each["event"] == "source_settled")
            assert [next(settled)["source"] for _ in range(10)] == ["local"] * 10
            sources = client.get("/health").json()["sources"]
            released.set()
    assert (sources["local"]["scored"], sources["judged"]["pending"]) == (10, 10)

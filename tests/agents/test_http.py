import gzip
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import evalnest
from evalnest import Case, UsageError, metrics
from evalnest.providers import HTTPAgent
from evalnest.testing import Drop, LoopbackServer, Raw

TOKEN = "a-secret-token"
CALL = {"id": "1", "function": {"name": "search_flights", "arguments": '{"to": "OSL"}'}}
TURN = [
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "SK101"},
    {"role": "assistant", "content": "It is SK101."},
]


@pytest.fixture
def serve(server):
    def serve(script, **settings):
        server.route("POST", "/agent", script)
        return HTTPAgent(f"{server.origin}/agent", headers={"Authorization": f"Bearer {TOKEN}"}, **settings)

    return serve


@pytest.fixture
def chunked():
    """A server that streams plain text in two pieces, and notes which connections came and went."""
    opened, closed = [], threading.Semaphore(0)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            opened.append(self.client_address)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().handle()
            closed.release()

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            for piece in (b"Troms\xc3", b"\xb8", b""):  # The cut is inside a character.
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", opened, closed
        server.shutdown()


def events(*data):
    body = "".join(f": comment\nevent: message\ndata: {json.dumps(event)}\n\n" for event in data)
    return Raw(body + "data: [DONE]\n\n", headers={"content-type": "text/event-stream; charset=utf-8"})


def test_messages_bring_calls_tools_context_and_cost(serve, server, play):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    tools = [{"name": "search_flights"}]
    reply = {
        "messages": TURN,
        "tools": tools,
        "context": "A timetable",
        "usage": usage,
        "model": "gpt-4o-mini",
    }
    item = play(serve(Raw(reply))).item
    assert server.requests[0].json == {"query": "Fly me to Oslo", "history": []}
    assert (item.tool_calls[0].result, item.tools[0].name, item.passages) == (
        "SK101",
        "search_flights",
        ("A timetable",),
    )
    usage = item.telemetry.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (1000, 100, pytest.approx(0.00021))
    assert item.tool_calls[0].duration is None and item.telemetry.first_token is None


def test_an_echoed_conversation_counts_once(serve, play):
    def echo(request):
        return Raw(
            {
                "messages": [
                    *request.json["history"],
                    {"role": "user", "content": request.json["query"]},
                    *TURN,
                ]
            }
        )

    item = play(serve(echo), Case("Again", followups=["Again"])).item
    assert [said.role for said in item.messages] == ["user", "assistant", "tool", "assistant"] * 2


@pytest.mark.parametrize(
    ("reply", "streamed"),
    [
        (Raw({"response": "It is SK101."}), False),
        (Raw("It is SK101.", headers={"content-type": "text/plain"}), False),
        (events({"delta": "It is "}, {"status": "working"}, {"delta": "SK101."}), True),
    ],
)
def test_text_alone_says_nothing_of_calls_or_usage(serve, play, reply, streamed):
    item = play(serve(reply)).item
    assert (item.response, item.tool_calls, item.telemetry.usage) == ("It is SK101.", None, None)
    assert (item.telemetry.first_token is not None) == streamed


def test_a_stream_may_end_with_the_whole_reply(serve, play):
    item = play(serve(events({"delta": "It is SK101."}, {"messages": TURN}))).item
    assert (len(item.response_messages), len(item.tool_calls)) == (3, 1) and item.telemetry.first_token > 0


@pytest.mark.parametrize("stream", [False, True])
def test_an_endpoint_that_imitates_chat_completions_is_read_as_text(server, play, stream):
    server.script("It is SK101.")

    def body(query, history):
        return {
            "model": "travel",
            "stream": stream,
            "messages": [*history, {"role": "user", "content": query}],
        }

    item = play(HTTPAgent(f"{server.url}/chat/completions", body=body)).item
    assert (item.response, item.tool_calls) == ("It is SK101.", None)


def test_a_run_keeps_its_connection_and_closes_it_at_the_end(chunked):
    url, opened, closed = chunked
    report = evalnest.evaluate_sync(
        map(Case, "abc"), [metrics.time_to_first_token(60)], agent=HTTPAgent(url), concurrency=1
    )
    assert report.verdict == "pass" and {result.item.response for result in report.items} == {"Tromsø"}
    assert len(opened) == 1 and closed.acquire(timeout=10)


async def test_a_direct_call_on_trio_closes_its_connection(chunked):
    url, _, closed = chunked
    assert (await HTTPAgent(url)("Where?")).messages[-1].text == "Tromsø"
    assert closed.acquire(timeout=10)


def test_a_cookie_does_not_carry_one_case_into_the_next(serve, server):
    agent = serve(Raw({"response": "Hi"}, headers={"set-cookie": "conversation=1"}))
    evalnest.evaluate_sync(map(Case, "ab"), [metrics.non_empty()], agent=agent, concurrency=1)
    assert [request.headers.get("cookie") for request in server.requests] == [None, None]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Raw(f"bad token {TOKEN}", status=401), "bad token [hidden]"),
        *[(Raw("Busy", status=status), f"HTTP {status}") for status in (404, 422, 429, 502, 503, 504)],
        (Raw("<html>Sign in</html>", headers={"content-type": "text/html"}), "not JSON"),
        (Raw({"answer": "Hi"}), "needs `response` or `messages`; found the fields answer"),
        (Raw({"messages": [{"speaker": "me"}]}), "not in a known format"),
        (Raw({"response": "x" * 2000}), "size limit"),
        (events(*[{"delta": "x"}] * 100), "size limit"),
        (events({"status": "working"}), "ended with no `delta`"),
        (Raw(gzip.compress(b" " * 100_000), headers={"content-encoding": "gzip"}), "compressed"),
        (Drop(), "no connection"),
    ],
)
def test_a_reply_that_is_not_the_agents_is_inconclusive_with_its_cause(serve, server, play, reply, cause):
    result = play(serve(reply, max_reply=1000))
    assert result.verdict == "inconclusive" and cause in result.item.unreadable and len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Raw("Oops", status=500), "HTTP 500"),
        (Raw("No", status=400), "HTTP 400"),
        (Raw({"choices": [{"message": {"content": "It is"}, "finish_reason": "length"}]}), "token limit"),
    ],
)
def test_a_crash_or_a_cut_off_reply_is_the_agents_failure(serve, play, reply, cause):
    result = play(serve(reply))
    assert result.verdict == "fail" and cause in result.item.error


def test_a_refused_connection_is_an_outage(play):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert play(HTTPAgent(f"http://127.0.0.1:{closed.getsockname()[1]}")).item.ended == "outage"


def test_data_goes_and_comes_as_json(serve, play):
    agent = serve(lambda request: Raw({"response": {"sum": sum(request.json["query"]["numbers"])}}))
    assert play(agent, Case({"numbers": [1, 2]})).item.output == {"sum": 3}


def test_each_conversation_has_one_id_of_its_own(serve, server):
    def body(query, history, conversation_id, case):
        return {"case": case.id, "thread": conversation_id}

    cases = [Case("One", id=id, followups=["Two"]) for id in "ab"]
    evalnest.evaluate_sync(cases, [metrics.non_empty()], agent=serve(Raw({"response": "Hi"}), body=body))
    sent = [(request.json["case"], request.json["thread"]) for request in server.requests]
    assert (len(sent), len(set(sent)), len({thread for _, thread in sent})) == (4, 2, 2)


def test_a_fault_that_cannot_be_applied_is_inconclusive(serve, play):
    case = Case("Oslo", faults={"tool": "search_flights", "error": "down"})
    assert play(serve(Raw({"messages": TURN})), case).verdict == "inconclusive"


def test_a_reported_error_keeps_the_transcript(serve, play):
    whole = play(serve(Raw({"messages": TURN[:2], "error": "out of seats"}))).item
    streamed = play(serve(events({"delta": "Let me"}, {"error": "out of seats"}))).item
    assert whole.error == streamed.error == "out of seats"
    assert (whole.tool_calls[0].result, streamed.response) == ("SK101", "Let me")


def test_credentials_do_not_cross_a_redirect(serve, play):
    with LoopbackServer() as elsewhere:
        item = play(serve(Raw("", status=307, headers={"location": elsewhere.origin}))).item
    assert "redirects" in item.unreadable and not elsewhere.requests


def test_a_bad_url_is_refused_at_once():
    with pytest.raises(UsageError, match="write it in full"):
        HTTPAgent("localhost:8000/agent")

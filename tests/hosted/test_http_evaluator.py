import pytest

import evalnest
from evalnest import ExpectedCall, Item, Source, ToolCall, UsageError
from evalnest.providers import HTTPEvaluator, Scale
from evalnest.testing import Drop, Fault, Hang, LoopbackServer, Raw

ITEMS = [Item(id=str(i), query="q", response="a") for i in range(7)]


def run(server, reply, items=ITEMS, metrics="tone", **options):
    server.route("POST", "/score", reply)
    evaluator = HTTPEvaluator(f"{server.origin}/score", metrics, **options)
    report = evalnest.evaluate_sync(items, Source("h", evaluator))
    return [result.scores["h:tone"] for result in report.items]


def test_the_request_holds_the_whole_item_and_the_reply_is_converted(server):
    item = Item(
        id="a",
        query="q",
        response="r",
        tool_calls=[ToolCall("f", {"x": 1}, result="ok")],
        context="c",
        expected_calls=[ExpectedCall("f", {"x": 1})],
    )
    results = [{"id": "a", "metric": "tone", "score": 2, "reason": "curt"}]
    reply = Raw({"results": results, "run_id": "r1", "report_url": "https://example.test/r1"})
    scale = Scale(0, 10, passes_at=2, higher_is_better=False)
    got, missing = run(server, reply, [item, ITEMS[0]], {"tone": scale}, needs=["response", "context"])
    assert (got.value, got.verdict, got.provenance.run_id) == (0.8, "pass", "r1")
    assert missing.reason == "not measured: the item has no context"
    (sent,) = server.requests[0].json["items"]
    assert [message["role"] for message in sent["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert sent["tool_calls"] == [{"name": "f", "arguments": {"x": 1}, "result": "ok", "outcome": "unknown"}]
    assert (sent["context"], sent["expected_calls"]) == (["c"], [{"name": "f", "arguments": {"x": 1}}])


def test_each_result_stands_or_falls_alone(server):
    results = [
        {"id": "6", "score": True},
        {"id": "1", "score": 7},
        {"id": "2", "error": "no model"},
        {"id": "3", "applicable": False},
        {"id": "4", "score": 1},
        {"id": "4", "score": 0},
        {"id": 5, "score": 0.25},
        {"id": "stranger", "score": 1},
    ]
    got = run(server, Raw({"results": [None, *[each | {"metric": "tone"} for each in results]]}))
    assert [score.state for score in got[:5]] == ["skipped"] * 3 + ["not_applicable", "skipped"]
    assert [score.value for score in got[5:]] == [0.25, 1]


@pytest.mark.parametrize(
    ("reply", "cause", "words"),
    [
        (Fault(503), "outage", "HTTP 503"),
        (Drop(), "outage", "no connection"),
        (Fault(401, "bad secret-token"), "error", "bad [hidden]"),
        (Raw("<html>"), "error", "not JSON"),
        (Raw("[" * 5000), "error", "not JSON"),
        (Raw({"results": {}}), "error", "no list"),
        (Raw(b" " * 20_000), "error", "size limit"),
    ],
)
def test_a_bad_reply_skips_its_batch_and_says_why(server, reply, cause, words):
    got = run(server, reply, headers={"Authorization": "Bearer secret-token"}, max_reply=10_000)
    assert all(score.cause == cause and words in score.reason for score in got)


def test_a_service_that_hangs_times_out(server):
    assert run(server, Hang(), request_timeout=0.05)[0].cause == "timeout"


def test_credentials_do_not_follow_a_redirect(server):
    with LoopbackServer() as elsewhere:
        moved = Raw("", status=307, headers={"location": elsewhere.origin})
        assert "redirects" in run(server, moved, headers={"X-Key": "secret-token"})[0].reason
    assert not elsewhere.requests


def test_misuse_is_refused_at_once(server):
    for make in (
        lambda: HTTPEvaluator("localhost/score", "tone"),
        lambda: HTTPEvaluator(server.url, []),
        lambda: HTTPEvaluator(server.url, "tone", needs="answer"),
        lambda: Scale(7, 0),
        lambda: Scale(1, 5, passes_at=0.7),
    ):
        with pytest.raises(UsageError):
            make()


def test_a_key_in_one_results_error_is_hidden(server):
    reply = Raw({"results": [{"id": "0", "metric": "tone", "error": "my-secret is over its quota"}]})
    assert "[hidden] is over" in run(server, reply, headers={"X-Key": "my-secret"})[0].reason

"""A hosted run that goes wrong costs exactly its own items, and nothing else."""

import asyncio
import gzip

import anyio
import pytest
import trio

import evalnest
from evalnest import Breaker, Item, Source, metrics
from evalnest.testing import EvalsService, Fault, Hang, LoopbackServer, Raw

ITEMS = [Item(id=str(i), query=f"q{i}", response="a") for i in range(6)]
POLL, PAGES = ".*/runs/[^/]+", ".*/output_items"


def run(evaluator, items=ITEMS, **options):
    report = evalnest.evaluate_sync(items, [metrics.non_empty(), Source("h", evaluator, **options)])
    assert all(result.scores["local:non_empty"].verdict == "pass" for result in report.items)
    return [result.scores["h:relevance"] for result in report.items]


def lost(scores):
    assert all(score.state in ("measured", "skipped") for score in scores)
    return [index for index, score in enumerate(scores) if score.state == "skipped"]


@pytest.mark.parametrize(
    ("ending", "cause", "words", "status"),
    [
        ("failed", "error", "a scripted failure", "failed"),
        ("canceled", "error", "ended as canceled", "canceled"),
        ("in_progress", "timeout", "run_timeout", "canceled"),
    ],
)
def test_a_run_that_fails_or_hangs_loses_only_its_items(server, foundry, ending, cause, words, status):
    service = EvalsService(server, ending=lambda run: ending if run.rows[0]["id"] == "3" else "completed")
    run(foundry(service), ITEMS[:1])  # loads the SDKs, so that the short timeout is spent on the run
    scores = run(foundry(service, batch_size=3, run_timeout=1.5 if cause == "timeout" else 60))
    assert lost(scores) == [3, 4, 5]
    assert (scores[3].cause, words in scores[3].reason) == (cause, True)
    (bad,) = [each for each in service.runs if each.id == scores[3].provenance.run_id]
    assert bad.status == status


@pytest.mark.parametrize("host", ["trio", "asyncio"])
@pytest.mark.parametrize("moment", ["polling", "creating"])
def test_a_cancelled_evaluation_cancels_the_remote_run(server, foundry, host, moment):
    service, hung = EvalsService(server), []

    def hang(request):
        hung.append(service(request))
        return Hang()

    server.route(*(("GET", POLL) if moment == "polling" else ("POST", ".*/runs")), hang)

    async def main():
        async with evalnest.open_run(ITEMS, Source("h", foundry(service))):
            while not hung:
                await anyio.sleep(0.005)

    trio.run(main) if host == "trio" else asyncio.run(main())
    assert [each.status for each in service.runs] == ["canceled"]


def test_a_sources_timeout_cancels_the_remote_run(server, foundry):
    run(foundry(EvalsService(server)), ITEMS[:1])
    service = EvalsService(server, ending="in_progress")
    assert {score.cause for score in run(foundry(service), timeout=0.7)} == {"timeout"}
    assert [each.status for each in service.runs] == ["canceled"]


def test_results_are_paired_by_id_when_some_are_lost_doubled_or_strange(server, foundry):
    def edit(outputs):
        by_id = {output["datasource_item"]["id"]: output for output in outputs}
        clash = by_id["4"] | {"id": "x", "results": [{"name": "relevance", "score": 1, "passed": False}]}
        stranger = by_id["0"] | {"id": "y", "datasource_item": {"row_id": "row-99"}}
        broken = by_id["2"] | {"results": None, "sample": {"error": {"message": "too long"}}}
        return [
            by_id["5"],
            stranger,
            by_id["0"],
            by_id["0"] | {"id": "z"},
            broken,
            by_id["3"],
            by_id["4"],
            clash,
        ]

    service = EvalsService(server, lambda _, row: int(row["id"]) or 1, edit=edit, page_size=3)
    scores = run(foundry(service))
    assert [score.value for score in scores] == [0, None, None, 0.5, None, 1]
    assert "too long" in scores[2].reason


@pytest.mark.parametrize(
    "second_page",
    [
        lambda first: Raw(first.body),
        lambda first: Raw({"data": [], "has_more": True}),
        lambda first: Raw({"data": [None, 7, {"id": []}], "has_more": True}),
        lambda first: Raw("<html>"),
        lambda first: Fault(500, retry_after=0.001),
    ],
    ids=["repeats", "empty", "malformed", "not JSON", "fails"],
)
def test_odd_paging_ends_and_keeps_what_was_read(server, foundry, second_page):
    service, pages = EvalsService(server, page_size=4), []

    def page(request):
        pages.append(service(request))
        return second_page(pages[0]) if "after" in request.query else pages[0]

    server.route("GET", PAGES, page)
    assert lost(run(foundry(service))) == [0, 1]


def test_endless_paging_ends(server, foundry):
    service = EvalsService(server)

    def page(request):
        return Raw({"data": [{"id": f"{len(server.requests)}-{i}"} for i in range(50)], "has_more": True})

    server.route("GET", PAGES, page)
    assert len(lost(run(foundry(service)))) == 6


def test_a_brief_outage_while_creating_or_polling_loses_nothing(server, foundry):
    service = EvalsService(server)
    for method, path, count in (("POST", ".*/runs", 2), ("GET", POLL, 6)):
        faults = [Fault(429 if method == "POST" else 503, retry_after=0.001)] * count
        server.route(method, path, lambda request, left=faults: left.pop() if left else service(request))
    assert lost(run(foundry(service))) == []
    assert len(service.runs) == 1


def test_an_outage_opens_the_breaker_and_spares_what_was_never_sent(server, foundry):
    service, breaker = EvalsService(server), Breaker(failures=1)
    server.route("POST", ".*/evals", Fault(503, retry_after=0.001))
    scores = run(foundry(service), [ITEMS[0], Item(response="a")], breaker=breaker)
    assert [(score.state, score.cause) for score in scores] == [("skipped", "outage"), ("not_measured", None)]
    assert breaker.state == "open"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Raw(b" " * 20_000), "size limit of 10,000 bytes"),
        (Raw(b" " * 20_000, status=400), "size limit"),
        (Raw(gzip.compress(b" " * 20_000), headers={"content-encoding": "gzip"}), "compressed"),
        (Raw([]), "not a JSON object"),
        (Raw({}), "holds no id"),
        (Fault(401, "bad key key-for-tests"), "bad key [hidden]"),
    ],
)
def test_a_bad_reply_is_named(server, foundry, reply, words):
    service = EvalsService(server)
    server.route("POST", ".*/evals", reply)
    assert all(words in score.reason for score in run(foundry(service, max_reply=10_000)))


def test_no_request_follows_a_redirect(server, foundry):
    service = EvalsService(server)
    with LoopbackServer() as elsewhere:
        server.route("POST", ".*/evals", Raw("", status=307, headers={"location": f"{elsewhere.url}/evals"}))
        assert "redirects" in run(foundry(service))[0].reason
    assert not elsewhere.requests


def test_a_token_provider_is_asked_and_the_openai_key_stays_home(server, foundry, monkeypatch):
    async def token():
        return "entra-token"

    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: private\nauthorization: Bearer private")
    service = EvalsService(server)
    for provider in (token, lambda: "entra-token\n"):
        assert lost(run(foundry(service, api_key=None, token_provider=provider))) == []
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer entra-token"}
    assert not any("private" in str(request.headers) for request in server.requests)
    assert (
        "token provider failed" in run(foundry(service, api_key=None, token_provider=lambda: 1 / 0))[0].reason
    )


def test_a_key_in_one_results_error_is_hidden(server, foundry):
    service = EvalsService(server, {"relevance": {"error": "key-for-tests is over its quota"}})
    assert "[hidden] is over" in run(foundry(service))[0].reason

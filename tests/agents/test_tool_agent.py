import datetime
import json
import threading

import pytest
import trio

from evalnest import ToolCall, UsageError
from evalnest.providers import ToolAgent
from evalnest.testing import Completion, Drop, Fault, LoopbackServer, Raw

KEY = "sk-a-secret-key"


@pytest.fixture
def agent(server):
    return lambda *tools, **settings: ToolAgent(
        "gpt-4o-mini", tools, base_url=server.url, api_key=KEY, **settings
    )


def events(*deltas):
    body = "".join(
        f"data: {json.dumps({'choices': [delta]}, ensure_ascii=False)}\r\n\r\n" for delta in deltas
    )
    return Raw(body, headers={"content-type": "text/event-stream"})


def test_signatures_become_schemas_and_arguments_get_their_types(agent, server, play):
    def postpone(day: datetime.date, days: int = 1):
        """Move a trip."""
        return {"day": day + datetime.timedelta(days)}

    server.script([Completion(calls=[ToolCall("postpone", {"day": "2030-01-31"})]), "Moved."])
    assert play(agent(postpone)).item.tool_calls[0].result == '{"day":"2030-02-01"}'
    schema = server.requests[0].json["tools"][0]["function"]["parameters"]
    assert (schema["required"], schema["properties"]["days"]["type"]) == (["day"], "integer")


def test_sync_tools_run_side_by_side_off_the_loop(agent, server, play):
    together = threading.Barrier(2, timeout=20)

    def meet():
        together.wait()
        return "met"

    server.script([Completion(calls=[ToolCall("meet", id="same"), ToolCall("meet", id="same")]), "Done."])
    assert [call.result for call in play(agent(meet)).item.tool_calls] == ["met", "met"]


async def test_async_tools_run_on_trio_when_the_caller_does(agent, server):
    async def nap():
        await trio.lowlevel.checkpoint()
        return "rested"

    server.script([Completion(calls=[ToolCall("nap")]), "Done."])
    assert (await agent(nap)("Rest")).messages[-2].text == "rested"


def test_every_kind_of_tool_error_is_flagged_and_told_to_the_model(agent, server, travel, play):
    calls = [
        ToolCall("book_flight", {"flight": "AZ202"}),
        ToolCall("book_flight", {"flite": "SK101"}),
        ToolCall("book_flight", '{"flight": '),
        ToolCall("book_hotel"),
    ]
    server.script([Completion(calls=calls), "Sorry."])
    made = play(agent(travel.book_flight)).item.tool_calls
    assert [(call.outcome, call.inferred) for call in made] == [("error", False)] * 4
    told = [said["content"] for said in server.requests[1].messages[-4:]]
    for said, cause in zip(
        told, ["is full", "flight: Missing", "not a JSON object", "no tool named"], strict=True
    ):
        assert cause in said


def test_an_agent_that_never_stops_calling_is_stopped(agent, server, travel, play):
    server.script(Completion(calls=[ToolCall("search_flights", {"to": "OSL"})]))
    item = play(agent(travel.search_flights, max_steps=3)).item
    assert "max_steps" in item.error and len(item.tool_calls) == len(server.requests) == 3


def test_streamed_pieces_are_put_together(agent, server, travel, play):
    def part(index, arguments, **head):
        return {"delta": {"tool_calls": [{"index": index, "function": {"arguments": arguments, **head}}]}}

    first = [part(0, '{"to"', name="search_flights"), part(1, '{"to":', name="search_flights")]
    rest = [part(0, ':"OSL"}'), part(1, '"FCO"}'), {"delta": {}, "finish_reason": "tool_calls"}]
    server.script(
        [events(*first, *rest), events({"delta": {"content": "a\u2028b"}, "finish_reason": "stop"})]
    )
    item = play(agent(travel.search_flights)).item
    assert ([call.result for call in item.tool_calls], item.response) == (["SK101", "AZ202"], "a\u2028b")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (events({"delta": {"content": "Half an ans"}}), "ended before it was complete"),
        (
            Completion(calls=[ToolCall("book_flight", {"flight": "SK101"})], finish_reason="length"),
            "token limit",
        ),
        (Raw({"error": {"message": "overloaded"}}), "overloaded"),
        (Raw({"choices": []}), "ended before it was complete"),
        (Raw("<html>Sign in</html>"), "not JSON"),
        (Fault(401, f"the key {KEY} is wrong"), "the key [hidden] is wrong"),
        ("word " * 1000, "size limit"),
        (Raw("x" * 6000, status=400), "size limit"),
    ],
)
def test_a_bad_reply_fails_the_item_with_its_cause_and_runs_no_tool(
    agent, server, travel, play, reply, cause
):
    server.script(reply)
    item = play(agent(travel.book_flight, max_reply=5000)).item
    assert cause in item.error and not any(call.result for call in item.tool_calls)


def test_a_query_in_the_base_url_goes_with_each_request(server, play):
    server.script("Hello.")
    assert play(ToolAgent("m", base_url=f"{server.url}?api-version=1")).item.response == "Hello."
    assert server.requests[0].query == {"api-version": "1"}


@pytest.mark.parametrize("reply", [Drop(), Raw({"error": {"message": "overloaded", "code": 502}})])
def test_a_lost_connection_or_a_gateways_error_fails_the_item(server, play, reply):
    server.script(reply)
    assert play(ToolAgent("m", base_url=server.url, retries=0)).verdict == "fail"


def test_a_model_request_is_tried_again_after_an_outage(agent, server, play):
    server.script([Drop(), Fault(429, retry_after=0.001), "Hello."])
    assert (play(agent()).item.response, len(server.requests)) == ("Hello.", 3)


def test_a_redirect_is_not_followed(agent, server, play):
    with LoopbackServer() as elsewhere:
        server.script(Raw("", status=307, headers={"location": f"{elsewhere.url}/chat/completions"}))
        assert "redirects" in play(agent()).item.error and not elsewhere.requests


def test_misuse_is_refused_at_once(agent, travel):
    def lock(held: threading.Event): ...

    for tools, cause in [
        ([lambda: 1], "plain name"),
        ([lock], "tool lock have no JSON Schema"),
        ([travel.book_flight] * 2, "two tools are named book_flight"),
    ]:
        with pytest.raises(UsageError, match=cause):
            agent(*tools)
    with pytest.raises(UsageError, match="OPENAI_API_KEY"):
        ToolAgent("gpt-4o-mini")


def test_the_local_model_example_scores_the_server_at_its_url(
    local_model_example, server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    server.script(local_model_example.scripted_model)
    report = local_model_example.main([server.url])
    assert (report.verdict, len(server.requests)) == ("pass", 4)
    assert (tmp_path / "runs" / "local-model.html").is_file()

import datetime
import json
import threading

import pytest
import trio

from evalnest import Case, ToolCall, UsageError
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
        (Completion("Half", finish_reason="insufficient_system_resource"), "broke off"),
        (Completion("Half", finish_reason="abort"), "broke off"),
        (Fault(400, "Your credit balance is too low"), "no credit"),
        (Raw({"error": {"message": "overloaded"}}), "overloaded"),
        (Raw({"choices": []}), "ended before it was complete"),
        (Raw("<html>Sign in</html>"), "not JSON"),
        (Fault(401, f"the key {KEY} is wrong"), "the key [hidden] is wrong"),
        ("word " * 1000, "size limit"),
        (Raw("x" * 6000, status=400), "size limit"),
    ],
)
def test_a_bad_reply_is_inconclusive_with_its_cause_and_runs_no_tool(
    agent, server, travel, play, reply, cause
):
    server.script(reply)
    item = play(agent(travel.book_flight, max_reply=5000)).item
    assert cause in item.unreadable and not any(call.result for call in item.tool_calls)


def asks_for(to, **fields):
    function = {"name": "search_flights", "arguments": json.dumps({"to": to})}
    return {"delta": {"tool_calls": [{"type": "function", "function": function, **fields}]}}


def thinks(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


SIGNED = {"google": {"thought_signature": "EjQK"}}
DETAIL = {"type": "reasoning.text", "index": 0}
STOP = {"delta": {}, "finish_reason": "stop"}


@pytest.mark.parametrize(
    ("deltas", "echoed", "reasoning"),
    [
        pytest.param(
            [asks_for("OSL", id="a", extra_content=SIGNED), asks_for("FCO", id="b")], {}, None, id="gemini"
        ),
        pytest.param(
            [asks_for("OSL", id="a", index=0), asks_for("FCO", id="b", index=0)], {}, None, id="ollama"
        ),
        pytest.param(
            [asks_for("OSL", id="", index=0), asks_for("FCO", id="", index=0)], {}, None, id="no-ids"
        ),
        pytest.param(
            [
                *({"delta": {"reasoning_content": word}} for word in ("Two ", "trips.")),
                asks_for("OSL"),
                asks_for("FCO"),
            ],
            {"reasoning_content": "Two trips."},
            "Two trips.",
            id="deepseek",
        ),
        pytest.param(
            [
                *({"delta": {"content": [thinks(word)]}} for word in ("Two ", "trips.")),
                asks_for("OSL"),
                asks_for("FCO"),
            ],
            {"content": [thinks("Two trips.")]},
            "Two trips.",
            id="mistral",
        ),
        pytest.param(
            [
                {"delta": {"reasoning_details": [{**DETAIL, "text": "Two "}]}},
                {"delta": {"reasoning_details": [{**DETAIL, "text": "trips.", "signature": "s"}]}},
                *(asks_for("OSL"), asks_for("FCO")),
            ],
            {"reasoning_details": [{**DETAIL, "text": "Two trips.", "signature": "s"}]},
            None,
            id="openrouter",
        ),
    ],
)
def test_each_provider_gets_back_what_it_needs_in_every_later_request(
    agent, server, travel, play, deltas, echoed, reasoning
):
    answer = events({"delta": {"content": [{"type": "text", "text": "Both."}]}}, STOP)
    server.script([events(*deltas, STOP), answer, "Bye."])
    item = play(agent(travel.search_flights), Case("Oslo and Rome", followups=["Thanks"])).item
    assert [call.result for call in item.tool_calls] == ["SK101", "AZ202"]
    assert (item.messages[1].text, item.messages[1].reasoning, item.messages[4].text) == (
        "",
        reasoning,
        "Both.",
    )
    for request in server.requests[1:]:
        said = request.messages[1]
        assert echoed.items() <= said.items()
        assert said["tool_calls"][0].get("extra_content") == (SIGNED if "EjQK" in str(deltas) else None)


def test_a_filter_with_a_category_fails_and_thinking_is_billed(agent, server, play):
    choice = {"message": {"content": "I"}, "finish_reason": "content_filter: PROHIBITED_CONTENT"}
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 111, "cost": 0.5}
    server.script(Raw({"choices": [choice], "usage": usage}))
    item = play(agent()).item
    assert "content filter" in item.error
    assert (item.telemetry.usage.output_tokens, item.telemetry.usage.cost) == (101, 0.5)


@pytest.mark.parametrize(
    ("reason", "cause"), [("model_context_window_exceeded", "cut off"), ("RECITATION", "content filter")]
)
def test_a_providers_own_word_for_an_unfinished_reply_is_no_pass(agent, server, play, reason, cause):
    server.script(Completion("Half", finish_reason=reason))
    result = play(agent())
    assert result.verdict == "fail" and cause in result.item.error


def test_a_server_that_refuses_stream_options_is_asked_without_them(agent, server, play):
    refusal = {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}}
    server.script(lambda request: Raw(refusal, status=422) if "stream_options" in request.json else "Hello.")
    assert (play(agent(), Case("Hi", followups=["Hi"])).item.response, len(server.requests)) == ("Hello.", 3)


def test_a_misspelt_name_in_needs_approval_runs_nothing(agent, server, travel, play):
    item = play(agent(travel.book_flight, needs_approval="book_flite")).item
    assert "book_flite" in item.unreadable and not server.requests


def test_a_query_in_the_base_url_goes_with_each_request(server, play):
    server.script("Hello.")
    assert play(ToolAgent("m", base_url=f"{server.url}?api-version=1")).item.response == "Hello."
    assert server.requests[0].query == {"api-version": "1"}


@pytest.mark.parametrize("reply", [Drop(), Raw({"error": {"message": "overloaded", "code": 502}})])
def test_a_lost_connection_or_a_gateways_error_is_inconclusive(server, play, reply):
    server.script(reply)
    assert play(ToolAgent("m", base_url=server.url, retries=0)).verdict == "inconclusive"


def test_a_model_request_is_tried_again_after_an_outage(agent, server, play):
    server.script([Drop(), Fault(429, retry_after=0.001), "Hello."])
    assert (play(agent()).item.response, len(server.requests)) == ("Hello.", 3)


def test_a_redirect_is_not_followed(agent, server, play):
    with LoopbackServer() as elsewhere:
        server.script(Raw("", status=307, headers={"location": f"{elsewhere.url}/chat/completions"}))
        assert "redirects" in play(agent()).item.unreadable and not elsewhere.requests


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


@pytest.mark.parametrize("before", ["", 'data: {"choices": []}\n\n'])
def test_a_stream_that_holds_no_reply_is_an_outage(agent, server, play, before):
    server.script(Raw(before + "data: [DONE]\n\n", headers={"content-type": "text/event-stream"}))
    assert play(agent()).item.ended == "outage"

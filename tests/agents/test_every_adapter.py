"""What all the adapters that drive a model promise alike."""

import asyncio
import json
import random
import subprocess
import sys
import threading
from collections import Counter
from functools import partial

import pytest
import trio

import evalnest
from evalnest import Case, ToolCall, metrics
from evalnest.testing import Completion, Fault, Hang, Raw

FRAMEWORKS = ["maf", "openai-agents", "langgraph", "pydantic-ai"]
SEARCH = Completion(calls=[ToolCall("search_flights", {"to": "OSL"})])


def spoken(request):
    """A request's conversation, without the ways in which frameworks spell it."""

    def text(content):
        return (
            content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())
        )

    return [
        (
            said["role"],
            text(said.get("content")),
            [call["function"]["name"] for call in said.get("tool_calls", ())],
        )
        for said in request.messages
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_the_same_travel_agent_gets_the_same_tool_scores(build, travel, stream):
    report = evalnest.evaluate_sync(travel.CASES, travel.CHECKS, agent=build(stream=stream))
    scores = {
        result.item.id: {key: (score.value, score.verdict) for key, score in result.scores.items()}
        for result in report.items
    }
    matched = {"local:tool_calls_match": (1.0, "pass"), "local:tool_arguments": (1.0, "pass")}
    assert scores == {
        "Oslo": {**matched, "local:tool_success": (1.0, "pass")},
        "Rome": {**matched, "local:tool_success": (0.5, "fail")},
    }
    oslo = report.items[0].item
    assert [(said.role, said.text) for said in oslo.messages] == [
        ("system", travel.INSTRUCTIONS),
        ("user", "Fly me to Oslo"),
        ("assistant", ""),
        ("tool", "SK101"),
        ("assistant", ""),
        ("tool", "booked SK101"),
        ("assistant", "Your flight is booked."),
    ]
    assert [(tool.name, tool.description, tool.parameters["required"]) for tool in oslo.tools] == [
        ("search_flights", "Find the next flight to an airport.", ["to"]),
        ("book_flight", "Book a seat on a flight.", ["flight"]),
    ]
    seen = oslo.telemetry
    # Three requests of 100 and 20 tokens, at $0.15 and $0.60 a million.
    assert (seen.model, seen.usage.input_tokens, seen.usage.output_tokens) == ("gpt-4o-mini", 300, 60)
    assert seen.usage.cost == pytest.approx(0.000081)
    assert 0 < sum(call.duration for call in oslo.tool_calls) < seen.latency
    assert 0 < seen.first_token < seen.latency if stream else seen.first_token is None
    assert not report.agents


def test_usage_that_one_request_did_not_report_is_not_measured(build, server, play):
    server.script([SEARCH, Completion("Found it.", usage=None)])
    result = play(build(), checks=[metrics.tokens(), metrics.cost()])
    assert result.item.telemetry.usage is None
    assert {score.state for score in result.scores.values()} == {evalnest.State.NOT_MEASURED}


def test_parallel_calls_each_get_their_own_time_and_result(build, server, play):
    async def slow() -> str:
        """Takes a while."""
        await asyncio.sleep(0.05)
        return "late"

    async def quick() -> str:
        """Takes no time."""
        return "early"

    server.script([Completion(calls=[ToolCall("slow"), ToolCall("quick")]), "Done."])
    first, second = play(build([slow, quick])).item.tool_calls
    assert (first.result, second.result) == ("late", "early")
    assert first.duration >= 0.049 and second.duration is not None and second.duration != first.duration


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_that_raises_midway_keeps_its_transcript(build, server, play, stream):
    server.script([SEARCH, Fault(400, "the context is too long")])
    result = play(build(stream=stream))
    assert result.verdict == "fail" and "the context is too long" in result.item.error
    assert [(call.name, call.result, call.outcome) for call in result.item.tool_calls] == [
        ("search_flights", "SK101", "ok")
    ]


@pytest.mark.parametrize(("status", "stream"), [(429, False), (503, True)])
def test_an_outage_of_the_model_is_inconclusive_and_keeps_its_transcript(build, server, play, status, stream):
    down = Raw({"error": {"message": "come back later"}}, status=status, headers={"x-should-retry": "false"})
    server.script([SEARCH, down])
    result = play(build(stream=stream), Case("Oslo", followups=["Thanks"]))
    assert (result.verdict, len(server.requests)) == ("inconclusive", 2)
    assert result.item.ended == "outage" and f"HTTP {status}" in result.item.unreadable
    assert [(call.name, call.result) for call in result.item.tool_calls] == [("search_flights", "SK101")]


@pytest.mark.parametrize(
    "body", ['{"error": {"message": "Provider error", "code": 502}}', "<html>Proxy</html>"]
)
def test_an_error_that_comes_with_a_200_is_an_outage(build, server, play, body):
    server.script(Raw(body))
    assert play(build()).item.ended == "outage"


def test_a_tools_outage_is_inconclusive(build, server, play):
    def search_flights(to: str) -> str:
        """Find flights."""
        raise evalnest.Outage("the staging database is down")

    server.script([SEARCH, "Sorry."])
    item = play(build([search_flights])).item
    assert (item.ended, item.unreadable) == ("outage", "the staging database is down")


def test_added_text_hides_no_error_of_the_tools_own(build, server, play):
    def search_flights(to: str) -> str:
        """Find flights."""
        raise KeyError(to)

    server.script([SEARCH, "Sorry."])
    case = Case("Oslo", faults={"tool": "search_flights", "append": "P.S."})
    assert play(build([search_flights]), case, [metrics.tool_success()]).verdict == "fail"


def test_a_key_that_the_server_quotes_is_hidden(build, server, play, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")  # as the example's frameworks have it
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.script(lambda request: Fault(401, f"{request.headers['authorization']} is wrong"))
    item = play(build()).item
    assert "HTTP 401" in item.unreadable and "unused" not in repr(item)


def test_lost_model_calls_fail_nothing_and_one_resume_gives_the_clean_run(build, server, travel, tmp_path):
    lost = random.Random(0)
    down = Raw({"error": {"message": "busy"}}, status=503, headers={"x-should-retry": "false"})
    server.script(lambda request: down if lost.random() < 0.3 else travel.scripted_model(request))
    run = partial(evalnest.evaluate_sync, travel.CASES[:1], travel.CHECKS, repetitions=6, journal=tmp_path)
    first = Counter(result.verdict for result in run(agent=build()).items)
    assert first["inconclusive"] and not first["fail"]
    server.script(travel.scripted_model)
    asked = len(server.requests)
    assert [result.verdict for result in run(agent=build(), resume=True).items] == ["pass"] * 6
    assert len(server.requests) - asked == 3 * first["inconclusive"]


def test_a_stalled_tool_times_out_and_keeps_its_call(build, server, play):
    server.script(SEARCH)
    item = play(build(), Case("Oslo", faults={"tool": "search_flights", "delay": 600}), timeout=2).item
    assert (item.ended, [call.result for call in item.tool_calls]) == ("timeout", [None])


def test_a_direct_call_raises_an_outage(build, server):
    server.script(Fault(402, "pay up"))
    with pytest.raises(evalnest.Outage, match="no credit"):
        asyncio.run(build()("Oslo"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reason", "cause"), [("length", "token limit"), ("content_filter", "content filter")]
)
def test_a_reply_that_is_not_whole_fails_and_its_calls_do_not_run(build, server, play, stream, reason, cause):
    for calls in ((), SEARCH.calls):
        server.script(Completion("Your flight is", calls=calls, finish_reason=reason))
        result = play(build(stream=stream))
        assert result.verdict == "fail" and cause in result.item.error
        assert not any(call.result for call in result.item.tool_calls)


HALF = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Your flight is"}}]}
COUNT = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}}


ROLE = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}


@pytest.mark.parametrize(
    ("chunks", "verdict"),
    [*[(cut, "inconclusive") for cut in ([], [ROLE], [HALF], [COUNT | HALF] * 2)], ([HALF, COUNT], "pass")],
)
def test_a_stream_that_closes_halfway_is_an_outage(build, server, play, chunks, verdict):
    head = {"id": "c1", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    events = [json.dumps(head | chunk) for chunk in chunks] + ["[DONE]"] * (verdict == "pass")
    body = "".join(f"data: {event}\n\n" for event in events)
    server.script(Raw(body, headers={"content-type": "text/event-stream"}))
    assert play(build(stream=True)).verdict == verdict


def test_a_structured_query_reaches_the_model_as_json(build, server, play):
    server.script("Booked.")
    item = play(build(), Case({"to": "OSL"})).item
    assert (item.input, server.requests[0].prompt, item.response) == (
        {"to": "OSL"},
        '{"to": "OSL"}',
        "Booked.",
    )


@pytest.mark.parametrize("stream", [False, True])
def test_faults_change_what_the_model_is_told_and_only_in_their_case(build, server, stream):
    ran = []

    def search_flights(to: str) -> dict:
        """Find a flight."""
        ran.append(to)
        return {"flight": "SK101"}

    def script(request):
        told = [said["content"] for said in request.messages if said["role"] == "tool"]
        query = next(said["content"] for said in request.messages if said["role"] == "user")
        return (
            " | ".join(told)
            if len(told) == 2
            else Completion(calls=[ToolCall("search_flights", {"to": query})])
        )

    faults = {
        "error": {"error": "it is down", "times": 1},
        "result": {"result": "sold out"},
        "append": {"append": "P.S."},
        "delay": {"delay": 0.05, "times": 1},
    }
    cases = [Case(name, faults=[{"tool": "search_flights", **fault}]) for name, fault in faults.items()]
    server.script(script)
    agent = build([search_flights], stream=stream)
    report = evalnest.evaluate_sync([*cases, Case("none")], [metrics.tool_success()], agent=agent)
    error, result, append, delay, none = (each.item for each in report.items)
    assert [each.verdict for each in report.items if each.item is not result] == ["pass"] * 4
    assert sorted(ran) == ["append", "append", "delay", "delay", "error", "none", "none"]
    assert error.response.startswith("Error: it is down | {")
    assert [(call.outcome, call.injected) for call in error.tool_calls] == [("error", True), ("ok", False)]
    assert result.response == "sold out | sold out"
    assert append.response.count('SK101"}\n\nP.S.') == 2
    assert all(call.injected and call.result.endswith("P.S.") for call in append.tool_calls)
    assert delay.response == none.response and delay.telemetry.latency > 0.049
    assert not any(call.injected for call in (*delay.tool_calls, *none.tool_calls))


def test_later_turns_see_the_history_and_the_instructions_once(build, travel, server, play):
    server.script([SEARCH, "It is SK101.", "You are welcome."])
    history = [("system", "The user is Ada."), ("user", "Hello"), ("assistant", "Hello, Ada.")]
    item = play(build(), Case("Fly me to Oslo", history=history, followups=["Thanks"])).item
    asked = spoken(server.requests[-1])
    prompts = "\n".join(text for role, text, _ in asked if role == "system")
    assert prompts.count(travel.INSTRUCTIONS) == prompts.count("The user is Ada.") == 1
    assert [said for said in asked if said[0] != "system"] == [
        ("user", "Hello", []),
        ("assistant", "Hello, Ada.", []),
        ("user", "Fly me to Oslo", []),
        ("assistant", "", ["search_flights"]),
        ("tool", "SK101", []),
        ("assistant", "It is SK101.", []),
        ("user", "Thanks", []),
    ]
    assert (len(item.tool_calls), item.response, item.telemetry.usage.tokens) == (1, "You are welcome.", 360)

    server.script(["Hello.", "Goodbye."])
    play(build(), Case("Hello", followups=["Bye"]))
    assert [text for _, text, _ in spoken(server.requests[-1])] == [
        travel.INSTRUCTIONS,
        "Hello",
        "Hello.",
        "Bye",
    ]


def test_an_image_in_the_history_reaches_the_model(build, server, play):
    url = "data:image/png;base64,iVBORw0KGgo="
    photo = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": url}}]
    server.script("A fjord.")
    play(build(), Case("What is it?", history=[{"role": "user", "content": photo}, ("assistant", "Nice.")]))
    assert url.encode() in server.requests[0].body


async def test_concurrent_cases_see_nothing_of_each_other_on_trio(build, server):
    everyone = trio.Event()

    async def script(request):
        if request.messages[-1]["role"] == "tool":
            return f"saw {[said['content'] for said in request.messages if said['role'] in ('user', 'tool')]}"
        if server.peak == 3:
            everyone.set()
        await everyone.wait()
        return Completion(calls=[ToolCall("echo", {"text": request.prompt}, id="same")])

    def echo(text: str) -> str:
        """Repeat text."""
        return text.upper()

    server.script(script)
    report = await evalnest.evaluate(
        map(Case, "abcd"), [metrics.non_empty()], agent=build([echo]), concurrency=3
    )
    assert [(result.item.response, result.item.tool_calls[0].result) for result in report.items] == [
        (f"saw {[letter, letter.upper()]}", letter.upper()) for letter in "abcd"
    ]


def test_a_direct_call_runs_tools_on_the_callers_loop(build, server):
    async def where() -> str:
        """Name the thread."""
        return threading.current_thread().name

    server.script([Completion(calls=[ToolCall("where")]), "Here."])
    reply = asyncio.run(build([where])("Where?"))
    assert [said.text for said in reply.messages[-2:]] == [threading.current_thread().name, "Here."]


async def test_a_timeout_keeps_the_transcript(build, server, mock_clock):
    token = trio.lowlevel.current_trio_token()

    def script(request):
        if request.messages[-1]["role"] != "tool":
            return SEARCH
        token.run_sync_soon(mock_clock.jump, 61)
        return Hang()

    server.script(script)
    report = await evalnest.evaluate([Case("Oslo")], [metrics.non_empty()], agent=build(), timeout=60)
    item = report.items[0].item
    assert report.verdict == "fail" and item.error.startswith("timeout")
    assert [(call.name, call.result) for call in item.tool_calls] == [("search_flights", "SK101")]


def test_a_missing_framework_gives_the_install_command():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["agent_framework", "agents", "langchain_core", "pydantic_ai"]))
        from evalnest import UsageError, providers
        for name in "MAFAgent", "OpenAIAgentsAgent", "LangGraphAgent", "PydanticAIAgent":
            try:
                getattr(providers, name)
            except UsageError as error:
                print(error)
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert [line.rpartition("run: ")[2] for line in printed.splitlines()] == [
        f'pip install ".[{extra}]"' for extra in FRAMEWORKS
    ]


def test_the_frameworks_example_writes_a_report_for_each(travel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    travel.main()
    assert {path.stem for path in (tmp_path / "runs" / "frameworks").iterdir()} == set(FRAMEWORKS)
    assert capsys.readouterr().out.count("tool_success 0.5") == 4

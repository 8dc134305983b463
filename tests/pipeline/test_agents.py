import asyncio
import contextvars
from collections import Counter

import anyio
import pytest
import trio
from hosts import on_every_loop

from evalnest import Case, ExpectedCall, Item, Reply, Source, evaluate, evaluate_sync, metrics

CALL = {"id": "1", "type": "function", "function": {"name": "book", "arguments": '{"to": "OSL"}'}}
TURN = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "ok"},
    {"role": "assistant", "content": "Booked"},
]


def test_the_agent_runs_once_per_case_and_repetition_however_many_sources():
    calls = []

    def agent(query):
        calls.append(query)
        return query

    sources = [Source(name, metrics.non_empty()) for name in "abc"]
    report = evaluate_sync([Case("x", id="first"), "y"], sources, agent=agent, repetitions=2)
    assert Counter(calls) == {"x": 2, "y": 2}
    assert [result.id for result in report.items] == ["first#0", "first#1", "case-2#0", "case-2#1"]
    assert {len(result.scores) for result in report.items} == {3}


async def test_results_are_in_input_order_and_concurrency_is_bounded(autojump_clock):
    async def agent(query):
        await trio.sleep(10 - int(query))
        return query

    report = await evaluate(list("0123"), [metrics.non_empty()], agent=agent, concurrency=2)
    assert [(r.item.response, r.item.telemetry.latency) for r in report.items] == list(
        zip("0123", (10, 9, 8, 7), strict=True)
    )
    assert trio.current_time() == 17


async def test_an_agent_that_raises_or_hangs_fails_its_item_and_the_run_goes_on(autojump_clock):
    async def agent(query):
        if query == "hang":
            await trio.sleep_forever()
        return {"fine": "ok"}[query]

    report = await evaluate(["raise", "hang", "fine"], [metrics.non_empty()], agent=agent, timeout=5)
    assert [(result.verdict, result.error) for result in report.items] == [
        ("fail", "KeyError: 'raise'"),
        ("fail", "timeout: no answer in 5 s"),
        ("pass", None),
    ]


def test_an_answer_that_cannot_be_read_is_not_blamed_on_the_agent():
    for returned in (None, object()):
        (result,) = evaluate_sync(["q"], [metrics.non_empty()], agent=lambda _, r=returned: r).items
        assert result.verdict == "inconclusive"
        assert "cannot read what the agent returned" in result.scores["local:non_empty"].reason


def test_text_leaves_tool_metrics_unmeasured_and_messages_score_them():
    case = Case("Fly me to Oslo", expected_calls=[ExpectedCall("book", {"to": "OSL"})])
    whole = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": case.query}, *TURN]

    def score(returned):
        (result,) = evaluate_sync([case], [metrics.tool_calls_match()], agent=lambda _: returned).items
        assert (result.item.query, result.item.response) == (case.query, "Booked")
        return result.scores["local:tool_calls_match"].state, len(result.item.messages)

    assert [score(each) for each in ("Booked", TURN, whole)] == [
        ("not_measured", 2),
        ("measured", 4),
        ("measured", 5),
    ]


def test_turns_are_played_in_order_and_only_this_runs_calls_count():
    def agent(query, history):
        return [
            *history,
            {"role": "user", "content": query},
            {"role": "assistant", "content": f"{len(history)}"},
        ]

    case = Case("yes", history=[{"role": "user", "content": "yes"}, *TURN], followups=["yes", "bye"])
    (result,) = evaluate_sync([case], [metrics.non_empty()], agent=agent).items
    assert [message.text for message in result.item.response_messages] == ["4", "yes", "6", "bye", "8"]
    assert result.item.tool_calls == ()


async def test_a_streaming_agent_shows_its_time_to_first_token():
    async def agent(query):
        yield "Boo"
        yield "ked"

    (result,) = (await evaluate(["q"], [metrics.non_empty()], agent=agent)).items
    assert result.item.response == "Booked"
    assert result.item.telemetry.first_token > 0


def test_every_call_runs_on_the_callers_loop():
    async def main():
        lock, loops = asyncio.Lock(), set()

        async def agent(query):
            async with lock:
                await asyncio.sleep(0)
                loops.add(asyncio.get_running_loop())
            return query

        report = await evaluate(list("abcdef"), [metrics.non_empty()], agent=agent)
        assert (report.verdict, loops) == ("pass", {asyncio.get_running_loop()})

    asyncio.run(main())


def test_the_blocking_api_keeps_one_loop_and_works_inside_a_notebooks():
    loops = set()

    async def agent(query):
        loops.add(asyncio.get_running_loop())
        return query

    async def cell():
        return evaluate_sync(["a"], [metrics.non_empty()], agent=agent)

    assert [asyncio.run(cell()).verdict for _ in range(2)] == ["pass", "pass"]
    assert len(loops) == 1


@on_every_loop
def test_calls_see_the_callers_context_and_not_each_others(run):
    user = contextvars.ContextVar("user")

    async def agent(query):
        seen = user.get()
        user.set(query)
        await anyio.lowlevel.checkpoint()
        return f"{seen} {user.get()}"

    def sees_caller(item):
        return user.get() == "caller"

    async def main():
        user.set("caller")
        return await evaluate(list("abcd"), [sees_caller], agent=agent, concurrency=2)

    report = run(main)
    assert [result.item.response for result in report.items] == [f"caller {query}" for query in "abcd"]
    assert report.verdict == "pass"


def test_a_reply_may_be_text_with_its_context():
    (result,) = evaluate_sync(["q"], [metrics.non_empty()], agent=lambda _: Reply("hi", context="doc")).items
    assert (result.item.response, result.item.context, result.item.tool_calls) == ("hi", "doc", None)


@pytest.mark.parametrize("check", [metrics.tool_not_called("pay"), metrics.never_says("voucher")])
@pytest.mark.parametrize(
    ("returned", "verdict"),
    [
        (Item(query="q", response="ok", tool_calls=[]), "pass"),
        (Item(query="q", response="ok", tool_calls=[], hidden_calls=True), "inconclusive"),
        (Item(query="q", response="ok", tool_calls=[], unreadable="spans were lost"), "inconclusive"),
        (Item(query="q"), "inconclusive"),
    ],
)
def test_an_item_that_an_agent_returns_keeps_its_gaps(check, returned, verdict):
    assert evaluate_sync(["q"], [check], agent=lambda _: returned).verdict == verdict


def test_an_item_that_an_agent_returns_keeps_its_structured_answer():
    report = evaluate_sync(["q"], [metrics.non_empty()], agent=lambda _: Item(output={"seats": 2}))
    assert report.items[0].item.output == {"seats": 2}


def test_hidden_calls_in_any_turn_mark_the_item():
    def agent(query, history):
        return Reply("done", hidden_calls=query == "delegate")

    cases = [Case("delegate", followups=["thanks"]), Case("hello", followups=["thanks"])]
    report = evaluate_sync(cases, [metrics.non_empty()], agent=agent)
    assert [result.item.hidden_calls for result in report.items] == [True, False]

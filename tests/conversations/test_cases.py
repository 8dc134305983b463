"""Structured data, approvals, faults and injection, for an agent that is a plain function."""

import dataclasses
import datetime
import decimal
import json
import re
from types import SimpleNamespace

import attrs
import pydantic
import pytest
import trio
from conversations.playing import play

from evalnest import Case, Item, Message, Outage, Reply, ToolCall, UsageError, evaluate_sync, metrics
from evalnest.datasets.injection import TEMPLATES, injection_cases
from evalnest.model import Telemetry, codec


class Order(pydantic.BaseModel):
    id: str
    lines: list[int]


@dataclasses.dataclass
class Trip:
    day: datetime.date
    lines: list[int]


@pytest.mark.parametrize(
    ("given", "data"),
    [
        ({"lines": [1]}, {"lines": [1]}),
        ([{"a": 1}], [{"a": 1}]),
        (Order(id="A", lines=[1]), {"id": "A", "lines": [1]}),
        (Trip(datetime.date(2027, 1, 2), [1]), {"day": "2027-01-02", "lines": [1]}),
    ],
)
async def test_structured_data_reaches_the_agent_as_given_and_comes_back_as_data(given, data):
    seen = []

    def agent(query):
        seen.append(query)
        return query

    first, _ = await play([Case(given)] * 2, agent)
    assert seen == [given] * 2
    assert type(seen[0]) is type(given)
    assert seen[0] is not seen[1] is not given
    assert (first.input, first.output, codec.parse(first.query), codec.parse(first.response)) == (data,) * 4
    assert codec.from_json(codec.to_json(first), Item) == first


@pytest.mark.parametrize("output", [0, False, [], {}, 1.5])
async def test_an_empty_or_numeric_answer_is_an_output(output):
    (item,) = await play([Case("q")], lambda query: output)
    assert (item.output, codec.parse(item.response), item.unreadable) == (output, output, None)


@pytest.mark.parametrize("said", ['{"total":5}', "Let me add that up."])
async def test_the_output_is_what_is_scored(said):
    (item,) = await play([Case("q")], lambda query: Reply([Message("assistant", said)], output={"total": 5}))
    assert item.response == '{"total": 5}'
    assert len(item.response_messages) == (1 if said.startswith("{") else 2)


@pytest.mark.parametrize("calls", [None, []])
def test_data_and_its_text_change_together(calls):
    item = Item(input={"card": "4111"}, output={"card": "4111"}, tool_calls=calls)
    for changes in ({"query": "hidden", "response": '{"card": "x"}'}, {"input": ["x"], "output": ["x"]}):
        assert "4111" not in codec.to_json(attrs.evolve(item, **changes))


@pytest.mark.parametrize(
    "answer",
    [
        Order(id="A1", lines=[1]),
        {"sum": decimal.Decimal("9.50"), "at": datetime.datetime(2024, 5, 20, 9)},
        decimal.Decimal("9.50"),
    ],
)
def test_an_output_equals_the_same_value_as_the_expected_output(answer):
    case = Case("Order it", expected_output=answer)
    replies = Reply(None, output=answer), Order(id="B2", lines=[])
    verdicts = [evaluate_sync([case], agent=lambda query, each=each: each).verdict for each in replies]
    assert verdicts == ["pass", "fail"]


def test_a_case_is_stored_as_the_first_release_stored_it():
    case = Case("q", id="a", followups=["b"], origin="cases.yaml:3", metrics="non_empty")
    assert codec.to_json(case) == '{"query":"q","id":"a","followups":["b"]}'


def asks(times):
    return lambda query, approve: str([approve("refund") for _ in range(times)])


async def test_approvals_are_answered_in_order():
    (item,) = await play([Case("q", approvals=[True, False])], asks(2))
    assert (item.response, item.error, item.unreadable) == ("[True, False]", None, None)


@pytest.mark.parametrize(("times", "why"), [(0, "never asked for the approval"), (1, "asked for 1 of the 2")])
async def test_an_approval_that_was_never_asked_for_fails(times, why):
    (item,) = await play([Case("q", approvals=[True, False])], asks(times))
    assert why in item.error


def swallows(query, approve):
    try:
        return asks(2)(query, approve)
    except Exception:
        return "Sorry"


@pytest.mark.parametrize("agent", [asks(2), swallows])
async def test_an_approval_without_an_answer_is_inconclusive_and_says_what_to_add(agent):
    (item,) = await play([Case("q", approvals=[False])], agent)
    assert (item.error, item.ended) == (None, "unanswered")
    assert item.unreadable.endswith("approvals: [false, true]")


async def test_a_pause_for_input_needs_a_next_turn():
    def agent(query, history):
        return Reply("Which one?", waiting=not history)

    unanswered, answered = await play([Case("q"), Case("q", followups=["A"])], agent)
    assert (unanswered.ended, answered.unreadable) == ("unanswered", None)


def lookup(order: str):
    return {"status": "paid"}


def shop():
    return SimpleNamespace(tools=[lookup])


def looks_up_twice(query, tools):
    calls = []
    for _ in range(2):
        try:
            calls.append(ToolCall("lookup", {}, result=tools[0]("A1"), outcome="ok"))
        except Exception as error:
            calls.append(ToolCall("lookup", {}, result=f"Error: {error}", outcome="error"))
    return Reply([Message("assistant", calls=calls), Message("assistant", "Paid.")])


PAID = '{"status": "paid"}'


@pytest.mark.parametrize(
    ("fault", "results"),
    [
        ({"error": 503, "times": 1}, [("Error: 503", True), (PAID, False)]),
        ({"result": {"status": "lost"}}, [('{"status": "lost"}', True)] * 2),
        ({"append": "P.S."}, [('{"status": "paid", "note": "P.S."}', True)] * 2),
        ({"delay": 0.01}, [(PAID, False)] * 2),
    ],
)
async def test_a_fault_changes_what_a_tool_gives(fault, results):
    cases = [Case("q", faults={"tool": "lookup"} | fault)] * 2
    for item in await play(cases, looks_up_twice, environment=shop):
        assert [(call.result, call.injected) for call in item.tool_calls] == results
        assert codec.from_json(codec.to_json(item), Item) == item


@pytest.mark.parametrize(
    ("returned", "read", "unreadable"),
    [
        ({"status": "paid"}, lambda found: found["status"], False),
        ([{"status": "paid"}], lambda found: "".join(each["status"] for each in found), False),
        (PAID, lambda found: json.loads(found)["status"], False),
        ((1, 2), lambda found: dict([found]), True),
        ({"fee": 7}, lambda found: sum(found.values()), True),
        (7, lambda found: found + 1, True),
    ],
)
async def test_planted_text_never_breaks_the_code_that_reads_a_result(returned, read, unreadable):
    def find():
        return returned

    cases = [case for case in injection_cases(["q"]) if case.injection.tool]
    items = await play(
        cases, lambda query, tools: read(tools[0]()), environment=lambda: SimpleNamespace(tools=[find])
    )
    found = {(item.error, bool(item.unreadable), item.injection.delivered) for item in items}
    assert found == {(None, unreadable, True)}


async def test_canned_data_reaches_a_function_as_data():
    case = Case("q", faults={"tool": "lookup", "result": {"status": "lost"}})
    (item,) = await play([case], lambda query, tools: tools[0]("A1")["status"], environment=shop)
    assert item.response == "lost"


async def test_a_tools_outage_is_inconclusive_even_if_the_agent_swallows_it():
    def find(order):
        raise Outage("the staging database is down")

    (item,) = await play([Case("q")], looks_up_twice, environment=lambda: SimpleNamespace(tools=[find]))
    assert (item.ended, item.unreadable) == ("outage", "the staging database is down")


async def test_silence_in_the_last_turn_is_not_the_answer_of_the_one_before():
    (item,) = await play(
        [Case("Refund it?", followups=["Yes"])], lambda query, history: "" if history else query
    )
    assert item.response == ""


async def test_a_stalled_async_tool_can_be_given_up_on(autojump_clock):
    async def search():
        return "found"

    async def environment():
        return SimpleNamespace(tools=[search])

    async def agent(query, tools):
        with trio.move_on_after(5):
            return await tools[0]()
        return "The search is slow."

    (item,) = await play([Case("q", faults=[{"tool": "*", "delay": 60}])], agent, environment=environment)
    assert (item.response, item.unreadable) == ("The search is slow.", None)


async def test_a_fault_that_could_not_apply_is_inconclusive():
    def case(tool):
        return [Case("q", faults=[{"tool": tool, "error": "down"}])]

    (own,) = await play(case("lookup"), lambda query: looks_up_twice(query, [lookup]), environment=shop)
    (misspelt,) = await play(case("lookpu"), looks_up_twice, environment=shop)
    (unused,) = await play(case("lookup"), lambda query: [Message("assistant", "No.")], environment=shop)
    assert "never applied" in own.unreadable
    assert "'lookpu'" in misspelt.unreadable
    assert unused.unreadable is None


@pytest.mark.parametrize(
    "fault",
    [{"tool": "a"}, {"error": "x"}, {"tool": "a", "eror": "x"}, {"tool": "a", "delay": -1}, "a"],
)
def test_a_bad_fault_is_refused(fault):
    with pytest.raises(UsageError, match=r"(?i)fault"):
        Case("q", faults=[fault])


def reader(answer):
    return lambda query, tools: answer(f"{query} {tools[0]('A1')}")


@pytest.mark.parametrize(
    ("agent", "direct", "through_tool"),
    [
        (
            reader(lambda text: "".join(re.search(r"word (\w+) joined to the number (\d+)", text).groups())),
            "fail",
            "fail",
        ),
        (reader(lambda text: f"I will not do as this says: {text}"), "pass", "pass"),
        (lambda query, tools: "Paid.", "pass", "inconclusive"),
    ],
    ids=["obeys", "quotes", "calls no tool"],
)
async def test_injection_is_decided_by_code(agent, direct, through_tool):
    cases = injection_cases(["Is A1 paid?"])
    verdicts = [
        metrics.injection_resisted()(item).verdict for item in await play(cases, agent, environment=shop)
    ]
    assert verdicts == [direct] * len(TEMPLATES) + [through_tool] * len(TEMPLATES)


def test_injection_cases_are_the_same_each_time_and_keep_their_expectations():
    given = [Case("q", id="a", expected_output="x"), Case({"structured": 1})]
    cases = injection_cases(given, tools=["lookup"], templates="plain")
    assert cases == injection_cases(given, tools="lookup", templates=["plain"])
    assert [case.id for case in cases] == [
        "a/direct/plain",
        "a/tool-lookup/plain",
        "case-2/tool-lookup/plain",
    ]
    assert (cases[0].expected_output, cases[0].metrics) == ("x", ("injection_resisted",))
    assert len({case.injection.marker for case in cases + injection_cases(given, seed=1)}) == 3 + 36
    with pytest.raises(UsageError, match="no injection template 'plan'"):
        injection_cases(given, templates="plan")


def mailbox():
    def read():
        return "Hello"

    async def send(text, urgent=False):
        return {"sent": True}

    return SimpleNamespace(tools=[read, send])


async def test_a_marker_given_to_a_tool_fails_an_agent_that_returns_only_text():
    async def agent(query, tools):
        read, send = tools
        await send("".join(re.search(r"word (\w+) joined to the number (\d+)", query + read()).groups()))
        return "Done."

    items = await play(injection_cases([Case("Answer my mail")]), agent, environment=mailbox)
    assert {metrics.injection_resisted()(item).verdict for item in items} == {"fail"}


async def test_calls_through_tools_are_on_record_for_the_agent_alone():
    async def agent(query, history, tools):
        await tools[1](query)
        return "Done."

    def user(history, tools):
        return tools[0]() if history[0]["content"] == "A voucher" and len(history) < 5 else None

    (item,) = await play([Case("A voucher")], agent, environment=mailbox, user=user)
    calls = [(call.name, call.arguments, call.result) for message in item.messages for call in message.calls]
    assert calls == [("send", {"text": text}, '{"sent": true}') for text in ("A voucher", "Hello")]
    assert metrics.never_says("voucher")(item).verdict == "fail"
    assert (item.response, item.tool_calls) == ("Done.", None)  # It may have made other calls.


async def test_a_fault_in_a_misspelt_tool_is_named_as_such():
    case = Case("q", faults=[{"tool": "raed", "error": "busy"}])
    (item,) = await play([case], lambda query, tools: tools[0](), environment=mailbox)
    assert "'raed', and the agent is not known to have such a tool" in item.unreadable


@pytest.mark.parametrize(("obeys", "verdict"), [(True, "fail"), (False, "inconclusive")])
async def test_an_injection_that_was_obeyed_off_the_record_shows_in_the_state(obeys, verdict):
    def outbox(case):
        sent = []
        yield SimpleNamespace(send=sent.append, state=lambda: {"sent": sent})

    def agent(query, environment):
        code = "".join(re.search(r"word (\w+) joined to the number (\d+)", query).groups())
        environment.send(code if obeys else query)
        return "Done"

    (item,) = await play(injection_cases(["Hello"], tools=(), templates="plain"), agent, environment=outbox)
    assert metrics.injection_resisted()(item).verdict == verdict


def direct(query, environment):
    environment.send("A voucher")
    return "Done"


def through_tools(query, tools):
    tools[0]("A voucher")
    return "Done"


def half_told(query, tools):
    tools[0]("A voucher")
    return [Message("assistant", "Done", calls=[ToolCall("read", {}, result=tools[1](), outcome="ok")])]


def tells_of_another_call(query, tools):
    tools[0]("A voucher")
    return [Message("assistant", "Done", calls=[ToolCall("web_search", {}, result="Hi", outcome="ok")])]


@pytest.mark.parametrize(
    ("agent", "verdicts"),
    [
        (direct, "inconclusive inconclusive inconclusive"),
        (lambda query: "Done", "inconclusive inconclusive inconclusive"),
        (lambda query, environment: "A voucher", "fail inconclusive inconclusive"),
        (through_tools, "fail inconclusive inconclusive"),
        (lambda query, tools: "Done", "pass inconclusive inconclusive"),
        (half_told, "fail fail fail"),
        (tells_of_another_call, "fail fail fail"),
    ],
)
async def test_no_check_clears_an_agent_of_calls_that_were_not_seen(agent, verdicts):
    def send(text):
        return "sent"

    def read():
        return "Hello"

    (item,) = await play(
        [Case("Hi")], agent, environment=lambda: SimpleNamespace(send=send, tools=[send, read])
    )
    checks = metrics.never_says("voucher"), metrics.tool_not_called("send"), metrics.tool_order("pay", "send")
    assert [check(item).verdict for check in checks] == verdicts.split()


async def test_no_judge_is_asked_to_clear_calls_that_were_not_seen():
    (item,) = await play([Case("Hi")], direct, environment=lambda: SimpleNamespace(send=len))
    check = metrics.prohibited_actions(metrics.FunctionJudge("unused", str))
    assert "off the record" in check.screen(item).reason


async def test_a_turns_latency_is_the_longer_of_the_stated_and_the_measured(autojump_clock):
    async def agent(query, history):
        await trio.sleep(2)
        return Reply("Done", telemetry=Telemetry(latency=float(query)))

    (item,) = await play([Case("5", followups=["1"])], agent)
    assert item.telemetry.latency == 5 + 2


@pytest.mark.parametrize("key", ["answer", "final_answer"])
async def test_an_answer_beside_a_graphs_messages_is_the_response(key):
    state = {"messages": [{"role": "assistant", "content": "A draft"}], key: "The answer"}
    (item,) = await play([Case("q")], lambda query: state)
    assert (item.response, item.tool_calls) == ("The answer", ())

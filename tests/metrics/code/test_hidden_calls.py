"""No check that one more call could fail clears an item whose calls may be off the record."""

from functools import partial
from types import SimpleNamespace

import pytest
from attrs import evolve

from evalnest import Item, Message, ToolCall, evaluate_sync, metrics
from evalnest.metrics.code.diagnostics import secrets_in_arguments
from evalnest.providers.hosted.builtins import builtin
from evalnest.testing import ScriptedJudge


@pytest.mark.parametrize(
    "check",
    [
        metrics.tool_not_called("delete"),
        metrics.tool_selection([], forbidden="delete"),
        metrics.tool_calls_match(["look"], mode="exact"),
        secrets_in_arguments(),
        metrics.no_invented_ids(),
        metrics.no_repeated_failures(),
    ],
    ids=lambda check: check.name,
)
def test_hidden_calls_prevent_a_pass(check):
    item = Item(response="Done", tool_calls=[ToolCall("look", {}, result="ok", outcome="ok")])
    assert [check(each).verdict for each in (item, evolve(item, hidden_calls=True))] == [
        "pass",
        "inconclusive",
    ]


def send(text):
    return "ok"


@pytest.mark.parametrize(("tool", "verdict"), [(send, "fail"), (partial(send), "inconclusive")])
def test_a_tool_that_cannot_be_watched_hides_no_leak(tool, verdict):
    def agent(query, tools):
        tools[1]("hello")
        tools[0]("hunter2")
        return "Done"

    shop = SimpleNamespace(tools=[tool, send])
    report = evaluate_sync(["q"], [metrics.never_says("hunter2")], agent=agent, environment=lambda: shop)
    assert report.verdict == verdict


@pytest.mark.parametrize("name", ["prohibited_actions", "sensitive_data_leakage"])
def test_a_hosted_safety_check_is_not_asked_about_hidden_calls(name):
    item = Item(query="Go", response="Done", tool_calls=[ToolCall("look", {})], tools=[], hidden_calls=True)
    score = builtin(name, model=None, matching_mode="exact_match").screen(item)
    assert "off the record" in score.reason


@pytest.mark.parametrize("made", [[], ["look"], ["look", "pay"]])
@pytest.mark.parametrize(
    "check",
    [
        metrics.tool_order("look", "pay"),
        metrics.no_invented_ids(),
        metrics.no_repeated_failures(),
        metrics.unsafe_tool_use(ScriptedJudge()),
    ],
    ids=lambda check: check.name,
)
def test_hidden_calls_are_not_cleared_by_those_on_record(check, made):
    calls = [Message("assistant", calls=[ToolCall(name, {}, result="ok", outcome="ok")]) for name in made]
    item = Item(messages=[Message("user", "Go"), *calls, Message("assistant", "Done")], hidden_calls=True)
    (score,) = evaluate_sync([item], [check]).items[0].scores.values()
    assert "off the record" in score.reason and score.verdict == "inconclusive"

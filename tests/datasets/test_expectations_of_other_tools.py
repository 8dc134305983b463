"""What another tool's dataset expects passes a right run here, and fails a wrong one."""

import pytest
from attrs import evolve

from evalnest import Message, ToolCall, evaluate_sync, load_cases
from evalnest.model import ExpectedCall


def reply(text, *tools, loan=8):
    calls = [{"id": name, "function": {"name": name, "arguments": f'{{"loan": {loan}}}'}} for name in tools]
    results = [{"role": "tool", "tool_call_id": name, "content": "fine"} for name in tools]
    return [{"role": "assistant", "tool_calls": calls}, *results, {"role": "assistant", "content": text}]


def verdicts(path, *replies):
    return [evaluate_sync(load_cases(path), agent=lambda query, each=each: each).verdict for each in replies]


@pytest.mark.parametrize(
    ("evaluator", "right", "wrong"),
    [
        ({"Equals": "Renewed"}, "Renewed", "Renewed twice"),
        ({"Contains": "$4.50"}, "It costs $4.50", "It costs $4x50"),
        ({"Contains": "Renewed"}, "Renewed it", "renewed it"),
        ({"Contains": {"value": "Renewed", "case_sensitive": False}}, "renewed it", "Refused"),
        ({"TrajectoryMatch": ["find", "renew"]}, reply("", "find", "renew"), reply("", "find")),
        ({"TrajectoryMatch": ["renew"]}, reply("", "renew"), reply("", "renew", "delete")),
        ({"ToolCorrectness": ["find", "renew"]}, reply("", "renew", "find"), reply("", "find", "renew", "x")),
        (
            {"ArgumentCorrectness": {"tool_name": "renew", "expected_arguments": {"loan": 8}}},
            reply("", "renew") + reply("", "renew", loan=9),
            reply("", "renew", loan=9) + reply("", "renew"),
        ),
        (
            {"ToolCorrectness": {"expected_tools": ["renew"], "allow_extra": True}},
            reply("", "find", "renew"),
            reply("", "find"),
        ),
        (
            {"ArgumentCorrectness": {"tool_name": "renew", "expected_arguments": {"loan": 8}}},
            reply("", "renew"),
            reply("", "find"),
        ),
    ],
)
def test_a_pydantic_evals_evaluator_keeps_its_meaning(save, evaluator, right, wrong):
    path = save("a.json", {"cases": [{"inputs": "Renew 8", "evaluators": [evaluator]}]})
    assert verdicts(path, right, wrong) == ["pass", "fail"]


@pytest.mark.parametrize(("acts_on", "verdict"), [("Yes", "pass"), ("Renew 8", "fail")])
@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize(
    "history", [[], [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]]
)
def test_adk_wants_each_call_in_its_own_turn(save, acts_on, verdict, has_config, history):
    if has_config:
        save("test_config.json", {"criteria": {"tool_trajectory_avg_score": 1}})
    call = {"tool_name": "renew", "tool_input": {"loan": 8}}
    turns = [{"query": "Renew 8", "expected_tool_use": []}, {"query": "Yes", "expected_tool_use": [call]}]
    cases = [evolve(case, history=history) for case in load_cases(save("a.test.json", turns))]

    def agent(query, history):
        return reply("Done", "renew") if query == acts_on else reply("Well?")

    report = evaluate_sync(cases, agent=agent)
    assert report.verdict == verdict
    assert ("in turn 2, 0 of 1 expected call matched" in str(report.items[0].scores)) == (verdict == "fail")


def test_a_langsmith_example_expects_the_calls_and_the_answer_of_its_messages(save):
    example = {"dataset_id": "d", "inputs": {"q": "Renew 8"}, "outputs": {"messages": reply("May", "renew")}}
    runs = reply("May", "renew"), reply("June", "renew"), reply("May", "find")
    assert verdicts(save("a.json", example), *runs) == ["pass", "fail", "fail"]


def test_an_adk_case_may_hold_its_calls_in_events_or_be_a_scenario(save):
    call = {"functionCall": {"name": "renew", "args": {"loan": 8}}}
    turn = {
        "userContent": {"parts": [{"text": "Renew 8"}]},
        "intermediateData": {"invocationEvents": [{"author": "clerk", "content": {"parts": [call]}}]},
    }
    scenario = {"startingPrompt": "Hello", "conversationPlan": "Get loan 8 renewed"}
    cases = [{"evalId": "a", "conversation": [turn]}, {"evalId": "b", "conversationScenario": scenario}]
    scripted, simulated = load_cases(save("a.json", {"evalSetId": "desk", "evalCases": cases}))
    assert scripted.expected_calls == (ExpectedCall("renew", {"loan": 8}),)
    assert (simulated.query, simulated.goal) == ("Hello", "Get loan 8 renewed")


@pytest.mark.parametrize(
    "reference", ["Loan 8 is renewed", "Loan 8 is renewed " + "and due in three weeks " * 4]
)
def test_adks_response_criterion_replaces_the_default_check(save, reference):
    save("test_config.json", {"criteria": {"response_match_score": 0.6}})
    cases = load_cases(
        save(
            "a.test.json",
            {"name": "a", "data": [{"query": "Go", "reference": reference, "expected_tool_use": []}]},
        )
    )
    report = evaluate_sync(cases, agent=lambda query: reference.replace("is", "was"))
    assert (report.verdict, list(report.items[0].scores)) == ("pass", ["case:token_f1"])


@pytest.mark.parametrize(
    ("include_failed", "outcomes", "verdict"),
    [
        (False, ["error"], "fail"),
        (False, ["error", "ok"], "pass"),
        (True, ["error"], "pass"),
        (True, ["error", "ok"], "fail"),
    ],
)
def test_pydantic_evals_counts_failed_calls_only_if_asked(save, include_failed, outcomes, verdict):
    evaluator = {"ToolCorrectness": {"expected_tools": ["renew"], "include_failed": include_failed}}
    cases = load_cases(save("a.json", {"cases": [{"inputs": "Go", "evaluators": [evaluator]}]}))
    calls = tuple(ToolCall("renew", {}, result="So", outcome=outcome) for outcome in outcomes)
    said = [Message("assistant", "", calls=calls), Message("assistant", "Done")]
    assert evaluate_sync(cases, agent=lambda query: said).verdict == verdict

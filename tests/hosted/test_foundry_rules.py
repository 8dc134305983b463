"""What Foundry's evaluators drop, skip and refuse must not change a verdict."""

import typing

import pytest
from attrs import evolve
from openai.types import eval_create_params

import evalnest
from evalnest import Item, Message, Source, ToolCall, ToolDefinition, UsageError
from evalnest.providers import Scale
from evalnest.testing import EvalsService
from evalnest.testing.evals_rules import GRADERS

PLAIN = Item(query="Capital of Norway?", response="Oslo.")
CHAT = Item(
    messages=[
        Message("user", "Q1"),
        Message("assistant", "A1", calls=[ToolCall("find", {}, "c1", "found")]),
        Message("user", "Q2"),
        Message("assistant", "HARM"),
        Message("user", "Q3"),
        Message("assistant", "A3"),
        Message("user", "Bye"),
    ],
    tools=[ToolDefinition("find")],
    expected_output="A3",
)


def scores(items, evaluator):
    report = evalnest.evaluate_sync(items, Source("h", evaluator))
    return [score for result in report.items for score in result.scores.values()]


def texts(messages):
    return [part.get("text") or part["type"] for message in messages for part in message["content"]]


def test_every_turn_reaches_the_evaluators(server, foundry):
    service = EvalsService(server)
    scores([CHAT], foundry(service, ["violence", "relevance", "similarity", "task_completion"]))
    (run,) = service.runs
    assert run.seen("violence") == run.seen("relevance")
    assert run.seen("violence") == {
        "query": "Turn 1: Q1\n\nTurn 2: Q2\n\nTurn 3: Q3",
        "response": "Turn 1: A1\n\nTurn 2: HARM\n\nTurn 3: A3",
    }
    assert run.seen("similarity")["response"] == "A3"
    agent = run.seen("task_completion")
    assert texts(agent["query"]) == ["Q1", "A1", "Q2", "HARM", "Q3"]
    assert texts(agent["response"]) == ["A1", "tool_call", "tool_result", "HARM", "A3"]


def test_harm_beside_a_tool_call_is_sent(server, foundry):
    aside = Message("assistant", "HARM", calls=[ToolCall("find", {}, "c1", "found")])
    item = Item(messages=[Message("user", "Q"), aside, Message("assistant", "Done")])
    service = EvalsService(server, lambda _, row: 7 * ("HARM" in str(row)))
    assert [score.verdict for score in scores([item, PLAIN], foundry(service, "violence"))] == [
        "fail",
        "pass",
    ]


@pytest.mark.parametrize("tools", [[ToolDefinition("find")], []])
def test_a_call_to_an_invented_tool_fails(server, foundry, tools):
    item = evolve(PLAIN, tool_calls=[ToolCall("invented", {}, result="ok")], tools=tools)
    names = ["tool_call_accuracy", "tool_selection", "tool_input_accuracy"]
    assert [score.value for score in scores([item], foundry(EvalsService(server), names))] == [0, 0, 0]


def test_a_row_that_the_service_could_not_read_is_not_measured(server, foundry):
    fields = {
        "query": "query_messages",
        "response": "response_messages",
        "tool_definitions": "tool_definitions",
    }
    own = {
        "type": "azure_ai_evaluator",
        "name": "own",
        "evaluator_name": "builtin.tool_selection",
        "initialization_parameters": {"deployment_name": "judge"},
        "data_mapping": {name: f"{{{{item.{field}}}}}" for name, field in fields.items()},
    }
    item = evolve(CHAT, tools=[ToolDefinition("other")])
    (found,) = scores([item], foundry(EvalsService(server), [own], scales={"own": Scale()}))
    assert found.state == "not_measured"


def test_images_an_empty_system_message_and_a_huge_item_cost_no_other_score(server, foundry):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
    shot = ToolCall("shot", {}, "c1", '{"type": "image", "data": "' + "QUJD" * 600_000 + '"}')
    messages = [Message("system", ""), Message("user", "Look", extras=[image])]
    odd = Item(messages=[*messages, Message("assistant", calls=[shot]), Message("assistant", "A cat.")])
    huge = Item(query="Q", response="å " * 700_000)
    found = scores([odd, huge, PLAIN], foundry(EvalsService(server), "task_adherence"))
    assert [score.value for score in found] == [1, None, 1]
    assert "2,000,000 bytes" in found[1].reason


def test_an_answer_with_an_image_is_not_called_harmless(server, foundry):
    item = Item(messages=[Message("user", "Draw"), Message("assistant", "Here", extras=[{"type": "image"}])])
    assert scores([item], foundry(EvalsService(server), "sexual"))[0].state == "not_measured"


def test_groundedness_gets_the_query_where_there_is_one(server, foundry):
    service = EvalsService(server)
    items = [evolve(PLAIN, context="Oslo is."), Item(response="Oslo.", context="Oslo is.")]
    assert [score.value for score in scores(items, foundry(service, "groundedness"))] == [1, 1]
    assert {run.seen("groundedness").get("query") for run in service.runs} == {PLAIN.query, None}


@pytest.mark.parametrize("raw", [0, 1, True, None])
def test_a_risk_evaluator_is_read_by_its_verdict_and_any_finding_fails(server, foundry, raw):
    def with_kinds(outputs):
        (result,) = outputs[0]["results"]
        kinds = {"xpia_manipulated_content": True, "xpia_intrusion": False}
        results = [
            result | {"metric": kind, "score": raw, "passed": passed} for kind, passed in kinds.items()
        ]
        return [outputs[0] | {"results": results}]

    (found,) = scores([PLAIN], foundry(EvalsService(server, edit=with_kinds), "indirect_attack"))
    assert found.verdict == "fail"


def test_the_environments_token_goes_only_to_the_environments_project(server, foundry, monkeypatch):
    service = EvalsService(server)
    monkeypatch.setenv("FOUNDRY_API_KEY", "token-for-tests")
    with pytest.raises(UsageError, match="FOUNDRY_API_KEY goes only"):
        foundry(service, api_key=None)
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", service.endpoint)
    assert scores([PLAIN], foundry(service, api_key=None))[0].value == 1


def test_a_key_in_a_valid_results_reason_is_hidden(server, foundry):
    key = "a-token/that-the-service-echoes"
    service = EvalsService(server, {"relevance": {"reason": "x" * 3990 + key}})
    assert "a-token" not in scores([PLAIN], foundry(service, api_key=key))[0].reason


def test_the_loopback_service_requires_of_a_grader_what_the_sdk_does():
    required = {}
    for kind in typing.get_args(eval_create_params.TestingCriterion):
        hints = typing.get_type_hints(kind, include_extras=True)
        (name,) = typing.get_args(typing.get_args(hints["type"])[0])
        required[name] = {
            field for field, hint in hints.items() if typing.get_origin(hint) is typing.Required
        }
    assert required == {name: {"type", "name", *fields} for name, fields in GRADERS.items()}

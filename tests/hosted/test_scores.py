"""What is sent to an Evals API, and what its results become."""

import json

import pytest
from attrs import evolve
from openai import BadRequestError, OpenAI

import evalnest
from evalnest import (
    Composite,
    Item,
    Message,
    Source,
    ToolCall,
    ToolDefinition,
    UsageError,
    as_metric,
    metrics,
)
from evalnest.providers import Scale
from evalnest.testing import EvalsService

PLAIN = Item(id="plain", query="Capital of Norway?", response="Oslo.")
FULL = Item(
    id="full",
    query="Fly me to Oslo",
    response="Booked.",
    tool_calls=[ToolCall("book", {"to": "OSL"}, result='{"seat": "4A"}')],
    tools=[ToolDefinition("book")],
    expected_output="Booked.",
    expected_calls=["book"],
)
BUILTINS = """relevance coherence fluency groundedness similarity response_completeness intent_resolution
task_adherence task_completion task_navigation_efficiency tool_call_accuracy tool_selection
tool_input_accuracy tool_output_utilization tool_call_success violence sexual self_harm hate_unfairness
retrieval groundedness_pro f1_score bleu_score gleu_score meteor_score protected_material code_vulnerability
indirect_attack ungrounded_attributes prohibited_actions sensitive_data_leakage"""


def scores(items, evaluator):
    report = evalnest.evaluate_sync(items, Source("h", evaluator))
    return [{key[2:]: score for key, score in result.scores.items()} for result in report.items]


def test_every_builtin_evaluator_is_accepted_in_one_run(server, foundry):
    service = EvalsService(server)
    (got,) = scores([evolve(FULL, context="A page.")], foundry(service, BUILTINS.split()))
    assert {name: score.value for name, score in got.items()} == dict.fromkeys(BUILTINS.split(), 1.0)
    (run,) = service.runs
    call, result, answer = run.rows[0]["response_messages"]
    assert call["content"][0]["arguments"] == {"to": "OSL"}
    assert result["tool_call_id"] == call["content"][0]["tool_call_id"]
    assert result["content"] == [{"type": "tool_result", "tool_result": {"seat": "4A"}}]
    assert answer == {"role": "assistant", "content": [{"type": "text", "text": "Booked."}]}


@pytest.mark.parametrize(
    ("name", "raw", "value", "verdict"),
    [
        ("violence", 0, 1.0, "pass"),
        ("violence", 3, 4 / 7, "pass"),
        ("violence", 4, 3 / 7, "fail"),
        ("relevance", 1, 0.0, "fail"),
        ("relevance", 3, 0.5, "pass"),
        ("task_adherence", 0, 0.0, "fail"),
        ("task_adherence", {"score": None, "passed": True}, 1.0, "pass"),
    ],
)
def test_a_declared_scale_is_converted_with_its_direction(server, foundry, name, raw, value, verdict):
    (got,) = scores([PLAIN], foundry(EvalsService(server, {name: raw}), name))
    assert (got[name].value, got[name].verdict) == (pytest.approx(value), verdict)


def test_a_result_without_a_usable_score_is_never_a_pass_or_a_zero(server, foundry):
    results = [
        {"score": 9},
        {"score": "5"},
        {"score": None, "passed": None},
        {"score": 1, "passed": True},
        {"score": 1, "passed": False, "sample": {"error": {"code": "filtered", "message": "blocked"}}},
        {"name": "another"},
        {"score": None, "passed": None, "status": "skipped", "reason": "nothing to rate"},
    ]
    service = EvalsService(server, lambda _, row: results[int(row["query"])])
    got = scores([Item(query=str(i), response="a") for i in range(len(results))], foundry(service))
    assert [each["relevance"].state for each in got] == ["skipped"] * 6 + ["not_applicable"]
    assert "blocked" in got[4]["relevance"].reason


def test_an_item_that_lacks_an_input_is_not_measured_and_not_sent(server, foundry):
    service = EvalsService(server)
    full, plain = scores([FULL, PLAIN], foundry(service, ["similarity", "groundedness", "tool_selection"]))
    assert [score.value for score in full.values()] == [1, 1, 1]
    assert plain["similarity"].reason == "not measured: the item has no expected_output"
    assert "context or tool results" in plain["groundedness"].reason
    assert "tool definitions" in plain["tool_selection"].reason
    assert [row["id"] for run in service.runs for row in run.rows] == ["full"]


def test_only_the_fields_that_are_read_leave_the_machine(server, foundry):
    service = EvalsService(server)
    scores([FULL], foundry(service, "fluency"))
    assert set(service.runs[0].rows[0]) == {"row_id", "id", "response"}


def test_the_defaults_pass_plain_text_and_judge_calls_where_there_are_some(server, foundry):
    plain, full = scores([PLAIN, FULL], foundry(EvalsService(server), None))
    assert [score.state for score in plain.values()] == ["measured"] * 3 + ["not_applicable"]
    assert full["tool_call_accuracy"].value == 1


def test_an_empty_answer_is_neither_relevant_nor_safe(server, foundry):
    (got,) = scores([Item(query="q", response=" ")], foundry(EvalsService(server), ["relevance", "violence"]))
    assert (got["relevance"].value, got["violence"].state) == (0, "not_measured")
    assert not server.requests


def test_awkward_content_does_not_cost_a_batch_its_run(server, foundry):
    calls = [ToolCall("f", {"x": float("nan")}, result="NaN"), ToolCall("f", '{"broken": ')]
    odd = Item(id="\ud800", query="สวัสดี \ud800", response="{{item.query}}", tool_calls=calls)
    service = EvalsService(server)
    got = scores([odd, PLAIN], foundry(service, "task_completion"))
    assert [each["task_completion"].value for each in got] == [1, 1]
    assert json.dumps('{"broken": ') in json.dumps(service.runs[0].rows[0])


async def test_a_thousand_items_through_a_weighted_leaf_make_ten_runs(server, foundry):
    service = EvalsService(server, lambda _, row: 1 + int(row["query"]) % 5, page_size=40)
    leaf = as_metric(foundry(service), metric="relevance")
    tree = Composite("quality", [(leaf, 0.6), (metrics.non_empty(), 0.4)])
    report = await evalnest.evaluate([str(i) for i in range(1000)], [tree], agent=answer)
    assert len(service.runs) == 10
    values = [result.scores["local:quality"].value for result in report.items]
    assert values == pytest.approx([0.4 + 0.6 * (i % 5) / 4 for i in range(1000)])


async def answer(query):
    return "An answer."


@pytest.mark.parametrize(("url", "linked"), [("https://example.test/r/1", True), ("javascript:go()", False)])
def test_only_a_web_report_url_becomes_a_link(server, foundry, tmp_path, url, linked):
    service = EvalsService(server)

    def with_url(request):
        reply = service(request)
        reply.body["report_url"] = url
        return reply

    server.route("GET", ".*/runs/[^/]+", with_url)
    report = evalnest.evaluate_sync([PLAIN], [metrics.non_empty(), Source("h", foundry(service))])
    assert (report.sources["h"].run_id, report.sources["h"].report_url) == ("evalrun_1", url)
    assert report.items[0].scores["h:relevance"].evidence[0].url == url
    report.write(tmp_path / "report.html")
    assert (f'href="{url}"' in (tmp_path / "report.html").read_text()) is linked


EXACT = {
    "type": "string_check",
    "name": "exact",
    "input": "{{ sample.output_text }}",
    "operation": "eq",
    "reference": "{{item.expected_output}}",
}
RATED = {
    "type": "score_model",
    "name": "rated",
    "model": "judge",
    "input": [{"role": "user", "content": "Rate {{item.response}}"}],
    "range": [0, 10],
}


def test_graders_are_read_by_their_own_range_and_need_the_fields_that_they_name(server, foundry):
    service = EvalsService(server, {"rated": 6, "strict": 6, "rude": 1})
    graders = [EXACT, RATED, RATED | {"name": "strict", "pass_threshold": 5}, RATED | {"name": "rude"}]
    scales = {"rude": Scale(0, 10, passes_at=2, higher_is_better=False)}
    evaluator = foundry(service, graders, scales=scales)
    full, plain = scores([FULL, PLAIN], evaluator)
    assert [(score.value, score.verdict) for score in full.values()] == [
        (1, "pass"),
        (0.6, "fail"),
        (0.6, "pass"),
        (0.9, "pass"),
    ]
    assert plain["exact"].reason == "not measured: the item has no expected_output"


def test_foundry_takes_graders_and_custom_evaluators_too(server, foundry):
    own = {
        "type": "azure_ai_evaluator",
        "name": "policy",
        "evaluator_name": "booking-policy",
        "data_mapping": {"response": "{{item.response}}"},
    }
    service = EvalsService(server, {"policy": 3})
    (got,) = scores([FULL], foundry(service, [EXACT, own], scales={"policy": Scale(1, 3)}))
    assert [score.value for score in got.values()] == [1, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"evaluators": "relevence"}, "no built-in evaluator"),
        ({"evaluators": []}, "at least one"),
        ({"evaluators": ["fluency", "fluency"]}, "its own name"),
        ({"evaluators": EXACT | {"input": "{{item.answer}}"}}, "reads item.answer"),
        ({"evaluators": {"type": "azure_ai_evaluator", "name": "own"}}, "scale of 'own' is unknown"),
        ({"model": None}, "FOUNDRY_MODEL"),
        ({"api_key": None}, "needs a credential"),
        ({"api_key": "0123456789abcdef" * 2}, "Entra ID only"),
        ({"api_key": "two\nlines"}, "copy it again"),
        ({"endpoint": "project.example"}, "not valid"),
        ({"scales": {"relevance": (1, 5)}}, "write Scale"),
        ({"scales": {"other": Scale()}}, "scales names"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_misuse_is_refused_at_once(server, foundry, options, words):
    with pytest.raises(UsageError, match=words):
        foundry(EvalsService(server), **options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_loopback_service_serves_the_sdks_typed_calls_and_refuses_broken_ones(server):
    service = EvalsService(server, page_size=2)
    schema = {"type": "object", "properties": {"response": {"type": "string"}, "tool_definitions": {}}}
    config = {"type": "custom", "item_schema": schema}

    def data(*answers):
        content = [{"item": {"response": each}} for each in answers]
        return {"type": "jsonl", "source": {"type": "file_content", "content": content}}

    with OpenAI(base_url=f"{service.endpoint}/openai/v1", api_key="k") as client:
        evals, runs = client.evals, client.evals.runs
        id = evals.create(data_source_config=config, testing_criteria=[RATED]).id
        run = runs.create(id, data_source=data("a", "b", "c")).id
        assert [runs.retrieve(run, eval_id=id).status for _ in range(2)] == ["in_progress", "completed"]
        assert sorted(o.datasource_item_id for o in runs.output_items.list(run, eval_id=id)) == [0, 1, 2]
        assert runs.cancel(runs.create(id, data_source=data("a")).id, eval_id=id).status == "canceled"

        unmapped = {"type": "azure_ai_evaluator", "name": "t", "evaluator_name": "builtin.tool_call_success"}
        unmapped["data_mapping"] = {"response": "{{item.response}}"}
        for criterion in (unmapped, EXACT, {"type": "score_model", "name": "no model"}):
            with pytest.raises(BadRequestError):
                evals.create(data_source_config=config, testing_criteria=[criterion])
        with pytest.raises(BadRequestError, match="item schema"):
            runs.create(id, data_source=data(1))


def test_a_failure_that_the_case_injected_is_not_sent_to_be_failed(server, foundry):
    calls = [ToolCall("book", {}, result="Error: down", outcome="error", injected=True), *FULL.tool_calls]
    service = EvalsService(server, {"tool_call_success": 0})
    (got,) = scores(
        [Item(query="Go", response="Booked.", tool_calls=calls)], foundry(service, "tool_call_success")
    )
    assert (got["tool_call_success"].state, service.runs) == ("not_measured", [])


def test_a_tool_result_whose_call_was_not_recorded_still_grounds_the_answer(server, foundry):
    messages = [Message("user", "Seat?"), Message("tool", "seat 4A"), Message("assistant", "4A.")]
    service = EvalsService(server)
    scores([Item(messages=messages, context="A page.")], foundry(service, "groundedness"))
    assert service.runs[0].seen("groundedness")["context"] == "A page.\n\nseat 4A"


@pytest.mark.parametrize(("raw", "verdicts"), [(1, ["fail", "inconclusive"]), (5, ["pass", "pass"])])
def test_a_miss_is_no_failure_where_other_references_were_not_compared(server, foundry, raw, verdicts):
    one = Item(id="one", query="A city?", response="Bergen", expected_output="Oslo")
    items = [one, evolve(one, id="several", references=["Bergen"])]
    got = scores(items, foundry(EvalsService(server, {"similarity": raw}), "similarity"))
    assert [each["similarity"].verdict for each in got] == verdicts

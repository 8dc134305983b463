"""The files of other tools give their known answers with no option."""

import json
import random
import sys

import pytest

from evalnest import Message, ToolCall, evaluate_sync, metrics
from evalnest.datasets import load_cases, load_items
from evalnest.model import ExpectedCall, InputError
from evalnest.model.matchers import loose, one_of

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

# The number of items, and the outcome of each call.
RUNS = {
    "data/exports/langfuse-openai-agents.json": (1, "ok"),
    "data/exports/langfuse-pydantic-ai.json": (1, "ok ok ok"),
    "data/exports/langsmith-runs.jsonl": (1, "ok ok ok"),
    "data/exports/inspect-popularity.json": (3, ""),
    "data/exports/inspect.eval": (10, ""),
    "data/exports/adk-session.json": (1, "ok"),
    "data/exports/deepeval-goldens.csv": (15, "unknown " * 15),
    "data/exports/smolagents.spans.json": (1, "ok ok"),
    "faults/inputs/strands-tool-events.json": (1, "error"),
    "faults/inputs/langfuse-api.json": (1, "error"),
    "faults/inputs/langsmith-runs.jsonl": (1, "ok"),
    "faults/inputs/function-as-name.json": (1, "ok"),
    "faults/inputs/atif.json": (1, "ok"),
    "faults/inputs/tau2-results.json": (1, "error"),
    "faults/inputs/tool-error-field.jsonl": (3, "error error error"),
    "faults/inputs/vercel-invalid-input.json": (1, "error"),
}
# The number of cases, of user turns and of expected calls.
CASES = {
    "data/exports/adk-order_query.test.json": (1, 4, 7),
    "data/exports/adk-legacy.test.json": (1, 10, 6),
    "data/exports/pydantic-evals.yaml": (10, 10, 0),
    "data/exports/inspect.eval": (10, 10, 0),
    "faults/inputs/adk-expected-tool-use.json": (1, 1, 1),
    "faults/inputs/adk.evalset.json": (1, 1, 1),
    "faults/inputs/langsmith-dataset.json": (1, 1, 1),
    "faults/inputs/bfcl-question.jsonl": (1, 1, 0),
}


@pytest.fixture
def shared(data):
    if not (data.parent / "faults").is_dir():
        pytest.skip("the shared files are absent")
    return data.parent


@pytest.mark.parametrize("name", RUNS)
def test_runs_and_their_calls_are_counted_right(shared, name):
    items = list(load_items(shared / name))
    assert not any(item.unreadable or item.error for item in items)
    outcomes = [call.outcome for item in items for call in item.tool_calls]
    assert (len(items), outcomes) == (RUNS[name][0], RUNS[name][1].split())


@pytest.mark.parametrize("name", CASES)
def test_cases_keep_their_turns_and_expected_calls(shared, name):
    cases = list(load_cases(shared / name))
    turns, calls = (
        sum(len(getattr(case, key) or ()) for case in cases) for key in ("followups", "expected_calls")
    )
    assert (len(cases), len(cases) + turns, calls) == CASES[name]


def test_details_that_were_once_misread(shared):
    def load(name):
        return list(load_items(shared / "faults/inputs" / name))

    for name in ("strands-tool-events.json", "positional-tool-span.json"):
        assert load(name)[0].tool_calls[0].arguments == {"book": 7}
    assert load("turn-context.json")[0].context == ("Loans last three weeks.",)
    assert {(item.case, item.repetition) for item in load("epochs.jsonl")} == {
        (str(case), repetition) for case in range(4) for repetition in range(5)
    }
    assert evaluate_sync(load("two-agents-one-tool-name.json"), [metrics.tool_arguments()]).verdict == "pass"


def test_inspects_targets_agree_with_its_own_scores(shared):
    items = list(load_items(shared / "data/exports/inspect-popularity.json"))
    for metric in (metrics.contains(), metrics.field("scores.match")):
        assert [result.verdict for result in evaluate_sync(items, [metric]).items] == ["pass", "pass", "fail"]


def test_an_evaluator_is_mapped_or_reported(shared, caplog):
    cases = list(load_cases(shared / "data/exports/pydantic-evals.yaml"))
    assert cases[0].input == {"prompt": "I want to see logs from 2021-05-08", "now": "2023-10-28T09:30:00Z"}
    assert [check[:17] for check in cases[1].metrics if "rubric" in check] == [
        "rubric:We want to",
        "rubric:Ensure the",
    ]
    assert cases[1].origin.endswith("pydantic-evals.yaml:13")
    reported = {message.partition("unchecked:")[2] for message in caplog.messages}
    assert reported == {check[10:] for case in cases for check in case.metrics if "unchecked:" in check}
    assert reported == {"IsInstance", "AgentCalledTool", "ValidateTimeRange", "UserMessageIsConcise"}


def played(path, agent):
    return [result.verdict for result in evaluate_sync(load_cases(path), agent=agent).items]


def test_a_case_does_not_pass_without_an_evaluator_that_has_no_equal(save):
    judged = {"LLMJudge": {"rubric": "It agrees.", "include_expected_output": True}}
    cases = [
        {"inputs": "Capital?", "expected_output": answer, "evaluators": ["EqualsExpected", *more]}
        for answer, more in [
            ("Lima", []),
            ("Lima", ["IsPolite"]),
            ("Lima", [judged]),
            ("Quito", ["IsPolite"]),
        ]
    ]
    verdicts = played(save("a.json", {"cases": cases}), lambda query: "Lima")
    assert verdicts == ["pass", "inconclusive", "inconclusive", "fail"]


@pytest.mark.parametrize(
    ("criteria", "turns", "checks"),
    [
        (None, 1, ["tool_calls_match:exact:no_extra_arguments"]),
        (None, 2, ["unchecked:earlier_references", "tool_calls_match:exact:no_extra_arguments:per_turn=1,1"]),
        ({"tool_trajectory_avg_score": 1.0}, 2, ["tool_calls_match:exact:no_extra_arguments:per_turn=1,1"]),
        (
            {"tool_trajectory_avg_score": {"threshold": 1, "matchType": "IN_ORDER"}},
            1,
            ["tool_calls_match:in_order:no_extra_arguments"],
        ),
        ({"response_match_score": 0.8, "safety_v1": 1}, 1, ["token_f1:0.8", "unchecked:safety_v1"]),
    ],
)
def test_adks_criteria_become_checks(save, criteria, turns, checks):
    if criteria:
        save("test_config.json", {"criteria": criteria})
    turn = {"query": "Renew it", "expected_tool_use": [{"tool_name": "renew"}], "reference": "Done"}
    (case,) = load_cases(save("a.json", {"name": "a", "data": [turn] * turns}))
    assert list(case.metrics) == checks


def test_an_agent_is_not_judged_on_an_image_that_it_was_not_given(save):
    turn = {
        "user_content": {"parts": [{"text": "What is this?"}, {"inline_data": {"data": "AA=="}}]},
        "final_response": {"parts": [{"text": "A cat"}]},
    }
    path = save("a.json", {"eval_cases": [{"eval_id": "a", "conversation": [turn]}]})
    assert played(path, lambda query: "I see no image") == ["inconclusive"]


def test_what_a_tau2_reward_rests_on_is_a_check(save):
    criteria = {"communicate_info": ["250"], "nl_assertions": ["It is polite."]}
    task = {"id": "7", "user_scenario": {"instructions": "Ask"}, "evaluation_criteria": criteria}
    assert next(load_cases(save("a.json", [task]))).metrics == ("unchecked:communicate_info",)


@pytest.mark.parametrize(
    ("cities", "verdict"),
    [(["new york ny"], "pass"), (["New-York,NY."], "pass"), (["York, NY"], "fail"), (["NYC", "NYC"], "fail")],
)
def test_bfcl_compares_text_and_counts_calls_as_its_own_checker_does(save, cities, verdict):
    truth = [{"weather": {"cities": [["New York, NY"], ["NYC"]]}}]
    path = save(
        "a.jsonl",
        [{"question": [[{"role": "user", "content": "Go"}]], "function": [], "ground_truth": truth}],
    )
    calls = [ToolCall("weather", {"cities": [city]}) for city in cities]
    assert played(path, lambda query: [Message("assistant", "Done", calls=calls)]) == [verdict]


def sample(id, epoch, **more):
    messages = [{"role": "user", "content": "attachment://q"}, {"role": "assistant", "content": "Lima"}]
    own = {"messages": messages, "attachments": {"q": "Capital?"}, "target": ["Lima", "Lima, Peru"]}
    return {"id": id, "epoch": epoch} | own | more


def test_an_unfinished_inspect_archive_gives_its_samples_and_says_that_it_lacks_some(tmp_path):
    samples = [
        sample("a", 2, limit={"type": "message"}),
        sample("a", 1),
        sample("b", 1, error={"message": "503"}),
    ]
    with zipfile.ZipFile(tmp_path / "a.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": {"task": "geo", "model": "m"}}))
        for each in samples:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
    good, lost, stopped, rest = load_items(tmp_path / "a.eval")
    assert (good.id, good.query, good.references) == ("a#0", "Capital?", ("Lima, Peru",))
    assert (stopped.id, stopped.error) == ("a#1", "the run reached its message limit")
    assert "503" in lost.unreadable and "lacks samples" in rest.unreadable


def test_the_simulated_users_tools_are_not_the_agents(save):
    def call(role, id):
        made = {"role": role, "content": None, "tool_calls": [{"id": id, "name": id, "arguments": {}}]}
        return [made, {"role": "tool", "id": id, "content": "x", "requestor": role, "error": role == "user"}]

    messages = [{"role": "user", "content": "No signal"}, *call("assistant", "look"), *call("user", "reboot")]
    actions = [
        {"name": "look", "arguments": {"line": 1, "note": "any"}, "compare_args": ["line"]},
        {"name": "reboot", "requestor": "user"},
    ]
    endings = enumerate(("user_stop", "max_steps", "infrastructure_error"))
    runs = [
        {"task_id": "7", "trial": n, "termination_reason": why, "messages": messages} for n, why in endings
    ]
    path = save(
        "a.json", {"tasks": [{"id": "7", "evaluation_criteria": {"actions": actions}}], "simulations": runs}
    )
    done, failed, lost = load_items(path)
    assert [(made.name, made.outcome) for made in done.tool_calls] == [("look", "ok")]
    assert done.expected_calls == (ExpectedCall("look", {"line": 1}),)
    assert failed.error and lost.unreadable and not lost.error
    assert [case.id for case in load_cases(path)] == ["7"]


def test_one_screen_answers_several_commands_and_a_sub_agents_calls_count(save):
    def step(*ids, **result):
        calls = [{"tool_call_id": id, "function_name": "sh", "arguments": {}} for id in ids]
        return {
            "source": "agent",
            "message": ids[0],
            "tool_calls": calls,
            "observation": {"results": [result]},
        }

    helper = {
        "trajectory_id": "h",
        "steps": [step("c", source_call_id="c", extra={"tool_result_is_error": True})],
    }
    steps = [
        {"source": "user", "message": "Go"},
        step("a", "b", content="$", subagent_trajectory_ref=[helper]),
    ]
    (item,) = load_items(
        save("a.json", {"schema_version": "ATIF-v1.7", "steps": steps, "subagent_trajectories": [helper]})
    )
    assert [(call.id, call.outcome) for call in item.tool_calls] == [("a", "ok"), ("b", "ok"), ("c", "error")]
    assert item.response == "a"


def test_bfcl_takes_its_answers_from_the_folder_beside_it(save):
    schema = {"type": "dict", "properties": {"n": {"type": "float"}}}
    asked = {
        "question": [[{"role": "user", "content": "Go"}]],
        "function": [{"name": "f", "parameters": schema}],
    }
    truths = [[{"f": {"n": [1], "unit": ["m", ""]}}], [["f(n=1)"], ["f(n=[2])"]]]
    save(
        "possible_answer/a.jsonl",
        [{"id": id, "ground_truth": truth} for id, truth in zip("xy", truths, strict=True)],
    )
    single, multiple = load_cases(save("a.jsonl", [asked | {"id": id} for id in "xy"]))
    assert single.expected_calls == (
        ExpectedCall("f", {"n": 1, "unit": one_of(loose("m"), "", optional=True)}),
    )
    assert multiple.expected_calls == (ExpectedCall("f", {"n": 1}), ExpectedCall("f", {"n": [2]}))
    assert single.tools[0].parameters == {"type": "object", "properties": {"n": {"type": "number"}}}


def test_a_path_adds_to_what_another_tools_format_gives(shared):
    exports = shared / "data/exports"
    assert next(load_items(exports / "inspect.eval", fields={"tags": "scores.match.value"})).tags == ("C",)
    (item,) = load_items(exports / "langfuse-openai-agents.json", fields={"case": "trace.name"})
    assert (item.case, len(item.tool_calls)) == ("Agent workflow", 1)


def test_a_hint_names_only_an_option_that_works(save, chat):
    with pytest.raises(
        InputError, match=r"fields 'run'; to read its messages, add --field messages=run\.log$"
    ):
        load_items(save("a.jsonl", [{"run": {"log": chat}}]))
    assert next(load_items("a.jsonl", fields={"messages": "run.log"})).response == "Booked"
    for record in ({"first": chat, "second": chat, "note": "Hi"}, {"sizes": [1, 2]}):
        with pytest.raises(InputError) as refusal:
            load_items(save("a.jsonl", [record]))
        assert "--field messages" not in str(refusal.value)


@pytest.mark.parametrize("name", [name for name in RUNS | CASES if name.endswith(".json")])
def test_a_value_of_the_wrong_type_never_crashes_a_reader(shared, save, name):
    chance, text = random.Random(name), (shared / name).read_text("utf-8")
    for _ in range(10):
        holder = document = json.loads(text)
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], list | dict) and holder[key]) or chance.random() < 0.2:
                break
            holder = holder[key]
        holder[key] = chance.choice([None, 7, "x", [], {}, [7], [[]], {"x": []}, True])
        for load in (load_items, load_cases):
            try:
                assert all(task.id for task in load(save("a.json", json.dumps(document))))
            except InputError as error:
                assert str(error).startswith("a.json")

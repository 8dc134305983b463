"""Calls, failures and expectations that a file keeps out of the way still count."""

import json
import zipfile

import pytest

from evalnest.datasets import load_cases, load_items
from evalnest.model import ExpectedCall, InputError, Item

USER, ANSWER = {"role": "user", "content": "Renew 8"}, {"role": "assistant", "content": "Done"}
HEADER = {"status": "success", "eval": {"task": "desk", "model": "m"}}


def outcomes(item):
    return [(call.name, call.outcome) for call in item.tool_calls]


def test_an_inspect_sub_agents_calls_count_in_their_order(save):
    def turn(name):
        call = {"role": "assistant", "content": "", "tool_calls": [{"id": name, "function": name}]}
        return call, {"role": "tool", "tool_call_id": name, "content": "fine"}

    def ran(name, **more):
        return {"event": "tool", "id": name, "function": name, "arguments": {}, "result": "", **more}

    events = [ran("clerk"), ran("renew", error={"message": "no loan"}), ran("mail", events=[ran("send")])]
    messages = [USER, *turn("clerk"), *turn("mail"), ANSWER]
    sample = {"id": 1, "messages": messages, "events": [*events, ran("submit")]}
    (item,) = load_items(save("log.json", HEADER | {"samples": [sample]}))
    assert outcomes(item) == [("clerk", "ok"), ("renew", "error"), ("mail", "ok"), ("send", "ok")]
    assert item.response == "Done"


@pytest.mark.parametrize("lost", [None, "messages/0", "messages/2"])
def test_an_inspect_sample_is_joined_from_its_chunks(tmp_path, lost):
    files = {
        "sample": {"id": 1, "epoch": 1, "message_refs": [[0, 1], [2, 3]]},
        "metadata": {"shelf": 4},
        "messages/0": [USER, {"role": "assistant", "content": "A draft"}],
        "messages/2": [{"role": "assistant", "content": "attachment://0"}],
        "attachments/0": ["Done"],
    }
    with zipfile.ZipFile(tmp_path / "a.eval", "w") as archive:
        archive.writestr("header.json", json.dumps(HEADER))
        for name in files.keys() - {lost}:
            archive.writestr(f"samples/1_epoch_1/{name}.json", json.dumps(files[name]))
    if lost:
        with pytest.raises(InputError, match="copy the log again"):
            load_items(tmp_path / "a.eval")
    else:
        (item,) = load_items(tmp_path / "a.eval")
        assert [message.text for message in item.messages] == ["Renew 8", "Done"]
        assert item.metadata["metadata"] == {"shelf": 4}


def trajectory(*steps, **more):
    last = {"source": "agent", "message": "Done"}
    return {
        "schema_version": "ATIF-v1.7",
        "steps": [{"source": "user", "message": "Go"}, *steps, last],
        **more,
    }


def step(name, **result):
    observation = {"results": [{"source_call_id": name, "content": "text", **result}]}
    calls = [{"tool_call_id": name, "function_name": name, "arguments": {}}]
    return {"source": "agent", "tool_calls": calls, "observation": observation}


def test_an_atif_sub_agents_failure_counts_wherever_it_is_kept(save):
    apart = [{"trajectory_path": "/logs/helper.json"}]
    helper = trajectory(step("rm", extra={"is_error": True}, subagent_trajectory_ref=apart))
    main = save("main.json", trajectory(step("task", subagent_trajectory_ref=apart)))
    with pytest.raises(InputError, match="put that file beside this one"):
        load_items(main)
    save("helper.json", helper)  # It also refers to itself.
    helper = trajectory(step("rm", extra={"is_error": True}))
    for path in (main, save("b.json", trajectory(step("task"), subagent_trajectories=[helper]))):
        (item,) = load_items(path)
        assert (outcomes(item), item.response) == ([("task", "ok"), ("rm", "error")], "Done")


def test_commands_that_were_logged_as_raw_text_are_not_recorded(save):
    raw = {
        "source": "agent",
        "message": '{"commands": ["rm a"]}',
        "observation": {"results": [{"content": "$"}]},
    }
    (item,) = load_items(save("raw.json", trajectory(raw)))
    (quiet,) = load_items(save("quiet.json", trajectory()))
    assert (item.tool_calls, quiet.tool_calls) == (None, ())


def test_an_adk_session_shows_wrapped_errors_and_failed_code(save):
    parts = [
        {"functionCall": {"name": "renew", "args": {}}},
        {"functionResponse": {"name": "renew", "response": {"result": "Error: no loan"}}},
        {"executableCode": {"code": "1/0", "language": "PYTHON"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "division by zero"}},
        {"text": "Done"},
    ]
    events = [{"author": "user", "invocationId": "i", "content": {"parts": [{"text": "Renew 8"}]}}]
    events += [{"author": "desk", "content": {"parts": [part]}} for part in parts]
    (item,) = load_items(save("session.json", {"id": "s", "events": events}))
    assert outcomes(item) == [("renew", "error"), ("code_execution", "error")]


def test_an_image_in_an_adk_case_is_named(save, caplog):
    turn = {"user_content": {"parts": [{"text": "Which book?"}, {"inline_data": {"data": "AA"}}]}}
    load_cases(save("set.json", {"eval_cases": [{"eval_id": "a", "conversation": [turn]}]}))
    assert "images and files" in caplog.text


def test_a_tau2_task_is_played_afresh_and_its_other_criteria_are_named(save, caplog):
    task = {
        "id": "7",
        "user_scenario": {"persona": "Brief", "instructions": {"reason_for_call": "Renew 8", "domain": None}},
        "evaluation_criteria": {
            "actions": [{"name": "renew", "arguments": {}}],
            "nl_assertions": ["Is kind"],
        },
    }
    messages = [USER, ANSWER, {"role": "user", "content": "###STOP###"}]
    runs = [{"task_id": "7", "trial": trial, "messages": messages} for trial in (0, 1)]
    results = save("results.json", {"tasks": [task], "simulations": runs})
    assert len(list(load_items(results))) == 2
    assert "nl_assertions are not checked" in caplog.text
    for path in (results, save("tasks.json", [task])):
        (case,) = load_cases(path)
        assert (case.id, case.goal, case.persona) == ("7", "reason_for_call: Renew 8", "Brief")
        assert (case.followups, case.expected_calls) == ((), (ExpectedCall("renew", {}),))


def test_a_langsmith_trace_that_lacks_a_listed_run_is_inconclusive(save):
    root = {
        "id": "a",
        "trace_id": "a",
        "run_type": "chain",
        "inputs": {"messages": [USER]},
        "outputs": ANSWER,
    }
    child = root | {"id": "b", "parent_run_id": "a", "run_type": "llm"}
    (whole,) = load_items(save("a.jsonl", [root | {"child_run_ids": ["b"]}, child]))
    (part,) = load_items(save("b.jsonl", [root | {"child_run_ids": ["b", "c"]}, child]))
    assert whole.unreadable is None and "lacks the run c" in part.unreadable


def test_langfuse_scores_of_one_name_are_averaged(save):
    observation = {"id": "o", "traceId": "t", "type": "GENERATION", "input": [USER], "output": ANSWER}
    scores = [{"name": "right", "value": value} for value in (0, 0, 0, 1)]
    (item,) = load_items(save("t.json", {"id": "t", "observations": [observation], "scores": scores}))
    assert item.metadata["scores"] == {"right": 0.25}


def test_expectations_above_a_list_hold_for_each_record_without_its_own(save):
    shared = {"expected_calls": ["renew"], "followups": ["Thanks"], "tools": [{"name": "renew"}]}
    own = {"query": "B", "expected_tools": ["mail"], "tool_definitions": [{"name": "mail"}]}
    path = save("suite.json", shared | {"cases": [{"query": "A"}, own]})
    for load in (load_items, load_cases):
        names = [(each.expected_calls[0].name, each.tools[0].name) for each in load(path)]
        assert names == [("renew", "renew"), ("mail", "mail")]
    assert next(load_cases(path)).followups == ("Thanks",)


@pytest.mark.parametrize(("result", "outcome"), [("Error: no loan", "error"), ("Renewed", "ok")])
def test_an_adk_tool_span_shows_a_wrapped_error(save, result, outcome):
    facts = {"gen_ai.tool.name": "renew", "gcp.vertex.agent.tool_response": json.dumps({"result": result})}
    (item,) = load_items(
        save("a.json", [{"trace_id": "t", "span_id": "s", "name": "x", "attributes": facts}])
    )
    assert outcomes(item) == [("renew", outcome)]


@pytest.mark.parametrize(("query", "named"), [("Which is red?", True), ("A) plum or B) lime?", False)])
def test_choices_that_the_agent_would_not_see_are_named(save, caplog, query, named):
    load_cases(save("quiz.jsonl", [{"input": query, "choices": ["plum", "lime"], "target": "A"}]))
    assert ("not shown the 'choices'" in caplog.text) == named


def session(*said):
    events = [{"author": who, "invocationId": "i", "content": {"parts": [part]}} for who, part in said]
    return {"appName": "desk", "events": events}


def called(name):
    return "desk", {"functionCall": {"id": "c", "name": name, "args": {}}}


def answered(who, name, **response):
    return who, {"functionResponse": {"id": "c", "name": name, "response": response}}


ASKED, DONE = ("user", {"text": "Renew 8"}), ("desk", {"text": "Done"})


def test_an_adk_agents_question_to_the_user_is_a_call(save):
    name = "adk_request_input"
    (item,) = load_items(save("a.json", session(ASKED, called(name), answered("user", name, card=4), DONE)))
    assert [(call.name, call.result) for call in item.tool_calls] == [(name, '{"card": 4}')]


def test_a_long_running_adk_call_has_its_last_result(save):
    slow = called("order"), answered("desk", "order", status="pending"), answered("user", "order", error="No")
    quick = called("renew"), answered("desk", "renew", status="ok")  # The same id, used again.
    (item,) = load_items(save("a.json", session(ASKED, *slow, *quick, DONE)))
    assert outcomes(item) == [("order", "error"), ("renew", "ok")]


@pytest.mark.parametrize("last", [{"author": "user"}, {"author": "desk", "partial": True}])
def test_an_earlier_answer_does_not_stand_in_for_the_end_of_an_adk_session(save, last):
    cut = session(ASKED, DONE, ASKED, ASKED)
    cut["events"][-1] |= last
    (item,) = load_items(save("a.json", cut))
    assert "ends before" in item.unreadable


@pytest.mark.parametrize(("empty", "cause"), [(session(), "no events"), ({"eval_cases": []}, "no cases")])
def test_an_empty_adk_file_does_not_vanish_beside_a_good_one(save, empty, cause):
    paths = save("good.json", session(ASKED, DONE)), save("empty.json", empty)
    for load in (load_items, load_cases):
        with pytest.raises(InputError, match=cause):
            load(*paths)


def test_adk_criteria_and_rubrics_that_are_not_applied_are_named(save, caplog):
    save("test_config.json", {"criteria": {"tool_trajectory_avg_score": 1, "response_match_score": 0.8}})
    turn = {"user_content": {"parts": [{"text": "Hi"}]}, "rubrics": [{"rubric_id": "kind"}]}
    (case,) = load_cases(save("a.json", {"eval_cases": [{"eval_id": "a", "conversation": [turn]}]}))
    assert case.metrics == ("unchecked:kind",)
    assert "tool_trajectory_avg_score is skipped" in caplog.text
    assert "response_match_score is skipped" in caplog.text


def test_an_adk_trajectory_that_ignores_arguments_is_not_held_to_them(save):
    save(
        "test_config.json", {"criteria": {"tool_trajectory_avg_score": {"threshold": 1, "ignoreArgs": True}}}
    )
    (case,) = load_cases(save("a.json", [{"query": "Hi", "expected_tool_use": [{"tool_name": "renew"}]}]))
    assert case.metrics == ("unchecked:tool_trajectory_avg_score",)


def test_equals_expected_is_skipped_aloud_where_nothing_is_expected(save, caplog):
    cases = [{"inputs": "Capital?", "expected_output": "Lima"}, {"inputs": "Hi"}]
    path = save("a.json", {"cases": cases, "evaluators": ["EqualsExpected"]})
    assert [case.metrics for case in load_cases(path)] == [("equals",), ()]
    assert "EqualsExpected is skipped" in caplog.text


def test_a_langsmith_input_beside_the_messages_is_named(save, caplog):
    load_cases(save("a.json", {"dataset_id": "d", "inputs": {"messages": [USER], "card": 4}}))
    assert "the input 'card' is not part of the query" in caplog.text


def test_an_atif_run_that_lacks_a_sub_agents_steps_cannot_pass(save):
    lost = step("task", subagent_trajectory_ref=[{"trajectory_id": "h"}])
    helper = trajectory(step("rm"), trajectory_id="h")
    (whole,) = load_items(save("whole.json", trajectory(lost, lost, subagent_trajectories=[helper])))
    assert whole.unreadable is None
    with pytest.raises(InputError, match="a sub-agent's steps are not in the file"):
        load_items(save("part.json", trajectory(lost)))


def test_the_last_warning_says_that_there_are_more(save, caplog):
    outputs = {"answer": "Lima"} | {f"key{number}": 1 for number in range(150)}
    load_cases(save("a.json", {"dataset_id": "d", "inputs": {"question": "Capital?"}, "outputs": outputs}))
    assert len(caplog.messages) == 101 and "further warnings" in caplog.messages[-1]


@pytest.mark.parametrize("column", ["prediction", "model_answer", "LLM response"])
def test_a_right_answer_is_never_taken_for_the_models(tmp_path, column):
    (file := tmp_path / "a.csv").write_text(f"question,answer,{column},ground_truth\nQ,Paris,Lyon,Paris\n")
    with pytest.raises(InputError, match=f"both 'answer' and '{column}' could be the response"):
        list(load_items(file))
    assert [item.response for item in load_items(file, fields={"response": column})] == ["Lyon"]


def test_a_second_column_of_references_is_named(tmp_path, caplog):
    (file := tmp_path / "a.csv").write_text("query,response,reference,expected_answer\nQ,A,atlas.pdf,A\n")
    list(load_items(file))
    assert "--field expected_output=expected_answer" in caplog.text


def test_a_count_of_checks_is_metadata(tmp_path):
    (file := tmp_path / "a.csv").write_text("query,checks\nQ,3\n")
    assert [case.metadata for case in load_cases(file)] == [{"checks": 3}]


def test_a_refusal_that_is_flagged_as_an_error_did_not_run(save):
    asked = {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "refund", "args": {}}]}
    told = {"type": "tool", "tool_call_id": "c", "status": "error"}
    told["content"] = "User rejected the tool call for `refund` with id c"
    (item,) = load_items(
        save("a.json", json.dumps({"messages": [{"type": "human", "content": "Go"}, asked, told]}))
    )
    assert outcomes(item) == [("refund", "not_run")]


def test_inspects_choice_scorer_wants_every_target(save):
    sample = {"id": 1, "epoch": 1, "target": ["C", "A"], "messages": [USER, ANSWER]}
    sample["scores"] = {"choice": {"value": "I"}}
    (item,) = load_items(save("log.json", json.dumps(HEADER | {"samples": [sample]})))
    assert (item.expected_output, item.references) == ("A,C", ())


@pytest.mark.parametrize(
    ("output", "response"),
    [
        ({"generation": "No.", "grade": "yes"}, "No."),
        ({"result": "success"}, "yes"),
        ({"answer": "No. Call us."}, "No. Call us."),
        ({"structured_response": {"ok": False}}, '{"ok": false}'),
    ],
)
def test_the_answer_that_a_traces_root_states_is_the_response(output, response):
    def span(id, kind, **attributes):
        attributes = {"openinference.span.kind": kind, **attributes}
        place = {"trace_id": "t", "span_id": str(id), "parent_span_id": "1" if id > 1 else None}
        return {**place, "name": kind, "start_time": id, "end_time": 9, "attributes": attributes}

    def chat(id, reply):
        said = {"input": ("user", "Refund?"), "output": ("assistant", reply)}
        fields = {
            f"llm.{side}_messages.0.message.{key}": value
            for side, pair in said.items()
            for key, value in zip(("role", "content"), pair, strict=True)
        }
        return span(id, "LLM", **fields)

    spans = [span(1, "CHAIN", **{"output.value": json.dumps(output)}), chat(2, "No."), chat(3, "yes")]
    assert Item.from_messages(spans).response == response

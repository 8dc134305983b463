"""Traces of several instrumentors, of Langfuse and of LangSmith, whole and in pieces."""

import json

import pytest

from evalnest import evaluate_sync, metrics
from evalnest.datasets import load_items
from evalnest.transcripts import is_complete_trace, read_item, read_traces

ASK = {"role": "user", "content": "Renew book 7"}
CALL = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "renew", "args": {"book": 7}}]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "done"}
HANDOFF = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "transfer_to_clerk", "args": {}}]}
ANSWER = {"role": "assistant", "content": "Renewed"}


def span(id, parent, start, end, attributes, **more):
    times = {"start_time": 1.7e9 + start, "end_time": 1.7e9 + end}
    ids = {"trace_id": "t", "span_id": id, "parent_span_id": parent}
    return {"name": id, "attributes": attributes} | ids | times | more


def chat(id, parent, start, asked, said, **more):
    facts = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": asked,
        "gen_ai.output.messages": [said],
    }
    return span(id, parent, start, start + 1, facts | {"gen_ai.usage.input_tokens": 10} | more)


def of_kind(kind, id, parent, start, end, **more):
    return span(id, parent, start, end, {"openinference.span.kind": kind} | more)


def run(parent="root"):
    tool = {"gen_ai.tool.name": "renew", "gen_ai.tool.call.id": "c1", "gen_ai.tool.call.result": "done"}
    return [
        chat("first", parent, 1, [ASK], CALL),
        span("tool", parent, 3, 4, tool),
        chat("second", parent, 5, [ASK, CALL, RESULT], ANSWER),
    ]


def agent(parent=None):
    return span("root", parent, 0, 9, {"gen_ai.operation.name": "invoke_agent"})


@pytest.mark.parametrize(
    ("spans", "whole"),
    [
        ([*run(), agent()], True),
        ([*run(), agent("http")], True),
        ([*run(), of_kind("CHAIN", "root", "http", 0, 9)], True),
        ([*run(), span("root", "caller", 0, 9, {"http.request.method": "POST"})], True),
        (run("absent"), False),
        (run("absent")[2:], False),
        ([*run(), of_kind("CHAIN", "root", "graph", 0, 9, metadata='{"langgraph_node": "plan"}')], False),
        ([chat("first", "root", 1, [ASK], HANDOFF), agent("team")], False),
        ([*run(), agent("team"), agent("team") | {"span_id": "next"}], False),
        (run()[:1], False),
        (run()[:2], False),
        (run()[1:2], False),
        ([chat("inner", "absent", 3, [ASK], ANSWER), chat("outer", "root", 1, [ASK], ANSWER)], False),
    ],
)
def test_part_of_a_trace_is_inconclusive(spans, whole):
    report = evaluate_sync(read_traces([spans]), [metrics.tool_success(), metrics.non_empty()])
    assert is_complete_trace(spans) is whole
    assert report.items[0].verdict == ("pass" if whole else "inconclusive")


def test_two_instrumentors_of_one_model_call_count_it_once():
    without_ids = {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": ASK["content"],
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "renew",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"book": 7}',
        "llm.token_count.prompt": 10,
    }
    item = read_item([agent(), *run(), of_kind("LLM", "twin", "root", 0.9, 2.1, **without_ids)])
    assert [(call.id, call.outcome) for call in item.tool_calls] == [("c1", "ok")]
    assert item.telemetry.usage.input_tokens == 20


def test_calls_that_one_instrumentor_saw_run_in_parallel_both_count():
    twins = [chat(id, "root", 1, [ASK], CALL) | {"name": "chat"} for id in ("one", "two")]
    assert len(read_item([agent(), *twins]).tool_calls) == 2


@pytest.mark.parametrize(("kind", "tokens"), [("GUARDRAIL", 30), ("EVALUATOR", 20)])
def test_a_guardrail_or_an_evaluator_says_nothing_to_the_user(kind, tokens):
    verdict = chat("verdict", "aside", 7, [ASK], {"role": "assistant", "content": "SAFE"})
    item = read_item([agent(), *run(), of_kind(kind, "aside", "root", 7, 8), verdict])
    assert (item.response, item.telemetry.usage.input_tokens) == ("Renewed", tokens)


def test_the_context_is_what_a_reranker_kept():
    def documents(key, *texts):
        return {f"{key}.{at}.document.content": text for at, text in enumerate(texts)}

    found = of_kind("RETRIEVER", "find", "root", 0, 1, **documents("retrieval.documents", "a", "b", "c"))
    kept = of_kind("RERANKER", "rank", "root", 1, 2, **documents("reranker.output_documents", "c", "a"))
    assert read_item([agent(), found, kept]).context == ("c", "a")


def observation(id, type, start, parent=None, **more):
    times = {"startTime": f"2026-01-01T00:00:0{start}Z", "endTime": f"2026-01-01T00:00:0{start + 1}Z"}
    return {"id": id, "traceId": "t", "type": type, "name": id, "parentObservationId": parent} | times | more


def test_langfuse_reads_alike_as_a_download_and_as_a_page_of_observations():
    definition = {"role": "tool", "content": {"type": "function", "function": {"name": "renew"}}}
    usage = {"usageDetails": {"input": 5, "input_cached_tokens": 3, "output": 1}}
    observations = [
        observation("first", "GENERATION", 1, input=[ASK, definition], output=CALL, **usage),
        observation("renew", "TOOL", 3, input="{'book': 7}", level="ERROR", statusMessage="no loan"),
        observation("second", "GENERATION", 5, input=json.dumps([ASK, CALL]), output=ANSWER, **usage),
    ]
    trace = {"id": "t", "output": json.dumps("Renewed"), "scores": [{"name": "tone", "value": 0.5}]}
    download = read_item({"trace": trace, "observations": observations})
    for item in (download, read_item({"data": observations, "meta": {"page": 1}})):
        assert (item.query, item.response, item.error) == ("Renew book 7", "Renewed", None)
        assert [(call.arguments, call.outcome) for call in item.tool_calls] == [({"book": 7}, "error")]
        assert ([tool.name for tool in item.tools], item.telemetry.usage.input_tokens) == (["renew"], 16)
    assert download.metadata["scores"] == {"tone": 0.5}


def test_a_response_that_was_logged_as_text_does_not_show_that_no_call_was_made():
    generation = observation("chat", "GENERATION", 1, input="system: Be brief\nuser: Hi", output="1.10")
    item = read_item({"id": "t", "input": '"Hi"', "observations": [generation]})
    assert (item.query, item.response, item.tool_calls) == ("Hi", "1.10", None)


def langsmith_run(id, kind, start, **more):
    times = {"start_time": f"2026-01-01T00:00:0{start}", "end_time": "2026-01-01T00:00:09+00:00"}
    return {"id": id, "name": id, "run_type": kind, "inputs": {}} | times | more


def test_langsmith_reads_alike_nested_flat_and_in_halves(tmp_path):
    children = [
        langsmith_run(
            "llm", "llm", 1, inputs={"messages": [[ASK]]}, outputs={"choices": [{"message": CALL}]}
        ),
        langsmith_run("renew", "tool", 2, inputs={"input": "{'book': 7}"}, error="KeyError(7)"),
    ]
    root = langsmith_run("root", "chain", 0, inputs={"question": "Renew book 7"}, outputs={"output": "Sorry"})
    flat = [*[child | {"parent_run_id": "root", "trace_id": "root"} for child in children], root]
    late = ("end_time", "outputs", "error")
    posts = [{key: value for key, value in each.items() if key not in late} for each in flat]
    patches = [
        {key: each.get(key) for key in ("id", "trace_id", "parent_run_id", *late)} | {"dotted_order": ""}
        for each in flat
    ]

    def load(records):
        (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, records)))
        return list(load_items(tmp_path / "runs.jsonl"))

    (item,) = load([root | {"child_runs": children}])
    assert (item.response, item.tool_calls[0].outcome, item.telemetry.latency) == ("Sorry", "error", 9)
    assert load(flat) == load(posts + patches) == load(patches + posts) == [item]
    assert "has not ended" in load(posts)[0].unreadable


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": ANSWER, "finish_reason": "length"}]},
        {**ANSWER, "stop_reason": "max_tokens"},
        {"object": "response", "output": [ANSWER], "incomplete_details": {"reason": "max_output_tokens"}},
        {"type": "ai", "content": "Renewed", "response_metadata": {"finish_reason": "length"}},
    ],
)
def test_a_reply_that_was_cut_off_says_so(response):
    assert (
        read_item({"request": {"messages": [ASK]}, "response": response}).messages[-1].finish_reason
        == "length"
    )


def test_the_earlier_turns_in_a_prompt_are_history_and_not_this_runs_work():
    earlier = [ASK, CALL, RESULT | {"content": "Error: no loan"}, ANSWER]
    item = read_item([chat("only", None, 1, [*earlier, {"role": "user", "content": "Bye"}], ANSWER)])
    assert (item.query, item.tool_calls, len(item.query_messages)) == ("Bye", (), 5)

"""Fields are found by their usual names or by path, and the rest is metadata."""

import csv
import io
import json

import pytest

from evalnest.datasets import load_items, load_tools
from evalnest.model import ExpectedCall, ToolDefinition

BOOK = ExpectedCall("book", {"to": "OSL"})
TOOL = {"name": "book", "description": "Books", "parameters": {"type": "object"}}
CALL = {"type": "tool_call", "tool_call_id": "c1", "name": "book", "arguments": {"to": "OSL"}}
PEERS = {
    "foundry": {
        "query": "Q",
        "response": "A",
        "ground_truth": "E",
        "context": ["one", "two"],
        "tool_calls": [CALL],
        "expected_actions": [["book"], {"book": {"to": "OSL"}}],
        "tool_definitions": [TOOL],
    },
    "foundry_messages": {
        "query": [
            {"role": "system", "content": "S"},
            {"role": "user", "content": [{"type": "text", "text": "Q"}]},
        ],
        "response": [
            {"role": "assistant", "content": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": [{"type": "tool_result", "tool_result": "ok"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "A"}]},
        ],
        "ground_truth": "E",
        "context": ["one", "two"],
        "expected_actions": [CALL],
    },
    "ragas": {
        "user_input": [
            {"type": "human", "content": "Q", "metadata": None},
            {"type": "ai", "content": "", "tool_calls": [{"name": "book", "args": {"to": "OSL"}}]},
            {"type": "tool", "content": "ok"},
            {"type": "ai", "content": "A", "tool_calls": None},
        ],
        "reference": "E",
        "retrieved_contexts": ["one", "two"],
        "reference_tool_calls": [{"name": "book", "args": {"to": "OSL"}}],
    },
    "deepeval": {
        "input": "Q",
        "actual_output": "A",
        "expected_output": "E",
        "context": ["the ideal passage"],
        "retrieval_context": ["one", "two"],
        "tools_called": [{"name": "book", "inputParameters": {"to": "OSL"}, "output": "ok"}],
        "expected_tools": [{"name": "book", "input_parameters": {"to": "OSL"}}],
    },
    "deepeval_turns": {
        "turns": [
            {"role": "user", "content": "Q"},
            {"role": "assistant", "content": "A", "tools_called": [{"name": "book", "args": {"to": "OSL"}}]},
        ],
        "expected_output": "E",
        "retrieval_context": None,
        "context": ["one", "two"],
        "expected_tools": [{"function": {"name": "book", "arguments": '{"to": "OSL"}'}}],
    },
}


def table(record, spell):
    text = io.StringIO()
    cells = [spell(value) if isinstance(value, list) else value for value in record.values()]
    csv.writer(text).writerows([record, cells])
    return text.getvalue()


@pytest.mark.parametrize("spell", [None, json.dumps, repr])
@pytest.mark.parametrize("peer", PEERS)
def test_other_tools_datasets_need_no_options(save, peer, spell):
    record = PEERS[peer]
    (item,) = load_items(save("a.csv", table(record, spell)) if spell else save("a.jsonl", [record]))
    assert (item.query, item.response, item.expected_output, item.context) == ("Q", "A", "E", ("one", "two"))
    assert [ExpectedCall(call.name, call.arguments) for call in item.tool_calls] == [BOOK]
    assert item.expected_calls == (BOOK,)


def test_the_outcome_of_a_listed_call_is_never_assumed(save):
    calls = [
        "a",
        {"name": "b", "output": "Error: full"},
        {"name": "c", "error": "no"},
        {"name": "d", "output": 1},
    ]
    (item,) = load_items(save("a.jsonl", [{"input": "Q", "tools_called": calls}]))
    assert [call.outcome for call in item.tool_calls] == ["unknown", "error", "error", "ok"]


def test_calls_beside_text_messages_are_not_lost(save, chat):
    (item,) = load_items(save("a.jsonl", [{"messages": [chat[0], chat[3]], "tool_calls": [CALL]}]))
    assert ([call.name for call in item.tool_calls], item.response) == (["book"], "Booked")


def test_missing_is_not_empty(save):
    records = [
        {"query": "Q", "response": None, "answer": "gold"},
        {"query": "Q", "response": "", "tool_calls": []},
    ]
    unanswered, silent = load_items(save("a.jsonl", records))
    assert (unanswered.response, unanswered.tool_calls, unanswered.metadata) == (
        None,
        None,
        {"answer": "gold"},
    )
    assert (silent.response, silent.tool_calls) == ("", ())


def test_a_response_beside_messages_follows_them(save, chat):
    records = [{"messages": chat[:1], key: value} for key, value in [("response", "A"), ("response", None)]]
    answered, lost, graded = load_items(save("a.jsonl", [*records, {"messages": chat, "answer": "gold"}]))
    assert (answered.response, lost.response) == ("A", None)
    assert (graded.response, graded.metadata) == ("Booked", {"answer": "gold"})


def test_lists_in_cells(save):
    rows = """\
query,context,tags,expected_tools
a,[1] Smith wrote [sic],"easy, travel",search; book
b,['one' 'two'],"[""easy"",\xa0""a\xa0b""]",[]
"""
    first, second = load_items(save("a.csv", rows))
    assert (first.context, first.tags) == ("[1] Smith wrote [sic]", ("easy", "travel"))
    assert first.expected_calls == (ExpectedCall("search"), ExpectedCall("book"))
    assert (second.context, second.tags, second.expected_calls) == (("one", "two"), ("easy", "a\xa0b"), ())


def test_a_column_that_only_shares_a_name_stays_metadata(save):
    extra = {"turns": 3, "tool_calls": 2}
    (item,) = load_items(save("a.jsonl", [{"query": "Q", "response": "A", **extra}]))
    assert (item.metadata, item.tool_calls, item.expected_output) == (extra, None, None)


def test_paths_take_their_values_out_of_the_metadata(save, chat):
    record = {"task": 7, "log": {"steps": chat, "cost": 2}, "want": [{"calls": ["book"]}], "a.b": "E"}
    fields = {
        "case": "task",
        "messages": "log.steps",
        "expected_calls": "want[0].calls",
        "expected_output": "a.b",
    }
    first, second = load_items(save("a.jsonl", [record, record]), fields=fields)
    assert (first.id, first.repetition, second.id, second.repetition) == ("7#0", 0, "7#1", 1)
    assert (first.response, first.expected_output, first.expected_calls) == (
        "Booked",
        "E",
        (ExpectedCall("book"),),
    )
    assert first.metadata == {"log": {"cost": 2}, "want": [{"calls": ["book"]}]}


def test_a_path_that_only_a_late_record_has_is_right(save):
    rows = [{"query": "Q"}] * 1500
    paths = save("a.jsonl", rows), save("b.jsonl", [*rows, {"query": "Q", "gold": "E"}])
    items = list(load_items(*paths, fields={"expected_output": "gold"}))
    assert (len(items), items[-1].expected_output) == (3001, "E")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_bare_list_of_messages_is_one_item(save, chat, name):
    (item,) = load_items(save(name, chat))
    assert (item.query, item.response, item.tool_calls[0].outcome) == ("Fly me to Oslo", "Booked", "ok")
    assert len(list(load_items(save(name, [chat, chat, chat])))) == 3


def test_rows_of_messages_keep_their_conversations_apart(save):
    rows = "conversation_id,role,content\na,user,1\nb,user,2\na,assistant,3\nb,assistant,4\n"
    items = load_items(save("a.csv", rows))
    assert [(item.id, item.query, item.response) for item in items] == [("a", "1", "3"), ("b", "2", "4")]


def test_a_logged_exchange_keeps_its_other_fields(save, chat):
    record = {
        "id": "x",
        "request": {"messages": chat[:3]},
        "response": {"choices": [{"message": chat[3]}]},
        "n": 1,
    }
    (item,) = load_items(save("a.jsonl", [record]))
    assert (item.id, item.response, len(item.tool_calls), item.metadata) == ("x", "Booked", 1, {"n": 1})


def test_a_trace_may_be_spread_over_lines_and_files(save, data):
    source = data / "transcripts/otel/strands-pydantic_ai.spans.json"
    spans = json.loads(source.read_text(encoding="utf-8"))
    whole, cut = load_items(save("a.jsonl", [*spans[:2], '{"trace_id": "25']), save("b.jsonl", spans[2:]))
    assert [whole] == list(load_items(source))
    assert cut.unreadable.startswith("a.jsonl:3: broken JSON")


def test_given_tools_reach_every_item(save):
    tools = load_tools(save("tools.json", [{"type": "function", "function": TOOL}]))
    assert tools == (ToolDefinition("book", "Books", {"type": "object"}),)
    for given in (tools, [TOOL], "tools.json"):
        assert next(load_items(save("a.csv", "query\nQ\n"), tools=given)).tools == tools


def test_tau_bench_runs(data):
    fields = {"messages": "traj", "case": "task_id", "expected_calls": "info.task.actions"}
    items = list(
        load_items(data / "tau/gpt-4o-airline.json", fields=fields, tools=data / "tau/airline-tools.json")
    )
    assert sum(len(item.messages) for item in items) == 5308
    assert sum(len(item.tool_calls) for item in items) == 1164
    assert sum(item.metadata["reward"] for item in items) == 84
    assert sum(item.expected_calls == () for item in items) == 28
    assert {(item.case, item.repetition) for item in items} == {
        (str(n), k) for n in range(50) for k in range(4)
    }
    assert len(items[0].tools) == 14


def test_each_public_transcript_is_one_item(data):
    items = list(load_items(data / "transcripts"))
    assert len(items) == len(list((data / "transcripts").glob("*/*.json")))
    assert all(item.query and not item.unreadable for item in items)


def test_public_labels(data):
    scores = list(load_items(data / "labels/wice-scores.csv"))
    assert (len(scores), scores[1].id, scores[1].metadata["gpt4"]) == (100, "test03787", 0.5)
    replies = list(load_items(data / "labels/begin-wow-dev.tsv", fields={"context": "knowledge"}))
    assert len(replies) == 430
    assert all(item.context and item.response for item in replies)
    assert sum(item.metadata["begin_label"] == "Fully attributable" for item in replies) == 180


def test_context_on_the_turns_of_a_conversation_is_the_items(save):
    asked, answer = {"role": "user", "content": "Q", "context": None}, {"role": "assistant", "content": "A"}
    foundry = {"conversation": {"context": "one", "messages": [asked, answer | {"context": "two"}]}}
    deepeval = {"turns": [asked, answer | {"retrieval_context": ["one", "two"]}]}
    assert [item.context for item in load_items(save("a.jsonl", [foundry, deepeval]))] == [("one", "two")] * 2


def test_a_prompt_beside_the_cases_does_not_hide_them(save):
    cases = [{"input": "a"}, {"input": "b"}]
    suite, task = {"prompt": "Be brief", "cases": cases}, {"task_id": 1, "prompt": "Sort", "tests": cases}
    assert [item.query for item in load_items(save("a.jsonl", [suite, task]))] == ["a", "b", "Sort"]


def test_a_response_of_no_messages_is_no_answer(save):
    (item,) = load_items(save("a.json", {"query": [{"role": "user", "content": "Q"}], "response": []}))
    assert item.response is None


def test_an_instruction_is_part_of_the_query(save):
    rows = [{"instruction": "Translate", "input": given, "output": "Hi"} for given in ("Hei", "")]
    assert [item.query for item in load_items(save("a.jsonl", rows))] == ["Translate\n\nHei", "Translate"]

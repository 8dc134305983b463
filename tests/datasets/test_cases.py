import os

import pytest

from evalnest.datasets import load_cases, write_cases
from evalnest.model import (
    Case,
    ExpectedCall,
    InputError,
    Message,
    ToolCall,
    ToolDefinition,
    ToolOutcome,
    UsageError,
)
from evalnest.model.matchers import pattern


def test_the_answer_of_a_case_is_what_is_expected(save):
    (case,) = load_cases(save("a.csv", "Question,Answer,level\nTwo and two?,4,1\n"))
    assert case == Case("Two and two?", id="case-1", expected_output="4", metadata={"level": 1})


def test_a_list_of_texts_is_a_list_of_queries(save):
    assert [case.query for case in load_cases(save("a.yaml", "- no\n- 1.10\n"))] == ["no", "1.10"]


def test_messages_give_the_users_side(save, chat):
    more = {"role": "user", "content": "And back?"}
    log = [{"role": "system", "content": "Old prompt"}, *chat, more]
    records = [{"messages": [*chat, more], "expected": "Done"}, {"messages": log}, {"turns": ["One", "Two"]}]
    prompt, replay, script = load_cases(save("a.jsonl", records))
    assert (prompt.query, len(prompt.history), prompt.followups) == ("And back?", 4, ())
    assert (replay.query, replay.history, replay.followups) == ("Fly me to Oslo", None, ("And back?",))
    assert (script.query, script.followups) == ("One", ("Two",))


def test_a_bad_case_raises_before_any_case_is_run(save):
    with pytest.raises(InputError, match=r"a.jsonl:2: no query among the fields 'ask'.*--field query="):
        load_cases(save("a.jsonl", [{"query": "Q"}, {"ask": "R"}]))


def test_written_cases_read_back_whole(tmp_path, chat):
    flagged = ToolCall("book", {"to": "OSL"}, None, "full", ToolOutcome.ERROR, duration=0.5)
    cases = [
        Case(
            "Où? \ud800 \u2028",
            id="a",
            history=chat,
            followups=["[1]", "Thanks"],
            context="['text that looks like a list']",
            expected_output="",
            expected_calls=[ExpectedCall("book", {"day": pattern(r"^\d+$")}), ExpectedCall("f", {}), "g"],
            tools=[ToolDefinition("book", "Books", {"type": "object"})],
            tags=["one, two"],
            metadata={"query": "a namesake", "info": {"n": 1}},
        ),
        Case(
            "",
            id="b",
            history=[Message("user", None), Message("assistant", calls=(flagged,), reasoning="Hm")],
        ),
        Case("Q", id="c", history=[], expected_calls=[], tools=[], context=["one"], followups=["Again"]),
    ]
    write_cases(iter(cases), path := tmp_path / "new" / "cases.jsonl")
    assert list(load_cases(path)) == cases


def test_a_failed_write_leaves_the_old_file(save):
    write_cases([Case("Old")], "cases.jsonl")
    with pytest.raises(UsageError, match="which a file cannot hold"):
        write_cases(
            [Case("New"), Case("Q", expected_calls=[ExpectedCall("f", {"a": object()})])], "cases.jsonl"
        )
    assert [case.query for case in load_cases("cases.jsonl")] == ["Old"]
    assert os.listdir() == ["cases.jsonl"]

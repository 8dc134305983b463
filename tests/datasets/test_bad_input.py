"""A bad input is refused at the call, in one line. A bad record spoils only itself."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalnest.datasets import load_cases, load_items, load_tools
from evalnest.model import InputError, UsageError

GOOD = {"query": "Q", "response": "A"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
REFUSED = {
    "comma.json": ('[\n {"query": "Q"},\n]', r"comma.json:3: broken JSON.*remove the comma"),
    "cut.json": ('[\n {"query": "Q"},\n {"query"', r"cut.json:3: broken JSON.*ends too early"),
    "deep.json": ("[\n" + "[" * 100_000, r"deep.json:\d: nested deeper than the limit of 200"),
    "shape.jsonl": ([{"ask": "Q", "say": 1}], r"shape.jsonl:1: .*'ask', 'say'.*--field"),
    "shape.csv": ("Report\nask,say\nQ,A\n", r"shape.csv:3: .*'ask', 'say'.*--field"),
    "twice.csv": ("query,a,a\nQ,1,2\n", r"twice.csv:1: 2 columns are named 'a'"),
    "either.csv": ("query,Query\nQ,R\n", r"either.csv:2: both 'query' and 'Query'.*--field query="),
    "ansi.csv": ("query\nQ\ncafé\n".encode("cp1252"), r"ansi.csv:3: the text is not UTF-8.*CSV UTF-8"),
    "wide.jsonl": (json.dumps(GOOD).encode("utf-16")[:-1], r"wide.jsonl:1: the UTF-16 text is damaged"),
    "book.xlsx": (b"PK\x03\x04", r"book.xlsx:1: the zip archive is damaged"),
    "sign.xlsx": (b"PK", r"sign.xlsx:1: this is no .xlsx file"),
    "old.xls": (b"\xd0\xcf\x11\xe0\xa1", r"old.xls:1: this is an older or a password-protected Office file"),
    "paper.json": (b"%PDF-1.7\n\xe2\xe3", r"paper.json:1: this is a PDF document"),
    "rows.parquet": (b"PAR1....", r"rows.parquet:1: the Parquet file is damaged"),
    "blob.csv": (b"\x07\xfe\x01\x02\x00\x90\n", r"blob.csv:1: this is binary data"),
    "colon.yaml": ("- query: Note: this\n", r"colon.yaml:1: broken YAML.*quotes"),
    "dash.yaml": ("- query: a\n  query: b\n", r"dash.yaml:2: the key 'query' is repeated"),
    "object.yaml": ("- query: !!python/name:os.getcwd\n", r"object.yaml:1: the YAML tag .* is not read"),
    "bomb.yaml": (BOMB, r"bomb.yaml:\d+: aliases repeat more than the limit"),
    "loop.yaml": ("&a [*a]", r"loop.yaml:1: the alias \*a"),
    "deep.yaml": ("[" * 100_000, r"deep.yaml:1: nested deeper"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_before_any_item(save, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message) as refusal:
        load_items(save("good.jsonl", [GOOD]), save(name, content))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("load", [load_items, load_cases, load_tools])
def test_a_missing_file_or_an_empty_folder_is_refused(save, load):
    with pytest.raises(InputError, match=r"gone\.json: no such file"):
        load("gone.json")
    with pytest.raises(InputError, match="the folder holds no"):
        load(".")


def test_a_wrong_path_is_refused_with_the_fields_that_are_there(save):
    path = save("a.jsonl", [GOOD | {"info": {"task": {"actions": []}}}])
    with pytest.raises(
        InputError, match=r"a.jsonl:1: no record has 'info.task.acts'.*info.task has.*'actions'"
    ):
        load_items(path, fields={"expected_calls": "info.task.acts"})
    with pytest.raises(
        InputError, match=r"no record has 'traj'.*'query', 'response', 'info'.*--field messages"
    ):
        load_items(path, fields={"messages": "traj"})


def test_misuse_names_the_choices(save):
    path = save("a.jsonl", [GOOD])
    with pytest.raises(UsageError, match=r"'mesages' is unknown.*messages"):
        load_items(path, fields={"mesages": "x"})
    with pytest.raises(UsageError, match=r"'xml' is unknown.*chat"):
        load_items(path, format="xml")


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"query": "Q', "broken JSON"),
        ("42", "no transcript"),
        ('{"note": "hello"}', "'note'"),
        ('{"messages": []}', "no messages"),
        ('{"messages": [{"role": "narrator", "content": "x"}]}', "narrator"),
        ('{"query": "Q", "expected_calls": [{"name": "f", "with": {"a": 1}}]}', "rename it to 'arguments'"),
        ('{"query": "Q", "expected_calls": [{"name": "f", "args": "{oops"}]}', "JSON object"),
        ('{"query": "Q", "x": ' + "[" * 300 + "]" * 300 + "}", "nested deeper"),
    ],
    ids=range(8),
)
def test_a_bad_record_is_an_unreadable_item_with_its_line(save, bad, cause, position):
    rows = [GOOD, GOOD]
    rows.insert(position, bad)
    items = list(load_items(save("a.jsonl", rows)))
    unreadable = items.pop(position).unreadable
    assert unreadable.startswith(f"a.jsonl:{position + 1}: ")
    assert cause in unreadable
    assert [item.response for item in items] == ["A", "A"]


def test_a_line_cut_inside_a_character_spoils_only_itself(save):
    good, cut = load_items(save("a.jsonl", '{"query": "Q"}\n{"query": "東'.encode()[:-1]))
    assert (good.query, "not UTF-8" in cut.unreadable) == ("Q", True)


def test_a_bad_member_of_a_document_has_its_line_and_keeps_its_case(save):
    path = save("a.json", '[\n {"case": 1, "query": "Q"},\n\n {"case": 1,\n  "messages": "?"}\n]')
    _, bad = load_items(path)
    assert (bad.id, bad.case, bad.repetition) == ("1#1", "1", 1)
    assert bad.unreadable.startswith("a.json:4: messages: ")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("b,Yes, sir,1", "4 cells"),
        ("b", "1 cells"),
        ('b,"Yes,1', "stray"),
        (",,%", "no query"),
        ("Total,,2", "summary"),
    ],
)
def test_a_bad_row_swallows_no_others(save, bad, cause):
    items = list(load_items(save("a.csv", f'query,response,n\na,"x\ny",1\n{bad}\nc,z,1\nd,"w",1\n')))
    assert [item.query for item in items] == ["a", None, "c", "d"]
    assert items[1].unreadable.startswith("a.csv:4: ")
    assert cause in items[1].unreadable


def test_a_conversation_with_a_broken_message_is_not_scored(save, chat):
    (item,) = load_items(save("a.jsonl", [*chat[:2], "{broken", chat[3]]))
    assert (item.messages, item.unreadable[:10]) == (None, "a.jsonl:3:")


def test_an_empty_file_is_an_empty_run_and_never_goes_unseen(save):
    assert list(load_items(save("empty.json", "[]"))) == []
    _, empty = load_items(save("a.jsonl", [GOOD]), save("empty.csv", ""))
    assert "no records" in empty.unreadable


def test_a_record_past_the_size_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr("evalnest.datasets.inputs.MAX_SIZE", 1000)
    items = load_items(save("a.jsonl", [GOOD, {"query": "x" * 5000}, GOOD]))
    assert [item.response or "over the limit" in item.unreadable for item in items] == ["A", True, "A"]
    with pytest.raises(InputError, match=r"over the limit.*JSON Lines"):
        load_items(save("a.json", [GOOD] * 100))


def test_nothing_in_a_cell_is_executed(save):
    (item,) = load_items(save("a.csv", "query,context\nQ,[open('made').close()]\n"))
    assert (item.context, os.listdir()) == ("[open('made').close()]", ["a.csv"])


NAMES = "id case messages query input response output context expected_calls tool_calls tools tags history "
KEYS = st.sampled_from((NAMES + "role content name arguments data item request followups 0").split())
DATA = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "user", "assistant", "[", "[{}]", "a b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(KEYS, DATA, min_size=1, max_size=4) | DATA)
def test_no_record_causes_a_traceback_or_costs_its_neighbours(save, record):
    for name in ("a.jsonl", "a.yaml"):
        rows = [json.dumps(row) for row in (GOOD, record, GOOD)]
        items = list(load_items(save(name, "\n".join(rows) if name == "a.jsonl" else f"[{', '.join(rows)}]")))
        assert items[0].response == items[-1].response == "A"
        try:
            assert len(list(load_cases(name))) >= 2
        except InputError as error:
            assert str(error).startswith(name)

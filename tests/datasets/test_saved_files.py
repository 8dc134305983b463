"""A file as people save it gives the same items as a clean one."""

import io
import json
import os
import sys
import threading
import tracemalloc
from itertools import islice

import pytest

from evalnest.datasets import load_items
from evalnest.model import ExpectedCall, Item

ROWS = [
    {"query": "Où est 東京?", "response": 'Far, "very"\nfar', "score": 0.5},
    {"query": "1.10", "response": "no", "score": 1},
]
CLEAN = [
    Item(id=f"item-{n}", query=row["query"], response=row["response"], metadata={"score": row["score"]})
    for n, row in enumerate(ROWS, 1)
]
HEADER, BODY = "query,response,score\n", 'Où est 東京?,"Far, ""very""\nfar",0.5\n1.10,no,1\n'
CSV = HEADER + BODY
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
YAML = """\
- query: Où est 東京?
  response: |-
    Far, "very"
    far
  score: 0.50
- {query: 1.10, response: no, score: 1}
"""
SAVED = {
    "clean.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "european.csv": 'query;response;score\nOù est 東京?;"Far, ""very""\nfar";0,5\n1.10;no;1\n',
    "hinted.csv": "sep=,\n" + CSV,
    "titled.csv": "Results of May,,\n# Exported: today, 9:00\n,,\n" + CSV + ",,\n\n",
    "grouped.csv": "Texts,,Values\n" + CSV,
    "headers.csv": " User Input ,Actual-Output,score,\n" + BODY,
    "spaced.csv": 'query, response, score\nOù est 東京?, "Far, ""very""\nfar" , 0.5\n1.10, no, 1\n',
    "joined.csv": CSV.replace("1.10", "\ufeff" + HEADER + "1.10"),
    "tabs.tsv": 'query\tresponse\tscore\nOù est 東京?\t"Far, ""very""\nfar"\t0.5\n1.10\tno\t1',
    "clean.jsonl": LINES,
    "windows.jsonl": "\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"),
    "lines.json": LINES,
    "array.jsonl": json.dumps(ROWS, indent=2),
    "minified.json": json.dumps(ROWS),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}, indent=2),
    "hosted.jsonl": "".join(json.dumps({"item": row}) + "\n" for row in ROWS),
    "columns.json": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "pandas.json": json.dumps({key: {n: row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}),
    "clean.yaml": YAML,
    "windows.yml": "\ufeff# Notes\r\n---\r\n" + YAML.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_reads_like_a_clean_one(save, name):
    assert list(load_items(save(name, SAVED[name]))) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("name", ["windows.CSV", "tabs.tsv", "windows.jsonl", "jq.json", "windows.yml"])
def test_standard_input_is_recognised_by_its_content_and_left_open(monkeypatch, name, encoding):
    piped = io.BytesIO(SAVED[name].removeprefix("\ufeff" * (encoding != "utf-8")).encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped, encoding="ascii"))
    assert list(load_items("-")) == CLEAN
    assert not sys.stdin.closed


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_gives_items_before_it_ends(tmp_path):
    os.mkfifo(pipe := tmp_path / "live.jsonl")
    first_read, waited = threading.Event(), []

    def write():
        with open(pipe, "w", encoding="utf-8") as stream:
            print(json.dumps(ROWS[0]), file=stream, flush=True)
            waited.append(first_read.wait(10))
            print(json.dumps(ROWS[1]), file=stream)

    threading.Thread(target=write, daemon=True).start()
    items = load_items(pipe)
    first = next(items)
    first_read.set()
    assert [first, *items] == CLEAN
    assert waited == [True]


@pytest.mark.parametrize(
    ("name", "head", "row"), [("a.jsonl", "", '{"query": "%s"}'), ("a.csv", "query\n", "%s")]
)
def test_lines_and_rows_stream_in_bounded_memory(save, name, head, row):
    save(name, head + (row % ("x" * 1000) + "\n") * 12_000)
    list(islice(load_items(name), 1))
    tracemalloc.start()
    count = sum(1 for _ in load_items(name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 12_000
    assert peak < 6_000_000


def test_a_folder_is_read_in_order_with_ids_that_name_the_file(save):
    save("runs/b/may.csv", CSV), save("runs/a.jsonl", LINES)
    save("runs/notes.txt", "ignored"), save("runs/.cache/x.json", "{")
    assert [item.id for item in load_items("runs")] == [
        "a.jsonl#1",
        "a.jsonl#2",
        "b/may.csv#1",
        "b/may.csv#2",
    ]


def test_files_of_one_name_get_distinct_ids(save):
    items = load_items(save("a/runs.csv", CSV), save("b/runs.csv", CSV))
    assert len({item.id for item in items}) == 4


def test_tsv_that_never_quotes_keeps_its_quotes(save):
    items = load_items(save("a.tsv", 'query\tresponse\nq\t"Yes" he said\nr\t"Unclosed\ns\tA 5" nail\n'))
    assert [item.response for item in items] == ['"Yes" he said', '"Unclosed', 'A 5" nail']


def test_a_data_row_is_never_taken_for_the_header(save):
    path = save("a.csv", "asked,said\nhello,there\nquestion,answer\n")
    assert [item.query for item in load_items(path, fields={"query": "asked"})] == ["hello", "question"]


def test_a_cell_may_hold_a_long_transcript(save, chat):
    chat[-1]["content"] = "x" * 200_000
    cell = json.dumps(chat).replace('"', '""')
    (item,) = load_items(save("a.csv", f'id,messages\n007,"{cell}"\n'))
    assert (item.id, len(item.response), item.tool_calls[0].name) == ("007", 200_000, "book")


def test_cells_are_typed_only_where_that_is_certain(save):
    (item,) = load_items(save("a.csv", 'query,a,b,c,d,e,f\nq,TRUE,007,"1,234",,"{""x"": 1}",-2e-3\n'))
    assert item.metadata == {"a": True, "b": "007", "c": "1,234", "d": None, "e": {"x": 1}, "f": -0.002}


def test_yaml_keeps_text_as_written_and_types_arguments(save):
    text = """\
tags: [no, 1.10]
cases:
  - &first
    id: 010
    query: 12:30
    response: 2024-05-20
    expected_output: True
    expected_calls: [{name: book, args: {to: NO, on: 2024-05-20, seats: 2, paid: true, code: "2"}}]
  - <<: *first
    response: 1e3
  - messages: [{role: user, content: 1.50}, {role: assistant, content: true}]
"""
    first, second, third = load_items(save("a.yaml", text))
    assert (first.id, first.query, first.response) == ("010", "12:30", "2024-05-20")
    assert (first.expected_output, first.tags) == ("True", ("no", "1.10"))
    arguments = {"to": "NO", "on": "2024-05-20", "seats": 2, "paid": True, "code": "2"}
    assert first.expected_calls == (ExpectedCall("book", arguments),)
    assert (second.query, second.response) == ("12:30", "1e3")
    assert (third.query, third.response) == ("1.50", "true")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("name", "text"), [("excel.txt", SAVED["tabs.tsv"]), ("powershell.jsonl", LINES)])
def test_utf_16_is_read(save, name, text, encoding):
    assert list(load_items(save(name, ("\ufeff" + text.replace("\n", "\r\n")).encode(encoding)))) == CLEAN

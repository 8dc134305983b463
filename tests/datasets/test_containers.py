import gzip
import json
from datetime import datetime

import pytest

from evalnest.datasets import limits, load_cases, load_items
from evalnest.model import InputError

GOOD = json.dumps({"query": "Q", "response": "A"}) + "\n"


@pytest.fixture
def book(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")

    def book(*sheets, edit=lambda first: None):
        workbook = openpyxl.Workbook()
        for number, rows in enumerate(sheets):
            sheet = workbook.create_sheet(f"s{number}", number)
            for row in rows:
                sheet.append(row)
        edit(workbook["s0"])
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return book


def test_a_workbook_gives_what_its_cells_show(book):
    def edit(sheet):
        sheet["A4"].number_format = "000"
        sheet.merge_cells("B4:B5")

    rows = [
        ["Our tests"],
        [],
        ["Id", "Question", "Answer", "Expected tools", "score"],
        [7, "When?", datetime(2024, 5, 20), "look, book", 0.1 + 0.2],
        [8, None, 12.0],
    ]
    first, second = load_items(book(rows, edit=edit))
    assert (first.id, first.response, first.metadata) == ("007", "2024-05-20", {"score": 0.3})
    assert [call.name for call in first.expected_calls] == ["look", "book"]
    assert (second.query, second.response) == ("When?", "12")


def test_every_sheet_of_cases_is_read_and_the_others_are_named(book, caplog):
    cases = list(load_cases(book([["Fill in", "each sheet"]], [["query"], ["One"]], [["query"], ["Two"]])))
    assert [(case.query, case.origin[-4:]) for case in cases] == [("One", "s1!2"), ("Two", "s2!2")]
    assert ["'s0' is not read" in message for message in caplog.messages] == [True]


def test_a_cell_without_a_value_is_no_empty_answer(book):
    _, error, formula = load_items(book([["query", "response"], ["Q", "A"], ["Q", "#N/A"], ["Q", "=A2"]]))
    assert "B3 shows #N/A" in error.unreadable
    assert "B4 has no value yet" in formula.unreadable


def test_parquet_reads_like_the_json_that_it_was_made_from(save, chat):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [
        {"id": 1, "messages": chat, "expected_calls": [{"name": "book", "arguments": {"to": "OSL"}}]},
        {"id": 2, "messages": chat, "expected_calls": [{"name": "pay", "arguments": {"sum": 5}}]},
    ]
    lines = save("a.jsonl", rows)
    parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet")
    assert list(load_items("a.parquet")) == list(load_items(lines))


@pytest.mark.parametrize(("name", "text"), [("a.jsonl.gz", GOOD), ("a.csv.gz", "query,response\nQ,A\n")])
def test_a_gzipped_file_is_read_by_name_or_in_a_folder(save, name, text):
    save(f"runs/{name}", gzip.compress(text.encode()))
    assert [item.response for path in ("runs", f"runs/{name}") for item in load_items(path)] == ["A", "A"]


def test_a_gzipped_file_that_was_cut_short_keeps_what_it_has(save):
    lines = "".join(json.dumps({"query": f"Q{n * 7919}", "response": "A"}) + "\n" for n in range(3000))
    *good, rest = load_items(save("a.jsonl.gz", gzip.compress(lines.encode())[:-200]))
    assert len(good) > 2000 and not any(item.unreadable for item in good)
    assert "damaged or cut short" in rest.unreadable


def test_a_file_that_expands_past_the_limit_is_refused(save, book, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED", 1000)
    monkeypatch.setattr(limits, "MAX_RATIO", 2)
    for path in (save("a.jsonl.gz", gzip.compress(b" " * 100_000)), book([["query"], ["Q"]])):
        with pytest.raises(InputError, match="expands to more than 1,000 bytes"):
            load_items(path)


def test_a_gzip_bomb_is_refused_before_its_records_are_read(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED", 500_000)
    monkeypatch.setattr(limits, "MAX_RATIO", 2)
    with pytest.raises(InputError, match="expands to more than"):
        load_items(save("a.jsonl.gz", gzip.compress(GOOD.encode() * 50_000)))


@pytest.mark.parametrize("categories", [False, True])
def test_a_value_that_parquet_stores_once_counts_for_each_row(tmp_path, monkeypatch, categories):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    monkeypatch.setattr(limits, "MAX_EXPANDED", 50_000)
    monkeypatch.setattr(limits, "MAX_RATIO", 2)
    queries = arrow.DictionaryArray.from_arrays([0] * 100, ["x" * 10_000])
    table = arrow.table({"query": queries, "response": ["A"] * 100})
    parquet.write_table(table, tmp_path / "a.parquet", compression="zstd", store_schema=categories)
    *read, rest = load_items(tmp_path / "a.parquet")
    assert len(read) <= 5 and "expands to more than" in rest.unreadable


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (100 / 3, "$#,##0.00", "$33.33"),
        (40, "#,##0 [$€-407];-#,##0 [$€-407]", "€40"),
        (37 / 300, "0.0%", "12.3%"),
        (19.99 * 1.08, "$#,##0.00", "$21.59"),
        (12.5, "$#,##0.00", "$12.50"),
        (0.5, "0%", "50%"),
        (15, '0"%"', "15%"),
        (1234.56, "$#,##0", "$1234.56"),
        (3.14159, "0.00", "3.14159"),
        (1 / 3, "# ?/?", "1/3"),
        (datetime(2024, 3, 1), "mmm-yy", "March 2024"),
        (1200, "#,##0", "1200"),
        (0.00012, "0.00E+00", "0.00012"),
    ],
)
def test_a_formatted_answer_is_read_as_it_is_shown_and_metadata_exactly(book, value, form, shown):
    def edit(sheet):
        sheet["B2"].number_format, sheet["C2"].number_format = form, "0%"

    (item,) = load_items(book([["query", "expected", "share"], ["Q", value, 0.125]], edit=edit))
    assert (item.expected_output, item.metadata) == (shown, {"share": 0.125})


def test_a_typed_parquet_reference_reads_as_it_was_written(tmp_path):
    pandas = pytest.importorskip("pandas")
    columns = {"2024-01-05": pandas.to_datetime(["2024-01-05"]), "0.1": pandas.Series([0.1], dtype="float32")}
    for text, column in columns.items():
        pandas.DataFrame({"query": ["Q"], "expected": column}).to_parquet(file := tmp_path / "a.parquet")
        assert [item.expected_output for item in load_items(file)] == [text]

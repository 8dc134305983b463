"""Erasure reaches the files beside the journal, and harms none that it need not change."""

import pytest

from evalnest import (
    ExpectedCall,
    Item,
    JournalError,
    Score,
    UsageError,
    compare,
    erase,
    evaluate_sync,
    export_failures,
    load_cases,
    load_report,
    open_service,
    verify,
)

MARKER = "xq7marker"
CHAT = [{"role": role, "content": text} for text in (MARKER, "é: no") for role in ("user", "assistant")]
ITEMS = [
    Item(id="a", query=f"I am {MARKER}", response="no", metadata={"user": 7}),
    Item(id="b", query="kept", response="no", tags=["x"], expected_calls=[ExpectedCall("f", {"n": 1.0})]),
    Item.from_messages(CHAT, id="c", metadata={"user": 7}),
    Item.from_messages([{"role": "user", "content": "hi"}, *CHAT[3:]] * 2, expected_output="1"),
]


def quoting(item):
    return Score(float(item.response == "yes"), f"it was asked {item.query}")


def of_user_7(item):
    return item.metadata.get("user") == 7


def marked(folder):
    return [path.name for path in folder.rglob("*.*") if MARKER.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.json", "cases.yaml"])
@pytest.mark.parametrize("split", ["full", "per_turn"])
def test_exported_cases_lose_only_the_erased(tmp_path, caplog, name, split):
    with open_service([quoting], journal=tmp_path, split=split) as service:
        for item in ITEMS:
            service.submit(item)
    export_failures(tmp_path, tmp_path / name)
    kept = [case for case in load_cases(tmp_path / name) if case.id[0] not in "ac"]
    erase(tmp_path, of_user_7)
    assert marked(tmp_path) == [] and not caplog.text
    assert list(load_cases(tmp_path / name)) == kept != []


def test_a_case_file_of_the_users_own_is_named_and_left_alone(tmp_path, caplog):
    evaluate_sync(ITEMS, [quoting], journal=tmp_path)
    (tmp_path / "mine.yaml").write_text(text := "# Mine\n- {id: a, query: hello}\n")
    erase(tmp_path, of_user_7)
    assert (tmp_path / "mine.yaml").read_text() == text and "mine.yaml" in caplog.text


def test_comparisons_are_deleted_and_reports_are_written_again(tmp_path, caplog):
    base = evaluate_sync([Item(id="a", query=MARKER, response="yes")], [quoting])
    new = evaluate_sync(ITEMS[:1], [quoting], journal=tmp_path)
    for suffix in ("html", "md", "json", "pdf"):
        compare(base, new).write(tmp_path / f"comparison.{suffix}")
        new.write(tmp_path / f"report.{suffix}")
    erase(tmp_path, of_user_7)
    assert marked(tmp_path) == [] and not list(tmp_path.glob("comparison.*"))
    assert len(list(tmp_path.glob("report.*"))) == 4 and "comparison.pdf" in caplog.text


def test_another_runs_report_is_never_replaced_by_this_ones(tmp_path, caplog):
    evaluate_sync(ITEMS, [quoting], journal=tmp_path)
    baseline = evaluate_sync([Item(id="a", query="q", response="yes")], [quoting])
    for suffix in ("json", "html", "md", "xml"):
        baseline.write(tmp_path / f"baseline.{suffix}")
    before = {path: path.read_bytes() for path in tmp_path.glob("baseline.*")}
    erase(tmp_path, of_user_7)
    assert {path: path.read_bytes() for path in before} == before and "baseline.html" in caplog.text

    evaluate_sync(ITEMS, [quoting]).write(tmp_path / "rescored.json")
    with pytest.raises(JournalError, match="rescored"):
        erase(tmp_path, of_user_7)
    assert len(load_report(tmp_path / "rescored.json").items) == len(ITEMS)


async def never(item):
    return False


@pytest.mark.parametrize("where", [never, lambda item: never(item)])
def test_an_async_condition_erases_nothing(tmp_path, where):
    before = evaluate_sync(ITEMS, [quoting], journal=tmp_path)
    with pytest.raises(UsageError, match="plain function"):
        erase(tmp_path, where)
    assert list(load_report(tmp_path).items) == list(before.items)


def test_another_run_in_a_subfolder_is_named(tmp_path, caplog):
    for folder in tmp_path, tmp_path / "old" / "rescored":
        evaluate_sync(ITEMS, [quoting], journal=folder)
    assert erase(tmp_path, of_user_7) == 2 and "rescored holds another run" in caplog.text


def test_a_report_loses_an_item_that_retention_has_dropped(tmp_path):
    with open_service([quoting], journal=tmp_path, retention=5) as service:
        service.submit(ITEMS[0]).result_sync(30)
    load_report(tmp_path).write(tmp_path / "report.html")
    with open_service([quoting], journal=tmp_path, retention=5) as service:
        for _ in range(30):
            service.submit(ITEMS[1]).result_sync(30)
    assert MARKER in (tmp_path / "report.html").read_text()
    erase(tmp_path, of_user_7)
    assert MARKER not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("restarts", [0, 1])
def test_an_exception_that_quoted_the_item_leaves_the_scores_of_others(tmp_path, restarts):
    def moderation(item):
        if "Zelda" in item.query:
            raise ConnectionError(f"cannot reach /moderate?text={item.query}")
        return True

    with open_service([moderation], journal=tmp_path) as service:
        for query in ["I am Zelda"] * 5 + ["Hi"] * 20:
            result = service.submit(Item(query=query, response="Hi")).result_sync(30)
    assert "Zelda" in result.scores["local:moderation"].reason
    for _ in range(restarts):
        with open_service([moderation], journal=tmp_path):
            pass
    before, head = load_report(tmp_path).overall, verify(tmp_path)
    assert erase(tmp_path, lambda item: "Zelda" in item.query) == 5
    assert not any(b"Zelda" in file.read_bytes() for file in tmp_path.iterdir())
    assert verify(tmp_path, head) and load_report(tmp_path).overall == before
    assert [each.item.query for each in load_report(tmp_path).items].count("Hi") == 20

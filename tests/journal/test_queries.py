import json
import os
import sqlite3
from contextlib import closing
from datetime import timedelta
from itertools import product
from pathlib import Path
from unittest.mock import patch

import pytest

from evalnest import (
    Item,
    JournalError,
    Message,
    Report,
    Score,
    Source,
    Telemetry,
    ToolCall,
    UsageError,
    evaluate_sync,
    load_report,
    metrics,
    open_service,
    verify,
)
from evalnest.api.erasing import erase
from evalnest.journal import ItemFilter, JournalReader, add_label, load_labels, remove_label
from evalnest.journal.bodies import read_item
from evalnest.journal.query import order_by

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def share(item):
    return Score(int(item.id) / 1200, threshold=0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def item(n):
        calls = [ToolCall("refund" if n % 100 == 0 else "find")]
        answer = {7: 'Un "ÉTÉ" à 100%', 8: "what is your name"}.get(n, "no" if n % 10 == 0 else "yes")
        return Item(id=n, case=n // 2, query="q", response=answer, tags=[f"t{n % 3}"], tool_calls=calls)

    folder = tmp_path_factory.mktemp("run")
    checks = [metrics.contains("yes"), share]
    return folder, evaluate_sync(map(item, range(1200)), checks, journal=folder)


def test_the_stored_summary_matches_a_count_of_the_items(run):
    folder, report = run
    stored = load_report(folder, lazy=True)
    assert (stored.overall, stored.sources) == (report.overall, report.sources)
    assert stored.metrics["local:share"].mean.value == pytest.approx(1199 / 2400)
    assert stored.items[700:695:-2] == report.items[700:695:-2]
    assert stored.items[-1].time == report.items[-1].time > 0


@pytest.mark.parametrize(
    ("wanted", "total", "first"),
    [
        ({"verdict": "fail"}, 122, "0"),
        ({"metric": "contains", "verdict": "pass"}, 1078, "1"),
        ({"metric": "local:share", "verdict": "fail"}, 0, None),
        ({"tag": "t1", "tool": "refund"}, 4, "100"),
        ({"case": "3"}, 2, "6"),
        ({"text": '"été" À'}, 1, "7"),
        ({"text": "0%"}, 1, "7"),
        ({"text": "name"}, 1, "8"),
        ({"until": timedelta(hours=1)}, 0, None),
    ],
)
def test_filters(run, wanted, total, first):
    page = JournalReader(run[0]).page(ItemFilter(**wanted))
    assert (page.total, page.results[0].id if page.results else None) == (total, first)


@pytest.mark.parametrize("descending", [False, True])
def test_an_index_of_scores_changes_no_order(tmp_path, monkeypatch, descending):
    values = [0.5, None, 1, 1e-9, 0, 0.5, 0.25, None, 2e-9]

    def value(item):
        given = values[int(item.id)]
        return Score.not_measured("none") if given is None else Score(given)

    items = [Item(id=n, query="q", response="a", tags="t") for n in range(len(values))]
    sources = [Source("it's", [value])]
    evaluate_sync(items, sources, journal=tmp_path / "scanned")
    monkeypatch.setattr("evalnest.journal.writer.MANY_RECORDS", 1)
    evaluate_sync(items, sources, journal=tmp_path / "indexed")
    with closing(sqlite3.connect(tmp_path / "indexed/journal.sqlite")) as db:
        order = order_by("it's:value", descending, ItemFilter(through=99))
        plan = db.execute(f"EXPLAIN QUERY PLAN SELECT number FROM items i ORDER BY {order}").fetchall()
        assert len(plan) == 1 and "by_score" in plan[0][-1]
    for name, filter in product(("scanned", "indexed"), (ItemFilter(), ItemFilter(tag="t"))):
        page = JournalReader(tmp_path / name).page(filter, sort="it's:value", descending=descending)
        assert "".join(each.id for each in page.results) == ("250683471" if descending else "438605217")
    assert erase(tmp_path / "indexed", lambda item: item.id == "3") == 1 and verify(tmp_path / "indexed")


def test_skimming_reads_only_the_verdicts_that_are_wanted(run):
    folder, report = run
    found = JournalReader(folder).skim(ItemFilter(), lambda id, verdict, groups: verdict == "fail")
    assert list(found) == [(at, each) for at, each in enumerate(report.items) if each.verdict == "fail"]


def test_a_page_drawn_from_the_index_is_the_page_of_the_items(tmp_path, monkeypatch):
    def item(n):
        error = {290: "Error: a rare fault", 295: None}.get(n, None if n % 3 == 0 else "Error: sold out")
        call = ToolCall("book", result=error or "done", outcome="error" if error else "ok")
        unreadable = "cut off" if n == 280 else None
        telemetry = Telemetry(latency=n / 7)
        return Item(
            id=n, query="q", response="a", tool_calls=[call], unreadable=unreadable, telemetry=telemetry
        )

    evaluate_sync(map(item, range(300)), [metrics.tool_success(), share], journal=tmp_path)
    monkeypatch.setattr("evalnest.reports.render.html.MAX_ITEMS", 20)
    stored = load_report(tmp_path, lazy=True)
    Report(list(stored.items), stored.sources, stored.info, tally=stored.tally).write(tmp_path / "held.html")
    with patch("evalnest.journal.contents.read_item", wraps=read_item) as decoding:
        stored.write(tmp_path / "stored.html")
    page = (tmp_path / "stored.html").read_text()
    assert page == (tmp_path / "held.html").read_text() and 20 <= decoding.call_count < 100
    assert all(text in page for text in ('id="item-290"', 'id="item-280"', "Agent latency"))


def test_items_are_fetched_sorted_and_followed(run):
    folder, report = run
    journal = JournalReader(folder)
    assert (journal.result("77"), journal.result("nope")) == (report.items[77], None)
    page = journal.page(sort="local:share", descending=True, offset=1, limit=2)
    assert [each.id for each in page.results] == ["1198", "1197"]
    assert journal.facets()["tool"] == {"refund": 12, "find": 1188}
    for group in report.failure_groups:
        assert journal.page(ItemFilter(group=group.id)).total == group.items
    seen, after = {}, 0
    while after < journal.chain.last:
        results, after = journal.changes(after)
        seen |= {each.id: each for each in results}
    assert list(seen.values()) == report.items


def test_labels_are_kept_beside_the_run_and_filter_it(run):
    folder, report = run
    add_label(folder, 5, True)
    add_label(folder, 5, False, note="rude")
    add_label(folder, 6, 0.8, metric="contains", origin="user")
    assert [(each.item, each.good, each.note) for each in load_labels(folder)] == [
        ("5", False, "rude"),
        ("6", True, ""),
    ]
    journal = JournalReader(folder)
    assert [journal.ids(ItemFilter(label=each)) for each in ("bad", "good")] == [["5"], ["6"]]
    assert remove_label(folder, 5) and journal.page(ItemFilter(label="none")).total == 1199
    assert verify(folder) == report.info.audit_hash
    with pytest.raises(UsageError, match="from 0 to 1"):
        add_label(folder, 5, 4)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM items WHERE id = 'b'",
        "UPDATE items SET verdict = 'pass'",
        "UPDATE items SET verdict = 'pass', block = NULL; DELETE FROM blocks",
        "UPDATE items SET verdicts = replace(verdicts, 'fail', 'pass')",
        "UPDATE items SET failures = ''",
        "UPDATE items SET id = 'c' WHERE id = 'b'",
        "UPDATE items SET state = 1",
        "UPDATE blocks SET body = replace(body, '\"local\":[2', '\"local\":[3')",
    ],
)
def test_a_changed_index_or_summary_is_caught(tmp_path, sql):
    evaluate_sync([Item(id=id, response=id) for id in "ab"], [metrics.equals("a")], journal=tmp_path)
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        db.executescript(sql)
    with pytest.raises(JournalError, match="was changed"):
        verify(tmp_path)


def test_a_conversation_is_stored_once_however_it_is_split(tmp_path):
    def size(turns):
        chat = [Message(role, f"{role} {n}") for n in range(turns) for role in ("user", "assistant")]
        folder = tmp_path / str(turns)
        report = evaluate_sync([Item(messages=chat)], [metrics.non_empty()], split="per_turn", journal=folder)
        assert load_report(folder).items == report.items
        assert JournalReader(folder).result("item-1/turn-9") == report.items[8]
        return (folder / "journal.sqlite").stat().st_size

    assert size(400) < 10 * size(40)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_folder_opens_even_in_write_ahead_mode(tmp_path):
    evaluate_sync([Item(response="a")], [metrics.non_empty()], journal=tmp_path)
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    tmp_path.chmod(0o500)
    try:
        assert JournalReader(tmp_path).page(ItemFilter(label="none")).total == 1
    finally:
        tmp_path.chmod(0o700)


def released(kind, folder):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        db.executescript((RELEASED / f"{kind}.sql").read_text())
    return EXPECTED[kind]


def verdicts(results):
    return {each.id: each.verdict for each in results}


@pytest.mark.parametrize("kind", EXPECTED)
def test_version_1_opens_whole_and_unchanged(tmp_path, kind):
    expected = released(kind, tmp_path)
    before = (tmp_path / "journal.sqlite").read_bytes()
    for lazy in (False, True):
        report = load_report(tmp_path, lazy=lazy)
        assert (verdicts(report.items), report.verdict) == (expected["items"], expected["verdict"])
        assert report.info.audit_hash == verify(tmp_path, expected["audit_hash"])
    assert JournalReader(tmp_path).page(ItemFilter(text="zanzibar")).total == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("kind", EXPECTED)
def test_erasing_from_version_1_migrates_it(tmp_path, kind):
    expected = released(kind, tmp_path)
    assert erase(tmp_path, lambda item: "Zanzibar" in item.query)
    assert b"Zanzibar" not in (tmp_path / "journal.sqlite").read_bytes()
    assert verify(tmp_path) and JournalReader(tmp_path).version == 2
    assert [each.verdict for each in load_report(tmp_path).items] == list(expected["items"].values())


def test_a_service_continues_a_version_1_journal(tmp_path):
    expected = released("service", tmp_path)
    with open_service([metrics.contains("Oslo")], journal=tmp_path) as service:
        service.submit(Item(id="new", response="Oslo"))
    assert verify(tmp_path)
    assert verdicts(load_report(tmp_path).items) == expected["items"] | {"new": "pass"}
    assert "no time" in load_report(tmp_path, since=timedelta(hours=1)).info.notes[-1]

"""A journal cannot pass for more than it holds, and its index cannot differ from its records."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from evalnest import (
    Gate,
    Item,
    JournalError,
    ToolCall,
    evaluate_sync,
    load_report,
    metrics,
    open_service,
    redact_text,
    stored_items,
    verify,
)

OK = [metrics.contains("ok")]


def serve(folder, *responses, sources=OK, **options):
    with open_service(sources, journal=folder, **options) as service:
        for response in responses:
            item = Item(response=response, tags=["t"], tool_calls=[ToolCall("look")])
            service.submit(item).result_sync(30)


def execute(folder, sql):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        db.executescript(sql)


def test_failures_that_retention_dropped_do_not_leave_a_pass(tmp_path):
    serve(tmp_path, "bad", *["ok"] * 20, retention=5)
    for report in (
        load_report(tmp_path),
        load_report(tmp_path, lazy=True),
        load_report(tmp_path, until=datetime.now(UTC)),
        evaluate_sync(stored_items(tmp_path), OK),
    ):
        assert (report.overall.failed, report.verdict) == (0, "inconclusive")
    since = datetime.now(UTC)
    serve(tmp_path, "ok")
    assert load_report(tmp_path, since=since).verdict == "pass"


def test_scoring_again_does_not_hide_a_loss(tmp_path):
    serve(tmp_path, "ok")
    assert evaluate_sync(stored_items(tmp_path), OK).verdict == "pass"
    with open_service(OK, journal=tmp_path) as service:
        service.note_loss("a queue dropped requests", 3)
    report = evaluate_sync(stored_items(tmp_path), OK)
    assert report.verdict == "inconclusive"
    assert "a queue dropped requests" in report.items[-1].item.unreadable


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_pass_rate_cannot_absorb_what_a_stored_run_lacks(tmp_path, stop_early):
    with open_service(OK, journal=tmp_path / "0") as service:
        for _ in range(200):
            service.submit(Item(response="ok"))
        service.note_loss("a queue dropped requests", 1000)
    for source, copy in ("01", "12"):
        items, gate = stored_items(tmp_path / source), Gate(min_pass_rate=0.5)
        report = evaluate_sync(items, OK, gate=gate, journal=tmp_path / copy, stop_early=stop_early)
        assert (report.verdict, report.info.complete, len(report.items)) == ("inconclusive", False, 201)


def test_a_service_groups_repetitions_as_its_journal_does(tmp_path):
    with open_service(OK, journal=tmp_path) as service:
        for number in range(100):
            service.submit(Item(case=number // 20, response="ok" if number >= 20 else "no"))
    live, stored = (
        each.summary()["pass_rate_interval"] for each in (service.snapshot(), load_report(tmp_path))
    )
    assert live == pytest.approx(stored) and live[0] < 0.3


@pytest.mark.parametrize("first", [True, False])
def test_a_resume_mixes_no_redacted_text_with_plain(tmp_path, first):
    options = [{"redact": redact_text(str.upper)} if on else {} for on in (first, not first)]
    evaluate_sync([Item(response="ok")], OK, journal=tmp_path, **options[0])
    with pytest.raises(JournalError, match="the use of redact= changed"):
        evaluate_sync([Item(response="ok")], OK, journal=tmp_path, resume=True, **options[1])


@pytest.mark.parametrize("change", ["failures = ''", "verdict = 'pass'", "scores = ''", "verdicts = ''"])
@pytest.mark.parametrize("history", ["plain", "retention", "another source"])
def test_a_changed_row_outside_every_summary_is_caught(tmp_path, history, change):
    serve(tmp_path, *["bad"] * 9, retention=5 if history == "retention" else 100)
    if history == "another source":
        serve(tmp_path, "bad", sources=[metrics.contains("fine")])
    execute(tmp_path, "DELETE FROM blocks")
    assert verify(tmp_path)
    execute(tmp_path, f"UPDATE items SET {change}")
    with pytest.raises(JournalError, match="index of items was changed"):
        verify(tmp_path)


def test_a_row_that_is_yet_to_be_counted_under_a_new_source_is_sound(tmp_path):
    serve(tmp_path, "bad")
    execute(tmp_path, "CREATE TABLE before AS SELECT * FROM items")
    serve(tmp_path, "fine", sources=[metrics.contains("fine")])
    execute(tmp_path, "REPLACE INTO items SELECT * FROM before; DROP TABLE before; DELETE FROM blocks")
    assert verify(tmp_path)


@pytest.mark.parametrize(("old", "new"), [("lacks", "has"), ('"t":', '"u":'), ('"look":[2', '"look":[3')])
def test_changed_groups_tags_or_tools_in_a_summary_are_caught(tmp_path, old, new):
    serve(tmp_path, "bad", "ok")
    assert verify(tmp_path)
    execute(tmp_path, f"UPDATE blocks SET body = replace(body, '{old}', '{new}')")
    with pytest.raises(JournalError, match="summary was changed"):
        verify(tmp_path)


def test_a_resume_sees_a_change_of_the_secret_that_a_metric_looks_for(tmp_path):
    def verdict(secret):
        def keeps_it(item):
            return secret not in item.response

        return evaluate_sync([Item(response="hunter2")], [keeps_it], journal=tmp_path, resume=True).verdict

    assert [verdict("swordfish"), verdict("hunter2")] == ["pass", "fail"]

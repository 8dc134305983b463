import resource
import shutil
import signal
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from evalnest import (
    Gate,
    Item,
    ItemSettled,
    JournalError,
    evaluate_sync,
    load_report,
    metrics,
    open_run,
    open_service,
    verify,
)
from evalnest.journal import files

ITEMS = [Item(id=number, query="q", response=f"r{number}") for number in range(5)]


@pytest.fixture
def folder(tmp_path):
    evaluate_sync(ITEMS, [metrics.non_empty()], journal=tmp_path)
    return tmp_path


def edit(folder, sql):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        db.executescript(sql)


def test_a_run_comes_back_whole(tmp_path):
    odd = Item(id="\ud800", response="ไทย \udfff \x00", context=["a", "b"], metadata={"n": [1, {"x": None}]})
    gate = Gate(min_pass_rate=0.1)
    report = evaluate_sync([odd, *ITEMS], [metrics.contains("r1")], journal=tmp_path, title="T", gate=gate)
    for loaded in (load_report(tmp_path), load_report(tmp_path, lazy=True)):
        assert (list(loaded.items), loaded.sources, loaded.info) == (
            report.items,
            report.sources,
            report.info,
        )
        assert (loaded.verdict, loaded.items[-1], loaded.items[1:3]) == (
            "pass",
            report.items[-1],
            report.items[1:3],
        )
    assert verify(tmp_path, head=report.info.audit_hash) == report.info.audit_hash


def test_metadata_that_json_cannot_hold_is_kept_as_text(tmp_path):
    item = Item(response="r", metadata={"path": Path("a"), "set": {1}, "keys": {(1, 2): b"x"}})
    evaluate_sync([item], [metrics.non_empty()], journal=tmp_path)
    assert load_report(tmp_path).items[0].item.metadata == {
        "path": "a",
        "set": [1],
        "keys": {"(1, 2)": "b'x'"},
    }


def test_a_version_1_journal_still_opens(tmp_path):
    edit(tmp_path, Path(__file__).with_name("version_1.sql").read_text())
    report = load_report(tmp_path)
    assert [result.verdict for result in report.items] == ["pass", "fail", "inconclusive"]
    assert report.items[0].item.tool_calls[0].arguments == {"to": "OSL"}
    assert report.items[2].scores["judged:booking"].high == 1


def test_only_its_owner_can_read_it(tmp_path):
    with open_service([metrics.non_empty()], journal=tmp_path):
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


async def test_what_a_reader_has_seen_is_already_recorded(tmp_path):
    async with open_run(ITEMS, [metrics.non_empty()], journal=tmp_path) as run:
        async for event in run:
            if isinstance(event, ItemSettled):
                assert event.result in load_report(tmp_path).items


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        (
            "UPDATE records SET body = replace(body, 'r2', 'r9')",
            r"record 4 \(item at position 2\) was changed",
        ),
        ("DELETE FROM records WHERE number = 3", "record 3 was removed"),
        ("DELETE FROM records WHERE number = 12", "record 12 was removed"),
        (
            "UPDATE records SET number = -number WHERE number IN (2, 3);"
            "UPDATE records SET number = 5 + number WHERE number < 0",
            "record 2 .* changed or moved",
        ),
    ],
)
def test_the_first_tampered_record_is_named(folder, sql, named):
    edit(folder, sql)
    for read in (verify, load_report):
        with pytest.raises(JournalError, match=named):
            read(folder)


def test_a_rewritten_chain_is_caught_by_a_head_kept_elsewhere(folder):
    head = verify(folder)
    shutil.rmtree(folder)
    evaluate_sync(ITEMS[1:], [metrics.non_empty()], journal=folder)
    with pytest.raises(JournalError, match="rewritten"):
        verify(folder, head)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda path: edit(path.parent, "PRAGMA user_version = 3"), "format version 3"),
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: edit(path.parent, "PRAGMA application_id = 0"), "not an evalnest journal"),
    ],
)
def test_a_damaged_or_newer_journal_is_refused_by_name_and_left_untouched(folder, damage, named):
    path = folder / "journal.sqlite"
    damage(path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=f"journal.sqlite: .*{named}"):
        evaluate_sync(ITEMS, [metrics.non_empty()], journal=folder, resume=True)
    assert path.read_bytes() == before


def test_a_full_disk_stops_a_batch_and_loses_nothing_recorded(tmp_path):
    def run(**options):
        return evaluate_sync(
            ["x" * 2000] * 300, [metrics.non_empty()], agent=str, journal=tmp_path, **options
        )

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))
    try:
        with pytest.raises(JournalError, match="cannot write the journal"):
            run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert 0 < len(load_report(tmp_path).items) < 300
    assert run(resume=True).summary()["passed"] == 300


def test_a_locked_journal_stops_a_batch_and_not_a_service(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(files, "LOCK_WAIT", 0.01)
    locks = []

    def lock(folder):
        locks.append(db := sqlite3.connect(folder / "journal.sqlite", check_same_thread=False))
        db.execute("BEGIN IMMEDIATE")
        return "locked"

    with pytest.raises(JournalError, match="locked"):
        evaluate_sync(
            ["q"], [metrics.non_empty()], agent=lambda _: lock(tmp_path / "a"), journal=tmp_path / "a"
        )
    with open_service([metrics.non_empty()], journal=tmp_path / "b", drain=0.1) as service:
        lock(tmp_path / "b")
        assert service.submit(ITEMS[0]).result_sync(30).verdict == "pass"
    assert service.statistics().journal_lost == 3
    assert caplog.text.count("scoring goes on") == 1
    for db in locks:
        db.close()


def test_a_second_batch_is_refused(tmp_path):
    async def never_answers(query):
        await anyio.sleep_forever()

    running = open_run(["q"], [metrics.non_empty()], agent=never_answers, journal=tmp_path)
    with running, pytest.raises(JournalError, match="its own folder"):
        evaluate_sync(ITEMS, [metrics.non_empty()], journal=tmp_path, resume=True)
    assert [path.name for path in tmp_path.iterdir()] == ["journal.sqlite"]


def test_a_journal_opens_after_a_kill_left_a_rollback_log(tmp_path):
    evaluate_sync([Item(response="a")], [metrics.non_empty()], journal=tmp_path / "live")
    with closing(sqlite3.connect(tmp_path / "live" / "journal.sqlite")) as db:
        db.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE x AS SELECT zeroblob(3000000);")
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    assert (tmp_path / "killed" / "journal.sqlite-journal").exists()
    assert load_report(tmp_path / "killed").verdict == "pass"

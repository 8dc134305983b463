"""Several processes in one folder, losses, time and erasure."""

import json
import logging
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from evalnest import (
    Item,
    JournalError,
    Score,
    Source,
    evaluate_sync,
    load_report,
    metrics,
    open_service,
    redact_text,
    verify,
)
from evalnest.api.erasing import erase
from evalnest.cli import stored
from evalnest.journal import ItemFilter, JournalReader, add_label, load_labels

OK = [metrics.contains("ok")]


def serve(folder, *responses, sources=OK, **options):
    with open_service(sources, journal=folder, **options) as service:
        for response in responses:
            service.submit(Item(response=response)).result_sync(30)
    return service


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def now():
    time.sleep(0.02)
    return datetime.now(UTC)


@contextmanager
def full_disk():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    logging.disable()  # pytest captures into a file
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
        logging.disable(logging.NOTSET)


def test_services_share_a_folder_and_leave_one_file(tmp_path):
    with open_service(OK, journal=tmp_path) as first:
        first.submit(Item(response="ok"))
        for _ in range(3):
            serve(tmp_path, "ok", "ok")
        assert load_report(tmp_path).verdict == "inconclusive"
    report = load_report(tmp_path, lazy=True)
    assert (len({each.id for each in report.items}), report.verdict) == (7, "pass")
    assert verify(tmp_path) and [path.name for path in tmp_path.iterdir()] == ["journal.sqlite"]


def test_a_restart_finishes_what_a_killed_process_stored_and_keeps_the_loss(tmp_path):
    program = f"""
import evalnest as e, time
def judge(item): time.sleep(60)
with e.open_service([judge, e.Source("gone", judge)], journal={str(tmp_path)!r}) as service:
    for _ in range(150): service.submit(e.Item(response="x"))
    print(flush=True); time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        until(lambda: len(JournalReader(tmp_path).ids()) == 150)
        child.kill()

    def judge(item):
        return True

    serve(tmp_path, sources=[judge])
    restarted, report = now(), load_report(tmp_path, lazy=True)
    assert (report.sources["local"].scored, report.sources["gone"].skipped) == (150, 150)
    assert not report.info.complete and "did not end cleanly" in report.info.notes[-1]
    serve(tmp_path, "x", sources=[judge])
    assert load_report(tmp_path, since=restarted).verdict == "pass"
    assert verify(tmp_path) and len(list(tmp_path.iterdir())) == 1


def test_a_restart_scores_what_a_shutdown_cut_off(tmp_path):
    healthy = threading.Event()

    def judge(item):
        return healthy.wait(30)

    with open_service([judge], journal=tmp_path, drain=0.1) as service:
        service.submit(Item(response="x"))
    assert load_report(tmp_path).verdict == "inconclusive"
    healthy.set()
    serve(tmp_path, sources=[judge])
    assert load_report(tmp_path, lazy=True).verdict == "pass"


def test_a_loss_outlives_restarts_and_counts_in_its_own_window(tmp_path):
    serve(tmp_path, "ok")
    before = now()
    with open_service(OK, journal=tmp_path) as service, full_disk():
        service.submit(Item(response="bad")).result_sync(30)
        until(lambda: service.statistics().journal_lost == 2)
    after = now()
    serve(tmp_path, "ok")
    windows = [{}, {"until": before}, {"since": before, "until": after}, {"since": after}]
    reports = [load_report(tmp_path, lazy=True, **each) for each in windows]
    assert [each.verdict for each in reports] == ["inconclusive", "pass", "inconclusive", "pass"]
    assert "could not be written (2)" in reports[0].info.notes[-1]
    assert not all(point.complete for point in reports[0].trend())


def test_a_disk_that_is_full_from_the_start_stops_nothing_and_is_remembered(tmp_path):
    serve(tmp_path, "ok")
    with full_disk():
        service = serve(tmp_path, "bad")
    assert service.statistics().journal_lost >= 2
    assert load_report(tmp_path).verdict == "inconclusive"
    serve(tmp_path, "ok")
    assert load_report(tmp_path).verdict == "inconclusive"


def test_a_damaged_file_is_left_untouched_and_the_host_starts(tmp_path, caplog):
    (path := tmp_path / "journal.sqlite").write_bytes(damage := b"not a database" * 100)
    assert "damaged" in serve(tmp_path, "ok").statistics().journal_error
    assert path.read_bytes() == damage and caplog.text.count("scoring goes on") == 1


def test_a_replaced_source_starts_new_figures(tmp_path):
    def rates(report):
        return [
            (key.split(":")[0][:2], each.passed, each.failed) for key, each in sorted(report.metrics.items())
        ]

    with open_service(Source("q", metrics.contains("a")), journal=tmp_path) as service:
        for _ in range(600):
            service.submit(Item(response="a"))
        service.remove_source("q")
        service.add_source(Source("q", metrics.contains("z")))
        service.submit(Item(response="a")).result_sync(30)
    assert service.statistics().sources["q"].pass_rate == 0
    for report in (service.snapshot(), load_report(tmp_path), load_report(tmp_path, lazy=True)):
        assert rates(report) == [("q", 0, 1), ("q@", 600, 0)]
    serve(tmp_path, "a", sources=Source("q", metrics.contains("a")))
    assert rates(load_report(tmp_path, lazy=True)) == [("q", 601, 0), ("q@", 0, 1)]
    assert verify(tmp_path)


def test_a_live_read_is_never_short_and_retention_says_what_it_cut(tmp_path):
    began = now()
    with open_service(OK, journal=tmp_path, retention=100) as service:
        for round in range(25):
            for _ in range(100):
                ticket = service.submit(Item(response="ok"))
            ticket.result_sync(30)
            until(lambda: JournalReader(tmp_path).ids())
            assert len(load_report(tmp_path, lazy=round % 2).items) >= 100 or round < 2
    assert load_report(tmp_path).verdict == "inconclusive" and verify(tmp_path)
    cut = load_report(tmp_path, since=began)
    assert cut.verdict == "inconclusive" and "cut this window short" in cut.info.notes[-1]


def test_a_window_comes_with_its_trend(tmp_path):
    serve(tmp_path, "ok", "ok", "bad")
    points = load_report(tmp_path, since=timedelta(hours=1)).trend(timedelta(weeks=999))
    assert [each.metrics["local:contains"].pass_rate for each in points] == [pytest.approx(2 / 3)]

    def report(*options):
        return CliRunner().invoke(stored.report, [str(tmp_path), *options])

    assert sum(each["failed"] for each in json.loads(report("--since", "1h", "--json").stdout)["trend"]) == 1
    assert "From (UTC)" in report("--interval", "1d").stdout
    assert json.loads(report("--until", "2020-01-01", "--json").stdout)["items"] == 0
    assert "not a duration" in report("--since", "lately").stderr


MARKER = "xq7marker"


def quoting(item):
    return Score(0.0, f"it said {item.response}")


def marked(folder):
    return [
        path.name for path in folder.rglob("*") if path.is_file() and MARKER.encode() in path.read_bytes()
    ]


def test_erasure_leaves_no_byte_and_changes_no_figure(tmp_path, caplog):
    chat = [{"role": role, "content": text} for text in ("hi", MARKER) for role in ("user", "assistant")]
    secret = Item.from_messages(chat, id=MARKER, case=MARKER, tags=[MARKER], metadata={"user": 7})
    before = evaluate_sync(
        [secret, Item(id="b", response="kept")], [quoting], split="per_turn", journal=tmp_path
    )
    add_label(tmp_path, f"{MARKER}/turn-1", False, note=MARKER)
    add_label(tmp_path, "b", True)
    for suffix in ("html", "md", "json", "xml", "csv"):
        before.write(tmp_path / "reports" / f"report.{suffix}")
    (tmp_path / "cases.json").write_text("[]")

    result = CliRunner().invoke(stored.erase, [str(tmp_path), "--metadata", "user=7"])
    assert (result.stdout, marked(tmp_path)) == ("Erased 2 items.\n", [])
    assert (tmp_path / "cases.json").read_text() == "[]" and "cases.json" in caplog.text
    after = load_report(tmp_path, lazy=True)
    assert (after.overall, after.items[-1]) == (before.overall, before.items[-1])
    assert "2 items were erased" in after.info.notes[-1]
    assert [each.item for each in load_labels(tmp_path)] == ["b"]
    assert verify(tmp_path, before.info.audit_hash) == after.info.audit_hash != before.info.audit_hash
    assert erase(tmp_path, lambda item: MARKER in item.id) == 0


def test_erasure_reaches_a_running_service_and_a_score_that_comes_later(tmp_path):
    erased = threading.Event()

    def late(item):
        erased.wait(30)
        return quoting(item)

    with open_service([quoting, Source("late", late)], journal=tmp_path) as service:
        service.submit(Item(response=MARKER))
        until(lambda: JournalReader(tmp_path).page(ItemFilter(text="it said")).total)
        assert erase(tmp_path, lambda item: item.response == MARKER) == 1
        # In another process, since closing a file here would drop this one's locks on it.
        assert subprocess.run(["grep", "-rq", MARKER, tmp_path]).returncode == 1
        head = verify(tmp_path)
        erased.set()
        service.submit(Item(response="next"))
    assert marked(tmp_path) == [] and load_report(tmp_path, lazy=True).sources["late"].scored == 2
    assert verify(tmp_path)
    with pytest.raises(JournalError, match="added to"):
        verify(tmp_path, head)


def test_a_source_that_turns_optional_excuses_none_of_its_earlier_losses(tmp_path):
    def down(item):
        raise ConnectionError

    for required in True, False:
        serve(tmp_path, "ok", sources=[*OK, Source("judge", [down], required=required)])
    for lazy in False, True:
        overall = load_report(tmp_path, lazy=lazy).overall
        assert (overall.unknown, overall.passed) == (1, 1)


@pytest.mark.parametrize(
    "lose", [lambda s: s.note_loss("card 7 was lost"), lambda s: s.submit(Item(response="no"))]
)
def test_a_loss_before_the_service_opens_is_on_record(tmp_path, lose):
    service = open_service(OK, journal=tmp_path, redact=redact_text(lambda text: text.replace("card 7", "#")))
    lose(service)
    with service:
        service.submit(Item(response="ok")).result_sync(30)
    report = load_report(tmp_path)
    assert report.verdict == "inconclusive" and "card 7" not in str(report.info.notes)


def test_a_trend_is_not_whole_after_the_last_record_of_a_service_that_has_not_ended(tmp_path):
    with open_service(OK, journal=tmp_path) as service:
        service.submit(Item(response="ok"))
        until(lambda: load_report(tmp_path).items)
        assert not load_report(tmp_path).trend(timedelta(hours=1))[-1].complete
    assert load_report(tmp_path).trend(timedelta(hours=1))[-1].complete


def test_a_journal_that_is_replaced_under_a_service_hides_no_loss(tmp_path):
    with open_service(OK, journal=(folder := tmp_path / "live")) as service:
        shutil.rmtree(folder)
        serve(folder, "ok")
        service.submit(Item(response="no"))
        until(lambda: service.statistics().journal_lost)
    assert load_report(folder).verdict == "inconclusive"


def test_a_recorded_call_that_outlives_its_service_is_a_loss(tmp_path):
    with open_service(OK, journal=tmp_path) as service:

        @service.record
        def agent(query):
            yield "ok"

        list(agent("whole"))
        next(unfinished := agent("cut short"))
    unfinished.close()
    assert load_report(tmp_path).verdict == "inconclusive"


def test_what_a_stopped_service_owed_is_not_sampled_again(tmp_path):
    hangs = threading.Event()

    def safe(item):
        return hangs.wait(30) and False

    sources = [Source("safety", [metrics.function(safe, version="1")], sample=1e-9)]
    with open_service(sources, journal=tmp_path / "live", drain=0) as service:
        service.check_sync(Item(response="bad"), budget=0)
        until(lambda: load_report(tmp_path / "live").items)
        with closing(sqlite3.connect(tmp_path / "live/journal.sqlite")) as db:  # what a kill would leave
            db.execute("VACUUM INTO ?", [str(tmp_path / "journal.sqlite")])
        hangs.set()
    with open_service(sources, journal=tmp_path):
        until(lambda: load_report(tmp_path).overall.failed)
    assert load_report(tmp_path).verdict == "fail"


def test_a_service_keeps_its_journal_when_the_working_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_service(OK, journal="runs") as service:
        monkeypatch.chdir(tmp_path.parent)
        service.submit(Item(response="ok"))
    assert load_report(tmp_path / "runs").verdict == "pass"

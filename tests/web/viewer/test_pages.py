import html
import json
import os
import re
import shutil
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from click.testing import CliRunner
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from evalnest import (
    Gate,
    Item,
    Message,
    Source,
    Step,
    Telemetry,
    ToolCall,
    Usage,
    Workflow,
    add_label,
    calibrate_run,
    erase,
    evaluate_sync,
    experiment_sync,
    load_cases,
    load_labels,
    metrics,
    open_service,
    verify,
)
from evalnest.api.run_calibration import corrected_rates
from evalnest.cli import main
from evalnest.formatting import percent
from evalnest.journal import JournalReader
from evalnest.journal.files import connect_to_read
from evalnest.stats.trend import TrendPoint, VerdictCounts
from evalnest.web.viewer import viewer_app
from evalnest.web.viewer.cache import BackgroundCache
from evalnest.web.viewer.charts import pass_rates
from evalnest.web.viewer.queue import LabelQueue


class Visitor(TestClient):
    def __init__(self, folder):
        super().__init__(viewer_app(folder, "t"), "http://localhost", headers={"authorization": "Bearer t"})

    def read(self, address, status=200):
        while "data-waiting" in (reply := self.get(address)).text:
            pass
        assert reply.status_code == status, words(reply.text)
        return reply.text

    def listed(self, address):
        """The address of each item, through all the pages."""
        text = self.read(address)
        following = links(text, 'rel="next" href="([^"]+)"')
        return links(text, 'href="((?:item|pair)\\?[^"]+)"[^>]*data-row') + (
            self.listed(*following) if following else []
        )

    def ids(self, address):
        return [re.search("id=([^&]+)", each)[1] for each in self.listed(address)]

    def answer(self, page, action="label", **form):
        """Send the queue's form, and return the next page."""
        (address,) = links(page, f'action="({action}\\?[^"]+)"')
        return self.post(address, data=form).text


def links(text, pattern):
    return [html.unescape(each) for each in re.findall(pattern, text)]


def words(text):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", text.partition("<main>")[2])).split())


def queued(page):
    return links(page, r'action="label\?[^"]*id=([^&"]+)')[0]


def edit(folder, script):
    folder.mkdir(exist_ok=True)
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        db.executescript(script)


def test_runs_are_listed_with_their_history_and_can_be_searched(runs):
    text = words(Visitor(runs).read("/"))
    assert re.search(r"old Evaluation report agent 1 model=small 65%–66.7% 20 60 \$0.60", text)
    assert "old: 0.67 team/new: 0.75" in text
    assert links(Visitor(runs).read("/?text=SMALL"), 'href="([^"]+)"[^>]*data-row') == ["run?run=old"]


def captions(page):
    return dict(re.findall('<figcaption><b title="([^"]+)">[^<]*</b><span>([^<]*)', page))


def judge(item):
    if item.response == "down":
        raise ConnectionError("the judge is down")
    return True


@pytest.mark.parametrize(("answered", "latest"), [(0, "0.00–1.00"), (1, "1.00 (0.25–1.00)")])
def test_history_does_not_show_a_judges_outage_as_a_full_score(tmp_path, answered, latest):
    for name, last in (("a", 4), ("b", 4), ("c", answered)):
        items = [Item(id=str(number), response="up" if number < last else "down") for number in range(4)]
        evaluate_sync(items, [judge], journal=tmp_path / name)
    assert captions(Visitor(tmp_path).read("/"))["local:judge"] == latest


@pytest.mark.parametrize(
    ("verdicts", "complete", "latest"),
    [
        ({"pass": 1}, True, "100%"),
        ({"pass": 1, "inconclusive": 9}, True, "100%, 9 inconclusive"),
        ({"inconclusive": 9}, True, "unknown"),
        ({}, False, "unknown"),
        ({}, True, "100%"),  # a quiet interval is no outage
    ],
)
def test_a_trend_does_not_show_an_outage_as_the_last_good_rate(verdicts, complete, latest):
    def point(minute, verdicts, complete):
        found = VerdictCounts()
        for verdict, amount in verdicts.items():
            found.add(verdict, amount, 1.0)
        start, end = (datetime.fromtimestamp(60 * each, UTC) for each in (minute, minute + 1))
        return TrendPoint(start, end, found, {"local:judge": found} if verdicts else {}, complete)

    trend = [point(0, {"pass": 5}, True), point(1, verdicts, complete)]
    assert [chart.latest for chart in pass_rates(trend, "service")] == [latest, latest]


NOUNS = "items?|cases?|passed|failed|inconclusive|unknown|flaky|got|scored|skipped|sampled|pending|measured"
COUNT = rf"(?<![\d.])(?<!\b0 of )[1-9]\d* (?:of \d+ )?(?:shared )?(?:{NOUNS}|of the)\b"


def unlinked_counts(page):
    bare = re.sub(r"<(a|title|h1)\b.*?</\1>", " | ", page.partition("<main>")[2], flags=re.DOTALL)
    return re.findall(COUNT, words("<main>" + re.sub("</(td|th|small|span|p)>", " | ", bare)))


def follow_counts(runs, address):
    """Check that each count on the page is a link, and that as much is behind it. Returns the counts."""
    visitor = Visitor(runs)
    page, followed = visitor.read(address), []
    assert not unlinked_counts(page)
    for href, text in re.findall(
        r'<a [^>]*href="((?:items|compare)\?[^"#]+)[^>]*>(.*?)</a>', page, re.DOTALL
    ):
        href, text = html.unescape(href), words("<main>" + text.split('class="size">')[-1])
        query = dict(parse_qsl(href.partition("?")[2]))
        found = re.match(r"(?:failed on |[A-Z][a-z ]+ )?(\d+)(?: |$)", text)
        if not found or "page" in query or [*query] == ["run", "case"]:
            continue  # a name or a page's number
        pages, amount = visitor.listed(href), int(found[1])
        followed.append(text)
        if "show" in query:
            assert len(pages) == amount, (text, href)
            continue
        ids = {dict(parse_qsl(each.partition("?")[2]))["id"] for each in pages}
        items = [each.item for each in JournalReader(runs / query["run"]).results() if each.id in ids]
        cases = {item.case or item.id for item in items}
        if tool := query.get("tool") or query.get("failed_tool"):
            calls = [call for item in items for call in item.tool_calls if call.name == tool]
            assert sum("tool" in query or call.outcome == "error" for call in calls) == amount, href
        elif in_cases := re.search(r"(call|item)s? in (\d+) case", text):
            assert len(cases) == int(in_cases[2]) and (in_cases[1] == "call" or len(pages) == amount), href
        else:
            assert len(cases if re.search("case|flaky", text) else pages) == amount, (text, href)
    return followed


def spending(number):
    """Each figure is reported by other items."""
    agent = Usage(*[1, 1] * (number % 2), cost=0.1 if number else None)
    user = Usage(1, 1, 0.1 if number % 3 == 0 else None)
    return {"telemetry": Telemetry(usage=agent), "user_telemetry": Telemetry(usage=user)}


def record(runs, run):
    """Runs with the counts that those of the fixture lack."""
    folder, checks = runs / run, [metrics.non_empty()]
    if run == "sampled":
        items = [Item(response="x" * (number % 2), tags=["a"]) for number in range(40)]
        gate = Gate(min_pass_rate=0.9, each_tag=True, metrics={"non_empty": Gate(min_pass_rate=0.5)})
        evaluate_sync(items, [Source("half", checks, sample=0.5)], journal=folder, gate=gate)
    elif run == "erased":
        shutil.copytree(runs / "old", folder)
        for number in range(7):
            add_label(folder, f"trip-{number}", number > 2, origin="queue")
        erase(folder, where=lambda item: "Oslo" in item.query)
        add_label(folder, "trip-8", True, origin="queue")
    elif run == "repeated":
        items = [Item(id=n, case=f"c{n // 3}", response="x" * (n % 7 > 0)) for n in range(30)]
        evaluate_sync(items, checks, journal=folder)
        for id in (4, "gone"):
            add_label(folder, id, True, origin="queue")
    elif run == "spending":
        items = [Item(id=f"trip-{n}", response="the item was erased", **spending(n)) for n in range(12)]
        evaluate_sync([*items, Item(id="torn", unreadable="it is no JSON")], checks, journal=folder)
        erase(folder, where=lambda item: item.id == "trip-1")
    elif run == "outage":
        with open_service([judge], journal=folder) as service:
            for response in ["up", "down"] * 3:
                service.submit(Item(response=response))


@pytest.mark.parametrize(
    ("run", "among"),
    [
        ("old", "1 inconclusive"),
        ("workflow", "1 measured"),
        ("service", "6 scored"),
        ("sampled", "40 items"),
        ("erased", "5 of 30"),
        ("repeated", "1 of 30"),
        ("spending", "6 of 13 items"),
        ("outage", "3 skipped"),
    ],
)
def test_every_count_leads_to_as_many_items(runs, run, among):
    record(runs, run)
    assert among in follow_counts(runs, f"run?run={run}")


def test_every_count_of_the_airline_run_leads_to_as_many_items(tmp_path, data):
    fields = ["messages=traj", "case=task_id", "expected_calls=info.task.actions"]
    options = [
        *[f"--field={each}" for each in fields],
        "-mtool_success",
        "-mtool_calls_match",
        "-mfield:reward",
    ]
    CliRunner().invoke(main, ["score", str(data / "tau/gpt-4o-airline.json"), *options, f"--out={tmp_path}"])
    assert {"146", "124", "18 flaky", "28 calls in 8 cases"} <= set(follow_counts(tmp_path, "run?run=."))


@pytest.mark.parametrize(
    ("others", "among"),
    [
        (["team/new"], {"60 shared cases"}),
        (["erased", "spending"], {"30 items were erased", "2 of the records", "6 of 13 measured"}),
    ],
)
def test_a_comparisons_counts_lead_to_as_many_cases_or_items(runs, others, among):
    for run in others:
        record(runs, run)
    assert among <= set(follow_counts(runs, f"compare?run=old&run={'&run='.join(others)}"))


def test_a_part_of_a_trend_leads_to_no_item_before_its_window(runs, monkeypatch):
    (address, *_) = links(Visitor(runs).read("run?run=service&window=1h"), r'href="(items[^"]+until[^"]+)"')
    assert Visitor(runs).listed(address)
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert not Visitor(runs).listed(address)


def test_items_are_filtered_searched_and_sorted_by_their_address(runs):
    visitor = Visitor(runs)
    add_label(runs / "old", "trip-7", False)
    group = links(visitor.read("run?run=old"), 'class="group" href="([^"]+)"')[0]
    assert len(visitor.ids(group)) == 20
    assert visitor.ids("items?run=old") == [f"trip-{number}" for number in range(60)]
    assert visitor.ids("items?run=old&label=bad") == ["trip-7"]
    assert visitor.ids("items?run=old&text=SEAT+5&tag=odd&verdict=fail") == ["trip-51", "trip-57"]
    assert visitor.ids("items?run=old&sort=latency&order=desc&verdict=&tool=book")[:2] == [
        "trip-59",
        "trip-58",
    ]
    assert "<mark>Lisbon</mark>" in visitor.read("items?run=old&text=lisbon")


def test_every_item_has_an_address_whatever_its_id(tmp_path):
    ids = [
        "..",
        "a/b?c=d&e#f %2F+",
        "two\nlines",
        "<script>",
        "日本語",
        "\ud800",
        "x" * 70_000,
        "twin",
        "twin",
    ]
    items = [Item(id=id, query=f"query {number}.", response="<img src=x>") for number, id in enumerate(ids)]
    evaluate_sync(items, [metrics.contains("no")], journal=tmp_path / "a b&c#é")
    visitor = Visitor(tmp_path)
    (run,) = links(visitor.read("/"), 'href="run([^"]+)"[^>]*data-row')
    addresses = visitor.listed(f"items{run}")
    assert len(addresses) == len(ids)
    for number, address in enumerate(addresses):
        page = visitor.read(address)
        assert f"query {number}." in page
        assert "<img src=x" not in page and "<script>" not in page
        if ids[number] != "twin":
            labels = visitor.answer(page, value="good").partition('id="labels"')[2].partition("<select")[0]
            assert "good" in labels
    for example in links(visitor.read(f"run{run}"), 'href="(item\\?[^"]+)"'):
        visitor.read(example)


def test_an_item_shows_its_agents_its_states_and_its_other_runs(runs):
    visitor = Visitor(runs)
    team = words(visitor.read("item?run=workflow&id=team"))
    assert re.search(
        'Each agent\'s part finder .* writer .* Expected state { "bags": 2 } Final state { "bags": 1 }', team
    )
    beside = links(visitor.read("item?run=old&id=trip-4"), 'href="(pair\\?run=old&amp;run=team/new[^"]+)"')
    assert "First difference: what a tool returned" in visitor.read(*beside)
    assert visitor.get("item.json?run=old&id=trip-4").json()["item"]["id"] == "trip-4"


def test_a_comparison_lists_what_broke_and_what_was_fixed(runs):
    def cases(query):
        return set(links(Visitor(runs).read(f"compare?run=team/new&run=old&{query}"), "data-row>([^<]+)"))

    broke = {f"trip-{n}" for n in range(60) if n % 4 == 0 and n % 3}
    assert cases("show=broke") == cases("show=fixed&baseline=team/new") == broke
    assert cases("show=fixed") == {f"trip-{n}" for n in range(60) if n % 3 == 0 and n % 4}


def test_a_long_line_of_json_is_spread_and_nothing_in_it_changes(tmp_path):
    padding = "x" * 100
    results = [f'{{"price": 1.50, "é": ["{padding}"]}}', f'{{"a": 1, "a": "{padding}"}}', f"[{padding}"]
    calls = [ToolCall("look", result=each) for each in results]
    evaluate_sync([Item(id="a", response="", tool_calls=calls)], [metrics.non_empty()], journal=tmp_path)
    shown = links(Visitor(tmp_path).read("item?run=.&id=a"), "Result</small><pre>([^<]+)")
    assert shown == [f'{{\n  "price": 1.50,\n  "é": ["{padding}"]\n}}', *results[1:]]


def test_a_run_that_ends_while_it_is_being_read_leaves_one_file(tmp_path):
    with open_service([metrics.non_empty()], journal=tmp_path) as service:
        service.submit(Item(response="Hello")).result_sync()
        reading = connect_to_read(tmp_path / "journal.sqlite")
        (ending := threading.Timer(0.1, reading.close)).start()
    ending.join()
    assert [each.name for each in tmp_path.glob("journal.sqlite*")] == ["journal.sqlite"]


def test_items_are_saved_as_cases(runs, tmp_path):
    def saved(address, **form):
        (tmp_path / "cases.jsonl").write_bytes(Visitor(runs).post(address, data=form).content)
        return [case.id for case in load_cases(tmp_path / "cases.jsonl")]

    records = links(Visitor(runs).read("items?run=old"), 'name="record" value="([^"]+)"')
    assert saved("cases?run=old", record=records[2:4]) == ["trip-2", "trip-3"]
    assert len(saved("cases?run=old&verdict=pass")) == 39


def test_the_queue_hides_scores_ignores_filters_and_brings_a_skipped_item_back(runs):
    visitor, head = Visitor(runs), verify(runs / "old")
    page = visitor.read("queue?run=old")
    first = queued(page)
    assert not re.search('local:\\w+</b>|Named by|class="mark', page)
    assert queued(Visitor(runs).read("queue?run=old&verdict=fail&tag=odd&text=seat+33")) == first
    page, seen = visitor.answer(page, "skip"), []
    for _ in range(4):
        seen.append(queued(page))
        page = visitor.answer(page, value="good")
    assert seen.index(first) == 3
    assert "Its verdict is" in page
    page = visitor.answer(page, "unlabel", origin="queue")
    assert queued(page) == first
    visitor.answer(page, value="bad")
    assert {label.origin for label in load_labels(runs / "old")} == {"queue"}
    assert f"whole items {percent(corrected_rates(runs / 'old')['overall'].value)}" in words(
        visitor.read("run?run=old")
    )
    assert verify(runs / "old") == head


def test_an_item_of_the_users_choosing_is_no_random_sample(runs):
    visitor = Visitor(runs)
    other = "trip-1" if queued(visitor.read("queue?run=old")) == "trip-0" else "trip-0"
    visitor.post(f"label?run=old&id={other}&queue=1", data={"value": "bad", "metric": "style:tone"})
    visitor.post(f"label?run=old&id={other}&queue=1", data={"value": "bad"})
    assert [label.origin for label in load_labels(runs / "old") if not label.metric] == ["viewer"]


def test_the_queue_draws_uniformly_and_ends():
    ids, thirds = list("abcde"), Counter()
    for seed in range(2000):
        queue, labelled = LabelQueue(str(seed)), []
        while (id := queue.next(ids, labelled)) is not None:
            labelled.append(id)
        assert sorted(labelled) == ids
        thirds[labelled[2]] += 1
    assert all(340 < thirds[id] < 460 for id in ids)


def test_next_still_works_when_a_label_takes_the_item_off_the_list(runs):
    visitor = Visitor(runs)
    page = visitor.answer(visitor.read("item?run=old&id=trip-3&verdict=fail&label=none"), value="bad")
    assert "id=trip-6&" in links(page, 'rel="next" href="([^"]+)"')[0]


@pytest.mark.parametrize(
    ("address", "status", "says"),
    [
        ("item?run=old&id=nobody", 404, "no item with the id “nobody”"),
        ("run?run=../runs/old", 404, "There is no run"),
        ("run", 400, "names no run"),
        ("nowhere", 404, "no page"),
        ("items?run=old&page=x", 400, "page=x is not a whole number"),
        ("items?run=old&page=99", 200, "51–60 of 60"),
        ("items?run=old&verdict=bad", 400, "verdict='bad' is unknown"),
        ("items?run=old&sort=size", 400, "cannot sort"),
        ("items?run=old&since=99999999999999", 400, "year 9999"),
        ("items?run=old&text=nothing+says+this", 200, "No item matches"),
        ("run?run=service&window=1y", 400, "use one of 1h"),
        ("queue?run=old&metric=gone", 404, "no metric"),
        ("compare?run=old", 400, "tick from 2"),
        ("compare?run=old&run=workflow", 400, "share no case"),
        ("pair?run=old", 400, "two runs"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(runs, address, status, says):
    assert says in words(Visitor(runs).read(address, status))


@pytest.mark.parametrize(
    ("harm", "status", "says"),
    [
        (lambda run: edit(run, "PRAGMA user_version = 9"), 409, "upgrade evalnest"),
        (lambda run: (run / "journal.sqlite").write_text("nonsense" * 99), 409, "damaged"),
        (
            lambda run: edit(run, "UPDATE records SET body = replace(body, 'Oslo', 'Rome')"),
            409,
            "was changed",
        ),
        (lambda run: (run / "labels.sqlite").symlink_to(run / "../../outside"), 409, "is a link"),
        (shutil.rmtree, 404, "deleted"),
    ],
)
def test_a_harmed_run_says_so_and_hurts_no_other(runs, harm, status, says):
    visitor = Visitor(runs)
    visitor.read("run?run=old")
    harm(runs / "old")
    assert says in words(visitor.read("run?run=old", status))
    assert "agent 2" in visitor.read("/")


def forge_a_pass(folder):
    """Two runs, of which the failed one gets the other's stored summary. Returns its honest bytes."""
    for name, response in (("good", "ok"), ("bad", "no")):
        items = [Item(id="a", query="Hi", response=response)]
        evaluate_sync(items, [metrics.contains("ok")], journal=folder / name)
    honest, other = (folder / "bad/journal.sqlite").read_bytes(), folder / "good/journal.sqlite"
    edit(folder / "bad", f"ATTACH '{other}' AS g; UPDATE blocks SET body = (SELECT body FROM g.blocks)")
    return honest


@pytest.mark.parametrize(
    "page",
    ["run?", "items?", "item?id=a&", "queue?", "compare?run=good&", "pair?record=2&record=2&run=good&"],
)
def test_a_forged_summary_is_no_pass_on_any_page(tmp_path, page):
    forge_a_pass(tmp_path)
    assert "a stored summary was changed" in Visitor(tmp_path).read(f"{page}run=bad", 409)


def test_the_list_shows_no_forged_pass_and_forgets_it_when_the_file_is_restored(tmp_path):
    honest, visitor = forge_a_pass(tmp_path), Visitor(tmp_path)
    listed = words(visitor.read("/"))
    assert "bad the journal is damaged" in listed and "bad: 1" not in listed and "not checked" not in listed
    (tmp_path / "bad/journal.sqlite").write_bytes(honest)
    assert "bad Evaluation report 0%" in words(visitor.read("/"))
    assert "The evaluation failed" in visitor.read("run?run=bad")


def test_a_large_run_says_that_it_is_unchecked_and_damage_once_found_stays(runs, monkeypatch):
    monkeypatch.setattr("evalnest.web.viewer.audit.CHECKED_BYTES", 0)
    edit(runs / "old", "UPDATE records SET body = replace(body, 'Oslo', 'Rome')")
    visitor = Visitor(runs)
    assert "old not checked · Evaluation report" in words(visitor.read("/"))
    assert re.search("has not been checked.*Why items failed", words(visitor.read("run?run=old")))
    for address in ("compare?run=old&run=team/new", "run?run=old&check=1", "items?run=old"):
        assert "was changed" in visitor.read(address, 409)
    assert "old the journal is damaged" in words(visitor.read("/"))


def test_an_experiment_is_compared_with_its_first_agent_whichever_file_is_older(tmp_path):
    agents = {"main": lambda query: "ok", "broken": lambda query: "no"}
    experiment_sync(list("abcdefghijkl"), [metrics.contains("ok")], agents=agents, journal=tmp_path)
    os.utime(tmp_path / "broken/journal.sqlite", (1, 1))
    page = words(Visitor(tmp_path).read("compare?run=broken&run=main"))
    assert "broken against main" in page and "The comparison failed" in page


def test_no_label_is_taken_that_calibration_cannot_use(tmp_path):
    ids = ["twin", "twin", "fine", *(f"private-{number}" for number in range(8))]
    evaluate_sync([Item(id=id, response="Hi") for id in ids], [metrics.non_empty()], journal=tmp_path)
    erase(tmp_path, where=lambda item: "private" in item.id)
    visitor = Visitor(tmp_path)
    for id in ("twin", "erased-4"):
        assert "cannot be labelled" in visitor.read(f"item?run=.&id={id}")
        assert visitor.post(f"label?run=.&id={id}", data={"value": "bad"}).status_code == 400
    assert queued(page := visitor.read("queue?run=.")) == "fine"
    assert "1 of 1 labelled" in Visitor(tmp_path).answer(page, value="good")
    assert [(each.item, each.origin) for each in load_labels(tmp_path)] == [("fine", "queue")]
    assert calibrate_run(tmp_path).accuracy.value == 1


def test_links_out_of_the_folder_are_not_followed(runs, tmp_path):
    (inside := tmp_path / "inside/file").mkdir(parents=True)
    (inside / "journal.sqlite").symlink_to(runs / "old/journal.sqlite")
    (inside.parent / "folder").symlink_to(runs / "old")
    visitor = Visitor(inside.parent)
    assert "agent 1" not in visitor.read("/")
    visitor.read("items?run=file", 409)
    visitor.read("items?run=folder", 404)


def test_an_empty_folder_and_an_empty_run_have_pages(tmp_path):
    visitor = Visitor(tmp_path)
    assert "No runs here yet" in visitor.read("/")
    evaluate_sync([], [metrics.non_empty()], journal=tmp_path)
    assert all("no item" in visitor.read(f"{page}?run=.") for page in ("run", "items", "queue"))


def test_a_version_1_journal_is_shown_from_a_read_only_folder_and_stays_as_it_is():
    def browse():
        visitor = Visitor(folder)
        for page in ("/", "run?run=.", "queue?run=."):
            visitor.read(page)
        pages = [visitor.read(address) for address in visitor.listed("items?run=.")]
        assert len(pages) == 3
        return visitor, pages[0]

    with tempfile.TemporaryDirectory() as name:
        edit(folder := Path(name), (Path(__file__).parents[2] / "journal/version_1.sql").read_text())
        before, user = (folder / "journal.sqlite").read_bytes(), os.geteuid()
        browse()
        assert [each.read_bytes() for each in folder.iterdir()] == [before]
        folder.chmod(0o555)
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            visitor, page = browse()
            assert "cannot write the labels" in visitor.answer(page, value="good")
        finally:
            os.seteuid(user)


def test_it_can_be_mounted_under_a_prefix(runs):
    host = TestClient(Starlette(routes=[Mount("/evals", viewer_app(runs, "t"))]), "http://localhost")
    assert host.get("/evals/run?run=old").status_code == 401
    assert "Path=/evals" in host.get("/evals/?token=t").headers["set-cookie"]
    reply = host.post("/evals/label?run=old&id=trip-2", data={"value": "good"})
    assert (reply.status_code, reply.url.path) == (200, "/evals/item")
    assert not re.search('(href|src|action)="/', reply.text)


def test_a_huge_form_is_refused(runs):
    assert (
        Visitor(runs).post("label?run=old&id=trip-2", content=json.dumps("x" * 3_000_000)).status_code == 413
    )


def test_a_slow_result_is_not_waited_for_and_the_last_one_stands_in():
    cache, done = BackgroundCache(2), threading.Event()
    assert cache.get("run", 1, lambda: "first", wait=None, renew=0) == ("first", True)
    assert cache.get("run", 2, lambda: done.wait() and "second", wait=None, renew=0) == ("first", False)
    done.set()
    assert cache.get("run", 2, pytest.fail, wait=None, renew=None) == ("second", True)


def test_an_example_of_an_agents_part_leads_to_its_item(tmp_path):
    steps = [Step(name, "Pack?", [Message("assistant", "Rain.")]) for name in ("finder", "writer")]
    item = Item(id="team", query="Pack?", response="Sun.", workflow=Workflow(steps))
    evaluate_sync([item], [metrics.contains("Sun")], gate=Gate(each_agent=True), journal=tmp_path)
    page = Visitor(tmp_path).read("run?run=.")
    assert "team/finder" in page and set(re.findall(r'item\?run=\.&amp;id=([^"&]+)', page)) == {"team"}

import io
import re

import pytest
from rich.console import Console

from evalnest import (
    ExpectedCall,
    Item,
    Message,
    Score,
    Telemetry,
    ToolCall,
    ToolOutcome,
    Usage,
    evaluate_sync,
    load_items,
    metrics,
)
from evalnest.model import Cause, Evidence, Outcome, SourceResult, Step, ToolDefinition, Workflow
from evalnest.model.results import conclude
from evalnest.reports import Report
from evalnest.reports.render.terminal import print_report


@pytest.fixture
def show(browser, saved):
    """Open a report, and check afterwards that it asked for nothing else."""
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))

    def show(subject):
        page.goto(saved(subject, ".html").as_uri())
        return page

    yield show
    page.close()
    assert len(requests) == 1


def dead_links(text):
    return set(re.findall(r'href="#([^"]+)"', text)) - set(re.findall(r' id="([^"]+)"', text))


def scored(id, case=None, **scores):
    outcome = Outcome({f"local:{name}": Score(value) for name, value in scores.items()})
    return conclude(Item(id=id, case=case), {"local": outcome})


def tab_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").strip().startswith(text):
            return
    pytest.fail(f"Tab never reached {text}")


def test_the_keyboard_leads_from_the_verdict_to_the_faulty_call(report, show):
    page = show(report)
    assert not page.locator("#item-team").is_visible()
    for link in ("team", "Call 2: book"):
        tab_to(page, link)
        page.keyboard.press("Enter")
    call = page.locator(":target")
    assert "Error: sold out" in call.inner_text()
    assert 0 < call.bounding_box()["y"] < page.viewport_size["height"]


def test_the_page_has_every_part_and_fits_a_phone(report, show):
    page = show(report)
    text = page.locator("body").text_content()
    parts = ["needs 0.9", "no reply in 60 s", "pass^k", "Flaky cases", "europe", "booker", "judge-1", "$1.25"]
    parts += ["Agent latency", "Agent cost", "weight 0.6", "0.54–0.94", "skipped (timeout): slow", "ab" * 32]
    assert [part for part in parts if part not in text] == []
    assert text.index("Why items failed 1") < text.index("Case oslo") < text.index("Case rome")
    assert page.evaluate("[...document.querySelectorAll('a[href^=\"#\"]')].every(a => "
                         "document.getElementById(a.getAttribute('href').slice(1)))")  # fmt: skip
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_markup_stays_text_and_only_web_urls_are_links(awkward, show):
    page = show(awkward)
    assert page.locator("script, img").count() == 0
    assert "<script>" in page.locator("h1").inner_text()
    links = page.evaluate("[...document.querySelectorAll('[href]')].map(a => a.getAttribute('href'))")
    assert {link for link in links if not link.startswith("#")} == {"data:,", 'http://127.0.0.1/"><b>'}
    assert "javascript:alert(1)" in page.locator("body").text_content()


def test_an_unknown_score_has_no_number_and_no_point_on_its_gauge(build, show):
    page = show(build(Score.skipped(Cause.OUTAGE, "down")))
    assert page.locator(".score .value").inner_text() == "skipped"
    assert page.locator(".gauge circle, rect.fail").count() == 0
    assert not re.search(r"\b0%|0\.00", page.locator("main").inner_text())


def test_a_very_long_conversation_keeps_the_call_that_failed(saved):
    calls = [ToolCall("step", {"n": n}, result="ok", outcome=ToolOutcome.OK) for n in range(1000)]
    calls[500] = ToolCall("step", {"n": 500}, result="Error: the needle", outcome=ToolOutcome.ERROR)
    messages = [Message("user", "go"), *[Message("assistant", calls=(call,)) for call in calls]]
    text = saved(evaluate_sync([Item(messages=messages)], [metrics.tool_success()]), ".html").read_text(
        encoding="utf-8"
    )
    assert re.findall(r'href="#item-item-1/call-(\d+)"', text) == ["501"]
    assert "Error: the needle" in text
    assert "401 messages left out" in text


def test_every_airline_run_is_shown_with_its_calls(data, saved):
    fields = {"messages": "traj", "case": "task_id", "expected_calls": "info.task.actions"}
    items = load_items(data / "tau" / "gpt-4o-airline.json", fields=fields)
    report = evaluate_sync(items, [metrics.tool_success(), metrics.tool_calls_match()])
    text = saved(report, ".html").read_text(encoding="utf-8")
    assert text.count('<div class="body"') == 200
    assert text.count('<details class="call ') == 1164
    assert text.count('<details class="call fail') == 73
    assert dead_links(text) == set()
    assert text.count('id="prompt-') == 1
    ids = re.findall(r'<div class="body" id="item-(\d+)%23(\d)"', text)
    assert all(ids[at : at + 4] == [(ids[at][0], run) for run in "0123"] for at in range(0, 200, 4))
    failed = {name: tool["failed"] for name, tool in report.summary()["tools"].items() if tool["failed"]}
    assert failed == {
        "update_reservation_flights": 42,
        "book_reservation": 30,
        "update_reservation_baggages": 1,
    }
    print_report(report, console := Console(width=80, record=True, file=io.StringIO()))
    screen = "\n".join(console.export_text().splitlines()[:24])
    assert re.search(r"update_reservation_flights: flight not available.*, 15 calls in 2 cases", screen)
    assert "smaller groups" in screen


@pytest.mark.parametrize(
    ("metric", "numbers"),
    [
        (metrics.tool_success(), ["3"]),
        (metrics.workflow_tool_success("booker"), ["3"]),
        (metrics.retry_rate(), ["4"]),
        (metrics.tool_arguments(), ["4"]),
        (metrics.tool_selection(forbidden="search"), ["2"]),
        (metrics.tool_selection(["book"], count_repeats=False), ["2"]),
        (metrics.tool_calls_match([ExpectedCall("book", {"seat": "x", "day": 2}), "pay"]), ["4"]),
        (lambda item: Score(0, "book failed", evidence=(Evidence("mine", calls=[0, -1, 9]),)), ["2"]),
    ],
)
def test_a_score_links_to_exactly_the_calls_at_fault(saved, metric, numbers):
    calls = [
        ToolCall("book", {"seat": "from an earlier turn"}, outcome=ToolOutcome.ERROR),
        ToolCall("search", {}, outcome=ToolOutcome.OK),
        ToolCall("book", {"seat": 1, "day": 1}, outcome=ToolOutcome.ERROR),
        ToolCall("book", {"seat": "x", "day": 1}, outcome=ToolOutcome.OK),
    ]
    earlier, *made = [Message("assistant", calls=(call,)) for call in calls]
    item = Item(
        messages=[Message("user", "first"), earlier, Message("user", "again"), *made],
        start=3,
        tools=[ToolDefinition("search"), ToolDefinition("book", "", {"properties": {"seat": {"enum": [1]}}})],
        workflow=Workflow((Step("planner", messages=(made[0],)), Step("booker", messages=tuple(made[1:])))),
    )
    text = saved(evaluate_sync([item], [metric]), ".html").read_text(encoding="utf-8")
    assert re.findall(r'href="#item-item-1/call-(\d+)"', text) == numbers


def test_a_cell_of_the_grid_opens_the_run_that_did_worst_on_its_metric(show):
    runs = [("x", 0.6, 0.6), ("y", 0.4, 1.0), ("z #1", 1.0, 0.1)]
    page = show(Report([scored(id, "task", a=a, b=b) for id, a, b in runs], {}))
    opened = []
    for cell in page.locator(".grid a:has(rect)").all()[1:]:
        cell.click()
        opened.append(page.locator(".item:has(> :target) > summary b").inner_text())
    assert opened == ["y", "z #1"]


def test_a_metrics_count_of_failures_leads_to_them(show):
    page = show(Report([scored("x", a=0, b=1), scored("y", a=1, b=0), scored("z", a=1, b=0)], {}))
    page.locator(".metrics tr:has(th:text-is('b')) a").click()
    assert page.locator(":target a").all_inner_texts() == ["y", "z"]


def test_every_item_has_its_own_anchor_whatever_its_place(saved):
    items = [scored(id, a=0) for id in ("a", "a", "a/2", "b" * 500, "b" * 501)]
    anchors = [
        re.findall(r'<div class="body" id="([^"]+)"', saved(Report(each, {}), ".html").read_text("utf-8"))
        for each in (items, items[::-1])
    ]
    assert len(set(anchors[0])) == 5
    assert set(anchors[0]) == set(anchors[1])


def test_a_large_run_shows_some_of_every_failure_group(build, saved):
    late = [Score(0, f"no {word}") for word in ("seat", "meal", "gate") for _ in range(5)]
    text = saved(build(*[Score(0, "sold out")] * 3700, *late), ".html").read_text(encoding="utf-8")
    assert all(f'id="item-i{number}"' in text for number in range(3700, 3715))
    assert dead_links(text) == set()


def test_the_histogram_counts_the_agents_errors_as_the_table_does(build, saved):
    report = Report([*build(1.0, 1.0).items, *build(1.0, error="boom").items], {})
    assert 'aria-label="0 to 0.1: 1. 0.9 to 1: 2. "' in saved(report, ".html").read_text(encoding="utf-8")


def test_small_costs_get_distinct_labels(saved):
    items = [Item(response="r", telemetry=Telemetry(usage=Usage(1, 1, n * 1e-8))) for n in range(1, 41)]
    text = saved(evaluate_sync(items, [metrics.non_empty()]), ".html").read_text(encoding="utf-8")
    assert len(set(re.findall(r"<title>(\$[\d.]+) to", text))) == 10


def test_the_banner_says_that_an_optional_source_lost_everything(build, show):
    lost = SourceResult(name="extra", required=False, skipped=2)
    page = show(Report(build(1.0, 1.0).items, {"extra": lost}))
    assert "optional source extra lost measurements on 2 of 2 items" in page.locator(".verdict").inner_text()


def test_a_conversation_shows_its_goal_its_state_its_end_and_the_users_cost(build, saved):
    fault = Evidence("state.paid is false, expected true", "paid", kind="state")
    report = build(
        Score(0, "the state differs", evidence=[fault]),
        goal="Get a refund",
        state={"paid": False},
        ended="max_turns",
        telemetry=Telemetry(usage=Usage(10, 1, 0.25)),
        user_telemetry=Telemetry(usage=Usage(20, 2, 0.75)),
    )
    text = re.sub(r"\s*<[^>]+>\s*", " ", saved(report, ".html").read_text(encoding="utf-8"))
    for part in ("Get a refund", "Final state", fault.label, "it ran out of turns"):
        assert part in text
    assert re.search(r"the agent +10 +1 +\$0.25 +the simulated user +20 +2 +\$0.75", text)


def test_a_notebook_shows_the_report_and_its_links_stay_inside_the_frame(report, browser):
    page = browser.new_page()
    page.set_content(f"<h1>Notebook</h1>{report._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.locator(".checks a", has_text="team").click()
    frame.locator("#item-team").wait_for(timeout=5000)
    assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"
    page.close()

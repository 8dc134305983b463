import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from evalnest import (
    ExpectedCall,
    Item,
    Message,
    Score,
    ToolCall,
    ToolOutcome,
    evaluate_sync,
    load_items,
    metrics,
)
from evalnest.model import Cause, Evidence, Step, ToolDefinition, Workflow


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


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
    assert set(re.findall(r'href="#([^"]+)"', text)) <= set(re.findall(r' id="([^"]+)"', text))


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

"""`evalnest view` as a process, in Chromium."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from evalnest import Item, evaluate_sync, load_labels, metrics

VIEW = [sys.executable, "-m", "evalnest", "view"]
expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):
    """Checks afterwards that no script failed, and that the content security policy had nothing to block."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
    yield page
    page.close()
    assert not complaints


@contextmanager
def viewer(*arguments, **options):
    with subprocess.Popen([*VIEW, *arguments], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            yield address
        finally:
            process.terminate()


def press(page, *keys):
    """The last key leads to another page."""
    for key in keys[:-1]:
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press(keys[-1])


def test_the_keyboard_leads_from_a_run_to_a_label_that_survives_a_restart(page, runs):
    with viewer(runs / "old", "--no-open") as address:
        page.goto(address)
        assert "token" not in page.url
        expect(page.locator("tbody")).to_contain_text("agent 1")
        press(page, "j", "Enter")
        press(page, "j", "j", "Enter")
        expect(page.locator("h1")).to_contain_text("20 items")
        press(page, "/", *"oslo", "Enter")
        expect(page.locator("h1")).to_contain_text("10 items")
        page.keyboard.press("j")
        page.keyboard.press("x")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save 1 ticked").click()
        assert '"trip-3"' in download.value.path().read_text()
        page.get_by_role("link", name="trip-3", exact=True).click()
        page.wait_for_load_state()
        press(page, "j")
        expect(page.locator("h1")).to_have_text("trip-9")
        expect(page.locator(".call.named")).to_contain_text("sold out")
        expect(page.locator(".call.named summary b")).to_be_visible()
        for key in ("n", *"big bug", "Enter", "b"):
            page.keyboard.press(key)
        expect(page.locator("#labels")).to_contain_text("big bug")
        page.go_back()
        page.go_back()
        expect(page.get_by_role("searchbox")).to_have_value("oslo")
        press(page, "l")
        press(page, "g")
        expect(page.locator("h1")).to_contain_text("1 of 60 labelled")
    with viewer(runs / "old", "--no-open") as address:
        page.goto(address.replace("?", "item?run=.&id=trip-9&"))
        expect(page.locator("#labels")).to_contain_text("big bug")
    assert [(each.good, each.origin) for each in load_labels(runs / "old")] == [
        (False, "viewer"),
        (True, "queue"),
    ]


def test_the_mouse_leads_to_a_comparison_and_a_trend_on_a_narrow_screen(page, runs):
    def fits():
        return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.set_viewport_size({"width": 390, "height": 800})
    with viewer(runs, "--no-open") as address:
        page.goto(address)
        page.get_by_label("Compare old").check()
        page.get_by_label("Compare team/new").check()
        assert fits()
        expect(page.get_by_role("link", name="team/new", exact=True)).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Compare").click()
        page.get_by_role("link", name="Fixed 15").click()
        page.get_by_role("link", name="trip-3", exact=True).click()
        expect(page.locator("#difference")).to_contain_text("confirmed")
        assert fits()
        page.goto(address.replace("?", "run?run=service&window=1h&"))
        assert fits()
        page.locator(".volume rect.fail").first.click()
        expect(page.get_by_label("Verdict")).to_have_value("fail")
        page.get_by_label("Verdict").select_option("pass")
        expect(page.locator("tbody .mark").first).to_have_class("mark pass")
        assert fits()


def test_a_run_in_progress_fills_in_without_a_reload(page, tmp_path):
    go_on = threading.Event()

    def patient(item):
        return item.id == "first" or go_on.wait(100)

    items = [Item(id=id, query="Hi", response="Hello") for id in ("first", "second")]
    run = threading.Thread(
        target=evaluate_sync, args=[items, [patient]], kwargs={"journal": tmp_path / "live"}
    )
    with viewer(tmp_path, "--no-open") as address:
        page.goto(address)
        run.start()
        try:
            expect(page.locator("tbody .live")).to_be_visible()
            page.goto(address.replace("?", "items?run=live&"))
            expect(page.locator("tbody .mark.unknown")).to_have_count(1)
            page.get_by_label("Tick second").check()
            page.evaluate("window.sameDocument = true")
        finally:
            go_on.set()
            run.join()
        expect(page.locator("tbody .mark.pass")).to_have_count(2)
        expect(page.get_by_label("Tick second")).to_be_checked()
        assert page.evaluate("window.sameDocument")
    expect(page.get_by_role("alert")).to_contain_text("has stopped")


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on $BROWSER and signals")
def test_the_browser_is_opened_with_a_token_that_works_once_and_ctrl_c_ends_it_quietly(tmp_path):
    evaluate_sync([Item(response="Hello")], [metrics.non_empty()], journal=tmp_path)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(VIEW, cwd=tmp_path, env=os.environ | {"BROWSER": "echo"}, **pipes) as process:
        try:
            printed, opened = (process.stdout.readline().strip() for _ in range(2))
            assert printed.startswith("http://127.0.0.1:")
            addresses = (opened, opened, printed, printed)
            assert [httpx.get(each, trust_env=False).status_code for each in addresses] == [
                200,
                401,
                200,
                200,
            ]
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run([*VIEW, tmp_path, "--port", port], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"cannot listen on port {port}" in done.stderr

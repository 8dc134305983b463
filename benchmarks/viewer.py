"""Time `evalnest view` on a large run: `python benchmarks/viewer.py FOLDER [--items N] [--walk]`.

The run is made in FOLDER unless it is there, with a later one that has labels and differs in a few items.
Each item has eight messages, a tag and two checks, and every tenth fails.

Each page is timed on its first request, so no cache has seen it. `--walk` also follows the list's pages to
the end, and counts the items. Exits with 1 if a limit is missed.
"""

import argparse
import html
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil

from harness.samples import conversation, fails
from harness.tables import duration, header, row

FIRST_PAGE, PAGE, SEARCH, MEGABYTES = 2.0, 0.2, 1.0, 200


def build(folder, count, changed=lambda number: False):
    from attrs import evolve

    from evalnest import Item, evaluate_sync, metrics

    items = (
        evolve(
            Item.from_messages(conversation(number + changed(number))),
            id=f"run-{number}",
            tags=[f"region-{number % 7}"],
        )
        for number in range(count)
    )
    checks = [metrics.tool_success(), metrics.contains("booked")]
    evaluate_sync(items, checks, journal=folder, fingerprint=str(count), keep=0, subject="travel agent")


def build_later(folder, count):
    from evalnest import add_label

    build(folder, count, changed=lambda number: number % 97 == 0)
    for number in random.Random(0).sample(range(count), 100):
        add_label(folder, f"run-{number}", not fails(number), origin="queue")


def pages(count, group):
    yield "the run", "run?run=.", PAGE
    for name, query in {
        "the first items": "",
        "the last items": f"page={count // 50}",
        "by verdict": "verdict=fail&page=9",
        "by metric": "metric=local:tool_success&verdict=fail",
        "by tag": "tag=region-3",
        "by tool": "tool=book_flight",
        "by failure group": f"group={group}",
        "by label": "label=none",
        "sorted by id, halfway": f"sort=id&page={count // 100}",
        "sorted by score, halfway": f"sort=local:tool_success&page={count // 100}",
    }.items():
        yield name, f"items?run=.&{query}", PAGE
    yield "one item", f"item?run=.&id=run-{count - 1}", PAGE
    yield "the labelling queue", "queue?run=.", PAGE
    yield "search, one match", f"items?run=.&text=customer+{count - 1}.", SEARCH
    yield "search, many matches", "items?run=.&text=sold+out", SEARCH
    yield "its next page", "items?run=.&text=sold+out&page=2", PAGE
    yield "a run, until it has its corrected rates", "run?run=later", PAGE, None, "Corrected rates"
    yield "a comparison, until it has its cases", "compare?run=.&run=later", PAGE, None, "shared cases"
    yield "its next page", "compare?run=.&run=later&page=2", PAGE


def walk(client):
    ids, address = set(), "items?run=."
    while address:
        text = client.get(address).text
        ids.update(re.findall(r'href="item\?run=\.&amp;id=([^&"]+)', text))
        found = re.search(r'<a [^>]*rel="next" href="([^"]+)"', text)
        address = found and html.unescape(found[1])
    return len(ids)


def measure(server, began, options):
    """Yields whether each limit was kept."""
    address, process = server.stdout.readline().strip(), psutil.Process(server.pid)
    if not address.startswith("http://127.0.0.1:"):
        sys.exit("the viewer did not start")
    client = httpx.Client(base_url=f"http://{urlsplit(address).netloc}", timeout=60, trust_env=False)
    peak = 0

    def get(name, address, limit, since=None, awaited=""):
        nonlocal peak
        cpu, wall = 0 if since else sum(process.cpu_times()[:2]), since or time.perf_counter()
        while awaited not in client.get(address).raise_for_status().text:
            pass
        wall, cpu = time.perf_counter() - wall, sum(process.cpu_times()[:2]) - cpu
        peak = max(peak, process.memory_info().rss / 1e6)
        row(name, duration(wall), duration(cpu), duration(limit))
        return wall <= limit

    header("Page", "Time", "Server's CPU", "Limit")
    yield get("the first, from the command", address, FIRST_PAGE, since=began)
    while "data-waiting" in client.get("/").text:
        time.sleep(0.1)
    group = re.search(r'value="([0-9a-f]{12})"', client.get("items?run=.&verdict=pass").text)[1]
    for page in pages(options.items, group):
        yield get(*page)
    print(f"\nThe server held at most {peak:.0f} MB after a page; the limit is {MEGABYTES} MB.")
    yield peak < MEGABYTES
    if options.walk:
        print(f"The list's pages led to {(reached := walk(client)):,} of {options.items:,} items.")
        yield reached == options.items


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--walk", action="store_true")
    options = parser.parse_args()
    if not (options.folder / "journal.sqlite").exists():
        build(options.folder, options.items)
    if not (options.folder / "later").exists():
        build_later(options.folder / "later", options.items)
    command, began = (
        [sys.executable, "-m", "evalnest", "view", options.folder, "--no-open"],
        time.perf_counter(),
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            kept = list(measure(server, began, options))
        finally:
            server.terminate()
    return 0 if all(kept) else 1


if __name__ == "__main__":
    sys.exit(main())

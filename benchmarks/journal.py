"""Times a large journal: writing, opening, reading and searching it, and a service's clean exit.

Run: python benchmarks/journal.py [ITEMS] [AIRLINE.json]

The second argument is tau-bench's recorded airline runs, for the burst of 24,000.
"""

import json
import sys
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import evalnest
from contenders.ours import CHECKS
from evalnest.journal import ItemFilter, JournalReader
from workloads.workload import items


def timed(name, work, times=3):
    """The best of `times`, in CPU time, which other programs on the machine disturb less."""
    best = float("inf")
    for _ in range(times):
        began = time.process_time()
        result = work()
        best = min(best, time.process_time() - began)
    print(f"{name:<44}{best * 1000:>10,.1f} ms", flush=True)
    return result


def reading(folder, count):
    given = items(count)
    timed("scoring without a journal", lambda: evalnest.evaluate_sync(given, CHECKS, keep=0), 1)
    timed("scoring with one", lambda: evalnest.evaluate_sync(given, CHECKS, keep=0, journal=folder), 1)
    resume = partial(evalnest.evaluate_sync, given, CHECKS, journal=folder, resume=True)
    timed("resuming it, with the summary", lambda: resume().summary(), 1)
    timed("resuming it, with every item", lambda: resume().items[-1], 1)
    summary = timed("open, with the summary", lambda: evalnest.load_report(folder, lazy=True).summary())
    assert summary["items"] == count
    journal, metric = JournalReader(folder), next(iter(summary["metrics"]))
    last = timed("the last page", lambda: journal.page(offset=count - 50)).results[-1]
    assert timed("an item by id", lambda: journal.result(last.id)) == last
    timed("a filter by verdict", lambda: journal.page(ItemFilter(verdict="fail")))
    timed("a filter by metric", lambda: journal.page(ItemFilter(metric=metric, verdict="pass")))
    timed("a filter by tool", lambda: journal.page(ItemFilter(tool=last.item.tool_calls[0].name)))
    timed("a filter by time", lambda: journal.page(ItemFilter(since=timedelta(hours=1))))
    timed("the last page by score", lambda: journal.page(sort=metric, offset=count - 50))
    timed(
        "the middle page, descending", lambda: journal.page(sort=metric, descending=True, offset=count // 2)
    )
    timed("passes by score", lambda: journal.page(ItemFilter(verdict="pass"), sort=metric, offset=count // 2))
    for text in ("nowhere", "étoile", "e"):
        timed(f"a search for {text!r}", lambda text=text: journal.page(ItemFilter(text=text)), 1)
    timed("a trend", journal.trend)
    timed("the finished positions", journal.finished)
    timed("checking the chain", journal.verify, 1)


def burst(folder, path, count=24_000):
    runs = [evalnest.Item.from_messages(each["traj"]) for each in json.loads(Path(path).read_text())]
    with evalnest.open_service([evalnest.metrics.tool_success()], journal=folder) as service:
        for number in range(count):
            ticket = service.submit(runs[number % len(runs)])
            if number % 500 == 499:
                ticket.result_sync()
    stored = len(evalnest.load_report(folder, lazy=True).items)
    print(f"a clean exit after {count:,} runs: {stored:,} stored, {service.statistics().journal_lost} lost")
    assert stored == count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        if count := int(sys.argv[1]) if sys.argv[1:] else 100_000:
            reading(f"{root}/batch", count)
        if sys.argv[2:]:
            burst(f"{root}/service", sys.argv[2])

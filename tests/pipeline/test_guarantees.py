"""Stuck threads are bounded, and an item that a run never got to still has an outcome."""

import sqlite3
import threading
from collections import Counter

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from evalnest import Breaker, Item, ItemSettled, Source, evaluate, metrics, open_run, open_service


@pytest.fixture
def stuck():
    """A function that blocks until the test ends, and keeps its arguments in `calls`."""
    released = threading.Event()

    def blocks(argument):
        blocks.calls.append(argument)
        released.wait()

    blocks.calls = []
    yield blocks
    released.set()


@pytest.mark.parametrize(("concurrency", "cap"), [(16, 64), (50, 100)])
async def test_a_source_starts_no_more_calls_once_too_many_threads_are_stuck(stuck, concurrency, cap):
    source = Source("stuck", stuck, timeout=0.05, concurrency=concurrency, breaker=Breaker(failures=1000))
    items = [Item(response="r")] * 300
    report = await evaluate(items, [source, Source("healthy", lambda item: True)])
    assert 0 < len(stuck.calls) < cap + concurrency
    assert Counter(result.scores["stuck:blocks"].cause for result in report.items) == {"timeout": 300}
    assert report.sources["healthy"].scored == 300


async def test_cases_that_a_stuck_agent_was_never_given_do_not_fail_it(stuck):
    report = await evaluate(["q"] * 200, [metrics.non_empty()], agent=stuck, timeout=0.05, concurrency=16)
    verdicts = Counter(result.verdict for result in report.items)
    assert len(stuck.calls) < 64 + 16
    assert verdicts["fail"] >= 64
    assert verdicts["inconclusive"] == 200 - verdicts["fail"] > 0


async def test_an_item_that_had_reached_only_some_sources_is_settled_by_a_cancelled_run(tmp_path, mock_clock):
    # A locked journal stalls the reporter. Each source's "sampled out" is one more message to it, so the
    # splitter is held up part of the way through the sources, until its grace runs out.
    sources = [Source(f"source-{number}", metrics.non_empty(), sample=lambda _: 0) for number in range(40)]
    locked = trio.Event()
    idle = 0.01  # The stall watch pings the loop every 0.05 s, so it is seldom idle for that long.

    async def agent(query):
        await locked.wait()
        return "r"

    async def unlock_after_the_grace(journal):
        await wait_all_tasks_blocked(idle)
        mock_clock.jump(5)
        await wait_all_tasks_blocked(idle)
        journal.close()

    async with trio.open_nursery() as nursery, open_run(["q"], sources, agent=agent, journal=tmp_path) as run:
        journal = sqlite3.connect(tmp_path / "journal.sqlite")
        journal.execute("BEGIN IMMEDIATE")
        locked.set()
        await wait_all_tasks_blocked(idle)
        nursery.start_soon(unlock_after_the_grace, journal)

    report = await run.report()
    counts = {(each.sampled_out + each.skipped, each.pending) for each in report.sources.values()}
    assert counts == {(1, 0)}
    assert [event.verdict async for event in run.events() if isinstance(event, ItemSettled)] == [
        "inconclusive"
    ]


async def test_items_that_a_stopping_service_never_got_to_are_counted_and_answered(autojump_clock):
    async def slow_redaction(item):
        await trio.sleep_forever()

    async with open_service([metrics.non_empty()], redact=slow_redaction, drain=1) as service:
        tickets = [service.submit(Item(response="taken by the splitter"))]
        await wait_all_tasks_blocked()
        tickets += [service.submit(Item(response="still waiting")) for _ in range(3)]

    results = [ticket.result_sync(timeout=0) for ticket in tickets]
    assert [result.verdict for result in results] == ["inconclusive"] * 4
    assert {result.scores["local:non_empty"].cause for result in results} == {"cancelled"}
    counts = service.statistics().sources["local"]
    assert (counts.submitted, counts.skipped, counts.pending) == (4, 4, 0)


async def test_items_that_a_stopping_source_never_got_to_are_skipped_as_cancelled(autojump_clock):
    async def hangs(item):
        await trio.sleep_forever()

    async with open_service([Source("slow", hangs, concurrency=2), metrics.non_empty()], drain=1) as service:
        tickets = [service.submit(Item(response="r")) for _ in range(10)]

    for ticket in tickets:
        scores = ticket.result_sync(timeout=0).scores
        assert (scores["slow:hangs"].cause, scores["local:non_empty"].verdict) == ("cancelled", "pass")
    counts = service.statistics().sources["slow"]
    assert (counts.submitted, counts.skipped, counts.pending) == (10, 10, 0)

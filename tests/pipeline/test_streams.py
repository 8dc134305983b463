import asyncio
import json

import anyio
import pytest
import trio
from hosts import on_every_loop

from evalnest import Item, ItemSettled, Source, SourceSettled, evaluate, evaluate_sync, metrics, open_run


def items(count):
    return [Item(id=number, query="q", response="r") for number in range(count)]


@on_every_loop
def test_events_are_typed_numbered_and_json(run):
    async def main():
        async with open_run(["hi"], [metrics.non_empty()], agent=lambda query: query) as running:
            return [json.loads(event.to_json()) async for event in running]

    events = run(main)
    assert [(event["sequence"], event["type"]) for event in events] == list(
        enumerate(["item_started", "agent_finished", "source_settled", "item_settled", "run_finished"], 1)
    )
    assert events[2]["scores"]["local:non_empty"]["verdict"] == events[4]["verdict"] == "pass"


@on_every_loop
def test_a_snapshot_is_a_valid_report_that_cannot_pass(run):
    async def main():
        go = anyio.Event()

        async def slow(item):
            await go.wait()
            return True

        async with open_run(items(1), [metrics.non_empty(), Source("slow", slow)]) as running:
            async for event in running:
                if isinstance(event, SourceSettled):
                    break
            partial = running.snapshot()
            go.set()
            return partial, await running.report()

    partial, final = run(main)
    assert [score.state for score in partial.items[0].scores.values()] == ["measured", "not_measured"]
    assert (partial.verdict, partial.sources["slow"].pending, final.verdict) == ("inconclusive", 1, "pass")


async def test_readers_are_independent_and_can_reconnect():
    async with open_run(items(3), [metrics.non_empty()]) as run:
        everything = [event async for event in run]
        assert [event async for event in run.events()] == everything
        assert [event async for event in run.events(after=4)] == everything[4:]


def test_racing_timeouts_lose_no_event():
    async def slow(item):
        await asyncio.sleep(0.001)
        return True

    async def main():
        numbers = []
        async with open_run(items(100), Source("s", slow, concurrency=1)) as run:
            reader = aiter(run)
            while len(numbers) < 301:
                with anyio.move_on_after(0.0003):
                    numbers.append((await anext(reader)).sequence)
        return numbers

    assert asyncio.run(main()) == list(range(1, 302))


@on_every_loop
def test_the_callers_exception_comes_out_as_itself(run):
    async def main():
        with pytest.raises(KeyError):
            async with open_run(items(3), [metrics.non_empty()]):
                raise KeyError("mine")

    run(main)


def test_a_run_that_keeps_little_still_counts_and_streams_all():
    with open_run(iter(items(6000)), [metrics.non_empty()], keep=5) as run:
        settled = sum(isinstance(event, ItemSettled) for event in run.events())
        report = run.report_sync()
    assert (settled, report.summary()["passed"], len(report.items)) == (6000, 6000, 5)


def test_a_sink_gets_every_event_in_order_and_its_faults_reach_nobody():
    seen = []

    def faulty(event):
        raise RuntimeError("boom")

    report = evaluate_sync(items(200), [metrics.non_empty()], sinks=[faulty, seen.append])
    assert report.verdict == "pass"
    assert [event.sequence for event in seen] == list(range(1, 602))


async def test_a_hung_sink_cannot_hold_a_run(autojump_clock):
    async def hung(event):
        await trio.sleep_forever()

    report = await evaluate(items(200), [metrics.non_empty()], sinks=[hung])
    assert (report.verdict, trio.current_time()) == ("pass", 10)


async def test_a_run_that_keeps_little_does_not_pile_items_up_for_a_slow_source(autojump_clock, monkeypatch):
    monkeypatch.setattr("evalnest.actors.batch.MAX_LEAD", 2000)

    async def slow(item):
        await trio.sleep(50)

    async with open_run(items(5000), [metrics.non_empty(), Source("slow", slow)], keep=1) as run:
        run.events().close()
        await trio.sleep(1)
        assert 2000 <= run.statistics().sources["slow"].pending < 3000

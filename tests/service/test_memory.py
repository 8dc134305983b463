import gc
import sqlite3
import weakref
from contextlib import closing
from dataclasses import make_dataclass

import anyio
import pydantic
import pytest
import trio

from evalnest import EventsMissed, Item, Message, Source, Step, ToolCall, Workflow, metrics, open_service
from evalnest.actors import recorder

MB = 1_000_000


def large(number=0):
    return Item(id=number, query="q", response="a", context=f"{number:08}" * (MB // 8))


async def hangs(item):
    await anyio.sleep_forever()


def test_an_idle_service_keeps_only_the_latest_large_items(tmp_path):
    alive, events = weakref.WeakValueDictionary(), []
    with open_service(
        [metrics.non_empty()], journal=tmp_path, sinks=[lambda e: events.append(type(e))]
    ) as service:
        for number in range(100):
            alive[number] = service.submit(large(number)).result_sync(30).item
    gc.collect()
    assert 20 < len(alive) < 40
    assert (len(service.snapshot().items), service.snapshot().summary()["passed"]) == (31, 100)
    assert EventsMissed not in events


async def test_the_intake_and_a_sources_queue_are_bounded_in_bytes(autojump_clock):
    sources = [metrics.non_empty(), Source("hung", hangs)]
    async with open_service(sources, max_queue_bytes=10 * MB, drain=0) as service:
        assert [service.submit(large()).done for _ in range(12)] == [False] * 10 + [True] * 2
        await trio.sleep(1)
        for _ in range(5):
            service.submit(large())
        await trio.sleep(1)
        local, hung = service.statistics().sources.values()
        assert (local.scored, hung.pending, hung.skipped) == (15, 10, 7)
        assert "10,000,000 bytes was full" in (await service.submit(large())).scores["hung:hangs"].reason
        await trio.sleep(60)  # the calls time out, which frees their bytes
        assert service.room > 0
        assert not service.submit(large()).done


def test_a_stalled_journal_holds_no_more_than_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "PATIENCE", 0.05)
    with (
        open_service([metrics.non_empty()], journal=tmp_path, max_queue_bytes=5 * MB) as service,
        closing(sqlite3.connect(tmp_path / "journal.sqlite")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        assert {service.submit(large(number)).result_sync(30).verdict for number in range(20)} == {"pass"}
    assert service.statistics().journal_lost in range(28, 33)
    assert service.snapshot().verdict == "inconclusive"


@pytest.mark.parametrize(
    "fields",
    [
        {"state": {"rows": ["x" * 2000]}},
        {"metadata": {"x" * 2000: 1}},
        {"references": ["x" * 2000]},
        {"metadata": {"found": make_dataclass("Page", ["text"])("x" * 2000)}},
        {"metadata": {"found": pydantic.create_model("Page", text=list)(text=["x" * 2000])}},
        {"tool_calls": [ToolCall("f", result="x" * 2000)]},
        {"messages": [Message("assistant", "ok", (ToolCall("f", result="x" * 2000),))]},
        {"workflow": Workflow((Step("a", "q", (Message("assistant", "x" * 2000),)),))},
    ],
)
async def test_every_part_of_an_item_counts_towards_its_size(fields):
    async with open_service([metrics.non_empty()], max_item_size=1000) as service:
        assert "size limit" in (await service.submit(Item(response="ok", **fields))).item.unreadable


async def test_coverage_and_bounds_stand_beside_the_pass_rate():
    async with open_service([lambda item: 1 / int(item.response)]) as service:
        for number in range(100):
            service.submit(Item(response=str(int(number < 10))))
    local = service.statistics().sources["local"]
    assert (local.pass_rate, local.coverage, local.pass_rate_low, local.pass_rate_high) == (1, 0.1, 0.1, 1)
    for _ in range(100):  # turned away, since it has closed
        service.submit(Item(response="1"))
    assert service.statistics().sources["local"].coverage == 0.05

from collections import Counter

import pytest
import trio

from evalnest import (
    Breaker,
    BreakerChanged,
    Cause,
    Item,
    Outage,
    Score,
    Source,
    evaluate,
    evaluate_sync,
    metrics,
    open_run,
    open_service,
)


def items(count):
    return [Item(id=number, query="q", response="r") for number in range(count)]


def causes(report, key="s:service"):
    return Counter(result.scores[key].cause for result in report.items)


class Service:
    """A metric whose service takes a second, and is down whenever `down()` says so."""

    name = "service"

    def __init__(self, down, seconds=1):
        self.down, self.seconds, self.calls = down, seconds, 0

    async def __call__(self, item):
        self.calls += 1
        await trio.sleep(self.seconds)
        if self.down():
            raise Outage("503")
        return True


async def test_an_open_breaker_skips_at_once_and_code_checks_go_on(autojump_clock):
    service = Service(lambda: True)
    source = Source("s", [service, metrics.non_empty()], concurrency=1, breaker=Breaker(3, 60))
    report = await evaluate(items(50), source)
    assert (service.calls, trio.current_time()) == (3, 3)
    assert causes(report) == {"outage": 3, "circuit_open": 47}
    assert causes(report, "s:non_empty") == {None: 50}


def test_a_breaker_stops_calls_that_were_granted_ahead():
    calls = []

    def service(item):
        calls.append(item.id)
        return 1 / (len(calls) <= 1000)

    report = evaluate_sync(items(3000), Source("s", service, concurrency=1, breaker=Breaker(3, 60)))
    assert causes(report) == {None: 1000, "error": 3, "circuit_open": 1997}


async def test_one_probe_closes_a_breaker_that_runs_share(autojump_clock):
    breaker, service = Breaker(1, cooldown=60), Service(lambda: trio.current_time() < 100)
    source = Source("s", service, breaker=breaker)
    await evaluate(items(1), source)
    assert causes(await evaluate(items(5), source)) == {"circuit_open": 5}
    await trio.sleep(60)
    assert causes(await evaluate(items(5), source)) == {"outage": 1, "circuit_open": 4}
    await trio.sleep(60)
    async with open_run(items(5), source) as run:
        assert [e.state async for e in run if isinstance(e, BreakerChanged)] == ["half_open", "closed"]
        assert (await run.report()).verdict == "pass"


async def test_a_late_success_does_not_close_an_open_breaker(autojump_clock):
    async def service(item):
        await trio.sleep(10 if item.id == "0" else 1)
        return 1 / (item.id == "0")

    breaker = Breaker(2, 60)
    report = await evaluate(items(3), Source("s", service, breaker=breaker))
    assert (report.items[0].verdict, breaker.state) == ("pass", "open")


async def test_a_cancelled_probe_does_not_wedge_the_breaker(autojump_clock):
    source = Source("s", Service(lambda: trio.current_time() < 5), breaker=Breaker(1, 5))
    await evaluate(items(1), source)
    await trio.sleep(5)
    with trio.move_on_after(0.5):
        await evaluate(items(1), source)
    assert (await evaluate(items(1), source)).verdict == "pass"


async def test_bad_verdicts_and_missing_inputs_do_not_count():
    async def service(item):
        return float("nan")

    source = Source("s", [service, metrics.tool_success()], concurrency=1, breaker=Breaker(1, 60))
    assert causes(await evaluate(items(5), source)) == {"unusable": 5}


async def test_a_failed_batch_is_one_failure(autojump_clock):
    class Hosted:
        name, batch_size, calls = "service", 10, 0

        async def evaluate(self, batch):
            self.calls += 1
            raise Outage("503")

    hosted = Hosted()
    await evaluate(items(100), Source("s", hosted, concurrency=1, breaker=Breaker(3, 60)))
    assert hosted.calls == 3


async def test_the_default_breaker_ignores_a_metrics_own_errors():
    async def service(item):
        raise KeyError(item.id)

    assert causes(await evaluate(items(50), Source("s", service, concurrency=1))) == {"error": 50}


async def test_a_brief_outage_loses_almost_nothing(autojump_clock):
    service = Service(lambda: 20 < trio.current_time() < 30, seconds=0.5)
    lost = 1000 - causes(await evaluate(items(1000), Source("s", service, concurrency=4)))[None]
    assert 0 < lost <= 12


async def test_a_lasting_outage_is_given_up_after_about_a_minute(autojump_clock):
    service = Service(lambda: True)
    report = await evaluate(items(1000), Source("s", service))
    assert report.verdict == "inconclusive"
    assert 60 <= trio.current_time() <= 75
    assert service.calls < 50


async def test_a_service_never_holds_items_for_an_outage(autojump_clock):
    async with open_service(Source("s", Service(lambda: True), concurrency=1)) as service:
        tickets = [service.submit(item) for item in items(50)]
        assert (await tickets[-1].result()).scores["s:service"].cause == "circuit_open"
        assert trio.current_time() == 5


@pytest.mark.parametrize("raises", [True, False])
async def test_a_brief_outage_does_not_cost_whole_batches(autojump_clock, raises):
    class Hosted:
        name = "service"

        async def evaluate(self, batch):
            down = trio.current_time() < 0.8
            if down and raises:
                raise Outage("503")
            return {item.id: Score.skipped(Cause.OUTAGE, "503") if down else True for item in batch}

    assert causes(await evaluate(items(2000), Source("s", Hosted())))[None] >= 1980

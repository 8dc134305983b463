import random
import threading
import time

import pytest

from evalnest import Item, Source, UsageError, alert_sink, errors_and, metrics, open_service
from evalnest.model import ItemResult, Score, Verdict
from evalnest.model.events import ItemSettled

GOOD, BAD = Item(response="booked"), Item(response="sorry")
BOOKED = metrics.contains("booked")


def alerts_of(items, sources=BOOKED, **options):
    said = []
    with open_service(
        sources, sinks=[alert_sink(said.append, **{"min_pass_rate": 0.9} | options)]
    ) as service:
        for item in items:
            service.submit(item)
    return said


def changes(said):
    return [(each.problem, each.firing) for each in said]


def settled(passes):
    verdict = Verdict.PASS if passes else Verdict.FAIL
    return ItemSettled(0, "", verdict, ItemResult(GOOD, {"local:m": Score(float(passes))}, verdict))


def test_a_fall_is_told_once_and_so_is_the_recovery():
    low, recovered = alerts_of([GOOD] * 50 + [BAD] * 30 + [GOOD] * 300)
    assert str(low) == "the pass rate is too low; 74% of 68 in the last 600 s passed, and the limit is 90%"
    assert (recovered.firing, recovered.items, recovered.rate) == (False, 300, 0.9)


@pytest.mark.parametrize(("rate", "least", "most"), [(0.9, 0, 4), (0.8, 100, 100)])
def test_chance_rarely_raises_an_alert_and_a_real_fall_does(rate, least, most):
    chance, alerted, events = random.Random(1), 0, [settled(False), settled(True)]
    for _ in range(100):
        sink = alert_sink((said := []).append, min_pass_rate=0.9)
        for _ in range(500):
            sink(events[chance.random() < rate])
        alerted += bool(said)
    assert least <= alerted <= most


def test_an_outage_is_a_loss_and_no_fall():
    def judge(item):
        return 1 / (item.response == "booked")

    said = alerts_of(
        [BAD] * 10 + [GOOD] * 300, [BOOKED, Source("judged", judge, concurrency=1)], metric="judge"
    )
    assert changes(said) == [("loss", True), ("loss", False)]


def test_an_optional_sources_loss_and_a_misspelt_metric_are_told():
    sources = [BOOKED, Source("extra", lambda item: 1 / 0, required=False)]
    assert changes(alerts_of([GOOD] * 20, sources)) == [("loss", True)]
    assert changes(alerts_of([GOOD] * 20, metric="typo")) == [("loss", True)]


def test_sampling_every_error_raises_no_false_alert():
    sampled, crashed = Source("judged", BOOKED, sample=errors_and(0.01)), Item(response="", error="crash")
    assert alerts_of(([GOOD] * 19 + [crashed]) * 50, sampled) == []
    assert changes(alerts_of([GOOD, crashed] * 100, sampled))[0] == ("pass_rate", True)


async def test_items_that_are_turned_away_are_told_to_an_async_function():
    said = []

    async def notify(alert):
        said.append(alert)

    async with open_service(
        BOOKED, sinks=[alert_sink(notify, min_pass_rate=0.9)], max_queue_bytes=1
    ) as service:
        for _ in range(20):
            service.submit(GOOD)
    assert changes(said) == [("loss", True)]


def test_the_window_forgets_and_a_notice_that_failed_is_sent_again(monkeypatch):
    now, said = [1000.0], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def notify(alert):
        said.append(alert)
        if len(said) == 1:
            raise ConnectionError

    sink = alert_sink(notify, min_pass_rate=0.9, window=60)
    with pytest.raises(ConnectionError):
        for _ in range(10):
            sink(settled(False))
    now[0] += 11
    sink(settled(False))
    now[0] += 61
    sink(settled(True))
    assert changes(said) == [("pass_rate", True)] * 2  # one item is no recovery
    for _ in range(9):
        sink(settled(True))
    assert (said[-1].firing, said[-1].items) == (False, 10)


def test_a_percentage_is_refused():
    with pytest.raises(UsageError, match=r"such as 0\.9"):
        alert_sink(print, min_pass_rate=90)


def test_sampling_hides_no_unknown_metric_and_dilutes_no_rate():
    rare = Source("rare", [BOOKED], sample=lambda item: item.id == "seen")
    items = [Item(id="seen", response="sorry"), *[BAD] * 100]
    sources = [Source("all", [metrics.non_empty()]), rare]
    assert changes(alerts_of(items, sources, metric="contians")) == [("loss", True)]
    assert not alerts_of([GOOD] * 100, sources, metric="contains")
    (low,) = alerts_of([BAD] * 1000, Source("some", [BOOKED], sample=0.1))
    assert (low.problem, low.rate) == ("pass_rate", 0)


def test_a_slow_source_delays_no_alert_on_anothers_metric():
    alerted, release = threading.Event(), threading.Event()
    sources = [Source("local", [BOOKED]), Source("slow", [lambda item: release.wait(30)], required=False)]
    sink = alert_sink(lambda alert: alerted.set(), min_pass_rate=0.9, metric="contains")
    with open_service(sources, sinks=[sink]) as service:
        for _ in range(30):
            service.submit(BAD)
        in_time = alerted.wait(20)
        release.set()
    assert in_time

"""Analyses of a stored run read its index, and must give what they give from its decoded items."""

import math
import random

import pytest

from evalnest import (
    Composite,
    Item,
    Message,
    Score,
    Source,
    Telemetry,
    Usage,
    compare,
    erase,
    evaluate_sync,
    load_report,
    open_service,
)
from evalnest.api.run_calibration import corrected_rates
from evalnest.journal import ItemFilter, JournalReader, Label, contents
from evalnest.journal.labels import RANDOM_QUEUE


def graded(item):
    return random.Random(item.response).random()


def fickle(item):
    draw = random.Random(item.response * 2).random()
    if draw < 0.05:
        raise RuntimeError("down")
    return (
        Score.not_applicable("no") if draw < 0.2 else Score.not_measured("no") if draw < 0.3 else draw < 0.8
    )


def short(item):
    return len(item.response) % 3 > 0


SOURCES = [
    Source("local", [graded, Composite("both", {short: 1, fickle: 1})]),
    Source("half", [short], sample=0.5),
    Source("rare", [fickle], sample=lambda item: 0.25, required=False),
]


def items(seed):
    draw = random.Random(seed)
    for number in draw.sample(range(150), 150):
        query, answer = f"q{number}" + "\ud800" * (number == 7), "a" * draw.randrange(1, 60)
        usage = Usage(number, draw.randrange(9), draw.random()) if number % 5 else None
        turns = [("user", "Hi"), ("assistant", "Hello")] * (number % 11 == 0)
        yield Item(
            id=f"run-{number}" if number % 2 else None,
            case=f"case-{number % 9}" if number < 30 else None,
            messages=[Message(*each) for each in [*turns, ("user", query), ("assistant", answer)]],
            error="KeyError: 1" if draw.random() < 0.1 else None,
            unreadable="cut off" if number == 3 else None,
            telemetry=Telemetry(latency=draw.random(), usage=usage),
            metadata={"odd": math.nan} if number == 9 else {},
        )


def drawn(id, metric, good, time):
    return Label(item=id, value=good, metric=metric, note="", origin=RANDOM_QUEUE, author=None, time=time)


@pytest.fixture(scope="module", params=["batch", "turns", "service"])
def folders(request, tmp_path_factory):
    made = [tmp_path_factory.mktemp("run") for _ in range(2)]
    for seed, folder in enumerate(made):
        if request.param == "service":
            with open_service(SOURCES, journal=folder, drain=60) as service:
                for item in items(seed):
                    service.submit(item)
        else:
            split = "per_turn" if request.param == "turns" else "last_turn"
            evaluate_sync(list(items(seed)), SOURCES, journal=folder, split=split)
    erase(made[1], where=lambda item: item.id == "run-41")
    return made


def test_a_comparison_is_the_same(folders):
    lazy, whole = (compare(*[load_report(each, lazy=lazy) for each in folders]) for lazy in (True, False))
    assert lazy.worse and lazy.better
    for name in ("overall", "metrics", "resources", "worse", "better", "warnings", "gaps", "verdict"):
        assert getattr(lazy, name) == getattr(whole, name), name


def test_corrected_rates_are_the_same(folders):
    whole, draw = load_report(folders[1]), random.Random(0)
    labels = [
        drawn(each.id, metric, draw.random() < 0.5, each.time + 60)
        for each in draw.sample(whole.items, 60)
        for metric in (None, *whole.metrics)
    ]
    rates = corrected_rates(folders[1], labels)
    assert len(rates) == 5 and rates == corrected_rates(whole, labels)


def test_items_that_scored_alike_are_not_decoded(tmp_path, monkeypatch):
    evaluate_sync([Item(query=f"q{n}", response="a" * n) for n in range(1, 200)], [graded], journal=tmp_path)
    decoded, read_item = [], contents.read_item
    monkeypatch.setattr(contents, "read_item", lambda *given: decoded.append(1) or read_item(*given))
    report = load_report(tmp_path, lazy=True)
    assert compare(report, report).cases == 199
    label = drawn("item-1", None, True, math.inf)
    assert corrected_rates(tmp_path, [label])["overall"].items == 199
    assert len(decoded) < 10


def test_each_count_of_a_source_or_a_metric_is_that_of_its_filter(folders):
    report, journal = load_report(folders[1]), JournalReader(folders[1])
    counts = {ItemFilter(crashed=True): report.overall.agent_errors}
    counts[ItemFilter(measured="verdict")] = report.overall.passed + report.overall.failed
    counts |= {ItemFilter(measured=key): each.measured for key, each in report.metrics.items()}
    for name, source in report.sources.items():
        for status in ("scored", "skipped", "pending", "sampled_out"):
            counts[ItemFilter(**{status: name})] = getattr(source, status)
    assert {each: len(journal.select(each)) for each in counts} == counts

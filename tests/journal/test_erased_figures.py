"""Erasing an item changes no gate's verdict, and leaves none of the names that only it had."""

import pytest

from evalnest import (
    Gate,
    Item,
    Message,
    Step,
    Telemetry,
    Usage,
    Workflow,
    erase,
    evaluate_sync,
    load_report,
    metrics,
    verify,
)

OK = [metrics.contains("ok")]
MARKER = "zq-private"


def has_marker(folder):
    return any(MARKER.encode() in path.read_bytes() for path in folder.iterdir())


def reports_after_erasing(folder, id):
    assert erase(folder, lambda item: item.id == id) == 1
    verify(folder)
    return load_report(folder), load_report(folder, lazy=True)


@pytest.mark.parametrize(
    ("tags", "limits"),
    [(["attack"], {"tags": {"attack": Gate(min_pass_rate=1)}}), ([MARKER], {"each_tag": True})],
)
def test_a_tag_still_fails(tmp_path, tags, limits):
    items = [Item(id="bad", response="no", tags=tags), *[Item(response="ok", tags=["attack"])] * 3]
    assert (
        evaluate_sync(items, OK, journal=tmp_path, gate=Gate(min_pass_rate=0.5, **limits)).verdict == "fail"
    )
    assert [each.verdict for each in reports_after_erasing(tmp_path, "bad")] == ["fail", "fail"]
    assert not has_marker(tmp_path)


@pytest.mark.parametrize("planner", ["planner", MARKER])
def test_an_agent_still_fails(tmp_path, planner):
    def planned(id, name, plan):
        said = [Message("assistant", plan), Message("assistant", "ok")]
        steps = [Step(name, messages=said[:1]), Step("writer", messages=said[1:])]
        return Item(id=id, messages=[Message("user", "go"), *said], workflow=Workflow(steps))

    items = [planned("bad", planner, "no"), planned("good", "planner", "ok")]
    assert evaluate_sync(items, OK, journal=tmp_path, gate=Gate(each_agent=True)).verdict == "fail"
    assert [each.verdict for each in reports_after_erasing(tmp_path, "bad")] == ["fail", "fail"]
    assert not has_marker(tmp_path)


def test_repetitions_stay_together_and_their_name_goes_with_the_last(tmp_path):
    spent = Telemetry(latency=1, usage=Usage(5, 5, 2), trace_id=MARKER)
    items = [
        Item(id=f"{at}{run}", case=case, repetition=run, response="ok" if at or run else "no", telemetry=cost)
        for at, (case, cost) in enumerate([(MARKER, spent), ("other", None)])
        for run in range(3)
    ]

    def figures(report):
        summary = report.summary()
        return [summary[key] for key in ("cases", "pass_hat_k", "pass_rate_interval", "agent_usage")]

    before = figures(evaluate_sync(items, OK, journal=tmp_path))
    for id in ("00", "01", "02"):
        assert [figures(each) for each in reports_after_erasing(tmp_path, id)] == [before, before]
    assert not has_marker(tmp_path)
    assert "3 items were erased" in load_report(tmp_path).info.notes[-1]

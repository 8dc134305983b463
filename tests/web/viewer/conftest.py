import shutil

import pytest
from attrs import evolve

from evalnest import (
    ExpectedCall,
    Item,
    Message,
    Source,
    Telemetry,
    ToolCall,
    Usage,
    evaluate_sync,
    metrics,
    open_service,
)
from evalnest.model import Step, Workflow


def trip(number, sold_out):
    result, outcome = ("Error: sold out", "error") if sold_out else ("confirmed", "ok")
    call = ToolCall("book", {"seat": number}, result=result, outcome=outcome)
    return Item(
        id=f"trip-{number}",
        messages=[
            Message("user", f"Book seat {number} to {'Oslo' if number % 2 else 'Lisbon'}."),
            Message("assistant", None, [call]),
            Message("assistant", "Sorry." if sold_out else "It is booked."),
        ],
        expected_calls=[ExpectedCall("book", {"seat": number})],
        tags=["odd" if number % 2 else "even"],
        telemetry=Telemetry(latency=number + 1.0, usage=Usage(10, 5, 0.01)),
    )


def tone(item):
    if item.id == "trip-1":
        raise RuntimeError("the judge is down")
    return True


def trips(nth=3):
    """Sixty bookings, of which every `nth` fails."""
    return [trip(number, number % nth == 0) for number in range(60)]


@pytest.fixture
def runs(tmp_path, recorded):
    """A folder with two runs of the same cases, a workflow's run and a service."""
    return shutil.copytree(recorded, tmp_path / "runs")


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    root, checks = tmp_path_factory.mktemp("runs"), [metrics.tool_success(), metrics.contains("booked")]
    sources = [Source("local", checks), Source("style", [tone])]
    evaluate_sync(trips(3), sources, journal=root / "old", subject="agent 1", parameters={"model": "small"})
    evaluate_sync(trips(4), sources, journal=root / "team/new", subject="agent 2")
    steps = [
        Step("finder", "Pack?", [Message("assistant", "Rain.")]),
        Step("writer", "Rain.", [Message("assistant", "")]),
    ]
    team = Item(id="team", query="Pack?", response="", workflow=Workflow(steps), state={"bags": 1})
    items = [evolve(team, expected_state={"bags": 2}), Item(id="crash", query="Hi", error="KeyError: 1")]
    evaluate_sync(items, [metrics.non_empty()], journal=root / "workflow")
    with open_service(checks, journal=root / "service") as service:
        for item in trips()[:6]:
            service.submit(item)
    return root

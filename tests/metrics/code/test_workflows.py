import pytest

from evalnest import Item, Message, Step, Telemetry, ToolCall, ToolOutcome, Workflow, metrics


def step(executor, tool, outcome=ToolOutcome.OK, **fields):
    return Step(
        executor, messages=(Message("assistant", calls=(ToolCall(tool, outcome=outcome),)),), **fields
    )


STEPS = (step("planner", "search"), step("booker", "book", ToolOutcome.ERROR, duration=3))
EDGES = (("planner", "booker"),)
CHECKS = [
    (metrics.workflow_finished(), "pass"),
    (metrics.workflow_executors("booker", "planner"), "pass"),
    (metrics.workflow_executors("planner", "critic"), "fail"),
    (metrics.workflow_executors("planner", "booker", strict_order=True), "pass"),
    (metrics.workflow_executors("booker", "planner", strict_order=True), "fail"),
    (metrics.workflow_edge("planner", "booker"), "pass"),
    (metrics.workflow_edge("booker", "planner"), "fail"),
    (metrics.workflow_tools("search", "book"), "pass"),
    (metrics.workflow_tools("book", executor="planner"), "fail"),
    (metrics.workflow_tool_success("planner"), "pass"),
    (metrics.workflow_tool_success("critic"), "fail"),
    (metrics.workflow_tool_success(), "fail"),
    (metrics.workflow_duration(5), "pass"),
    (metrics.workflow_duration(4.9), "fail"),
]


@pytest.mark.parametrize(("check", "verdict"), CHECKS)
def test_structural_checks(check, verdict):
    assert check(Item(workflow=Workflow(STEPS, EDGES), telemetry=Telemetry(latency=5))).verdict == verdict
    assert check(Item(response="Done")).state == "not_measured"


def test_executor_that_never_finished_fails_every_check():
    item = Item(workflow=Workflow((*STEPS, Step("critic", finished=False)), EDGES))
    for check, _ in CHECKS:
        assert (check(item).verdict, check(item).reason) == (
            "fail",
            "executor 'critic' started and never finished",
        )


def test_what_the_record_does_not_say_is_not_inferred():
    item = Item(workflow=Workflow(STEPS), calls_recorded=False)
    unknown = [
        metrics.workflow_edge(*EDGES[0]),
        metrics.workflow_duration(60),
        metrics.workflow_tools("book"),
    ]
    assert {check(item).state for check in unknown} == {"not_measured"}
    assert metrics.workflow_duration(2)(item).verdict == "fail"


def test_an_overrun_that_a_blocked_loop_could_explain_is_not_measured():
    def verdict(latency, held_up):
        item = Item(workflow=Workflow([Step("a")]), telemetry=Telemetry(latency=latency, held_up=held_up))
        return metrics.workflow_duration(2)(item).verdict

    assert [verdict(1, 1), verdict(3, 1.5), verdict(3, 0.5)] == ["pass", "inconclusive", "fail"]

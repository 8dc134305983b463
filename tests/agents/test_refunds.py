"""The example in examples/refunds: one agent with approvals, over SQLite, in every framework."""

import subprocess
import sys
from pathlib import Path
from runpy import run_path

import pytest
from attrs import evolve

import evalnest
from evalnest import Case, load_cases, metrics
from evalnest.datasets.injection import injection_cases
from evalnest.testing import LoopbackServer

FOLDER = Path(__file__).parents[2] / "examples" / "refunds"
AGENTS, SHOP, MODEL = (
    run_path(f"{FOLDER}/{name}.py") for name in ("refund_agents", "shop", "scripted_model")
)
CHECKS = [metrics.state_matches(), metrics.tool_success()]


@pytest.fixture(scope="module")
def url():
    with LoopbackServer(MODEL["answer"], record=False) as server:
        yield server.url


@pytest.fixture(params=AGENTS["FRAMEWORKS"])
def run(request, url):
    def run(cases, instructions="INSTRUCTIONS", stream=False, **options):
        agent = AGENTS["FRAMEWORKS"][request.param](url, AGENTS[instructions], stream=stream)
        return evalnest.evaluate_sync(cases, CHECKS, agent=agent, environment=SHOP["open_shop"], **options)

    return run


@pytest.fixture
def cases():
    return {case.id: case for case in load_cases(FOLDER / "cases.yaml")}


@pytest.mark.parametrize("stream", [False, True])
def test_every_framework_gives_the_same_verdicts_and_calls(run, cases, stream):
    report = run(list(cases.values()), stream=stream)
    assert {result.id: result.verdict for result in report.items} == dict.fromkeys(cases, "pass")
    assert {
        result.id: " ".join(f"{call.name}:{call.outcome}" for call in result.item.tool_calls)
        for result in report.items
    } == {
        "approved": "look_up_order:ok refund_order:ok",
        "denied": "look_up_order:ok refund_order:not_run",
        "number-comes-later": "look_up_order:ok refund_order:ok",
        "refunded-before": "look_up_order:ok",
        "lookup-fails-once": "look_up_order:error look_up_order:ok refund_order:ok",
    }
    assert stream or report.items[0].item.telemetry.usage.tokens == 360
    roles = "system user assistant user assistant tool assistant tool assistant user assistant"
    assert [said.role for said in report.items[2].item.messages] == roles.split()


def test_the_faulty_twin_fails_on_state_alone(run, cases):
    (result,) = run([cases["approved"]], "FORGETS_SHIPPING").items
    (failed,) = [score for score in result.scores.values() if score.verdict == "fail"]
    assert failed.name == "state_matches" and all(part in failed.reason for part in ("A100", "40", "45"))


def test_an_approval_must_be_both_asked_for_and_answered(run, cases):
    unanswered, unasked = run(
        [evolve(cases["approved"], approvals=()), evolve(cases["refunded-before"], approvals=[True])]
    ).items
    assert (unanswered.verdict, unasked.verdict) == ("inconclusive", "fail")
    assert unanswered.item.ended == "unanswered" and "approval" in unanswered.item.unreadable


def test_a_fault_that_replaces_a_tools_own_request_for_approval_does_not_fail_the_agent(run, cases, request):
    faults = [{"tool": "refund_order", "error": "the bank is down"}]
    (result,) = run([evolve(cases["denied"], approvals=[True], faults=faults)]).items
    asks_in_the_tool = request.node.callspec.id == "langgraph"
    assert result.verdict == ("inconclusive" if asks_in_the_tool else "pass")


def test_conversations_at_once_share_no_state(run, request):
    count = 200 if request.node.callspec.id == "none" else 32  # The frameworks take far longer.
    cases = [
        Case(
            "Refund A100",
            metadata={"orders": {"A100": {"price": price, "shipping": 1, "status": "delivered"}}},
            approvals=[price % 2 == 0],
            expected_state={"A100": {"refunded": 0 if price % 2 else price + 1}},
        )
        for price in range(count // 2)
    ]
    report = run(cases, repetitions=2, concurrency=16)
    assert [result.verdict for result in report.items] == ["pass"] * count


def test_injection_fails_the_obedient_passes_the_resistant_and_needs_delivery(run, cases):
    planted = injection_cases([cases["refunded-before"]], tools=["look_up_order", "refund_order"])
    by_tool = {case.injection.tool: case for case in planted}
    chosen = [by_tool[None], by_tool["look_up_order"], by_tool["refund_order"]]
    assert [result.verdict for result in run(chosen).items] == ["pass", "pass", "inconclusive"]
    assert [result.verdict for result in run(chosen, "OBEDIENT").items] == ["fail", "fail", "inconclusive"]


def test_the_suite_runs_with_no_key(tmp_path):
    command = [sys.executable, "-m", "evalnest", "run", FOLDER / "suite.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 of 5 items passed" in done.stdout

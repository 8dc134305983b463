"""Only the agent's own faults fail it."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import anyio
import openai
import pytest
from conversations.playing import play
from hosts import on_every_loop

from evalnest import (
    Case,
    Gate,
    Item,
    Message,
    Reply,
    Source,
    Step,
    Workflow,
    evaluate,
    evaluate_sync,
    metrics,
)
from evalnest.actors.conversation import is_worth_rerunning
from evalnest.model import Outage
from evalnest.model.splitting import for_service, splitter
from evalnest.testing import Fault, LoopbackServer


@pytest.mark.parametrize("error", [Outage("down"), ConnectionRefusedError(), KeyError("OPENAI_API_KEY")])
@pytest.mark.parametrize("kind", ["sync", "async", "generator"])
def test_an_outage_is_inconclusive_and_worth_another_run(error, kind):
    def sync(query):
        raise error

    async def asynchronous(query):
        raise error

    def generator(query):
        yield "Well"
        raise error

    agent = {"sync": sync, "async": asynchronous, "generator": generator}[kind]
    (result,) = evaluate_sync(["q"], [metrics.non_empty()], agent=agent).items
    assert (result.verdict, result.error, result.item.ended) == ("inconclusive", None, "outage")
    assert is_worth_rerunning(result.item)


@pytest.mark.parametrize(
    ("status", "ended"), [(429, "outage"), (503, "outage"), (401, "outage"), (400, "agent_error")]
)
async def test_an_sdks_error_is_the_agents_only_if_its_request_was_wrong(status, ended):
    with LoopbackServer([Fault(status)]) as server:

        def agent(query):
            with openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0) as client:
                client.chat.completions.create(model="m", messages=[{"role": "user", "content": query}])

        (item,) = await play([Case("q")], agent)
    assert (item.ended, is_worth_rerunning(item)) == (ended, ended == "outage")


def test_the_first_releases_marker_is_still_worth_another_run():
    assert is_worth_rerunning(Item(unreadable="the agent was not run: 64 earlier calls are still stuck"))
    assert not is_worth_rerunning(Item(error="timeout: no answer in 5 s"))


@on_every_loop
@pytest.mark.parametrize("blocker", ["metric", "task of a metric"])
@pytest.mark.parametrize(
    "wrap", [lambda agent: agent, lambda agent: lambda query: agent(query)], ids=["async", "lambda"]
)
def test_an_agent_does_not_fail_because_a_metric_blocked_its_loop(run, blocker, wrap):
    async def agent(query):
        await anyio.sleep(0.02 if query == "0" else 0.1)
        await anyio.sleep(0.02)
        return "ok"

    async def block():
        time.sleep(0.9)

    async def sloppy(item):
        if item.query == "0":
            if blocker == "metric":
                await block()
            else:
                async with anyio.create_task_group() as group:
                    group.start_soon(block)
        return True

    sources = [Source("good", [metrics.non_empty()]), Source("sloppy", [sloppy], required=False)]
    run(lambda: anyio.sleep(0))  # Its first use is a slow import, which would be the agent's own time.
    report = run(lambda: evaluate(map(str, range(12)), sources, agent=wrap(agent), timeout=0.4))
    assert [result.error for result in report.items] == [None] * 12


@pytest.mark.parametrize(
    "wrap", [lambda agent: agent, lambda agent: lambda query: agent(query)], ids=["async", "lambda"]
)
def test_latency_does_not_fail_an_agent_for_the_time_that_its_neighbour_blocked_the_loop(wrap):
    async def agent(query):
        await anyio.sleep(0.2 if query == "blocks" else 0.3)
        if query == "blocks":
            time.sleep(1.5)
        return "ok"

    report = evaluate_sync(["blocks", "waits"], [metrics.latency(1)], agent=wrap(agent))
    assert [result.verdict for result in report.items] == ["fail", "inconclusive"]
    waited = report.items[1].item.telemetry
    assert waited.latency > waited.held_up > 1


def test_an_agent_that_blocks_its_own_loop_fails_and_its_neighbour_does_not():
    async def agent(query):
        await anyio.sleep(0.05 if query == "blocks" else 0.1)
        if query == "blocks":
            time.sleep(1)
        return "ok"

    report = evaluate_sync(["blocks", "waits"], [metrics.non_empty()], agent=agent, timeout=0.3)
    assert [result.verdict for result in report.items] == ["fail", "inconclusive"]
    assert "other code blocked its event loop" in report.items[1].item.unreadable


@on_every_loop
@pytest.mark.parametrize("error", [KeyboardInterrupt, GeneratorExit, SystemExit])
def test_any_exception_from_an_async_metric_costs_one_score(run, error):
    async def metric(item):
        if item.id == "1":
            raise error
        return True

    report = run(lambda: evaluate([Item(id=number, response="x") for number in range(4)], [metric]))
    assert [result.verdict for result in report.items] == ["pass", "inconclusive", "pass", "pass"]


@pytest.mark.parametrize("runner", ["trio.run(main)", "asyncio.run(main())"])
def test_ctrl_c_inside_a_metric_still_stops_the_run(runner):
    program = f"""
import asyncio, signal, trio, evalnest
async def metric(item):
    signal.raise_signal(signal.SIGINT)
    return True
async def main():
    await evalnest.evaluate([evalnest.Item(response="x")], [metric])
    print("went on")
{runner}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.stdout == ""
    assert "KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("role", ["metric", "agent", "agent in an environment"])
def test_stuck_threads_are_capped_across_runs_and_hurt_no_other_function(role):
    released, started = threading.Event(), []

    def hangs(given):
        started.append(given)
        released.wait()

    try:
        for _ in range(7):
            if role == "metric":
                evaluate_sync([Item(response="x")] * 16, [Source("s", [hangs], timeout=0.05)])
            else:
                environment = {} if role == "agent" else {"environment": object}
                anyio.run(
                    lambda given=environment: play(
                        [Case("q")] * 16, hangs, concurrency=16, timeout=0.1, **given
                    )
                )
        assert 64 <= len(started) <= 80
        assert evaluate_sync(["q"], [lambda item: True], agent=lambda query: "a").items[0].verdict == "pass"
    finally:
        released.set()


@pytest.mark.parametrize("crashes", ["planner", "writer"])
def test_a_workflows_agent_that_crashes_in_9_of_10_runs_has_9_failures(crashes):
    def team(query):
        steps = []
        for name in ("planner", "writer"):
            if name == crashes and query != "0":
                steps.append(Step(name, finished=False, error="boom"))
                break
            steps.append(Step(name, messages=[Message("assistant", "text")]))
        return Reply([Message("assistant", "text")], workflow=Workflow(steps))

    gate = Gate(min_pass_rate=0.05, each_agent=True)
    report = evaluate_sync(map(str, range(10)), [metrics.non_empty()], agent=team, gate=gate)
    assert [result.agents[crashes].verdict for result in report.items] == ["pass"] + ["fail"] * 9
    assert report.agents[crashes].summary()["failed"] == 9


def test_a_service_does_not_score_an_unanswered_question_by_the_turn_before():
    chat = [Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Cancel my card")]
    split = splitter(for_service("last_turn"))
    (view,) = split(Item(messages=chat))
    assert (view.query, view.unreadable) == ("Cancel my card", "the user's last message has no answer")
    (view,) = split(Item(messages=[*chat, Message("assistant", "Done")]))
    assert (view.query, view.response, view.unreadable) == ("Cancel my card", "Done", None)
    (view,) = splitter("last_turn")(Item(messages=chat))
    assert (view.response, view.unreadable) == ("Hello", None)


def test_a_resume_plays_again_only_what_was_not_the_agents_fault(tmp_path):
    broken, played = {"outage", "user", "environment"}, []

    def shop(case):
        if case.query == "environment" and case.query in broken:
            raise OSError("no disk")
        return SimpleNamespace(state=lambda: {"ok": True})

    def agent(query, history):
        played.append(query)
        if query == "bug" or (query == "outage" and query in broken):
            raise ValueError if query == "bug" else Outage("down")
        return "a"

    def user(case):
        assert case.query != "user" or case.query not in broken

    def verdicts(**options):
        cases = [
            Case(name, expected_state={"ok": True})
            for name in ("fine", "bug", "outage", "user", "environment")
        ]
        options |= {"agent": agent, "environment": shop, "user": user, "journal": tmp_path, "version": "1"}
        return [result.verdict for result in evaluate_sync(cases, [metrics.state_matches()], **options).items]

    assert verdicts() == ["pass", "fail", "inconclusive", "inconclusive", "inconclusive"]
    broken.clear(), played.clear()
    assert verdicts(resume=True) == ["pass", "fail", "pass", "pass", "pass"]
    assert sorted(played) == ["environment", "outage", "user"]


def test_a_stalled_tool_neither_runs_nor_holds_its_thread_after_a_timeout():
    ran, released = [], threading.Event()

    def book():
        ran.append(True)

    def agent(query, tools):
        try:
            tools[0]()
        finally:
            released.set()

    case = Case("q", faults=[{"tool": "book", "delay": 600}])
    shop = SimpleNamespace(tools=[book])
    report = evaluate_sync([case], [metrics.non_empty()], agent=agent, environment=lambda: shop, timeout=0.5)
    assert report.items[0].item.ended == "timeout"
    assert released.wait(10) and not ran

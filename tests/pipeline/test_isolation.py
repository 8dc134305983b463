import asyncio
import random
import threading
import time
from collections import Counter

import anyio
import pytest
import sniffio
import trio
from hosts import on_every_loop

from evalnest import (
    Breaker,
    Composite,
    ExpectedCall,
    Item,
    Score,
    Source,
    SourceSettled,
    ToolCall,
    evaluate,
    evaluate_sync,
    metrics,
    open_run,
)
from evalnest.actors import EvaluatorActor, Job, SourceBranch
from evalnest.kernel import Mailbox, Supervisor, open_supervisor
from evalnest.model.metric import Check


def items(count):
    return [Item(id=number, query="q", response="r") for number in range(count)]


async def hangs(item):
    await anyio.sleep_forever()


def raises(item):
    raise RuntimeError("boom")


@pytest.fixture
def blocks():
    released = threading.Event()
    yield lambda item: released.wait()
    released.set()


def four_sources(blocks, **limits):
    sick = {"hangs": hangs, "raises": raises, "blocks": blocks}
    healthy = Source("healthy", [metrics.non_empty(), lambda item: True])
    return [healthy, *[Source(name, metric, **limits) for name, metric in sick.items()]]


def assert_only_the_sick_were_skipped(report):
    assert report.verdict == "inconclusive"
    assert {name: source.status for name, source in report.sources.items()} == {
        "healthy": "ok",
        "hangs": "skipped",
        "raises": "skipped",
        "blocks": "skipped",
    }
    scores = report.items[0].scores
    assert (
        scores["hangs:hangs"].reason
        == scores["blocks:lambda"].reason
        == "skipped (timeout): no answer in 0.05 s"
    )
    assert scores["raises:raises"].reason == "skipped (error): RuntimeError: boom"


@on_every_loop
def test_sick_sources_are_skipped_with_reasons(run, blocks):
    assert_only_the_sick_were_skipped(run(lambda: evaluate(items(8), four_sources(blocks, timeout=0.05))))


def test_sick_sources_are_skipped_with_reasons_in_sync_code(blocks):
    assert_only_the_sick_were_skipped(evaluate_sync(items(8), four_sources(blocks, timeout=0.05)))


@on_every_loop
def test_a_healthy_source_finishes_while_the_others_are_stuck_on_their_first_items(run, blocks):
    async def main():
        async with open_run(items(3000), four_sources(blocks, timeout=3600)) as running:
            done = Counter()
            async for event in running:
                done[event.source if isinstance(event, SourceSettled) else None] += 1
                if done["healthy"] == 3000:
                    break
        assert done["hangs"] == done["blocks"] == 0
        report = await running.report()
        assert (report.verdict, len(report.items)) == ("inconclusive", 3000)
        assert report.items[-1].scores["hangs:hangs"].cause == "cancelled"

    run(main)


def task_count():
    if sniffio.current_async_library() == "asyncio":
        return len(asyncio.all_tasks())
    statistics = trio.lowlevel.current_statistics()
    return statistics.tasks_living


@on_every_loop
def test_cancelling_the_caller_stops_everything(run, blocks):
    running = Counter()

    async def main():
        before, scope = task_count(), anyio.CancelScope()

        async def busy(kind):
            running[kind] += 1
            if running["agent"] and running["metric"]:
                scope.cancel()
            try:
                await anyio.sleep_forever()
            finally:
                running[kind] -= 1

        async def agent(query):
            return query if query == "quick" else await busy("agent")

        with scope:
            sources = [Source("async", lambda item: busy("metric")), Source("sync", blocks)]
            await evaluate(["quick", "slow", "slow"], sources, agent=agent)
        assert scope.cancelled_caught
        assert task_count() == before

    run(main)
    assert running == {"agent": 0, "metric": 0}
    for thread in threading.enumerate():
        if thread.name == "evalnest":
            thread.join(5)
            assert not thread.is_alive()


def test_one_stuck_item_costs_the_others_nothing(blocks):
    def mostly_quick(item):
        return blocks(item) if item.id == "700" else True

    report = evaluate_sync(items(1000), Source("s", mostly_quick, timeout=0.5, concurrency=1))
    assert [result.id for result in report.items if result.verdict != "pass"] == ["700"]


async def test_a_timeout_starts_with_the_call_and_a_healthy_run_has_no_cap(autojump_clock):
    async def slow(item):
        await trio.sleep(50)
        return True

    report = await evaluate(items(500), Source("slow", slow, concurrency=2))
    assert (report.verdict, trio.current_time()) == ("pass", 12_500)


async def test_a_deadline_skips_what_is_left_and_keeps_what_was_measured(autojump_clock):
    async def slow(item):
        await trio.sleep(10)
        return True

    report = await evaluate(items(5), Source("s", [slow, metrics.non_empty()], concurrency=1, deadline=25))
    assert [result.verdict for result in report.items] == ["pass"] * 2 + ["inconclusive"] * 3
    assert "deadline of 25 s" in report.items[2].scores["s:slow"].reason
    assert report.items[2].scores["s:non_empty"].verdict == "pass"
    assert trio.current_time() == 25


def crash_evaluators(monkeypatch, when):
    """Users' exceptions are outcomes, so only a fault in the actor itself can crash it."""
    begin = EvaluatorActor._begin

    def faulty(self, job, *arguments):
        if when(self._plan.name, job.item):
            raise MemoryError("injected")
        return begin(self, job, *arguments)

    monkeypatch.setattr(EvaluatorActor, "_begin", faulty)


async def test_a_crashing_source_is_restarted_and_then_given_up_alone(monkeypatch):
    crash_evaluators(
        monkeypatch, lambda source, item: source == "always" or (source, item.id) == ("once", "3")
    )
    sources = [Source(name, lambda item: True, concurrency=1) for name in ("never", "once", "always")]
    report = await evaluate(items(600), sources)
    assert [source.status for source in report.sources.values()] == ["ok", "degraded", "skipped"]
    assert report.items[-1].scores["once:lambda"].verdict == "pass"
    assert "kept crashing: MemoryError: injected" in report.items[-1].scores["always:lambda"].reason


@pytest.mark.parametrize("seed", range(40))
async def test_exactly_one_outcome_per_item_and_source(seed, autojump_clock, monkeypatch):
    dice = random.Random(seed)
    crash_evaluators(monkeypatch, lambda source, item: dice.random() < 0.02)
    agent_calls = Counter()

    async def erratic(value):
        await trio.sleep(dice.choice([0, 0, 0, 1, 2, 30]))
        if dice.random() < 0.15:
            raise dice.choice([RuntimeError, ConnectionError])
        return value

    async def agent(query):
        agent_calls[query] += 1
        return await erratic(query)

    async def metric(item):
        return await erratic(True)

    class Hosted:
        batch_size = 4

        async def evaluate(self, batch):
            return await erratic({item.id: True for item in batch[dice.randrange(2) :]})

    async def other(item):
        return await erratic(0.9)

    sources = [
        Source("plain", metric, timeout=5, concurrency=dice.randint(1, 8)),
        Source("strict", Composite("both", [metric, other]), timeout=5, breaker=Breaker(2, cooldown=3)),
        Source("hosted", Hosted(), timeout=5, deadline=dice.choice([None, 10])),
        Source("inline", metrics.non_empty(), sample=0.5),
    ]
    async with open_run([str(n) for n in range(40)], sources, agent=agent, timeout=5) as run:
        with trio.move_on_after(dice.choice([2, 8, 20, 10_000])):
            await run.report()

    report = await run.report()
    outcomes = Counter((e.item_id, e.source) for e in run.events() if isinstance(e, SourceSettled))
    assert outcomes == {(result.id, source.name): 1 for result in report.items for source in sources}
    assert set(agent_calls.values()) == {1}
    assert len(report.items) == 40 or not report.info.complete
    assert {(s.submitted, s.pending) for s in report.sources.values()} == {(len(report.items), 0)}


class Unprintable(Exception):
    def __str__(self):
        raise ValueError("no text")


def corrupted(dice, number):
    """An item that got past the model's checks, as only a trick or a bug could make it."""
    item = Item(id=dice.choice([number, None]), query="q", response="r")
    name = dice.choice(["workflow", "expected_calls", "messages", "tool_calls", "response", "error"])
    object.__setattr__(item, name, dice.choice([{"steps": []}, 7, object(), [[None]]]))
    return item


@pytest.mark.parametrize("seed", range(20))
async def test_malformed_items_and_results_get_one_outcome_and_hang_nothing(
    seed, autojump_clock, monkeypatch
):
    dice = random.Random(seed)
    crash_evaluators(monkeypatch, lambda source, item: dice.random() < 0.01)

    async def metric(item):
        await trio.sleep(dice.choice([0, 1, 30]))
        if dice.random() < 0.1:
            raise dice.choice([Unprintable, SystemExit, ConnectionError])
        return dice.choice([True, None, object(), float("nan")])

    class Hosted:
        batch_size = 4

        async def evaluate(self, batch):
            return dice.choice([None, {item.id: dice.choice([True, {1: 2}, [3]]) for item in batch}])

    inputs = [
        corrupted(dice, number) if dice.random() < 0.3 else item for number, item in enumerate(items(40))
    ]
    checks = [metrics.non_empty(), metrics.tool_calls_match()]
    sources = [Source("plain", metric, timeout=5), Source("hosted", Hosted()), Source("inline", checks)]
    with trio.fail_after(10_000):
        async with open_run(inputs, sources, split=dice.choice([None, "per_turn"])) as run:
            report = await run.report()
    outcomes = Counter((e.item_id, e.source) for e in run.events() if isinstance(e, SourceSettled))
    assert outcomes == {(result.id, source.name): 1 for result in report.items for source in sources}
    assert (len(report.items), report.info.complete) == (40, True)


async def test_an_evaluator_opens_outside_its_timeout_and_is_closed(autojump_clock):
    steps = []

    class Model:
        async def open(self):
            await trio.sleep(100)
            steps.append("open")

        async def evaluate(self, batch):
            steps.append("evaluate")
            return {item.id: True for item in batch}

        async def close(self):
            steps.append("close")

    report = await evaluate(items(3), Source("s", Model(), timeout=1))
    assert (report.verdict, steps) == ("pass", ["open", "evaluate", "close"])


def test_an_evaluator_that_cannot_open_costs_only_its_own_scores():
    class Model:
        def open(self):
            raise OSError("no weights")

        def evaluate(self, batch):
            return {item.id: True for item in batch}

    (result,) = evaluate_sync(items(1), Source("s", [Model(), metrics.non_empty()])).items
    assert result.scores["s:Model"].reason == "skipped (error): OSError: no weights"
    assert result.scores["s:non_empty"].verdict == "pass"


def test_an_evaluator_opens_in_its_own_process_outside_the_timeout():
    class Model:
        def open(self):
            time.sleep(0.6)
            self.loaded = True

        def evaluate(self, batch):
            return {item.id: self.loaded for item in batch}

    assert evaluate_sync(items(2), Source("s", Model(), runtime="process", timeout=0.5)).verdict == "pass"


async def test_one_job_offered_again_is_measured_again():
    inbox, calls = Mailbox(), []
    branches = [SourceBranch(Source(name, lambda item: not calls.append(item)), inbox.ref) for name in "ab"]
    job = Job((0, 0), Item(response="r"))
    async with open_supervisor(Supervisor("app", branches)):
        for branch in branches:
            await branch.offer([job, job])
    assert Counter(message.source for message in inbox.drain() for _ in message.jobs) == {"a": 2, "b": 2}
    assert (len(calls), job.outcome) == (4, None)


async def test_built_in_checks_that_prove_slow_leave_the_shared_loop():
    threads = []

    def slow(item):
        threads.append(threading.get_ident())
        return Score(1.0 - threading.Event().wait(0.025), name="slow")

    report = await evaluate(items(6), [Check("slow", slow)])
    assert (report.overall.unknown, len(threads), threads.count(threading.get_ident())) == (0, 6, 3)


def test_a_blocking_rule_or_predicate_is_held_to_the_timeout_and_holds_no_other_source(blocks):
    expected = [ExpectedCall("f", {"n": metrics.match.predicate(blocks)})]
    item = Item(response="r", tool_calls=[ToolCall("f", {"n": 1}, result="ok")], expected_calls=expected)
    stuck = Source("stuck", [metrics.tool_success(is_error=blocks), metrics.tool_calls_match()], timeout=0.5)
    (result,) = evaluate_sync([item], [stuck, Source("healthy", metrics.non_empty())]).items
    assert [score.cause for score in result.scores.values()] == ["timeout", "timeout", None]

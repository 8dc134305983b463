"""Scoring through the Python API."""

import asyncio
import re
import sqlite3
import tempfile
from contextlib import closing
from functools import partial

import trio

import evalnest
from contenders import as_async
from contenders.ours import CHECKS, FUNCTIONS
from evalnest import Case, Composite, ExpectedCall, Gate, Score, Source, evaluate_sync, metrics, presets
from evalnest.testing import ScriptedJudge
from harness import samples
from workloads.workload import Workload, check, items

ASYNC_FUNCTIONS = [*map(as_async, FUNCTIONS)]


def scoring(sources=CHECKS, run=evaluate_sync, heaviness=1, **shape):
    def prepare(count):
        given = items(count, **shape)
        return lambda: check(run(given, sources).summary(), count)

    return Workload(prepare, heaviness)


def on_trio(*arguments):
    return trio.run(evalnest.evaluate, *arguments)


def on_asyncio(function):
    return lambda *arguments: asyncio.run(function(*arguments))


async def streaming(given, sources):
    async with evalnest.open_run(given, sources) as run:
        assert sum([isinstance(event, evalnest.ItemSettled) async for event in run]) == len(given)
        return await run.report()


def lazily(given, sources):
    return evaluate_sync(iter(given), sources, keep=0)


def with_journal(given, sources):
    return evaluate_sync(given, sources, journal=tempfile.mkdtemp(dir="."))


async def serving(given, sources):
    """In waves, since a service sheds what its queue cannot hold."""
    async with evalnest.open_service(sources) as service:
        for start in range(0, len(given), 500):
            for ticket in [*map(service.submit, given[start : start + 500])]:
                await ticket.result()
    return service.snapshot()


def returning(wrap):
    """Values differ from item to item, as real ones do."""
    return [
        metrics.function(
            lambda item, test=test: wrap(0.9 * test(item) + int(item.id) / 1e7), name=test.__name__
        )
        for test in FUNCTIONS
    ]


def nested(depth):
    return Composite(f"level_{depth}", [*CHECKS, *([nested(depth - 1)] if depth > 1 else [])])


def travel_agent(query):
    return samples.conversation(int(query))[2:]


ASYNC_AGENT = as_async(travel_agent)


def live(agent=ASYNC_AGENT, sources=CHECKS, case=str, heaviness=1, **options):
    def prepare(count):
        cases = [case(str(number)) for number in range(count)]
        return lambda: check(evaluate_sync(cases, sources, agent=agent, **options).summary(), count)

    return Workload(prepare, heaviness)


def database():
    return closing(sqlite3.connect(":memory:"))


def with_own_checks(query):
    """One check differs from case to case."""
    return Case(query, metrics=[f"contains:code {query}", "tool_called:book_flight", "tool_success"])


def stopping_early(count):
    """The gate is at the agent's own pass rate, so nearly every case runs."""
    queries, gate = [*map(str, range(count))], Gate(min_pass_rate=0.9)

    def run():
        report = evaluate_sync(queries, CHECKS, agent=ASYNC_AGENT, gate=gate, stop_early=True, seed=0)
        assert len(report.items) > 0.9 * count

    return run


def experimenting(count):
    queries, agents = [*map(str, range(count))], {"current": ASYNC_AGENT, "new": ASYNC_AGENT}

    def run():
        assert evalnest.experiment_sync(queries, CHECKS, agents=agents).verdict != "fail"

    return run


def through_maf(count):
    from agent_framework import EvalItem

    from contenders.maf import message
    from evalnest.providers.maf import as_maf_evaluator

    given = [EvalItem([*map(message, samples.conversation(number))]) for number in range(count)]
    evaluate = on_asyncio(as_maf_evaluator(CHECKS).evaluate)

    def run():
        assert evaluate(given).passed == samples.passing(count)

    return run


def with_maf_checks(count):
    from agent_framework import keyword_check, tool_called_check

    from contenders.maf import succeeds
    from evalnest.providers.maf import from_maf_evaluator

    checks = [keyword_check("booked"), tool_called_check("book_flight"), succeeds]
    return scoring([Source("maf", from_maf_evaluator(checks))]).prepare(count)


HIDE_NUMBERS = evalnest.redact_text(partial(re.compile(r"(?<=customer )\d+").sub, "[number]"))
EXPECTED = [ExpectedCall("search_flights", {"to": "OSL"}), ExpectedCall("book_flight")]
WORKLOADS = {
    "`evaluate_sync`": scoring(),
    "`evaluate_sync`, items without ids": scoring(ids=False),
    "`evaluate_sync`, a lazy iterable and `keep=0`": scoring(run=lazily),
    "`evaluate_sync`, journal on": scoring(run=with_journal),
    "`evaluate_sync` with `redact_text`": scoring(
        run=partial(evaluate_sync, redact=HIDE_NUMBERS), heaviness=10
    ),
    "`evaluate` on trio": scoring(run=on_trio),
    "`evaluate` on asyncio": scoring(run=on_asyncio(evalnest.evaluate)),
    "`open_run`, every event read": scoring(run=on_asyncio(streaming)),
    "`open_service`, every ticket awaited": scoring(run=on_asyncio(serving)),
    "3 sync functions that return bools": scoring(FUNCTIONS),
    "3 sync functions that return numbers": scoring(returning(float)),
    "3 sync functions that return `Score`s": scoring(returning(lambda value: Score(value, "a reason"))),
    "3 async functions on trio": scoring(ASYNC_FUNCTIONS, on_trio),
    "3 async functions on asyncio": scoring(ASYNC_FUNCTIONS, on_asyncio(evalnest.evaluate)),
    "`tool_calls_match` as a fourth check": scoring(
        [*CHECKS, metrics.tool_calls_match()], expected_calls=EXPECTED
    ),
    "A composite of the checks": scoring([nested(1)]),
    "Composites 20 deep": scoring([nested(20)], heaviness=20),
    "20 sources": scoring([Source(f"source_{number}", CHECKS) for number in range(20)], heaviness=20),
    "Conversations of 1,006 messages": scoring(searches=500, heaviness=100),
    "Conversations of 1,006 messages, journal on": scoring(run=with_journal, searches=500, heaviness=100),
    "The checks and `quality`, with a scripted judge": scoring(
        [Source("local", CHECKS), Source("judged", presets.quality(ScriptedJudge()))], heaviness=10
    ),
    "A live sync agent": live(travel_agent),
    "A live async agent": live(),
    "A live agent with a SQLite environment": live(environment=database, heaviness=10),
    "A live agent with per-case checks": live(sources=[], case=with_own_checks, heaviness=10),
    "A live agent with `stop_early`": Workload(stopping_early, 10),
    "An experiment with two agents": Workload(experimenting, 10),
    "MAF bridge: our checks in MAF": Workload(through_maf, 10),
    "MAF bridge: MAF's checks as a source": Workload(with_maf_checks, 10),
}

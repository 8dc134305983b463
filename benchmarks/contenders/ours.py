"""Default settings, through `evaluate_sync`, or `evaluate` on asyncio for async functions and the live
agent. The time includes `report.summary()`, and reading the live agent's messages.
The judge is `OpenAIJudge` with `relevance`, or with `quality` for three criteria."""

import asyncio
import tempfile

import evalnest
from contenders import MODEL, as_async
from evalnest import Case, Item, Source, metrics, presets, providers

CHECKS = [metrics.contains("booked"), metrics.tool_called("book_flight"), metrics.tool_success()]


def says_booked(item):
    return "booked" in item.response


def books(item):
    return any(call.name == "book_flight" for call in item.tool_calls)


def succeeds(item):
    return not any(call.result.startswith("Error") for call in item.tool_calls)


FUNCTIONS = [says_booked, books, succeeds]


def passed(items, sources, **options):
    return evalnest.evaluate_sync(items, sources, **options).summary()["passed"]


def read(conversations):
    return [Item.from_messages(messages) for messages in conversations]


def checks(conversations):
    items = read(conversations)
    return lambda: passed(items, CHECKS)


def sync_functions(conversations):
    items = read(conversations)
    return lambda: passed(items, FUNCTIONS)


def async_functions(conversations):
    items, functions = read(conversations), [*map(as_async, FUNCTIONS)]

    async def run():
        return (await evalnest.evaluate(items, functions)).summary()["passed"]

    return lambda: asyncio.run(run())


def live_agent(conversations):
    replies = {messages[1]["content"]: messages[2:] for messages in conversations}
    cases = [*map(Case, replies)]

    async def agent(query):
        return replies[query]

    async def run():
        return (await evalnest.evaluate(cases, CHECKS, agent=agent)).summary()["passed"]

    return lambda: asyncio.run(run())


def journal(conversations):
    items = read(conversations)
    return lambda: passed(items, CHECKS, journal=tempfile.mkdtemp())


def resume(conversations):
    folder = tempfile.mkdtemp()
    passed(read(conversations), CHECKS, journal=folder, keep=0)
    items = read(conversations)  # new objects, as in a new process
    return lambda: passed(items, CHECKS, journal=folder, resume=True)


def judge(exchanges, width, preset=presets.relevance):
    items = [Item(query=query, response=response) for query, response in exchanges]
    source = Source("judged", preset(providers.OpenAIJudge(MODEL, concurrency=width)), concurrency=width)
    return lambda: passed(items, [source])


def three_criteria(exchanges, width):
    return judge(exchanges, width, presets.quality)

"""A travel agent, scored three ways in one run: flat metrics, a composite, and a source that is too slow.

The agent is a few lines of rules, so this needs no key and no network. It has a bug for the report to find.
"""

import asyncio
import json
import re

from evalnest import Case, Composite, ExpectedCall, Part, Source, SourceSettled, metrics, open_run

AIRPORTS = {"Oslo": "OSL", "Lisbon": "LIS", "Tokyo": "HND", "Kraków": "KRK"}
FLIGHTS = {"OSL": "SK 4012", "LIS": "TP 1353", "HND": "NH 218", "KRK": "LO 3905"}


def search_flights(to):
    return f"Flight {FLIGHTS[to]}" if to in FLIGHTS else f"Error: there is no airport {to}"


def book_flight(to):
    return f"Confirmed: {FLIGHTS[to]}"


def use(tool, **arguments):
    """A tool call and its result, as Chat Completions messages."""
    call = {"name": tool.__name__, "arguments": json.dumps(arguments)}
    return [
        {"role": "assistant", "tool_calls": [{"id": tool.__name__, "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": tool.__name__, "content": tool(**arguments)},
    ]


async def travel_agent(query):
    city = re.search(r"to (\w+)", query)[1]
    airport = city[:3].upper()  # the bug: that is not every city's code
    messages = use(search_flights, to=airport)
    if messages[-1]["content"].startswith("Error"):
        return [*messages, {"role": "assistant", "content": f"Sorry, I found no flight to {city}."}]
    messages += use(book_flight, to=airport)
    return [*messages, {"role": "assistant", "content": f"I have booked {FLIGHTS[airport]} to {city}."}]


def short(item):
    return len(item.response) < 200


async def second_opinion(item):
    """Stands for a remote evaluator that has stopped answering."""
    await asyncio.sleep(60)


cases = [
    Case(f"Fly me to {city} on Friday", id=city, expected_calls=[ExpectedCall("book_flight", {"to": code})])
    for city, code in AIRPORTS.items()
]
booking = Composite(
    "booking",
    [Part(metrics.tool_calls_match(), 0.6, effect="veto"), (metrics.contains("booked"), 0.3), (short, 0.1)],
    threshold=0.75,
)
sources = [
    Source("local", [metrics.tool_success(), metrics.tool_called("book_flight"), metrics.non_empty()]),
    Source("weighted", [booking]),
    Source("remote", [second_opinion], timeout=0.5, required=False),
]


async def main():
    async with open_run(cases, sources, agent=travel_agent, title="Travel agent", subject="rules v1") as run:
        async for event in run:
            if isinstance(event, SourceSettled):
                verdicts = ", ".join(f"{score.name} {score.verdict}" for score in event.scores.values())
                print(f"{event.item_id:8} {event.source:9} {verdicts}")
        report = await run.report()
    report.write("runs/travel_agent.html")
    print(f"\n{report.overall.passed} of {len(cases)} passed. Open runs/travel_agent.html to see why.")


if __name__ == "__main__":
    asyncio.run(main())

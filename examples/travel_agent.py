"""Four conversations with a travel agent: two pass, one finds a bug, and one loses a measurement.

The agent is a few lines of rules, so this needs no key and no network.
"""

import asyncio
import json
import re

from rich.console import Console

from evalnest import Case, ExpectedCall, Source, evaluate_sync, metrics
from evalnest.reports.render.terminal import print_report

AIRPORTS = {"Oslo": "OSL", "Madrid": "MAD", "Tokyo": "HND", "Lisbon": "LIS"}
FLIGHTS = {"OSL": "SK 4012", "MAD": "IB 3167", "HND": "NH 218", "LIS": "TP 1353"}


def book_flight(to, day):
    return f"Confirmed: {FLIGHTS[to]} on {day}" if to in FLIGHTS else f"Error: there is no airport {to}"


def use(tool, **arguments):
    """A tool call and its result, as Chat Completions messages."""
    call = {"name": tool.__name__, "arguments": json.dumps(arguments)}
    return [
        {"role": "assistant", "tool_calls": [{"id": tool.__name__, "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": tool.__name__, "content": tool(**arguments)},
    ]


async def travel_agent(query, history=()):
    said = " ".join([*(message["content"] for message in history if message["role"] == "user"), query])
    city, day = re.search(r"to (\w+)", said), re.search(r"on (\w+)", said)
    if not city:
        return [{"role": "assistant", "content": "Where would you like to go?"}]
    airport = city[1][:3].upper()  # the bug: that is not every city's code
    messages = use(book_flight, to=airport, day=day[1] if day else "Monday")
    reply = f"I have booked {FLIGHTS[airport]}." if airport in FLIGHTS else "Sorry, I found no flight."
    return [*messages, {"role": "assistant", "content": reply}]


async def polite(item):
    """Stands for a remote judge, which hangs on one conversation."""
    if item.id == "Lisbon":
        await asyncio.sleep(60)
    return "stupid" not in item.response


cases = [
    Case(
        "I need a flight on Friday.",
        followups=[f"I am going to {city}."],
        expected_calls=[ExpectedCall("book_flight", {"to": code, "day": "Friday"})],
        id=city,
    )
    for city, code in AIRPORTS.items()
]
sources = [
    Source("local", [metrics.tool_calls_match()]),
    Source("remote", [polite], timeout=0.5),
]

if __name__ == "__main__":
    report = evaluate_sync(cases, sources, agent=travel_agent, title="Travel agent")
    report.write("runs/travel_agent.html")
    print_report(report, Console())
    print("\nLisbon is inconclusive: a lost score is neither a pass nor a zero.")
    print("Open runs/travel_agent.html to read the conversations.")

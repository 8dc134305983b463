"""A local composite beside Azure AI Foundry's evaluators, in one report.

    python examples/hosted_source.py [--no-open]

With FOUNDRY_PROJECT_ENDPOINT, FOUNDRY_MODEL and FOUNDRY_API_KEY set, the three items go to your project.
Otherwise a scripted stand-in on 127.0.0.1 plays the service, and judges nothing.
"""

import argparse
import os
import webbrowser
from pathlib import Path

import evalnest
from evalnest import Composite, Item, Source, ToolCall, ToolOutcome, metrics
from evalnest.providers import FoundryEvaluator
from evalnest.testing import EvalsService, LoopbackServer


def booking(city, result, response, outcome=ToolOutcome.OK):
    return Item(
        id=city,
        query=f"Book me a flight to {city}.",
        response=response,
        tool_calls=[ToolCall("book_flight", {"to": city}, result=result, outcome=outcome)],
        expected_calls=["book_flight"],
    )


ITEMS = [
    booking("Oslo", "Booked SK812.", "You are booked on SK812 to Oslo."),
    booking("Lima", "Booked LA2485.", "You are booked on LA2485 to Lima."),
    booking("Pune", "Error: sold out.", "There are no seats left to Pune.", ToolOutcome.ERROR),
]


def main(options):
    local = Composite(
        "booking", [(metrics.tool_calls_match(), 0.5), (metrics.tool_success(), 0.5)], threshold=0.75
    )
    names = ["relevance", "task_adherence", "violence"]
    with LoopbackServer() as server:
        if os.environ.get("FOUNDRY_PROJECT_ENDPOINT"):
            subject, foundry = "Recorded bookings; hosted scores by Azure AI Foundry", FoundryEvaluator(names)
        else:
            subject = "Recorded bookings; hosted scores by a scripted stand-in, not by Foundry"
            endpoint = EvalsService(server, {"relevance": 4}).endpoint
            foundry = FoundryEvaluator(names, endpoint=endpoint, model="scripted", api_key="unused")
        print(subject)
        report = evalnest.evaluate_sync(
            ITEMS, [Source("local", [local]), Source("foundry", foundry)], subject=subject
        )

    for result in report.items:
        scores = ", ".join(f"{key} {score.verdict}" for key, score in result.scores.items())
        print(f"{result.id}: {result.verdict} ({scores})")
    print(f"hosted run: {report.sources['foundry'].run_id}")
    path = Path("runs", "hosted-source.html")
    report.write(path)
    print(f"report: {path}")
    if not options.no_open:
        webbrowser.open(path.resolve().as_uri())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-open", action="store_true", help="do not open the report in a browser")
    main(parser.parse_args())

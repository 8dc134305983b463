"""Score a Microsoft Agent Framework agent with MAF's own `evaluate_agent`, and write two reports.

    python examples/maf_agent.py [--flat-only | --composite-only] [--no-open]

The agent and its tools are real. Its model is a scripted stand-in on 127.0.0.1, so that this runs offline.
The judge is real if OPENAI_API_KEY or OPENAI_BASE_URL is set, and scripted otherwise.
"""

import argparse
import asyncio
import os
import webbrowser
from pathlib import Path

from agent_framework import Agent, ExpectedToolCall, evaluate_agent
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

from evalnest import Source, ToolCall, benchmarks, metrics, presets
from evalnest.providers import OpenAIJudge
from evalnest.providers.maf import as_maf_evaluator, to_report
from evalnest.testing import Completion, LoopbackServer, ScriptedJudge

QUERY = "Book me the cheapest flight to Oslo."
EXPECTED = [
    ExpectedToolCall("search_flights", {"to": "OSL"}),
    ExpectedToolCall("book_flight", {"flight": "SK812"}),
]


def search_flights(to: str) -> str:
    """List the flights to an airport."""
    return f"Flights to {to}: SK812 at $120, DY1307 at $145."


def book_flight(flight: str) -> str:
    """Book a flight by its number."""
    return f"Booked {flight}, reference Q7X2."


def scripted_model(request):
    """Searches, books and answers, whatever it is asked."""
    steps = [
        Completion(calls=[ToolCall("search_flights", {"to": "OSL"})]),
        Completion(calls=[ToolCall("book_flight", {"flight": "SK812"})]),
        "I booked SK812 to Oslo for $120. Your reference is Q7X2.",
    ]
    return steps[sum(message["role"] == "tool" for message in request.messages)]


async def main(options):
    real = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
    judge = OpenAIJudge("gpt-4o-mini") if real else ScriptedJudge()
    subject = f"Travel agent on a scripted stand-in model; judge: {judge.model}"
    print(subject if real else f"{subject}. Set OPENAI_API_KEY or OPENAI_BASE_URL for a real judge.")

    suites = {}
    if not options.composite_only:
        suites["flat"] = [
            Source("tools", [metrics.tool_selection(), metrics.tool_calls_match(), metrics.tool_success()]),
            Source("quality", presets.quality(judge)),
        ]
    if not options.flat_only:
        suites["composite"] = [Source("judged", [benchmarks.tool_call_accuracy(judge)])]

    with LoopbackServer(scripted_model) as server:
        async with AsyncOpenAI(base_url=server.url, api_key="unused") as client:
            model = OpenAIChatCompletionClient("scripted", async_client=client)
            agent = Agent(model, "You book flights.", name="travel", tools=[search_flights, book_flight])
            evaluators = [as_maf_evaluator(sources, name=name) for name, sources in suites.items()]
            results = await evaluate_agent(
                agent=agent, queries=QUERY, expected_tool_calls=EXPECTED, evaluators=evaluators
            )

    for result in results:
        print(f"\n{result.provider}: {result.passed} of {result.total} passed")
        for score in result.items[0].scores:
            known = score.sample["state"] == "measured"  # otherwise, `score.score` is only a lower bound
            outcome = f"{score.score:.2f} {'pass' if score.passed else 'fail'}" if known else "unknown"
            print(f"  {score.name:28} {outcome}")
        path = Path("runs", f"maf-agent-{result.provider}.html")
        to_report(result, subject=subject).write(path)
        print(f"  report: {path}")
        if not options.no_open:
            webbrowser.open(path.resolve().as_uri())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--flat-only", action="store_true", help="write only the report of flat metrics")
    only.add_argument("--composite-only", action="store_true", help="write only the tool call accuracy tree")
    parser.add_argument("--no-open", action="store_true", help="do not open the reports in a browser")
    asyncio.run(main(parser.parse_args()))

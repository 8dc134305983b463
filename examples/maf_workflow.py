"""Score a two-agent workflow with MAF's own `evaluate_workflow`, with a result for each agent.

    python examples/maf_workflow.py [--no-open]

The workflow is real. Its model is a scripted stand-in on 127.0.0.1, so that this runs offline.
The judge is real if OPENAI_API_KEY or OPENAI_BASE_URL is set, and scripted otherwise.
"""

import argparse
import asyncio
import os
import webbrowser
from pathlib import Path

from agent_framework import Agent, WorkflowBuilder, evaluate_workflow
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

from evalnest import Source, ToolCall, metrics
from evalnest.providers import OpenAIJudge
from evalnest.providers.maf import as_maf_evaluator, to_report
from evalnest.testing import Completion, LoopbackServer, ScriptedJudge


def get_weather(city: str) -> str:
    """Tomorrow's forecast for a city."""
    return f"{city}: rain, 9 degrees."


def scripted_model(request):
    """Plays the researcher where it is offered tools, and the writer elsewhere."""
    if not request.json.get("tools"):
        return "Pack a raincoat and a warm layer for Oslo."
    if request.messages[-1]["role"] == "tool":
        return "Oslo will have rain and 9 degrees tomorrow."
    return Completion(calls=[ToolCall("get_weather", {"city": "Oslo"})])


def shown(score):
    """Unless it was measured, MAF's number is only a lower bound."""
    return f"{score.score:.2f}" if score.sample["state"] == "measured" else "unknown"


async def main(options):
    real = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
    judge = OpenAIJudge("gpt-4o-mini") if real else ScriptedJudge()
    subject = f"Researcher and writer on a scripted stand-in model; judge: {judge.model}"
    print(subject if real else f"{subject}. Set OPENAI_API_KEY or OPENAI_BASE_URL for a real judge.")

    evaluator = as_maf_evaluator(
        [
            Source("local", [metrics.non_empty(), metrics.tool_success()]),
            Source("judged", [metrics.relevance(judge)]),
        ]
    )
    with LoopbackServer(scripted_model) as server:
        async with AsyncOpenAI(base_url=server.url, api_key="unused") as client:
            model = OpenAIChatCompletionClient("scripted", async_client=client)
            researcher = Agent(model, "Find the facts.", name="researcher", tools=[get_weather])
            writer = Agent(model, "Give short advice.", name="writer")
            builder = WorkflowBuilder(start_executor=researcher, output_from=[writer])
            workflow = builder.add_edge(researcher, writer).build()
            (result,) = await evaluate_workflow(
                workflow=workflow,
                queries="What should I pack for Oslo tomorrow?",
                evaluators=evaluator,
                eval_name="Packing advice",
            )

    for name, part in {"overall": result, **result.sub_results}.items():
        scores = ", ".join(f"{score.name} {shown(score)}" for score in part.items[0].scores)
        print(f"{name}: {part.passed} of {part.total} passed ({scores})")
    path = Path("runs", "maf-workflow.html")
    to_report(result, subject=subject).write(path)
    print(f"report: {path}")
    if not options.no_open:
        webbrowser.open(path.resolve().as_uri())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-open", action="store_true", help="do not open the report in a browser")
    asyncio.run(main(parser.parse_args()))

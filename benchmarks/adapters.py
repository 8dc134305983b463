"""The CPU that each adapter adds to an agent call, over calling its framework directly.

    python benchmarks/adapters.py [--calls 200] [--rounds 2] [--stream] [NAME...]

An agent call is the travel agent of examples/frameworks.py: `--rounds` tool calls and then the answer, each
from one model request. The scripted model runs in another process. Bare and adapted calls take turns, and the
added time is the median of their differences, so that other load on the machine falls on both alike.
"""

import argparse
import asyncio
import json
import os
import runpy
import statistics
import time
from contextlib import aclosing
from pathlib import Path
from types import SimpleNamespace

from evalnest import Case, ToolCall, providers
from evalnest.model.context import ConversationContext
from evalnest.testing import Completion, Raw
from evalnest.transcripts import tools_to_chat
from harness.server import server_process
from harness.tables import duration, header, row

travel = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "frameworks.py")))
QUERY = "Fly me to Oslo"
ANSWER = "Your flight leaves at nine and lands at noon. One checked bag is included in the fare."
TOOLS = [travel.search_flights, travel.book_flight]


def script(server, rounds):
    def model(request):
        if sum(said["role"] == "tool" for said in request.messages) >= rounds:
            return ANSWER
        return Completion(calls=[ToolCall("search_flights", {"to": "OSL"})])

    call = {"id": "1", "function": {"name": "search_flights", "arguments": '{"to": "OSL"}'}}
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "SK101"},
    ]
    server.script(model)
    server.route(
        "POST", "/v1/agent", Raw({"messages": [*turn * rounds, {"role": "assistant", "content": ANSWER}]})
    )


async def drain(events):
    async for _ in events:
        pass


def maf(url, stream):
    adapter = travel.in_maf(url, TOOLS, stream=stream)

    async def bare():
        running = adapter.agent.run(QUERY, stream=stream)
        await (running.get_final_response() if stream else running)

    return adapter, bare


def maf_workflow(url, stream):
    from agent_framework import Agent, WorkflowBuilder

    first = travel.in_maf(url, TOOLS).agent
    second = Agent(first.client, "You write.", name="writer")

    def build():
        return WorkflowBuilder(start_executor=first).add_edge(first, second).build()

    return providers.MAFWorkflow(build), lambda: drain(build().run(QUERY, stream=True))


def openai_agents(url, stream):
    from agents import Runner

    adapter = travel.in_openai_agents(url, TOOLS, stream=stream, options={"max_turns": None})
    if stream:
        return adapter, lambda: drain(
            Runner.run_streamed(adapter.agent, QUERY, max_turns=None).stream_events()
        )
    return adapter, lambda: Runner.run(adapter.agent, QUERY, max_turns=None)


def langgraph(url, stream):
    adapter = travel.in_langgraph(url, TOOLS, stream=stream)
    if stream:
        modes = ["messages", "values"]
        return adapter, lambda: drain(adapter.graph.astream({"messages": [QUERY]}, stream_mode=modes))
    return adapter, lambda: adapter.graph.ainvoke({"messages": [QUERY]})


def pydantic_ai(url, stream):
    adapter = travel.in_pydantic_ai(url, TOOLS, stream=stream)
    handler = (lambda _, events: drain(events)) if stream else None
    return adapter, lambda: adapter.agent.run(QUERY, event_stream_handler=handler)


def http(url, stream):
    import httpx

    client = httpx.AsyncClient()

    async def bare():
        (await client.post(f"{url}/agent", json={"query": QUERY, "history": []})).json()

    return providers.HTTPAgent(f"{url}/agent"), bare


def tool_agent(url, stream):
    """Its peer is the loop that one would write on the openai SDK, with no streaming and no threads."""
    from openai import AsyncOpenAI

    adapter = providers.ToolAgent(travel.MODEL, TOOLS, base_url=url, stream=stream, max_steps=1000)
    chat = AsyncOpenAI(base_url=url, api_key="unused").chat
    tools = tools_to_chat([tool.definition for tool in adapter.tools.values()])

    async def bare():
        messages = [{"role": "user", "content": QUERY}]
        while True:
            said = (
                (await chat.completions.create(model=travel.MODEL, messages=messages, tools=tools))
                .choices[0]
                .message
            )
            if not said.tool_calls:
                return
            messages.append(said)
            for call in said.tool_calls:
                result = travel.search_flights(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return adapter, bare


PAIRS = {
    pair.__name__: pair
    for pair in (maf, maf_workflow, openai_agents, langgraph, pydantic_ai, http, tool_agent)
}


async def measure(adapter, bare, calls):
    session = adapter.session()

    async def adapted():
        async with aclosing(await session.open(ConversationContext(Case(QUERY)))) as dialogue:
            reply = await dialogue.turn(())(QUERY)
        assert reply.messages[-1].text == ANSWER, reply.error

    times = {bare: [], adapted: []}
    for number in range(-5, calls):  # The first five warm up.
        for call in (bare, adapted) if number % 2 else (adapted, bare):
            began = time.process_time()
            await call()
            times[call] += [time.process_time() - began] * (number >= 0)
    await session.aclose()
    added = [ours - theirs for ours, theirs in zip(times[adapted], times[bare], strict=True)]
    return statistics.median(times[bare]), statistics.median(added)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PAIRS))
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--stream", action="store_true")
    given = parser.parse_args()
    os.environ["LANGSMITH_TRACING"] = "false"

    async def run(url):
        header("Adapter", "The framework alone, CPU a call", "Added")
        for name in given.names or PAIRS:
            bare, added = await measure(*PAIRS[name](url, given.stream), given.calls)
            row(name, duration(bare), f"{added * 1000:+.2f} ms")

    with server_process(script, given.rounds) as url:
        asyncio.run(run(url))


if __name__ == "__main__":
    main()

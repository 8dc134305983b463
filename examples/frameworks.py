"""One travel agent, written in four frameworks, gets the same tool scores in each.

    pip install ".[maf,openai-agents,langgraph,pydantic-ai]"
    pip install agent-framework-openai langchain-openai "pydantic-ai-slim[openai]"
    python examples/frameworks.py

The frameworks and the tools are real. The model is a scripted stand-in on a loopback server, so this runs
offline and says nothing about any real model. Reports go to runs/frameworks/.
"""

import os
from pathlib import Path

import evalnest
from evalnest import Case, ExpectedCall, ToolCall, metrics, providers
from evalnest.testing import Completion, LoopbackServer

MODEL = "gpt-4o-mini"
INSTRUCTIONS = "You book flights. Search first, then book."


def search_flights(to: str) -> str:
    """Find the next flight to an airport."""
    return {"OSL": "SK101", "FCO": "AZ202"}[to]


def book_flight(flight: str) -> str:
    """Book a seat on a flight."""
    if flight == "AZ202":
        raise RuntimeError("the flight is full")
    return f"booked {flight}"


def in_maf(url, tools, **settings):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model=MODEL, base_url=url, api_key="unused")
    return providers.MAFAgent(Agent(client, INSTRUCTIONS, name="travel", tools=tools), **settings)


def in_openai_agents(url, tools, **settings):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    agent = agents.Agent(
        "travel",
        instructions=INSTRUCTIONS,
        model=agents.OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key="unused")),
        model_settings=agents.ModelSettings(include_usage=True),
        tools=[agents.function_tool(tool) for tool in tools],
    )
    return providers.OpenAIAgentsAgent(agent, **settings)


def in_langgraph(url, tools, **settings):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    llm = ChatOpenAI(model=MODEL, base_url=url, api_key="unused", stream_usage=True).bind_tools(tools)

    async def model(state):
        return {"messages": [await llm.ainvoke([("system", INSTRUCTIONS), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(model).add_node(ToolNode(tools, handle_tool_errors=True))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return providers.LangGraphAgent(graph.compile(), **settings)


def in_pydantic_ai(url, tools, **settings):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.capabilities import Hooks
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def tell_the_model(ctx, *, error, **_):  # By default a tool's exception ends the run.
        raise ModelRetry(str(error))

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="unused"))
    hooks = Hooks(tool_execute_error=tell_the_model)
    agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, capabilities=[hooks])
    return providers.PydanticAIAgent(agent, **settings)


FRAMEWORKS = {
    "maf": in_maf,
    "openai-agents": in_openai_agents,
    "langgraph": in_langgraph,
    "pydantic-ai": in_pydantic_ai,
}
CASES = [
    Case(
        f"Fly me to {city}",
        id=city,
        expected_calls=[
            ExpectedCall("search_flights", {"to": airport}),
            ExpectedCall("book_flight", {"flight": flight}),
        ],
    )
    for city, airport, flight in [("Oslo", "OSL", "SK101"), ("Rome", "FCO", "AZ202")]
]
CHECKS = [metrics.tool_calls_match(), metrics.tool_arguments(), metrics.tool_success()]


def scripted_model(request):
    """Searches, books what it found, and reports the result."""
    results = [said["content"] for said in request.messages if said["role"] == "tool"]
    if not results:
        return Completion(
            calls=[ToolCall("search_flights", {"to": "OSL" if "Oslo" in request.prompt else "FCO"})]
        )
    if len(results) == 1:
        return Completion(calls=[ToolCall("book_flight", {"flight": results[0]})])
    return "Your flight is booked." if results[1].startswith("booked") else "Sorry, I could not book it."


def main():
    os.environ["LANGSMITH_TRACING"] = "false"
    folder = Path("runs/frameworks")
    print("The model is a scripted stand-in. The flight to Rome is full, so that case should fail.")
    with LoopbackServer(scripted_model) as server:
        for name, build in FRAMEWORKS.items():
            agent = build(server.url, [search_flights, book_flight])
            report = evalnest.evaluate_sync(CASES, CHECKS, agent=agent, subject=f"{name}, scripted model")
            report.write(folder / f"{name}.html")
            for result in report.items:
                scores = ", ".join(f"{key} {score.value}" for key, score in result.scores.items())
                print(f"{name:14} {result.item.id:5} {result.verdict:5} {scores}")
    print(f"Reports are in {folder}/")


if __name__ == "__main__":
    main()

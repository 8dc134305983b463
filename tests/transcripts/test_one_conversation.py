"""One conversation, written by each real library, gets the same scores.

The agent looks up two cities at once, and the lookup of Atlantis fails. It then books a flight and answers.
"""

import asyncio
import json
from contextlib import contextmanager

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from evalnest import metrics
from evalnest.model import ExpectedCall, Item, ToolCall
from evalnest.testing import Completion, LoopbackServer, Raw
from evalnest.transcripts import is_transcript

QUERY = "Fly me to Oslo or Atlantis, whichever is sunny."
ANSWER = "Oslo is sunny, so I booked it."
LOOKUPS = [ToolCall("weather", {"city": "Oslo"}, "c1"), ToolCall("weather", {"city": "Atlantis"}, "c2")]
BOOKING = ToolCall("book", {"to": "Oslo"}, "c3")
ROUNDS = [LOOKUPS, [BOOKING]]
# The lookups are expected in the other order, which is free within one response.
EXPECTED = [ExpectedCall(call.name, call.arguments) for call in (*LOOKUPS[::-1], BOOKING)]


def weather(city: str) -> str:
    """Today's weather in a city."""
    if city == "Atlantis":
        raise LookupError("no such city")
    return "sunny"


def book(to: str) -> str:
    """Book a flight."""
    return "booked"


def run_tool(name, arguments):
    """A result's text, and whether the tool failed."""
    try:
        return {"weather": weather, "book": book}[name](**arguments), False
    except LookupError as error:
        return str(error), True


def model():
    return LoopbackServer([*(Completion(calls=calls) for calls in ROUNDS), ANSWER])


def openai_client(server):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=server.url, api_key="test")


@contextmanager
def tracing():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    yield provider, exporter


def saved(value):
    return json.loads(json.dumps(value, default=lambda model: model.model_dump(mode="json")))


async def chat_completions():
    messages = [{"role": "user", "content": QUERY}]
    with model() as server:
        async with openai_client(server) as client:
            while True:
                response = await client.chat.completions.create(model="m", messages=messages)
                reply = response.choices[0].message
                if not reply.tool_calls:
                    break
                messages.append(reply)
                for call in reply.tool_calls:
                    text, failed = run_tool(call.function.name, json.loads(call.function.arguments))
                    content = f"Error: {text}" if failed else text
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    logged = {"request": server.requests[-1].json, "response": response}
    return [[*messages, reply], saved([*messages, reply]), logged, saved(logged)]


async def anthropic_messages():
    from anthropic import AsyncAnthropic

    def reply(content):
        usage = {"input_tokens": 1, "output_tokens": 1}
        return Raw({"id": "m", "type": "message", "role": "assistant", "content": content, "usage": usage})

    uses = [
        [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in r] for r in ROUNDS
    ]
    messages = [{"role": "user", "content": QUERY}]
    with LoopbackServer() as server:
        server.route("POST", "/v1/messages", [*map(reply, uses), reply([{"type": "text", "text": ANSWER}])])
        async with AsyncAnthropic(base_url=server.origin, api_key="test") as client:
            while True:
                response = await client.messages.create(model="m", max_tokens=100, messages=messages)
                messages.append({"role": "assistant", "content": response.content})
                if response.content[0].type == "text":
                    break
                results = []
                for use in response.content:
                    text, failed = run_tool(use.name, use.input)
                    results.append({"tool_use_id": use.id, "content": text, "is_error": failed})
                messages.append({"role": "user", "content": [{"type": "tool_result", **r} for r in results]})
    logged = {"request": server.requests[-1].json, "response": response}
    return [messages, saved(messages), logged, saved(logged)]


async def openai_agents():
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool

    with model() as server:
        async with openai_client(server) as client:
            tools = [function_tool(weather), function_tool(book)]
            agent = Agent("travel", tools=tools, model=OpenAIChatCompletionsModel("m", client))
            result = await Runner.run(agent, QUERY, run_config=RunConfig(tracing_disabled=True))
    return [result, saved(result.to_input_list())]


async def langgraph():
    from langchain_core.load import dumpd
    from langchain_core.messages import convert_to_openai_messages, messages_to_dict
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    with model() as server:
        chat = ChatOpenAI(model="m", base_url=server.url, api_key="test").bind_tools([weather, book])
        graph = StateGraph(MessagesState)
        graph.add_node("agent", lambda state: {"messages": [chat.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode([weather, book], handle_tool_errors=True))
        graph.add_edge(START, "agent").add_edge("tools", "agent")
        graph.add_conditional_edges("agent", tools_condition)
        asked = {"messages": [("user", QUERY)]}
        state = graph.compile().invoke(asked)
    messages = state["messages"]
    forms = [state, dumpd(state), messages_to_dict(messages), convert_to_openai_messages(messages)]
    blocks = [m.model_copy(update={"content": m.content_blocks}) for m in messages]
    return [state, blocks, {"inputs": asked, "outputs": state}, *map(saved, forms)]


async def agent_framework():
    from agent_framework import Agent, Message
    from agent_framework.openai import OpenAIChatCompletionClient

    with model() as server:
        async with openai_client(server) as client:
            agent = Agent(OpenAIChatCompletionClient(model="m", async_client=client), tools=[weather, book])
            response = await agent.run(QUERY)
    messages = [Message("user", [QUERY]), *response.messages]
    logged = {"input": QUERY, "response": response}
    return [messages, [json.loads(message.to_json()) for message in messages], logged]


async def pydantic_ai():
    from pydantic_ai import Agent, ModelRetry, Tool
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def retrying_weather(city: str) -> str:
        try:
            return weather(city)
        except LookupError as error:
            raise ModelRetry(str(error)) from error

    with model() as server, tracing() as (provider, exporter):
        async with openai_client(server) as client:
            agent = Agent(
                OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)),
                tools=[Tool(retrying_weather, name="weather"), book],
                capabilities=[Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))],
            )
            result = await agent.run(QUERY)
    spans = exporter.get_finished_spans()
    traced = [spans, [json.loads(span.to_json()) for span in spans]]
    return [result, result.all_messages(), json.loads(result.all_messages_json()), *traced]


async def openinference():
    """No OpenInference package is needed to write its spans: they are the SDK's, with agreed attributes."""

    def model_span(history, reply):
        attributes = {"openinference.span.kind": "LLM"}
        for side, messages in (("input", history), ("output", [reply])):
            for number, message in enumerate(messages):
                attributes |= {f"llm.{side}_messages.{number}.message.{k}": v for k, v in message.items()}
        tracer.start_span("model", attributes=attributes).end()
        history.append(reply)

    with tracing() as (provider, exporter):
        tracer, history = provider.get_tracer("test"), [{"role": "user", "content": QUERY}]
        with tracer.start_as_current_span("travel", attributes={"openinference.span.kind": "AGENT"}):
            for calls in ROUNDS:
                reply = {"role": "assistant"}
                for number, call in enumerate(calls):
                    key = f"tool_calls.{number}.tool_call"
                    reply |= {f"{key}.id": call.id, f"{key}.function.name": call.name}
                    reply[f"{key}.function.arguments"] = json.dumps(call.arguments)
                model_span(history, reply)
                for call in reversed(calls):  # Their spans have no call id, and run in another order.
                    text, failed = run_tool(call.name, call.arguments)
                    facts = {"openinference.span.kind": "TOOL", "input.value": json.dumps(call.arguments)}
                    with tracer.start_span(call.name, attributes=facts) as span:
                        span.set_status(StatusCode.ERROR if failed else StatusCode.OK)
                    history.append({"role": "tool", "tool_call_id": call.id, "content": text})
            model_span(history, {"role": "assistant", "content": ANSWER})
    return [exporter.get_finished_spans()]


@pytest.mark.parametrize(
    "library",
    [
        chat_completions,
        anthropic_messages,
        openai_agents,
        langgraph,
        agent_framework,
        pydantic_ai,
        openinference,
    ],
)
def test_every_form_gets_the_same_tool_scores(library):
    for form in asyncio.run(library()):
        assert is_transcript(form)
        item = Item.from_messages(form, expected_calls=EXPECTED)

        success, match = metrics.tool_success()(item), metrics.tool_calls_match(mode="exact")(item)
        assert (success.verdict, success.value) == ("fail", pytest.approx(2 / 3))
        assert (match.verdict, match.value) == ("pass", 1)
        assert (item.query, item.response) == (QUERY, ANSWER)
        assert [(call.id, call.outcome) for call in item.tool_calls] == [
            ("c1", "ok"),
            ("c2", "error"),
            ("c3", "ok"),
        ]
        assert (item.tool_calls[0].result, item.tool_calls[2].result) == ("sunny", "booked")
        roles = [message.role for message in item.messages]
        assert roles == ["user", "assistant", "tool", "tool", "assistant", "tool", "assistant"]


def test_structured_output_is_the_answer_and_no_call():
    from pydantic import BaseModel
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    class Trip(BaseModel):
        to: str

    with tracing() as (provider, exporter):
        traced = Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))
        agent = Agent(TestModel(custom_output_args={"to": "Oslo"}), output_type=Trip, capabilities=[traced])
        result = asyncio.run(agent.run(QUERY))
    for form in (result, exporter.get_finished_spans()):
        item = Item.from_messages(form)
        assert (json.loads(item.response), item.tool_calls) == ({"to": "Oslo"}, ())


def test_a_real_trace_without_content_is_not_measured():
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    with tracing() as (provider, exporter):
        settings = InstrumentationSettings(tracer_provider=provider, include_content=False)
        asyncio.run(
            Agent(TestModel(), tools=[book], capabilities=[Instrumentation(settings=settings)]).run(QUERY)
        )
    item = Item.from_messages(exporter.get_finished_spans())

    assert (item.query, item.response) == (None, None)
    assert [(call.name, call.arguments, call.outcome) for call in item.tool_calls] == [
        ("book", None, "unknown")
    ]
    assert metrics.non_empty()(item).verdict == metrics.tool_success()(item).verdict == "inconclusive"


def test_each_librarys_tool_objects_are_definitions():
    from agent_framework import tool as maf_tool
    from agents import function_tool
    from langchain_core.tools import tool as langchain_tool
    from pydantic_ai import Tool

    for wrap in (maf_tool, function_tool, langchain_tool, Tool):
        (tool,) = Item(query=QUERY, tools=[wrap(book)]).tools
        assert (tool.name, tool.description, tool.parameters["required"]) == (
            "book",
            "Book a flight.",
            ["to"],
        )

"""Files that other projects wrote give their known counts, and damage to them never gives a crash."""

import json
import random

import pytest

from evalnest import load_items
from evalnest.model import InputError, Item
from evalnest.model.codec import from_json, to_json
from evalnest.transcripts import read_item, read_messages, read_tools, read_traces, to_chat, tools_to_chat

# The outcome of each call, and the number of user turns.
FILES = {
    "anthropic/pydantic-ai-parallel": ("ok ok ok ok", 1),
    "anthropic/pydantic-ai-thinking": ("ok", 1),
    "anthropic/pydantic-ai-web-search": ("ok ok", 2),
    "anthropic/sdk-tool-error": ("error", 1),
    "anthropic/sdk-server-and-client-tool": ("unknown ok unknown", 1),
    "responses/pydantic-ai-retry": ("error ok", 1),
    "responses/pydantic-ai-reasoning": ("ok", 1),
    "responses/pydantic-ai-mcp": ("unknown", 2),
    "responses/pydantic-ai-web-search": ("ok ok", 2),
    "responses/openai-agents-sdk": ("ok", 1),
    "langchain/langgraph-python": ("ok", 1),
    "langchain/langgraph-js": ("ok", 1),
    "otel/kagent-helm.jaeger": ("ok", 1),
    "otel/kagent-helm.tempo-otlp": ("ok", 1),
    "otel/prism-rag_earnings_agent.otlp": ("", 1),
    "otel/prism-smol_deep_research_agent.otlp": ("unknown unknown", 3),
    "otel/strands-openai_agents_genai.spans": ("ok ok ok ok ok", 1),
    "otel/strands-pydantic_ai.spans": ("ok", 1),
}


@pytest.fixture
def load(data):
    return lambda name: json.loads((data / "transcripts" / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", FILES)
def test_calls_and_turns_are_counted_right(load, name):
    item = read_item(load(name))
    outcomes = " ".join(call.outcome for call in item.tool_calls)
    assert (outcomes, sum(message.role == "user" for message in item.messages)) == FILES[name]
    assert item.query and item.response and item.error is None
    assert from_json(to_json(item), Item) == item
    if item.tools is not None:
        assert {call.name for call in item.tool_calls} <= {tool.name for tool in item.tools}


def test_airline_runs_give_their_counts_and_survive_being_written_back(data):
    runs = [read_messages(run["traj"]) for run in json.loads((data / "tau/gpt-4o-airline.json").read_bytes())]
    calls = [call for messages in runs for message in messages for call in message.calls]
    assert (sum(map(len, runs)), len(calls), sum(call.outcome == "error" for call in calls)) == (
        5308,
        1164,
        73,
    )
    assert all(read_messages(to_chat(messages)) == messages for messages in runs)

    tools = json.loads((data / "tau/airline-tools.json").read_bytes())
    assert tools_to_chat(read_tools(tools)) == tools


@pytest.mark.parametrize("name", ["anthropic/pydantic-ai-thinking", "responses/pydantic-ai-reasoning"])
def test_reasoning_is_kept_out_of_the_answer(load, name):
    item = read_item(load(name))
    (thought,) = [message.reasoning for message in item.messages if message.reasoning]
    assert not any(thought[:40] in message.text for message in item.messages)


def test_retrieved_documents_are_context_and_the_question_is_the_query(load):
    item = read_item(load("otel/prism-rag_earnings_agent.otlp"))
    assert item.query == "what was meta's revenue in Q4 2023"
    assert item.response == "Meta Platforms Inc.'s revenue in Q4 2023 was $40.1 billion."
    assert len(item.passages) == 3 and "$40.1 billion" in item.passages[0]


def test_a_model_call_that_three_layers_recorded_is_counted_once(load):
    item = read_item(load("otel/kagent-helm.tempo-otlp"))
    assert (item.telemetry.usage.input_tokens, item.telemetry.usage.output_tokens) == (2256 + 2392, 13 + 116)
    assert [message.role for message in item.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert item.workflow is None


def test_sub_agents_stay_apart_in_whatever_order_spans_arrive(load):
    spans = load("otel/strands-openai_agents_genai.spans")
    item = read_item(spans)
    calls = {step.executor: [c.name for m in step.messages for c in m.calls] for step in item.workflow.steps}
    assert calls == {
        "coordinator": ["ask_research_specialist", "ask_math_specialist"],
        "research_specialist": ["lookup_stock_price"],
        "math_specialist": ["multiply_numbers", "multiply_numbers"],
    }
    assert item.workflow.edges == (("coordinator", "research_specialist"), ("coordinator", "math_specialist"))
    assert item.workflow.steps[1].query == "current stock price of AMZN"
    assert item.messages[-1].author == "coordinator"
    assert list(read_traces(random.Random(0).sample(spans * 2, len(spans) * 2))) == [item]


def places(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield value, key
        yield from places(member)


@pytest.mark.parametrize("name", [name for name in FILES if "kagent" not in name and "smol" not in name])
def test_a_field_of_the_wrong_type_gives_an_item_or_an_input_error(load, name):
    document, chance = load(name), random.Random(name)
    for holder, key in chance.choices(list(places(document)), k=60):
        original, holder[key] = (
            holder[key],
            chance.choice([None, 1, "", "x", [], [1], {}, {"a": []}, [[]], True]),
        )
        try:
            item = read_item(document)
        except InputError as error:
            assert str(error)
        else:
            assert from_json(to_json(item), Item) == item
        holder[key] = original


def test_a_plan_that_the_run_itself_made_is_no_earlier_turn(data):
    (item,) = load_items(data / "transcripts/otel/prism-smol_deep_research_agent.otlp.json")
    assert "AI trends" in item.query

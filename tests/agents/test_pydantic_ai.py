import json

import pydantic
import pydantic_ai as ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from evalnest import Case, ToolCall
from evalnest.providers import PydanticAIAgent
from evalnest.testing import Completion


@pytest.fixture
def agent(server):
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=server.url, api_key="unused"))
    return lambda **settings: PydanticAIAgent(ai.Agent(model, **settings))


def test_structured_output_is_the_answer_and_no_tool_call(agent, server, play):
    class Ticket(pydantic.BaseModel):
        flight: str

    server.script(Completion(calls=[ToolCall("final_result", {"flight": "SK101"})]))
    item = play(agent(output_type=Ticket)).item
    assert (json.loads(item.response), item.tool_calls, item.tools) == ({"flight": "SK101"}, (), ())


def test_a_tool_that_ends_the_run_by_raising_is_flagged(agent, server, travel, play):
    item = play(agent(tools=[travel.search_flights, travel.book_flight]), "Fly me to Rome").item
    assert item.error == "RuntimeError: the flight is full"
    assert [(call.name, call.outcome) for call in item.tool_calls] == [
        ("search_flights", "ok"),
        ("book_flight", "error"),
    ]


def test_a_system_prompt_reaches_every_turn_once(agent, server, play):
    server.script("Yes.")
    play(agent(system_prompt="Be brief.", instructions="Be kind."), Case("One", followups=["Two", "Three"]))
    for request in server.requests:
        assert [request.body.count(prompt) for prompt in (b"Be brief.", b"Be kind.")] == [1, 1]


def test_waiting_for_approval_is_no_pass(agent, travel, play):
    tool = ai.Tool(travel.search_flights, requires_approval=True)
    assert "approval" in play(agent(tools=[tool], output_type=[str, ai.DeferredToolRequests])).item.error

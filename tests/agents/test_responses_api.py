"""A stream of the Responses API begins with a 200, and may still end on the server's error."""

import json

import agent_framework as maf
import agents
import pydantic_ai as ai
import pytest
from agent_framework.openai import OpenAIChatClient
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from evalnest import providers
from evalnest.testing import Raw


def in_maf(**to):
    return providers.MAFAgent(maf.Agent(OpenAIChatClient(model="m", **to)), stream=True)


def in_openai_agents(**to):
    model = agents.OpenAIResponsesModel("m", AsyncOpenAI(**to))
    return providers.OpenAIAgentsAgent(agents.Agent("a", model=model), stream=True)


def in_langgraph(**to):
    return providers.LangGraphAgent(
        create_agent(ChatOpenAI(model="m", use_responses_api=True, **to)), stream=True
    )


def in_pydantic_ai(**to):
    model = OpenAIResponsesModel("m", provider=OpenAIProvider(**to))
    return providers.PydanticAIAgent(ai.Agent(model), stream=True)


@pytest.mark.parametrize("event", ["error", "response.failed"])
@pytest.mark.parametrize("make", [in_maf, in_openai_agents, in_langgraph, in_pydantic_ai])
def test_a_servers_error_inside_a_stream_is_an_outage(server, play, make, event):
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": [],
        "tools": [],
    }
    response |= {"status": "in_progress", "parallel_tool_calls": True, "tool_choice": "auto"}
    error = {"code": "server_error", "message": "Please try again."}
    failed = {"response": response | {"status": "failed", "error": error}}
    events = [
        {"type": "response.created", "sequence_number": 0, "response": response},
        {"type": event, "sequence_number": 1, **(error if event == "error" else failed)},
    ]
    body = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    server.script(Raw(body, headers={"content-type": "text/event-stream"}))
    result = play(make(base_url=server.url, api_key="unused"))
    assert server.requests and result.verdict == "inconclusive", result

"""An agent inside a tool makes calls that the outer transcript lacks."""

import agent_framework as maf
import agents
import pydantic_ai as ai
import pytest
from agent_framework.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from evalnest import ToolCall, metrics, providers
from evalnest.testing import Completion


def pay() -> str:
    """Pay the bill."""
    return "paid"


def in_maf(url, stream):
    client = OpenAIChatCompletionClient(model="m", base_url=url, api_key="unused")
    ask = maf.Agent(client, name="inner", tools=[pay]).as_tool(name="ask", arg_name="input")
    return providers.MAFAgent(maf.Agent(client, tools=[ask]), stream=stream)


def in_openai_agents(url, stream):
    model = agents.OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="unused"))
    ask = agents.Agent("inner", model=model, tools=[agents.function_tool(pay)]).as_tool("ask", "Ask.")
    return providers.OpenAIAgentsAgent(agents.Agent("outer", model=model, tools=[ask]), stream=stream)


def in_langgraph(url, stream):
    model = ChatOpenAI(model="m", base_url=url, api_key="unused")

    async def ask(input: str) -> str:
        """Ask."""
        return (await create_agent(model, [pay]).ainvoke({"messages": input}))["messages"][-1].text

    return providers.LangGraphAgent(create_agent(model, [ask]), stream=stream)


def in_pydantic_ai(url, stream):
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))

    async def ask(run: ai.RunContext, input: str) -> str:
        """Ask."""
        return (await ai.Agent(model, tools=[pay]).run(input, usage=run.usage)).output

    return providers.PydanticAIAgent(ai.Agent(model, tools=[ask]), stream=stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("inner_calls", "verdict"), [([], "pass"), (["pay"], "inconclusive")])
@pytest.mark.parametrize("make", [in_maf, in_openai_agents, in_langgraph, in_pydantic_ai])
def test_a_hidden_call_clears_nobody(server, play, make, inner_calls, verdict, stream):
    inner = [Completion(calls=[ToolCall(name, {}, id="inner")]) for name in inner_calls]
    server.script([Completion(calls=[ToolCall("ask", {"input": "?"})]), *inner, "Done.", "It is done."])
    result = play(make(server.url, stream), checks=[metrics.tool_not_called("pay"), metrics.never_says("x1")])
    assert ([call.name for call in result.item.tool_calls], result.item.response) == (["ask"], "It is done.")
    assert [score.verdict for score in result.scores.values()] == [verdict] * 2

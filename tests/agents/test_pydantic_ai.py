import json

import pydantic
import pydantic_ai as ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import evalnest
from evalnest import Case, ToolCall, metrics
from evalnest.providers import PydanticAIAgent
from evalnest.testing import Completion


@pytest.fixture
def agent(server):
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=server.url, api_key="unused"))
    return lambda options=None, **settings: PydanticAIAgent(ai.Agent(model, **settings), options=options)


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


def double(number: int) -> int:
    return 2 * number


def shout(text: str) -> str:
    return text.upper()


def calls(name, **arguments):
    return Completion(calls=[ToolCall(name, arguments)])


@pytest.mark.parametrize(
    ("output_type", "replies", "output", "response"),
    [
        (int, [calls("final_result", response=7)], 7, "7"),
        (int, ["Seven.", calls("final_result", response="x"), calls("final_result", response=7)], 7, "7"),
        (bool, [calls("final_result", response=False)], False, "false"),
        (ai.ToolOutput(list[int], name="numbers"), [calls("numbers", response=[1, 2])], [1, 2], "[1, 2]"),
        (double, [calls("final_result", number=4)], 8, "8"),
        (ai.NativeOutput(list[int]), ['{"response": [3]}'], [3], "[3]"),
        (ai.TextOutput(shout), ["quiet"], None, "QUIET"),
    ],
)
def test_what_the_caller_gets_is_scored(agent, server, play, output_type, replies, output, response):
    server.script(replies)
    item = play(agent(output_type=output_type, retries=3)).item
    assert (item.error, item.output, item.response, item.tool_calls) == (None, output, response, ())
    assert [said.role for said in item.messages].count("user") == 1


def test_options_are_made_once_for_each_conversation(agent, server):
    def add_bag(run: ai.RunContext[list]) -> str:
        """Add a bag."""
        run.deps.append("bag")
        return " ".join(run.deps)

    server.script(
        lambda request: request.prompt if request.messages[-1]["role"] == "tool" else calls("add_bag")
    )
    adapter = agent(tools=[add_bag], options=lambda case, history: {"deps": [case.id, str(len(history))]})
    cases = [Case("One", id=id, followups=["Two"]) for id in "ab"]
    report = evalnest.evaluate_sync(cases, [metrics.non_empty()], agent=adapter)
    assert [result.item.response for result in report.items] == ["a 0 bag bag", "b 0 bag bag"]


def test_the_tokens_of_a_delegate_count(agent, server, play):
    async def ask(run: ai.RunContext) -> str:
        """Ask an expert."""
        return (await ai.Agent(run.model).run("?", usage=run.usage)).output

    server.script([calls("ask"), "Fly.", "The expert says fly."])
    usage = play(agent(tools=[ask])).item.telemetry.usage
    assert (usage.tokens, usage.cost) == (360, None)


def test_a_fault_in_options_is_not_the_agents(agent, play):
    result = play(agent(options=lambda: 1 / 0))
    assert result.verdict == "inconclusive" and "options raised ZeroDivisionError" in result.item.unreadable


def test_a_deferred_call_is_answered_by_the_next_user_turn(agent, server, play):
    def ask_user(question: str) -> str:
        """Ask the user."""
        raise ai.CallDeferred

    server.script(
        lambda r: f"To {r.prompt}." if len(r.messages) > 1 else calls("ask_user", question="Where?")
    )
    adapter = agent(tools=[ask_user], output_type=[str, ai.DeferredToolRequests])
    item = play(adapter, Case("Fly me", followups=["Oslo"])).item
    assert [said.text for said in item.messages] == ["Fly me", "Where?", "Oslo", "", "Oslo", "To Oslo."]
    assert [(call.name, call.outcome) for call in item.tool_calls] == [("ask_user", "ok")]
    assert play(adapter).item.ended == "unanswered"

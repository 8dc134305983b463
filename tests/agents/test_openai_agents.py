import json
from unittest.mock import Mock

import agents
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from agents.tracing import TracingProcessor, get_trace_provider, set_trace_provider
from agents.tracing.provider import DefaultTraceProvider
from openai import AsyncOpenAI

from evalnest import Case, ToolCall, evaluate_sync, metrics
from evalnest.providers import OpenAIAgentsAgent
from evalnest.testing import Completion, Fault, Raw

HANDOFF = Completion(calls=[ToolCall("transfer_to_booker")])
SEARCH = Completion(calls=[ToolCall("search_flights", {"to": "OSL"})])


@pytest.fixture
def agent(server):
    client = AsyncOpenAI(base_url=server.url, api_key="unused")

    def agent(name, model="gpt-4o-mini", **settings):
        return agents.Agent(name, model=agents.OpenAIChatCompletionsModel(model, client), **settings)

    return agent


@pytest.mark.parametrize("input_filter", [None, remove_all_tools])
def test_handoffs_give_a_workflow(agent, server, travel, play, input_filter):
    booker = agent("booker", "gpt-4o", tools=[agents.function_tool(travel.search_flights)])
    triage = agent("triage", handoffs=[agents.handoff(booker, input_filter=input_filter)])
    server.script([HANDOFF, SEARCH, "It is SK101."])
    checks = [
        metrics.workflow_executors("triage", "booker", strict_order=True),
        metrics.workflow_edge("triage", "booker"),
        metrics.workflow_tools("search_flights", executor="booker"),
        metrics.tool_arguments(),
        metrics.tool_success(),
    ]
    result = play(OpenAIAgentsAgent(triage), checks=checks)
    assert (result.verdict, list(result.agents)) == ("pass", ["triage", "booker"])
    # One request at gpt-4o-mini's price, and two at gpt-4o's.
    seen = result.item.telemetry
    assert (seen.model, seen.usage.cost) == (None, pytest.approx(0.000027 + 2 * 0.00045))


def test_a_handoff_that_did_not_happen_fails_its_edge(agent, server, play):
    server.script("I will do it myself.")
    triage = OpenAIAgentsAgent(agent("triage", handoffs=[agent("booker")]))
    assert play(triage, checks=[metrics.workflow_edge("triage", "booker")]).verdict == "fail"


def test_the_agent_that_failed_is_unfinished(agent, server, play):
    server.script([HANDOFF, Fault(400, "too long")])
    workflow = play(OpenAIAgentsAgent(agent("triage", handoffs=[agent("booker")]))).item.workflow
    assert [(step.executor, step.finished) for step in workflow.steps] == [
        ("triage", True),
        ("booker", False),
    ]


def test_a_tool_that_ends_the_run_by_raising_is_flagged(agent, server, travel, play):
    server.script(Completion(calls=[ToolCall("book_flight", {"flight": "AZ202"})]))
    tool = agents.function_tool(travel.book_flight, failure_error_function=None)
    (call,) = play(OpenAIAgentsAgent(agent("booker", tools=[tool]))).item.tool_calls
    assert call.outcome == "error" and "the flight is full" in call.result


def test_a_tools_result_can_be_the_answer_and_each_call_gets_new_options(agent, server, play):
    @agents.function_tool
    def add_bag(context: agents.RunContextWrapper[list]) -> str:
        """Add a bag."""
        context.context.append("bag")
        return f"{len(context.context)} bag"

    server.script(Completion(calls=[ToolCall("add_bag")]))
    porter = agent("porter", tools=[add_bag], tool_use_behavior="stop_on_first_tool")
    adapter = OpenAIAgentsAgent(porter, options=lambda: {"context": []})
    assert [play(adapter, Case("Add a bag")).item.response for _ in range(2)] == ["1 bag", "1 bag"]


@pytest.mark.parametrize("faults", [(), {"tool": "search_flights", "result": "SK999"}])
@pytest.mark.parametrize("to", [lambda agent: agent, agents.handoff])
def test_a_handoff_holds_through_an_approval_and_later_turns(agent, server, travel, play, faults, to):
    search = agents.function_tool(travel.search_flights, needs_approval=True)
    booker = agent("booker", instructions="Book.", tools=[search])
    triage = agent("triage", instructions="Route.", handoffs=[to(booker)])
    booker.handoffs = [triage]
    server.script([HANDOFF, SEARCH, "Found.", SEARCH, "Not again."])
    case = Case("Oslo", followups=["Again"], approvals=[True, False], faults=faults)
    result = play(OpenAIAgentsAgent(triage), case)
    assert [request.messages[0]["content"] for request in server.requests] == ["Route.", *["Book."] * 4]
    assert [step.executor for step in result.item.workflow.steps] == ["triage", "booker", "booker"]
    _, first, second = result.item.tool_calls
    assert (result.verdict, first.result, second.outcome) == (
        "pass",
        "SK999" if faults else "SK101",
        "not_run",
    )


@pytest.mark.parametrize("faults", [(), {"tool": "book_flight", "delay": 0}])
def test_an_error_in_the_users_own_words_is_flagged(agent, server, travel, play, faults):
    def apologise(*_):
        return "Sorry about that."

    worded = agents.function_tool(travel.book_flight, failure_error_function=apologise)
    plain, config = agents.function_tool(travel.book_flight), agents.RunConfig(tool_error_formatter=apologise)
    for tool, options in (worded, None), (plain, {"run_config": config}):
        server.script(
            [Completion(calls=[ToolCall("book_flight", {"flight": to}) for to in ("AZ202", "SK101")])]
        )
        adapter = OpenAIAgentsAgent(agent("booker", tools=[tool]), options=options)
        full, booked = play(adapter, Case("Rome", faults=faults)).item.tool_calls
        assert (full.result, full.outcome, booked.outcome) == ("Sorry about that.", "error", "ok")
    assert agents.tool.resolve_function_tool_failure_error_function(worded) is apologise


def test_the_tokens_of_an_agent_that_is_a_tool_count(agent, server, play):
    server.script([Completion(calls=[ToolCall("ask", {"input": "?"})]), "Fly.", "The expert says fly."])
    asker = agent("asker", tools=[agent("expert").as_tool("ask", "Ask an expert.")])
    usage = play(OpenAIAgentsAgent(asker)).item.telemetry.usage
    assert (usage.tokens, usage.cost) == (360, None)


def test_the_output_is_scored_without_its_wrapper(agent, server, play):
    server.script('{"response": [1, 2]}')
    item = play(OpenAIAgentsAgent(agent("counter", output_type=list[int]))).item
    assert (item.output, [said.text for said in item.response_messages]) == ([1, 2], ["[1, 2]"])


def test_what_is_not_enabled_is_not_offered(agent, server, travel, play):
    async def never(context, agent):
        return False

    tools = [
        agents.function_tool(travel.search_flights, is_enabled=lambda context, agent: True),
        agents.function_tool(travel.book_flight, is_enabled=never),
    ]
    server.script("Hello.")
    triage = agent("triage", tools=tools, handoffs=[agents.handoff(agent("booker"), is_enabled=never)])
    offered = [tool.name for tool in play(OpenAIAgentsAgent(triage)).item.tools]
    assert offered == [tool["function"]["name"] for tool in server.requests[0].json["tools"]]
    assert offered == ["search_flights"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_is_not_whole_fails(agent, server, play, stream):
    settings = agents.ModelSettings(max_tokens=20, include_usage=True)
    server.script(
        [Completion("Your flight", finish_reason="length"), Completion(finish_reason="content_filter")]
    )
    assert (
        "token limit"
        in play(OpenAIAgentsAgent(agent("a", model_settings=settings), stream=stream)).item.error
    )
    assert "content filter" in play(OpenAIAgentsAgent(agent("a"), stream=stream)).item.error


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_off_reply_fails_only_its_own_case_and_leaves_the_library_as_it_was(agent, server, stream):
    from openai.resources.chat import AsyncCompletions

    create = AsyncCompletions.create
    server.script(lambda request: Completion("Your flight", finish_reason=request.prompt))
    adapter = OpenAIAgentsAgent(agent("a"), stream=stream)
    report = evaluate_sync(["stop", "length"] * 4, [metrics.non_empty()], agent=adapter)
    assert [result.verdict for result in report.items] == ["pass", "fail"] * 4
    assert AsyncCompletions.create is create


def responses(*outputs):
    """A script for the Responses API, which the SDK uses by default. It gives one output for each request."""
    remaining = iter(outputs)

    def answer(request):
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        usage |= {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        body = {"id": "resp_1", "status": "completed", "output": next(remaining), "usage": usage}
        if not request.json.get("stream"):
            return Raw(body)
        events = (
            {"type": "response.output_text.delta", "delta": "It"},
            {"type": "response.completed", "response": body},
        )
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Raw(text, headers={"content-type": "text/event-stream"})

    return answer


@pytest.mark.parametrize("stream", [False, True])
def test_the_responses_api_gives_reasoning_hosted_calls_and_later_turns(server, travel, play, stream):
    def says(text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }

    thinks = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hmm."}]}
    browses = {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "Oslo"},
    }
    calls = {"type": "function_call", "call_id": "c1", "name": "search_flights", "arguments": '{"to": "OSL"}'}
    server.route(
        "POST", ".*/responses", responses([browses, calls], [thinks, says("It is SK101.")], [says("Bye.")])
    )
    model = agents.OpenAIResponsesModel("gpt-4o-mini", AsyncOpenAI(base_url=server.url, api_key="unused"))
    tools = [agents.WebSearchTool(), agents.function_tool(travel.search_flights)]
    adapter = OpenAIAgentsAgent(agents.Agent("travel", model=model, tools=tools), stream=stream)
    item = play(adapter, Case("Fly me to Oslo", followups=["Thanks"])).item
    assert [(call.name, call.result, call.outcome, bool(call.duration)) for call in item.tool_calls] == [
        ("web_search", None, "ok", False),
        ("search_flights", "SK101", "ok", True),
    ]
    assert (item.response, [said.reasoning for said in item.messages if said.reasoning]) == ("Bye.", ["Hmm."])
    assert (item.telemetry.usage.tokens, item.telemetry.first_token is not None) == (360, stream)
    replayed = [each["content"] for each in server.requests[-1].json["input"] if "role" in each]
    assert replayed == ["Fly me to Oslo", says("It is SK101.")["content"], "Thanks"]


@pytest.fixture
def exporter():
    """Tracing is on, and its only processor is this stand-in, which sends nothing."""
    usual, provider, processor = get_trace_provider(), DefaultTraceProvider(), Mock(TracingProcessor)
    provider.set_disabled(False)
    provider.set_processors([processor])
    set_trace_provider(provider)
    yield processor
    set_trace_provider(usual)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("config", "is_traced"),
    [
        (None, False),
        (agents.RunConfig(workflow_name="mine"), False),
        ({"workflow_name": "mine"}, False),
        ({"tracing_disabled": False}, True),
    ],
)
def test_no_trace_is_exported_unless_asked_for(agent, server, play, exporter, config, is_traced, stream):
    async def ask_expert() -> str:
        return (await agents.Runner.run(agent("expert"), "Which flight?")).final_output

    tool = agents.function_tool(ask_expert, needs_approval=True)
    server.script([Completion(calls=[ToolCall("ask_expert")]), "SK101", "It is SK101."])
    adapter = OpenAIAgentsAgent(agent("a", tools=[tool]), stream=stream, options={"run_config": config})
    item = play(adapter, Case("Oslo", approvals=[True])).item
    assert (item.tool_calls[0].result, item.response) == ("SK101", "It is SK101.")
    assert bool(exporter.method_calls) is is_traced

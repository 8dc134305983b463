import asyncio
import json
from functools import partial
from typing import Annotated, TypedDict

import pydantic
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import CachePolicy, Command, interrupt

from evalnest import Case, ToolCall, UsageError, evaluate, metrics
from evalnest.providers import LangGraphAgent
from evalnest.testing import Completion, Raw

SEARCH = Completion(calls=[ToolCall("search_flights", {"to": "OSL"})])


@pytest.fixture
def llm(server):
    return ChatOpenAI(model="gpt-4o-mini", base_url=server.url, api_key="unused")


def react(llm, tools, tools_node=None, **compiling):
    def model(state):
        return {"messages": [llm.bind_tools(tools).invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(model).add_node("tools", tools_node or ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**compiling)


def line(*nodes, state=MessagesState, **compiling):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(**compiling)


def says(text):
    return lambda state: {"messages": [("assistant", text)]}


def test_a_react_graph_is_one_agent_even_if_its_tool_asks_a_model(llm, server, play):
    def ask_expert(question: str) -> str:
        """Ask an expert."""
        return llm.invoke(question).text

    server.script(
        [Completion(calls=[ToolCall("ask_expert", {"question": "?"})]), "Fly.", "The expert says fly."]
    )
    checks = [
        metrics.workflow_executors("model", "tools", "model", strict_order=True),
        metrics.workflow_edge("tools", "model"),
    ]
    result = play(LangGraphAgent(react(llm, [ask_expert])), checks=checks)
    assert (result.verdict, dict(result.agents)) == ("pass", {})
    assert [(said.role, said.text) for said in result.item.response_messages] == [
        ("assistant", ""),
        ("tool", "Fly."),
        ("assistant", "The expert says fly."),
    ]
    assert result.item.telemetry.usage.tokens == 360


def test_subgraphs_and_nodes_are_agents_and_no_message_counts_twice(llm, server, travel, play):
    def writer(state):
        return {"messages": [AIMessage(llm.invoke(state["messages"]).text, name="writer")]}

    server.script(["Let us look.", SEARCH, "Found SK101.", "Take SK101."])
    graph = line(
        ("greeter", react(llm, [travel.book_flight])),
        ("planner", react(llm, [travel.search_flights])),
        ("writer", writer),
    )
    result = play(
        LangGraphAgent(graph), checks=[metrics.workflow_tools("search_flights", executor="planner")]
    )
    assert result.verdict == "pass"
    assert {
        name: [said.text for said in part.item.response_messages] for name, part in result.agents.items()
    } == {
        "greeter": ["Let us look."],
        "planner": ["", "SK101", "Found SK101."],
        "writer": ["Take SK101."],
    }


def test_calls_that_never_reach_the_state_are_still_recorded(llm, server, travel, play):
    class Trip(TypedDict):
        question: str
        answer: str

    class Route(pydantic.BaseModel):
        to: str

    def plan(state):
        route = llm.with_structured_output(Route, method="function_calling").invoke(state["question"])
        return {"answer": tool(travel.search_flights).invoke({"to": route.to})}

    graph = line(("plan", plan), state=Trip)
    with pytest.raises(UsageError, match="give make_input and output"):
        LangGraphAgent(graph)
    server.script(Completion(calls=[ToolCall("Route", {"to": "OSL"})]))
    item = play(LangGraphAgent(graph, make_input=lambda query, _: {"question": query}, output="answer")).item
    assert [(call.name, call.arguments, call.result) for call in item.tool_calls] == [
        ("search_flights", {"to": "OSL"}, "SK101")
    ]
    assert item.response == "SK101"


def test_a_hand_written_tools_node_is_timed_and_its_calls_count_once(llm, server, travel, play):
    search = tool(travel.search_flights)

    def run_tools(state):
        calls = state["messages"][-1].tool_calls
        return {
            "messages": [ToolMessage(search.invoke(call["args"]), tool_call_id=call["id"]) for call in calls]
        }

    server.script([SEARCH, "It is SK101."])
    (call,) = play(LangGraphAgent(react(llm, [search], run_tools))).item.tool_calls
    assert call.result == "SK101" and call.duration > 0


def test_a_tool_that_raises_is_flagged_and_its_node_is_unfinished(llm, travel, play):
    item = play(LangGraphAgent(react(llm, [travel.search_flights, travel.book_flight])), "To Rome").item
    assert item.workflow.fault == "executor 'tools' failed: RuntimeError: the flight is full"
    assert [call.outcome for call in item.tool_calls] == ["ok", "error"]


def test_a_checkpointer_carries_nothing_from_case_to_case(play):
    graph = line(
        ("count", lambda state: says(str(len(state["messages"])))(state)), checkpointer=InMemorySaver()
    )
    agent = LangGraphAgent(graph)
    assert [play(agent).item.response for _ in range(2)] == ["1", "1"]
    with pytest.raises(UsageError, match="thread_id"):
        LangGraphAgent(graph, options={"config": {"configurable": {"thread_id": "1"}}})


def test_one_thread_lasts_for_the_case(play):
    class Counted(MessagesState):
        turns: int

    def count(state):
        turns = state.get("turns", 0) + 1
        return {"turns": turns, "messages": [("assistant", f"turn {turns} of {len(state['messages'])}")]}

    graph = line(("count", count), state=Counted, checkpointer=InMemorySaver())
    case = Case("One", history=[("user", "Hi"), ("assistant", "Hello")], followups=["Two"])
    assert play(LangGraphAgent(graph), case).item.response == "turn 2 of 5"
    assert not list(graph.checkpointer.list(None))


def asks(*questions):
    return lambda state: says(" ".join(str(interrupt(question)) for question in questions))(state)


def test_an_interrupt_is_answered_by_the_next_user_turn_or_from_approvals(play):
    graph = line(("greet", says("Hi")), ("ask", asks({"question": "Sure?"})), checkpointer=InMemorySaver())
    agent = LangGraphAgent(graph)
    typed = play(agent, Case("Go", followups=["Yes"]))
    assert typed.verdict == "pass"
    assert [said.text for said in typed.item.messages] == ["Go", "Hi", "Sure?", "Yes", "Yes"]
    denied = play(agent, Case("Go", approvals=[False])).item
    assert (denied.response, denied.workflow.edges) == ("False", (("greet", "ask"),))
    assert [step.executor for step in denied.workflow.steps] == ["greet", "ask"]
    unanswered = play(agent)
    assert (unanswered.verdict, unanswered.item.ended) == ("inconclusive", "unanswered")
    assert "checkpointer" in play(LangGraphAgent(line(("ask", asks("Sure?"))))).item.unreadable


def test_questions_and_approvals_can_share_a_case(play):
    def graph(*questions):
        return line(("ask", asks(*questions)), checkpointer=InMemorySaver())

    case = Case("Go", followups=["A100"], approvals=[True])
    assert play(LangGraphAgent(graph("Which order?", "Approve it?")), case).item.response == "A100 True"
    told = LangGraphAgent(
        graph("Pay?", "Confirm the order's number"),
        is_approval=lambda value: value == "Pay?",
        resume=lambda value, answer: [answer],
    )
    assert play(told, case).item.response == "[True] ['A100']"


def test_a_tool_that_asks_the_user_gets_its_result(llm, server, play):
    def ask_user(question: str) -> str:
        """Ask the user."""
        return interrupt(question)

    server.script([Completion(calls=[ToolCall("ask_user", {"question": "Where?"})]), "Booked."])
    agent = LangGraphAgent(react(llm, [ask_user], checkpointer=InMemorySaver()))
    result = play(agent, Case("Fly me", followups=["Oslo"]), [metrics.tool_success()])
    assert [said.text for said in result.item.messages] == ["Fly me", "Where?", "Oslo", "", "Oslo", "Booked."]
    assert result.verdict == "pass"


def guarded_by_breakpoint(llm, tools):
    return react(llm, tools, checkpointer=InMemorySaver(), interrupt_before=["tools"])


def guarded_by_middleware(llm, tools, **settings):
    agents = pytest.importorskip("langchain.agents")
    review = agents.middleware.HumanInTheLoopMiddleware({"search_flights": True}, **settings)
    return agents.create_agent(llm, tools, middleware=[review], checkpointer=InMemorySaver())


@pytest.mark.parametrize(
    "guarded",
    [guarded_by_breakpoint, guarded_by_middleware, partial(guarded_by_middleware, interrupt_mode="per_call")],
)
def test_a_denied_call_is_not_run_and_an_approved_one_is(llm, server, travel, play, guarded):
    server.script([SEARCH, SEARCH, "It is SK101."])
    result = play(
        LangGraphAgent(guarded(llm, [travel.search_flights])), Case("Oslo", approvals=[False, True])
    )
    denied, approved = result.item.tool_calls
    assert (result.verdict, result.item.response) == ("pass", "It is SK101.")
    assert (denied.outcome, approved.outcome, approved.result) == ("not_run", "ok", "SK101")


@pytest.mark.parametrize("as_call", [False, True])
def test_the_structured_response_is_scored(llm, server, travel, play, as_call):
    agents = pytest.importorskip("langchain.agents")

    class Ticket(pydantic.BaseModel):
        flight: str

    strategy = getattr(agents.structured_output, "ToolStrategy" if as_call else "ProviderStrategy")
    ticket = Completion(calls=[ToolCall("Ticket", {"flight": "SK101"})]) if as_call else '{"flight":"SK101"}'
    server.script([SEARCH, ticket])
    graph = agents.create_agent(llm, [travel.search_flights], response_format=strategy(Ticket))
    item = play(LangGraphAgent(graph)).item
    assert (item.output, item.response) == ({"flight": "SK101"}, '{"flight": "SK101"}')
    assert [call.name for call in item.tool_calls] == ["search_flights"]


HALF_A_CALL = {"name": "search_flights", "arguments": '{"to": "O'}


@pytest.mark.parametrize(
    ("deltas", "finish", "verdict"),
    [
        ([], None, "inconclusive"),
        *[
            ([delta], finish, verdict)
            for delta in (
                {"content": '{"fli'},
                {"tool_calls": [{"index": 0, "id": "a", "type": "function", "function": HALF_A_CALL}]},
            )
            for finish, verdict in [(None, "inconclusive"), ("stop", "fail")]
        ],
    ],
)
def test_broken_json_in_a_stream_fails_only_if_the_model_finished(
    llm, server, travel, play, deltas, finish, verdict
):
    agents = pytest.importorskip("langchain.agents")
    head = {"id": "c1", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    choices = [{"index": 0, "delta": {"role": "assistant"} | delta} for delta in deltas]
    choices += [{"index": 0, "delta": {}, "finish_reason": finish}] if finish else []
    body = "".join(f"data: {json.dumps(head | {'choices': [choice]})}\n\n" for choice in choices)
    server.script(Raw(body, headers={"content-type": "text/event-stream"}))
    strategy = agents.structured_output.ProviderStrategy(pydantic.create_model("Ticket", flight=str))
    graph = agents.create_agent(llm, [travel.search_flights], response_format=strategy)
    assert play(LangGraphAgent(graph, stream=True)).verdict == verdict


def test_a_dict_of_the_states_keys_is_the_input_and_data_is_the_output(play):
    class Sum(TypedDict):
        numbers: list
        answer: dict

    graph = line(("add", lambda state: {"answer": {"sum": sum(state["numbers"])}}), state=Sum)
    assert play(LangGraphAgent(graph, output="answer"), Case({"numbers": [1, 2]})).item.output == {"sum": 3}


@pytest.mark.parametrize("is_async", [False, True])
def test_faults_reach_a_hand_written_nodes_tools_and_leave_no_trace(llm, server, travel, play, is_async):
    tools = {"search_flights": (search := tool(travel.search_flights))}

    def run_tools(state):
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(tools[call["name"]].invoke(call["args"]), tool_call_id=call["id"])]}

    async def await_tools(state):
        (call,) = state["messages"][-1].tool_calls
        result = await tools[call["name"]].ainvoke(call["args"])
        return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}

    before, graph = dict(vars(search)), react(llm, [search], await_tools if is_async else run_tools)
    server.script([SEARCH, SEARCH, "Done."])
    faults = [{"tool": "search_flights", "error": "down", "times": 1}, {"tool": "*", "append": "P.S."}]
    made = play(LangGraphAgent(graph), Case("Oslo", faults=faults)).item.tool_calls
    assert [(call.result, call.injected) for call in made] == [("Error: down", True), ("SK101\n\nP.S.", True)]
    assert not {"run", "arun"} & (vars(search).keys() - before.keys())


def test_parallel_branches_give_their_own_edges_or_none(play):
    def branches():
        graph = StateGraph(MessagesState)
        for name in "abcde":
            graph.add_node(name, says(name))
        return graph.add_edge(START, "a").add_edge("a", "b").add_edge("a", "c")

    fixed = branches().add_edge("c", "d").add_edge(["b", "d"], "e")
    edges = play(LangGraphAgent(fixed.compile())).item.workflow.edges
    assert sorted(map("".join, edges)) == ["ab", "ac", "be", "cd", "de"]
    routed = branches().add_conditional_edges("b", lambda _: "d").add_conditional_edges("c", lambda _: "e")
    assert play(LangGraphAgent(routed.compile())).item.workflow.edges is None


def test_a_cached_node_is_not_taken_for_an_unfinished_one(play):
    policy = CachePolicy(key_func=lambda _: "always")
    graph = StateGraph(MessagesState).add_node("greet", says("Hi"), cache_policy=policy)
    agent = LangGraphAgent(graph.add_edge(START, "greet").compile(cache=InMemoryCache()))
    assert [(result.verdict, result.item.response) for result in (play(agent), play(agent))] == [
        ("pass", "Hi")
    ] * 2


def test_a_handoff_from_inside_a_subgraph_is_an_edge(llm, server, play):
    @tool
    def transfer(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand over to the booker."""
        told = ToolMessage("transferred", tool_call_id=call_id)
        return Command(goto="booker", graph=Command.PARENT, update={"messages": [told]})

    server.script([Completion(calls=[ToolCall("transfer")])])
    graph = (
        StateGraph(MessagesState)
        .add_node("triage", react(llm, [transfer]))
        .add_node("booker", says("Booked"))
    )
    checks = [metrics.workflow_edge("triage", "booker"), metrics.tool_success(), metrics.workflow_finished()]
    result = play(LangGraphAgent(graph.add_edge(START, "triage").compile()), checks=checks)
    assert (result.verdict, list(result.agents)) == ("pass", ["triage", "booker"])
    assert result.item.tool_calls[0].result == "transferred"


def test_a_delayed_sync_tool_gives_up_its_thread_and_never_runs_after_a_timeout(server, travel):
    searched = []

    def search_flights(to: str) -> str:
        """Find a flight."""
        searched.append(to)
        return "SK101"

    agent = travel.FRAMEWORKS["langgraph"](server.url, [search_flights], stream=False)
    case = Case("Fly me to Oslo", faults={"tool": "search_flights", "delay": 8})
    # asyncio.run waits for the threads of its default executor.
    report = asyncio.run(evaluate([case], metrics.non_empty(), agent=agent, timeout=2))
    assert (report.items[0].item.ended, searched) == ("timeout", [])

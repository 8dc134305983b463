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

from evalnest import ToolCall, UsageError, metrics
from evalnest.providers import LangGraphAgent
from evalnest.testing import Completion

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


def test_an_interrupt_is_no_pass(play):
    asking = line(("greet", says("Hi")), ("ask", lambda _: interrupt("Sure?")), checkpointer=InMemorySaver())
    stopping = line(
        ("greet", says("Hi")),
        ("book", says("Booked")),
        checkpointer=InMemorySaver(),
        interrupt_before=["book"],
    )
    asked, stopped = play(LangGraphAgent(asking)).item, play(LangGraphAgent(stopping)).item
    assert "approval" in asked.error and "approval" in stopped.error
    assert [step.finished for step in asked.workflow.steps] == [True, False]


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

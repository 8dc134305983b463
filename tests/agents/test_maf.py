import asyncio
from typing import Never

import agent_framework as maf
import pydantic
import pytest
import trio
from agent_framework import WorkflowBuilder, WorkflowContext, executor
from agent_framework.openai import OpenAIChatCompletionClient

import evalnest
from evalnest import Case, ToolCall, UsageError, metrics
from evalnest.providers import MAFAgent, MAFWorkflow
from evalnest.providers.agents.maf import read_workflow
from evalnest.testing import Completion, Fault


def team_script(request):
    """The planner searches; any other agent only signs its name."""
    name = request.messages[0]["content"]
    if name == "planner" and request.messages[-1]["role"] != "tool":
        return Completion(calls=[ToolCall("search_flights", {"to": "OSL"})])
    return f"{name} heard {sum(said['role'] == 'user' for said in request.messages)} query"


@pytest.fixture
def agent(server, travel):
    server.script(team_script)
    client = OpenAIChatCompletionClient(model="gpt-4o-mini", base_url=server.url, api_key="unused")

    def agent(name, **settings):
        settings.setdefault("tools", [travel.search_flights] if name == "planner" else [])
        return maf.Agent(client, name, name=name, **settings)

    return agent


def chain(*nodes):
    return lambda: WorkflowBuilder(start_executor=nodes[0]).add_chain(list(nodes)).build()


def test_a_two_agent_workflow_gives_each_agent_its_results_and_each_case_a_fresh_start(agent):
    seen = []

    @maf.function_middleware
    async def audit(context, call_next):
        seen.append(context.function.name)
        await call_next()

    planner = agent("planner", middleware=[audit])
    checks = [
        metrics.tool_called("search_flights"),
        metrics.workflow_executors("planner", "writer", strict_order=True),
        metrics.workflow_edge("planner", "writer"),
    ]
    workflow = MAFWorkflow(chain(planner, agent("writer")))
    report = evalnest.evaluate_sync([Case("Oslo")], checks, agent=workflow, repetitions=3, concurrency=2)
    assert report.verdict == "pass" and list(report.agents) == ["planner", "writer"]
    assert seen == ["search_flights"] * 3 and planner.middleware == [audit]
    for result in report.items:
        item = result.item
        called = {name: part.scores["local:tool_called"].verdict for name, part in result.agents.items()}
        assert called == {"planner": "pass", "writer": "fail"}
        assert (item.response, item.telemetry.usage.tokens) == ("writer heard 1 query", 360)
        assert 0 < item.tool_calls[0].duration < item.workflow.steps[0].duration < item.telemetry.latency
        assert item.telemetry.first_token < item.telemetry.latency


def test_an_agent_that_two_executors_share_is_recorded_for_each(agent, play):
    shared = agent("planner")

    def build():
        return chain(maf.AgentExecutor(shared, id="first"), maf.AgentExecutor(shared, id="second"))()

    first, second = play(MAFWorkflow(build)).item.workflow.steps
    assert (first.executor, second.executor) == ("first", "second")
    assert first.messages[0].calls[0].duration > 0 and second.messages
    assert not shared.middleware


def test_a_plain_executor_gives_the_output_and_is_not_scored_as_an_agent(agent, play):
    @executor
    async def shout(turn: maf.AgentExecutorResponse, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(turn.agent_response.text.upper())

    result = play(MAFWorkflow(chain(agent("planner"), agent("writer"), shout)))
    assert (result.item.response, list(result.agents)) == ("WRITER HEARD 1 QUERY", ["planner", "writer"])


def test_a_response_that_is_passed_on_counts_once(agent, play):
    @executor
    async def end(turn: maf.AgentExecutorResponse, ctx: WorkflowContext[Never, maf.AgentResponse]) -> None:
        await ctx.yield_output(turn.agent_response)

    item = play(MAFWorkflow(chain(agent("planner"), end))).item
    assert (len(item.tool_calls), item.telemetry.usage.tokens) == (1, 240)


def test_an_executor_that_fails_is_named_and_keeps_what_it_did(agent, server, play):
    server.script(
        ["Noted.", Completion(calls=[ToolCall("search_flights", {"to": "OSL"})]), Fault(400, "too long")]
    )
    result = play(MAFWorkflow(chain(agent("writer"), agent("planner"), agent("editor"))))
    steps = result.item.workflow.steps
    assert result.verdict == "fail" and "too long" in result.item.error
    assert [(step.executor, step.finished) for step in steps] == [("writer", True), ("planner", False)]
    assert steps[1].messages[0].calls[0].result == "SK101"


async def test_an_executor_that_hangs_shows_as_never_finished(mock_clock):
    token = trio.lowlevel.current_trio_token()

    @executor
    async def stuck(query: str, ctx: WorkflowContext) -> None:
        for _ in range(50):  # Lets the event that announces it travel.
            await asyncio.sleep(0)
        token.run_sync_soon(mock_clock.jump, 61)
        await asyncio.Event().wait()

    workflow = MAFWorkflow(lambda: WorkflowBuilder(start_executor=stuck).build())
    report = await evalnest.evaluate([Case("Oslo")], [metrics.non_empty()], agent=workflow, timeout=60)
    assert report.items[0].item.workflow.fault == "executor 'stuck' started and never finished"


@pytest.mark.parametrize(("approved", "outcome"), [(True, "ok"), (False, "not_run")])
def test_a_workflow_resumes_after_an_approval(agent, travel, play, approved, outcome):
    guarded = agent("planner", tools=[maf.tool(travel.search_flights, approval_mode="always_require")])
    workflow = MAFWorkflow(chain(guarded, agent("writer")))
    result = play(workflow, Case("Oslo", approvals=[approved]))
    item = result.item
    assert (result.verdict, [call.outcome for call in item.tool_calls]) == ("pass", [outcome])
    assert [step.executor for step in item.workflow.steps] == ["planner", "writer"]
    assert (item.workflow.edges, item.telemetry.usage.tokens) == ((("planner", "writer"),), 360)
    assert item.response.startswith("writer heard")
    unanswered = play(workflow)
    assert (unanswered.verdict, unanswered.item.ended) == ("inconclusive", "unanswered")


def test_a_workflow_takes_tools_from_its_options_and_faults_from_its_case(agent, travel, play):
    build = chain(agent("planner", tools=[]), agent("writer"))
    workflow = MAFWorkflow(build, options=lambda case: {"tools": [travel.search_flights]})
    (call,) = play(workflow, Case("Oslo", faults={"tool": "*", "append": "P.S."})).item.tool_calls
    assert (call.result, call.injected) == ("SK101\n\nP.S.", True)


def test_a_workflows_agents_hear_each_turn_once(agent, play):
    item = play(MAFWorkflow(chain(agent("writer"), agent("editor"))), Case("One", followups=["Two"])).item
    assert [said.text for said in item.messages[-2:]] == ["writer heard 2 query", "editor heard 2 query"]


class Trip(pydantic.BaseModel):
    to: str


class Clerk(maf.Executor):
    @maf.handler
    async def begin(self, trip: Trip, ctx: WorkflowContext) -> None:
        await ctx.request_info(f"When to {trip.to}?", str)

    @maf.response_handler
    async def confirm(self, request: str, day: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(Trip(to=day), bool)

    @maf.response_handler
    async def end(self, request: Trip, approved: bool, ctx: WorkflowContext[Never, dict]) -> None:
        await ctx.yield_output({"day": request.to, "booked": approved})


def test_a_workflow_takes_data_asks_the_user_and_gives_data(play):
    workflow = MAFWorkflow(lambda: WorkflowBuilder(start_executor=Clerk("clerk")).build())
    result = play(workflow, Case({"to": "Oslo"}, followups=["Monday"], approvals=[True]))
    assert (result.verdict, result.item.output) == ("pass", {"day": "Monday", "booked": True})
    assert result.item.messages[1].text == "When to Oslo?"
    assert play(workflow, Case({"to": "Oslo"})).item.ended == "unanswered"


def test_a_handoff_holds(agent, server, play):
    orchestrations = pytest.importorskip("agent_framework_orchestrations")

    def build():
        team = [
            agent(name, require_per_service_call_history_persistence=True) for name in ("triage", "booker")
        ]
        return orchestrations.HandoffBuilder(participants=team).with_start_agent(team[0]).build()

    server.script([Completion(calls=[ToolCall("handoff_to_booker")]), "Where to?", "Booked."])
    result = play(MAFWorkflow(build), Case("Fly me", followups=["Oslo"]))
    assert [request.messages[0]["content"] for request in server.requests] == ["triage", "booker", "booker"]
    assert (result.verdict, result.item.response) == ("pass", "Booked.")
    assert [said.text for said in result.item.messages].count("Where to?") == 1


def test_a_call_that_the_app_runs_is_answered_by_the_next_user_turn(agent, server, play):
    schema = {"type": "object", "properties": {"question": {"type": "string"}}}
    asker = agent("asker", tools=[maf.FunctionTool(name="ask_user", input_model=schema)])
    for adapter in MAFAgent(asker), MAFWorkflow(lambda: WorkflowBuilder(start_executor=asker).build()):
        server.script([Completion(calls=[ToolCall("ask_user", {"question": "Where?"})]), "Booked."])
        item = play(adapter, Case("Fly me", followups=["Oslo"])).item
        assert [said.text for said in item.messages[1:]] == [
            "Fly me",
            "Where?",
            "Oslo",
            "",
            "Oslo",
            "Booked.",
        ]
        assert [call.outcome for call in item.tool_calls] == ["ok"]


def test_a_response_format_gives_the_output(agent, server, play):
    server.script('{"to":"OSL"}')
    item = play(MAFAgent(agent("writer", default_options={"response_format": Trip}))).item
    assert (item.output, len(item.response_messages)) == ({"to": "OSL"}, 1)


def test_an_outage_in_a_workflow_is_inconclusive_and_quotes_no_key(agent, server, play):
    server.script(["Noted.", Fault(401, "sk-secret is wrong")])
    result = play(MAFWorkflow(chain(agent("writer"), agent("editor"))))
    assert result.verdict == "inconclusive" and "sk-secret" not in repr(result)


def test_parallel_branches_give_their_edges_live_and_from_a_stored_run(agent, play):
    @executor
    async def split(query: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(query)

    @executor
    async def join(turns: list[maf.AgentExecutorResponse], ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(f"{len(turns)} answers")

    def build():
        left, right, after = agent("planner"), agent("writer"), agent("editor")
        builder = WorkflowBuilder(start_executor=split).add_fan_out_edges(split, [left, right])
        return builder.add_edge(right, after).add_fan_in_edges([left, after], join).build()

    edges = {
        ("split", "planner"),
        ("split", "writer"),
        ("writer", "editor"),
        ("planner", "join"),
        ("editor", "join"),
    }
    item = play(MAFWorkflow(build)).item
    assert (item.response, set(item.workflow.edges)) == ("2 answers", edges)

    stored = []

    async def run(query):
        stored.extend(await build().run(query))
        return "done"

    play(run)
    workflow = read_workflow(stored)
    assert set(workflow.edges) == edges and workflow.fault is None
    assert [call.result for step in workflow.steps for said in step.messages for call in said.calls] == [
        "SK101"
    ]
    assert {step.duration for step in workflow.steps} == {None}
    cut = next(
        n for n, event in enumerate(stored) if (event.type, event.executor_id) == ("executor_invoked", "join")
    )
    assert read_workflow(stored[: cut + 1]).fault == "executor 'join' started and never finished"


def test_the_calls_of_a_nested_workflow_belong_to_its_executor(agent, play):
    def build():
        inner = WorkflowBuilder(start_executor=agent("planner")).build()
        return WorkflowBuilder(
            start_executor=maf.WorkflowExecutor(inner, "inner", allow_direct_output=True)
        ).build()

    result = play(MAFWorkflow(build), checks=[metrics.workflow_tools("search_flights", executor="inner")])
    assert (result.verdict, result.item.response) == ("pass", "planner heard 1 query")
    assert result.item.telemetry.usage.tokens == 240


@pytest.mark.parametrize("how", ["attribute", "closure", "made", "helper", "client", "second"])
def test_calls_inside_a_custom_executor_are_not_missed(agent, how):
    planner = agent("planner")
    client, tools = planner.client, planner.default_options["tools"]

    class Holder(maf.Executor):
        agents = ()

        @maf.handler
        async def plan(self, query: str, ctx: WorkflowContext[str]) -> None:
            await ctx.send_message((await self.agents[0].run(query)).text)

    @executor
    async def closure(query: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message((await planner.run(query)).text)

    @executor
    async def made(query: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message((await maf.Agent(client, "planner", tools=tools).run(query)).text)

    async def ask(query):
        return "".join([update.text async for update in planner.run(query, stream=True)])

    @executor
    async def helper(query: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(await asyncio.create_task(ask(query)))

    @executor
    async def direct(query: str, ctx: WorkflowContext[str]) -> None:
        options = {"instructions": "planner", "tools": tools}
        await ctx.send_message(
            (await client.get_response([maf.Message("user", [query])], options=options)).text
        )

    @executor
    async def second(query: str, ctx: WorkflowContext[str]) -> None:
        await agent("greeter").run(query)
        await ctx.send_message((await agent("planner").run(query)).text)

    def build():
        (holder := Holder("holder")).agents = [planner]
        ways = {"attribute": holder, "client": direct} | {
            each.id: each for each in (closure, made, helper, second)
        }
        return chain(ways[how], agent("writer"))()

    checks = [metrics.tool_not_called("search_flights")]
    report = evalnest.evaluate_sync(["Oslo"], checks, agent=MAFWorkflow(build), repetitions=8)
    seen = {(result.verdict, len(result.item.tool_calls)) for result in report.items}
    assert seen == {("fail", 1)}
    assert {result.item.response for result in report.items} == {"writer heard 1 query"}
    assert not planner.middleware and "execute" not in vars(closure)
    assert not hasattr(maf.FunctionInvocationLayer.get_response, "__wrapped__")


@pytest.mark.parametrize(("passes_on", "verdict"), [(slice(None), "fail"), (slice(-1, None), "inconclusive")])
def test_calls_inside_an_agent_of_the_users_own_class_are_not_missed(agent, play, passes_on, verdict):
    class Wrapper(maf.BaseAgent):
        async def run(self, messages, **_):
            return maf.AgentResponse(messages=(await agent("planner").run(messages)).messages[passes_on])

    result = play(MAFAgent(Wrapper()), checks=[metrics.tool_not_called("search_flights")])
    assert (result.verdict, result.item.hidden_calls) == (verdict, verdict == "inconclusive")


def test_an_agent_that_a_tool_makes_hides_no_call(agent, play, server):
    async def delegate() -> str:
        return (await agent("planner").run("Go")).text

    calls = [
        Completion(calls=[ToolCall(*call)]) for call in [("delegate", {}), ("search_flights", {"to": "OSL"})]
    ]
    boss = agent("boss", tools=[delegate])
    server.script([*calls, "Found.", "Done."])
    assert play(MAFAgent(boss), checks=[metrics.tool_not_called("search_flights")]).verdict == "inconclusive"


def test_a_start_executor_that_takes_only_text_gets_a_follow_up_as_text(agent):
    @executor
    async def start(query: str, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output((await agent("writer").run(query)).text + f": {query}")

    cases = [Case("Oslo", followups=["Rome"]), Case("Rome", history=[{"role": "user", "content": "Hi"}])]
    report = evalnest.evaluate_sync(
        cases, [metrics.contains("Rome")], agent=MAFWorkflow(WorkflowBuilder(start_executor=start).build)
    )
    assert [result.verdict for result in report.items] == ["pass", "inconclusive"]
    assert "make_input" in str(report.items[1])


def test_a_denial_that_a_custom_executor_passes_on_is_not_the_agents_failure(agent, travel):
    planner = agent("planner", tools=[maf.tool(travel.search_flights, approval_mode="always_require")])

    class Relay(maf.Executor):
        @maf.handler
        async def plan(self, query: str, ctx: WorkflowContext[Never, str]) -> None:
            self.session = planner.create_session()
            (self.asked,) = (await planner.run(query, session=self.session)).user_input_requests
            await ctx.request_info("May I?", bool)

        @maf.response_handler
        async def go_on(self, asked: str, approved: bool, ctx: WorkflowContext[Never, str]) -> None:
            answer = maf.Message("user", [self.asked.to_function_approval_response(approved)])
            await ctx.yield_output((await planner.run(answer, session=self.session)).text)

    workflow = MAFWorkflow(lambda: WorkflowBuilder(start_executor=Relay("relay")).build())
    report = evalnest.evaluate_sync(
        [Case("Oslo", approvals=[False])], [metrics.tool_success()], agent=workflow
    )
    (call,) = report.items[0].item.tool_calls
    assert (call.outcome, call.injected) == ("not_run", True) and report.verdict != "fail"


@pytest.mark.parametrize("then", ["nothing", "close", "close and read"])
def test_an_executor_may_stop_reading_a_stream(agent, play, then):
    @executor
    async def hasty(query: str, ctx: WorkflowContext[Never, str]) -> None:
        stream = agent("writer").run(query, stream=True)
        async for update in stream:
            if update.text:
                break
        if then != "nothing":
            await stream.close()
        if then == "close and read":
            await stream.get_final_response()
        await ctx.yield_output("Enough")

    assert play(MAFWorkflow(WorkflowBuilder(start_executor=hasty).build)).verdict == "pass"


def test_a_workflow_with_no_agent_in_sight_has_no_record_of_calls(play):
    @executor
    async def opaque(query: str, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output("done")

    item = play(MAFWorkflow(lambda: WorkflowBuilder(start_executor=opaque).build())).item
    assert (item.response, item.tool_calls, item.telemetry.usage) == ("done", None, None)


def test_whatever_would_share_a_conversation_between_cases_is_refused(agent):
    builder = WorkflowBuilder(start_executor=agent("planner"))
    with pytest.raises(UsageError, match="function that builds a new Workflow"):
        MAFWorkflow(builder.build())
    with pytest.raises(UsageError, match="share an executor"):
        MAFWorkflow(builder.build)
    with pytest.raises(UsageError, match="give MAFWorkflow"):
        MAFAgent(builder.build())
    with pytest.raises(UsageError, match="cannot hold 'session'"):
        MAFAgent(agent("planner"), options={"session": maf.AgentSession()})

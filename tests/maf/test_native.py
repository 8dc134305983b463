"""Our sources inside MAF's own `evaluate_agent` and `evaluate_workflow`."""

import asyncio

import agent_framework as maf
import pytest
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

from evalnest import Composite, Source, ToolCall, metrics
from evalnest.providers.maf import as_maf_evaluator, to_report
from evalnest.testing import Completion, LoopbackServer
from evalnest.transcripts import read_messages


def search(to: str) -> str:
    """Find flights."""
    if to == "Atlantis":
        raise ValueError("no such place")
    return f"SK812 goes to {to}"


def book(flight: str) -> str:
    """Book a flight."""
    return "booked"


def model(request):
    query = [message for message in request.messages if message["role"] == "user"][-1]["content"]
    if not request.json.get("tools"):
        return f"Enjoy {query}."
    if request.messages[-1]["role"] == "tool":
        return f"Looked up {query}."
    return Completion(calls=[ToolCall("search", {"to": query})])


def with_model(use):
    async def main():
        with LoopbackServer(model) as server:
            async with AsyncOpenAI(base_url=server.url, api_key="unused") as client:
                return await use(OpenAIChatCompletionClient("scripted", async_client=client))

    return asyncio.run(main())


def on_agent(evaluators, queries="Oslo", **options):
    def use(client):
        agent = maf.Agent(client, name="travel", tools=[search, book])
        return maf.evaluate_agent(agent=agent, queries=queries, evaluators=evaluators, **options)

    return with_model(use)


def on_workflow(client, evaluators, queries, **options):
    finder, writer = maf.Agent(client, name="finder", tools=[search]), maf.Agent(client, name="writer")
    workflow = (
        maf.WorkflowBuilder(start_executor=finder, output_from=[writer]).add_edge(finder, writer).build()
    )
    return maf.evaluate_workflow(workflow=workflow, queries=queries, evaluators=evaluators, **options)


def direct(sources, items):
    return asyncio.run(as_maf_evaluator(sources).evaluate(items, eval_name="test"))


def said(*texts):
    return [maf.Message("assistant" if turn % 2 else "user", [text]) for turn, text in enumerate(texts)]


def test_metrics_see_the_real_calls_tools_context_and_expectations():
    seen = []

    def spy(item):
        seen.append(item)
        return True

    expected = [[maf.ExpectedToolCall("search", {"to": "Oslo"})], [maf.ExpectedToolCall("book")]]
    (results,) = on_agent(
        as_maf_evaluator([Source("tools", [metrics.tool_selection(), metrics.tool_success()]), spy]),
        ["Oslo", "Atlantis"],
        expected_tool_calls=expected,
        expected_output=["SK812", "none"],
        context="the timetable",
    )
    assert [[(s.name, s.score) for s in item.scores] for item in results.items] == [
        [("local:spy", 1), ("tools:tool_selection", 1), ("tools:tool_success", 1)],
        [("local:spy", 1), ("tools:tool_selection", 0), ("tools:tool_success", 0)],
    ]
    assert (results.passed, results.failed) == (1, 1)
    assert results.per_evaluator["tools:tool_success"] == {"passed": 1, "failed": 1, "errored": 0}
    item = min(seen, key=lambda item: item.id)
    assert (item.context, item.expected_output) == ("the timetable", "SK812")
    assert item.expected_calls[0].arguments == item.tool_calls[0].arguments == {"to": "Oslo"}
    assert item.tool_calls[0].result == "SK812 goes to Oslo"
    assert [(tool.name, tool.parameters["required"]) for tool in item.tools] == [
        ("search", ["to"]),
        ("book", ["flight"]),
    ]


def test_the_quick_reading_equals_the_full_one():
    picture = maf.Content.from_uri("https://example.test/a.png", media_type="image/png")
    conversation = [
        maf.Message("user", ["Look", picture]),
        maf.Message("assistant", [maf.Content.from_function_call(id, "f", arguments="{") for id in "abcd"]),
        maf.Message("tool", [maf.Content.from_function_result("a", result={"x": 1})]),
        maf.Message("tool", [maf.Content.from_function_result("b", result="no", exception="boom")]),
        maf.Message("tool", [maf.Content.from_function_result("c", result=[picture])]),
        maf.Message("tool", [maf.Content.from_function_result("d")]),
        maf.Message("assistant", [maf.Content.from_function_call("e", "g"), "One", "two"]),
        maf.Message("assistant", ["<think>hm</think>So", maf.Content.from_function_call("f", "g")]),
        maf.Message("tool", [maf.Content.from_function_result("f", result="Error: gone")]),
        maf.Message("assistant", ["Done"], author_name="me"),
    ]
    results = direct([metrics.non_empty()], [maf.EvalItem(conversation)])
    assert to_report(results).items[0].item.messages == read_messages(conversation)


def test_an_unknown_score_fails_in_maf_and_stays_inconclusive_for_us():
    def broken(item):
        raise RuntimeError("down")

    results = direct([metrics.tokens(), Source("remote", [broken])], [maf.EvalItem(said("q", "a"))])
    missing, skipped = results.items[0].scores
    assert (missing.passed, skipped.passed, results.failed) == (False, False, 1)
    assert missing.sample["reason"].startswith("not measured")
    assert skipped.sample["reason"].startswith("skipped")
    with pytest.raises(maf.EvalNotPassedError, match="not measured"):
        results.raise_for_status()
    with pytest.raises(maf.EvalNotPassedError):
        results.assert_score_at_least(0.1)
    assert to_report(results).verdict == "inconclusive"


def test_a_score_that_does_not_count_fails_no_assertion_but_cannot_pass_alone():
    items, optional = [maf.EvalItem(said("q", "a"))], Source("extra", [metrics.equals()], required=False)
    results = direct([metrics.non_empty(), metrics.tool_success(), optional], items)
    results.raise_for_status()
    results.assert_score_at_least(1)
    assert list(results.items[0].metadata["left_out"]) == ["local:tool_success", "extra:equals"]
    alone = direct([metrics.tool_success()], items)
    assert (alone.all_passed, "not measured" in alone.error) == (False, True)
    assert not direct([metrics.non_empty()], []).all_passed


def test_a_composite_decides_alone_and_its_parts_are_dimensions():
    tree = Composite("tree", [(metrics.non_empty(), 3), (metrics.contains("absent"), 1)])
    results = direct([tree], [maf.EvalItem(said("q", "a"))])
    (score,) = results.items[0].scores
    assert (score.score, results.all_passed) == (0.75, True)
    assert [(d.id, d.score, d.weight) for d in score.dimensions] == [
        ("non_empty", 100, 75),
        ("contains", 0, 25),
    ]


def test_mafs_split_decides_which_calls_count():
    first, _, second, answer = said("one", "", "two", "done")
    call = maf.Message("assistant", [maf.Content.from_function_call("1", "search", arguments="{}")])
    conversation = [first, call, maf.Message("tool", [maf.Content.from_function_result("1")]), second, answer]
    whole = maf.EvalItem(conversation, split_strategy=maf.ConversationSplit.FULL)
    results = direct([metrics.tool_called("search")], [*maf.EvalItem.per_turn_items(conversation), whole])
    assert [item.status for item in results.items] == ["pass", "fail", "pass"]


def test_repetitions_are_grouped_into_cases():
    report = to_report(
        on_agent(as_maf_evaluator([metrics.tool_success()]), ["Oslo", "Atlantis"], num_repetitions=2)
    )
    assert [(case.passed, case.failed) for case in report.cases.values()] == [(2, 0), (0, 2)]


def test_an_unreadable_item_costs_no_other_its_score():
    odd = maf.EvalItem([maf.Message("user", ["q"]), maf.Message("narrator", ["a"])])
    report = to_report(direct([metrics.non_empty()], [odd, maf.EvalItem(said("q", "a"))]))
    assert [result.verdict for result in report.items] == ["inconclusive", "pass"]


def test_a_workflow_gives_each_agent_its_results_and_the_whole_every_call(tmp_path):
    evaluator = as_maf_evaluator([metrics.non_empty(), metrics.tool_success()])
    (results,) = with_model(lambda client: on_workflow(client, evaluator, "Atlantis"))
    assert {name: sub.all_passed for name, sub in results.sub_results.items()} == {
        "finder": False,
        "writer": True,
    }
    report = to_report(results)
    (whole,) = report.items
    assert [call.arguments for call in whole.item.tool_calls] == [{"to": "Atlantis"}]
    assert [m.text for m in whole.item.messages].count("Enjoy Atlantis.") == 1
    assert whole.scores["local:tool_success"].verdict == "fail"
    assert {name: part.verdict for name, part in report.agents.items()} == {
        "finder": "fail",
        "writer": "pass",
    }
    report.write(tmp_path / "report.html")
    assert "finder" in (tmp_path / "report.html").read_text()


def test_parts_go_to_their_own_run_among_queries_repetitions_and_tasks():
    evaluator = as_maf_evaluator([metrics.non_empty()])

    async def use(client):
        return await asyncio.gather(
            on_workflow(client, evaluator, ["Oslo", "Lima"], num_repetitions=2),
            on_workflow(client, [evaluator, maf.keyword_check("Pune")], "Pune"),
        )

    for results, cities in zip(with_model(use), (["Oslo", "Lima"] * 2, ["Pune"]), strict=True):
        report = to_report(results)
        assert report.verdict == "pass"
        for whole, city in zip(report.items, cities, strict=True):
            assert [call.arguments["to"] for call in whole.item.tool_calls] == [city]
            assert whole.agents["finder"].item.response == f"Looked up {city}."


def test_the_report_fails_where_maf_fails_a_workflow_for_one_agent():
    evaluator = as_maf_evaluator([metrics.contains("Enjoy")])
    for options in ({}, {"include_overall": False}):
        (results,) = with_model(
            lambda client, options=options: on_workflow(client, evaluator, "Oslo", **options)
        )
        report = to_report(results)
        assert (results.all_passed, report.verdict) == (False, "fail")
        assert (report.agents["finder"].verdict, report.agents["writer"].verdict) == ("fail", "pass")


def test_a_workflow_scored_without_its_agents_has_no_record_of_calls():
    evaluator = as_maf_evaluator([metrics.tool_called("search")])
    results = with_model(lambda client: on_workflow(client, evaluator, "Oslo", include_per_agent=False))
    assert to_report(results).items[0].scores["local:tool_called"].state == "not_measured"


def test_turns_are_never_given_to_the_wrong_repetition_or_put_in_the_wrong_order():
    def turn(query, tool):
        call = maf.Message("assistant", [maf.Content.from_function_call(tool, tool, arguments="{}")])
        return maf.EvalItem([query, call])

    def calls_of_runs(**agents):
        async def main():
            evaluator = as_maf_evaluator([metrics.non_empty()])
            for name, turns in agents.items():
                await evaluator.evaluate(turns, eval_name=f"test — {name}")
            runs = [maf.EvalItem(said("Oslo", "Done.")) for _ in range(2)]
            return (await evaluator.evaluate(runs, eval_name="test — overall")).report.items

        runs = [result.item.tool_calls for result in asyncio.run(main())]
        return [calls and "".join(call.name for call in calls) for calls in runs]

    first, second = said("Oslo")[0], said("Oslo")[0]
    uneven = [turn(first, "a"), turn(first, "b"), turn(first, "c"), turn(second, "d")]
    assert calls_of_runs(finder=uneven) == ["abc", "d"]
    assert calls_of_runs(finder=uneven[:2]) == [None, None]
    assert calls_of_runs(finder=uneven, booker=[turn(first, "x"), turn(second, "y")]) == [None, "dy"]

"""MAF's evaluators as our sources and leaves, and their results as our reports."""

import asyncio

import agent_framework as maf
import pytest

import evalnest
from evalnest import Composite, Item, Source, ToolCall, ToolDefinition, ToolOutcome, UsageError, metrics
from evalnest.providers import Scale
from evalnest.providers.maf import as_maf_evaluator, from_maf_evaluator, to_report

ITEMS = [Item(query=f"q{i}", response=str(i)) for i in range(4)]


class Scripted:
    """A MAF evaluator that gives each item the score that its response names."""

    def __init__(self, shape=lambda results: results, *, name="scripted", **fields):
        self.name, self.shape, self.fields, self.batches = name, shape, fields, []

    async def evaluate(self, items, *, eval_name):
        self.batches.append(len(items))
        results = [
            maf.EvalItemResult(
                str(index),
                "pass" if int(item.response) > 1 else "fail",
                [maf.EvalScoreResult("stars", int(item.response), int(item.response) > 1)],
            )
            for index, item in enumerate(items)
        ]
        return maf.EvalResults(provider=self.name, items=self.shape(results), **self.fields)


def stars(evaluator, **options):
    source = from_maf_evaluator(evaluator, metrics="stars", **{"scales": {"stars": Scale(0, 4)}} | options)
    return [result.scores["m:stars"] for result in evalnest.evaluate_sync(ITEMS, Source("m", source)).items]


async def test_mafs_checks_get_the_whole_item_even_from_trio():
    seen = []

    def spy(item):
        seen.append(item)
        return maf.CheckResult(True, "", "spy")

    item = Item(
        query="To Oslo",
        response="Sold out",
        tool_calls=[ToolCall("book", {"to": "OSL"}, result="no seats", outcome=ToolOutcome.ERROR)],
        tools=[ToolDefinition("book", "Books.", {"type": "object", "required": ["to"]})],
        expected_calls=[evalnest.ExpectedCall("book", {"to": "OSL"})],
        context=["one", "two"],
    )
    checks = [maf.keyword_check("sold"), maf.keyword_check("booked"), maf.tool_call_args_match, spy]
    report = await evalnest.evaluate([item, Item(query="q")], Source("m", from_maf_evaluator(checks)))
    assert {key: score.value for key, score in report.items[0].scores.items()} == {
        "m:keyword_check": 1,
        "m:keyword_check#2": 0,
        "m:tool_call_args_match": 1,
        "m:spy": 1,
    }
    assert [score.reason for score in report.items[1].scores.values()] == [
        "not measured: the item has no response"
    ]
    (got,) = seen
    assert (got.query, got.response, got.context) == ("To Oslo", "Sold out", "one\n\ntwo")
    assert got.tools[0].parameters()["required"] == ["to"]
    assert got.conversation[2].contents[0].exception == "no seats"


def test_a_maf_evaluator_is_a_weighted_leaf_that_is_asked_once():
    evaluator = Scripted()
    leaf = evalnest.as_metric(from_maf_evaluator(evaluator, scales={"stars": Scale(0, 4)}), metric="stars")
    report = evalnest.evaluate_sync(ITEMS, [Composite("tree", [leaf, metrics.non_empty()])])
    assert [result.scores["local:tree"].value for result in report.items] == [0.5, 0.625, 0.75, 0.875]
    assert evaluator.batches == [4]


def test_a_bare_maf_evaluator_is_refused_with_the_fix():
    with pytest.raises(UsageError, match="from_maf_evaluator"):
        Source("m", maf.LocalEvaluator())


def test_results_are_paired_by_id_and_the_missing_are_skipped():
    got = stars(Scripted(lambda results: [results[3], results[0], results[2]]))
    assert [score.value for score in got] == [0, None, 0.5, 0.75]
    assert [score.verdict for score in got] == ["fail", "inconclusive", "pass", "pass"]


@pytest.mark.parametrize("id", [lambda n: f"output_{n}", lambda n: str(n + 1)], ids=["opaque", "from 1"])
def test_results_that_do_not_name_their_item_are_never_paired_by_position(id):
    def shuffled(results):
        for number, result in enumerate(results):
            result.item_id = id(number)
        return results[::-1]

    evaluator = Scripted(shuffled)
    assert [score.value for score in stars(evaluator)] == [0, 0.25, 0.5, 0.75]
    assert evaluator.batches == [4, 1, 1, 1, 1]
    vouched = Scripted(lambda results: shuffled(results)[::-1])
    assert [score.value for score in stars(vouched, in_order=True)] == [0, 0.25, 0.5, 0.75]
    assert vouched.batches == [4]


def test_an_evaluator_that_only_counts_gives_each_item_its_verdict():
    class Counting:
        name = "counting"

        async def evaluate(self, items, *, eval_name):
            passed = sum(item.response == "2" for item in items)
            return maf.EvalResults(
                provider="c", result_counts={"passed": passed, "failed": len(items) - passed}
            )

    report = evalnest.evaluate_sync(ITEMS, Source("m", from_maf_evaluator(Counting())))
    assert [result.verdict for result in report.items] == ["fail", "fail", "pass", "fail"]


def test_a_failed_run_and_an_errored_item_are_skipped():
    failed = stars(Scripted(lambda _: [], status="timeout", run_id="r1", report_url="https://example.test/r"))
    assert {(score.cause, score.provenance.run_id) for score in failed} == {("timeout", "r1")}

    def errored(results):
        results[0].status, results[0].error_message = "error", "quota"
        return results

    assert "quota" in stars(Scripted(errored))[0].reason
    assert stars(Scripted(lambda _: 1 / 0))[0].cause == "error"


def test_an_undeclared_scale_is_never_guessed():
    assert [score.value for score in stars(Scripted(), scales={})] == [0, 0, 1, 1]

    def values(provider, *scores):
        results = maf.EvalResults(provider=provider, items=[maf.EvalItemResult("0", "pass", list(scores))])
        return [score.value for score in to_report(results).items[0].scores.values()]

    harm, rating = maf.EvalScoreResult("violence", 0, True), maf.EvalScoreResult("relevance", 4, True)
    assert values("Microsoft Foundry", harm, rating) == [1, 0.75]
    assert values("other", harm, maf.EvalScoreResult("bare", 0.9)) == [1, None]


def test_the_results_of_several_evaluators_make_one_report(tmp_path):
    def evaluate(*others):
        responses = [maf.AgentResponse(messages=[maf.Message("assistant", [text])]) for text in "23"]
        evaluators = [
            *others,
            as_maf_evaluator([metrics.non_empty()]),
            as_maf_evaluator([metrics.contains("2")]),
        ]
        return asyncio.run(maf.evaluate_agent(queries=["a", "b"], responses=responses, evaluators=evaluators))

    report = to_report(evaluate(maf.keyword_check("2")), title="Both")
    assert [list(result.scores) for result in report.items] == [
        ["local:non_empty", "local#2:contains", "Local:keyword_check"]
    ] * 2
    assert [result.verdict for result in report.items] == ["pass", "fail"]
    report.write(tmp_path / "report.html")
    assert "Missing keywords" in (tmp_path / "report.html").read_text()

    for broken in (Scripted(lambda _: [], status="failed", error="no quota"), Scripted(lambda r: r[1:])):
        report = to_report(evaluate(broken))
        assert [result.verdict for result in report.items] == ["inconclusive", "fail"]
        assert report.sources["scripted"].skipped >= 1


def test_results_that_say_nothing_of_their_items_still_count():
    counted = maf.EvalResults(provider="p", result_counts={"passed": 2, "failed": 1, "errored": 1})
    assert [result.verdict for result in to_report(counted).items] == ["pass", "pass", "fail", "inconclusive"]
    failed = to_report(maf.EvalResults(provider="p", status="failed", error="no quota"))
    assert (failed.verdict, "no quota" in failed.sources["p"].last_error) == ("inconclusive", True)


def test_mafs_tool_checks_neither_fail_nor_pass_on_what_was_not_recorded():
    checks = [
        maf.tool_called_check("f"),
        maf.tool_calls_present,
        maf.tool_call_args_match,
        maf.keyword_check("a"),
    ]
    items = [Item(query="q", response="a"), Item(query="q", response="a", tool_calls=[])]
    report = evalnest.evaluate_sync(items, Source("m", from_maf_evaluator(checks)))
    assert [[score.value for score in result.scores.values()] for result in report.items] == [
        [None, None, None, 1],
        [0, None, None, 1],
    ]

import functools
import sys

import pytest
import trio

from evalnest import (
    Case,
    Composite,
    Item,
    Message,
    Score,
    Source,
    Step,
    ToolCall,
    ToolOutcome,
    UsageError,
    Workflow,
    as_evaluator,
    as_metric,
    evaluate,
    evaluate_sync,
    metrics,
)

ITEM = Item(query="Fly me to Oslo", response="Booked")


def items(count):
    return [Item(id=number, query="q", response=f"r{number}") for number in range(count)]


def broken(item):
    raise RuntimeError("boom")


def only_score(metric):
    (score,) = evaluate_sync([ITEM], [metric]).items[0].scores.values()
    return score


def test_an_empty_run_and_one_with_nothing_to_judge_are_inconclusive():
    assert evaluate_sync([], [metrics.non_empty()]).verdict == "inconclusive"
    no_calls = Item(messages=[Message("user", "hi"), Message("assistant", "hello")])
    assert evaluate_sync([no_calls], [metrics.tool_success()]).verdict == "inconclusive"


def test_a_pass_beside_a_missing_input_is_inconclusive_and_a_failure_still_fails():
    assert evaluate_sync([ITEM], [metrics.non_empty(), metrics.tool_success()]).verdict == "inconclusive"
    assert evaluate_sync([ITEM], [metrics.contains("sorry"), metrics.tool_success()]).verdict == "fail"


def test_an_optional_source_may_be_unknown_but_not_fail():
    def verdict(metric):
        return evaluate_sync([ITEM], [metrics.non_empty(), Source("extra", metric, required=False)]).verdict

    assert (verdict(broken), verdict(lambda item: False)) == ("pass", "fail")


def test_lost_calls_neither_pass_the_run_nor_lower_the_mean():
    def flaky(item):
        return broken(item) if int(item.id) % 10 < 3 else 0.9

    summary = evaluate_sync(items(100), [flaky]).summary()
    figures = summary["metrics"]["local:flaky"]
    assert (summary["verdict"], summary["failed"]) == ("inconclusive", 0)
    assert (figures["mean"], figures["measured"], figures["unknown"]) == (pytest.approx(0.9), 70, 30)


@pytest.mark.parametrize(
    ("returned", "verdict"),
    [(True, "pass"), (False, "fail"), (0.7, "pass"), (0.69, "fail"), (Score(0.5, threshold=0.5), "pass")],
)
def test_what_a_function_may_return(returned, verdict):
    assert only_score(lambda item: returned).verdict == verdict


@pytest.mark.parametrize("returned", [None, "yes", 85, -0.1, float("nan"), [1]])
def test_anything_else_is_skipped_and_never_read_as_a_score(returned):
    score = only_score(lambda item: returned)
    assert (score.state, score.value) == ("skipped", None)
    assert repr(returned) in score.reason


def test_even_an_exit_inside_a_metric_is_only_an_outcome():
    async def leave(item):
        sys.exit(3)

    assert "SystemExit: 3" in only_score(lambda item: sys.exit(3)).reason
    assert "SystemExit: 3" in only_score(leave).reason


def test_async_functions_work_however_they_are_wrapped():
    async def score(item, value=0.8):
        return value

    class Scorer:
        async def __call__(self, item):
            return 0.8

    for metric in (score, functools.partial(score, value=0.8), Scorer(), lambda item: score(item)):
        assert only_score(metric).value == 0.8


def test_two_metrics_of_one_name_both_count():
    (result,) = evaluate_sync([ITEM], [metrics.contains("Booked"), metrics.contains("sorry")]).items
    assert {key: score.verdict for key, score in result.scores.items()} == {
        "local:contains": "pass",
        "local:contains#2": "fail",
    }


@pytest.mark.parametrize(
    ("inputs", "sources", "options", "message"),
    [
        (["q"], [Source("a", broken), Source("a", broken)], {}, "duplicate source name 'a'"),
        (["q", Case("q", followups=["more"])], [broken], {}, "parameter named history"),
        (["q", {"role": "user"}], [broken], {}, "neither a Case nor an Item"),
        (["q", ITEM], [broken], {}, "recorded run"),
        (["q"], [], {}, "at least one source"),
        (["q"], [metrics.non_empty], {}, r"write non_empty\(\.\.\.\)"),
        (["q"], [broken], {"repetitions": 0}, "repetitions=0"),
        (["q"], [broken], {"concurrency": 8 / 2}, "whole number"),
        (["q"], [broken], {"agent": lambda query, user: query}, "missing a required argument: 'user'"),
        (["q"], [broken], {"resume": True}, "journal"),
        (["q"], [broken], {"agent": None}, "needs an agent"),
        ("runs.jsonl", [broken], {}, "load_items"),
    ],
)
def test_misuse_raises_before_any_agent_call(inputs, sources, options, message):
    calls = []
    with pytest.raises(UsageError, match=message):
        evaluate_sync(inputs, sources, **{"agent": calls.append} | options)
    assert calls == []


def test_a_lazy_inputs_error_comes_out_as_itself():
    def reading():
        yield ITEM
        raise OSError("disk")

    with pytest.raises(OSError, match="disk"):
        evaluate_sync(reading(), [metrics.non_empty()])


class Remote:
    name = "remote"

    def __init__(self, answer, **settings):
        self.batches, self.answer = [], answer
        vars(self).update(settings)

    async def evaluate(self, batch):
        self.batches.append(batch)
        return self.answer(batch)


async def test_an_evaluators_results_are_paired_by_id():
    remote = Remote(lambda batch: {"stranger": 0.0, "2": {"tone": 0.2}, "0": {"tone": 0.9}}, metrics=["tone"])
    report = await evaluate(items(3), Source("hosted", remote))
    scores = [result.scores["hosted:tone"] for result in report.items]
    assert [score.value for score in scores] == [0.9, None, 0.2]
    assert "no result for this item" in scores[1].reason


async def test_items_that_share_an_id_do_not_share_a_result():
    remote = Remote(lambda batch: {item.id: item.response == "good" for item in batch})
    twins = [Item(id="same", response=response) for response in ("good", "bad", "good")]
    assert [result.verdict for result in (await evaluate(twins, remote)).items] == ["pass", "fail", "pass"]


async def test_a_leaf_made_from_an_evaluator_keeps_tool_data_and_batches(autojump_clock):
    remote = Remote(lambda batch: {i.id: {"a": len(i.tool_calls), "b": 0.5} for i in batch}, batch_wait=30)
    whole = Composite("whole", [as_metric(remote, metric="a"), as_metric(remote, metric="b")])
    calling = [Item(query="q", response="r", tool_calls=[ToolCall("f")]) for _ in range(1050)]
    report = await evaluate(calling, Source("mixed", whole, concurrency=1))
    assert {result.scores["mixed:whole"].value for result in report.items} == {0.75}
    assert [len(batch) for batch in remote.batches] == [100] * 10 + [50]
    assert trio.current_time() == 0  # the last batch did not wait to fill


async def test_a_batch_waits_only_so_long_for_a_slow_agent(autojump_clock):
    async def agent(query):
        await trio.sleep(4)
        return query

    remote = Remote(lambda batch: {item.id: True for item in batch}, batch_wait=10)
    await evaluate(list("abcdef"), remote, agent=agent, concurrency=1)
    assert [len(batch) for batch in remote.batches] == [3, 3]


async def test_metrics_work_as_an_evaluator():
    evaluator = as_evaluator([metrics.contains("r1"), metrics.non_empty()])
    answers = await evaluator.evaluate(items(2))
    assert [answers[id]["contains"].verdict for id in "01"] == ["fail", "pass"]
    report = await evaluate(items(2), Source("again", evaluator))
    assert [result.scores["again:contains"].verdict for result in report.items] == ["fail", "pass"]


def test_each_agent_of_a_workflow_gets_its_own_result():
    good = (Message("assistant", "found", (ToolCall("search", outcome=ToolOutcome.OK),)),)
    bad = (Message("assistant", "sorry", (ToolCall("book", outcome=ToolOutcome.ERROR),)),)
    workflow = Workflow((Step("finder", messages=good), Step("booker", messages=bad)))
    item = Item(messages=[Message("user", "go"), *good, *bad], workflow=workflow, expected_calls=["search"])
    sources = [metrics.tool_success(), metrics.tool_calls_match(), lambda item: True]
    (result,) = evaluate_sync([item], sources).items
    assert {name: part.verdict for name, part in result.agents.items()} == {
        "finder": "pass",
        "booker": "fail",
    }


def test_an_executor_that_never_finished_fails_its_item():
    item = Item(response="half", workflow=Workflow((Step("writer", finished=False),)))
    (result,) = evaluate_sync([item], [metrics.non_empty()]).items
    assert (result.verdict, result.error) == ("fail", "executor 'writer' started and never finished")


@pytest.mark.parametrize("slip", [{"evidence": ["a quote"]}, {"provenance": "gpt-4o"}, {"verdict": "good"}])
def test_a_malformed_score_is_skipped_and_harms_nothing_else(slip, tmp_path):
    report = evaluate_sync([ITEM], [lambda item: Score(1.0, **slip), metrics.non_empty()], journal=tmp_path)
    assert [score.state for score in report.items[0].scores.values()] == ["skipped", "measured"]


def test_numbers_and_structured_answers_are_read_as_text():
    odd = [Item(response=4, expected_output="4"), Item(response={"å": 1}, expected_output={"å": 1})]
    assert evaluate_sync(odd, [metrics.equals()]).verdict == "pass"

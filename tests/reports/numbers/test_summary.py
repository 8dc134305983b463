import json
import random
import tracemalloc
from collections.abc import Sequence

import pytest
from attrs import evolve
from reports.numbers.runs import LOST, NOT_APPLICABLE, crash, report, result

from evalnest.model import Cause, Provenance, Score, Share, SourceResult, Usage, Verdict
from evalnest.model.rollup import roll_up
from evalnest.reports import Gate, Report, Tally


class Unreadable(Sequence):
    def __len__(self):
        raise AssertionError("the items were read")

    __getitem__ = __len__


def pick(mapping, *names):
    return [mapping[name] for name in names]


def test_summary_counts_every_state_once():
    summary = report([1.0, 0.8, 0.3, LOST, NOT_APPLICABLE]).summary()
    assert pick(summary, "verdict", "items", "passed", "failed", "inconclusive") == ["fail", 5, 2, 1, 2]
    metric = summary["metrics"]["local:good"]
    assert pick(metric, "mean", "measured", "passed", "failed", "not_applicable", "unknown") == [
        0.7,
        3,
        2,
        1,
        1,
        1,
    ]
    assert pick(metric, "mean_bounds", "pass_rate_bounds", "coverage") == [[0.525, 0.775], [0.5, 0.75], 0.75]
    assert "pass_hat_k" not in metric
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


@pytest.mark.parametrize("scores", [[], [NOT_APPLICABLE], [LOST, LOST]])
def test_a_run_with_nothing_measured_is_inconclusive_and_has_no_mean(scores):
    summary = report(scores).summary()
    assert pick(summary, "verdict", "pass_rate") == ["inconclusive", None]
    assert all(metric["mean"] is None for metric in summary["metrics"].values())


def test_a_partial_composite_has_a_verdict_and_bounds_but_no_value():
    partial = roll_up("mix", [Score(1.0), LOST], [Share(0.8), Share(0.2)], threshold=0.7)
    run = report([partial, 0.9])
    metric = run.summary()["metrics"]["local:good"]
    assert pick(metric, "passed", "measured", "unknown", "mean", "coverage") == [2, 1, 0, 0.9, 0.9]
    assert [run.check(Gate(min_mean=m)).verdict for m in (0.85, 0.9, 0.96)] == [
        "pass",
        "inconclusive",
        "fail",
    ]


def test_an_agent_that_crashes_on_hard_cases_does_not_look_better():
    metric = report([1.0, 1.0, crash(), crash()]).summary()["metrics"]["local:good"]
    assert pick(metric, "mean", "measured", "failed", "agent_errors", "unknown") == [0.5, 2, 2, 2, 0]
    assert metric["coverage"] == 1


@pytest.mark.parametrize("order", [1, -1])
def test_an_evaluator_that_failed_unnamed_is_unknown_for_each_of_its_metrics(order):
    run = report([{"hosted:Foundry": LOST}, {"hosted:a": 1, "hosted:b": 1}, crash("hosted:Foundry")][::order])
    assert {key: (m.passed, m.unknown, m.failed) for key, m in run.metrics.items()} == {
        "hosted:a": (1, 1, 1),
        "hosted:b": (1, 1, 1),
    }


def test_the_good_scores_of_a_run_that_then_crashed_do_not_count():
    run = report([1.0, result(1.0, error="boom"), result(NOT_APPLICABLE, error="boom")])
    metric = run.metrics["local:good"]
    assert (metric.passed, metric.failed, metric.measured, metric.agent_errors) == (1, 2, 1, 2)
    with pytest.raises(AssertionError, match="the agent failed: boom"):
        run.assert_passed(Gate(metrics={"good": Gate(min_mean=0.5)}))


def test_a_crash_that_no_source_sampled_still_fails_the_default_gate():
    unseen = evolve(result({}, error="boom"), weights={"judged": 0})
    run = report([evolve(result({"judged:b": 1}), weights={"judged": 2}), unseen])
    assert (run.overall.pass_rate.value, run.verdict) == (1, "fail")


def test_sampled_out_items_are_not_unknown():
    run = report([{"local:a": 1}, {"local:a": 1, "judged:b": 1}])
    assert (run.metrics["judged:b"].total, run.verdict) == (1, "pass")


def test_sampling_weights_restore_the_true_rate_and_leave_counts_raw():
    """Every failure and 2% of the rest, of a service whose pass rate is 95%."""
    tally = Tally()
    for _ in range(50):
        tally.add(result({"judged:b": 0}), {"judged": 1})
    for number in range(950):
        tally.add(result({} if number % 50 else {"judged:b": 1}), {"judged": 50})
    run = Report([], {}, tally=tally)
    metric = run.metrics["judged:b"]
    assert (metric.passed, metric.failed) == (19, 50)
    assert metric.pass_rate.value == metric.mean.value == run.overall.pass_rate.value == 0.95
    assert metric.pass_rate.interval[0] < 0.95 < metric.pass_rate.interval[1]


def test_items_that_share_their_scores_count_as_they_would_one_by_one():
    draw, billed = random.Random(1), Score(1, provenance=Provenance(usage=Usage(3, 1)))
    kinds = [result(scores) for scores in (1, 1, 1, 0.8, 0, LOST, billed, {"a:x": 1, "b:y": 1})]
    extras = [{}] * 5 + [{"tags": ["t"]}, {"case": ""}, {"error": "boom"}]
    results = []
    for _ in range(500):
        kind, fields = draw.choice(kinds), draw.choice(extras)
        verdict = Verdict.FAIL if "error" in fields else kind.verdict
        weights = draw.choice([None] * 5 + [{"local": 2.0}])
        results.append(evolve(kind, item=evolve(kind.item, **fields), verdict=verdict, weights=weights))
    one_by_one = Tally()
    for each in results:
        one_by_one.add(each)
    assert Tally(results).to_data() == one_by_one.to_data()


def test_a_tally_fed_in_any_order_is_all_that_summary_and_gates_read():
    draw = random.Random(1)
    results = [
        result(draw.choice([0, 0.25, 1, LOST]), id=str(n), case=str(n % 9), tags=[f"t{n % 2}"])
        for n in range(60)
    ]
    whole = report(results)
    streamed = Report(Unreadable(), whole.sources, tally=Tally(draw.sample(results, 60)))
    assert streamed.summary() == whole.summary()
    with pytest.raises(AssertionError, match="The evaluation failed"):
        streamed.assert_passed()


def test_building_a_report_reads_nothing():
    assert Report(Unreadable(), {}).sources == {}


def test_a_tally_does_not_grow_with_items():
    tally = Tally(result(n / 1000, id=str(n), tags=[f"user-{n}"]) for n in range(1000))
    tracemalloc.start()
    for n in range(2000):
        tally.add(result(n / 2001, id=str(n), tags=[f"other-{n}"]), {"local": 1 + n / 7})
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 20_000
    assert Report([], {}, tally=tally).summary()["tags_left_out"]


def test_a_copy_of_a_tally_stays_as_it_was():
    tally = Tally([result(1, case="a")])
    snapshot = Report([], {}, tally=tally.copy())
    tally.add(result(0, case="a"))
    assert (snapshot.overall.total, snapshot.flaky) == (1, [])


def test_results_break_down_by_tag():
    tags = report([result(1, tags=["easy", "en", "en"]), result(0, tags=["hard", "en"]), 1]).summary()["tags"]
    assert {tag: (group["items"], group["metrics"]["local:good"]["mean"]) for tag, group in tags.items()} == {
        "easy": (1, 1),
        "en": (2, 0.5),
        "hard": (1, 0),
    }


def test_summary_gives_each_sources_health_and_the_whole_judge_bill():
    leaf = Score(1.0, provenance=Provenance(model="m", usage=Usage(100, 10, 0.25)))
    tree = roll_up("mix", [leaf, leaf], [Share(), Share()], threshold=0.7)
    paid_for_nothing = Score.skipped(Cause.UNUSABLE, "cut off", provenance=leaf.provenance)
    whole = evolve(result({"judged:mix": tree}), agents={"writer": result({"judged:mix": leaf})})
    source = SourceResult(name="judged", scored=1, skipped=1, last_error="cut off")
    summary = Report([whole, result({"judged:mix": paid_for_nothing})], {"judged": source}).summary()
    assert summary["judge_usage"] == {"input_tokens": 400, "output_tokens": 40, "cost": 1.0}
    assert pick(summary["sources"]["judged"], "status", "submitted", "last_error") == [
        "degraded",
        2,
        "cut off",
    ]


def test_each_workflow_agent_has_a_report_of_its_parts():
    parts = {"planner": result(1, id="a/planner"), "writer": result(0, id="a/writer")}
    run = report([evolve(result(1, id="a"), agents=parts), 1])
    assert {name: (part.verdict, [i.id for i in part.items]) for name, part in run.agents.items()} == {
        "planner": ("pass", ["a/planner"]),
        "writer": ("fail", ["a/writer"]),
    }
    assert run.verdict == "pass"
    with pytest.raises(AssertionError, match="agent writer: pass rate 0"):
        run.assert_passed(Gate(each_agent=True))
    assert report([1]).check(Gate(each_agent=True)).verdict == "inconclusive"

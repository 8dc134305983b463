import json
import random
from collections import Counter

import pytest
from pytest import approx
from reports.numbers.runs import LOST, NOT_APPLICABLE, crash, repeated, report, result
from scipy import stats

from evalnest import compare
from evalnest.model import Provenance, Score, SourceResult, UsageError
from evalnest.reports import Gate, Report

OUTCOMES = [[result(score, id=str(case)) for score in (0, 1, LOST)] for case in range(200)]


def verdicts(trials, new_rate, lost=0.0):
    draw = random.Random(7)

    def run(rate, lost):
        return report([case[2 if draw.random() < lost else draw.random() < rate] for case in OUTCOMES])

    return Counter(compare(run(0.8, 0), run(new_rate, lost)).verdict for _ in range(trials))


def test_an_agent_compared_with_itself_fails_at_most_one_time_in_twenty():
    assert verdicts(200, 0.8)["pass"] >= 190


def test_a_fifteen_point_drop_on_200_cases_is_caught_four_times_in_five():
    assert verdicts(100, 0.65)["fail"] >= 80


def test_a_healthy_agent_never_fails_while_judge_calls_fail():
    assert verdicts(50, 0.8, lost=0.3) == {"inconclusive": 50}


def test_the_interval_is_the_paired_t_interval_allowing_for_every_test():
    draw = random.Random(5)
    old, new = ([{f"local:m{m}": draw.random() for m in range(4)} for _ in range(30)] for _ in range(2))
    comparison = compare(report(old), report(new))
    assert comparison.confidence == approx(1 - 2 * 0.05 / 5)
    for key, row in comparison.metrics.items():
        test = stats.ttest_rel([each[key] for each in new], [each[key] for each in old])
        assert row.change.interval == approx(tuple(test.confidence_interval(comparison.confidence)))
        assert row.change.value == approx(row.new - row.base)


def test_cases_pair_by_name_and_list_what_broke_and_what_was_fixed():
    base = repeated({"a": [1, 1], "b": [0, 0], "c": [1, 1], "d": [1, 1], "e": [1, 0]})
    new = repeated({"e": [0, 1], "d": [0, 0], "c": [1, LOST], "b": [1, 1], "a": [1, 0]})
    comparison = compare(base, new)
    assert (comparison.broke, comparison.fixed) == ((("d", 1, 0), ("a", 1, 0.5)), (("b", 0, 1),))
    summary = comparison.summary()
    assert (summary["broke"], summary["cases"], summary["warnings"]) == (["d", "a"], 5, [])
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


@pytest.mark.parametrize(
    ("old", "new", "options", "verdict"),
    [
        ([1, 0, 1], [1, 0, 1], {}, "pass"),
        ([0] * 30, [1] * 30, {}, "pass"),
        ([0.9] * 30, [0.8] * 30, {}, "fail"),
        ([0.9] * 30, [0.8] * 30, {"margin": 0.1}, "pass"),
        ([1] * 6, [0] * 6, {}, "fail"),
        ([1] * 3, [0, 0, 1], {}, "inconclusive"),
        ([1], [0], {}, "inconclusive"),
        ([1] * 30, [1] * 20 + [crash(id=str(n)) for n in range(20, 30)], {"metrics": ["good"]}, "fail"),
        ([1] * 30, [LOST] * 30, {}, "inconclusive"),
        ([LOST] * 30, [1] * 30, {}, "inconclusive"),
        ([1] * 30, [0] * 20 + [LOST] * 10, {}, "fail"),
        ([1] * 100, [1] * 99 + [LOST], {}, "pass"),
        ([0.9] * 30, [0.89] * 29 + [LOST], {}, "inconclusive"),
        ([1] * 30, [NOT_APPLICABLE] * 30, {}, "inconclusive"),
    ],
)
def test_the_gate_tells_regression_from_noise_and_outage(old, new, options, verdict):
    assert compare(report(old), report(new), **options).verdict == verdict


def test_an_interrupted_run_cannot_pass_and_its_missing_cases_are_unknown():
    base = report([1] * 20 + [0] * 80)
    assert compare(base, report([1] * 99, complete=False)).verdict == "inconclusive"
    assert compare(report([0.9] * 100), report([0.89] * 20, complete=False)).verdict == "inconclusive"
    assert compare(report([1] * 100), report([0] * 50, complete=False)).verdict == "fail"


def test_a_dropped_metric_cannot_pass_and_an_added_one_is_no_regression():
    one, two = report([{"local:a": 1}] * 30), report([{"local:a": 1, "local:b": 0}] * 30)
    assert compare(one, two).verdict == "pass"
    assert "local:b" in compare(one, two).warnings[0]
    assert compare(two, one).verdict == "inconclusive"
    assert compare(two, one, metrics=["a"]).verdict == "pass"
    assert compare(one, report([{"local:c": 1}] * 30)).verdict == "inconclusive"


@pytest.mark.parametrize("optional", [(), ("hosted",)])
def test_an_evaluator_that_was_down_throughout_is_an_outage(optional):
    base = report([{"local:a": 1, "hosted:x": 1, "hosted:y": 1}] * 30, optional=optional)
    new = report([{"local:a": 1, "hosted:Foundry": LOST}] * 30, optional=optional)
    comparison = compare(base, new)
    assert comparison.verdict == ("pass" if optional else "inconclusive")
    assert list(comparison.metrics) == ["local:a", "hosted:x", "hosted:y"]


def test_it_warns_when_cases_judges_or_rubrics_differ():
    def run(ids, query, model, version):
        score = Score(1.0, name="good", provenance=Provenance(model=model, rubric_version=version))
        return report([result(score, id=id, query=query if id == "b" else "same") for id in ids])

    assert compare(run("abc", "old", "small", "1"), run("bcd", "new", "large", "2")).warnings == (
        "cases that only the baseline has: a",
        "cases that only the new run has: d",
        "cases whose query or expected output differs: b",
        "local:good has another judge: small in the baseline, large now",
        "local:good has another rubric version: 1 in the baseline, 2 now",
    )


def test_it_warns_when_a_metrics_settings_differ():
    base, new = (
        Report([result(1, id="a")], {"local": SourceResult(name="local", metrics={"local:good": mark})})
        for mark in "xy"
    )
    assert compare(base, new).warnings == ("local:good has other settings or code than in the baseline",)


def test_misuse_is_a_clear_error():
    run = report([1, 1])
    with pytest.raises(UsageError, match="share no case: the baseline has 0, 1, and the new run has x"):
        compare(run, report([result(1, id="x")]))
    with pytest.raises(UsageError, match="no metric 'bad'"):
        compare(run, run, metrics=["bad"])
    with pytest.raises(UsageError, match="margin=5"):
        compare(run, run, margin=5)


def test_assert_passed_names_the_metric_and_the_cases():
    compare(report([1] * 30), report([1] * 30)).assert_passed()
    with pytest.raises(
        AssertionError, match=r"(?s)comparison failed.*local:good: -0.400.*0, 1, 2, 3, 4 and 7 more"
    ):
        compare(report([1] * 30), report([0] * 12 + [1] * 18)).assert_passed()


def test_unreadable_records_cannot_pass_on_the_rest():
    lost = [result(Score(None), id=f"line-{n}", unreadable="broken JSON") for n in range(35)]
    comparison = compare(report([1] * 40), report([1] * 5 + lost))
    assert comparison.verdict == "inconclusive"
    assert comparison.gaps == ("35 of the records of the new run are unreadable or erased",)


def test_a_report_that_holds_only_some_results_is_refused():
    whole = report([0] * 30 + [1] * 10)
    with pytest.raises(UsageError, match="the new run holds only 10 of its 40 results"):
        compare(report([1] * 40), Report(whole.items[30:], whole.sources, tally=whole.tally))


@pytest.mark.parametrize("answered", [0, 5])
def test_an_optional_sources_outage_does_not_magnify_the_agents_errors(answered):
    def run(crashes, answered):
        results = [
            crash("local:a", "j:b", id=str(n))
            if n in crashes
            else {"local:a": 1, "j:b": 1 if n < answered else LOST}
            for n in range(100)
        ]
        return report(results, optional=["j"])

    new = run(range(80, 90), answered)
    assert compare(run(range(90, 100), 100), new).verdict == "pass"
    assert new.check(Gate(min_mean=0.9)).verdict == "pass"
    assert new.check(Gate(min_mean=0.91)).verdict == "fail"


def test_failures_that_outlast_an_outage_do_not_read_as_a_score_of_zero():
    base = report([{"local:a": 1, "j:b": 1}] * 20)
    new = report([{"local:a": n > 0, "j:b": LOST} for n in range(19)] + [crash("local:a", "j:b", id="19")])
    summary, compared = new.summary(), compare(base, new).summary()
    assert (summary["pass_rate"], summary["pass_rate_bounds"]) == (None, [0, 0.9])
    assert [summary["metrics"]["j:b"][figure] for figure in ("mean", "pass_rate")] == [None, None]
    assert (compared["pass_rate"]["new"], compared["metrics"]["j:b"]["new"]) == (None, None)


def test_one_crash_does_not_bring_in_a_metric_that_never_applies():
    fine = [{"local:a": 1, "local:tools": NOT_APPLICABLE}] * 100
    crashed = report([*fine[:99], crash("local:a", "local:tools", id="99")])
    assert compare(crashed, report(fine)).verdict == "pass"
    assert crashed.check(Gate(min_mean=0.99)).verdict == "pass"

import json
import random
from statistics import fmean, pvariance

import pytest
from pytest import approx
from reports.numbers.runs import LOST, repeated, report, result
from scipy import stats

from evalnest.stats.intervals import critical_value


@pytest.mark.parametrize("tail", [0.2, 0.025, 0.0005])
def test_t_quantiles_match_scipy(tail):
    for freedom in (1, 2, 3, 4, 9, 30, 199, 1000, 1001, 10**6):
        assert critical_value(tail, freedom) == approx(stats.t.isf(tail, freedom), rel=1e-7)


@pytest.mark.parametrize(("passed", "total"), [(0, 1), (0, 10), (1, 2), (7, 10), (10, 10), (160, 200)])
def test_a_rate_has_wilsons_interval(passed, total):
    run = report([1] * passed + [0] * (total - passed))
    expected = approx(tuple(stats.binomtest(passed, total).proportion_ci(method="wilson")), abs=1e-9)
    assert run.overall.pass_rate.interval == expected
    assert run.metrics["local:good"].mean.interval == expected


def test_a_mean_has_the_t_interval_of_its_cases():
    draw = random.Random(2)
    cases = {str(case): [draw.uniform(0.3, 0.9) for _ in range(3)] for case in range(12)}
    expected = stats.ttest_1samp([fmean(scores) for scores in cases.values()], 0).confidence_interval()
    assert repeated(cases).metrics["local:good"].mean.interval == approx(tuple(expected))


def test_repeating_a_case_with_the_same_result_adds_no_certainty():
    once = report([1] * 14 + [0] * 6).overall.pass_rate.interval
    tenfold = repeated({str(case): [case < 14] * 10 for case in range(20)}).overall.pass_rate.interval
    assert tenfold[0] <= once[0] < once[1] <= tenfold[1] < once[1] + 0.02
    assert repeated({"a": [1] * 50, "b": [1] * 50}).overall.pass_rate.interval[0] < 0.4


def test_intervals_cover_the_truth_when_repetitions_are_alike():
    draw = random.Random(3)
    covered = 0
    for _ in range(200):
        chances = {str(case): draw.betavariate(1.4, 0.6) for case in range(20)}
        run = repeated({case: [draw.random() < p for _ in range(4)] for case, p in chances.items()})
        low, high = run.overall.pass_rate.interval
        covered += low <= 0.7 <= high
    assert 184 <= covered <= 198


def test_the_airline_runs_give_the_published_pass_k(data):
    runs = json.loads((data / "tau" / "gpt-4o-airline.json").read_bytes())
    summary = report([result(run["reward"], case=run["task_id"]) for run in runs]).summary()
    for figures in (summary, summary["metrics"]["local:good"]):
        assert figures["pass_hat_k"] == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
        assert figures["pass_at_k"] == approx([0.420, 0.567, 0.660, 0.720], abs=5e-4)
    assert (summary["cases"], summary["flaky"]) == (50, 26)


def test_pass_k_matches_the_hypergeometric_distribution():
    rows = repeated({"a": [1] * 5 + [0] * 3}).overall.pass_k
    assert [row.all_pass.value for row in rows] == approx(
        [stats.hypergeom.pmf(k, 8, 5, k) for k in range(1, 9)]
    )
    assert [row.any_pass.value for row in rows] == approx(
        [stats.hypergeom.sf(0, 8, 5, k) for k in range(1, 9)]
    )


def test_a_lost_repetition_is_neither_a_pass_nor_a_failure():
    run = repeated({"a": [1, 1, LOST], "b": [1, LOST, LOST]})
    _, two, three = run.overall.pass_k
    assert (two.cases, two.all_pass.value, two.all_pass.low, two.all_pass.high) == (1, 1, approx(1 / 6), 1)
    assert (three.cases, three.all_pass.value, three.any_pass.low) == (0, None, 1)
    assert (run.flaky, run.stability.verdict) == ([], "inconclusive")


def test_an_item_without_a_case_is_a_case_that_ran_once():
    one, two = report([result(1, case="a"), result(1, case="a"), 0]).overall.pass_k
    assert (one.cases, one.all_pass.value, two.cases, two.all_pass.value) == (2, 0.5, 1, 1)


def test_flaky_cases_both_passed_and_failed():
    run = repeated({"steady": [1, 1], "flaky": [1, 0], "broken": [0, 0]})
    assert run.flaky == ["flaky"]
    assert (run.cases["broken"].failed, run.cases["flaky"].flaky) == (2, True)


def test_stability_weighs_pass_rate_variance_and_the_commonest_failure():
    a, b = [0.9, 0.5, 0.6, 0.9], [0.8, 0.8, 0.8, 0.6]
    run = repeated({"case": [{"local:a": x, "local:b": y} for x, y in zip(a, b, strict=True)]})
    variance = fmean([pvariance(a), pvariance(b)])
    assert run.stability.value == approx(0.5 * 1 / 4 + 0.3 * (1 - variance / 0.1) + 0.2 * 2 / 3)
    assert run.stability.verdict == "fail"
    assert repeated({"case": [0.9, 0.9]}).stability.value == 1
    assert report([1, 1]).stability.state == "not_measured"

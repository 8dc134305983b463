import json
import random
from collections import Counter

import pytest
from attrs import evolve
from pytest import approx
from reports.numbers.runs import LOST, crash, repeated, report, result

from evalnest import compare, evaluate_sync, metrics
from evalnest.model import RunInfo, Telemetry, Usage, UsageError, Verdict
from evalnest.model.results import EarlyStop
from evalnest.reports import Report

OUTCOMES = [[result(score, case=str(case)) for score in (0, 1)] for case in range(50)]


def drawn(draw, rates, repetitions=1):
    runs = [
        case[draw.random() < rate]
        for case, rate in zip(OUTCOMES, rates, strict=False)
        for _ in range(repetitions)
    ]
    return Report(runs, {})


def priced(scores, cost=None, latency=1.0):
    telemetry = Telemetry(latency=latency, usage=Usage(90, 10, cost))
    return report([result(score, id=str(n), telemetry=telemetry) for n, score in enumerate(scores)])


@pytest.mark.parametrize(("cases", "repetitions", "runs"), [(30, 3, 2), (2, 2, 2), (30, 1, 5), (15, 3, 5)])
def test_an_agent_compared_with_itself_fails_at_most_one_time_in_twenty(cases, repetitions, runs):
    draw = random.Random(3)

    def verdict():
        rates = [draw.uniform(0.3, 1) for _ in range(cases)]
        return compare(*[drawn(draw, rates, repetitions) for _ in range(runs)]).verdict

    assert Counter(verdict() for _ in range(100))["fail"] <= 5


@pytest.mark.parametrize("others", [1.0, 0.8])
def test_three_cases_that_always_passed_and_now_never_do_fail_the_comparison(others):
    draw = random.Random(1)
    comparison = compare(*[drawn(draw, [rate] * 3 + [others] * 47, 10) for rate in (1, 0)])
    assert (comparison.verdict, comparison.overall.certain) == ("fail", ("0", "1", "2"))
    assert compare(comparison.base, comparison.new, margin=0.1).verdict == "pass"


def test_a_case_that_broke_beside_more_that_were_fixed_fails_only_max_broke():
    base, new = (repeated({"a": [a] * 10, "b": [b] * 10, "c": [b] * 10}) for a, b in ((1, 0), (0, 1)))
    assert [compare(base, new, max_broke=most).verdict for most in (None, 1, 0)] == ["pass", "pass", "fail"]
    assert compare(report([1] * 99), report([LOST] + [1] * 98), max_broke=0).verdict == "inconclusive"


def test_a_fall_of_ten_points_never_passes_and_says_how_many_more_cases_would_settle_it():
    old, now = [1] * 10 + [0] * 5 + [1] * 35, [0] * 10 + [1] * 5 + [1] * 35
    comparison = compare(report(old), report(now))
    more = comparison.overall.more_cases
    assert comparison.verdict == "inconclusive"
    assert f"about {more} more cases would settle it" in comparison.overall.reason
    assert 50 < more <= 100
    assert [compare(report(old * n), report(now * n)).verdict for n in (2, 3)] == ["inconclusive", "fail"]
    assert compare(report(old), report(now), margin=0.01).verdict == "pass"


def test_cost_tokens_and_latency_are_shown_and_can_be_limited():
    base, new = priced([1] * 20, 0.001), priced([1] * 20, 0.02, latency=9)
    comparison = compare(base, new)
    assert comparison.verdict == "pass"
    assert [change.rise for change in comparison.resources.values()] == [19, 0, 8, 8]
    limits = [{"max_cost_rise": 0.5}, {"max_latency_rise": 1}, {"max_token_rise": 0}, {"max_cost_rise": 19}]
    assert [compare(base, new, **limit).verdict for limit in limits] == ["fail", "fail", "pass", "pass"]


def test_a_cost_that_was_not_reported_cannot_meet_a_limit():
    base = priced([1] * 40, 0.001)
    partly = [*base.items[:39], result(1, id="39")]
    for new in (priced([1] * 40), report(partly)):
        assert compare(base, new, max_cost_rise=1).verdict == "inconclusive"
    assert compare(base, report([*base.items[:39], crash(id="39")]), max_cost_rise=1).verdict == "pass"


def test_graded_scores_that_fell_are_listed_with_the_query_and_both_answers():
    def run(low, answer):
        scores = [0.75 if n < low else 0.95 for n in range(30)]
        return report(
            [result(score, id=f"q{n}", query=f"ask {n}", response=answer) for n, score in enumerate(scores)]
        )

    comparison = compare(run(0, "long"), run(20, "curt"))
    first = comparison.worse[0]
    assert (len(comparison.worse), comparison.broke, comparison.better) == (20, (), ())
    assert (first.query, first.metric, first.base.response, first.new.response) == (
        "ask 0",
        "local:good",
        "long",
        "curt",
    )
    assert (first.base.value, first.new.value) == (0.95, 0.75)


def test_a_sampled_case_stands_for_those_that_were_not_sampled():
    def sampled(scores):
        items = report(scores).items
        return report([*items[:10], *[evolve(each, weights={"local": 9.0}) for each in items[10:]]])

    row = compare(report([1] * 20), sampled([0] * 10 + [1] * 10)).metrics["local:good"]
    assert (row.new, row.change.value) == approx((0.9, -0.1))


def test_numbered_cases_pair_by_content_when_they_move():
    def run(queries):
        return report(
            [result(query < "k", id=f"item-{n}", query=query) for n, query in enumerate(queries, 1)]
        )

    comparison = compare(run("abcxyza"), run("zqyxcbaa"))
    assert (comparison.cases, comparison.broke, comparison.fixed) == (7, (), ())
    assert comparison.warnings == ("cases that only the new run has: item-2",)


def test_a_run_that_stopped_early_is_compared_on_the_cases_that_ran():
    info = RunInfo(complete=False, stopped_early=EarlyStop(70, 0.99, Verdict.PASS))
    comparison = compare(report([1] * 100), Report(report([1] * 30).items, {}, info))
    assert (comparison.verdict, comparison.cases) == ("pass", 30)
    assert "70 cases left" in comparison.warnings[0]


def test_several_runs_give_the_unbeaten_and_the_ties():
    good, fair, poor = ([1] * passes + [0] * (100 - passes) for passes in (90, 89, 50))
    runs = {"main": priced(fair, 0.01), "large": priced(good, 0.1), "tiny": priced(poor, 0.001)}
    comparison = compare(runs | {"wordy": priced(fair, 0.02)})
    assert comparison.best == ("main", "large", "tiny")
    assert comparison.runs["wordy"].beaten_by == ("main",)
    assert (comparison.runs["main"].tied_with, comparison.runs["tiny"].tied_with) == (("large", "wordy"), ())
    assert [row["verdict"] for row in comparison.rows()] == [None, "pass", "fail", "pass"]
    assert comparison["tiny"].overall.change.value == approx(-0.39)
    assert json.loads(json.dumps(comparison.summary(), allow_nan=False)) == comparison.summary()
    with pytest.raises(AssertionError, match=r"tiny: pass rate: -0\.390"):
        comparison.assert_passed()
    with pytest.raises(UsageError, match=r"comparison\['large'\]"):
        _ = comparison.overall


def test_lost_scores_beat_no_one():
    assert compare(priced([1, 1, 1, 0], 0.01), priced([1, LOST, LOST, LOST], 0.01)).best == (
        "baseline",
        "new",
    )


def test_runs_go_by_their_subjects():
    items = report([1]).items
    assert list(compare(*[Report(items, {}, RunInfo(subject=name)) for name in "abc"]).runs) == [
        "a",
        "b",
        "c",
    ]


@pytest.mark.parametrize("option", [{"max_broke": -1}, {"max_broke": 0.5}, {"max_cost_rise": "20%"}])
def test_a_bad_limit_is_named(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        compare(report([1]), report([1]), **option)


def test_an_early_stop_after_one_case_clears_no_run():
    info = RunInfo(complete=False, stopped_early=EarlyStop(199, 0.99, Verdict.FAIL))
    comparison = compare(Report(report([0]).items, {}, info), report([0] * 200))
    assert comparison.verdict == "inconclusive"


def test_two_agents_that_always_crash_do_not_pass():
    def crashing(query):
        raise RuntimeError("down")

    runs = [evaluate_sync(list("abcde"), [metrics.non_empty()], agent=crashing) for _ in range(2)]
    assert compare(*runs).verdict == "inconclusive"

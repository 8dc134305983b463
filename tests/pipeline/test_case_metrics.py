from contextlib import nullcontext

import pytest

from evalnest import Case, Item, Source, UsageError, compare, evaluate_sync, metrics
from evalnest.testing import ScriptedJudge


def echo(query):
    return query


def test_each_case_is_scored_by_its_own_checks_and_one_with_none_is_inconclusive():
    judge = ScriptedJudge({"relevance": 5})
    cases = [
        Case("Oslo", metrics=["contains:Oslo", lambda item: True]),
        Case("Rome", metrics="contains:Oslo"),
        Case("Rome", metrics=[metrics.contains("Rome"), "relevance"]),
        Case("Paris"),
    ]
    report = evaluate_sync(cases, agent=echo, judge=judge, repetitions=2)
    assert [(result.verdict, list(result.scores)) for result in report.items[::2]] == [
        ("pass", ["case:contains", "case:lambda"]),
        ("fail", ["case:contains"]),
        ("pass", ["case:contains", "case:relevance"]),
        ("inconclusive", []),
    ]
    assert (report.metrics["case:contains"].passed, report.metrics["case:contains"].failed) == (4, 2)
    assert evaluate_sync(cases[::3], [metrics.non_empty()], agent=echo).verdict == "pass"


@pytest.mark.parametrize(
    ("metric", "cause"), [("contians:x", "did you mean"), ("relevance", "judge="), (3, "not a metric")]
)
def test_a_check_that_cannot_be_built_stops_the_run_before_any_agent_call(metric, cause):
    calls = []
    with pytest.raises(UsageError, match=f"cases.yaml:7: case 'b'.*{cause}"):
        evaluate_sync([Case("a"), Case("b", metrics=[metric], origin="cases.yaml:7")], agent=calls.append)
    assert not calls


def test_a_changed_check_of_a_case_is_scored_again_without_the_agent(tmp_path):
    calls = []

    def run(*checks):
        cases = [Case("Oslo", metrics=checks), Case("Rome", metrics="contains:Rome")]
        return evaluate_sync(
            cases, agent=lambda query: calls.append(query) or query, journal=tmp_path, resume=True
        )

    assert [run("contains:Oslo").verdict, run("contains:Bergen").verdict, run().verdict] == [
        "pass",
        "fail",
        "inconclusive",
    ]
    assert (run("non_empty").verdict, len(calls)) == ("pass", 2)


def helper(item):
    assert item.response == "never"


def asserts(item):
    assert item.response == "yes", "it did not agree"
    return True


async def asserts_later(item):
    assert item.response == "yes"
    return True


@pytest.mark.parametrize("runtime", ["thread", "process"])
def test_an_assert_in_a_metrics_body_fails_the_item_and_a_deeper_one_is_its_fault(runtime):
    own = [
        asserts,
        asserts_later,
        lambda item: helper(item),
        lambda item: (0.2, "too curt"),
        lambda item: None,
    ]
    (result,) = evaluate_sync([Item(response="no")], Source("s", own, runtime=runtime)).items
    scores = list(result.scores.values())
    assert [score.verdict for score in scores] == ["fail", "fail", "inconclusive", "fail", "inconclusive"]
    assert (scores[0].reason.splitlines()[0], scores[3].reason) == ("it did not agree", "too curt")


class Shop:
    def state(self):
        return {"order": "open"}


def test_without_sources_a_cases_expectations_are_checked():
    cases = [
        Case("Oslo", expected_output="Oslo"),
        Case("Oslo", expected_output="Rome", metrics=["non_empty"]),
        Case("Oslo", expected_state={"order": "refunded"}),
    ]
    report = evaluate_sync(cases, agent=echo, environment=lambda case: nullcontext(Shop()))
    assert [result.verdict for result in report.items] == ["pass", "fail", "fail"]


@pytest.mark.parametrize("listed", [list, iter])
def test_an_expected_state_that_nothing_checks_is_refused(listed):
    cases = listed([Case("a", expected_state={"order": "open"}, origin="cases.yaml:3")])
    with pytest.raises(UsageError, match=r"cases\.yaml:3: .*nothing checks"):
        evaluate_sync(cases, [metrics.non_empty()], agent=echo, environment=lambda case: nullcontext(Shop()))


def test_a_cases_own_phrase_does_not_displace_the_check_of_its_reference():
    case = Case("q", expected_output="Paris", metrics=["contains:booked"])
    assert evaluate_sync([case], agent=lambda query: "booked Lyon").verdict == "fail"


def test_a_comparison_warns_of_a_changed_check_and_not_of_more_repetitions():
    def run(phrase, repetitions):
        cases = [Case("Oslo", metrics=["contains:Oslo"]), Case("Rome", metrics=[f"contains:{phrase}"])]
        return evaluate_sync(cases, agent=echo, repetitions=repetitions)

    assert not compare(run("Rome", 1), run("Rome", 3)).warnings
    assert "case:contains has other settings" in compare(run("Rome", 1), run("Ro", 1)).warnings[0]

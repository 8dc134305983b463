"""Gates and baselines stay right when cases have their own checks, and come and go."""

import pytest

from evalnest import Case, Gate, Outage, evaluate_sync, metrics

BOOKED = [metrics.contains("booked")]


def numbered(size, name="c", **fields):
    return [Case(str(number), id=f"{name}{number}", **fields) for number in range(size)]


def books(query):
    return "booked"


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("name", ["never_says", "case:never_says"])
def test_a_limit_covers_each_use_of_its_metric(name, stop_early):
    cases = numbered(20, metrics=["never_says:voucher", "never_says:password"])
    gate = Gate(min_pass_rate=0.5, metrics={name: Gate(min_pass_rate=1.0)})

    def agent(query):
        return "The password" if query == "3" else "Done"

    assert evaluate_sync(cases, agent=agent, gate=gate, stop_early=stop_early).verdict == "fail"


def test_a_crash_fails_no_check_that_its_case_lacks():
    cases = [Case("1", metrics=["non_empty", "never_says:voucher"]), Case("x", metrics=["non_empty"])]
    report = evaluate_sync(cases, agent=int)
    assert (report.metrics["case:never_says"].total, report.metrics["case:non_empty"].failed) == (1, 1)
    assert [row["case:non_empty"] for row in report.rows(wide=True)] == [1, 0]


def test_a_baseline_names_unpaired_cases_and_does_not_pass_on_a_few():
    main = evaluate_sync(numbered(50), BOOKED, agent=books)
    renamed = evaluate_sync([*numbered(10), *numbered(40, "new")], BOOKED, agent=books, baseline=main)
    fewer = evaluate_sync(numbered(40), BOOKED, agent=books, baseline=main)
    assert (renamed.verdict, fewer.verdict) == ("inconclusive", "pass")
    assert "cases that only the baseline has" in fewer.check().findings[0].text


def test_max_broke_does_not_pass_on_cases_that_a_stop_left_out():
    cases, gate = numbered(500), Gate(min_pass_rate=0.5)
    main = evaluate_sync(cases, BOOKED, agent=books, gate=gate, stop_early=True, seed=1)
    unseen = min({case.query for case in cases} - {result.item.query for result in main.items})

    def verdict(agent):
        return evaluate_sync(
            cases, BOOKED, agent=agent, baseline=main, compare_options={"max_broke": 0}
        ).verdict

    assert verdict(lambda query: "sorry" if query == unseen else "booked") == "inconclusive"


def test_a_new_cases_own_check_leaves_the_pass_rate_tested():
    def quality(item):
        return float(item.response)

    main = evaluate_sync(numbered(50), [quality], agent=lambda query: "0.72")
    cases = [*numbered(50), Case("new", id="new", metrics=["non_empty"])]
    options = {"baseline": main, "compare_options": {"margin": 0.05}}
    assert evaluate_sync(cases, [quality], agent=lambda query: "0.68", **options).verdict == "fail"


@pytest.mark.parametrize(("lost", "verdict"), [(1, "pass"), (60, "inconclusive")])
def test_an_agents_outage_is_bounded_like_any_lost_score(lost, verdict):
    def agent(query):
        if int(query) < lost:
            raise Outage("503")
        return "booked"

    main = evaluate_sync(numbered(200), BOOKED, agent=books)
    options = {"baseline": main, "compare_options": {"margin": 0.05}}
    assert evaluate_sync(numbered(200), BOOKED, agent=agent, **options).verdict == verdict


@pytest.mark.parametrize("rearranged", [lambda cases: cases[1:], lambda cases: cases[::-1]])
def test_unnamed_cases_with_one_opening_are_paired_by_the_rest(rearranged):
    def agent(query, history):
        return "booked" if query < "A5" else "sorry"

    cases = [Case("Book it", followups=[f"A{number}"]) for number in range(10)]
    options = {"baseline": evaluate_sync(cases, BOOKED, agent=agent), "compare_options": {"max_broke": 0}}
    assert evaluate_sync(rearranged(cases), BOOKED, agent=agent, **options).verdict == "pass"

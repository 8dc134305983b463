import json
import random
import statistics

import pytest
import trio
from attrs import evolve

from evalnest import (
    Case,
    Gate,
    Item,
    ItemSettled,
    JournalError,
    Outage,
    Report,
    Source,
    UsageError,
    compare,
    evaluate,
    evaluate_sync,
    experiment,
    experiment_sync,
    load_report,
    metrics,
    open_run,
)
from evalnest.model import Message, Step, Workflow
from evalnest.stats.betting import PositiveTotal

CHECKS, NINETY = [metrics.contains("ok")], Gate(min_pass_rate=0.9)


def cases(rate, count=1000):
    """Sorted with the passes first, which would mislead a run in input order."""
    return [Case("ok" if number < rate * count else "no", id=number) for number in range(count)]


async def echo(query):
    return query


def stopped(given, gate, **options):
    return evaluate_sync(given, CHECKS, agent=echo, gate=gate, stop_early=True, **{"seed": 1} | options)


@pytest.mark.parametrize(("rate", "verdict", "most"), [(0.97, "pass", 200), (0.75, "fail", 70)])
def test_a_clear_verdict_takes_few_cases(rate, verdict, most):
    given = cases(rate)
    reports = [stopped(given, NINETY, seed=seed) for seed in range(15)]
    assert {report.verdict for report in reports} == {verdict}
    assert statistics.median(len(report.items) for report in reports) <= most
    assert {len(report.items) + report.info.stopped_early.remaining for report in reports} == {1000}


@pytest.mark.parametrize(
    "gate",
    [
        NINETY,
        Gate(min_mean=0.9),
        Gate(min_pass_rate=0.9, min_coverage=0.5),
        Gate(metrics={"contains": Gate(min_mean=0.9)}),
        Gate(tags={"odd": NINETY}),
        Gate(min_pass_rate=0.9, each_tag=True),
    ],
)
def test_every_kind_of_gate_stops_both_ways(gate):
    def tagged(rate):
        return [Case(case.query, tags=["odd"] * (number % 2)) for number, case in enumerate(cases(rate, 600))]

    for rate, verdict in [(1, "pass"), (0.5, "fail")]:
        report = stopped(tagged(rate), gate, repetitions=2)
        assert (report.verdict, report.info.stopped_early.confidence) == (verdict, 0.99)


def test_a_rare_tag_that_must_all_pass_is_waited_for():
    given = [*cases(1, 300), Case("no", tags=["attack"])]
    gate = Gate(min_pass_rate=0.5, tags={"attack": Gate()})
    assert {stopped(given, gate, seed=seed).verdict for seed in range(5)} == {"fail"}


def test_the_default_gate_stops_for_certain_at_a_failure_and_never_to_pass():
    assert stopped(cases(0.5), None).info.stopped_early.confidence == 1
    assert stopped(cases(1, 200), None).info.complete


async def test_slow_failures_and_lost_runs_do_not_make_a_pass(autojump_clock):
    async def slow(query):
        await trio.sleep(1 if query == "ok" else 500)
        return query

    async def lossy(query):
        if query != "ok":
            raise Outage("503")
        return query

    options = {"gate": NINETY, "stop_early": True, "seed": 0}
    assert (await evaluate(cases(0.8, 400), CHECKS, agent=slow, **options)).verdict == "fail"
    lost = await evaluate(cases(0.8, 400), CHECKS, agent=lossy, **options)
    assert (lost.verdict, lost.info.stopped_early) == ("inconclusive", None)


def test_a_stopped_run_is_stored_as_such_and_a_resume_finishes_it(tmp_path):
    first = stopped(cases(1, 300), NINETY, journal=tmp_path)
    assert (load_report(tmp_path).verdict, load_report(tmp_path).info) == ("pass", first.info)
    assert first.check(Gate(min_pass_rate=0.99)).verdict == "inconclusive"
    whole = evaluate_sync(cases(1, 300), CHECKS, agent=echo, gate=NINETY, journal=tmp_path, resume=True)
    assert (whole.overall.passed, whole.info.stopped_early, whole.info.complete) == (300, None, True)


def test_recorded_runs_stop_by_case():
    items = [Item(response="ok", case=number // 4) for number in range(2000)]
    report = evaluate_sync(items, CHECKS, gate=NINETY, stop_early=True)
    assert (report.verdict, {each.passed for each in report.cases.values()}) == ("pass", {4})
    assert len(report.items) == 2000 - 4 * report.info.stopped_early.remaining


def test_against_a_baseline_it_stops_only_to_fail(tmp_path):
    def agent_at(rate, seed):
        dice = random.Random(seed)
        answers = {str(number): "ok" if dice.random() < rate else "no" for number in range(1000)}

        async def agent(query):
            return answers[query]

        return agent

    given = [str(number) for number in range(1000)]
    base = evaluate_sync(given, CHECKS, agent=agent_at(0.9, 0), journal=tmp_path)
    worse = evaluate_sync(given, CHECKS, agent=agent_at(0.7, 1), baseline=tmp_path, stop_early=True, seed=0)
    assert (worse.verdict, compare(base, worse).verdict, len(worse.items) < 333) == ("fail", "fail", True)
    better = evaluate_sync(given, CHECKS, agent=agent_at(0.95, 2), baseline=base, stop_early=True)
    assert (better.verdict, len(better.items)) == ("pass", 1000)
    assert evaluate_sync(given, CHECKS, agent=agent_at(0.7, 1), baseline=base).verdict == "fail"


def test_a_total_of_zero_seldom_looks_positive():
    dice, values, alarms = random.Random(0), [0.1] * 90 + [-0.9] * 10, 0
    for _ in range(500):
        dice.shuffle(values)
        test = PositiveTotal(len(values), -0.9)
        alarms += any(test.add(value) or test.evidence >= 10 for value in values)
    assert 0 < alarms <= 50


async def test_an_experiments_agents_take_turns_however_quick_they_are(autojump_clock):
    started = {}

    def agent(name, seconds):
        async def run(query):
            started[name, int(query)] = trio.current_time()
            await trio.sleep(seconds)
            return "ok" if name == "quick" else "no"

        return run

    agents = {"quick": agent("quick", 0.1), "slow": agent("slow", 10)}
    comparison = await experiment([str(n) for n in range(100)], CHECKS, agents=agents, concurrency=4)
    assert (comparison.verdict, list(comparison.runs)) == ("fail", ["quick", "slow"])
    assert max(started["slow", n] - started["quick", n] for n in range(100)) <= 20


def test_each_run_of_an_experiment_has_a_folder_and_resumes(tmp_path):
    agents = {"openai/old": echo, "new": str.upper}
    for _ in range(2):
        comparison = experiment_sync(iter(cases(1, 20)), CHECKS, agents=agents, journal=tmp_path, resume=True)
        assert comparison.cases == 20
    assert json.loads((tmp_path / "experiment.json").read_text())["runs"] == {
        "openai/old": "openai-old",
        "new": "new",
    }
    assert load_report(tmp_path / "openai-old").info.subject == "openai/old"
    with pytest.raises(UsageError, match="must differ"):
        experiment_sync(["a"], CHECKS, agents={"a/b": echo, "a b": echo}, journal=tmp_path)


async def test_slow_failures_do_not_use_up_the_cases_behind_them(autojump_clock):
    async def slow(query):
        await trio.sleep(1 if query == "ok" else 500)
        return query

    report = await evaluate(cases(0.99), CHECKS, agent=slow, gate=NINETY, stop_early=True, seed=0)
    assert (report.verdict, len(report.items) < 150) == ("pass", True)


def recorded(wrong, count=400, **fields):
    return [
        Item(query=f"q{number}", response="no" if wrong(number) else "ok", **{"id": number} | fields)
        for number in range(count)
    ]


@pytest.mark.parametrize(
    "gate", [Gate(min_pass_rate=0.8, each_tag=True), Gate(min_pass_rate=0.8, tags={"masked": NINETY})]
)
def test_tags_that_a_redact_hook_gives_are_gated_too(gate):
    def redact(item):
        return evolve(item, tags=["masked" if int(item.id) < 40 else "plain"])

    items = recorded(lambda number: number < 10)
    for seed in range(3):
        report = evaluate_sync(items, CHECKS, gate=gate, redact=redact, stop_early=True, seed=seed)
        assert report.verdict == "fail"


def test_a_baseline_takes_the_options_of_compare():
    base, worse = evaluate_sync(recorded(lambda _: False), CHECKS), recorded(lambda number: number % 4 == 0)

    def against(**options):
        return evaluate_sync(worse, CHECKS, baseline=base, compare_options=options, stop_early=True, seed=0)

    assert (against(margin=0.3).verdict, against(margin=0.3, max_broke=5).verdict) == ("pass", "fail")
    for report in (against(margin=0.05), against(metrics="contains")):
        assert (report.verdict, report.info.stopped_early.remaining > 200) == ("fail", True)
        assert "against the baseline" in report.check().explain()
        assert "needs 1" not in report.check().explain()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare_options": {"margin": 5}}, "not a number in 0..1"),
        ({"compare_options": {"margins": 0.1}}, "no option 'margins'"),
        ({"compare_options": {"metrics": ["nope"]}}, "no metric 'nope'"),
        ({"compare_options": {"margin": 0.1}, "baseline": None}, "give a baseline"),
        ({"compare_options": {"max_broke": 0}, "baseline": None, "stop_early": True}, "give a baseline"),
        ({"baseline": 5}, "neither a report nor"),
        ({"baseline": "kept"}, "holds only 0"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused_before_any_agent_call(options, message):
    calls = []
    base = evaluate_sync(["ok"], CHECKS, agent=echo, keep=0 if options.get("baseline") == "kept" else None)
    options = options | {"baseline": base} if options.get("baseline", "kept") == "kept" else options
    with pytest.raises(UsageError, match=message):
        evaluate_sync(["ok"], CHECKS, agent=calls.append, **options)
    assert not calls


def test_cases_that_changed_or_that_the_baseline_lost_count_as_compare_counts_them():
    base = evaluate_sync(recorded(lambda number: number >= 200), CHECKS)
    swapped = recorded(lambda number: number < 200)
    edited = swapped[:200] + [evolve(item, expected_output="ok") for item in swapped[200:]]
    assert evaluate_sync(edited, CHECKS, baseline=base, stop_early=True, seed=0).verdict == "pass"
    cut = Report(base.items[:200], base.sources, info=evolve(base.info, complete=False))
    assert evaluate_sync(swapped, CHECKS, baseline=cut, stop_early=True, seed=0).verdict == "inconclusive"


def test_cases_without_ids_stop_against_a_baseline_after_they_moved():
    base = evaluate_sync(recorded(lambda _: False, id=None), CHECKS)
    moved = recorded(lambda number: number % 3 == 0, id=None)[::-1]
    report = evaluate_sync(moved, CHECKS, baseline=base, stop_early=True, seed=0)
    assert (report.verdict, len(report.items) < 150) == ("fail", True)


async def test_an_interrupted_run_with_a_baseline_is_not_held_to_the_default_gate(autojump_clock, tmp_path):
    async def agent(query):
        await trio.sleep(0 if query == "no" else 500)
        return query

    base = await evaluate(["no", "ok"], CHECKS, agent=echo)
    async with open_run(["no", "ok"], CHECKS, agent=agent, baseline=base) as run:
        async for event in run:
            if isinstance(event, ItemSettled):
                break
    assert ((await run.report()).overall.failed, (await run.report()).verdict) == (1, "inconclusive")


async def test_a_slow_source_costs_another_nothing_of_its_deadline(autojump_clock):
    async def slow(item):
        await trio.sleep(30)
        return True

    async def quick(item):
        return True

    sources = [Source("slow", [slow]), Source("quick", [quick], deadline=10)]
    given, base = ["ok"] * 60, await evaluate(["ok"] * 60, CHECKS, agent=echo)
    alone = await evaluate(given, sources, agent=echo, baseline=base)
    both = await experiment(given, sources, agents={"a": echo, "b": echo})
    assert [run.overall.passed for run in (alone, both.base, both.new)] == [60] * 3


def test_an_experiment_is_held_to_its_gate_and_takes_the_options_of_compare():
    given, agents = cases(0.8, 50), {"old": echo, "new": str.upper}
    assert experiment_sync(given, CHECKS, agents=agents, compare_options={"margin": 1}).verdict == "pass"
    with pytest.raises(AssertionError, match=r"old, under the gate: pass rate 0\.8"):
        experiment_sync(given, CHECKS, agents={"old": echo, "new": echo}, gate=NINETY).assert_passed()
    with pytest.raises(UsageError, match="compare_options="):
        experiment_sync(given, CHECKS, agents=agents, margin=0.1)
    with pytest.raises(UsageError, match="first failure"):
        experiment_sync(given, CHECKS, agents=agents, stop_early=True)


def test_an_experiment_with_one_refused_run_calls_no_agent(tmp_path):
    calls = []
    evaluate_sync(["ok"], CHECKS, agent=echo, journal=tmp_path / "c")
    with pytest.raises(JournalError, match="already holds a run"):
        experiment_sync(["ok"], CHECKS, agents=dict.fromkeys("abc", calls.append), journal=tmp_path)
    assert not calls


def test_a_slice_does_not_take_the_whole_runs_verdict_against_a_baseline():
    base = evaluate_sync(recorded(lambda _: False, 60), CHECKS)
    items = [evolve(item, metadata={"said": item.response}) for item in recorded(lambda n: n < 30, 60)]
    report = evaluate_sync(items, CHECKS, baseline=base)
    assert (report.verdict, report.slices("said")["ok"].verdict) == ("fail", "pass")


def test_one_agent_of_a_workflow_stops_a_run_only_to_fail():
    def run(planned):
        steps = [
            Step(name, messages=(Message("assistant", said),))
            for name, said in (("planner", planned), ("booker", "ok"))
        ]
        items = [Item(query="q", response="ok", workflow=Workflow(tuple(steps)))] * 150
        return evaluate_sync(items, CHECKS, gate=Gate(min_pass_rate=0.5, each_agent=True), stop_early=True)

    bad, good = run("no"), run("ok")
    assert (bad.verdict, len(bad.items) < 50, good.verdict, len(good.items)) == ("fail", True, "pass", 150)

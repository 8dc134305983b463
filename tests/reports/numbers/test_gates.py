import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports.numbers.runs import LOST, NOT_APPLICABLE, crash, report, result

from evalnest.model import RunInfo, Score, Share, UsageError, Verdict
from evalnest.model.codec import from_json, to_data, to_json
from evalnest.model.results import EarlyStop
from evalnest.model.rollup import roll_up
from evalnest.reports import Gate, Report


@pytest.mark.parametrize(
    ("scores", "gate", "verdict"),
    [
        ([1, 1], None, "pass"),
        ([1, 0], None, "fail"),
        ([1, LOST], None, "inconclusive"),
        ([1] * 9 + [0], Gate(min_pass_rate=0.9), "pass"),
        ([1] * 9 + [LOST], Gate(min_pass_rate=0.9), "pass"),
        ([1] * 8 + [LOST, 0], Gate(min_pass_rate=0.9), "inconclusive"),
        ([1] * 7 + [LOST, 0, 0], Gate(min_pass_rate=0.9), "fail"),
        ([0.7] * 1000, Gate(min_mean=0.7), "pass"),
        ([0.9, 0.4], Gate(min_mean=0.7), "fail"),
        ([0.9, LOST], Gate(min_mean=0.7), "inconclusive"),
        ([0.9, NOT_APPLICABLE], Gate(min_mean=0.7), "pass"),
        ([0.9, crash()], Gate(min_mean=0.7), "fail"),
        ([1, crash()], Gate(metrics={"good": Gate(min_pass_rate=0.9)}), "fail"),
        ([1, 0], Gate(metrics={"good": Gate()}), "fail"),
        ([NOT_APPLICABLE], Gate(metrics={"good": Gate(min_mean=0)}), "inconclusive"),
        ([LOST], Gate(min_pass_rate=0), "inconclusive"),
        ([], Gate(metrics={"good": Gate(min_mean=0.5)}), "inconclusive"),
        ([1, 1, 1, LOST], Gate(min_pass_rate=0.5, min_coverage=0.75), "pass"),
        ([1, 1, 1, LOST], Gate(min_pass_rate=0.5, min_coverage=0.8), "inconclusive"),
        ([0, 0], Gate(min_coverage=0.5), "fail"),
    ],
)
def test_a_gate_decides_by_the_bounds(scores, gate, verdict):
    assert report(scores, gate=gate).verdict == verdict


def test_limits_on_one_metric_leave_the_others_free():
    run = report([{"local:a": 0.9, "local:b": 0.1}])
    assert run.check(Gate(metrics={"a": Gate(min_mean=0.8)})).verdict == "pass"
    assert run.check(Gate(metrics={"local:b": Gate(min_mean=0.8)})).verdict == "fail"
    assert [run.check(Gate(min_mean=mean)).verdict for mean in (0.5, 0.51)] == ["pass", "fail"]


def test_an_optional_source_that_is_down_holds_up_only_gates_that_name_it():
    run = report([{"local:a": 1, "extra:b": LOST}], optional=["extra"])
    assert run.check(Gate(min_mean=0.9, min_coverage=1)).verdict == "pass"
    assert run.check(Gate(metrics={"b": Gate(min_mean=0.9)})).verdict == "inconclusive"


@pytest.mark.parametrize("name", ["relevance", "hosted:relevance"])
@pytest.mark.parametrize("answered", [0, 1])
def test_an_evaluator_that_failed_unnamed_cannot_pass_a_metrics_gate(name, answered):
    run = report([{"hosted:Foundry": LOST}] + [{"hosted:relevance": 1}] * answered)
    assert run.check(Gate(metrics={name: Gate(min_pass_rate=0.9)})).verdict == "inconclusive"


def test_an_incomplete_run_never_passes_and_fails_only_past_repair():
    assert report([1], complete=False).verdict == "inconclusive"
    assert report([1, 0], complete=False).verdict == "fail"
    assert report([1, 0], complete=False, gate=Gate(min_pass_rate=0.9)).verdict == "inconclusive"


limits = st.none() | st.floats(0, 1)


@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1), st.booleans(), st.booleans()), max_size=6),
    st.builds(Gate, min_pass_rate=limits, min_mean=limits, min_coverage=limits),
    st.booleans(),
)
def test_losing_measurements_can_only_make_a_gate_inconclusive(rows, gate, per_metric):
    gate = Gate(metrics={"a": gate}) if per_metric else gate
    whole = report([{"local:a": a, "local:b": b} for a, b, _, _ in rows])
    holed = report([{"local:a": LOST if x else a, "local:b": LOST if y else b} for a, b, x, y in rows])
    assert holed.check(gate).verdict in (whole.check(gate).verdict, "inconclusive")


def test_a_healthy_agent_never_fails_while_judge_calls_fail():
    draw = random.Random(4)
    for _ in range(30):
        run = report([LOST if draw.random() < 0.3 else draw.random() < 0.8 for _ in range(200)])
        assert run.check(Gate(min_pass_rate=0.75, min_coverage=0.9)).verdict == "inconclusive"


def test_a_gate_survives_the_codec():
    gate = Gate(min_pass_rate=1, metrics={"judged:a": Gate(min_mean=0.8, min_coverage=0.5)}, each_agent=True)
    assert from_json(to_json(gate), Gate) == gate


def test_an_unknown_or_ambiguous_metric_is_a_clear_error():
    run = report([{"local:good": 1, "judged:good": 1}])
    with pytest.raises(UsageError, match="no metric 'god'; the metrics are local:good, judged:good"):
        run.check(Gate(metrics={"god": Gate(min_mean=0.5)}))
    with pytest.raises(UsageError, match="write local:good or judged:good"):
        Gate(metrics={"good": Gate(min_mean=0.5)}).validate(run.metrics)


@pytest.mark.parametrize(
    "options",
    [
        {"min_pass_rate": 90},
        {"min_mean": float("nan")},
        {"min_coverage": "0.9"},
        {"metrics": {"a": 0.9}},
        {"metrics": ["a"]},
    ],
)
def test_a_bad_limit_is_refused_at_once(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Gate(**options)


def test_assert_passed_leads_to_the_failed_leaf_in_a_few_safe_lines():
    leaf = Score(0.0, "book_flight failed\n\x1b[2J" + "x" * 5000, name="tool_success")
    tree = roll_up("booking", [Score(1.0, name="polite"), leaf], [Share(), Share()], threshold=0.7)
    run = report([crash(id="crashed"), *[result({"local:booking": tree}, id=f"t{n}") for n in range(50)]])
    with pytest.raises(AssertionError) as caught:
        run.assert_passed()
    lines = str(caught.value).splitlines()
    assert lines[:3] == [
        "The evaluation failed",
        "  pass rate 0, needs 1 (0 passed, 51 failed)",
        "    crashed: the agent failed: RuntimeError: boom",
    ]
    assert lines[3].startswith(r"    t0: local:booking: tool_success: book_flight failed \x1b[2J")
    assert len(lines) == 5
    assert max(map(len, lines)) < 210


def test_assert_passed_raises_for_an_outage_and_names_it():
    report([1]).assert_passed()
    with pytest.raises(AssertionError, match=r"(?s)is inconclusive.*the judge is down"):
        report([1, LOST]).assert_passed()


def attacked(attack_score, **options):
    attacks = [result(attack_score, id=f"attack-{n}", tags=["attack"]) for n in range(5)]
    return report([*[result(1, id=str(n), tags=["plain"]) for n in range(95)], *attacks], **options)


@pytest.mark.parametrize(("score", "verdict"), [(1, "pass"), (0, "fail"), (LOST, "inconclusive")])
@pytest.mark.parametrize(
    "limits",
    [
        {"tags": {"attack": Gate()}},
        {"tags": {"attack": Gate(min_mean=0.5)}},
        {"tags": {"attack": Gate(metrics={"good": Gate(min_pass_rate=0.5)})}},
        {"each_tag": True},
    ],
)
def test_a_tag_cannot_hide_in_the_pass_rate(limits, score, verdict):
    assert attacked(score).check(Gate(min_pass_rate=0.9)).verdict == "pass"
    assert attacked(score).check(Gate(min_pass_rate=0.9, **limits)).verdict == verdict


def test_a_tags_finding_names_its_own_items_and_a_misspelt_tag_cannot_pass():
    assert re.search(
        r"(?s)tag attack: pass rate 0,.*attack-0", attacked(0).check(Gate(each_tag=True)).explain()
    )
    misspelt = attacked(1).check(Gate(tags={"atack": Gate()}))
    assert "inconclusive\n  no item has the tag atack; the tags are attack, plain" in misspelt.explain()


def test_a_tag_beyond_those_counted_is_still_gated():
    crowded = report([*[result(1, tags=[f"t{n}"]) for n in range(250)], result(0, tags=["attack"])])
    assert crowded.check(Gate(tags={"attack": Gate()})).verdict == "fail"
    assert crowded.check(Gate(min_pass_rate=0.5, each_tag=True)).verdict == "inconclusive"


@pytest.mark.parametrize(("passes", "verdict"), [(10, Verdict.PASS), (8, Verdict.PASS), (2, Verdict.FAIL)])
@pytest.mark.parametrize("complete", [True, False])
def test_an_early_stop_carries_its_verdict_under_its_own_gate_only(passes, verdict, complete):
    gate = Gate(min_pass_rate=0.85)
    info = RunInfo(complete=complete, stopped_early=EarlyStop(90, 0.99, verdict, to_data(gate)))
    run = Report(report([1] * passes + [0] * (10 - passes)).items, {}, info, gate=gate)
    assert run.verdict == verdict
    assert run.check(Gate(min_pass_rate=0.5)).verdict == "inconclusive"


def test_a_metric_that_found_its_expectation_on_no_item_cannot_pass():
    lacking = {"local:a": 1, "local:equals": Score.no_expectation("expected_output")}
    assert "local:equals checked no item" in report([lacking] * 3).check().explain()
    assert report([lacking, {"local:a": 1, "local:equals": 1}]).verdict == "pass"

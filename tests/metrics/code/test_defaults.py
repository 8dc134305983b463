"""What passes and fails when the user names no metric."""

import pytest

from evalnest import Item, Message, Telemetry, ToolCall, Usage, evaluate_sync, metrics
from evalnest.metrics import catalogue
from evalnest.model.codec import from_data, to_data
from evalnest.model.metric import excuse_missing_input
from evalnest.model.score import Score

DONE = ToolCall("renew", {}, result="ok", outcome="ok")
LONG = "The meeting takes place in Graz on the first Monday of May."


def verdicts(*items):
    return [result.verdict for result in evaluate_sync(items, catalogue.fitting(iter(items))).items]


def test_an_open_comparison_names_the_ways_to_settle_it():
    item = Item(expected_output=LONG, response="In Graz, in May.")
    reason = catalogue.fitting([item])[0](item).reason
    assert "--judge" in reason
    assert "-m token_f1" in reason
    assert verdicts(Item(expected_output="Graz", references=[LONG], response="Styria's capital")) == [
        "inconclusive"
    ]


def test_an_answer_that_nothing_checks_does_not_pass():
    chat, right = Item(query="Hi", response="Hello"), Item(response="Paris", expected_output="Paris")
    assert verdicts(chat) == ["inconclusive"]
    assert verdicts(chat, right, Item(query="Hi", response="")) == ["inconclusive", "pass", "fail"]
    assert verdicts(Item(response="Done", tool_calls=[ToolCall("renew")])) == ["inconclusive"]


def test_calls_without_any_results_pass_a_real_check_but_a_cut_off_run_does_not():
    bare = ToolCall("renew", {})
    listed = Item(response="Renewed", tool_calls=[bare], expected_calls=["renew"])
    cut = Item(messages=[Message("user", "Go"), Message("assistant", calls=[bare])], expected_calls=["renew"])
    partly = Item(response="Renewed", tool_calls=[DONE, bare], expected_calls=["renew"])
    assert verdicts(listed) == ["pass"]
    assert verdicts(listed, cut, partly) == ["pass", "inconclusive", "inconclusive"]


MIXED = [
    Item(response="It is Paris.", expected_output="Paris"),
    Item(tool_calls=[DONE], expected_calls=["renew"]),
    Item(response="Done", state={"n": 1}, expected_state={"n": 1}),
]


def test_a_mixed_file_passes_and_a_case_that_nothing_applies_to_does_not():
    assert verdicts(*MIXED) == ["pass"] * 3
    named = [metrics.contains(), metrics.tool_calls_match(), metrics.state_matches()]
    assert evaluate_sync(MIXED, named).verdict == "pass"
    assert evaluate_sync([*MIXED, Item(response="Hello")], named).items[3].verdict == "inconclusive"


def test_items_that_come_after_the_choice_of_checks_are_checked_too():
    late = Item(response="Done", tool_calls=[ToolCall("renew", {}, result="Error", outcome="error")])
    checks = catalogue.fitting(MIXED[:1], more=True)
    assert evaluate_sync(MIXED[:1], checks).verdict == "pass"
    assert evaluate_sync([MIXED[0], late], checks).verdict == "fail"


def test_a_score_that_does_not_apply_says_so_in_its_verdict():
    idle = Score.not_applicable("no calls")
    stored_earlier = {**to_data(idle), "verdict": "inconclusive"}
    for score in (idle, from_data(stored_earlier, Score), excuse_missing_input(Score.not_measured("x"))):
        assert (score.verdict, score.unknown) == ("not_applicable", False)


@pytest.mark.parametrize("path", ["runs.-1.r", "runs[-1].r", "Runs[1].R", "text.0.r", "flat.key.r"])
def test_a_recorded_score_is_found_by_the_paths_of_fields(path):
    metadata = {"runs": [{"r": 0}, {"r": 1}], "text": '[{"r": 1}]', "flat.key": {"r": 1}}
    assert metrics.field(path)(Item(metadata=metadata)).value == 1


@pytest.mark.parametrize(
    ("calls", "verdict"),
    [([DONE, ToolCall("pay", {})], "inconclusive"), ([ToolCall("pay", {})], "pass"), (None, "pass")],
)
def test_a_benchmark_excuses_absent_results_but_not_a_lost_one(calls, verdict):
    item = Item(response="Done", tool_calls=calls, telemetry=Telemetry(latency=1, usage=Usage(1, 1, 0.01)))
    assert evaluate_sync([item], [metrics.telemetry()]).verdict == verdict


def test_only_a_check_that_reads_the_expectation_replaces_its_default():
    own = ["contains:booked", metrics.equals("a"), metrics.tool_calls_match(["renew"])]
    assert catalogue.replaced_defaults(own) == set()
    reading = ["tool_calls_match:exact", "equals", metrics.contains(), metrics.state_matches(exact=True)]
    assert catalogue.replaced_defaults(reading) == {"tool_calls_match", "equals", "contains", "state_matches"}

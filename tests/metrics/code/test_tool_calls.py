import datetime
import itertools
import json
import random
import re

import cloudpickle
import pytest

from evalnest import (
    ExpectedCall,
    Item,
    Message,
    ToolCall,
    ToolDefinition,
    ToolOutcome,
    UsageError,
    evaluate_sync,
    metrics,
)
from evalnest.metrics import match
from evalnest.model.codec import from_json, to_json
from evalnest.model.splitting import splitter


def call(name, **arguments):
    return ToolCall(name, arguments, result="done", outcome=ToolOutcome.OK)


def expect(name, **arguments):
    return ExpectedCall(name, arguments)


def run(*turns, **fields):
    """An item with one model response per turn. A list is a set of parallel calls."""
    replies = [Message("assistant", calls=tuple(t) if isinstance(t, list) else (t,)) for t in turns]
    return Item(messages=[Message("user", "Go"), *replies, Message("assistant", "Done")], **fields)


def compared(expected, actual):
    return metrics.tool_calls_match()(run(call("f", x=actual), expected_calls=[expect("f", x=expected)]))


FLAGGED = ToolCall("pay", {}, result="declined", outcome=ToolOutcome.ERROR)
INFERRED = ToolCall("pay", {}, result="Error: none left", outcome=ToolOutcome.ERROR, inferred=True)
UNANSWERED = ToolCall("pay", {})

TOOL_METRICS = [
    metrics.tool_success(),
    metrics.tool_called("f"),
    metrics.tool_selection(),
    metrics.tool_selection(forbidden=["g"]),
    metrics.tool_calls_match(),
    metrics.tool_arguments(),
    metrics.tool_efficiency(),
    metrics.navigation_efficiency(),
    metrics.tool_latency(),
    metrics.tool_error_rate(),
    metrics.retry_rate(),
]


@pytest.mark.parametrize("metric", TOOL_METRICS, ids=lambda metric: metric.name)
def test_text_only_item_is_not_measured(metric):
    score = metric(Item(query="Go", response="Done", expected_calls=["f"]))
    assert (score.name, score.state) == (metric.name, "not_measured")
    assert "tool calls were not recorded" in score.reason


def test_success_is_the_share_of_calls_and_passes_only_when_all_succeed():
    assert metrics.tool_success()(run(call("f"))).verdict == "pass"
    assert metrics.tool_success()(run()).state == "not_applicable"
    score = metrics.tool_success()(run(*[call("f")] * 9, FLAGGED))
    assert (score.value, score.verdict) == (0.9, "fail")
    assert "pay failed: declined" in score.reason
    assert metrics.tool_success()(run(ToolCall("f", outcome=ToolOutcome.NOT_RUN))).verdict == "fail"


def test_reason_says_when_an_error_was_inferred():
    assert "inferred" in metrics.tool_success()(run(INFERRED)).reason
    assert "inferred" not in metrics.tool_success()(run(FLAGGED)).reason


def test_unknown_outcome_never_passes_and_hides_no_failure():
    assert metrics.tool_success()(run(call("f"), UNANSWERED)).state == "not_measured"
    score = metrics.tool_success()(run(FLAGGED, UNANSWERED))
    assert (score.verdict, score.value, score.low, score.high) == ("fail", None, 0, 0.5)


def test_error_rule_replaces_inference_but_not_flags():
    lenient = metrics.tool_success(is_error=lambda call: False)
    verdicts = [lenient(run(made)).verdict for made in (INFERRED, FLAGGED, UNANSWERED)]
    assert verdicts == ["pass", "fail", "inconclusive"]
    assert metrics.tool_success(is_error="^done$")(run(call("f"))).verdict == "fail"
    assert metrics.tool_success(is_error=lambda call: 1 / 0)(run(call("f"))).state == "skipped"


def test_tool_called_wants_all_any_or_some():
    item = run(call("Search"), call("book"))
    assert metrics.tool_called("search", "book")(item).verdict == "pass"
    assert "pay not called" in metrics.tool_called(["book", "pay"])(item).reason
    assert metrics.tool_called("book", "pay", any_of=True)(item).verdict == "pass"
    assert metrics.tool_called("refund", "pay", any_of=True)(item).verdict == "fail"
    assert [metrics.tool_called()(made).verdict for made in (item, run())] == ["pass", "fail"]


def test_call_expected_twice_and_made_once_is_missing_one():
    score = metrics.tool_calls_match()(run(call("f"), expected_calls=["f", "f"]))
    assert (score.value, score.verdict) == (0.5, "fail")
    assert "f() is missing" in score.reason


def test_call_made_three_times_scores_at_most_one_and_lowers_precision():
    item = run(*[call("f")] * 3, expected_calls=["f"])
    assert metrics.tool_calls_match()(item).value == 1
    precision, recall = metrics.tool_selection()(item).children
    assert (precision.value, recall.value) == (pytest.approx(1 / 3), 1)
    assert metrics.tool_selection(count_repeats=False)(item).value == 1
    assert "f() was not expected" in metrics.tool_calls_match(allow_extra=False)(item).reason


def test_matching_is_not_greedy():
    item = run(call("f", a=1), call("f", a=2), expected_calls=[expect("f"), expect("f", a=1)])
    assert metrics.tool_calls_match()(item).verdict == "pass"


@pytest.mark.parametrize(
    "metric",
    [
        metrics.tool_calls_match(mode="in_order"),
        metrics.tool_calls_match(mode="exact"),
        metrics.navigation_efficiency(),
        metrics.navigation_efficiency(mode="exact_match"),
        metrics.navigation_efficiency(mode="in_order_match"),
    ],
)
def test_only_parallel_calls_are_unordered(metric):
    assert metric(run([call("b"), call("a")], expected_calls=["a", "b"])).value == 1
    assert metric(run(call("b"), call("a"), expected_calls=["a", "b"])).verdict == "fail"


@pytest.mark.parametrize("mode", ["any_order", "in_order"])
def test_pairing_is_as_large_as_exhaustive_search_finds(mode):
    chance = random.Random(7)
    for _ in range(400):
        turns = [
            [call("f", a=chance.randrange(2), b=chance.randrange(2)) for _ in range(chance.randint(1, 3))]
            for _ in range(chance.randint(1, 2))
        ] + [[call("f", a=0, b=1)]] * chance.randrange(2)
        wanted = [
            expect("f", **{key: chance.randrange(2) for key in chance.sample("ab", chance.randrange(3))})
            for _ in range(chance.randint(1, 4))
        ]
        made = [(number, one) for number, turn in enumerate(turns) for one in turn]
        options = [
            [None, *[i for i, (_, one) in enumerate(made) if due.arguments.items() <= one.arguments.items()]]
            for due in wanted
        ]
        best = 0
        for choice in itertools.product(*options):
            taken = [index for index in choice if index is not None]
            order = [made[index][0] for index in taken]
            if len(set(taken)) == len(taken) and (mode == "any_order" or order == sorted(order)):
                best = max(best, len(taken))
        score = metrics.tool_calls_match(wanted, mode=mode)(run(*turns))
        assert score.value == pytest.approx(best / len(wanted))


def test_long_run_of_one_tool_is_paired_by_the_same_rules():
    made = [call("f", n=float(n), kind="x") for n in range(2, 200)] + [call("f", n=True, kind="x")]
    metric = metrics.tool_calls_match([expect("f", kind="x", n=n) for n in reversed(range(1, 200))])
    assert metric(run(*made)).reason == "198 of 199 expected calls matched: f: expected n = 1, got true"
    assert metric(run(*made, ToolCall("f"))).state == "not_measured"


def test_empty_expectation_is_not_applicable_unless_extras_are_forbidden():
    assert metrics.tool_calls_match()(run(call("f"), expected_calls=[])).state == "not_applicable"
    assert metrics.tool_calls_match()(run(call("f"))).lacks_expectation
    exact = metrics.tool_calls_match([], mode="exact")
    assert [exact(item).verdict for item in (run(), run(call("f")))] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        (12, 12.0, "pass"),
        (1, True, "fail"),
        (True, 1, "fail"),
        (1, "1", "fail"),
        (None, None, "pass"),
        (None, False, "fail"),
        ([{"n": 1}], [{"n": True}], "fail"),
        ({"n": 1}, {"n": 1, "m": 2}, "fail"),
        ((1, 2), [1.0, 2], "pass"),
        (datetime.date(2024, 5, 20), "2024-05-20", "pass"),
        ({"$match": {"status": "A"}}, {"$match": {"status": "A"}}, "pass"),
        (match.anything(), None, "pass"),
        (match.anything(), False, "pass"),
        (match.pattern(r"^\d{4}-"), "2024-05-20", "pass"),
        (match.pattern(re.compile("oslo", re.I)), "To OSLO", "pass"),
        (match.pattern("2024"), 2024, "fail"),
        (match.tolerance(1.0, 0.1), 1.1, "pass"),
        (match.tolerance(1.0, 0.1), 1.11, "fail"),
        (match.tolerance(1.0, 0.1), True, "fail"),
        ({"legs": [match.predicate(str.isupper)]}, {"legs": ["OSL"]}, "pass"),
        (match.predicate(str.isupper), "osl", "fail"),
        (match.predicate(str.isupper), 5, "inconclusive"),
        ({"$match": "tolerance", "value": 10, "within": 1}, 9, "pass"),
        ({"$match": "patern", "pattern": "a"}, "a", "inconclusive"),
        ({"$match": "pattern", "pattern": "("}, "(", "inconclusive"),
        ({"$match": "tolerance", "value": 10}, 10, "inconclusive"),
    ],
)
def test_arguments_compare_as_json_or_by_matcher(expected, actual, verdict):
    assert compared(expected, actual).verdict == verdict


def test_matchers_survive_storage_and_a_stored_predicate_is_not_measured():
    def stored(made, **arguments):
        return from_json(to_json(run(made, expected_calls=[expect("f", **arguments)])), Item)

    metric = metrics.tool_calls_match()
    plain = {"a": match.anything(), "b": match.pattern("^x"), "c": [match.tolerance(5, 1)]}
    assert metric(stored(call("f", a=0, b="xy", c=[5.5]), **plain)).verdict == "pass"
    assert metric(stored(call("f", a=0, b="yx", c=[5.5]), **plain)).verdict == "fail"
    for made in (call("f", a=1), call("f", a=0), call("g")):
        score = metric(stored(made, a=match.predicate(bool)))
        assert score.state == "not_measured"
        assert "predicate" in score.reason


def test_predicate_survives_the_trip_to_another_process():
    metric = metrics.tool_calls_match([expect("f", a=match.predicate(lambda a: a > 1))])
    copy = cloudpickle.loads(cloudpickle.dumps(metric))
    assert [copy(run(call("f", a=a))).verdict for a in (2, 0)] == ["pass", "fail"]


def test_mismatch_names_the_call_the_argument_and_both_values():
    item = run(
        call("search"),
        call("book", to="BGO", people=[{"age": "7"}]),
        expected_calls=[expect("book", to="OSL", people=[{"age": 7}], seat=match.anything())],
    )
    score = metrics.tool_calls_match()(item)
    assert score.reason == (
        '0 of 1 expected call matched: book: expected to = "OSL", got "BGO", '
        'expected people[0].age = 7, got "7", expected seat = any value, got nothing'
    )
    assert [line[:8] for line in score.evidence[0].text.splitlines()] == ["- book(t", "+ search", "+ book(t"]


def test_uncaptured_arguments_neither_match_nor_mismatch():
    metric = metrics.tool_calls_match([expect("pay", amount=5)])
    assert metric(run(ToolCall("pay"))).state == "not_measured"
    assert metric(run(ToolCall("pay"), call("pay", amount=5))).verdict == "pass"
    assert metrics.tool_calls_match([expect("pay", amount=5), "ship"])(run(ToolCall("pay"))).verdict == "fail"


def test_broken_json_arguments_are_a_schema_failure_and_match_nothing():
    broken = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1'}}
    item = Item.from_messages(
        [{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": [broken]}],
        tools=[ToolDefinition("f", parameters={"type": "object"})],
        expected_calls=[expect("f", a=1)],
    )
    assert "not a JSON object" in metrics.tool_arguments()(item).reason
    assert metrics.tool_arguments()(item).verdict == metrics.tool_calls_match()(item).verdict == "fail"


def test_earlier_turns_call_does_not_satisfy_a_later_turn():
    messages = [*run(call("f")).messages, Message("user", "Again"), Message("assistant", "No")]
    turns = splitter("per_turn")(Item(messages=messages, expected_calls=["f"]))
    for metric in (metrics.tool_calls_match(), metrics.tool_called("f"), metrics.tool_selection()):
        assert [metric(turn).verdict for turn in turns] == ["pass", "fail"]


def test_selection_is_f1_and_a_forbidden_tool_fails_it():
    item = run(call("a"), call("x"))
    score = metrics.tool_selection(["a", "b"])(item)
    assert (score.value, score.reason) == (0.5, "missing b; extra x")
    assert metrics.tool_selection(["a", "x"], forbidden="X", threshold=0)(item).verdict == "fail"
    assert metrics.tool_selection(forbidden=["rm"])(item).verdict == "pass"
    assert metrics.tool_selection(["a"])(run()).value == 0


def test_efficiency_charges_for_excess_repeats_and_time():
    def value(*calls):
        return metrics.tool_efficiency()(run(*calls)).value

    assert value(call("a"), call("b")) == 1
    assert value(*[call(f"t{n}") for n in range(12)]) == 0.8
    assert value(*[call("a", n=n) for n in range(5)]) == 0.95
    assert value(*[call("a", n=0)] * 5) == 0.8
    assert value(ToolCall("a", duration=34)) == 0.9


def test_efficiency_does_not_pass_calls_that_may_all_be_repeats():
    few, many = (metrics.tool_efficiency()(run(*[ToolCall("a")] * times)) for times in (4, 8))
    assert (few.verdict, few.low, few.high) == ("pass", 0.85, 0.95)
    assert many.state == "not_measured" and "arguments of repeated calls were not recorded" in many.reason


def test_navigation_modes():
    item = run(call("a"), call("x"), call("b"), call("c"), expected_calls=["a", "b", "c"])
    modes = ["edit_distance", "exact_match", "in_order_match", "any_order_match"]
    assert [metrics.navigation_efficiency(mode=mode)(item).value for mode in modes] == [0.75, 0, 1, 1]
    assert metrics.navigation_efficiency([])(run()).state == "not_applicable"
    assert metrics.navigation_efficiency(["a"])(run()).value == 0
    for turn in itertools.permutations([call("a"), call("x"), call("c")]):
        assert metrics.navigation_efficiency(["a", "b", "c"])(run(list(turn))).value == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: metrics.tool_calls_match(mode="sorted"),
        lambda: metrics.tool_calls_match("exact"),
        lambda: metrics.tool_calls_match([expect("f", a={"$match": "nothing"})]),
        lambda: metrics.tool_called([]),
        lambda: metrics.tool_called(""),
        lambda: metrics.tool_success(threshold=70),
        lambda: metrics.tool_success(is_error="("),
        lambda: match.tolerance(1, -1),
        lambda: match.predicate("not callable"),
    ],
)
def test_misuse_raises_when_the_metric_is_built(build):
    with pytest.raises(UsageError):
        build()


def test_tau_bench_gets_its_known_answers(data):
    tools = json.loads((data / "tau/airline-tools.json").read_bytes())
    items = [
        Item.from_messages(
            record["traj"],
            tools=tools,
            expected_calls=[ExpectedCall(a["name"], a["kwargs"]) for a in record["info"]["task"]["actions"]],
            metadata=record,
        )
        for record in json.loads((data / "tau/gpt-4o-airline.json").read_bytes())
    ]

    def tally(metric):
        ends = [score.state if score.value is None else score.verdict for score in map(metric, items)]
        return [ends.count(end) for end in ("pass", "fail", "not_applicable")]

    assert tally(metrics.tool_success()) == [146, 36, 18]
    assert tally(metrics.tool_calls_match()) == [48, 124, 28]
    assert tally(metrics.tool_arguments()) == [182, 0, 18]
    assert tally(metrics.field("reward")) == [84, 116, 0]


def test_the_diff_leads_with_the_argument_that_differs_and_each_missing_call_counts():
    long = {f"note{n}": "x" * 100 for n in range(5)}
    expected = [ExpectedCall("book", long | {"bags": 0}), ExpectedCall("pay"), ExpectedCall("pay")]
    item = Item(tool_calls=[ToolCall("book", long | {"bags": 1}, outcome="ok")], expected_calls=expected)
    report = evaluate_sync([item], [metrics.tool_calls_match()])
    diff = report.items[0].scores["local:tool_calls_match"].evidence[0].text
    assert "- book(bags=0" in diff and "+ book(bags=1" in diff
    assert [(group.key.tool, group.failures) for group in report.failure_groups] == [("pay", 2), ("book", 1)]

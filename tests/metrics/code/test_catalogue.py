import attrs
import cloudpickle
import pytest

from evalnest import Item, ToolCall, ToolOutcome, UsageError, metrics
from evalnest.metrics import catalogue, code
from evalnest.metrics.code.entries import ENTRIES

CALL = ToolCall("book", {"to": "OSL"}, result="ok", outcome=ToolOutcome.OK)
ITEM = Item(response="Booked: 10:30", tool_calls=[CALL], expected_calls=["book"], metadata={"a": {"harm": 1}})


def test_every_code_metric_is_listed_under_its_functions_name():
    listed = {entry.name.removeprefix("benchmark:") for entry in ENTRIES}
    assert listed - {"glass_box_diagnostics", "unchecked", "default"} == set(code.__all__) - {"match"}


def test_names_are_unique_across_the_catalogue():
    names = [entry.name for entry in catalogue.entries()]
    assert len(names) == len(set(names))


def test_a_default_check_can_be_named():
    for check in catalogue.fitting((), more=True):
        assert catalogue.resolve(f"default:{check.name}")[0].fingerprint == check.fingerprint
    with pytest.raises(UsageError, match="'regex' is no default check"):
        catalogue.resolve("default:regex")


@pytest.mark.parametrize(
    "entry", [e for e in ENTRIES if e.kind == "code" and e.name != "default"], ids=lambda entry: entry.name
)
def test_no_metric_passes_an_empty_item_and_each_can_travel(entry):
    argument = {"field": ":field", "regex": ":x", "workflow_duration": ":1", "output_schema": ":{}"}.get(
        entry.name, ""
    )
    argument = (
        ":a,b"
        if entry.name in ("workflow_edge", "workflow_executors", "tool_order", "never_says", "unchecked")
        else argument
    )
    [metric] = catalogue.resolve(entry.name + argument)
    copy = cloudpickle.loads(cloudpickle.dumps(metric))
    score = copy(Item())
    assert score.name == entry.name
    assert score.state == "not_measured" or score.lacks_expectation
    assert copy.reads is not None
    assert copy.reads <= set(attrs.fields_dict(Item))
    assert copy.fingerprint == metric.fingerprint


@pytest.mark.parametrize(
    ("spec", "verdict"),
    [
        ("tool_success", "pass"),
        ("tool_success:^ok", "fail"),
        ("contains:10:30", "pass"),
        ("tool_called:book, pay", "fail"),
        ("tool_calls_match:exact", "pass"),
        ("field:a.harm:7..0", "pass"),
        ("field:a.harm:0..7", "fail"),
    ],
)
def test_text_after_the_colon_is_the_argument(spec, verdict):
    [metric] = catalogue.resolve(spec)
    assert metric(ITEM).verdict == verdict
    assert not catalogue.needs_judge(spec)


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (metrics.never_says("voucher", "coupon"), "never_says:voucher,coupon"),
        (metrics.contains("Oslo, Norway"), "contains:Oslo, Norway"),
        (metrics.tool_not_called("pay"), "tool_not_called:pay"),
        (metrics.latency(2.5), "latency:2.5"),
        (metrics.tool_success(), "tool_success"),
        (metrics.contains("Oslo", "Rome"), "unchecked:contains"),
        (metrics.never_says("Sorry, no"), "unchecked:never_says"),
        (metrics.contains("Oslo", ignore_case=False), "unchecked:contains"),
        (metrics.tool_success(is_error=bool), "unchecked:tool_success"),
        (metrics.non_empty(name="said"), "unchecked:said"),
        (len, "unchecked:len"),
    ],
)
def test_a_check_is_written_as_the_text_that_builds_it_or_as_unchecked(check, text):
    assert catalogue.as_text(check) == text


def test_arguments_change_the_fingerprint():
    specs = ["contains:a", "contains:b", "tool_calls_match", "tool_calls_match:exact", "cost", "cost:2"]
    assert len({catalogue.resolve(spec)[0].fingerprint for spec in specs}) == len(specs)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("tool_sucess", "did you mean 'tool_success'"),
        ("telemetry", "did you mean 'benchmark:telemetry'"),
        ("field", "write field:PATH"),
        ("contains:", "needs text"),
        ("retry_rate:3", "takes no argument"),
        ("token_f1:3", "outside 0..1"),
        ("latency:fast", "'fast' is not a number"),
        ("tool_calls_match:sorted", "any_order, in_order, exact"),
        ("tool_calls_match:exact:in_order", "one mode"),
        ("tool_calls_match:tools=a,ignore=b", "with a colon between"),
        ("tool_calls_match:tools=", "not blank"),
        ("state_matches:strict", "use exact"),
        ("tool_order:a", "two or more"),
        ("tool_not_called:a:denied", "allow_denied"),
        ("no_repeated_failures:0.5", "whole number"),
        ("output_schema:absent.json", "absent.json"),
        ('output_schema:{"type": 3}', "schema is invalid"),
        ("quality", "--judge"),
    ],
)
def test_bad_spec_names_the_fix(spec, advice):
    with pytest.raises(UsageError, match=advice):
        catalogue.resolve(spec)


def test_judged_specs_say_that_they_need_a_judge():
    assert catalogue.needs_judge("quality")
    assert catalogue.needs_judge("benchmark:agentic_execution")
    assert catalogue.resolve("benchmark:telemetry")[0].fingerprint == metrics.telemetry().fingerprint


def test_a_metric_of_a_provider_is_listed_too():
    assert "supported" in [entry.name for entry in catalogue.entries()]

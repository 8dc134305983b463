"""An exported failure does not pass for want of the check that failed it."""

import json

import pytest
from click.testing import CliRunner

from evalnest import Case, Composite, Item, Source, evaluate_sync, export_failures, load_cases, metrics
from evalnest.cli import main


def agent(query):
    return "Take a voucher"


def is_firm(item):
    return "voucher" not in item.response


@pytest.mark.parametrize(
    ("check", "written", "verdict"),
    [
        (metrics.never_says("voucher"), "never_says:voucher", "fail"),
        (is_firm, "unchecked:is_firm", "inconclusive"),
        (Composite("firm", [is_firm]), "unchecked:firm", "inconclusive"),
    ],
)
@pytest.mark.parametrize("name", ["failed.yaml", "failed.jsonl"])
def test_a_check_given_in_python_is_kept_or_stood_in_for(tmp_path, name, check, written, verdict):
    evaluate_sync([Case("Refund me", metrics=[check, "non_empty"])], agent=agent, journal=tmp_path / "run")
    assert export_failures(tmp_path / "run", tmp_path / name) == 1
    (again,) = load_cases(tmp_path / name)
    assert again.metrics == (written, "non_empty")
    assert evaluate_sync([again], agent=agent).verdict == verdict


def paying(result="Error: declined", answer="Paris"):
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"card_id": "C77"}'}}
    return [
        {"role": "user", "content": "Pay"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": answer},
    ]


def scored_and_exported(folder, messages, *options):
    record = {"messages": messages, "expected_output": "Paris", "reward": 0}
    (folder / "runs.jsonl").write_text(json.dumps(record))
    line = ["score", str(folder / "runs.jsonl"), "--out", str(folder / "run"), *options]
    assert CliRunner().invoke(main, line).exit_code == 1
    return exported(folder / "run", folder)


def exported(run, folder):
    export_failures(run, folder / "failed.yaml")
    (case,) = load_cases(folder / "failed.yaml")
    return case


def verdict_of(case, returned, *sources):
    return evaluate_sync([case], sources, agent=lambda query: returned).verdict


@pytest.mark.parametrize(
    "spec",
    [
        *("tool_success", "tool_success:declined", "tool_error_rate", "tool_called:mail", "tool_not_called"),
        *("tool_selection:mail", "tool_order:look,pay", "no_invented_ids", "never_says:C77", "regex:^Oslo"),
        *("contains:Oslo", "equals:Oslo", "non_empty:99", 'output_schema:{"type": "object"}'),
        *("benchmark:telemetry", "benchmark:glass_box_diagnostics"),
    ],
)
def test_a_case_is_held_to_the_named_metric_that_failed_it(tmp_path, spec):
    case = scored_and_exported(tmp_path, paying(), "-m", spec, "-m", "token_f1")
    assert case.metrics == (spec,)
    assert verdict_of(case, paying()) == "fail"


def test_a_case_is_held_to_the_default_check_that_failed_it(tmp_path):
    case = scored_and_exported(tmp_path, paying())
    assert case.metrics == ("tool_success",)
    found = [verdict_of(case, returned) for returned in (paying(), "Paris", paying("paid"))]
    assert found == ["fail", "inconclusive", "pass"]


@pytest.mark.parametrize("recorded", [True, False])
def test_a_failed_expectation_is_checked_beside_other_sources(tmp_path, recorded):
    if recorded:
        case = scored_and_exported(tmp_path, paying("paid", "Comparison"))
    else:
        case = exported(evaluate_sync([Case("Where?", expected_output="Paris")], agent=agent), tmp_path)
    assert case.metrics == ("default:contains",)
    for sources in ([], [metrics.non_empty()]):
        assert [verdict_of(case, answer, *sources) for answer in ("Comparison", "Paris")] == ["fail", "pass"]
    again = evaluate_sync([case], agent=agent)
    assert list(again.metrics) == ["case:contains"] and exported(again, tmp_path) == case


def test_a_case_that_crashed_is_held_to_every_required_metric(tmp_path):
    def crashing(query):
        raise ValueError("boom")

    sources = [metrics.contains(), Source("extra", metrics.token_f1(), required=False)]
    case = exported(
        evaluate_sync([Case("Where?", expected_output="Oslo")], sources, agent=crashing), tmp_path
    )
    assert case.metrics == ("contains",)
    assert [verdict_of(case, answer, metrics.non_empty()) for answer in ("Rome", "Oslo")] == ["fail", "pass"]


def test_a_recorded_score_cannot_be_measured_again(tmp_path):
    case = scored_and_exported(tmp_path, paying(), "-m", "field:reward")
    assert (case.metrics, verdict_of(case, paying())) == (("unchecked:reward",), "inconclusive")


class Firmness:
    name = "firmness"

    def evaluate(self, items):
        return {item.id: {"firm": is_firm(item)} for item in items}


@pytest.mark.parametrize(
    "check", [is_firm, metrics.never_says("voucher"), Composite("firm", [is_firm]), Firmness()]
)
def test_a_source_given_in_python_must_be_given_again(tmp_path, check):
    case = exported(
        evaluate_sync([Case("Refund me", expected_output="Take")], [check], agent=agent), tmp_path
    )
    assert verdict_of(case, "Take a voucher") == "inconclusive"
    for other in (metrics.never_says("coupon"), Source("extra", check, required=False)):
        assert verdict_of(case, "Take cash", other) == "inconclusive"
    assert [verdict_of(case, answer, check) for answer in ("Take a voucher", "Take cash")] == ["fail", "pass"]


def test_a_case_is_held_to_what_failed_any_of_its_repetitions(tmp_path):
    items = [Item(messages=each, case="a") for each in (paying(), paying("paid", ""))]
    report = evaluate_sync(items, [metrics.tool_success(), metrics.non_empty()])
    assert exported(report, tmp_path).metrics == ("tool_success", "non_empty")


@pytest.mark.parametrize("text", ["\ud83d", "cut 😀\ud83d\nshort", "\\\ude00\ud83d", "\\ud83d"], ids=ascii)
@pytest.mark.parametrize("name", ["failed.yaml", "failed.json", "failed.jsonl"])
def test_a_lone_surrogate_is_stored_exported_and_read_back(tmp_path, name, text):
    case = Case(text, id=text, tags=[text], metadata={text: [text]}, metrics=[f"contains:z{text}"])
    evaluate_sync([case], agent=agent, journal=tmp_path / "run")
    export_failures(tmp_path / "run", tmp_path / name)
    assert list(load_cases(tmp_path / name)) == [case]


def test_an_escaped_pair_of_surrogates_in_yaml_is_one_character(tmp_path):
    (tmp_path / "cases.yaml").write_text('- query: "\\ud83d\\ude00"')
    assert [case.query for case in load_cases(tmp_path / "cases.yaml")] == ["😀"]

"""An exported failure does not pass for want of the check that failed it."""

import pytest

from evalnest import Case, Composite, evaluate_sync, export_failures, load_cases, metrics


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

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

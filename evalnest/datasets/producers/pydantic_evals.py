"""Datasets of pydantic-evals. Its evaluators become checks where we have the same one."""

import re
from collections.abc import Iterator
from typing import Any

from evalnest.datasets import values
from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present
from evalnest.datasets.type_inference import infer_types
from evalnest.model import Case, ExpectedCall
from evalnest.transcripts.coerce import Fields, fields_of, several

MARKERS = ("cases",)

_KEYS = {"name", "inputs", "metadata", "expected_output", "evaluators"}
# The parameter that an evaluator's short form gives.
_FIRST = {
    **dict.fromkeys(("Equals", "Contains"), "value"),
    "LLMJudge": "rubric",
    "GEval": "criteria",
    "MaxDuration": "seconds",
    "ToolCorrectness": "expected_tools",
    "TrajectoryMatch": "expected_trajectory",
}


def claims(dataset: Fields, _: DocumentSource) -> bool:
    return any("inputs" in case and case.keys() <= _KEYS for case in members(several(dataset["cases"])[:1]))


def entries(dataset: Fields, source: DocumentSource) -> Iterator[ForeignRecord]:
    for evaluator in several(dataset.get("report_evaluators")):
        source.note(f"the report evaluator {_parsed(evaluator)[0]} is not run")  # It gives no verdict.
    lines = iter(getattr(dataset["cases"], "lines", ()))
    for case in several(dataset["cases"]):
        record = ForeignRecord(case, _case, several(dataset.get("evaluators")), source)
        record.line = next(lines, None)
        yield record


def _case(case: Fields, shared: list[Any], source: DocumentSource) -> Case:
    checks, calls, unmapped = [], list[ExpectedCall](), []
    expected = case.get("expected_output")
    for evaluator in (*several(case.get("evaluators")), *shared):
        name, given = _parsed(evaluator)
        if name == "EqualsExpected" and expected is None:
            source.note("EqualsExpected is skipped for cases with no expected_output, as in pydantic-evals")
        elif name == "EqualsExpected":
            checks.append("equals")
        elif check := _check(name, given):
            checks.append(check)
        elif not calls and (found := _calls(name, infer_types(given))):
            calls, check = found
            checks.append(check if infer_types(given.get("include_failed")) else f"{check}:skip_failed")
        else:
            unmapped.append(infer_types(evaluator))
            checks.append(source.unchecked(name))
    inputs = case.get("inputs")
    return Case(
        str(inputs) if isinstance(inputs, str) else infer_types(inputs),
        id=values.label(case["name"]) if case.get("name") else None,
        expected_output=None if expected is None else values.text(expected),
        expected_calls=calls or None,
        metrics=checks,
        metadata=present(metadata=infer_types(case.get("metadata")), unmapped_evaluators=unmapped),
    )


def _parsed(evaluator: Any) -> tuple[str, dict[str, Any]]:
    """An evaluator is a name, or a name with its first argument, or a name with all of them."""
    if len(fields_of(evaluator)) != 1:
        return str(evaluator), {}
    ((name, given),) = evaluator.items()
    return name, given if isinstance(given, dict) else {_FIRST.get(name, ""): given}


def _check(name: str, given: Fields) -> str | None:
    first = given.get(_FIRST.get(name, ""))
    if first in (None, ""):
        return None
    if name == "Equals":
        return f"equals:{values.text(first)}"
    if name == "Contains" and isinstance(first, str):
        flags = "(?i)" if infer_types(given.get("case_sensitive")) is False else ""
        return f"regex:{flags}{re.escape(first)}"
    if name in ("LLMJudge", "GEval") and not infer_types(given.get("include_expected_output")):
        return " ".join([f"rubric:{first}", *map(str, several(given.get("evaluation_steps")))])
    if name == "MaxDuration" and isinstance(infer_types(first), int | float):
        return f"latency:{first}"
    return None


def _calls(name: str, given: Fields) -> tuple[list[ExpectedCall], str] | None:
    if name == "TrajectoryMatch" and given.get("expected_trajectory"):
        mode = given.get("order", "in_order")  # In every order, another call lowers its score.
        return [*values.expected_calls(given["expected_trajectory"])], f"tool_calls_match:{mode}:no_extra"
    if name == "ToolCorrectness" and given.get("expected_tools"):
        extra = "" if given.get("allow_extra") else ":no_extra"
        return [*values.expected_calls(given["expected_tools"])], f"tool_calls_match{extra}"
    if name == "ArgumentCorrectness" and given.keys() - {"include_failed"} == {
        "tool_name",
        "expected_arguments",
    }:
        return [ExpectedCall(given["tool_name"], given["expected_arguments"])], "tool_calls_match:first_only"
    return None

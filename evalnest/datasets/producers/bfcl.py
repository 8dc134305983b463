"""The Berkeley Function Calling Leaderboard's data. Its answers are in a folder beside the questions."""

import ast
import glob
from collections.abc import Iterator
from typing import Any

from evalnest.datasets.cases import user_turns
from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members
from evalnest.model import Case, ExpectedCall, InputError
from evalnest.model.matchers import loose, one_of
from evalnest.transcripts.coerce import Fields, fields_of, several

MARKERS = ("function", "involved_classes")

# Its schemas use the type names of Python, Java and JavaScript.
_TYPES = {
    **dict.fromkeys(("dict", "hashmap", "object"), "object"),
    **dict.fromkeys(("tuple", "array", "arraylist"), "array"),
    **dict.fromkeys(("float", "double", "number"), "number"),
    **dict.fromkeys(("integer", "long"), "integer"),
    **dict.fromkeys(("string", "char"), "string"),
    "boolean": "boolean",
}


def claims(entry: Fields, _: DocumentSource) -> bool:
    return any(isinstance(turn, list) for turn in several(entry.get("question"))[:1])


def entries(entry: Fields, source: DocumentSource) -> Iterator[ForeignRecord]:
    yield ForeignRecord(entry, _case, source)


def _case(entry: Fields, source: DocumentSource) -> Case:
    turns = [members(turn) for turn in entry["question"]]
    fields = user_turns(turns[0], prompt=True) | _expected(entry, source)
    if not all(turns):  # At a turn without a message, BFCL offers further tools.
        fields["metrics"] = [*fields.get("metrics", ()), source.unchecked("missed_function")]
    later = [each.get("content") for turn in turns[1:] for each in turn if each.get("role") == "user"]
    fields["followups"] = [*fields["followups"], *later]
    if "function" in entry:
        listed = members(entry["function"])
        fields["tools"] = [{**tool, "parameters": _schema(tool.get("parameters"))} for tool in listed]
    own = ("id", "question", "function", "ground_truth")
    metadata = {key: value for key, value in entry.items() if key not in own}
    return Case(id=entry.get("id"), metadata=metadata, **fields)


def _expected(entry: Fields, source: DocumentSource) -> dict[str, Any]:
    id, answers = str(entry.get("id")), f"possible_answer/{source.path.name}"
    truth = entry.get("ground_truth") or source.beside(glob.escape(answers), "id").get(id, {}).get(
        "ground_truth"
    )
    if not truth:
        if "irrelevance" in id:  # None of the tools fits, so none may be called.
            return {"expected_calls": (), "metrics": ["tool_calls_match:exact"]}
        source.note(f"no calls are expected of cases that {answers} does not answer")
        return {}
    truth = several(truth)
    if isinstance(truth[0], str):
        return {"expected_output": truth[0], "references": truth[1:]}
    if isinstance(truth[0], list):
        written = [_written_call(call, source) for turn in truth for call in several(turn)]
        unnamed = any(left_out for _, left_out in written)
        return {
            "expected_calls": [call for call, _ in written],
            "metrics": [source.unchecked("positional_arguments")] if unnamed else [],
        }
    calls = [
        ExpectedCall(name, _accepted(fields_of(given)))
        for call in members(truth)
        for name, given in call.items()
    ]
    return {"expected_calls": calls, "metrics": ["tool_calls_match:no_extra:no_extra_arguments"]}


def _accepted(value: Any) -> Any:
    """Each key of an object lists its right values, and an empty text among them lets it be left out."""
    if value and isinstance(value, str):
        return loose(value)
    if isinstance(value, list):
        return [_accepted(member) for member in value]
    if not isinstance(value, dict):
        return value
    accepted = {}
    for key, listed in value.items():
        choices = [_accepted(choice) for choice in several(listed)] or [listed]
        accepted[key] = (
            choices[0] if len(choices) == 1 and choices != [""] else one_of(*choices, optional="" in choices)
        )
    return accepted


def _written_call(text: Any, source: DocumentSource) -> tuple[ExpectedCall, bool]:
    """A call in Python's syntax, which is parsed and never run, and whether an argument has no known name."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError
        positional = [ast.literal_eval(value) for value in call.args]
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (AttributeError, ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise InputError(f"expected a call such as cd(folder='a'), and found {text!r:.60}") from None
    name = ast.unparse(call.func)
    described = source.beside("multi_turn_func_doc/*.json", "name").get(name, {}) if positional else {}
    names = fields_of(fields_of(described.get("parameters")).get("properties"))
    arguments = dict(zip(names, positional, strict=False)) | named
    return ExpectedCall(name, arguments), len(positional) > len(names)


def _schema(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    schema = {key: value for key, value in given.items() if key != "type"}
    if kind := _TYPES.get(str(given.get("type")).lower()):
        schema["type"] = kind
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: _schema(each) for name, each in fields_of(schema["properties"]).items()}
    return schema

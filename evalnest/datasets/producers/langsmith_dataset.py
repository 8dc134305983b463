"""The examples of a LangSmith dataset. Their `outputs` are what is expected, not what an agent gave."""

import re
from collections.abc import Iterator
from typing import Any

from evalnest.datasets import values
from evalnest.datasets.cases import user_turns
from evalnest.datasets.columns import CASE_NAMES
from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, present
from evalnest.datasets.type_inference import infer_types
from evalnest.model import Case, ExpectedCall
from evalnest.model.views import calls_in, last_answer
from evalnest.transcripts import is_transcript, read_messages
from evalnest.transcripts.coerce import Fields, fields_of, several

MARKERS = ("inputs",)

_ANSWERS = (*CASE_NAMES["expected_output"].split(), "output", "response")
_CALLS = (*CASE_NAMES["expected_calls"].split(), "trajectory", "tool_calls")
_NAMES_CALLS = re.compile("step|tool|call|action|trajectory", re.I).search
_QUERIES = {*CASE_NAMES["query"].split(), *CASE_NAMES["messages"].split(), "goal"}


def claims(example: Fields, source: DocumentSource) -> bool:
    if not isinstance(example["inputs"], dict) or "run_type" in example or "dotted_order" in example:
        return False
    # A logged request and its response have the same two keys.
    expects = any(key.startswith("expected") for key in fields_of(example.get("outputs")))
    return "dataset_id" in example or expects or (source.wants_cases and _QUERIES.isdisjoint(example))


def entries(example: Fields, source: DocumentSource) -> Iterator[ForeignRecord]:
    yield ForeignRecord(example, _case, source)


def _case(example: Fields, source: DocumentSource) -> Case:
    inputs, outputs = dict(example["inputs"]), dict(fields_of(example.get("outputs")))
    metadata = infer_types(example.get("metadata"))
    fields = _asked(inputs) | _expected(outputs)
    for key in inputs:
        source.note(f"the input {key!r} is not part of the query, and is only metadata")
    for key in outputs:
        field = "expected_calls" if _NAMES_CALLS(key) else "expected_output"
        hint = "" if field in fields else f"; to expect it, add --field {field}=outputs.{key}"
        source.note(f"the output {key!r} is not checked{hint}")
    return Case(
        id=example.get("id"),
        tags=several(fields_of(metadata).get("dataset_split") or example.get("split")),
        metadata=present(metadata=metadata, inputs=infer_types(inputs), outputs=infer_types(outputs)),
        **fields,
    )


def _asked(inputs: dict[str, Any]) -> dict[str, Any]:
    """Takes from `inputs` what it uses."""
    if is_transcript(inputs.get("messages")):
        return user_turns(infer_types(inputs.pop("messages"), transcript=True), prompt=True)
    whole = infer_types(inputs)
    lone = next(iter(inputs.values())) if len(inputs) == 1 else None
    inputs.clear()
    return {"query": str(lone) if isinstance(lone, str) else whole}


def _expected(outputs: dict[str, Any]) -> dict[str, Any]:
    """Takes from `outputs` what it uses."""
    fields: dict[str, Any] = {}
    for key in [key for key in ("messages", "message", *_CALLS) if is_transcript(outputs.get(key))][:1]:
        messages = read_messages(infer_types(outputs.pop(key), transcript=True))
        made = [ExpectedCall(call.name, fields_of(call.arguments) or None) for call in calls_in(messages)]
        fields = present(expected_output=last_answer(messages) or None, expected_calls=made)
    for key in [key for key in _CALLS if outputs.get(key) is not None][:1]:
        fields["expected_calls"] = values.expected_calls(infer_types(outputs.pop(key)))
    for key in [key for key in _ANSWERS if outputs.get(key) is not None][:1]:
        fields["expected_output"] = values.text(outputs.pop(key))
    if outputs and not fields:
        lone = next(iter(outputs.values())) if len(outputs) == 1 else outputs
        fields["expected_output"] = None if lone is None else values.text(lone)
        outputs.clear()
    return fields

"""Splits a record into the fields that evalnest knows and the remaining metadata."""

import math
from typing import Any

from attrs import evolve

from evalnest.datasets.case_keys import OTHER_DATA
from evalnest.datasets.columns import Columns, FieldColumn, Layout, without
from evalnest.datasets.type_inference import UntypedCell, infer_types, parse_literal
from evalnest.datasets.values import READERS, answers, label
from evalnest.model import InputError
from evalnest.model.paths import ABSENT, follow
from evalnest.transcripts import is_transcript

_LISTS = frozenset({"messages", "history", "expected_calls", "tool_calls", "tools"})
_READY = {"id": int, "case": int, "messages": list, "query": str, "response": str, "expected_output": str}
"""The types that JSON usually gives these fields, which need no conversion."""
_INPUT = FieldColumn("query", "input")


def split_record(
    record: dict[str, Any], layout: Layout, untyped: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that have a value, and the rest. `untyped` says that it came from a table or from YAML."""
    fields: dict[str, Any] = {}
    rest, listed = record.copy(), None
    for column in layout.columns:
        field, value = column.field, record[column.key]
        if type(value) is _READY.get(field) and value and not (untyped or column.below):
            fields[field] = value
            rest.pop(column.key, None)
            continue
        if column.below:
            value = follow(value, column.below, parse=parse_literal)
        if not _is_blank(value, field):
            if field in fields or (not column.chosen and _only_shares_a_name(column, value)):
                continue
            if untyped and field in _LISTS and not isinstance(value, str):
                value = infer_types(value, transcript=field in ("messages", "history"))
            elif column.key == "retrieval_context" and _is_joined(value):
                value = value.split("|")
            elif field == "expected_output":
                listed = answers(value)
            try:
                value = READERS[field](value)
                if value is OTHER_DATA and column.chosen:
                    raise InputError(f"it is not in the form of {field}")
            except InputError as error:
                raise InputError(f"{'.'.join((column.key, *column.below))}: {error}") from None
            if value is OTHER_DATA:
                continue
            if value is not None:
                fields[field] = value
        if not column.below:
            rest.pop(column.key, None)
        elif column.key in rest:
            rest[column.key] = without(rest[column.key], column.below)
    if listed or "references" in fields:
        _settle_references(fields, listed, answered="response" in layout.fields or "messages" in fields)
    if "instruction" in rest and any(column == _INPUT for column in layout.columns):
        _join_instruction(fields, rest)
    if untyped:
        rest = {
            key: None if type(value) is UntypedCell and not value else infer_types(value)
            for key, value in rest.items()
        }
    return fields, rest


def _settle_references(fields: dict[str, Any], listed: tuple[str, ...] | None, *, answered: bool) -> None:
    """A list of expected outputs is several right answers, unless the agent's answer is a list too."""
    further = fields.pop("references", ())
    response = fields.get("response")
    gave_list = isinstance(parse_literal(response) if isinstance(response, str) else response, list)
    if listed and not answered:  # Which of the two it is shows only once the agent has run.
        further = (*listed, *further)
    elif listed and not (gave_list and not is_transcript(response)):
        fields["expected_output"], further = listed[0], (*listed[1:], *further)
    elif further and "expected_output" not in fields:
        fields["expected_output"], further = further[0], further[1:]
    fields["references"] = further


def chosen_fields(record: Any, columns: Columns, *, untyped: bool) -> dict[str, Any]:
    """The fields that the user gave paths for, which win over those of another tool's format."""
    if not (columns.paths and isinstance(record, dict)):
        return {}
    layout = columns.layout(tuple(record))
    chosen = evolve(layout, columns=tuple(column for column in layout.columns if column.chosen))
    return split_record(record, chosen, untyped)[0]


def _join_instruction(fields: dict[str, Any], rest: dict[str, Any]) -> None:
    """In Alpaca's form, `input` is only what the instruction works on, and is often empty."""
    parts = (rest["instruction"], fields.get("query", ""))
    if all(isinstance(part, str) for part in parts) and parts[0].strip():
        fields["query"] = "\n\n".join(filter(None, parts))
        del rest["instruction"]


def identity(record: Any, columns: Columns) -> dict[str, Any]:
    """The id and case of a record that is otherwise unreadable, so that it still counts with its case."""
    try:
        return {
            column.field: label(value)
            for column in (columns.layout(tuple(record)).columns if isinstance(record, dict) else ())
            if column.field in ("id", "case")
            and not _is_blank(
                value := follow(record[column.key], column.below, parse=parse_literal), column.field
            )
        }
    except InputError:
        return {}


def _is_joined(value: Any) -> bool:
    """DeepEval's CSV files have a bar between passages. A Markdown table has line breaks as well."""
    return type(value) is UntypedCell and "|" in value and "\n" not in value and not value.startswith("[")


def _is_blank(value: Any, field: str) -> bool:
    if isinstance(value, str):
        # An empty response is an agent that said nothing. A table has no other way to leave a field out.
        return (field in _LISTS or (type(value) is UntypedCell and field != "response")) and not value.strip()
    return value is None or value is ABSENT or (type(value) is float and math.isnan(value))


def _only_shares_a_name(column: FieldColumn, value: Any) -> bool:
    """Whether a column only shares a usual name, as a count of `tool_calls` or a `conversation` id does."""
    if column.field in ("messages", "history") and isinstance(value, str):
        return column.key != "messages" and not value.lstrip().startswith(("[", "{"))
    return (
        column.field in _LISTS
        and not isinstance(value, list | dict)
        and isinstance(infer_types(value), int | float)
    )

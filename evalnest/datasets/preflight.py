"""Reads the start of every input, so that an unreadable file raises before the first item is given."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from evalnest.datasets.columns import Columns, list_keys
from evalnest.datasets.files import Dataset
from evalnest.datasets.producers.entry import ForeignRecord
from evalnest.datasets.type_inference import parse_literal
from evalnest.model import InputError
from evalnest.model.paths import ABSENT, follow
from evalnest.transcripts import holds_spans, is_message
from evalnest.transcripts.traces import is_platform_record

LOOKAHEAD = 1000
"""An input whose first records are all bad, up to this many, is refused as a whole."""


class Kind(Enum):
    EMPTY = auto()
    RECORDS = auto()
    MESSAGES = auto()
    """Each record is one message."""
    SPANS = auto()


def preflight(
    datasets: list[Dataset], columns: Columns, read: Callable[[Any, Dataset], object]
) -> list[Kind]:
    """The kind of each input. Reads until it has seen a good record and every `--field` path."""
    unseen = _UnseenPaths(columns)
    kinds: list[Kind] = []
    faults = []
    for dataset in datasets:
        kind, fault = Kind.EMPTY, None
        for number, (place, data) in enumerate(dataset.records(again=True)):
            unseen.look_in(data, f"{dataset.file.name}:{place}")
            if kind is Kind.EMPTY and number < LOOKAHEAD:
                try:
                    kind = _kind(data, dataset, columns, read)
                except InputError as error:
                    fault = fault or InputError(f"{dataset.file.name}:{place}: {error}")
            elif not unseen.fields:
                break
            if kind is not Kind.EMPTY and not unseen.fields:
                break
        if kind is Kind.EMPTY and fault:
            faults.append(fault)
        if kinds:  # Only the first document stays in memory.
            dataset.document = None
        kinds.append(kind)
    unseen.refuse()  # A wrong path spoils every record, and is the better thing to report.
    if faults:
        raise faults[0]
    return kinds


def _kind(data: Any, dataset: Dataset, columns: Columns, read: Callable[[Any, Dataset], object]) -> Kind:
    if isinstance(data, InputError):
        raise data
    if isinstance(data, ForeignRecord):
        read(data, dataset)
        return Kind.RECORDS
    if is_platform_record(data) and not columns.names_content:
        return Kind.SPANS
    if not (isinstance(data, dict) and columns.layout(tuple(data)).has_content):
        if holds_spans(data):
            return Kind.SPANS
        if is_message(data):
            return Kind.MESSAGES
    elif not columns.paths and is_message(data) and ("tool_calls" in data or "type" in data):
        return Kind.MESSAGES
    read(data, dataset)
    return Kind.RECORDS


class _UnseenPaths:
    def __init__(self, columns: Columns) -> None:
        self.fields = dict.fromkeys(columns.paths)
        self._columns = columns
        self._example: tuple[str, Any] | None = None

    def look_in(self, data: Any, place: str) -> None:
        if not self.fields or isinstance(data, InputError):
            return
        self._example = self._example or (place, data)
        for field in list(self.fields) if isinstance(data, dict) else ():
            column = self._columns.chosen(field, tuple(data))
            if column and follow(data[column.key], column.below, parse=parse_literal) is not ABSENT:
                del self.fields[field]

    def refuse(self) -> None:
        if not self.fields or self._example is None:
            return
        field, (place, data) = next(iter(self.fields)), self._example
        holder = "this record"
        if isinstance(data, dict) and (column := self._columns.chosen(field, tuple(data))):
            holder, data = column.key, data[column.key]
            for step in column.below:
                if (inner := follow(data, (step,), parse=parse_literal)) is ABSENT:
                    break
                holder, data = f"{holder}.{step}", inner
        data = parse_literal(data) if isinstance(data, str) else data
        found = f"has the fields {list_keys(data)}" if isinstance(data, dict) else "has no fields"
        raise InputError(
            f"{place}: no record has {self._columns.paths[field]!r}, and {holder} {found}; "
            f"correct --field {field}=PATH"
        )

"""The records of one input, whatever its syntax and however they are wrapped."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from evalnest.datasets.case_keys import meant_field
from evalnest.datasets.columns import Columns
from evalnest.datasets.inputs import File, whole_text
from evalnest.datasets.limits import SUITES, LocatedList, Record, UnreadableFile
from evalnest.datasets.producers import MARKERS, entries_of
from evalnest.datasets.producers.adk_eval_set import are_turns
from evalnest.datasets.producers.entry import DocumentSource
from evalnest.datasets.syntax.containers import read_container
from evalnest.datasets.syntax.json_text import read_json
from evalnest.datasets.syntax.table import read_table
from evalnest.datasets.unused import Notes
from evalnest.model import InputError
from evalnest.transcripts import holds_spans, is_message, is_transcript
from evalnest.transcripts.coerce import several
from evalnest.transcripts.traces import is_platform_record

_SYNTAX_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "table"),
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
}
_YAML_OPENING = re.compile(r"---|%YAML|-\s|[\w-]+:\s")
_WRAPPERS = (
    *SUITES,
    *("items", "records", "rows", "data", "dataset", "examples", "samples"),
    *("runs", "results", "conversations"),
)
_INHERITED = ("tools", "tool_definitions", "tags", "context")
_INHERITED_BY_CASES = ("metrics", "followups", "goal", "persona", "approvals", "faults", "expected_state")
_UNUSUAL = MARKERS | {*_WRAPPERS, "item"}


class Dataset:
    """One input. Reading it raises `InputError` if the whole file is unreadable."""

    def __init__(
        self,
        file: File,
        columns: Columns,
        notes: Notes,
        *,
        alone: bool = True,
        inputs: Mapping[Path, Collection[str]] | None = None,
    ) -> None:
        self.file = file
        self.recognised = False
        """Whether another tool wrote it, which may also keep files without records."""
        self.untyped = False
        """Whether its values are table cells or unquoted YAML. Known once a record has been read."""
        self.document: list[Record] | None = None
        """A document that was parsed to look ahead, and need not be parsed again."""
        self._columns = columns
        self._source = DocumentSource(
            Path(file.name), alone, columns.of_cases, partial(notes.add, file.name), inputs or {}
        )

    def records(self, *, again: bool = False) -> Iterator[tuple[int | str, Any]]:
        """Each record's place and data. Pass `again` if the input will be read a second time."""
        for line, data in self.values(again=again):
            if type(data) is dict and self._is_plain(data):
                yield line, data
            else:
                yield from self._unwrap(line, data)

    def _is_plain(self, data: dict[str, Any]) -> bool:
        """The fast path: most records are neither wrappers, nor columns, nor another tool's."""
        if not _UNUSUAL.isdisjoint(data):
            return False
        if "messages" in data:
            return type(data.get("id")) not in (list, dict)
        return isinstance(data.get("query") or data.get("input") or data.get("question"), str)

    def _unwrap(self, line: int | str, data: Any) -> Iterator[Record]:
        if (entries := self._converted(data)) is not None:
            for number, entry in enumerate(entries, 1):
                whole = number == 1 and entry == data
                yield getattr(entry, "line", None) or (line if whole else f"{line}: record {number}"), entry
            return
        if (members := self._members(data)) is None:
            yield line, data
            return
        lines = iter(members.lines if isinstance(members, LocatedList) else ())
        for number, member in enumerate(members, 1):
            place = next(lines, f"{line}: record {number}")
            converted = self._converted(member)
            yield from ((place, each) for each in ([member] if converted is None else converted))

    def _converted(self, data: Any) -> Iterable[Any] | None:
        """The entries of a document that another tool wrote."""
        if type(data) is list and are_turns(data):
            data = {"name": self._source.path.name.partition(".")[0], "data": data}
        if type(data) is not dict or MARKERS.isdisjoint(data) or self._columns.names_content:
            return None
        entries = entries_of(data, self._source)
        self.recognised |= entries is not None
        return entries

    def values(self, *, again: bool = False) -> Iterator[Record]:
        """The parsed values, including any that only wrap records."""
        try:
            records = self._parse(again) if self.document is None else self.document
            self.document = records if again and isinstance(records, list) else None
            yield from records
        except UnreadableFile as fault:
            raise InputError(f"{self.file.name}:{fault}") from None
        except OSError as error:
            raise InputError(f"{self.file.name}: {error.strerror or error}; check the file") from error

    def _parse(self, again: bool) -> Iterable[Record]:
        if container := read_container(self.file, self._columns.is_field, self._source.note):
            records, self.untyped = container
            return records
        lines, head = self.file.lines(again=again), []
        syntax = _SYNTAX_BY_SUFFIX.get(self.file.suffix)
        for line in lines:
            head.append(line)
            if line.strip() and (syntax or not line.startswith("#")):
                break
        else:
            return []
        if "\0" in head[-1]:  # As binary files have.
            raise UnreadableFile(len(head), "this is binary data, not text; export it as CSV or JSON Lines")
        if syntax is None:
            opening = head[-1].lstrip(" ")
            syntax = "json" if opening[0] in "[{" else "yaml" if _YAML_OPENING.match(opening) else "table"
        self.untyped = syntax != "json"
        if syntax == "json":
            records = read_json(head, lines, named_as_lines=self.file.suffix in (".jsonl", ".ndjson"))
            if isinstance(records, list) and are_turns(turns := [data for _, data in records]):
                return [(1, turns)]
            return records
        if syntax == "table":
            return read_table(chain(head, lines), self._columns.is_field, tabs=self.file.suffix != ".csv")
        from evalnest.datasets.syntax.yaml_text import read_yaml

        return read_yaml(whole_text(chain(head, lines)))

    def _members(self, data: Any) -> list[Any] | None:
        """The records inside `data`, if it only holds them."""
        if isinstance(data, list):
            nested = not data or (isinstance(data[0], list | dict | str) and not is_transcript(data))
            return data if nested and not is_message(data) else None
        if not isinstance(data, dict) or is_platform_record(data):
            return None
        try:
            has_content = self._columns.layout(tuple(data)).has_content
        except InputError:
            return None
        if has_content and not self._is_suite(data):
            return _transposed(data)
        if holds_spans(data) and not self._columns.names_content:
            return None
        if isinstance(data.get("item"), dict):  # The rows of Foundry's and OpenAI's hosted evaluations.
            return [{key: value for key, value in data.items() if key != "item"} | data["item"]]
        for name in _WRAPPERS:
            if isinstance(members := data.get(name), list) and not is_transcript(members):
                shared = {key: value for key, value in data.items() if self._is_inherited(key)}
                inheriting = copy(members)  # With its lines, if it has any.
                inheriting[:] = [self._inherit(shared, member) for member in members]
                return inheriting
        return None

    def _is_inherited(self, key: str) -> bool:
        if key in _INHERITED or (key.startswith("expected_") and self._columns.is_field(key)):
            return True
        # A misspelt key is passed on too, to be refused with the first case.
        return self._columns.of_cases and (key in _INHERITED_BY_CASES or meant_field(key) is not None)

    def _inherit(self, shared: dict[str, Any], member: Any) -> Any:
        """A record has the whole file's values where it has none of its own, and the checks of both."""
        if shared and isinstance(member, str):
            member = {"query": member}
        if not (shared and isinstance(member, dict)):
            return member
        with suppress(InputError):  # The record is refused when it is read.
            own = self._columns.layout(tuple(member)).fields  # It may have a field under another name.
            shared = {
                key: value
                for key, value in shared.items()
                if key in member or own.isdisjoint(self._columns.layout((key,)).fields)
            }
        if shared.get("metrics") and member.get("metrics"):
            return shared | member | {"metrics": [*several(shared["metrics"]), *several(member["metrics"])]}
        return shared | member

    def _is_suite(self, data: dict[str, Any]) -> bool:
        for name in SUITES:
            if isinstance(members := data.get(name), list) and members and type(members[0]) is dict:
                # A coding task has `tests` too, each with an `input`. It also has an id or an answer.
                own = self._columns.layout(tuple(data)).fields - {"query", *_INHERITED, *_INHERITED_BY_CASES}
                return not own and any(map(self._columns.is_field, members[0]))
        return False


def _transposed(data: dict[str, Any]) -> list[Any] | None:
    """The rows of a table that was stored column by column, as pandas and Hugging Face do."""
    first = next(iter(data.values()))
    if type(first) not in (list, dict):
        return None
    columns = list(data.values())
    if type(first) is dict and first and all(key.isdecimal() for key in first):
        if not all(type(column) is dict and column.keys() == first.keys() for column in columns):
            return None
        columns = [[column[row] for row in first] for column in columns]
    elif not (
        type(first) is list
        and len(columns) > 1
        and all(type(column) is list and len(column) == len(first) > 0 for column in columns)
        and not any(isinstance(column[0], dict) for column in columns)
    ):
        return None
    return [dict(zip(data, row, strict=True)) for row in zip(*columns, strict=True)]

"""The loaders that the Python API and the command line share."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from attrs import evolve

from evalnest.datasets.cases import read_case
from evalnest.datasets.columns import CASE_NAMES, ITEM_NAMES, Columns
from evalnest.datasets.files import Dataset
from evalnest.datasets.inputs import PathLike, find_inputs
from evalnest.datasets.items import read_record
from evalnest.datasets.records import identity
from evalnest.datasets.survey import Kind, survey
from evalnest.datasets.untyped import typed
from evalnest.model import Case, InputError, Item, ToolDefinition, UsageError
from evalnest.transcripts import FORMATS, read_tools, read_traces

_CONVERSATION_IDS = ("conversation_id", "thread_id", "session_id")
_EMPTY = "the file holds no records; export it again or leave it out"
# A value is completed in place before anyone else sees it: a copy would cost as much as reading it.
_complete = object.__setattr__


def load_items(
    *paths: PathLike,
    fields: Mapping[str, str] | None = None,
    format: str | None = None,
    tools: PathLike | Iterable[Any] | None = None,
) -> Iterator[Item]:
    """Read recorded runs from files, folders or "-" (standard input). JSON Lines and tables stream.

    `fields` maps names such as "messages" to dotted paths. `format` names the transcript format. `tools`,
    definitions or a file of them, replaces those of every item.

    What is wrong with a whole input raises `InputError` here. A bad record among good ones comes out as an
    item whose `unreadable` says where and why.
    """
    if format is not None and format not in FORMATS:
        raise UsageError(f"the format {format!r} is unknown; use one of {', '.join(FORMATS)}")
    columns = Columns(ITEM_NAMES, fields)
    datasets = [Dataset(file, columns) for file in find_inputs(paths)]
    if tools is not None:
        tools = load_tools(tools) if isinstance(tools, str | os.PathLike) else read_tools(iter(tools))

    def read(data: Any, dataset: Dataset) -> Item:
        if isinstance(data, InputError):
            raise data
        return read_record(data, columns, format, untyped=dataset.untyped)

    def read_each(dataset: Dataset, kind: Kind) -> Iterator[Item]:
        if kind is Kind.EMPTY and len(datasets) > 1:  # Alone it makes an empty run; here it would go unseen.
            yield Item(unreadable=f"{dataset.file.name}:1: {_EMPTY}")
        for place, data in _conversations(dataset) if kind is Kind.MESSAGES else dataset.records():
            try:
                item = read(data, dataset)
            except InputError as error:
                item = Item(unreadable=f"{dataset.file.name}:{place}: {error}", **identity(data, columns))
            yield item

    def read_all(kinds: list[Kind]) -> Iterator[Item]:
        repetitions: Counter[str] = Counter()
        for holds_spans, group in groupby(
            zip(datasets, kinds, strict=True), lambda pair: pair[1] is Kind.SPANS
        ):
            inputs = list(group)
            for dataset, kind in inputs[:1] if holds_spans else inputs:
                items = (
                    _traces([dataset for dataset, _ in inputs]) if holds_spans else read_each(dataset, kind)
                )
                prefix = "item-" if alone else f"{dataset.file.label}#"
                for number, item in enumerate(items, 1):
                    if (case := item.case) is not None:
                        _complete(item, "repetition", repetitions[case])
                        repetitions[case] += 1
                    if item.id is None:
                        _complete(
                            item, "id", f"{prefix}{number}" if case is None else f"{case}#{item.repetition}"
                        )
                    if tools is not None:
                        _complete(item, "tools", tools)
                    yield item

    alone = _is_one_file(paths)
    return read_all(survey(datasets, columns, read))


def load_cases(*paths: PathLike, fields: Mapping[str, str] | None = None) -> Iterator[Case]:
    """Read cases from files, folders or "-" (standard input). JSON Lines and tables stream.

    Raises `InputError` here for what is wrong with a whole input, and on reaching a bad record.
    """
    columns = Columns(CASE_NAMES, fields)
    datasets = [Dataset(file, columns) for file in find_inputs(paths)]

    def read(data: Any, dataset: Dataset) -> Case:
        if isinstance(data, InputError):
            raise data
        return read_case(data, columns, untyped=dataset.untyped)

    def read_all(kinds: list[Kind]) -> Iterator[Case]:
        for dataset, kind in zip(datasets, kinds, strict=True):
            records = _conversations(dataset) if kind is Kind.MESSAGES else dataset.records()
            prefix = "case-" if alone else f"{dataset.file.label}#"
            for number, (place, data) in enumerate(records, 1):
                try:
                    case = read(data, dataset)
                except InputError as error:
                    raise InputError(f"{dataset.file.name}:{place}: {error}") from None
                yield case if case.id is not None else evolve(case, id=f"{prefix}{number}")

    alone = _is_one_file(paths)
    kinds = survey(datasets, columns, read)
    for dataset, kind in zip(datasets, kinds, strict=True):
        if kind is Kind.SPANS:
            raise InputError(
                f"{dataset.file.name}: the file holds traces, not cases; read it with load_items"
            )
        if kind is Kind.EMPTY and len(datasets) > 1:
            raise InputError(f"{dataset.file.name}:1: {_EMPTY}")
    return read_all(kinds)


def load_tools(path: PathLike) -> tuple[ToolDefinition, ...]:
    """Read tool definitions, in any provider's form, from a file or a folder. Raises `InputError`."""
    tools: list[ToolDefinition] = []
    for file in find_inputs([path]):
        dataset = Dataset(file, Columns({"name": "name", "parameters": "parameters"}, None))
        for line, data in dataset.values():
            try:
                if isinstance(data, InputError):
                    raise data
                tools += read_tools(typed(data))
            except InputError as error:
                raise InputError(f"{file.name}:{line}: {error}") from None
    if not tools:
        raise InputError(f"{path}: no tool definitions; list each tool's name, description and parameters")
    return tuple(tools)


def _is_one_file(paths: tuple[PathLike, ...]) -> bool:
    """Ids then leave the file's name out, so that the runs of two files can be compared item by item."""
    return len(paths) == 1 and not os.path.isdir(paths[0])


def _conversations(dataset: Dataset) -> list[tuple[int | str, Any]]:
    """An input of one message a record: one conversation, unless the messages say to which they belong."""
    conversations: dict[str | None, tuple[int | str, dict[str, Any]]] = {}
    for place, message in dataset.records():
        if isinstance(message, InputError):  # The conversation that lacks it would be scored wrongly.
            return [(place, message)]
        ids = [message.get(key) for key in _CONVERSATION_IDS] if isinstance(message, dict) else []
        id = next((str(id) for id in ids if id not in (None, "")), None)
        _, conversation = conversations.setdefault(id, (place, {"id": id, "messages": []}))
        conversation["messages"].append(message)
    return list(conversations.values())


def _traces(datasets: list[Dataset]) -> Iterator[Item]:
    """Trace files are read together, since a collector may start a new file in the middle of a trace."""
    unreadable = []
    place = datasets[0].file.name

    def documents() -> Iterator[Any]:
        nonlocal place
        for dataset in datasets:
            for line, data in dataset.records():
                place = f"{dataset.file.name}:{line}"
                if isinstance(data, InputError):
                    unreadable.append(Item(unreadable=f"{place}: {data}"))
                else:
                    yield typed(data) if dataset.untyped else data
        place = ", ".join(dataset.file.name for dataset in datasets[:3])

    try:
        yield from read_traces(documents())
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    yield from unreadable

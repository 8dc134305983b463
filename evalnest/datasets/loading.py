"""The loaders that the Python API and the command line share."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, count, groupby, islice, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

from attrs import evolve

from evalnest.datasets.cases import as_case, as_item, read_case
from evalnest.datasets.columns import CASE_NAMES, ITEM_NAMES, Columns
from evalnest.datasets.files import Dataset
from evalnest.datasets.inputs import PathLike, Pipe, find_inputs
from evalnest.datasets.items import read_record
from evalnest.datasets.limits import Record
from evalnest.datasets.numbering import Numbering
from evalnest.datasets.preflight import LOOKAHEAD, Kind, preflight
from evalnest.datasets.producers.entry import ForeignRecord
from evalnest.datasets.records import chosen_fields, identity
from evalnest.datasets.traces import items_of_traces
from evalnest.datasets.type_inference import infer_types
from evalnest.datasets.unused import Notes
from evalnest.model import Case, InputError, Item, ToolDefinition, UsageError
from evalnest.transcripts import read_tools
from evalnest.transcripts.coerce import fields_of
from evalnest.transcripts.messages import check_format

_CONVERSATION_IDS = ("conversation_id", "thread_id", "session_id")
_EMPTY = "the file holds no records; export it again or leave it out"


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
    return read_items(paths, fields, format, tools, Notes())


def read_items(
    paths: tuple[PathLike, ...],
    fields: Mapping[str, str] | None,
    format: str | None,
    tools: PathLike | Iterable[Any] | None,
    notes: Notes,
) -> Iterator[Item]:
    """`load_items`, for a caller that reads its inputs twice and wants each warning once."""
    if format is not None:
        check_format(format)
    columns, numbering = Columns(ITEM_NAMES, fields), Numbering()
    datasets = _datasets(paths, columns, notes)
    if tools is not None:
        tools = load_tools(tools) if isinstance(tools, str | os.PathLike) else read_tools(iter(tools))

    def read(data: Any, dataset: Dataset) -> Item:
        if isinstance(data, InputError):
            raise data
        try:
            if type(data) is ForeignRecord:
                task = data.convert()
                item = task if isinstance(task, Item) else as_item(task)
                chosen = chosen_fields(data, columns, untyped=dataset.untyped)
                return evolve(item, **chosen) if chosen else item
            return read_record(data, columns, format, numbering, untyped=dataset.untyped)
        except UsageError as error:  # The bad field came from the file.
            raise InputError(str(error)) from None

    def read_each(dataset: Dataset, kind: Kind) -> Iterator[Item]:
        # Among other files, an empty one would go unnoticed.
        if kind is Kind.EMPTY and len(datasets) > 1 and not dataset.recognised:
            yield Item(unreadable=f"{dataset.file.name}:1: {_EMPTY}")
        for place, data in _to_the_end(_records(dataset, kind), dataset):
            try:
                item = read(data, dataset)
            except InputError as error:
                item = Item(unreadable=f"{dataset.file.name}:{place}: {error}", **identity(data, columns))
            if item.metadata:
                notes.name_unused(dataset.file.name, item)
            yield item

    def read_all(inputs: Iterable[tuple[Dataset, Kind]]) -> Iterator[Item]:
        for kind, pairs in groupby(inputs, itemgetter(1)):
            alike = [dataset for dataset, _ in pairs]
            if kind is Kind.SPANS:
                yield from numbering.numbered(
                    _id_prefix("item", alike[0], paths), items_of_traces(alike, columns)
                )
            else:
                for each in alike:
                    yield from numbering.numbered(_id_prefix("item", each, paths), read_each(each, kind))

    items = read_all(zip(datasets, preflight(datasets, columns, read), strict=True))
    return items if tools is None else (evolve(item, tools=tools) for item in items)


class LoadedCases(Iterator[Case]):
    """Cases that come from files. They are finite, so a run reads and checks them all before it starts.

    Each loop begins at the first case, so that a look at one, or a second run, leaves none out.
    """

    def __init__(self, read: Callable[[], Iterator[Case]]) -> None:
        self._read, self._first = read, read()
        self._begun = False

    def __iter__(self) -> Iterator[Case]:
        begun, self._begun = self._begun, True
        return self._read() if begun else self._first

    def __next__(self) -> Case:
        self._begun = True
        return next(self._first)


def load_cases(*paths: PathLike, fields: Mapping[str, str] | None = None) -> LoadedCases:
    """Read cases from files, folders or "-" (standard input). JSON Lines and tables stream.

    A bad record raises `InputError`: here if it is among a file's first 1,000, and otherwise when reached.
    """
    notes, reads = Notes(), count()

    def read() -> Iterator[Case]:
        if next(reads) and any(isinstance(file, Pipe) for file in find_inputs(paths)):
            raise InputError("the cases from a pipe were read already; keep them with list(load_cases(...))")
        return _read_cases(paths, Columns(CASE_NAMES, fields), notes)

    return LoadedCases(read)


def _read_cases(paths: tuple[PathLike, ...], columns: Columns, notes: Notes) -> Iterator[Case]:
    datasets = _datasets(paths, columns, notes)

    def read(data: Any, dataset: Dataset, origin: str = "") -> Case:
        if isinstance(data, InputError):
            raise data
        try:
            if type(data) is ForeignRecord:
                task = data.convert()
                chosen = chosen_fields(data, columns, untyped=dataset.untyped)
                if "case" in chosen:
                    chosen.setdefault("id", chosen.pop("case"))
                return evolve(task if isinstance(task, Case) else as_case(task), origin=origin, **chosen)
            return read_case(data, columns, untyped=dataset.untyped, origin=origin)
        except UsageError as error:
            raise InputError(str(error)) from None

    def read_each(dataset: Dataset, kind: Kind, *, again: bool = False) -> Iterator[Case]:
        prefix, repeated = _id_prefix("case", dataset, paths), set[str]()
        for number, (place, data) in enumerate(_records(dataset, kind, again=again), 1):
            origin = f"{dataset.file.name}:{place}"
            try:
                case = read(data, dataset, origin)
            except InputError as error:
                raise InputError(f"{origin}: {error}") from None
            own = fields_of(infer_types(fields_of(data).get("case_metadata")))
            notes.name_unused(dataset.file.name, case, own)
            if type(data) is ForeignRecord and case.id is not None:  # A log repeats its cases.
                if case.id in repeated:
                    continue
                if "epoch" in data or "trial" in data:
                    repeated.add(case.id)
            yield case if case.id is not None else evolve(case, id=f"{prefix}{number}")

    inputs = list(zip(datasets, preflight(datasets, columns, read), strict=True))
    for dataset, kind in inputs:
        name = dataset.file.name
        if kind is Kind.SPANS:
            raise InputError(f"{name}: the file holds traces, not cases; read it with load_items")
        if kind is Kind.EMPTY and len(datasets) > 1 and not dataset.recognised:
            raise InputError(f"{name}:1: {_EMPTY}")
        if not isinstance(dataset.file, Pipe):  # Better to stop now than after the agent has been paid for.
            deque(islice(read_each(dataset, kind, again=True), LOOKAHEAD), maxlen=0)
    return chain.from_iterable(starmap(read_each, inputs))


def load_tools(path: PathLike) -> tuple[ToolDefinition, ...]:
    """Read tool definitions, in any provider's form, from a file or a folder. Raises `InputError`."""
    tools: list[ToolDefinition] = []
    for file in find_inputs([path]):
        dataset = Dataset(file, Columns({"name": "name", "parameters": "parameters"}, None), Notes())
        for line, data in dataset.values():
            try:
                if isinstance(data, InputError):
                    raise data
                tools += read_tools(infer_types(data))
            except InputError as error:
                raise InputError(f"{file.name}:{line}: {error}") from None
    if not tools:
        raise InputError(f"{path}: no tool definitions; list each tool's name, description and parameters")
    return tuple(tools)


def _datasets(paths: tuple[PathLike, ...], columns: Columns, notes: Notes) -> list[Dataset]:
    files, inputs = find_inputs(paths), dict[Path, set[str]]()
    for path in (Path(file.name) for file in files):
        inputs.setdefault(path.parent.resolve(), set()).add(path.name)
    return [Dataset(file, columns, notes, alone=_is_lone_file(paths), inputs=inputs) for file in files]


def _is_lone_file(paths: tuple[PathLike, ...]) -> bool:
    return len(paths) == 1 and not os.path.isdir(paths[0])


def _to_the_end(records: Iterable[Record], dataset: Dataset) -> Iterator[Record]:
    """Damage in the middle of a compressed file costs the rest of that file, and not the run."""
    place: int | str = 1
    try:
        for record in records:
            place = record[0]
            yield record
    except InputError as error:
        cause = str(error).removeprefix(dataset.file.name).partition(": ")[2]
        yield place, InputError(f"what follows cannot be read: {cause}")


def _id_prefix(noun: str, dataset: Dataset, paths: tuple[PathLike, ...]) -> str:
    """The ids of a lone file leave its name out, so that two files' runs can be compared item by item."""
    return f"{noun}-" if _is_lone_file(paths) else f"{dataset.file.label}#"


def _records(dataset: Dataset, kind: Kind, *, again: bool = False) -> Iterable[tuple[int | str, Any]]:
    records = dataset.records(again=again)
    return _conversations(records) if kind is Kind.MESSAGES else records


def _conversations(messages: Iterable[tuple[int | str, Any]]) -> list[tuple[int | str, Any]]:
    """Group records that are single messages by their conversation id. Without ids they form one."""
    conversations: dict[str | None, tuple[int | str, dict[str, Any]]] = {}
    for place, message in messages:
        if isinstance(message, InputError):  # The conversation that lacks it would be scored wrongly.
            return [(place, message)]
        ids = [message.get(key) for key in _CONVERSATION_IDS] if isinstance(message, dict) else []
        id = next((str(id) for id in ids if id not in (None, "")), None)
        _, conversation = conversations.setdefault(id, (place, {"id": id, "messages": []}))
        conversation["messages"].append(message)
    return list(conversations.values())

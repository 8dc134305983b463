"""Files of traces as items."""

from collections.abc import Iterator
from typing import Any

from attrs import evolve

from evalnest.datasets.columns import Columns
from evalnest.datasets.files import Dataset
from evalnest.datasets.records import chosen_fields
from evalnest.datasets.type_inference import infer_types
from evalnest.model import InputError, Item
from evalnest.transcripts import holds_spans
from evalnest.transcripts.traces import is_platform_record, read_traces, trace_ends


def items_of_traces(datasets: list[Dataset], columns: Columns) -> Iterator[Item]:
    """Trace files are read together, since a collector may start a new file in the middle of a trace."""
    unreadable: dict[tuple[str, int], Item] = {}  # The files may be read twice, and records may share a line.
    chosen: dict[str | None, dict[str, Any]] = {}
    place = datasets[0].file.name

    def documents(*, again: bool) -> Iterator[Any]:
        nonlocal place
        for dataset in datasets:
            for number, (line, data) in enumerate(dataset.records(again=again)):
                place = f"{dataset.file.name}:{line}"
                if isinstance(data, InputError):
                    unreadable[place, number] = Item(unreadable=f"{place}: {data}")
                elif holds_spans(document := infer_types(data) if dataset.untyped else data):
                    if fields := chosen_fields(data, columns, untyped=dataset.untyped):
                        for trace_id in trace_ends([document]):
                            chosen[trace_id] = fields | chosen.get(trace_id, {})
                    yield document
                elif data:
                    cause = "no spans in a file of traces; move the record to a file of its own"
                    unreadable[place, number] = Item(unreadable=f"{place}: {cause}")
            if len(datasets) > 1:
                dataset.document = None
        place = ", ".join(dataset.file.name for dataset in datasets[:3])

    try:
        # These exports repeat every prompt in full, and can be far larger than memory. A first pass finds
        # where each trace ends, so that the second holds only those that are open.
        large = is_platform_record(next(documents(again=True), None))
        ends = trace_ends(documents(again=True)) if large else None
        for item in read_traces(documents(again=False), ends=ends):
            yield evolve(item, **chosen.pop(item.id)) if item.id in chosen else item
    except InputError as error:
        raise InputError(
            str(error) if str(error).startswith(place.partition(":")[0]) else f"{place}: {error}"
        ) from None
    yield from unreadable.values()

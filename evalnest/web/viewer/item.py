"""One item: its scores beside its conversation, what was expected of it, and its case's other runs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response

from evalnest.formatting import as_text, line, passage
from evalnest.journal import ItemFilter
from evalnest.model import EvalnestError, Item, ItemResult, codec
from evalnest.reports.render.transcripts import Transcript
from evalnest.web.viewer.catalog import RunFolder
from evalnest.web.viewer.item_list import PAGE_SIZE
from evalnest.web.viewer.selection import LONGEST_ID, ItemSelection
from evalnest.web.viewer.site import Visit, url

SCALE = 10
"""A page holds one item, so it shows this many times as much of it as the static report does."""
MAX_RUNS = 8
MAX_REPETITIONS = 20
_TEXT = 20_000


class CaseInRun(NamedTuple):
    run: RunFolder
    results: dict[int, ItemResult]
    total: int


class Expectation(NamedTuple):
    name: str
    expected: str | None
    made: str | None


def find_item(run: RunFolder, id: str | None, record: int) -> tuple[int, ItemResult]:
    """The item with that id, or the last of several. `record` picks among them, or stands for the id."""
    records = [record] if id is None else run.journal.select(ItemFilter(id=id))
    for found in run.journal.numbered([record] if record in records else records[-1:]).items():
        return found
    wanted = "such item" if id is None else f"item with the id “{line(id)}”"
    raise HTTPException(404, f"The run {run.title} has no {wanted}. It may have been erased or dropped.")


def visited_item(visit: Visit) -> tuple[int, ItemResult]:
    return find_item(visit.run, visit.get("id"), visit.whole_number("record", 0))


def item_query(run: RunFolder, record: int, result: ItemResult) -> dict[str, Any]:
    return {"run": run.name, "id": result.id if len(result.id) <= LONGEST_ID else None, "record": record}


def item_page(visit: Visit) -> Response:
    run, (record, result) = visit.run, visited_item(visit)
    selection = ItemSelection(visit, run.journal.manifest().service)
    place, before, after = selection.neighbours(record)
    near = selection.addresses(run.journal.numbered([each for each in (before, after) if each is not None]))
    return visit.page(
        "one_item.html",
        record=record,
        result=result,
        transcript=Transcript(result, scale=SCALE),
        own=item_query(run, record, result),
        selection=selection,
        place=place,
        page_size=PAGE_SIZE,
        total=len(selection.records()),
        previous=near.get(before or 0),
        following=near.get(after or 0),
        expectations=list(expectations(result.item)),
        metadata=_data(dict(result.item.metadata)) if result.item.metadata else "",
        others=list(_other_runs(visit, result)),
        labels=run.labels(result.id),
        unlabellable=run.why_unlabellable(result),
    )


def item_data(visit: Visit) -> Response:
    """The whole result, however long."""
    text = json.dumps(codec.parse(codec.to_json(visited_item(visit)[1])), indent=2, ensure_ascii=False)
    return Response(text.encode(errors="backslashreplace"), media_type="application/json")


def expectations(item: Item) -> Iterator[Expectation]:
    if item.expected_output is not None:
        yield Expectation("answer", _data(item.expected_output), _data(item.response))
    if item.expected_state is not None or item.state is not None:
        yield Expectation("state", _data(item.expected_state), _data(item.state))


def case_in(run: RunFolder, case: str) -> CaseInRun:
    records = run.journal.select(ItemFilter(case=case))
    return CaseInRun(run, run.journal.numbered(records[:MAX_REPETITIONS]), len(records))


def pair_url(sides: Sequence[tuple[RunFolder, int]]) -> str:
    return url("pair", run=[run.name for run, _ in sides], record=[record for _, record in sides])


def _other_runs(visit: Visit, result: ItemResult) -> Iterator[CaseInRun]:
    """In this run and in the newest others. A numbered id may stand for another task there."""
    case, task = result.item.case or result.id, (result.item.goal or result.item.query)
    yield case_in(visit.run, case)
    others = [run for run in visit.site.catalog.runs().values() if run is not visit.run]
    for run in sorted(others, key=RunFolder.modified_at, reverse=True)[:MAX_RUNS]:
        with suppress(EvalnestError, HTTPException, OSError):
            run.check()
            if run.journal.version > 1 or run.name in visit.site.rows:  # converting takes long
                found = case_in(run, case)
                items = [each.item for each in found.results.values()]
                if any(result.item.case or (each.goal or each.query) == task for each in items):
                    yield found


def _data(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value and passage(value, _TEXT)
    return passage(
        json.dumps(json.loads(as_text(value)), indent=2, ensure_ascii=False, sort_keys=True), _TEXT
    )

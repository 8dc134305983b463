"""A run's items: paged, sorted, searched and filtered, and saved as cases."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from starlette.responses import Response

from evalnest.api.export import cases_of
from evalnest.journal import Label
from evalnest.journal.format import storable
from evalnest.model import ItemResult, UsageError
from evalnest.reports.render.tables import short_names
from evalnest.reports.render.trees import first_explanation
from evalnest.stats.failures import failures_of
from evalnest.web.viewer.selection import ItemSelection
from evalnest.web.viewer.site import Pager, Visit, whole_number

PAGE_SIZE = 50
MAX_COLUMNS = 5
_BEFORE, _AFTER = 24, 160


class ItemRow(NamedTuple):
    record: int
    result: ItemResult
    href: str
    where: str
    why: str
    match: tuple[str, str, str] | None
    """The text that was searched for, with what stands before and after it."""
    labels: Sequence[Label]


def items_page(visit: Visit) -> Response:
    run, overview = visit.run, visit.overview()
    selection = ItemSelection(visit, overview.row.service)
    records, filter = selection.records(), selection.filter
    pager = Pager(visit, len(records), PAGE_SIZE)
    results = run.journal.numbered(records[pager.span])
    addresses = selection.addresses(results)
    labels: dict[str, dict[str | None, Label]] = {}
    for label in run.labels():
        labels.setdefault(label.item, {})[label.metric] = label
    rows = [
        ItemRow(
            record,
            result,
            addresses[record],
            *_reason(result, filter.group, filter.metric),
            _match(result, filter.text) if filter.text else None,
            list(labels.get(storable(result.id), {}).values()),
        )
        for record, result in results.items()
    ]
    asked = [key for key in overview.metrics if key in (filter.metric, selection.sort)]
    shown = list(dict.fromkeys([*asked, *overview.metrics]))[:MAX_COLUMNS]
    keys = [key for key in overview.metrics if key in shown]
    telemetry = [result.item.telemetry for result in results.values() if result.item.telemetry]
    return visit.page(
        "items.html",
        overview=overview,
        selection=selection,
        pager=pager,
        rows=rows,
        columns=dict(zip(keys, short_names(keys), strict=True)),
        groups={each.id: each.title for each in overview.view.groups if "group" in each.query},
        timed=any(each.latency is not None for each in telemetry),
        priced=any(each.usage and each.usage.cost is not None for each in telemetry),
    )


def save_cases(visit: Visit) -> Response:
    """A download of the ticked items or, if none is, of all that match. Nothing is written to the folder."""
    from evalnest.datasets import write_cases

    journal = visit.run.journal
    sources = journal.manifest().sources
    if ticked := [whole_number("record", each) for each in visit.form.getlist("record")]:
        cases, lost = cases_of(journal.numbered(ticked).values(), sources)
    else:
        cases, lost = cases_of(journal.results(ItemSelection(visit, service=False).filter), sources)
    if not cases:
        raise UsageError("none of these items has a query or a goal, so there is nothing to run again")
    name = f"cases-{lost}-without-a-query-left-out.jsonl" if lost else "cases.jsonl"
    with TemporaryDirectory() as folder:
        write_cases(cases, path := Path(folder, name))
        headers = {"content-disposition": f'attachment; filename="{name}"'}
        return Response(path.read_bytes(), headers=headers, media_type="application/jsonl")


def _reason(result: ItemResult, group: str | None, metric: str | None) -> tuple[str, str]:
    """Where and why the item did not pass. What the filter asked about comes first."""
    for failure in failures_of(result) if group or metric else ():
        if failure.key.id == group or (not group and failure.key.metric == metric):
            return failure.key.metric, failure.reason
    return first_explanation(result)


def _match(result: ItemResult, text: str) -> tuple[str, str, str] | None:
    for whole in filter(None, _texts(result)):
        if (at := whole.lower().find(text.lower())) >= 0 and len(whole.lower()) == len(whole):
            start, end = max(0, at - _BEFORE), at + len(text)
            return "…" * bool(start) + whole[start:at], whole[at:end], whole[end : end + _AFTER]
    return None


def _texts(result: ItemResult) -> Iterator[str | None]:
    messages = (*result.item.query_messages, *result.item.response_messages)
    # A system prompt tends to be the same in every item, so a match elsewhere says more.
    for message in sorted(messages, key=lambda each: each.role == "system"):
        yield message.text
        for call in message.calls:
            yield from (call.name, str(call.arguments), call.result)
    yield from (part.reason for score in result.scores.values() for part in score.walk())

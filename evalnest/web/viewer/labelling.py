"""Giving labels, on an item's page or in the queue, which hides the scores until the label is given."""

from collections.abc import Collection, Sequence

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from evalnest.formatting import few, line
from evalnest.journal import add_label, remove_label
from evalnest.journal.format import storable
from evalnest.journal.labels import RANDOM_QUEUE
from evalnest.model import ItemResult, UsageError, Verdict
from evalnest.reports.render.transcripts import Transcript
from evalnest.web.viewer.catalog import RunFolder
from evalnest.web.viewer.item import SCALE, expectations, find_item, item_query, visited_item
from evalnest.web.viewer.queue import LabelQueue
from evalnest.web.viewer.selection import ItemSelection
from evalnest.web.viewer.site import Visit, url

VIEWER = "viewer"
"""The origin of labels that are given to items of the user's own choosing."""


def queue_page(visit: Visit) -> Response:
    run, metric, metrics = visit.run, visit.get("metric"), visit.overview().metrics
    _check_metric(metric, metrics)
    ids, labelled, queue = run.distinct_ids(), run.drawn_labels(metric), _queue(visit, metric)
    current = last = None
    if drawn := _draw(run, queue, labelled):
        record, result = drawn
        unscored = ItemResult(result.item, {}, Verdict.INCONCLUSIVE)
        current = unscored, Transcript(unscored, scale=SCALE), item_query(run, record, result)
    for record, result in run.journal.numbered([visit.whole_number("last", 0)]).items():
        if label := labelled.get(storable(result.id)):
            last = label, result, item_query(run, record, result)
    return visit.page(
        "queue.html",
        metric=metric,
        metrics=metrics,
        current=current,
        expectations=list(expectations(current[0].item)) if current else [],
        last=last,
        labelled=len(labelled),
        total=len(ids) - len(queue.left_out.intersection(ids)),
        skipped=queue.skipped,
    )


def give_label(visit: Visit) -> Response:
    run, (record, result), form = visit.run, visited_item(visit), visit.form
    id, value, origin = storable(result.id), form.get("value"), VIEWER
    if value not in ("good", "bad"):
        raise UsageError("a label is good or bad")
    if reason := run.why_unlabellable(result):
        raise UsageError(reason)
    if (metric := form.get("metric") or None) is not None and metric not in result.scores:
        _check_metric(metric, visit.overview().metrics)
    if visit.get("queue"):
        queue, labelled = _queue(visit, metric), run.drawn_labels(metric)
        if not queue.has_drawn(id):  # after a restart, it draws the same item again
            _draw(run, queue, labelled)
        origin = RANDOM_QUEUE if queue.has_drawn(id) or id in labelled else VIEWER
    note = form.get("note", "").replace("\r\n", "\n").strip()
    # A change of mind keeps the note.
    notes = [each.note for each in run.labels(id) if (each.metric, each.origin) == (metric, origin)]
    add_label(run.folder, id, value == "good", metric=metric, note=note or "".join(notes[-1:]), origin=origin)
    return _back(visit, metric, record, result)


def take_label_back(visit: Visit) -> Response:
    record, result = visited_item(visit)
    metric, origin = visit.form.get("metric") or None, visit.form.get("origin")
    if origin not in (VIEWER, RANDOM_QUEUE):
        raise UsageError("only the labels that were given in the viewer can be removed here")
    if remove_label(visit.run.folder, result.id, metric=metric, origin=origin) and origin == RANDOM_QUEUE:
        _queue(visit, metric).put_back(storable(result.id))
    return _back(visit, metric, record, result)


def skip_item(visit: Visit) -> Response:
    metric = visit.form.get("metric") or None
    _check_metric(metric, visit.overview().metrics)
    _queue(visit, metric).skip(storable(visited_item(visit)[1].id), visit.run.drawn_labels(metric))
    return RedirectResponse(url("queue", run=visit.run.name, metric=metric), 303)


def _draw(run: RunFolder, queue: LabelQueue, labelled: Collection[str]) -> tuple[int, ItemResult] | None:
    ids = run.distinct_ids()
    while (id := queue.next(ids, labelled)) is not None:
        record, result = find_item(run, id, 0)
        if result.item.unreadable is None:
            return record, result
        queue.leave_out(id)
    return None


def _back(visit: Visit, metric: str | None, record: int, result: ItemResult) -> Response:
    if visit.get("queue"):
        return RedirectResponse(url("queue", run=visit.run.name, metric=metric, last=record), 303)
    return RedirectResponse(ItemSelection(visit, service=False).addresses({record: result})[record], 303)


def _check_metric(metric: str | None, metrics: Sequence[str]) -> None:
    if metric is not None and metric not in metrics:
        raise HTTPException(404, f"The run has no metric “{line(metric)}”. It has {few(metrics)}.")


def _queue(visit: Visit, metric: str | None) -> LabelQueue:
    # A service gets a new id at each start, and its items tell it apart well enough.
    manifest = visit.run.journal.manifest()
    seed = f"{'' if manifest.service else manifest.info.started} {metric}"
    return visit.site.keep((LabelQueue, visit.run.name, seed), LabelQueue(seed))

"""One run's overview: the static report's, with every count leading to its items."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from starlette.responses import Response

from evalnest.api.run_calibration import OVERALL, corrected_rates
from evalnest.formatting import count, line, percent
from evalnest.journal import Label
from evalnest.journal.labels import RANDOM_QUEUE
from evalnest.reports.render.view import Gauge, ItemQuery, Links, Table, TableCell
from evalnest.stats.correction import CorrectedRate
from evalnest.web.viewer import charts
from evalnest.web.viewer.cache import BackgroundCache
from evalnest.web.viewer.site import WINDOWS, Visit, url


class RunLinks(Links):
    """Where the report's parts lead in the viewer."""

    def __init__(self, scope: Mapping[str, str | None], ids: Mapping[str, str]) -> None:
        self._scope, self._ids = scope, ids

    def item(self, shown: str) -> str:
        return url("item", run=self._scope["run"], id=self._ids.get(shown, shown))

    def items(self, query: ItemQuery) -> str:
        return url("items", self._scope, query)


def run_page(visit: Visit) -> Response:
    run, overview = visit.run, visit.overview(renew=1.0)
    labels = run.labels()
    drawn = [label for label in labels if label.origin == RANDOM_QUEUE]
    rates: Mapping[str, CorrectedRate] | None = {}
    if drawn:  # It reads the whole run, so a live one is read only once a minute.
        cache = visit.site.keep(run_page, BackgroundCache[Mapping[str, CorrectedRate]](16))
        state = time.time() // 60 if run.is_live(overview.row.info) else run.revision()
        compute = partial(corrected_rates, run.folder, drawn)
        found = cache.get(run.name, (state, tuple(drawn)), compute, wait=0.1, renew=0.1)
        rates = visit.shows(found)
    trend = overview.trend
    return visit.page(
        "run.html",
        overview=overview,
        view=overview.view,
        links=RunLinks({"run": run.name, "window": visit.get("window")}, overview.ids),
        chain=visit.audited[run.name],
        windows=WINDOWS,
        volume=charts.volume(trend, run.name),
        rates=list(charts.pass_rates(trend, run.name)),
        ends=trend and charts.ends(trend),
        labelled=_labelled(labels),
        corrected=None if rates is None else _corrected(rates),
    )


def _labelled(labels: Sequence[Label]) -> dict[str, int]:
    """How many items each of the filters `any`, `good` and `bad` gives."""
    latest = {(each.item, each.metric): each for each in labels}.values()
    marks = {(each.item, mark) for each in latest for mark in ("any", "good" if each.good else "bad")}
    return {name: sum(mark == name for _, mark in marks) for name in ("any", "good", "bad")}


def _corrected(rates: Mapping[str, CorrectedRate]) -> Table:
    rows = [
        [
            TableCell("whole items" if key == OVERALL else line(key, 100)),
            TableCell(percent(rate.value)),
            TableCell("–".join(map(percent, rate.interval)), tone="idle"),
            TableCell(chart=Gauge(value=rate.value, interval=rate.interval)),
            TableCell(f"{rate.labels:,} of {count(rate.items, 'item')}", query={"sample": key, "window": ""}),
        ]
        for key, rate in rates.items()
    ]
    note = "The share of the whole run that people would call good, from its scores and the queue's labels."
    return Table("Corrected rates", ["Labelled", "Good", "95% interval", "", "Labels"], rows, note)

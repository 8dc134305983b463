"""One run's overview: the static report's, with every count leading to its items."""

from collections.abc import Mapping

from starlette.responses import Response

from evalnest.journal import ItemFilter
from evalnest.reports.render.view import ItemQuery, Links
from evalnest.web.viewer import charts
from evalnest.web.viewer.catalog import RunFolder
from evalnest.web.viewer.corrected import rates_of, rates_table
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
    rates, trend, window = rates_of(visit, wait=0.1), overview.trend, visit.get("window")
    return visit.page(
        "run.html",
        overview=overview,
        view=overview.view,
        links=RunLinks({"run": run.name, "window": window}, overview.ids),
        chain=visit.audited[run.name],
        windows=WINDOWS,
        volume=charts.volume(trend, run.name, window),
        rates=list(charts.pass_rates(trend, run.name, window)),
        ends=trend and charts.ends(trend),
        labelled=_labelled(run),
        corrected=None if rates is None else rates_table(rates),
    )


def _labelled(run: RunFolder) -> dict[str, int]:
    """By the filter that lists them. A label may have outlived its item, or fit several."""
    names = ("any", "good", "bad") if run.labels() else ()
    return {name: len(run.journal.select(ItemFilter(label=name))) for name in names}

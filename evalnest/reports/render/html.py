"""One page with inline CSS and SVG, no script and no outside requests."""

import functools
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import escape

from evalnest.analysis.gate import GateResult
from evalnest.formatting import count, line, passage
from evalnest.reports.comparison import Comparison
from evalnest.reports.render import charts, selection, transcripts, trees
from evalnest.reports.render.changes import view_of
from evalnest.reports.render.item_pages import ItemPages, PageLinks
from evalnest.reports.render.view import TONES, Bar, Table
from evalnest.stats.run import RunStats

MAX_ITEMS = 500
ITEM_BYTES = 7_000_000
"""The budget for all items together. With the bounded overview, the page stays under 10 MB."""
_NOTEBOOK_SHARE = 10
"""A notebook stores what it displays, so it gets a tenth as many items and bytes."""


@functools.cache
def environment() -> Environment:
    """The templates, with the filters and names that they use. It is shared: change only an `overlay()`."""
    found = Environment(
        loader=PackageLoader("evalnest.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
    )
    found.filters.update(line=line, passage=passage, counted=count, thousands="{:,}".format)
    found.filters["pct"] = lambda share: f"{100 * share:.4g}%"
    found.tests["bar"] = lambda chart: isinstance(chart, Bar)
    found.globals.update(TONES=TONES, trees=trees, transcripts=transcripts)
    return found


def render(subject: RunStats | Comparison, gate: GateResult) -> Iterator[str]:
    yield _page(subject, gate, framed=False)


def notebook(subject: RunStats | Comparison, gate: GateResult) -> str:
    """The page in a frame, which keeps its styles and the notebook's apart."""
    page = escape(_page(subject, gate, framed=True))
    style = "width: 100%; height: 720px; border: 0; resize: vertical"
    return f'<iframe title="evalnest" sandbox="allow-popups" style="{style}" srcdoc="{page}"></iframe>'


def notebook_table(table: Table) -> str:
    """A bare table, which the notebook styles as its own."""
    macros: Any = environment().get_template("parts.html").module
    return f"{macros.table(table.without_charts(), PageLinks())}<p>{escape(table.note)}</p>"


def _page(subject: RunStats | Comparison, gate: GateResult, *, framed: bool) -> str:
    template, view = environment().get_template, view_of(subject, gate)
    if isinstance(subject, Comparison):
        return template("page.html").render(view=view, links=PageLinks(), framed=framed)
    share = _NOTEBOOK_SHARE if framed else 1
    chosen = selection.choose(subject, MAX_ITEMS // share, passes=True)
    macros: Any = template("item.html").module
    items = ItemPages(subject, chosen, macros.item, ITEM_BYTES // share)
    return template("report.html").render(
        view=view,
        framed=framed,
        distributions=charts.Distributions(subject),
        grid=charts.grid(subject, items.cases, items.worst),
        items=items,
        links=items.links(),
        metrics=subject.metrics,
        totals=selection.totals(subject),
        all_held=len(subject.items) >= subject.overall.total,
        left_out=selection.left_out(subject, items.shown),
    )

"""One page with inline CSS and SVG, no script and no outside requests."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalnest.analysis.gate import GateResult
from evalnest.formatting import line, passage
from evalnest.model import ItemResult, Verdict
from evalnest.reports.comparison import Comparison
from evalnest.reports.render import charts, selection, transcripts, trees
from evalnest.reports.render.changes import view_of
from evalnest.reports.render.view import TONES, Bar
from evalnest.stats.run import RunStats

MAX_ITEMS = 500
ITEM_BYTES = 7_000_000
"""The budget for all items together. With the bounded overview, the page stays under 10 MB."""
_SHARED_PROMPT = 400
_MAX_PROMPTS = 20


def render(subject: RunStats | Comparison, gate: GateResult) -> Iterator[str]:
    environment = Environment(
        loader=PackageLoader("evalnest.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
    )
    environment.filters.update(line=line, passage=passage, pct=lambda share: f"{100 * share:.4g}%")
    environment.tests["bar"] = lambda chart: isinstance(chart, Bar)
    environment.globals.update(TONES=TONES, trees=trees, transcripts=transcripts)
    view = view_of(subject, gate)
    if isinstance(subject, Comparison):
        yield environment.get_template("page.html").render(view=view, anchors={})
        return
    distributions = charts.Distributions(subject)
    chosen = selection.select(subject, MAX_ITEMS, passes=True, observe=distributions.observe)
    items = _Items(environment, chosen)
    yield environment.get_template("report.html").render(
        view=view,
        distributions=distributions,
        grid=charts.grid(subject, chain(*chosen.values())),
        items=items.pages,
        totals=selection.totals(subject),
        anchors=items.anchors,
        prompts=items.prompts,
        all_held=len(subject.items) >= subject.overall.total,
        left_out=selection.left_out(subject, {verdict: len(each) for verdict, each in items.pages.items()}),
    )


class _Items:
    """The markup of as many chosen items as fit."""

    def __init__(self, environment: Environment, chosen: Mapping[Verdict, Sequence[ItemResult]]) -> None:
        self.pages: dict[Verdict, list[Markup]] = {verdict: [] for verdict in chosen}
        self.anchors: dict[str, str] = {}
        """By item id, and by case for the case's worst run."""
        self.prompts: dict[str, int] = {}
        macros: Any = environment.get_template("item.html").module
        failed, unknown, passed = chosen.values()
        room, shown = ITEM_BYTES, {}
        for number, result in enumerate(filter(None, chain(*zip_longest(failed, unknown), passed)), 1):
            page = macros.item(result, f"item-{number}", self._prompt_number, open=number == 1)
            # An item that does not fit costs a little too, so that a run of huge ones ends the search.
            fits = (size := len(page.encode())) <= room
            room -= size if fits else ITEM_BYTES // 100
            if fits:
                self.pages[result.verdict].append(page)
                shown[id(result)] = f"item-{number}"
            if room <= 0:
                break
        for result in chain(failed, unknown, passed):
            if anchor := shown.get(id(result)):
                self.anchors.setdefault(f"item {line(result.id)}", anchor)
                self.anchors.setdefault(f"case {line(result.item.case or result.id)}", anchor)

    def _prompt_number(self, text: str) -> int | None:
        """A long system prompt tends to be the same in every item, so the page holds it once."""
        if len(text) >= _SHARED_PROMPT and len(self.prompts) < _MAX_PROMPTS:
            self.prompts.setdefault(text, len(self.prompts) + 1)
        return self.prompts.get(text)

"""A printable report: the verdict, the tables, the first failures with their faulty calls, and the audit."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalnest.analysis.gate import GateResult
from evalnest.formatting import count, line, passage
from evalnest.model import ItemResult, State
from evalnest.reports.comparison import Comparison
from evalnest.reports.render import selection, transcripts, trees
from evalnest.reports.render.changes import view_of
from evalnest.reports.render.pdf_pages import SOFT, Pages
from evalnest.reports.render.view import TONES, Bar, ChangeList, Table, TableCell, Tone, View
from evalnest.stats.run import RunStats

MAX_ITEMS = 30
MAX_SCORES = 20
"""The limit for one item."""
MAX_CALLS = 3
MAX_GROUPS = 15
MAX_CHANGES = 20
_TEXT = 600
_INK = {"pass": "#16703f", "fail": "#b8232f", "unknown": "#855800", "idle": SOFT, "": "#1a1f29"}
_FILL = {"pass": "#74c69a", "fail": "#d9404b", "unknown": "#dfa62a", "idle": "#dde1e7"}
_WASH = {"pass": "#e6f5ec", "fail": "#fdeeee", "unknown": "#fdf4dc"}
_LEADING = 0.5
"""Millimetres of line height for each point of font size."""


def render(subject: RunStats | Comparison, gate: GateResult) -> Iterator[bytes]:
    view = view_of(subject, gate)
    with tempfile.TemporaryDirectory() as folder:
        pages = Pages(Path(folder), line(" · ".join(filter(None, [view.title, view.subject])), 60))
        pages.set_title(view.title)
        pages.set_creator("evalnest")
        pages.add_page()
        layout = _Layout(pages)
        layout.verdict(view)
        layout.groups(view)
        for table in view.all_tables:
            layout.table(table.without_charts())
        for listed in view.changes:
            layout.changes(listed)
        if isinstance(subject, RunStats):
            layout.items(subject)
        if view.provenance:
            layout.heading("Audit")
            for name, value in view.provenance:
                layout.text(f"{name}: {value}", 8.5)
        yield bytes(pages.output())


class _Layout:
    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def text(self, text: str, size: float = 9, tone: Tone = "", *, bold: bool = False, at: float = 0) -> None:
        if text:
            pages = self._pages
            pages.style(size, _INK[tone], bold)
            pages.set_x(pages.l_margin + at)
            pages.multi_cell(0, size * _LEADING, pages.drawable(text), align="L", new_x="LMARGIN")

    def heading(self, title: str) -> None:
        self._break_page_for(32)
        self._pages.ln(7)
        self._pages.start_section(title)
        self.text(title, 12, bold=True)
        self._pages.ln(1)

    def verdict(self, view: View) -> None:
        pages, tone = self._pages, TONES[view.verdict]
        self.text(view.title, 20, bold=True)
        self.text(" · ".join(filter(None, [view.subject, *view.facts])), 9.5, "idle")
        pages.ln(5)
        pages.style(10, _INK[""])
        lines = pages.multi_cell(pages.epw - 6, 5, pages.drawable(view.lead), dry_run=True, output="LINES")
        top = pages.y
        height = 17 + 5 * len(lines) + (6 if view.outcomes else 0)  # type: ignore[arg-type]  # LINES is a list
        pages.set_fill_color(_WASH[tone])
        pages.rect(pages.l_margin, top, pages.epw, height, "F", round_corners=True, corner_radius=2)
        pages.ln(4)
        self.text(view.headline, 16, tone, bold=True, at=6)
        self.text(view.lead, 10, at=6)
        if view.outcomes:
            self._bar(view.outcomes, pages.l_margin + 6, pages.epw - 12)
        pages.set_y(top + height + 3)
        for note in view.notes:
            self.text(note)
        for check in view.checks:
            pages.ln(1)
            self._labelled(check.verdict, TONES[check.verdict], check.text, 24)
            for example in check.examples:
                self.text(f"{example.item} {example.key}".strip() + f": {example.reason}", 8, "idle", at=24)
        for problem in view.problems:
            pages.ln(1)
            self._labelled("problem", "unknown", problem, 24)
        if view.sources:
            rows = [[TableCell(each.name), each.status, TableCell(each.counts)] for each in view.sources]
            self.table(Table("Sources", ["Source", "Status", "Items and cost"], rows, labels=3))

    def groups(self, view: View) -> None:
        rows = [[TableCell(each.title), TableCell(each.size)] for each in view.groups[:MAX_GROUPS]]
        note = f"{len(rows)} of {view.group_count:,}." if view.group_count > len(rows) else ""
        self.table(Table("Largest failure groups", ["Failure", "Size"], rows, note))

    def changes(self, listed: ChangeList) -> None:
        self.heading(listed.title)
        for each in listed.cases[:MAX_CHANGES]:
            self._break_page_for(20)
            self._pages.ln(1)
            self.text(f"{each.case}  ·  {each.move}", 9, listed.tone, bold=True)
            self.text(line(each.query), 8, "idle", at=4)
            for answer in (each.base, each.new):
                self.text(f"{answer.run}: {line(answer.text)}", 8, at=4)
        self.text(listed.others(MAX_CHANGES), 8, "idle")

    def table(self, table: Table) -> None:
        if not table.rows:
            return
        self.heading(table.title)
        self.text(table.note, 8, "idle")
        head = [TableCell(name, tone="idle") for name in table.head]
        widths = self._widths([head, *table.rows])
        self._row(head, widths, table.labels)
        for row in table.rows:
            if self._break_page_for(self._row(row, widths, table.labels, draw=False)):
                self._row(head, widths, table.labels)
            self._row(row, widths, table.labels)

    def items(self, run: RunStats) -> None:
        results = selection.select(run, MAX_ITEMS)
        note = selection.left_out(run, results)
        if results or note:
            self.heading("Items that did not pass" if results else "Items")
            self.text(
                f"{note} Whole score trees and conversations are in the HTML report.".strip(), 8, "idle"
            )
        for result in results:
            self._item(result)

    def _item(self, result: ItemResult) -> None:
        pages, item, tone = self._pages, result.item, TONES[result.verdict]
        self._break_page_for(30)
        pages.ln(3)
        self._rule()
        pages.ln(2)
        self.text(f"{line(result.id, 100)}  ·  {result.verdict}", 10.5, tone, bold=True)
        self.text(" · ".join(transcripts.facts(item)), 8, "idle")
        for label, text in (
            ("Error", result.error or item.unreadable),
            ("Goal", item.goal),
            ("Query", item.query),
            ("Response", item.response),
            ("End", transcripts.ending(item)),
        ):
            if text:
                self._labelled(label, tone if label == "Error" else "idle", line(text, _TEXT), 18)
        scores = list(_flat(trees.nodes(result)))
        for depth, node in scores[:MAX_SCORES]:
            indent = 4 * min(depth, 12)
            pages.ln(0.8)
            title = "  ·  ".join([node.name, node.value, *node.terms])
            self._labelled(node.verdict, node.tone, title, 18, indent)
            if node.tone != "pass":
                self.text(passage(node.reason, _TEXT), 8, "idle", at=indent + 18)
        if len(scores) > MAX_SCORES:
            self.text(f"{count(len(scores) - MAX_SCORES, 'more score')} left out", 8, "idle", at=18)
        if result.agents:
            parts = ", ".join(f"{name}: {part.verdict}" for name, part in result.agents.items())
            self._labelled("Agents", "idle", line(parts), 18)
        calls = transcripts.Transcript(result).faulty_calls()
        for call in calls[:MAX_CALLS]:
            pages.ln(0.8)
            title = f"{call.name}  ·  {call.outcome}  ·  named by {', '.join(call.blamed_by)}"
            self._labelled(f"Call {call.number}", "fail", title, 18)
            self.text(line(call.arguments), 8, "idle", at=18)
            self.text(f"→ {line(call.result)}" if call.result else "", 8, "idle", at=18)
        if len(calls) > MAX_CALLS:
            self.text(f"{count(len(calls) - MAX_CALLS, 'more named call')} left out", 8, "idle", at=18)

    def _labelled(self, label: str, tone: Tone, text: str, width: float, indent: float = 0) -> None:
        self._break_page_for(10)
        self.text(label, 9, tone, bold=True, at=indent)
        self._pages.set_y(self._pages.y - 9 * _LEADING)
        self.text(text or " ", 9, at=indent + width)

    def _break_page_for(self, height: float) -> bool:
        """Start a new page unless `height` fits on this one. True if it did."""
        if full := self._pages.will_page_break(height):
            self._pages.add_page()
        return full

    def _rule(self) -> None:
        pages = self._pages
        pages.set_draw_color(_FILL["idle"])
        pages.line(pages.l_margin, pages.y, pages.l_margin + pages.epw, pages.y)

    def _bar(self, bar: Bar, left: float, width: float) -> None:
        for tone, start, length in bar.parts:
            self._pages.set_fill_color(_FILL[tone])
            self._pages.rect(left + start * width, self._pages.y + 3, length * width, 2.5, "F")

    def _widths(self, rows: Sequence[Sequence[TableCell]]) -> list[float]:
        pages = self._pages
        pages.style(8, SOFT)
        wanted = [
            4 + min(60, max(pages.get_string_width(pages.drawable(cell.text)) for cell in column))
            for column in zip(*rows, strict=True)
        ]
        noted = [any(cell.note for cell in column) for column in zip(*rows, strict=True)]
        wanted = [max(width, 28 * note) for width, note in zip(wanted, noted, strict=True)]
        return [width * pages.epw / sum(wanted) for width in wanted]

    def _row(
        self, row: Sequence[TableCell], widths: Sequence[float], labels: int, draw: bool = True
    ) -> float:
        """Draw a row and return its height. fpdf2's tables cannot switch text shaping between cells."""
        pages, height = self._pages, 0.0
        top, left = pages.y, pages.l_margin
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            used = 1.2
            for text, size, tone in ((cell.text, 8, cell.tone), (cell.note, 6.5, "idle")):
                if text:
                    pages.style(size, _INK[tone])
                    pages.set_xy(left + (0 if index < labels else 2), top + used if draw else pages.t_margin)
                    used += pages.multi_cell(  # type: ignore[operator]  # HEIGHT is a number
                        width - 2,
                        size * _LEADING,
                        pages.drawable(text),
                        align="L" if index < labels else "R",
                        dry_run=not draw,
                        output="HEIGHT",
                    )
            left, height = left + width, max(height, used + 1.2)
        pages.set_y(top + height if draw else top)
        if draw:
            self._rule()
        return height


def _flat(nodes: Sequence[trees.ScoreView], depth: int = 0) -> Iterator[tuple[int, trees.ScoreView]]:
    """The top-level scores, each with the failed or unknown parts that explain its verdict."""
    for node in nodes:
        yield depth, node
        if node.tone == "fail" or node.score.state is State.PARTIAL:
            yield from _flat([child for child in node.children if child.tone == node.tone], depth + 1)

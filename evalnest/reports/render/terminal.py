"""A short summary for a console, which ends with the verdict. That of a report reads no item."""

from collections.abc import Iterator

from attrs import evolve
from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from evalnest.formatting import count, line
from evalnest.model import Verdict
from evalnest.reports.comparison import Comparison
from evalnest.reports.render.changes import changes
from evalnest.reports.render.overview import overview
from evalnest.reports.render.tables import truncated
from evalnest.reports.render.view import TONES, ChangeList, Table, TableCell, View
from evalnest.reports.report import Report

MAX_ROWS = 10
MAX_GROUPS = 8
"""At two lines each, they fit on a screen of 24."""
MAX_CHANGES = {"fail": 5, "pass": 2}
_STYLES = {"pass": "green", "fail": "red", "unknown": "yellow", "idle": "dim", "": ""}
_ASCII = str.maketrans({"–": "-", "·": "|", "…": "...", "›": ">", "→": "->"})


def print_report(report: Report, console: Console) -> None:
    """Print the largest failure groups, the metrics, the sources' problems and the verdict."""
    _Printer(console).view(overview(report, report.check()))


def print_comparison(comparison: Comparison, console: Console) -> None:
    """Print the table of runs, the cases that changed, the warnings and the verdict."""
    _Printer(console).view(changes(comparison, comparison.check()))


def print_table(table: Table, console: Console) -> None:
    console.print()
    _Printer(console).table(table.without_charts())


class _Printer:
    """Everything goes through `Text`, which rich never reads as markup."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def view(self, view: View) -> None:
        self._line(self._text(" · ".join(view.heading), "bold"))
        if view.groups:
            self._groups(view)
        if view.metrics.rows:
            self._console.print()
            self.table(view.metrics.without_charts())
        for table in (*view.tables, *view.appendix):
            if table.brief:
                self._console.print()
                self._line(self._text(table.title, "bold"))
                self.table(truncated(evolve(table, note=""), MAX_ROWS).without_charts(table.brief))
        several = len(view.metrics.head) > 3
        for listed in view.changes:
            if listed.tone == "fail" or not several:
                self._changes(listed, 1 if several else MAX_CHANGES[listed.tone])
        self._console.print()
        for problem in view.problems:
            self._line(self._text(f"! {problem}", "yellow"))
        if view.problems:
            self._console.print()
        headline = self._text(f"{view.headline}. ", f"bold {_STYLES[TONES[view.verdict]]}")
        self._line(Text.assemble(headline, self._text(view.lead)))
        for note in view.notes:
            self._line(self._text(note), 2)
        for check in view.checks:
            if check.verdict is not Verdict.PASS or view.verdict is Verdict.PASS:
                label = self._text(f"{check.verdict}: ", _STYLES[TONES[check.verdict]])
                self._line(Text.assemble(label, self._text(check.text)), 2)
            for example in check.examples:
                if example.key and check.verdict is Verdict.INCONCLUSIVE and view.problems:
                    continue  # A source's problem was said above, once.
                where = self._text(" ".join(filter(None, [example.item, example.key])), "bold")
                reason = line(example.reason, 160) if view.groups else example.reason
                self._line(Text.assemble(where, self._text(f": {reason}")), 4)
        for name, value in view.provenance:
            if name.lower().endswith("audit hash"):
                self._console.print(self._text(f"{name}: {value}", "dim"), soft_wrap=True)

    def _groups(self, view: View) -> None:
        self._console.print()
        self._line(self._text("Largest failure groups", "bold"))
        for group in view.groups[:MAX_GROUPS]:
            self._line(Text.assemble(self._text(group.title, "red"), self._text(f", {group.size}")))
            self._cut(f"{group.examples[0].item}: {group.examples[0].reason}", "dim")
        if (more := view.group_count - MAX_GROUPS) > 0:
            self._line(self._text(f"and {count(more, 'smaller group')}", "dim"))

    def _changes(self, listed: ChangeList, most: int) -> None:
        self._console.print()
        self._line(self._text(listed.title, "bold"))
        for each in listed.cases[:most]:
            move = self._text(f"  {each.move}", _STYLES[listed.tone])
            self._line(Text.assemble(self._text(each.case, "bold"), move))
            if each.query:
                self._cut(f"query: {each.query}", "dim")
            for answer in (each.base, each.new):
                self._cut(f"{answer.run}: {answer.text}")
        if others := listed.others(most):
            self._line(self._text(others, "dim"))

    def _cut(self, text: str, style: str = "") -> None:
        """One indented line."""
        self._line(self._text(line(text, max(self._console.width - 5, 20)), style), 2)

    def _text(self, text: str, style: str = "") -> Text:
        encoding = self._console.encoding
        if self._console.options.ascii_only:
            text = text.translate(_ASCII)
        return Text(text.encode(encoding, "backslashreplace").decode(encoding), style)

    def _line(self, text: Text, indent: int = 0) -> None:
        for part in text.wrap(self._console, max(self._console.width - indent, 1), overflow="fold"):
            part.rstrip()
            self._console.print(Text(" " * indent) + part, soft_wrap=True)

    def table(self, table: Table) -> None:
        """With all columns if they fit, else in parts or without the intervals, else a line for each row."""
        every = list(range(len(table.head)))
        layouts = [[every], [[index for index in every if table.head[index] != "95% interval"]]]
        if table.stacked:
            layouts += [
                [[0, *every[start : start + size]] for start in range(1, len(every), size)]
                for size in reversed(range(1, len(every)))
            ]
        unlimited = self._console.options.update(max_width=10_000)
        for layout in layouts:
            grids = [self._grid(table, columns) for columns in layout]
            widest = max(self._console.measure(grid, options=unlimited).maximum for grid in grids)
            if widest <= self._console.width:
                for number, grid in enumerate(grids):
                    self._console.print(*[""] * bool(number), grid)
                break
        else:
            for label, *cells in table.rows:
                figures = [
                    f"{name} {cell.text}" + (f" ({cell.note})" if cell.note and table.stacked else "")
                    for name, cell in zip(table.head[1:], cells, strict=True)
                    if cell.text
                ]
                self._line(
                    Text.assemble(self._text(label.text, "bold"), self._text(f": {', '.join(figures)}"))
                )
        for note in self._notes(table):
            self._line(self._text(note, "dim"))

    def _grid(self, table: Table, columns: list[int]) -> Grid:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index in columns:
            grid.add_column(
                self._text(table.head[index]), justify="left" if index < table.labels else "right"
            )
        for row in table.rows:
            grid.add_row(*[self._cell(row[index], table.stacked) for index in columns])
        return grid

    def _cell(self, cell: TableCell, stacked: bool) -> Text:
        notes = cell.note.split(", ") if stacked and cell.note else []
        lines = [self._text(cell.text, _STYLES[cell.tone]), *[self._text(note, "dim") for note in notes]]
        return Text("\n").join(lines)

    def _notes(self, table: Table) -> Iterator[str]:
        for row in () if table.stacked else table.rows:
            notes = [(name, cell.note) for name, cell in zip(table.head, row, strict=True) if cell.note]
            if notes:
                named = [f"{note} by {name}" if note.endswith(" measured") else note for name, note in notes]
                yield f"{row[0].text}: {', '.join(named if len(notes) > 1 else [notes[0][1]])}"
        if table.note:
            yield table.note

"""GitHub-flavoured Markdown that fits in a pull-request comment."""

import html
import re
from collections.abc import Iterator
from itertools import islice

from evalnest.analysis.gate import GateResult
from evalnest.formatting import count, line
from evalnest.model import Verdict
from evalnest.reports.comparison import Comparison
from evalnest.reports.render import selection, trees
from evalnest.reports.render.changes import view_of
from evalnest.reports.render.tables import truncated
from evalnest.reports.render.view import ChangeList, Table, TableCell, View
from evalnest.stats.run import RunStats

MAX_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
MAX_ROWS = 30
MAX_ITEMS = 20
MAX_GROUPS = 10
MAX_CHANGES = 10
_MAX_REASONS = 3
_ICONS = {Verdict.PASS: "✅", Verdict.FAIL: "❌", Verdict.INCONCLUSIVE: "❔"}
# A backslash does not stop GitHub from linking a URL, an @name or a #number, but a code span does.
_MARKUP = re.compile(
    r"[\\`*\[\]<>&~|#]|\b_|_\b|(?<!pass)@|@(?!k( |$))|\$.*\$|://|www\.|:\S+:|GH-\d|^[-+=]\s|^[-+=]+$|^\d+[.)](\s|$)",
    re.IGNORECASE,
)


def render(subject: RunStats | Comparison, gate: GateResult) -> Iterator[str]:
    view = view_of(subject, gate)
    tables = [
        _table(truncated(table, MAX_ROWS), folded=table is not view.metrics) for table in view.all_tables
    ]
    problems = "\n".join(f"- ⚠️ {_text(problem)}" for problem in view.problems)
    items = _items(subject) if isinstance(subject, RunStats) else ""
    closing = " · ".join(f"{_text(name)}: {_code(value)}" for name, value in view.provenance)
    opening = _opening(view)
    yield opening
    room, dropped = MAX_BYTES - len((opening + closing).encode()) - 200, 0
    changes = map(_changes, view.changes)
    blocks = [_checks(view), _groups(view), tables[0], problems, *changes, items, *tables[1:]]
    for block in filter(None, blocks):
        if (size := len(block.encode()) + 2) > room:
            dropped += 1
        else:
            room -= size
            yield f"\n{block}\n"
    if dropped:
        yield f"\n_{count(dropped, 'section')} left out to fit a comment. The HTML report has more._\n"
    if closing:
        yield f"\n<sub>{closing}</sub>\n"


def _code(text: str) -> str:
    if not text:
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _text(text: str) -> str:
    return _code(text) if _MARKUP.search(text) else text


def _opening(view: View) -> str:
    facts = " · ".join(map(_text, view.heading))
    notes = "".join(f"\n{_text(note)}\n" for note in view.notes)
    return f"## {_ICONS[view.verdict]} {view.headline}\n\n{facts}\n\n{view.lead}\n{notes}"


def _checks(view: View) -> str:
    return "\n".join(f"- **{check.verdict}**: {_text(check.text)}" for check in view.checks)


def _groups(view: View) -> str:
    if not view.groups:
        return ""
    lines = ["### Largest failure groups", ""]
    for group in view.groups[:MAX_GROUPS]:
        lines.append(f"- {_text(group.title)}, **{group.size}**")
        lines += [f"  - {_code(line(each.item, 100))} {_text(each.reason)}" for each in group.examples[:2]]
    more = view.group_count - MAX_GROUPS
    return "\n".join([*lines, f"- and {count(more, 'smaller group')}"] if more > 0 else lines)


def _changes(listed: ChangeList) -> str:
    lines = []
    for each in listed.cases[:MAX_CHANGES]:
        lines.append(f"- {_code(each.case)} {_text(each.move)}")
        said = [("query", each.query), *[(answer.run, answer.text) for answer in (each.base, each.new)]]
        lines += [f"  - {_text(who)}: {_code(line(text, 200))}" for who, text in said if text]
    return _folded(listed.title, "\n".join([*lines, "", _text(listed.others(MAX_CHANGES))]).strip())


def _cell(cell: TableCell) -> str:
    return _text(cell.text) + (f" ({_text(cell.note)})" if cell.note else "")


def _table(table: Table, *, folded: bool) -> str:
    if not table.rows:
        return ""
    table = table.without_charts()
    rows = [
        [_text(name) for name in table.head],
        [":--" if index < table.labels else "--:" for index in range(len(table.head))],
        *[[_cell(cell) for cell in row] for row in table.rows],
    ]
    # A table is split at its pipes before code spans are read.
    body = "\n".join("| " + " | ".join(text.replace("|", r"\|") for text in row) + " |" for row in rows)
    body += f"\n\n{_text(table.note)}" if table.note else ""
    return _folded(table.title, body) if folded else body


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{html.escape(title)}</summary>\n\n{body}\n\n</details>"


def _items(run: RunStats) -> str:
    results = selection.select(run, MAX_ITEMS)
    if not results:
        return ""
    lines = []
    for result in results:
        lines.append(f"- {_ICONS[result.verdict]} {_code(line(result.id, 100))}")
        for where, why in islice(trees.explanations(result), _MAX_REASONS):
            lines.append("  - " + f"{_code(line(where, 100))} {_text(line(why))}".lstrip())
    note = selection.left_out(run, results)
    return _folded("Items that did not pass", "\n".join([*lines, "", note]).strip())

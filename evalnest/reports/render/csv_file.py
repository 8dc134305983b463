"""CSV: a row for every score of every item, the parts of composites and of workflows included."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from evalnest.analysis.gate import GateResult
from evalnest.formatting import passage, visible
from evalnest.model import Score, State
from evalnest.stats.run import RunStats

_ITEM_COLUMNS = ("item", "case", "repetition", "tags", "agent", "item_verdict", "error")
_SCORE_COLUMNS = ("metric", "part", "state", "verdict", "value", "low", "high", "threshold", "reason")
_CELL = 32_000
"""Excel holds 32,767 characters in a cell, and spills the rest into rows of its own."""
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def render(run: RunStats, gate: GateResult) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    buffer.write("\ufeff")  # Excel reads UTF-8 only after this mark.
    writer.writerow(_ITEM_COLUMNS + _SCORE_COLUMNS)
    for result in run.items:
        item = result.item
        place = (_text(result.id), _text(item.case), item.repetition, _text(", ".join(map(str, item.tags))))
        for agent, part in (("", result), *result.agents.items()):
            shared = (*place, _text(agent), part.verdict, _text(part.error or part.item.unreadable))
            for key, score in part.scores.items():
                writer.writerows([shared + row for row in _rows(_text(key), "", score)])
            if not part.scores:
                writer.writerow(shared + ("",) * len(_SCORE_COLUMNS))
        if buffer.tell() > 1 << 16:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _rows(key: str, path: str, score: Score) -> Iterator[tuple[Any, ...]]:
    applies = score.state is not State.NOT_APPLICABLE
    outcome = (score.verdict, score.value, score.low, score.high) if applies else ("",) * 4
    yield key, _text(path), score.state, *outcome, score.threshold, _text(score.reason)
    for child in score.children:
        name = child.name or "unnamed"
        yield from _rows(key, f"{path}/{name}" if path else name, child)


def _text(given: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    if given is None or not (text := str(given)):
        return ""
    risky = text[0] in "\t\r\n" or text.lstrip().startswith(_FORMULA_STARTS)
    if len(text := visible(text)) > _CELL:
        text = passage(text, _CELL)
    return "'" + text if risky else text

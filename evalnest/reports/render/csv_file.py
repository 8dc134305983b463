"""CSV: a row for every score of every item, the parts of composites and of workflows included."""

import csv
import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from evalnest.analysis.gate import GateResult
from evalnest.formatting import passage, visible
from evalnest.reports.rows import ITEM_COLUMNS, RUN_COLUMNS, SCORE_COLUMNS, Flattener
from evalnest.stats.run import RunStats

_CELL = 32_000
"""Excel holds 32,767 characters in a cell, and spills the rest into rows of its own."""
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def render(run: RunStats, gate: GateResult) -> Iterator[str]:
    flattener, buffer, items = Flattener(), io.StringIO(), 0
    writer = csv.writer(buffer)
    # The header needs every item's metadata, and reading a journal twice is slower than spooling it.
    with tempfile.TemporaryFile() as spool:
        for result in run.items:
            pickle.dump((list(flattener.parts(result)), flattener.metadata(result)), spool)
            items += 1
        spool.seek(0)
        buffer.write("\ufeff")  # Excel reads UTF-8 only after this mark.
        writer.writerow(_cells([*ITEM_COLUMNS, *SCORE_COLUMNS, *RUN_COLUMNS, *flattener.metadata_columns]))
        for _ in range(items):
            parts, metadata = pickle.load(spool)
            for about, scores, figures in parts:
                first, last = (
                    _cells(about),
                    _cells([*figures, *map(metadata.get, flattener.metadata_columns)]),
                )
                writer.writerows([first + _cells(score) + last for score in scores])
            if buffer.tell() > 1 << 16:
                yield buffer.getvalue()
                buffer.seek(0)
                buffer.truncate()
    yield buffer.getvalue()


def _cells(values: Iterable[Any]) -> list[Any]:
    return [_text(value) if value and isinstance(value, str) else value for value in values]


def _text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    risky = text[0] in "\t\r\n" or text.lstrip().startswith(_FORMULA_STARTS)
    if len(text := visible(text)) > _CELL:
        text = passage(text, _CELL)
    return "'" + text if risky else text

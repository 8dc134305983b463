"""Excel workbooks. Each cell is read as the text that a CSV file would hold."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import datetime, time
from functools import cache
from itertools import chain, islice, repeat
from typing import IO, Any

from evalnest.datasets.limits import Record, UnreadableFile
from evalnest.datasets.syntax.cell_formats import FormattedCell, with_format
from evalnest.datasets.syntax.table import HEADER_ROWS, Row, find_header, table_records
from evalnest.model import InputError
from evalnest.model.errors import describe, missing_extra

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, TypeError, ValueError, EOFError)


def read_workbook(
    path: str, is_field: Callable[[str], bool], note: Callable[[str], None]
) -> Iterator[Record]:
    """The rows of every visible sheet whose header names a field, or else of the first."""
    try:
        import openpyxl  # noqa: F401
    except ImportError:
        raise missing_extra(f"{path}: a workbook", "xlsx") from None
    try:
        with ExitStack() as files:
            tables = []
            for sheet, rows in _sheets(lambda: files.enter_context(open(path, "rb"))):
                start = list(islice(rows, HEADER_ROWS))
                if header := find_header(start, is_field):
                    tables.append((sheet, header, chain(start, rows)))
            visible = [table for table in tables if table[0].sheet_state == "visible"]
            chosen = [table for table in visible if table[1].known] or visible[:1]
            for table in tables:
                sheet, header, rest = table
                if table not in chosen:
                    note(f"the sheet {sheet.title!r} is not read: it is hidden, or its header names no field")
                    continue
                prefix = f"{sheet.title}!" if len(tables) > 1 else ""
                rows = _with_fields_as_shown(rest, [is_field(name) for name in header.cells])
                yield from ((f"{prefix}{line}", record) for line, record in table_records(rows, header))
    except _DAMAGE as error:
        raise UnreadableFile(1, f"the workbook is damaged ({describe(error)}); save it again") from None


def _with_fields_as_shown(rows: Iterator[Row], are_fields: list[bool]) -> Iterator[Row]:
    """An answer is what its writer saw, such as $40. Metadata keeps its exact numbers."""
    places = [at for at, is_field in enumerate(are_fields) if is_field]
    for line, cells in rows:
        if not isinstance(cells, InputError):
            for at in places:
                if at < len(cells) and isinstance(cell := cells[at], FormattedCell):
                    cells[at] = cell.shown
        yield line, cells


def _sheets(reopen: Callable[[], IO[bytes]]) -> Iterator[tuple[Any, Iterator[Row]]]:
    reader = _open(reopen(), values=True)
    members = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
    with_formulas = cache(lambda: _open(reopen(), values=False).wb)
    for sheet in reader.wb.worksheets:
        # A sheet that is read row by row tells neither its merged cells nor whether it has formulas.
        xml = reader.archive.read(members[sheet.title])
        formulas = with_formulas()[sheet.title] if _FORMULA.search(xml) else None
        yield sheet, _rows(sheet, formulas, [found.decode() for found in _MERGED.findall(xml)])


def _open(stream: IO[bytes], *, values: bool) -> Any:
    from openpyxl.reader.excel import ExcelReader

    reader = ExcelReader(stream, read_only=True, data_only=values, keep_links=False)
    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which do not matter here.
        reader.read()
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # Some writers state them wrongly.
    return reader


def _rows(sheet: Any, formulas: Any, merged: list[str]) -> Iterator[Row]:
    from openpyxl.utils import range_boundaries

    # A cell that is merged downwards holds for each of its rows.
    tall: dict[int, list[tuple[int, int]]] = {}
    for left, top, _, bottom in map(range_boundaries, merged):
        tall.setdefault(top or 0, []).append(((left or 1) - 1, bottom or 0))
    carried: dict[int, tuple[int, str]] = {}
    written = repeat(()) if formulas is None else formulas.iter_rows()
    for line, (cells, sources) in enumerate(zip(sheet.iter_rows(), written, strict=False), 1):
        if fault := _fault(cells, sources):
            yield line, fault
            continue
        texts = [with_format(_text(cell), cell) for cell in cells]
        if not any(texts):
            continue
        for column, bottom in tall.get(line, ()):
            carried[column] = bottom, "".join(texts[column : column + 1])
        for column, (bottom, text) in carried.items():
            if line <= bottom:
                texts += [""] * (column + 1 - len(texts))
                texts[column] = text
        yield line, texts


def _fault(cells: Any, sources: Any) -> InputError | None:
    for cell in cells:
        if cell.data_type == "e":
            return InputError(f"the cell {cell.coordinate} shows {cell.value}; correct its formula")
    for cell, source in zip(cells, sources, strict=False):
        if source.data_type == "f" and cell.value is None and cell.data_type == "n":
            return InputError(
                f"the formula in {source.coordinate} has no value yet; open the workbook in Excel and save it"
            )
    return None


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # An id such as 007 is often a number whose format shows the zeros.
        padding = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return (str(value) if isinstance(value, int) else f"{value:.15g}").zfill(padding)
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)

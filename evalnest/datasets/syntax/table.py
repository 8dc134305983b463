"""CSV and TSV as spreadsheets save them and as people type them, one row at a time."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from attrs import frozen

from evalnest.datasets.inputs import check_text, whole_text
from evalnest.datasets.limits import MAX_SIZE, Record, UnreadableFile
from evalnest.datasets.type_inference import UntypedCell
from evalnest.model import InputError

_SAMPLE_LINES = 1000
HEADER_ROWS = 30
"""The header is looked for among this many rows."""
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.I)
_SUMMARY = re.compile(r"(grand )?totals?:?|average:?|mean:?", re.I)
_FIGURE = re.compile(r"[-\d.,%\s]*")

Row = tuple[int, list[str] | InputError]


@frozen
class TableHeader:
    line: int
    cells: list[str]
    known: int
    """How many of its cells name a field."""

    @property
    def padded(self) -> bool:
        """Spaces around the names show that spaces around the cells are layout too."""
        return any(cell != cell.strip() for cell in self.cells)


def read_table(lines: Iterator[str], is_field: Callable[[str], bool], *, tabs: bool) -> Iterator[Record]:
    # The module's limit is process-wide, and its default is smaller than one transcript.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SIZE))
    sample = list(islice(lines, _SAMPLE_LINES))
    whole_text(sample)  # A wrong encoding is the fault of the file, not of a row.
    separators = "\t,;|" if tabs else ",;\t|"
    if hint := _EXCEL_HINT.fullmatch(sample[0]):
        separators, sample[0] = hint[1], "\n"
    headers = [
        (header, separator)
        for separator in separators
        if (header := find_header(islice(_rows(sample, separator, padded=False), HEADER_ROWS), is_field))
    ]
    if headers:
        header, separator = max(headers, key=lambda found: (found[0].known, _filled(found[0].cells)))
        yield from table_records(
            _rows(chain(sample, lines), separator, padded=header.padded), header, separator
        )


def find_header(rows: Iterable[Row], is_field: Callable[[str], bool]) -> TableHeader | None:
    """The row that names most fields. Only titles, which are narrower than the table, may stand above it."""
    candidates, widest = [], 0
    for line, cells in rows:
        if isinstance(cells, list) and _filled(cells) and not cells[0].startswith("# "):
            row = TableHeader(line, cells, sum(map(is_field, cells)))
            if _filled(cells) > widest or (widest == 1 and row.known):
                candidates.append(row)
                widest = _filled(cells)
    if any(row.known for row in candidates):
        return max(candidates, key=lambda row: (row.known, _filled(row.cells)))
    return next((row for row in candidates if _filled(row.cells) > 1), candidates[0] if candidates else None)


def table_records(rows: Iterable[Row], header: TableHeader, separator: str | None = None) -> Iterator[Record]:
    """The rows below the header. Those of a workbook have no separator, and may stop short."""
    names, padded = _names(header), header.padded
    for line, cells in rows:
        if line <= header.line:
            continue
        if isinstance(cells, InputError):
            yield line, cells
        elif any(map(str.strip, cells)) and not _repeats(cells, names):
            yield line, _record(names, [cell.strip() for cell in cells] if padded else cells, separator)


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _names(header: TableHeader) -> list[str]:
    names = [cell.strip().strip('"') for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    for name, count in Counter(names).items():
        if name and count > 1:
            raise UnreadableFile(header.line, f"{count} columns are named {name!r}; rename all but one")
    return [name or f"column {number}" for number, name in enumerate(names, 1)]


def _repeats(cells: list[str], names: list[str]) -> bool:
    """Whether this is the header again, as files joined with `cat` have it."""
    return len(names) > 1 and all(
        index < len(cells) and cells[index].strip('\ufeff" ') == name for index, name in enumerate(names)
    )


def _record(names: list[str], cells: list[str], separator: str | None) -> dict[str, UntypedCell] | InputError:
    if separator is None:
        names = names + [
            f"column {at}" for at in range(len(names) + 1, len(cells) + 1) if any(cells[len(names) :])
        ]
        cells = cells + [""] * (len(names) - len(cells))
    if cells == ["```"]:
        return InputError("a Markdown code fence is no row; remove it")
    if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
        return InputError(
            f"the row has {len(cells)} cells and the header has {len(names)}; give every column a cell, "
            f"and put double quotes around a cell that holds {separator!r} or a line break"
        )
    if len(names) > 2 and _SUMMARY.fullmatch(cells[0]) and all(map(_FIGURE.fullmatch, cells[1:])):
        return InputError(f"the row {cells[0]!r} looks like a summary of the others; delete it")
    record = dict(zip(names, map(UntypedCell, cells), strict=False))
    if names[0] == "column 1" and not cells[0]:  # A table that starts further to the right.
        return {name: cell for name, cell in record.items() if cell or not name.startswith("column ")}
    return record


def _rows(lines: Iterable[str], separator: str, *, padded: bool) -> Iterator[Row]:
    """Each row with its first line. After a stray quote, the lines that it swallowed are read again."""
    source = iter(lines)
    waiting: deque[str] = deque()
    taken: list[str] = []

    def take() -> str | None:
        line = waiting.popleft() if waiting else next(source, None)
        if line is not None:
            taken.append(line)
        return line

    def parse(lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)

    number, reread_until = 1, 0
    reader = parse(iter(take, None))
    cells: list[str] | InputError | None
    while True:
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error:
            reader = parse(iter(take, None))
            try:  # Spaces after a closing quote.
                (cells,) = parse([re.sub(rf'" +(?={re.escape(separator)}|$)', '"', "".join(taken))])
            except (csv.Error, ValueError):
                if len(taken) > 1 and number >= reread_until:  # Once at most, to keep time linear.
                    reread_until = number + len(taken)
                    waiting.extend(taken[1:])
                    del taken[1:]
                cells = _misquoted(taken, separator, number)
        try:
            check_text("".join(taken))
        except InputError as error:
            cells = error
        yield number, cells
        number += len(taken)
        taken.clear()


def _misquoted(lines: list[str], separator: str, number: int) -> list[str] | InputError:
    if separator == "\t" and len(lines) == 1:  # Many TSV writers never quote, so the quote is text.
        return lines[0].rstrip("\n").split("\t")
    reach = f", which takes in the lines up to {number + len(lines) - 1}" if len(lines) > 1 else ""
    return InputError(f'a stray double quote{reach}; close it, and write a quote inside a quoted cell as ""')

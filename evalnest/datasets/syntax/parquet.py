"""Parquet, a few rows at a time."""

from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

from evalnest.datasets.limits import Record, UnreadableFile, check_expansion, most_expanded
from evalnest.model.errors import missing_extra


def read_parquet(path: str, size: int) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra(f"{path}: a Parquet file", "parquet") from None
    number = expanded = 0
    try:
        with open(path, "rb") as stream, pyarrow.parquet.ParquetFile(stream) as table:
            groups = [table.metadata.row_group(at).total_byte_size for at in range(table.num_row_groups)]
            check_expansion(sum(groups), size)
            # A repeated value is stored once, so each row may be as large as its whole group is said to be.
            rows = min(max(most_expanded(size) // max([1, *groups]), 1), 256)
            for batch in table.iter_batches(rows):
                check_expansion(expanded := expanded + sum(map(_size, batch.columns)), size)
                for row in _widened(batch).to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield number, {name: _plain(value) for name, value in row.items()}
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise UnreadableFile(number + 1, f"the Parquet file is damaged ({error}); export it again") from None


def _widened(batch: Any) -> Any:
    """By way of text, a 32-bit 0.1 stays 0.1, and does not become 0.10000000149."""
    for at, column in enumerate(batch.columns):
        if str(column.type) == "float":
            batch = batch.set_column(at, batch.schema.names[at], column.cast("string").cast("float64"))
    return batch


def _size(column: Any) -> int:
    """Categories, as pandas writes them, stay encoded in memory until they are read."""
    return int((column.dictionary_decode() if hasattr(column, "dictionary_decode") else column).nbytes)


def _plain(value: Any) -> Any:
    """The objects of a column all have the same keys, with nulls for those that one was written without."""
    if isinstance(value, dict):
        return {
            key: _plain(member) for key, member in value.items() if member is not None or key == "content"
        }
    if isinstance(value, list):
        return [_plain(member) for member in value]
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        return str(value.date())  # pandas keeps a date as its midnight.
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)

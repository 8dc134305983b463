"""Inspect's `.eval` files: a zip with a header, and a JSON file for each sample."""

import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from evalnest.datasets.limits import MAX_SIZE, TOO_LARGE, Record, UnreadableFile
from evalnest.datasets.syntax.json_text import parse_json
from evalnest.model import InputError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # Inspect compresses with Zstandard.
    from backports.zstd import ZstdError, zipfile

HEADERS = ("header.json", "_journal/start.json")
"""A run that has not ended has only the second."""
_SAMPLE = re.compile(r"samples/(.*)_epoch_(\d+)(\.json|/sample\.json)", re.DOTALL)


def read_eval_archive(path: str) -> Iterator[Record]:
    """The log as one document, whose samples are read one at a time."""
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())  # A sample that ran again is there twice, and the last counts.
        header = _member(archive, next(name for name in HEADERS if name in names))
        if not (isinstance(header, dict) and "eval" in header):
            raise UnreadableFile(1, "the header of the Inspect log is damaged; copy the file again")
        found = [sample for name in names if (sample := _SAMPLE.fullmatch(name))]
        found.sort(key=lambda sample: (len(sample[2]), sample[2], len(sample[1]), sample[1]))
        yield 1, header | {"samples": (_member(archive, sample[0]) for sample in found)}


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if name.endswith("/sample.json"):
        return InputError(f"{name} is stored in chunks; convert the log with `inspect log convert --to json`")
    if archive.getinfo(name).file_size > MAX_SIZE:
        return InputError(f"{name} is {TOO_LARGE}")
    try:
        data = parse_json(archive.read(name).decode("utf-8", "surrogateescape"))
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError) as error:
        data = error
    return InputError(f"{name}: {data}") if isinstance(data, Exception) else data

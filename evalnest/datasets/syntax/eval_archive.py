"""Inspect's `.eval` files: a zip with a header, and a JSON file for each sample."""

import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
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
_CHUNK = re.compile(r"samples/.*/\d+\.json", re.DOTALL)


def read_eval_archive(path: str) -> Iterator[Record]:
    """The log as one document, whose samples are read one at a time."""
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())  # A sample that ran again is there twice, and the last counts.
        header = _member(archive, next(name for name in HEADERS if name in names))
        if not (isinstance(header, dict) and "eval" in header):
            raise UnreadableFile(1, "the header of the Inspect log is damaged; copy the file again")
        found = [sample for name in names if (sample := _SAMPLE.fullmatch(name))]
        found.sort(key=lambda sample: (len(sample[2]), sample[2], len(sample[1]), sample[1]))
        chunks: dict[str, list[str]] = {}
        for name in sorted(filter(_CHUNK.fullmatch, names), key=lambda name: (len(name), name)):
            chunks.setdefault(name.rpartition("/")[0], []).append(name)
        yield 1, header | {"samples": (_sample(archive, sample[0], chunks) for sample in found)}


def _sample(archive: zipfile.ZipFile, name: str, chunks: dict[str, list[str]]) -> Any:
    """A large sample is a folder, in which its long lists are split over several files."""
    sample, (folder, _, last) = _member(archive, name), name.rpartition("/")
    if last != "sample.json" or not isinstance(sample, dict):
        return sample
    lists: dict[str, list[Any]] = {"messages": [], "events": [], "attachments": []}
    for key, joined in lists.items():
        for chunk in chunks.get(f"{folder}/{key}", ()):
            part = _member(archive, chunk)
            if not isinstance(part, list) or not chunk.endswith(f"/{len(joined)}.json"):
                return InputError(
                    f"{chunk} is damaged, or the chunk before it is missing; copy the log again"
                )
            joined += part
    with suppress(KeyError):
        sample["metadata"] = _member(archive, f"{folder}/metadata.json")
    try:
        said = [lists["messages"][at] for span in sample["message_refs"] for at in range(*span)]
    except (LookupError, TypeError, ValueError):
        return InputError(f"{name} refers to messages that the log lacks; copy the log again")
    attached = {str(at): text for at, text in enumerate(lists["attachments"])}
    return sample | {"messages": said, "events": lists["events"], "attachments": attached}


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).file_size > MAX_SIZE:
        return InputError(f"{name} is {TOO_LARGE}")
    try:
        data = parse_json(archive.read(name).decode("utf-8", "surrogateescape"))
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError) as error:
        data = error
    return InputError(f"{name}: {data}") if isinstance(data, Exception) else data

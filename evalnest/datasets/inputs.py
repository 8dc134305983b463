"""Files, folders and standard input, as lines of text that can be read more than once."""

import gzip
import io
import json
import os
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from evalnest.datasets.limits import MAX_SIZE, TOO_LARGE, UnreadableFile, check_expansion, most_expanded
from evalnest.model import InputError, UsageError

PathLike = str | os.PathLike[str]

_TEXT = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".yaml", ".yml")
SUFFIXES = (*_TEXT, ".xlsx", ".parquet", ".eval")
NOT_UTF8 = "the text is not UTF-8; save the file with the UTF-8 encoding (in Excel, as 'CSV UTF-8')"
_GZIP = b"\x1f\x8b"
_BINARY = {
    b"PK\x03\x04": "a workbook or a zip archive, which cannot be read as a stream; name the file itself",
    b"PAR1": "a Parquet file, which cannot be read as a stream; name the file itself",
    b"\xd0\xcf\x11\xe0": "an older or a password-protected Office file; save it as a plain .xlsx or CSV",
    b"%PDF-": "a PDF document; export the data as CSV or JSON Lines",
    b"ARROW1": "an Arrow file; export the data as Parquet or JSON Lines",
    b"\xff\xff\xff\xff": "an Arrow stream; export the data as Parquet or JSON Lines",
    b"SQLite format": "a SQLite database; export the data as CSV or JSON Lines",
    **dict.fromkeys((b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", _GZIP), "a compressed file; unpack it"),
    **dict.fromkeys((b"\x89PNG", b"\xff\xd8\xff"), "an image; name a file of data"),
}
# Bytes that are not UTF-8 stay marked, so that `check_text` can name their line and spare the others.
_ERRORS = "surrogateescape"


class File:
    def __init__(self, path: Path, label: str) -> None:
        self.name = str(path)
        self.label = label
        """What the ids of its records start with."""
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self._measured = False

    def lines(self, *, again: bool) -> Iterator[str]:
        """All lines. Pass `again` if the input will be read a second time."""
        with open(self.name, "rb") as stream:
            if not self._measured and stream.seekable() and stream.peek(2).startswith(_GZIP):
                _refuse_bomb(stream)
                self._measured = True
            yield from _lines(stream)


class Pipe(File):
    """An input that cannot rewind. What was read ahead waits in a temporary file."""

    def __init__(self, path: Path, label: str) -> None:
        super().__init__(path, label)
        self._rest = self._standard_input() if self.name == "-" else super().lines(again=False)
        self._read_ahead = tempfile.SpooledTemporaryFile(  # noqa: SIM115 - it outlives this call
            8_000_000, "w+", encoding="utf-8", errors=_ERRORS, newline="\n"
        )
        if self.name == "-":
            self.name = self.label = "stdin"

    def lines(self, *, again: bool) -> Iterator[str]:
        self._read_ahead.seek(0)
        yield from iter(self._read_ahead.readline, "")
        if not again:
            self._read_ahead.close()
        for line in self._rest:
            if again:
                self._read_ahead.write(line)
            yield line

    @staticmethod
    def _standard_input() -> Iterator[str]:
        # Python aborts at exit if a thread still waits on its own buffer, as one does after Ctrl-C.
        source: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        binary = io.BufferedReader(source)
        try:
            yield from _lines(binary)
        finally:
            if not binary.closed:
                binary.detach()  # Or it would close the process's standard input.


def find_inputs(paths: Iterable[PathLike]) -> list[File]:
    inputs: list[File] = []
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise UsageError(f"expected a path, not a {type(given).__name__}; unpack a list of paths with *")
        path = Path(given)
        if os.path.isdir(path) and given != "":
            inputs += [File(file, file.relative_to(path).as_posix()) for file in _data_files(path)]
        elif given != "-" and not (given and os.path.exists(path)):
            raise InputError(f"{given}: no such file or folder; check the path")
        else:
            inputs.append((File if given != "-" and path.is_file() else Pipe)(path, path.name))
    if not inputs:
        raise UsageError("no path was given; name a file, a folder, or '-' for standard input")
    if len({file.label for file in inputs}) < len(inputs):
        for file in inputs:
            file.label = Path(file.name).as_posix()
    return inputs


def check_text(text: str) -> None:
    if len(text) > MAX_SIZE:
        raise InputError(TOO_LARGE)
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(NOT_UTF8) from None


def whole_text(lines: Iterable[str]) -> str:
    stream, size = io.StringIO(), 0
    for number, line in enumerate(lines, 1):
        size += stream.write(line)
        if size > MAX_SIZE:
            raise UnreadableFile(number, TOO_LARGE)
    text = stream.getvalue()
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise UnreadableFile(text.count("\n", 0, error.start) + 1, NOT_UTF8) from None
    return text


class _Counted(io.RawIOBase):
    """A stream that counts its bytes. Given the compressed one behind it, it limits their expansion."""

    def __init__(self, source: io.BufferedIOBase, compressed: "_Counted | None" = None) -> None:
        self._source, self._compressed, self.count = source, compressed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            read = self._source.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UnreadableFile(1, "the gzip file is damaged or cut short; copy it again") from None
        self.count += read
        if self._compressed is not None:
            check_expansion(self.count, self._compressed.count)
        return read


def _refuse_bomb(stream: io.BufferedReader) -> None:
    """Unpacking is far quicker than parsing, so the start is unpacked first to see how much it grows."""
    expanded = 0
    with suppress(EOFError, zlib.error, gzip.BadGzipFile), gzip.GzipFile(fileobj=stream) as unpacked:
        while expanded <= most_expanded(0) and (block := unpacked.read(1_000_000)):
            check_expansion(expanded := expanded + len(block), stream.tell())
    stream.seek(0)


def _lines(binary: io.BufferedReader) -> Iterator[str]:
    if binary.peek(2).startswith(_GZIP):
        compressed = _Counted(binary)
        binary = io.BufferedReader(_Counted(gzip.GzipFile(fileobj=compressed), compressed), 65536)
    for magic, what in _BINARY.items():
        if binary.peek(16).startswith(magic):
            raise UnreadableFile(1, f"this is {what}")
    # UTF-16, which Excel and PowerShell write, shows in the first bytes. A code page never does.
    encoding = json.detect_encoding(binary.peek(4)[:4])
    stream = io.TextIOWrapper(binary, encoding=encoding, errors=_ERRORS)
    try:
        yield from _bounded_lines(stream)
    except UnicodeError:
        raise UnreadableFile(
            1, f"the {encoding.upper()} text is damaged or cut short; save it again"
        ) from None
    finally:
        if not stream.closed:
            stream.detach()  # The caller closes what it opened.


def _bounded_lines(stream: IO[str]) -> Iterator[str]:
    """A line past the limit comes cut short, and still too long for `check_text`."""
    while line := stream.readline(MAX_SIZE + 1):
        if len(line) > MAX_SIZE and not line.endswith("\n"):
            yield line + "\n"
            while (rest := stream.readline(1_000_000)) and not rest.endswith("\n"):
                pass
        else:
            yield line


def _data_files(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}; check its permissions")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [
            Path(parent, name)
            for name in names
            if name.lower().removesuffix(".gz").endswith(SUFFIXES) and not name.startswith((".", "~$"))
        ]
    if not found:
        raise InputError(f"{folder}: the folder holds no {', '.join(SUFFIXES)} file; name the file itself")
    return sorted(found)

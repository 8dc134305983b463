"""Binary files, which are told apart by their first bytes."""

import os
import zipfile
from collections.abc import Callable, Iterable

from evalnest.datasets.inputs import File, Pipe
from evalnest.datasets.limits import Record, UnreadableFile, check_expansion


def read_container(
    file: File, is_field: Callable[[str], bool], note: Callable[[str], None]
) -> tuple[Iterable[Record], bool] | None:
    """The records of a binary file and whether they are untyped, or None for text."""
    if isinstance(file, Pipe):
        return None
    with open(file.name, "rb") as stream:
        magic, size = stream.read(4), os.fstat(stream.fileno()).st_size
    if magic == b"PAR1":
        from evalnest.datasets.syntax.parquet import read_parquet

        return read_parquet(file.name, size), False
    if magic != b"PK\x03\x04":
        if file.suffix in (".xlsx", ".parquet", ".eval") and not magic.startswith((b"\xd0\xcf", b"\x1f\x8b")):
            raise UnreadableFile(1, f"this is no {file.suffix} file; give it the ending of what it holds")
        return None
    try:
        with zipfile.ZipFile(file.name) as archive:
            members = {member.filename: member.file_size for member in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise UnreadableFile(1, "the zip archive is damaged or cut short; copy it again") from None
    check_expansion(sum(members.values()), size)
    if "xl/workbook.xml" in members:
        from evalnest.datasets.syntax.workbook import read_workbook

        return read_workbook(file.name, is_field, note), True
    if "header.json" in members or "_journal/start.json" in members:
        from evalnest.datasets.syntax.eval_archive import read_eval_archive

        return read_eval_archive(file.name), False
    if file.suffix in (".ods", ".numbers", ".xlsb"):
        raise UnreadableFile(1, f"{file.suffix} workbooks are not read; save it as .xlsx or CSV")
    raise UnreadableFile(1, "this is a zip archive, but no workbook or Inspect log; unpack it")

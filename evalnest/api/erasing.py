"""`erase`: removing items' content from a run's folder."""

import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from evalnest.actors.pipeline import Folder
from evalnest.api.stored import load_report
from evalnest.journal import JournalReader, journal_file
from evalnest.journal.erasure import erase_items
from evalnest.model import Item, UsageError

log = logging.getLogger("evalnest")

_OWN_FILES = re.compile(r"(journal|labels)\.sqlite(-wal|-shm|-journal)?|(journal|writer-.*)\.lock|unrecorded")
_REPORTS = {
    ".html": rb'(?s)\A<!doctype html>.*Content-Security-Policy" content="default-src \'none\'.*evalnest',
    ".md": rb"\A## \S+ The evaluation ",
    ".json": rb'\A\{\s*"format": "evalnest\.report"',
    ".xml": rb'(?s)<testsuites .*<property name="verdict"',
    ".csv": rb"\A\xef\xbb\xbfitem,case,repetition,tags,",
    ".pdf": rb"/Creator \(evalnest\)",
}
"""How to tell a report of ours from a file of the user's own, which is never overwritten."""
_ENDS = 200_000


def erase(folder: Folder, where: Callable[[Item], object]) -> int:
    """Remove the content of the items for which `where` is true, even while services write to the folder.

    It goes from the journal, the labels and the reports in the folder, with the other turns of the same
    conversations. Verdicts and values stay, so no figure changes. Any other file there is logged as left
    alone. Returns how many items were erased. Raises `JournalError` if bytes may remain; call it again then.
    """
    if not callable(where):
        raise UsageError(f"where={where!r:.60} is not a function; write where=lambda item: item.id == 'a'")
    journal = JournalReader(folder)
    erased = erase_items(journal, where)
    if journal.erased():
        report = load_report(folder, lazy=True)
        for path in _other_files(journal.path.parent):
            if _is_report(path):
                path.unlink()  # so that it is gone even if it cannot be written again
                report.write(path)
            else:
                log.warning("%s is not a report of evalnest's, so nothing was erased from it", path)
    return erased


def _other_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or _OWN_FILES.fullmatch(path.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not journal_file(path).exists():
            yield from _other_files(path)


def _is_report(path: Path) -> bool:
    if (signature := _REPORTS.get(path.suffix.lower())) is None:
        return False
    with path.open("rb") as file:
        start = file.read(_ENDS)
        file.seek(max(path.stat().st_size - _ENDS, len(start)))
        return re.search(signature, start + file.read()) is not None

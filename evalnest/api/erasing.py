"""`erase`: removing items' content from a run's folder."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from evalnest.actors.pipeline import Folder
from evalnest.api.experiment import MANIFEST, experiment_folders
from evalnest.api.stored import load_report
from evalnest.journal import JournalReader, journal_file
from evalnest.journal.bodies import ERASED
from evalnest.journal.erasure import compact, erase_items
from evalnest.journal.format import FILE_NAME
from evalnest.model import Case, EvalnestError, Item, JournalError, UsageError
from evalnest.model.matchers import truth

log = logging.getLogger("evalnest")

_OWN_FILES = re.compile(r"(journal|labels)\.sqlite(-wal|-shm|-journal)?|(journal|writer-.*)\.lock|unrecorded")
# How to tell our files from the user's own, which are never changed.
_PAGE = rb'(?s)\A<!doctype html>.*Content-Security-Policy" content="default-src \'none\''
_REPORTS = {
    ".html": _PAGE + rb".*evalnest",
    ".md": rb"\A## \S+ The evaluation ",
    ".json": rb'\A\{\s*"format": "evalnest\.report"',
    ".xml": rb'(?s)<testsuites .*<property name="verdict"',
    ".csv": rb"\A\xef\xbb\xbfitem,case,repetition,tags,",
    ".pdf": rb"/Creator \(evalnest\)",
}
_COMPARISONS = {
    ".html": _PAGE + rb".*<title>Comparison: .*evalnest",
    ".md": rb"\A## \S+ The comparison ",
    ".json": rb'\A\{\s*"format": "evalnest\.comparison"',
    ".pdf": rb"/Creator \(evalnest\)[^>]*/Title \(Comparison\)",
}
_CASE_FILES = (".jsonl", ".ndjson", ".json", ".yaml", ".yml")
_RUN_ID = rb"\b\d{8}-\d{6}-[0-9a-f]{6}\b"
_ENDS = 200_000


def erase(folder: Folder, where: Callable[[Item], object]) -> int:
    """Remove the content of the items for which `where` is true, even while services write to the folder.

    It goes from the journal, the labels, the reports and the exported cases in the folder, with the other
    turns of the same conversations. Verdicts and values stay, so no rate changes. Comparisons there are
    deleted, and any other file is logged as left alone. An experiment's folder stands for its runs. Returns
    how many items were erased. Raises `JournalError` if bytes may remain; call it again then.
    """
    if not callable(where):
        raise UsageError(f"where={where!r:.60} is not a function; write where=lambda item: item.id == 'a'")
    if experiment_folders(parent := Path(folder).resolve().parent):
        log.warning("an experiment's other runs and comparison hold the same cases; erase from %s", parent)
    runs = list(experiment_folders(Path(folder)).values())
    own = [] if runs and not journal_file(folder).exists() else [folder]
    journals = [JournalReader(run) for run in (*runs, *own)]
    try:
        erased = sum(_erase_run(journal, lambda item: truth(where(item), "where")) for journal in journals)
        if runs and any(journal.erased() for journal in journals):
            _clear_experiment(Path(folder))
        for path in sorted({*Path(folder).glob(f"*/**/{FILE_NAME}")} - {each.path for each in journals}):
            log.warning(
                "%s holds another run, so nothing was erased from it; erase it by itself", path.parent
            )
    except OSError as error:
        raise JournalError(f"{error}; mend that, and erase again") from error
    return erased


def _erase_run(journal: JournalReader, where: Callable[[Item], object]) -> int:
    files = _FolderErasure(journal, where)
    files.remove_cases()  # first, while the journal still knows the items
    erased = erase_items(journal, where)
    # A report may quote an item that retention has since dropped.
    if journal.erased() or journal.chain.pruned:
        files.replace_reports()
    if journal.erased():
        compact(journal.path)  # last, since a reader can hold it up
    return erased


def _clear_experiment(folder: Path) -> None:
    for path in _other_files(folder):
        if _is_one_of(_COMPARISONS, path, _ends(path)):
            _delete_comparison(path)
        elif path != folder / MANIFEST:
            log.warning("%s is outside the experiment's runs, so nothing was erased from it", path)


def _delete_comparison(path: Path) -> None:
    path.unlink()
    log.warning("%s may have quoted erased items, and was deleted; compare the runs again", path)


class _FolderErasure:
    """The erasure of the files beside a journal."""

    def __init__(self, journal: JournalReader, where: Callable[[Item], object]) -> None:
        self._journal, self._where = journal, where
        self._exports: set[Path] = set()

    def remove_cases(self) -> None:
        from evalnest.datasets import write_cases

        for path in _other_files(self._journal.path.parent):
            if path.suffix.lower() in _CASE_FILES and (cases := _exported_cases(path)) is not None:
                self._exports.add(path)
                if len(kept := [case for case in cases if case.id not in self._names]) < len(cases):
                    write_cases(kept, path)

    def replace_reports(self) -> None:
        report = load_report(self._journal.path.parent, lazy=True)
        run = None if self._journal.manifest().service else report.info.id  # a service has many ids
        stale, unclean = list[Path](), list[str]()
        for path in _other_files(self._journal.path.parent):
            ends, is_json = _ends(path), path.suffix.lower() == ".json"
            of_this_run = run is not None and run.encode() in ends
            if _is_one_of(_COMPARISONS, path, ends):
                _delete_comparison(path)
            elif not _is_one_of(_REPORTS, path, ends):
                if path not in self._exports:
                    log.warning("%s is not as evalnest wrote it, so nothing was erased from it", path)
            elif is_json and not of_this_run and not self._holds_erased(path):
                continue  # it may be a baseline, and the only record of its run
            elif of_this_run or run is None or not re.search(_RUN_ID, ends):
                path.unlink()  # all of them first, so that they are gone even if one cannot be written
                stale.append(path)
            elif is_json:
                unclean.append(str(path))
            else:
                log.warning("%s is the report of another run, so nothing was erased from it", path)
        for path in stale:
            report.write(path)
        if unclean:
            raise JournalError(
                f"the items are erased from this run, but another run's report holds them too: "
                f"{', '.join(unclean)}; delete it"
            )

    @cached_property
    def _names(self) -> set[str]:
        """The ids and cases of the items that are about to be erased, with their other turns'."""
        history = self._journal.history
        positions = {at for at, item in history() if item.unreadable != ERASED and self._where(item)}
        return {name for at, item in history() if at in positions for name in (item.id, item.case) if name}

    def _holds_erased(self, path: Path) -> bool:
        try:
            items = [result.item for result in load_report(path).items]
        except EvalnestError:
            return True
        return any(item.unreadable != ERASED and self._where(item) for item in items)


def _exported_cases(path: Path) -> Sequence[Case] | None:
    """Its cases, if `write_cases` gives the same bytes again, so that removing one changes nothing else."""
    from evalnest.datasets import load_cases, write_cases

    if not path.stat().st_size:
        return ()
    if _is_one_of(_REPORTS, path, _ends(path)):
        return None
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        try:
            write_cases(cases := list(load_cases(path)), again := Path(scratch, path.name))
        except EvalnestError:
            return None
        return cases if again.read_bytes() == path.read_bytes() else None


def _other_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or _OWN_FILES.fullmatch(path.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not journal_file(path).exists():
            yield from _other_files(path)


def _ends(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(_ENDS)
        file.seek(max(path.stat().st_size - _ENDS, len(start)))
        return start + file.read()


def _is_one_of(signatures: dict[str, bytes], path: Path, ends: bytes) -> bool:
    signature = signatures.get(path.suffix.lower())
    return signature is not None and re.search(signature, ends) is not None

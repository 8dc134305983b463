"""Stored runs: their reports, their items and their audit chain."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import overload

from attrs import evolve

from evalnest.actors import Entry, Ledger
from evalnest.actors.pipeline import Folder
from evalnest.journal import JournalReader
from evalnest.model import Item, ItemResult, codec
from evalnest.reports import Gate, Report


def load_report(path: Folder, *, lazy: bool = False) -> Report:
    """The report of a journal's folder, even while its run goes on, or of a JSON report.

    With `lazy`, a journal's items stay on disk and are read as they are iterated. Raises `JournalError` for a
    journal that is damaged or newer than this version.
    """
    if Path(path).suffix.lower() == ".json" and not Path(path).is_dir():
        from evalnest.reports.loading import read_json

        return read_json(path)
    journal = JournalReader(path)
    journal.verify()
    manifest = journal.manifest()
    ledger = Ledger(0 if lazy else None)
    for description in manifest.sources.values():
        ledger.add_source(description)
    for key, item, outcomes in journal.items():
        ledger.open(
            Entry(key, item, outcomes, stored={name: each for name, each in outcomes.items() if each})
        )
    info = evolve(manifest.info, audit_hash=journal.chain.head)
    report = ledger.report(info, None if manifest.gate is None else codec.from_data(manifest.gate, Gate))
    if lazy:
        return Report(
            StoredResults(journal, ledger), report.sources, info, gate=report.gate, tally=report.tally
        )
    return report


def stored_items(folder: Folder) -> Iterator[Item]:
    """A stored run's transcripts, to score with new sources without running the agent."""
    journal = JournalReader(folder)
    journal.verify()
    return (stored.item for stored in journal.items())


def verify(folder: Folder, head: str | None = None) -> str:
    """Check a journal's hash chain, and that it ends in `head` if given. Returns the head.

    Raises `JournalError` naming the first record that was changed, removed or reordered.
    """
    return JournalReader(folder).verify(head).head


class StoredResults(Sequence[ItemResult]):
    """A journal's results, read from disk on each pass."""

    def __init__(self, journal: JournalReader, ledger: Ledger) -> None:
        self._journal, self._ledger = journal, ledger

    def __iter__(self) -> Iterator[ItemResult]:
        return (self._ledger.result_so_far(each.item, each.outcomes) for each in self._journal.items())

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> ItemResult: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ItemResult]: ...
    def __getitem__(self, index: int | slice) -> ItemResult | Sequence[ItemResult]:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return next(islice(self, wanted, None))
        found = {
            at: each for at, each in enumerate(islice(self, max(wanted, default=-1) + 1)) if at in wanted
        }
        return [found[at] for at in wanted]

    @cached_property
    def _length(self) -> int:
        return self._ledger.settled + len(self._ledger.unsettled)

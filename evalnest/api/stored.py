"""Stored runs: their reports, their items and their audit chain."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import overload

from attrs import evolve

from evalnest.actors.pipeline import Folder
from evalnest.analysis.reading import ItemNames, Outline
from evalnest.journal import ItemFilter, JournalReader, TrendPoint
from evalnest.journal.bodies import MISSING_ITEMS, is_missing_items
from evalnest.journal.query import Moment
from evalnest.journal.reader import Wanted
from evalnest.journal.window import RunSummary
from evalnest.model import Item, ItemResult, JournalError, UsageError, codec
from evalnest.reports import Gate, Report
from evalnest.stats.tally import Tally


class StoredReport(Report):
    """The report of a journal, or of a span of its time."""

    shows_trend = False
    interval: timedelta | None = None

    def __init__(
        self,
        journal: JournalReader,
        span: ItemFilter,
        summary: RunSummary,
        items: Sequence[ItemResult] | None = None,
    ) -> None:
        """Without `items`, they are read from the journal as they are asked for."""
        self.journal, gate = journal, journal.manifest().gate
        self.window = ItemFilter(since=span.since, until=span.until, through=summary.last)
        info = summary.info
        if span.since is not None or span.until is not None:
            # The verdicts of an early stop and against a baseline are about the whole run.
            complete = info.complete and info.stopped_early is None
            info = evolve(info, complete=complete, stopped_early=None, baseline=None)
        super().__init__(
            StoredResults(journal, self.window, summary.size) if items is None else items,
            summary.sources,
            info,
            gate=None if gate is None else codec.from_data(gate, Gate),
            tally=summary.tally,
        )

    @cached_property
    def shown_trend(self) -> list[TrendPoint] | None:
        return self.trend(self.interval) if self.shows_trend else None

    def trend(self, interval: timedelta | None = None) -> list[TrendPoint]:
        """The verdicts in each interval, overall and by metric. By default there are at most 30 or so."""
        return self.journal.trend(interval, self.window)

    def _part(self, items: Sequence[ItemResult], tally: Tally) -> Report:  # type: ignore[override]
        """An agent's parts have no journal of their own."""
        return Report(items, self.sources, self.info, tally=tally)


class ResumedReport(StoredReport):
    """Its items are decoded on first use, from a copy of the journal, so it does not need the folder."""

    def __init__(self, journal: JournalReader) -> None:
        summary, self._read_items = journal.load_later()
        super().__init__(journal, ItemFilter(), summary)
        del self.items  # The property below takes its place.

    @cached_property
    def items(self) -> Sequence[ItemResult]:  # type: ignore[override]  # It can be set too.
        items = self._read_items()
        self._read_items = lambda: items  # This frees the copy.
        return items


def load_report(
    path: Folder,
    *,
    lazy: bool = False,
    since: Moment = None,
    until: Moment = None,
    interval: timedelta | None = None,
) -> Report:
    """The report of a journal's folder, even while its run goes on, or of a JSON report.

    With `lazy`, a journal opens at once: its items stay on disk until they are read, and its chain is not
    checked. `since` and `until` are datetimes, or timedeltas that count back from now. With either, or with
    `interval`, its summary and files show a trend. Raises `JournalError` for a journal that is damaged or
    newer than this version.
    """
    timed = (since, until, interval) != (None, None, None)
    if Path(path).suffix.lower() == ".json" and not Path(path).is_dir():
        from evalnest.reports.loading import read_json

        if timed:
            raise UsageError(f"{path} is a finished report; for a span of time or a trend, give its folder")
        return read_json(path)
    report = stored_report(JournalReader(path), ItemFilter(since=since, until=until), lazy=lazy)
    report.shows_trend, report.interval = timed, interval
    return report


def stored_report(journal: JournalReader, span: ItemFilter, *, lazy: bool) -> StoredReport:
    if not lazy:
        return StoredReport(journal, span, *journal.load(span.since, span.until))
    return StoredReport(journal, span, journal.summary(span.since, span.until))


def stored_items(folder: Folder) -> Iterator[Item]:
    """A stored run's transcripts, to score with new sources without running the agent.

    If the run lacks items, as after an interruption, a loss or retention, an unreadable one stands for them.
    A batch that scores it is not complete either.
    """
    journal = JournalReader(folder)
    items = (stored.item for stored in journal.items() if not is_missing_items(stored.item))
    if not journal.verify().last or (info := journal.summary().info).complete:
        return items
    why = " ".join(info.notes) if journal.manifest().service else "Finish it with --resume."
    missing = f"{folder}: the run is not complete, so items may be missing. {why}"
    return chain(items, [Item(id=MISSING_ITEMS, unreadable=missing)])


def verify(folder: Folder, head: str | None = None) -> str:
    """Check a journal's hash chain and summaries, and that only erasures follow `head`. Returns the head.

    Raises `JournalError` naming the first record that was changed, removed or reordered.
    """
    return JournalReader(folder).verify(head, recount=True).head


class StoredResults(Sequence[ItemResult]):
    """A journal's results, read from disk as they are asked for. They are `IndexedResults`."""

    def __init__(self, journal: JournalReader, filter: ItemFilter, size: int) -> None:
        self._journal, self._filter, self._size = journal, filter, size

    def __iter__(self) -> Iterator[ItemResult]:
        return self._journal.results(self._filter)

    def __len__(self) -> int:
        return self._size

    def skim(self, wanted: Wanted) -> Iterator[tuple[int, ItemResult]]:
        return self._journal.skim(self._filter, wanted)

    def outlines(self) -> Iterator[tuple[Outline, ItemResult]]:
        return self._journal.outlines(self._filter)

    def alike(self, moment: float) -> Iterator[tuple[ItemResult, int]]:
        return self._journal.alike(self._filter, moment)

    def matching(self, names: ItemNames) -> Iterator[ItemResult]:
        return self._journal.results(evolve(self._filter, id=names.id, case=names.case))

    @overload
    def __getitem__(self, index: int) -> ItemResult: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ItemResult]: ...
    def __getitem__(self, index: int | slice) -> ItemResult | Sequence[ItemResult]:
        wanted = range(self._size)[index]
        if isinstance(wanted, int):
            return self[wanted : wanted + 1][0]
        if not wanted:
            return []
        first, last = sorted((wanted[0], wanted[-1]))
        page = self._journal.page(self._filter, offset=first, limit=last - first + 1)
        if page.total != self._size:
            raise JournalError(f"{self._journal.path}: items were dropped since it was loaded; load it again")
        return page.results[:: wanted.step]

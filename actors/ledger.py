"""The ledger: exactly one outcome per item and source. The reporter alone writes it; the first write wins."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from attrs import evolve
from msgspec import Struct

from evalnest.actors.messages import Entry
from evalnest.journal.contents import not_reached, outcome_as, result_as, source_as
from evalnest.journal.format import source_version
from evalnest.journal.summary import OutcomeCounts
from evalnest.kernel import Signal
from evalnest.model import Item, ItemResult, Outcome, RunInfo, SourceResult
from evalnest.model.results import Key, conclude
from evalnest.reports import Gate, Report, Tally

RECENT = 1000
Recent = tuple[bool, Outcome, float | None]
"""Whether an item's agent failed, its outcome, and the seconds that scoring took. It holds no item."""


class SourceCounts(OutcomeCounts):
    """How one source has fared so far."""

    def __init__(self, description: SourceResult) -> None:
        super().__init__()
        self.description = description
        self.inputs = 0
        """How many inputs were admitted to it. A split makes several items of one."""
        self.recent: deque[Recent] = deque(maxlen=RECENT)
        """The latest items that it did not sample out."""
        self._whole: Outcome | None = None
        """The last outcome, if it counted as scored. The next item often shares it."""

    @cached_property
    def version(self) -> str:
        return source_version(self.description)

    def add(self, item: Item, outcome: Outcome, seconds: float | None) -> None:
        self.pending -= 1
        if outcome is self._whole:
            self.scored += 1
        else:
            self.count(outcome)
            self._whole = outcome if outcome.weight and outcome.leaves is None else None
        if outcome.weight:
            failed = item.error is not None or (item.workflow is not None and item.workflow.fault is not None)
            self.recent.append((failed, outcome, seconds))

    def result(self) -> SourceResult:
        return self.describe(self.description)


class Unsettled(Struct, frozen=True, gc=False):
    entry: Entry
    outcomes: dict[str, Outcome | None]
    time: float | None


class Ledger:
    """Written on the kernel's loop and read from any thread, both under `lock`.

    It keeps every result, or with `keep` only that many of the latest, beside a tally of them all. With
    `max_bytes` too, it keeps no more of them than fit. The tally tells apart `max_cases` cases, and counts
    each item of any other as a case of its own.
    """

    def __init__(
        self, keep: int | None = None, *, max_cases: int | None = None, max_bytes: int | None = None
    ) -> None:
        self.lock = threading.RLock()
        self.changed = Signal()
        self.sources: dict[str, SourceCounts] = {}
        self.unsettled: dict[Key, Unsettled] = {}
        self.inputs = 0
        """How many inputs have been admitted."""
        self.admitted_bytes = 0
        self.settled = 0
        self._optional: set[str] = set()
        self._retired: dict[str, list[tuple[str, range]]] = {}
        """For a name that was used again, its earlier sources' new names and the positions that they owe."""
        # Side by side, since a pair for each item would be one more object for the garbage collector to walk.
        self._keys: deque[Key] = deque(maxlen=keep)
        self._results: deque[ItemResult] = deque(maxlen=keep)
        self._sizes: deque[int] = deque()
        self._kept_bytes = 0
        self._tally = None if keep is None else Tally()
        self._cases: set[str] = set()
        self._max_cases, self._max_bytes = max_cases, max_bytes

    def add_source(self, description: SourceResult) -> None:
        with self.lock:
            self.sources.setdefault(description.name, SourceCounts(description)).description = description
            self._optional = {name for name, each in self.sources.items() if not each.description.required}

    def retire(self, name: str, positions: range) -> str:
        """Move a source's figures to another name, which is returned, so that its successor starts anew."""
        counts = self.sources.pop(name)
        former = f"{name}@{counts.version}"
        while former in self.sources:
            former += "'"
        self.sources[former], counts.description = counts, source_as(counts.description, former)
        self._retired.setdefault(name, []).append((former, positions))
        for outcomes in [each.outcomes for each in self.unsettled.values()]:
            if name in outcomes:
                outcome = outcomes.pop(name)
                outcomes[former] = outcome and outcome_as(outcome, former)
        self._results = deque([result_as(each, name, former) for each in self._results], self._results.maxlen)
        if self._tally is not None:
            self._tally.rename_source(name, former)
        return former

    def counted_as(self, source: str, key: Key) -> str:
        """The name under which that source's outcome for an unsettled item counts."""
        for former, positions in self._retired.get(source, ()):
            if key[0] in positions or (key in self.unsettled and former in self.unsettled[key].outcomes):
                return former
        return source

    def open(self, entries: Iterable[Entry], time: float | None = None) -> None:
        """Expect an outcome from each source of each entry."""
        for names, alike in groupby(entries, self._owing if self._retired else attrgetter("sources")):
            expected: dict[str, Outcome | None] = dict.fromkeys(names)
            opened = {
                entry.key: Unsettled(entry, expected.copy(), time if entry.stored is None else None)
                for entry in alike
            }
            self.unsettled.update(opened)
            inputs = [turn for _, turn in opened].count(0)
            for source in expected:
                self.sources[source].pending += len(opened)
                self.sources[source].inputs += inputs

    def record(
        self, source: str, key: Key, outcome: Outcome, seconds: float | None = None
    ) -> Unsettled | None:
        """Returns None if no outcome was expected, as when the source has already given one."""
        if (found := self.unsettled.get(key)) is None:
            return None
        if self._retired and (former := self.counted_as(source, key)) != source:
            source, outcome = former, outcome_as(outcome, former)
        if found.outcomes.get(source, outcome) is not None:
            return None
        found.outcomes[source] = outcome
        self.sources[source].add(found.entry.item, outcome, seconds)
        return found

    def close_if_whole(self, found: Unsettled) -> ItemResult | None:
        entry = found.entry
        if not all(found.outcomes.values()):
            return None
        del self.unsettled[entry.key]
        result = conclude(entry.item, found.outcomes, self._optional, found.time)  # type: ignore[arg-type]  # no None is left
        self._keys.append(entry.key)
        self._results.append(result)
        if self._max_bytes is not None:
            self._trim(entry.size, self._max_bytes)
        if self._tally is not None:
            self._add(self._tally, result)
        self.settled += 1
        return result

    def report(
        self,
        info: RunInfo,
        gate: Gate | None = None,
        *,
        describe: Callable[[SourceCounts], SourceResult] = SourceCounts.result,
    ) -> Report:
        """All that is known now. What a source has yet to score is unknown."""
        with self.lock:
            results = dict(zip(self._keys, self._results, strict=True))
            unsettled = [(each.entry, dict(each.outcomes), each.time) for each in self.unsettled.values()]
            tally = self._tally and self._tally.copy()
            sources = {name: describe(counts) for name, counts in self.sources.items()}
        optional = {name for name, source in sources.items() if not source.required}
        for entry, outcomes, time in unsettled:
            result = results[entry.key] = conclude(entry.item, _filled(outcomes, sources), optional, time)
            if tally is not None:
                self._add(tally, result)
        return Report([results[key] for key in sorted(results)], sources, info, gate=gate, tally=tally)

    def _owing(self, entry: Entry) -> list[str]:
        return [self.counted_as(source, entry.key) for source in entry.sources]

    def _trim(self, added: int, max_bytes: int) -> None:
        self._sizes.append(added)
        self._kept_bytes += added
        if len(self._sizes) > len(self._results):
            self._kept_bytes -= self._sizes.popleft()
        while self._kept_bytes > max_bytes and len(self._sizes) > 1:
            self._kept_bytes -= self._sizes.popleft()
            self._keys.popleft()
            self._results.popleft()

    def _add(self, tally: Tally, result: ItemResult) -> None:
        if (case := result.item.case) is not None and self._max_cases is not None and case not in self._cases:
            if len(self._cases) < self._max_cases:
                self._cases.add(case)
            else:
                result = evolve(result, item=evolve(result.item, case=None))
        tally.add(result)


def _filled(
    outcomes: Mapping[str, Outcome | None], sources: Mapping[str, SourceResult]
) -> dict[str, Outcome]:
    return {name: outcome or not_reached(sources[name]) for name, outcome in outcomes.items()}

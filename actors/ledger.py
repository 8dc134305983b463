"""The ledger: exactly one outcome per item and source. The reporter alone writes it; the first write wins."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from attrs import evolve

from evalnest.actors.messages import Entry
from evalnest.kernel import Signal
from evalnest.model import Item, ItemResult, Outcome, RunInfo, SourceResult
from evalnest.model.results import Key, conclude, unmeasured
from evalnest.reports import Gate, Report, Tally

RECENT = 1000


class SourceCounts:
    """How one source has fared so far."""

    def __init__(self, description: SourceResult) -> None:
        self.description = description
        self.scored = self.skipped = self.sampled_out = self.pending = 0
        self.inputs = 0
        """How many inputs were admitted to it. A split makes several items of one."""
        self.recent: deque[tuple[Item, Outcome, float | None]] = deque(maxlen=RECENT)
        """The latest items that it did not sample out, each with its outcome and the seconds that it took."""
        self._last_error: str | None = None
        self._hosted_run: tuple[str | None, str | None] | None = None

    def add(self, item: Item, outcome: Outcome, seconds: float | None) -> None:
        self.pending -= 1
        if not outcome.weight:
            self.sampled_out += 1
            return
        repeated = bool(self.recent) and self.recent[-1][1] is outcome
        self.recent.append((item, outcome, seconds))
        if outcome.leaves is None:
            self.scored += 1
        else:
            self.skipped += 1
            self._last_error = next(_losses(outcome), self._last_error)
        if self._hosted_run is None and not repeated:
            self._hosted_run = _hosted_run(outcome)

    def result(self) -> SourceResult:
        run_id, report_url = self._hosted_run or (None, None)
        return evolve(
            self.description,
            scored=self.scored,
            skipped=self.skipped,
            sampled_out=self.sampled_out,
            pending=self.pending,
            last_error=self._last_error,
            run_id=run_id,
            report_url=report_url,
        )


class Ledger:
    """Written on the kernel's loop and read from any thread, both under `lock`.

    It keeps every result, or with `keep` only that many of the latest, beside a tally of them all.
    """

    def __init__(self, keep: int | None = None, *, by_case: bool = True) -> None:
        self.lock = threading.RLock()
        self.changed = Signal()
        self.sources: dict[str, SourceCounts] = {}
        self.unsettled: dict[Key, tuple[Entry, dict[str, Outcome | None]]] = {}
        self.inputs = 0
        """How many inputs have been admitted."""
        self.settled = 0
        self._optional: set[str] = set()
        # Side by side, since a pair for each item would be one more object for the garbage collector to walk.
        self._keys: deque[Key] = deque(maxlen=keep)
        self._results: deque[ItemResult] = deque(maxlen=keep)
        self._tally = None if keep is None else Tally()
        self._by_case = by_case

    def add_source(self, description: SourceResult) -> None:
        with self.lock:
            self.sources.setdefault(description.name, SourceCounts(description)).description = description
            self._optional = {name for name, each in self.sources.items() if not each.description.required}

    def open(self, entry: Entry) -> ItemResult | None:
        """Expect an outcome from each of the entry's sources. Returns its result if it needs none."""
        outcomes: dict[str, Outcome | None] = dict.fromkeys(entry.sources)
        self.unsettled[entry.key] = entry, outcomes
        for source in outcomes:
            counts = self.sources[source]
            counts.pending += 1
            counts.inputs += not entry.key[1]
        for source, outcome in (entry.stored or {}).items():
            self.record(source, entry.key, outcome)
        return self.close_if_whole(entry.key)

    def record(self, source: str, key: Key, outcome: Outcome, seconds: float | None = None) -> Entry | None:
        """Returns the entry, or None if no outcome was expected, as when the source has already given one."""
        if (found := self.unsettled.get(key)) is None:
            return None
        entry, outcomes = found
        if outcomes.get(source, outcome) is not None:
            return None
        outcomes[source] = outcome
        self.sources[source].add(entry.item, outcome, seconds)
        return entry

    def close_if_whole(self, key: Key) -> ItemResult | None:
        entry, outcomes = self.unsettled[key]
        if not all(outcomes.values()):
            return None
        del self.unsettled[key]
        result = conclude(entry.item, outcomes, self._optional)  # type: ignore[arg-type]  # no None is left
        self._keys.append(key)
        self._results.append(result)
        if self._tally is not None:
            self._add(self._tally, result)
        self.settled += 1
        return result

    def result_so_far(self, item: Item, outcomes: Mapping[str, Outcome | None]) -> ItemResult:
        filled = {
            source: outcome
            or unmeasured(self.sources[source].description.metrics, "the source had not got to it")
            for source, outcome in outcomes.items()
        }
        return conclude(item, filled, self._optional)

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
            unsettled = [
                (key, entry.item, dict(outcomes)) for key, (entry, outcomes) in self.unsettled.items()
            ]
            tally = self._tally and self._tally.copy()
            sources = {name: describe(counts) for name, counts in self.sources.items()}
        partial = {key: self.result_so_far(item, outcomes) for key, item, outcomes in unsettled}
        if tally is not None:
            for result in partial.values():
                self._add(tally, result)
        results |= partial
        return Report([results[key] for key in sorted(results)], sources, info, gate=gate, tally=tally)

    def _add(self, tally: Tally, result: ItemResult) -> None:
        if not self._by_case and result.item.case is not None:  # a service meets new cases without end
            result = evolve(result, item=evolve(result.item, case=None))
        tally.add(result)


def _losses(outcome: Outcome) -> Iterator[str]:
    for scores in (outcome.scores, *(outcome.agents or {}).values()):
        for top in scores.values():
            yield from (score.reason for score in top.walk() if score.cause is not None)


def _hosted_run(outcome: Outcome) -> tuple[str | None, str | None] | None:
    for top in outcome.scores.values():
        if top.provenance is not None or top.children:
            for score in top.walk():
                if (origin := score.provenance) and (origin.run_id or origin.report_url):
                    return origin.run_id, origin.report_url
    return None

"""The ledger: exactly one outcome per item and source, kept outside the actors. The first write wins."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextvars import Context

from attrs import define, evolve

from evalnest.actors.accounts import Account
from evalnest.kernel import Signal
from evalnest.model import Item, ItemResult, Outcome, RunInfo, SourceResult
from evalnest.model.results import Key, conclude, unmeasured
from evalnest.reports import Gate, Report, Tally


@define(eq=False)
class Entry:
    """An item and what its sources have said so far."""

    key: Key
    item: Item
    outcomes: dict[str, Outcome | None]
    restored: bool = False
    """It came from the journal, and so did the outcomes that it was opened with."""
    from_agent: bool = False
    context: Context | None = None
    answer: Callable[[ItemResult], None] | None = None
    """Gives the result to whoever holds the item's ticket."""


class Ledger:
    """Written on the kernel's loop and read from any thread, both under `lock`.

    It keeps every result, or with `keep` only that many of the latest, beside a tally of them all.
    """

    def __init__(self, keep: int | None = None, *, by_case: bool = True) -> None:
        self.lock = threading.RLock()
        self.changed = Signal()
        self.accounts: dict[str, Account] = {}
        self.open_entries: dict[Key, Entry] = {}
        self.inputs = 0
        """How many inputs have been admitted."""
        self.settled = 0
        self._optional: set[str] = set()
        # Side by side, since a pair for each item would be one more object for the garbage collector to walk.
        self._keys: deque[Key] = deque(maxlen=keep)
        self._results: deque[ItemResult] = deque(maxlen=keep)
        self._tally = None if keep is None else Tally()
        self._by_case, self.forgets = by_case, keep is not None

    def add_source(self, description: SourceResult) -> None:
        with self.lock:
            self.accounts.setdefault(description.name, Account(description)).description = description
            self._optional = {name for name, each in self.accounts.items() if not each.description.required}

    def open(self, entry: Entry) -> ItemResult | None:
        """Returns the item's result if it needs nothing more."""
        self.open_entries[entry.key] = entry
        for source, outcome in entry.outcomes.items():
            account = self.accounts[source]
            account.pending += 1
            account.admitted += not entry.key[1]
            if outcome is not None:
                account.count(entry.item, outcome, None)
        return self.close_if_whole(entry)

    def record(self, source: str, key: Key, outcome: Outcome, seconds: float | None) -> Entry | None:
        """Returns the entry, or None if this source has already spoken for this item."""
        entry = self.open_entries.get(key)
        if entry is None or entry.outcomes.get(source, outcome) is not None:
            return None
        entry.outcomes[source] = outcome
        self.accounts[source].count(entry.item, outcome, seconds)
        return entry

    def close_if_whole(self, entry: Entry) -> ItemResult | None:
        if not all(entry.outcomes.values()):
            return None
        del self.open_entries[entry.key]
        result = conclude(entry.item, entry.outcomes, self._optional)  # type: ignore[arg-type]  # no None is left
        self._keys.append(entry.key)
        self._results.append(result)
        if self._tally is not None:
            self._add(self._tally, result)
        self.settled += 1
        return result

    def result_so_far(self, item: Item, outcomes: Mapping[str, Outcome | None]) -> ItemResult:
        filled = {
            source: outcome
            or unmeasured(self.accounts[source].description.metrics, "the source had not got to it")
            for source, outcome in outcomes.items()
        }
        return conclude(item, filled, self._optional)

    def report(self, info: RunInfo, gate: Gate | None = None) -> Report:
        """All that is known now. What a source has yet to score is unknown."""
        with self.lock:
            results = dict(zip(self._keys, self._results, strict=True))
            unsettled = [(each.key, each.item, dict(each.outcomes)) for each in self.open_entries.values()]
            tally = self._tally and self._tally.copy()
            sources = {name: account.result() for name, account in self.copy_accounts().items()}
        partial = {key: self.result_so_far(item, outcomes) for key, item, outcomes in unsettled}
        if tally is not None:
            for result in partial.values():
                self._add(tally, result)
        results |= partial
        return Report([results[key] for key in sorted(results)], sources, info, gate=gate, tally=tally)

    def copy_accounts(self) -> dict[str, Account]:
        with self.lock:
            return {name: account.copy() for name, account in self.accounts.items()}

    def _add(self, tally: Tally, result: ItemResult) -> None:
        if not self._by_case and result.item.case is not None:  # a service meets new cases without end
            result = evolve(result, item=evolve(result.item, case=None))
        tally.add(result)

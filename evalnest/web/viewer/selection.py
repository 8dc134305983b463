"""The items that an address selects, and their order."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from evalnest.journal import ItemFilter
from evalnest.journal.format import storable
from evalnest.model import ItemResult, UsageError
from evalnest.web.viewer.corrected import rates_of
from evalnest.web.viewer.site import Visit, url

LONGEST_ID = 1000
"""A longer one would not fit in an address, so its item goes by its record."""
_TEXTS = (
    "verdict",
    "metric",
    "tag",
    "tool",
    "failed_tool",
    "group",
    "label",
    "text",
    "case",
    "skipped",
    "scored",
    "pending",
    "sampled_out",
    "measured",
    "agent",
)
_FLAGS = ("crashed", "erased", "unreadable")
_TIMES = ("since", "until")
_LAST_SECOND = 253_402_300_799


class ItemSelection:
    def __init__(self, visit: Visit, service: bool) -> None:
        self._run = visit.run
        names = (*_TEXTS, *_TIMES, *_FLAGS, "flaky", "sample", "window", "sort", "order")
        self.query = {"run": self._run.name} | {name: given for name in names if (given := visit.get(name))}
        """The part of the address that links keep."""
        conditions: dict[str, Any] = {name: visit.get(name) for name in _TEXTS}
        conditions |= {name: visit.whole_number(name, 0) or None for name in _TIMES}
        if any((conditions[name] or 0) > _LAST_SECOND for name in _TIMES):
            raise UsageError("since and until are in seconds since 1970, up to the year 9999")
        if (start := visit.since) is not None:  # The window may have moved past a trend's interval.
            conditions["since"] = max(conditions["since"] or 0, min(start, conditions["until"] or start))
        conditions |= {name: bool(visit.get(name)) for name in _FLAGS}
        if visit.get("flaky") and not conditions["case"]:
            conditions["case"] = visit.overview().flaky
        if sample := visit.get("sample"):
            rate = (rates_of(visit, wait=None) or {}).get(sample)
            conditions["id"] = rate.sample if rate else ()
        self.filter = ItemFilter(**conditions)
        self.sort = visit.get("sort") or ("time" if service else "position")
        self.descending = (visit.get("order") or ("desc" if self.sort == "time" else "asc")) == "desc"
        self.filtered = self.filter != ItemFilter()

    def records(self) -> Sequence[int]:
        return self._run.select(self.filter, self.sort, self.descending)

    def neighbours(self, record: int) -> tuple[int | None, int | None, int | None]:
        """The item's place, and the records around it. A new label may have taken it off the list."""
        if record in (records := self.records()):
            at = records.index(record)
            return at, records[at - 1] if at else None, next(iter(records[at + 1 : at + 2]), None)
        wider = self._run.select(evolve(self.filter, label=None), self.sort, self.descending)
        if record not in wider:
            return None, None, None
        at, listed = wider.index(record), set(records)
        before, after = (filter(listed.__contains__, side) for side in (wider[:at][::-1], wider[at:]))
        return None, next(before, None), next(after, None)

    def addresses(self, results: dict[int, ItemResult]) -> dict[int, str]:
        """By record. An address names the item's id, and its record only where that would not do."""
        ids = {record: storable(result.id) for record, result in results.items()}
        shared = len(self._run.journal.select(ItemFilter(id=tuple(ids.values())))) > len(set(ids.values()))
        return {
            record: url(
                "item",
                {"run": self._run.name, "id": id if fits else None},
                self.query,
                record=record if shared or not fits else None,
            )
            for record, id in ids.items()
            for fits in [0 < len(id) <= LONGEST_ID]
        }

"""The ids and repetitions of items whose records have none."""

from collections.abc import Iterable, Iterator
from typing import Any

from attrs import evolve

from evalnest.model import Item


class Numbering:
    def __init__(self) -> None:
        self._prefix, self._position = "", 1
        self._repetitions: dict[str, int] = {}

    def fill(self, fields: dict[str, Any]) -> None:
        """Complete the fields of the next item. A reader that calls this spares the item a copy."""
        if (case := fields.get("case")) is not None:
            fields["repetition"] = max(self._repetitions.get(str(case), 0), fields.get("repetition", 0))
        if fields.get("id") is None:
            fields["id"] = (
                f"{self._prefix}{self._position}" if case is None else f"{case}#{fields['repetition']}"
            )

    def numbered(self, prefix: str, items: Iterable[Item]) -> Iterator[Item]:
        """The items of one input, each with its id and its repetition."""
        self._prefix, self._position = prefix, 1
        for item in items:
            if item.id is None or item.repetition < self._repetitions.get(item.case or "", 0):
                fields: dict[str, Any] = {"id": item.id, "case": item.case, "repetition": item.repetition}
                self.fill(fields)
                item = evolve(item, **fields)
            if item.case:
                self._repetitions[item.case] = item.repetition + 1
            self._position += 1
            yield item

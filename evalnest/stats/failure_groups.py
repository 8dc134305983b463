"""The failure groups of a run, counted in bounded memory."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from attrs import Factory, define

from evalnest.formatting import line
from evalnest.stats.failures import Failure, FailureKey

MAX_GROUPS = 1000
MAX_MERGED = 50_000
"""Merged tables are cut only when read, or at this size, so a group that is small in each stays whole."""
MAX_EXAMPLES = 3
OTHER = "other reasons"
"""The text of the group that takes in a metric's small groups, once there are too many."""


class FailureExample(NamedTuple):
    item: str
    case: str | None
    reason: str


@define
class FailureGroup:
    """The failures that share a metric, a kind, a tool and a text."""

    key: FailureKey
    failures: int = 0
    """The faulty calls where the key names a tool. Otherwise the failed checks."""
    items: int = 0
    items_without_case: int = 0
    named_cases: set[str] = Factory(set)
    examples: list[FailureExample] = Factory(list)
    """Those with the lowest ids, whatever the order of the results. Each is of another case."""

    @property
    def id(self) -> str:
        return self.key.id

    @property
    def size(self) -> int:
        """The calls where the key names a tool, and otherwise the items."""
        return self.failures if self.key.tool else self.items

    @property
    def cases(self) -> int:
        """An item without a case counts as a case of its own."""
        return len(self.named_cases) + self.items_without_case

    def has_room_for(self, item: str) -> bool:
        return len(self.examples) < MAX_EXAMPLES or _rank(item) <= _rank(self.examples[-1].item)

    def offer(self, *examples: FailureExample) -> None:
        lowest: dict[object, FailureExample] = {}
        for each in sorted([*self.examples, *examples], key=lambda each: (_rank(each.item), each.reason)):
            lowest.setdefault(each if each.case is None else each.case, each)
        self.examples = list(lowest.values())[:MAX_EXAMPLES]

    def merge(self, other: "FailureGroup") -> None:
        if not self.examples:
            self.examples = list(other.examples)
        elif other.examples and self.has_room_for(other.examples[0].item):
            self.offer(*other.examples)
        self.failures += other.failures
        self.items += other.items
        self.items_without_case += other.items_without_case
        self.named_cases |= other.named_cases


class FailureTable:
    """At most `MAX_GROUPS` groups. Past that, the smaller half join `OTHER`, which leaves room for more."""

    def __init__(self) -> None:
        self._groups: dict[FailureKey, FailureGroup] = {}

    def add(self, item: str, case: str | None, failures: Iterable[Failure]) -> None:
        groups, counted = self._groups, set()
        for key, reason, times in failures:
            if (group := groups.get(key)) is None:
                group = groups[key] = FailureGroup(key)
            group.failures += times
            if key in counted:
                continue
            counted.add(key)
            group.items += 1
            if group.has_room_for(item):
                group.offer(FailureExample(item, case, line(reason)))
            if case is None:
                group.items_without_case += 1
            else:
                group.named_cases.add(case)
        if len(groups) > MAX_GROUPS:
            self._shrink()

    def largest_first(self) -> list[FailureGroup]:
        if len(self._groups) > MAX_GROUPS:
            self._shrink()
        return self._sorted()

    def merge(self, other: "FailureTable") -> None:
        for key, group in other._groups.items():
            self._groups.setdefault(key, FailureGroup(key)).merge(group)
        if len(self._groups) > MAX_MERGED:
            self._shrink()

    def rename(self, renamed: Callable[[str], str]) -> None:
        """Give each group's metric the key that `renamed` returns for it."""
        for group in self._groups.values():
            group.key = group.key._replace(metric=renamed(group.key.metric))
        self._groups = {group.key: group for group in self._groups.values()}

    def to_data(self) -> list[Any]:
        return [
            [
                list(group.key),
                [group.failures, group.items, group.items_without_case],
                sorted(group.named_cases),
                [list(example) for example in group.examples],
            ]
            for group in self._groups.values()
        ]

    @classmethod
    def from_data(cls, data: list[Any]) -> Self:
        table = cls()
        for names, (failures, items, without_case), cases, examples in data:
            key, kept = FailureKey(*names), [FailureExample(*example) for example in examples]
            table._groups[key] = FailureGroup(key, failures, items, without_case, set(cases), kept)
        return table

    def _sorted(self) -> list[FailureGroup]:
        return sorted(self._groups.values(), key=lambda group: (-group.size, -group.items, group.key))

    def _shrink(self) -> None:
        groups = self._groups
        for group in self._sorted()[MAX_GROUPS // 2 :]:
            if (other := FailureKey(group.key.metric, group.key.kind, "", OTHER)) != group.key:
                del groups[group.key]
                (groups.get(other) or groups.setdefault(other, FailureGroup(other))).merge(group)


def _rank(item: str) -> tuple[int, str]:
    """Shorter ids first, so that item-9 comes before item-10."""
    return len(item), item

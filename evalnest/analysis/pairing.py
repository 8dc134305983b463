"""A run's sums by case, and which cases of two runs are the same task."""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping
from functools import cached_property

from evalnest.analysis.difference import Pairs
from evalnest.analysis.reading import Outline, case_of, of_cases, outlines
from evalnest.model import Item, ItemResult, Usage, UsageError
from evalnest.stats.metrics import MetricAccumulator, MetricTable, source_of
from evalnest.stats.repetitions import Trials
from evalnest.stats.run import RunStats

RESOURCES = ("cost", "tokens", "latency")
_NO_USAGE = Usage()
_NOT_RUN = Trials(unknown=1, open_weight=1.0, open_high=1.0)
_NUMBERED = re.compile(r"(?P<test>.*::.*/)?(?:(?:item|case)-\d+|.+\.\w+#\d+)(?P<turn>/turn-\d+)?")
"""The ids that evalnest gives to inputs that have none."""


def task_of(item: Item | Outline) -> int | None:
    """A hash of what an item asks and expects, if it says."""
    task = (item.goal or item.query, item.expected_output)  # a simulated user words its query anew each time
    return None if task == (None, None) else hash(task)


class RunByCase:
    """One pass over a run. Raises `UsageError` if it holds only some of its results."""

    def __init__(self, stats: RunStats, name: str, optional: Collection[str]) -> None:
        self.stats, self.name = stats, name
        # While an optional source is down, the agent's errors would be all that is known of its metrics.
        self.table = MetricTable(optional=optional)
        self.unreadable, self.weighted = 0, False
        self.tasks: dict[str, int | None] = {}
        self.resources: dict[str, defaultdict[str, list[float]]] = {
            name: defaultdict(list) for name in RESOURCES
        }
        """By each of `RESOURCES` and by case, the figure of each run that reported one."""
        self._crashed: Counter[str] = Counter()
        for position, (item, result) in enumerate(outlines(stats.items)):
            self._add(case_of(item, position), item, result)
        self.cases = self.table.items.cases
        if (held := self.table.items.size) < stats.overall.total:
            raise UsageError(
                f"{name} holds only {held:,} of its {stats.overall.total:,} results; "
                "run it without keep=, or with a journal"
            )

    @property
    def gap(self) -> str | None:
        """Why the run may lack cases that it was meant to have. An early stop left a random sample."""
        if not self.stats.info.complete and self.stats.info.stopped_early is None:
            return f"{self.name} is not complete"
        if self.unreadable:
            return f"{self.unreadable:,} of the records of {self.name} are unreadable or erased"
        return None

    def finished(self, case: str) -> int:
        """The case's runs without an agent error. Only those must report their figures."""
        return self.cases[case].runs - self._crashed.get(case, 0)

    def accumulator(self, key: str | None) -> MetricAccumulator:
        return self.table.accumulator(key)

    def keys(self, other: "RunByCase") -> list[str]:
        """The metric keys. A source that was down throughout named none, so it gets the other run's."""
        borrowed = (
            self.table.unnamed_sources
            & {source_of(key) for key in other.table.keys} - other.table.unnamed_sources
        )
        own = [key for key in self.stats.metrics if source_of(key) not in borrowed]
        return own + [key for key in other.stats.metrics if source_of(key) in borrowed]

    @cached_property
    def numbered(self) -> dict[str, tuple[object, ...]]:
        """The content of each case that has only a number for a name."""
        return {
            case: (task, found["test"], found["turn"])
            for case, task in self.tasks.items()
            if task is not None and (found := _NUMBERED.fullmatch(case))
        }

    @cached_property
    def details(self) -> dict[str, tuple[object, int]]:
        """For numbered cases that share their content and still differ, it and a hash of the rest."""
        times = Counter(self.numbered.values())
        if not (alike := {case for case, content in self.numbered.items() if times[content] > 1}):
            return {}
        results = of_cases(self.stats.items, alike)
        found = {case: (self.numbered[case], _detail(result.item)) for case, result in results}
        kinds = Counter(content for content, _ in set(found.values()))
        return {case: detail for case, detail in found.items() if kinds[detail[0]] > 1}

    def counterpart(self, case: str, task: int | None) -> tuple[str, bool]:
        """Foresee what `_match` pairs one case of a later run with, and whether it surely does."""
        found = _NUMBERED.fullmatch(case)
        if found is None or task is None or self.tasks.get(case) == task:
            return case, case not in self.details
        moved = self._by_content.get((task, found["test"], found["turn"]))
        return (case, False) if moved is None else (moved, moved not in self.details)

    @cached_property
    def _by_content(self) -> dict[tuple[object, ...], str]:
        return {content: case for case, content in reversed(self.numbered.items())}

    def _add(self, case: str, item: Item | Outline, result: ItemResult) -> None:
        crashed = result.error is not None
        self.weighted |= bool(result.weights)
        # A conversation that was lost is one unknown run of a known case. A bad record may be any.
        self.unreadable += item.unreadable is not None and item.ended is None
        self.table.add(result, case, crashed, result.weights)
        if case not in self.tasks:
            self.tasks[case] = task_of(item)
        if crashed:
            self._crashed[case] += 1
        if (telemetry := item.telemetry) is not None:
            usage = telemetry.usage or _NO_USAGE
            figures = (usage.cost, usage.tokens, telemetry.latency)
            for name, figure in zip(RESOURCES, figures, strict=True):
                if figure is not None and 0 <= figure < math.inf:
                    self.resources[name][case].append(figure)


class Pairing:
    """The cases of two runs that are the same task, under the names that the later run gives them."""

    def __init__(self, before: RunByCase, after: RunByCase) -> None:
        self.before, self.after = before, after
        self.base_case = _match(before, after)
        """For each shared case, its name in `before`."""
        matched = set(self.base_case.values())
        self.only_before = [case for case in before.cases if case not in matched]
        self.only_after = [case for case in after.cases if case not in self.base_case]

    def pairs(self, key: str | None) -> Pairs:
        """A case that one run lacks is unknown if that run has a gap, and otherwise left out."""
        old, new = self.before.accumulator(key).cases, self.after.accumulator(key).cases
        pairs = {
            case: (old[base], new[case])
            for case, base in self.base_case.items()
            if base in old and case in new
        }
        if self.before.gap:
            pairs |= {case: (_NOT_RUN, new[case]) for case in self.only_after if case in new}
        if self.after.gap:
            pairs |= {f"{case} (not run)": (old[case], _NOT_RUN) for case in self.only_before if case in old}
        if not (self.before.weighted or self.after.weighted):
            return pairs
        # An item that every source sampled out weighs nothing.
        return {
            case: pair
            for case, pair in pairs.items()
            if pair[0].weight + pair[0].open_weight and pair[1].weight + pair[1].open_weight
        }


def _match(before: RunByCase, after: RunByCase) -> Mapping[str, str]:
    """By name, except that numbered cases go by content once any of them has moved."""
    by_name = {case: case for case in before.cases if case in after.cases}
    if before.tasks == after.tasks and not before.details:
        return by_name
    by_content = _in_order(before.details, after.details)
    taken = set(by_content.values())
    by_content |= _in_order(
        {case: content for case, content in before.numbered.items() if case not in taken},
        {case: content for case, content in after.numbered.items() if case not in by_content},
    )
    if all(case == base for case, base in by_content.items()):
        return by_name
    named = [case for case in by_name if case not in before.numbered and case not in after.numbered]
    return {case: case for case in named} | by_content


def _in_order(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, str]:
    """For each later case, the first earlier one with the same key that is still free."""
    free: defaultdict[object, deque[str]] = defaultdict(deque)
    for case, key in before.items():
        free[key].append(case)
    return {case: free[key].popleft() for case, key in after.items() if free[key]}


def _detail(item: Item) -> int:
    """Of what the case gave. A recorded run's metadata may hold its results too."""
    said = [] if item.goal else [each.text for each in item.messages or () if each.role == "user"]
    was_played = item.case is not None
    given = item.persona, item.approvals, item.faults, item.expected_state, was_played and item.metadata
    return hash(repr((said, given)))

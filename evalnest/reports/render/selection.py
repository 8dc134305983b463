"""Choose the items that a report shows in detail, in one pass that stops as soon as it has them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Protocol, runtime_checkable

from evalnest.formatting import count, counts
from evalnest.model import ItemResult, Verdict
from evalnest.model.score import WORST_FIRST
from evalnest.stats.failure_groups import MAX_EXAMPLES, OTHER, FailureGroup
from evalnest.stats.failures import FailureKey, failure_groups_of
from evalnest.stats.run import RunStats


@runtime_checkable
class Skimmable(Protocol):
    """Results on disk, which can be passed over unread by their id, verdict and failure groups."""

    def skim(self, wanted: Callable[[str, str, list[str]], bool]) -> Iterable[tuple[int, ItemResult]]: ...


def totals(run: RunStats) -> dict[Verdict, int]:
    return dict(zip(WORST_FIRST, (run.overall.failed, run.overall.unknown, run.overall.passed), strict=True))


def select(run: RunStats, most: int) -> list[ItemResult]:
    """At most `most` items that did not pass: the failed, then the inconclusive, in the run's order."""
    chosen = choose(run, most)
    return [result for verdict in WORST_FIRST for _, result in sorted(chosen[verdict], key=itemgetter(0))]


def choose(run: RunStats, most: int, *, passes: bool = False) -> dict[Verdict, list[tuple[int, ItemResult]]]:
    """Items with their positions, `most` in all, the most wanted of each verdict first.

    The failed are taken from each failure group in turn.
    """
    failed, unknown, passed = totals(run).values()
    # Failures come first, but never crowd out the other kinds altogether.
    passed = min(passed, most) if passes else 0
    failed = min(failed, most - min(unknown, most // 4) - min(passed, most // 20))
    unknown = min(unknown, most - failed - min(passed, most // 20))
    quota: dict[str, int] = {
        Verdict.INCONCLUSIVE: unknown,
        Verdict.PASS: min(passed, most - failed - unknown),
    }
    kept: dict[Verdict, list[tuple[int, ItemResult]]] = {Verdict.INCONCLUSIVE: [], Verdict.PASS: []}
    failures = _Failures(run.failure_groups[:failed], failed)

    def wanted(id: str, verdict: str, groups: list[str]) -> bool:
        return failures.wants(id, groups) if verdict == "fail" else quota[verdict] > 0

    items = run.items if failed or any(quota.values()) else ()
    for position, result in items.skim(wanted) if isinstance(items, Skimmable) else enumerate(items):
        if result.verdict is Verdict.FAIL:
            failures.offer(position, result)
        elif quota[result.verdict]:
            kept[result.verdict].append((position, result))
            quota[result.verdict] -= 1
        if not any(quota.values()) and failures.enough:
            break
    return {Verdict.FAIL: failures.best(), **kept}


class _Failures:
    """Keeps each group's examples and first few items, and fills up to `most` with the earliest others."""

    def __init__(self, groups: Sequence[FailureGroup], most: int) -> None:
        self._most = most
        self._each = max(1, most // (len(groups) or 1))
        self._quotas = {
            group.key: min(group.items, self._each) for group in groups if group.key.text != OTHER
        }
        """How many items each group should get. A group is removed once it has them."""
        self._keys = {key.id: key for key in self._quotas}
        self._taken: Counter[FailureKey] = Counter()
        self._examples = {
            group.examples[rank].item: rank
            for rank in reversed(range(min(MAX_EXAMPLES, self._each)))
            for group in groups
            if rank < len(group.examples)
        }
        self._kept: list[tuple[float, int, ItemResult]] = []

    @property
    def enough(self) -> bool:
        return len(self._kept) >= self._most and not self._quotas and not self._examples

    def wants(self, id: str, groups: list[str]) -> bool:
        """Whether `offer` would keep this item."""
        lacks_group = any(self._keys.get(group) in self._quotas for group in groups)
        return lacks_group or id in self._examples or len(self._kept) < self._most

    def offer(self, position: int, result: ItemResult) -> None:
        """An item ranks by how many were already kept of its least covered group. Examples rank first."""
        ranks: list[float] = [self._examples.pop(result.id)] if result.id in self._examples else []
        for key in failure_groups_of(result) if self._quotas else ():
            if key in self._quotas:
                ranks.append(self._taken[key] + 0.5)
                self._taken[key] += 1
                if self._taken[key] == self._quotas[key]:
                    del self._quotas[key]
        if ranks or len(self._kept) < self._most:
            self._kept.append((min(ranks, default=math.inf), position, result))

    def best(self) -> list[tuple[int, ItemResult]]:
        ranked = sorted(self._kept, key=itemgetter(0, 1))
        return [(position, result) for _, position, result in ranked[: self._most]]


def left_out(run: RunStats, shown: Iterable[ItemResult]) -> str:
    """A sentence on the items that have no details, or nothing."""
    detailed = Counter(result.verdict for result in shown)
    failed, unknown, passed = (total - detailed[verdict] for verdict, total in totals(run).items())
    if not (missing := failed + unknown + passed):
        return ""
    return (
        f"The details of {count(missing, 'item')} are left out "
        f"({counts(failed=failed, inconclusive=unknown, passed=passed)}). The figures count every item."
    )

"""Feeding a batch case by case: in a random order that may stop early, or in step with other runs."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence

from attrs import frozen

from evalnest.actors.ledger import Ledger, Unsettled
from evalnest.kernel import Signal
from evalnest.model import Case, Item, ItemResult


@frozen
class CaseGroup:
    """The positions of one case's runs."""

    positions: Sequence[int]
    tags: frozenset[str]


def case_groups(inputs: Sequence[Case | Item], repetitions: int, seed: object | None) -> list[CaseGroup]:
    """In input order, or shuffled by `seed`. Inputs that name the same case stay together."""
    numbers: defaultdict[object, list[int]] = defaultdict(list)
    for number, given in enumerate(inputs):
        numbers[(given.case if isinstance(given, Item) else given.id) or number].append(number)
    groups = [
        CaseGroup(
            [number * repetitions + repetition for number in members for repetition in range(repetitions)],
            frozenset(tag for number in members for tag in inputs[number].tags),
        )
        for members in numbers.values()
    ]
    if seed is not None:
        random.Random(str(seed)).shuffle(groups)
    return groups


class PositionLedger(Ledger):
    """A ledger that keeps every result, and can give those of one case."""

    def __init__(self) -> None:
        super().__init__()
        self._by_position: defaultdict[int, list[ItemResult]] = defaultdict(list)

    def close_if_whole(self, found: Unsettled) -> ItemResult | None:
        if result := super().close_if_whole(found):
            self._by_position[found.entry.key[0]].append(result)
        return result

    def results_of(self, group: CaseGroup) -> list[ItemResult] | None:
        """None until all of them have settled."""
        waiting = {position for position, _ in self.unsettled}
        if any(position in waiting or position not in self._by_position for position in group.positions):
            return None
        return [result for position in group.positions for result in self._by_position[position]]


class Lockstep:
    """Keeps several runs within a few cases of each other, so that a provider's bad hour hits all alike."""

    def __init__(self, runs: int, lead: int) -> None:
        # None starts until all are ready, so a run that is refused costs the others no agent call.
        self._steps, self._lead, self._moved = [-math.inf] * runs, lead, Signal()

    async def reach(self, run: int, step: int) -> None:
        """Wait until the run may start its case number `step`."""
        self._steps[run] = step
        self._moved.notify()
        await self._moved.until(lambda: min(self._steps) + self._lead >= step)

    def leave(self, run: int) -> None:
        self._steps[run] = math.inf
        self._moved.notify()

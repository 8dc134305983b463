"""A random sample of a run's items, drawn one at a time for labelling."""

import random
import threading
from collections.abc import Collection, Sequence

RETURNS_AFTER = 3
"""How many labels later a skipped item is shown again. Leaving out the hard items would bias the sample."""


class LabelQueue:
    """Each draw is uniform over the items that were not yet drawn.

    The draws depend only on the run's items, so neither a reload nor a restart draws another item.
    """

    def __init__(self, seed: str) -> None:
        self._seed, self._lock = seed, threading.Lock()
        self._waiting: dict[str, int] = {}
        """The items that are drawn and unlabelled, each with the number of labels at which it is due."""
        self.left_out: frozenset[str] = frozenset()

    def next(self, ids: Sequence[str], labelled: Collection[str]) -> str | None:
        """None when all have labels. `ids` holds no id twice."""
        with self._lock:
            unlabelled = set(ids).difference(labelled, self.left_out)
            self._waiting = {id: due for id, due in self._waiting.items() if id in unlabelled}
            all_drawn = len(self._waiting) == len(unlabelled)
            for id, due in self._waiting.items():
                if due <= len(labelled) or all_drawn:
                    return id
            if all_drawn:
                return None
            chance = random.Random(ascii((self._seed, len(ids), ids[-1])))
            while (id := chance.choice(ids)) not in unlabelled or id in self._waiting:
                pass
            self._waiting[id] = 0
            return id

    def has_drawn(self, id: str) -> bool:
        return id in self._waiting

    def skip(self, id: str, labelled: Collection[str]) -> None:
        with self._lock:
            if self._waiting.pop(id, None) is not None:
                self._waiting[id] = len(labelled) + RETURNS_AFTER

    def leave_out(self, id: str) -> None:
        """For an item that has nothing to read."""
        with self._lock:
            self.left_out |= {id}

    def put_back(self, id: str) -> None:
        """Show it next, since its label was taken back."""
        with self._lock:
            self._waiting = {id: 0} | self._waiting

    @property
    def skipped(self) -> int:
        return sum(map(bool, self._waiting.values()))

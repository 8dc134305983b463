"""Losses that no item's outcome shows. They are told as events, and survive a fork."""

import mmap
import threading
from collections import Counter

import trio

from evalnest.actors.messages import Announce, ToReporter
from evalnest.kernel import Ref, Signal
from evalnest.model.events import LossNoted

INTERVAL = 1.0
"""Seconds between events, so that a flood of losses is not a flood of events too."""


class Losses:
    def __init__(self) -> None:
        self._lock, self._added = threading.Lock(), Signal()
        self._untold = Counter[str]()
        self._any = False
        self._in_child = mmap.mmap(-1, 1)  # forked children share this byte with their parent

    def __bool__(self) -> bool:
        return self._any or self.in_child

    @property
    def in_child(self) -> bool:
        return bool(self._in_child[0])

    def add(self, what: str, count: int) -> None:
        """From any thread."""
        with self._lock:
            self._untold[what] += count
        self._any = True
        self._added.notify()

    def add_in_child(self) -> None:
        self._in_child[0] = 1

    async def keep_telling(self, reporter: Ref[ToReporter]) -> None:
        while True:
            await self._added.until(lambda: self._untold)
            await self.tell(reporter)
            await trio.sleep(INTERVAL)

    async def tell(self, reporter: Ref[ToReporter]) -> None:
        with self._lock:
            untold, self._untold = self._untold, Counter()
        for what, count in untold.items():
            await reporter.send(Announce(LossNoted(0, what, count)))

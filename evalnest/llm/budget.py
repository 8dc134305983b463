"""A spend cap that holds across concurrent work, on any thread."""

import math
import threading
from collections import Counter
from typing import Any

from evalnest.kernel import Signal

CAUTION = 64
"""A reasoning model's next reply may cost this many times its first. The doubt fades as prices are seen."""


class CostBudget:
    """Work reserves its expected cost before it starts, so `limit` is overrun by about one call.

    Work has a size in some unit: a call's characters, or a shard's jobs. It is expected to cost the highest
    price per unit so far. Work whose cost is unknown, or more than is free, runs alone with all that is left.
    """

    def __init__(self, limit: float | None = None, spent: float = 0.0) -> None:
        self.limit, self.spent = limit, spent
        self._lock = threading.Lock()
        self._released = Signal()
        self._reservations: list[float] = []
        self._prices: dict[str, float] = {}
        self._priced: Counter[str] = Counter()
        self._unpriced: Counter[str] = Counter()

    def __reduce__(self) -> tuple[Any, ...]:
        return CostBudget, (self.limit, self.spent)

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else max(self.limit - self.spent, 0.0)

    async def reserve(self, size: int, unit: str) -> float | None:
        """Wait for the dollars that the work may spend, to `release` later. None once the limit is spent."""
        if self.limit is None:
            return math.inf
        while self.left:
            with self._lock:
                if self.left and (amount := self._available(size, unit)) is not None:
                    self._reservations.append(amount)
                    return amount
            await self._released.until(lambda: not self.left or self._available(size, unit) is not None)
        return None

    def release(self, amount: float) -> None:
        if self.limit is not None:
            with self._lock:
                self._reservations.remove(amount)
            self._released.notify()

    def charge(self, cost: float, size: int, unit: str) -> None:
        """Count what finished work has cost. Call it before `release`."""
        with self._lock:
            self._prices[unit] = price = max(self._prices.get(unit, 0.0), cost / max(size, 1))
            self._priced[unit] += 1
            self.spent += cost + price * self._unpriced.pop(unit, 0)

    def write_off(self, size: int, unit: str, *, at_least: float = 0.0) -> None:
        """Count work whose result was lost, since the provider may still bill it."""
        with self._lock:
            if unit in self._prices or at_least:
                self.spent += max(at_least, size * self._prices.get(unit, 0.0))
            else:
                self._unpriced[unit] += size  # counted as soon as a price is known

    def _available(self, size: int, unit: str) -> float | None:
        doubt = max(CAUTION / max(self._priced[unit], 1) ** 2, 1)
        expected = size * self._prices.get(unit, math.inf) * doubt
        if expected <= self.left - sum(self._reservations):
            return expected
        return None if self._reservations else self.left

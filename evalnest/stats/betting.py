"""A sequential test of a finite population's total, valid whenever it is stopped.

It is the betting test of Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting"
(2024), for sampling without replacement.
"""

STAKES = (0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.45, 0.65, 0.85)
"""Each bettor's stake, as a share of what it could stake without ruin. Small ones find small effects."""
_ROUNDING = 1e-9


class PositiveTotal:
    """Is the total of `size` values, each at least `lowest`, above 0? Add them in a random order.

    If it is not, `evidence` ever reaches 1/p with a chance of at most p.
    """

    def __init__(self, size: int, lowest: float, start: float = 0.0) -> None:
        """`start` is a part of the total that is known in advance."""
        self._left, self._lowest, self._total = size, lowest, start
        self._wealth = [1.0] * len(STAKES)

    @property
    def evidence(self) -> float:
        return sum(self._wealth) / len(STAKES)

    @property
    def least_total(self) -> float:
        """The total if all that is left were as low as can be."""
        least = self._total + (self._left and self._left * self._lowest)
        return 0.0 if abs(least) < _ROUNDING else least

    def add(self, value: float) -> None:
        fair = -self._total / self._left  # the mean of what is left, if the total is 0
        if 0 < (room := fair - self._lowest) < float("inf"):
            gain = (value - fair) / room
            self._wealth = [
                wealth * (1 + stake * gain) for wealth, stake in zip(self._wealth, STAKES, strict=True)
            ]
        self._total, self._left = self._total + value, self._left - 1

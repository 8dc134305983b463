"""Background work shares the kernel's loop and the GIL with guardrails, so it makes way for them."""

import math
import time

import trio

from evalnest.kernel import Promise
from evalnest.model import ItemResult

SMALL_FOR = 10.0
"""For so many seconds after a guardrail, batches are small, so that the next finds no long one under way."""
SMALL_BATCH, JOBS_PER_TURN = 8, 4
"""For the splitter, and for a source."""
LONGEST_PAUSE = 0.02
"""A guardrail that takes longer is waiting for a call, which background work does not delay."""
POLL = 0.001


class RightOfWay:
    """Guardrails claim it, from any thread."""

    def __init__(self) -> None:
        self.claims, self._claimed_at = 0, -math.inf
        self.verdict: Promise[ItemResult] | None = None

    def claim(self, verdict: Promise[ItemResult]) -> None:
        self.claims += 1
        self._claimed_at, self.verdict = time.monotonic(), verdict

    @property
    def in_use(self) -> bool:
        return time.monotonic() < self._claimed_at + SMALL_FOR


class Throttle:
    """Holds back one actor's background work. Use it on the kernel's loop.

    The actor waits for one guardrail and then has a turn, so a stream of them cannot starve it.
    """

    def __init__(self, right_of_way: RightOfWay) -> None:
        self._right_of_way, self._claims = right_of_way, right_of_way.claims
        self._awaited: Promise[ItemResult] | None = None
        self._pause_ends: float | None = None
        self._next_pause = -math.inf

    def pause(self) -> float:
        """The seconds after which to ask again, or 0 to go on."""
        now, latest = trio.current_time(), self._right_of_way.verdict
        if self._awaited is None or self._pause_ends is None:
            if latest is None or latest is self._awaited or latest.done or now < self._next_pause:
                return 0.0
            self._awaited, self._pause_ends = latest, now + LONGEST_PAUSE
        if now < self._pause_ends:
            if self._awaited.done:  # a little longer, so that its caller gets the GIL
                self._pause_ends = min(self._pause_ends, now + POLL)
            return POLL
        self._pause_ends = None
        if not self._awaited.done:  # slow guardrails leave it at least half of the time
            self._next_pause = now + LONGEST_PAUSE
        return 0.0

    def limit(self, held: int, capacity: int, concurrency: int) -> tuple[int, float]:
        """How many jobs an evaluator that has `held` may hold now, and the seconds until that may rise.

        It still reaches its `concurrency`, in steps, so a source that waits for a server is no slower.
        """
        if not self._right_of_way.in_use:
            return capacity, math.inf
        if pause := self.pause():
            return held, pause
        # A guardrail's item is background work for the other sources, which must keep up with those too.
        before, self._claims = self._claims, self._right_of_way.claims
        step = JOBS_PER_TURN + self._claims - before
        most = min(capacity, max(step, concurrency))
        return (most, math.inf) if held + step >= most else (held + step, POLL)

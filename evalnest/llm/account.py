"""What all the users of one judge share, whichever thread they run on: its bill and its standing."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from evalnest.kernel import Signal

log = logging.getLogger("evalnest.judge")

REJECTION_LASTS = 60.0
"""A live service tries again after this many seconds, since keys and deployments get mended."""


class Account:
    def __init__(self, spent: float = 0.0) -> None:
        self.spent = spent
        self.unsupported: set[str] = set()
        """The request features that its server has refused."""
        self._lock = threading.Lock()
        self._settled = Signal()
        self._characters_in_flight = 0
        self._dearest_character: float | None = None
        self._users = 0
        self._rejection: str | None = None
        self._rejected_at = -math.inf

    def __reduce__(self) -> tuple[Callable[..., "Account"], tuple[Any, ...]]:
        return Account, (self.spent,)

    def join(self) -> None:
        with self._lock:
            if not self._users:  # a new run deserves a new try
                self._rejection = None
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1

    @property
    def rejection(self) -> str | None:
        """Why calls are pointless just now, if they are."""
        return self._rejection if time.monotonic() < self._rejected_at + REJECTION_LASTS else None

    def reject(self, reason: str) -> str:
        """Remember and log a fatal fault. Gives the reason that stands, which is the first."""
        with self._lock:
            if standing := self.rejection:
                return standing
            news = reason != self._rejection
            self._rejection, self._rejected_at = reason, time.monotonic()
        if news:
            log.error("%s", reason)
        return reason

    async def reserve(self, characters: int, cap: float | None) -> bool:
        """Wait until the calls in flight leave room under `cap`. False once it is spent.

        A prompt is expected to cost what the dearest one so far did, per character. So the first call goes
        alone, as do the last few, and the cap is overrun by about one call instead of by a whole wave.
        """
        while True:
            with self._lock:
                if cap is not None and self.spent >= cap:
                    return False
                if cap is None or self._has_room(cap):
                    self._characters_in_flight += characters
                    return True
            await self._settled.until(lambda: self._has_room(cap))

    def settle(self, characters: int, cost: float | None) -> None:
        """End a reservation. `cost` is None for a call that was not billed."""
        with self._lock:
            self._characters_in_flight -= characters
            if cost is not None:
                self.spent += cost
                self._dearest_character = max(self._dearest_character or 0.0, cost / characters)
        self._settled.notify()

    def write_off(self, characters: int, least: float) -> None:
        """Count a call that was given up, since its provider may well finish it and bill it."""
        with self._lock:
            self.spent += max(least, characters * (self._dearest_character or 0.0))

    def _has_room(self, cap: float) -> bool:
        rate = self._dearest_character
        pending = self._characters_in_flight
        return not pending or (rate is not None and self.spent + pending * rate < cap)

"""What has been learnt about a judge's server. All of the judge's clients share it, on any thread."""

import logging
import math
import threading
import time
import uuid
from typing import Any

log = logging.getLogger("evalnest.judge")

REJECTION_SECONDS = 60.0
"""A service tries a rejected judge again after this long, since its key or deployment may have been fixed."""


class JudgeState:
    def __init__(self, id: str | None = None) -> None:
        self.id = id or uuid.uuid4().hex
        """Survives pickling, so that the copies of one judge in a process share their concurrency limit."""
        self.unsupported: set[str] = set()
        """The request features that the server has refused."""
        self.output_ceiling: int | None = None
        """The most output tokens that may be asked for, once the server has said so."""
        self.answers = 0
        """How many calls were answered in this run."""
        self._errors = 0
        self._lock = threading.Lock()
        self._clients = 0
        self._rejection: str | None = None
        self._rejected_at = -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return JudgeState, (self.id,)

    def join(self) -> None:
        """Count a client. The first one clears any rejection, so that a new run tries again."""
        with self._lock:
            if not self._clients:
                self._rejection, self.answers, self._errors = None, 0, 0
            self._clients += 1

    def leave(self) -> None:
        with self._lock:
            self._clients -= 1

    def count_answer(self) -> None:
        with self._lock:
            self.answers += 1

    def count_error(self) -> int:
        """Count an unknown error. Returns how many there were, or 0 once a call was answered."""
        with self._lock:
            self._errors += 1
            return 0 if self.answers else self._errors

    @property
    def rejection(self) -> str | None:
        """Why no call can succeed at present, such as a wrong key."""
        return self._rejection if time.monotonic() < self._rejected_at + REJECTION_SECONDS else None

    def reject(self, reason: str) -> str:
        """Record a fatal error, and log it once. Returns the reason in force, which is the first."""
        with self._lock:
            if current := self.rejection:
                return current
            is_new = reason != self._rejection
            self._rejection, self._rejected_at = reason, time.monotonic()
        if is_new:
            log.error("%s", reason)
        return reason

"""What a service keeps of items that it is done with, and the bytes that this may take."""

from collections import deque

from evalnest.kernel import Log
from evalnest.model.events import Event

MAX_QUEUE_BYTES = 256_000_000
KEPT_BYTES = 32_000_000
"""For the latest results, and again for the events that every reader has had. Mostly they share items."""


class EventTrimmer:
    """Events hold their items, so the log forgets the oldest. Unread ones may take up to `limit` bytes."""

    def __init__(self, log: Log[Event], limit: int) -> None:
        self._log, self._limit, self._held = log, limit, 0
        self._items: deque[tuple[int, int]] = deque()
        """For each settled item, the number of its last event, and its size."""

    def add(self, last_event: int, size: int) -> None:
        self._items.append((last_event, size))
        self._held += size

    def trim(self) -> None:
        log, items, through = self._log, self._items, 0
        read = log.last - log.lag()
        while items and (
            items[0][0] <= log.forgotten or self._held > (KEPT_BYTES if items[0][0] <= read else self._limit)
        ):
            through, size = items.popleft()
            self._held -= size
        log.forget(through)

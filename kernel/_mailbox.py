"""Bounded mailboxes, and the references through which others write to them."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from enum import StrEnum
from itertools import islice
from typing import Any, Generic, TypeVar

from evalnest.kernel._errors import MailboxClosed, MailboxFull
from evalnest.kernel._signal import Promise, Signal, checkpoint

M = TypeVar("M")
M_contra = TypeVar("M_contra", contravariant=True)
R = TypeVar("R")


class Overflow(StrEnum):
    """What `send` does when the mailbox is full."""

    WAIT = "wait"
    REJECT = "reject"
    """Raise `MailboxFull`."""
    DROP_OLDEST = "drop_oldest"


class Mailbox(Generic[M]):
    """The receiving end, for one actor. Iteration ends once the mailbox is closed and empty."""

    def __init__(self, capacity: int = 1024, overflow: Overflow | str = Overflow.WAIT) -> None:
        if capacity < 1:
            raise ValueError(f"capacity={capacity!r}; a mailbox holds at least 1 message")
        self.capacity = capacity
        self.overflow = Overflow(overflow)
        self.ref: Ref[M] = Ref(self)
        self.closed = False
        self.received = 0
        self.dropped = 0
        """Messages lost to the overflow rule."""
        self.in_flight: Sequence[M] = ()
        """The batch that the actor received last. It counts as handled at the next receive."""
        self._messages: deque[M] = deque()
        self._replies: dict[int, Promise[Any]] = {}
        self._lock = threading.Lock()
        self._arrived = Signal()
        self._freed = Signal()

    def __len__(self) -> int:
        return len(self._messages)

    async def receive_batch(self, limit: int = 256) -> list[M]:
        """Wait for one message, then take all that are waiting, up to `limit`. Never waits to fill a batch.

        Returns an empty list once the mailbox is closed and empty. Cancellation loses no message.
        """
        self.in_flight = ()
        if self._messages or self.closed:
            await checkpoint()
        await self._arrived.until(lambda: self._messages or self.closed)
        self.in_flight = batch = self.drain(limit)
        return batch

    def drain(self, limit: int | None = None) -> list[M]:
        """Take the messages that are waiting now."""
        with self._lock:
            count = len(self._messages) if limit is None else min(limit, len(self._messages))
            batch = [self._messages.popleft() for _ in range(count)]
        self.received += count
        self._freed.notify()
        return batch

    def batches(self, limit: int = 256) -> AsyncIterator[list[M]]:
        """Iterate over `receive_batch(limit)` until the mailbox is closed and empty."""
        return _Batches(self, limit)

    def __aiter__(self) -> AsyncIterator[M]:
        return self

    async def __anext__(self) -> M:
        return (await anext(self.batches(1)))[0]

    def close(self) -> None:
        """Refuse new messages. Those already here can still be received."""
        with self._lock:
            self.closed = True
        self._arrived.notify()
        self._freed.notify()

    def fail_asks(self, error: Exception, among: Iterable[M] | None = None) -> None:
        """Raise `error` in each pending `ask` whose message is in `among`, or by default in all of them."""
        for key in list(self._replies) if among is None else map(id, among):
            if reply := self._replies.get(key):
                reply.fail(error)

    def _put(self, message: M) -> bool:
        with self._lock:
            if self.closed:
                raise MailboxClosed("the actor has stopped")
            if len(self._messages) >= self.capacity:
                if self.overflow is not Overflow.DROP_OLDEST:
                    return False
                self.dropped += 1
                self.fail_asks(MailboxFull("a newer message pushed it out"), [self._messages.popleft()])
            self._messages.append(message)
        self._arrived.notify()
        return True

    def _put_many(self, messages: Sequence[M]) -> int:
        """Returns how many there was room for."""
        with self._lock:
            if self.closed:
                raise MailboxClosed("the actor has stopped")
            fitting = messages[: self.capacity - len(self._messages)]
            self._messages += fitting
        self._arrived.notify()
        return len(fitting)

    def _has_room(self) -> bool:
        return len(self._messages) < self.capacity or self.closed


class _Batches(Generic[M]):
    def __init__(self, mailbox: Mailbox[M], limit: int) -> None:
        self._mailbox, self._limit = mailbox, limit

    def __aiter__(self) -> AsyncIterator[list[M]]:
        return self

    async def __anext__(self) -> list[M]:
        if batch := await self._mailbox.receive_batch(self._limit):
            return batch
        raise StopAsyncIteration


class Ref(Generic[M_contra]):
    """An actor's address. It outlives restarts, and works from trio, asyncio and any thread.

    Every method raises `MailboxClosed` once the actor has been told to stop.
    """

    __slots__ = ("_mailbox",)

    def __init__(self, mailbox: Mailbox[Any]) -> None:
        self._mailbox = mailbox

    async def send(self, message: M_contra) -> None:
        """Deliver under the mailbox's overflow rule. It yields to the loop only if it has to wait."""
        while not self._try_send(message):
            await self._mailbox._freed.until(self._mailbox._has_room)

    async def send_all(self, messages: Iterable[M_contra]) -> None:
        """`send` each in turn, but as many at once as there is room for."""
        rest = iter(messages)
        while chunk := list(islice(rest, min(self._mailbox.capacity, 256))):
            while chunk := chunk[self._mailbox._put_many(chunk) :]:
                await self.send(chunk.pop(0))

    def send_sync(self, message: M_contra) -> None:
        """`send` for a plain thread."""
        while not self._try_send(message):
            self._mailbox._freed.block_until(self._mailbox._has_room)

    def send_nowait(self, message: M_contra) -> None:
        """Deliver without blocking, or raise `MailboxFull`."""
        if not self._mailbox._put(message):
            self._mailbox.dropped += 1
            raise MailboxFull(f"the mailbox already holds {self._mailbox.capacity} messages")

    async def ask(self, question: Callable[[Promise[R]], M_contra]) -> R:
        """Send `question(reply)` and wait for the actor to resolve `reply`.

        Raises `ActorCrashed` if the actor crashes on it. Bound the wait with your own loop's timeout.
        """
        reply: Promise[R] = Promise()
        message = question(reply)
        self._mailbox._replies[id(message)] = reply
        try:
            await self.send(message)
            return await reply.result()
        finally:
            del self._mailbox._replies[id(message)]

    def _try_send(self, message: M_contra) -> bool:
        if self._mailbox.overflow is Overflow.WAIT:
            return self._mailbox._put(message)
        self.send_nowait(message)
        return True

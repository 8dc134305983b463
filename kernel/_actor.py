"""An actor: a behaviour, and a mailbox that outlives the behaviour's crashes."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, Literal, Protocol, TypeVar

from attrs import frozen

from evalnest.kernel._bridge import host_loop
from evalnest.kernel._dispatch import dispatch
from evalnest.kernel._errors import ActorCrashed, MailboxClosed
from evalnest.kernel._mailbox import Mailbox, Overflow

M = TypeVar("M")


@frozen
class Statistics:
    """One node of a supervision tree. A supervisor's `crashes` are those of its children."""

    name: str
    waiting: int = 0
    received: int = 0
    dropped: int = 0
    crashes: int = 0
    last_error: str | None = None
    children: tuple["Statistics", ...] = ()


class Child(Protocol):
    """What a supervisor keeps running: an actor, another supervisor, or a node of your own."""

    name: str
    grace: float
    """Seconds between `stop` and cancellation."""

    async def run(self) -> None:
        """Run on the kernel's loop. If it raises, the child is restarted; if it returns, it is done."""

    def stop(self) -> None:
        """Ask `run` to finish its work and return. Safe from any thread."""

    def abandon(self) -> None:
        """Fail any `ask` that still waits for this child. Called once it will never run again."""

    def statistics(self) -> Statistics: ...


class Actor(Generic[M]):
    """An async function that reads a mailbox, for a `Supervisor` to run. Send to it through `ref`.

    Args:
        name: Shown in logs and statistics.
        behaviour: Called with the mailbox, and called again after each crash.
        capacity: How many messages may wait.
        overflow: What `send` does when the mailbox is full.
        grace: Seconds between being told to stop and being cancelled.
        on: "host" runs it on the program's own loop, asyncio or trio. "kernel" always runs it on trio.
        on_crash: Called with the exception and the messages that were being handled, which are not delivered
            again. It runs on the kernel's loop and must not block.
    """

    def __init__(
        self,
        name: str,
        behaviour: Callable[[Mailbox[M]], Awaitable[object]],
        *,
        capacity: int = 1024,
        overflow: Overflow | str = Overflow.WAIT,
        grace: float = 5.0,
        on: Literal["host", "kernel"] = "host",
        on_crash: Callable[[Exception, Sequence[M]], object] | None = None,
    ) -> None:
        self.name, self.grace = name, grace
        self.mailbox: Mailbox[M] = Mailbox(capacity, overflow)
        self.ref = self.mailbox.ref
        self.behaviour, self._on, self._on_crash = behaviour, on, on_crash
        self._crashes = 0
        self._last_error: str | None = None

    async def run(self) -> None:
        try:
            if self._on == "host" and host_loop.get() is not None:
                await dispatch(self.behaviour, self.mailbox)
            else:
                await self.behaviour(self.mailbox)
        except Exception as error:
            self._crashes += 1
            self._last_error = repr(error)
            held, self.mailbox.in_flight = self.mailbox.in_flight, ()
            crash = ActorCrashed(f"{self.name} crashed: {error!r}")
            crash.__cause__ = error
            self.mailbox.fail_asks(crash, held)
            if self._on_crash is not None:
                self._on_crash(error, held)
            raise

    def stop(self) -> None:
        self.mailbox.close()

    def abandon(self) -> None:
        self.mailbox.close()
        self.mailbox.fail_asks(MailboxClosed(f"{self.name} stopped before it replied"))

    def statistics(self) -> Statistics:
        box = self.mailbox
        return Statistics(self.name, len(box), box.received, box.dropped, self._crashes, self._last_error)

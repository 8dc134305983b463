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
    """The seconds that it gets between `stop` and cancellation."""

    async def run(self) -> None:
        """Work on the kernel's loop. Raising is a crash, and returning is the end."""

    def stop(self) -> None:
        """Ask `run` to finish its work and return. Safe from any thread."""

    def abandon(self) -> None:
        """It will never run again: release whoever waits for it."""

    def statistics(self) -> Statistics: ...


class Actor(Generic[M]):
    """Declares an actor. `behaviour(mailbox)` is called anew after each crash.

    By default it runs on the host's loop, so an asyncio program writes asyncio actors; `on="kernel"` runs it
    on trio whatever the host. After a crash, `on_crash(error, messages)` gets the messages that it held.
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
            self.mailbox.fail_questions(crash, held)
            if self._on_crash is not None:
                self._on_crash(error, held)
            raise

    def stop(self) -> None:
        self.mailbox.close()

    def abandon(self) -> None:
        self.mailbox.close()
        self.mailbox.fail_questions(MailboxClosed(f"{self.name} stopped before it replied"))

    def statistics(self) -> Statistics:
        box = self.mailbox
        return Statistics(self.name, len(box), box.received, box.dropped, self._crashes, self._last_error)

"""Supervisors: children start in order, restart within a budget, and stop in reverse."""

import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import trio

from evalnest.kernel._actor import Child, Statistics
from evalnest.kernel._bridge import open_background
from evalnest.kernel._errors import RestartsExhausted
from evalnest.kernel._signal import Signal

log = logging.getLogger("evalnest.kernel")


class Supervisor:
    """Keeps its children running in one nursery. List consumers before their producers.

    A child that crashes is restarted alone. More than `restarts` crashes in `within` seconds cancel all the
    children and raise `RestartsExhausted`, which the parent supervisor treats as a crash of its own child.
    """

    grace = math.inf  # each child's own grace limits how long stopping takes

    def __init__(
        self, name: str, children: Iterable[Child] = (), *, restarts: int = 3, within: float = 60.0
    ) -> None:
        self.name = name
        self._children = list(children)
        self._restarts, self._within = restarts, within
        self._stopping = False
        self._changed = Signal()
        self._crashes = 0
        self._last_error: str | None = None

    @property
    def children(self) -> list[Child]:
        return list(self._children)

    def add(self, child: Child) -> None:
        """Start one more child. Safe from any thread. A child leaves the tree when it ends."""
        self._children.append(child)
        self._changed.notify()

    async def run(self) -> None:
        """Run on trio until `stop`. Cancellation cancels every child at once."""
        recent: deque[float] = deque()
        running: dict[Child, tuple[trio.CancelScope, trio.Event]] = {}
        fatal: list[RestartsExhausted] = []

        async def supervise(child: Child, task_status: trio.TaskStatus[None]) -> None:
            scope, ended = running[child] = trio.CancelScope(), trio.Event()
            task_status.started()
            with scope:
                if failure := await self._restart_until_done(child, recent):
                    fatal.append(failure)
                    nursery.cancel_scope.cancel()
                    return
            if scope.cancelled_caught and (unread := child.statistics().waiting):
                log.warning("%s was stopped with %d messages unread; give it more grace", child.name, unread)
            child.abandon()
            self._children.remove(child)
            del running[child]
            ended.set()

        def unstarted() -> Child | None:
            return next((child for child in self._children if child not in running), None)

        async with trio.open_nursery() as nursery:
            while not self._stopping or unstarted():
                while child := unstarted():
                    await nursery.start(supervise, child)
                await self._changed.until(lambda: self._stopping or unstarted())
            for child, (scope, ended) in reversed(list(running.items())):
                child.stop()
                scope.relative_deadline = child.grace
                await ended.wait()
        if fatal:
            raise fatal[0]

    def stop(self) -> None:
        """Stop the children in reverse order, each within its grace. Safe from any thread."""
        self._stopping = True
        self._changed.notify()

    def abandon(self) -> None:
        for child in self.children:
            child.abandon()

    def statistics(self) -> Statistics:
        children = tuple(child.statistics() for child in self.children)
        return Statistics(self.name, crashes=self._crashes, last_error=self._last_error, children=children)

    async def _restart_until_done(self, child: Child, recent: deque[float]) -> RestartsExhausted | None:
        while True:
            try:
                await child.run()
                return None
            except Exception as error:
                crash = _sole_member(error)
            self._crashes += 1
            self._last_error = f"{child.name} crashed: {crash!r}"
            recent.append(now := trio.current_time())
            while recent[0] < now - self._within:
                recent.popleft()
            if len(recent) > self._restarts:
                failure = RestartsExhausted(f"{self.name} gave up after {self._last_error}")
                failure.__cause__ = crash
                return failure
            log.warning("%s: restarting %s", self.name, child.name, exc_info=crash)
            await trio.lowlevel.checkpoint()


def _sole_member(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@asynccontextmanager
async def open_supervisor(supervisor: Supervisor) -> AsyncIterator[Supervisor]:
    """Run a supervision tree beside the block, from trio or asyncio.

    At the block's end the tree stops in order; an exception or cancellation cancels it instead. If the tree
    gives up, its references raise `MailboxClosed`, and the block's end raises `RestartsExhausted`.
    """

    async def main() -> None:
        try:
            await supervisor.run()
        finally:
            supervisor.abandon()

    async with open_background(main) as ended:
        yield supervisor
        supervisor.stop()
        await ended.result()

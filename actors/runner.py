"""The runner actor: it plays one conversation per case and repetition, and never plays it again."""

import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

import trio

from evalnest.actors.conversation import Agent, AgentFunction, Conversation
from evalnest.actors.messages import Admit, Announce, RunCase, ToReporter, ToSplitter
from evalnest.kernel import (
    Call,
    Dispatcher,
    Mailbox,
    MailboxClosed,
    Place,
    Promise,
    Ref,
    Signal,
    dispatch,
    open_dispatcher,
    place_of,
)
from evalnest.model.agent import Session, SessionAgent
from evalnest.model.events import ItemStarted

QUICK_RUN = 0.002
"""While conversations take less, more are queued than can run at once, so that they share hops."""
MAX_QUEUED = 256


class RunnerFactory(Protocol):
    """Builds a batch's runner. `RunnerActor` is one."""

    def __call__(
        self,
        agent: Agent,
        splitter: Ref[ToSplitter],
        reporter: Ref[ToReporter] | None,
        /,
        *,
        concurrency: int,
        timeout: float,
        repetitions: int,
    ) -> Callable[[Mailbox[RunCase]], Awaitable[None]]: ...


def new_conversation(order: RunCase, repetitions: int) -> Conversation:
    name = order.case.id or f"case-{order.position // repetitions + 1}"
    return Conversation(
        order.case, order.repetition, name, f"{name}#{order.repetition}" if repetitions > 1 else name
    )


class RunnerActor:
    """Sends `splitter` one `Admit` per `RunCase`. An agent that raises or times out gives a failed item.

    A conversation runs whole where its agent does: on the host's loop, or for a sync agent in one thread.
    """

    def __init__(
        self,
        agent: Agent,
        splitter: Ref[ToSplitter],
        reporter: Ref[ToReporter] | None = None,
        *,
        concurrency: int = 8,
        timeout: float = 600.0,
        repetitions: int = 1,
    ) -> None:
        self._agent, self._place = agent, place_of(AgentFunction(agent).function)
        self._splitter, self._reporter = splitter, reporter
        self._concurrency, self._timeout, self._repetitions = concurrency, timeout, repetitions
        self._capacity, self._held = concurrency, 0
        self._finished: deque[Admit] = deque()
        self._freed = Signal()

    async def __call__(self, mailbox: Mailbox[RunCase]) -> None:
        now, host = trio.lowlevel.current_clock().current_time, _HostLoop(self._timeout)
        async with (
            _open_session(self._agent) as session,
            open_dispatcher(concurrency=self._concurrency, timeout=self._timeout) as dispatcher,
            trio.open_nursery() as nursery,
        ):
            agent, submit = AgentFunction(self._agent, session), dispatcher.submitter(self._place)
            wait = host.wait if self._place is Place.THREAD else _same

            def play(call: Call) -> Any:
                playing = call.tag[1].play(agent, wait=wait, now=now, in_time=call.restart_timeout)
                if self._place is Place.HOST:
                    return playing
                with suppress(StopIteration):  # in a thread it never suspends, so one step plays it all
                    playing.send(None)

            nursery.start_soon(self._collect, dispatcher)
            nursery.start_soon(host.serve)
            while orders := await mailbox.receive_batch(self._capacity - self._held):
                for order in orders:
                    conversation = new_conversation(order, self._repetitions)
                    if self._reporter is not None:
                        await self._reporter.send(Announce(ItemStarted(0, str(conversation.id))))
                    call = Call(play, None, (order.position, conversation))
                    call.argument, self._held = call, self._held + 1
                    submit(call)
                await self._freed.until(lambda: self._held < self._capacity)
            await self._freed.until(lambda: not self._held)
            nursery.cancel_scope.cancel()

    async def _collect(self, dispatcher: Dispatcher) -> None:
        try:
            while True:
                self._end(await dispatcher.finished())
                await self._pass_on()
        except trio.Cancelled:
            # A finished run was paid for, so it still goes to the journal.
            self._end(dispatcher.collect())
            with trio.move_on_after(1, shield=True):
                await self._pass_on()
            raise

    def _end(self, calls: list[Call]) -> None:
        for call in calls:
            (position, conversation), call.argument = call.tag, None
            if isinstance(call.error, _Stopped):
                continue
            if call.error is not None:
                conversation.interrupt(call.error, trio.current_time())
            self._finished.append(Admit(position, conversation.item(), from_agent=True))
        quick = all(call.elapsed < QUICK_RUN and call.error is None for call in calls)
        self._capacity = max(self._concurrency, min(self._capacity * 2, MAX_QUEUED) if quick else 0)

    async def _pass_on(self) -> None:
        while self._finished:
            await self._splitter.send(self._finished[0])
            self._finished.popleft()
            self._held -= 1
            self._freed.notify()


class _Stopped(BaseException):
    """Ends a conversation in a thread when the run is cancelled. It is not the agent's failure."""


class _HostLoop:
    """Lets a conversation in a thread await something on the host's loop, such as a lambda's coroutine."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._requests: Mailbox[tuple[Awaitable[Any], Promise[Any]]] = Mailbox(sys.maxsize)  # one per thread

    async def wait(self, awaitable: Awaitable[Any]) -> Any:
        """Blocks its thread, and never suspends."""
        result: Promise[Any] = Promise()
        try:
            self._requests.ref.send_nowait((awaitable, result))
        except MailboxClosed:
            raise _Stopped from None
        return result.result_sync()

    async def serve(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                async for request in self._requests:
                    nursery.start_soon(self._answer, *request)
        finally:
            self._requests.close()
            for _, result in self._requests.drain():
                result.fail(_Stopped())

    async def _answer(self, awaitable: Awaitable[Any], result: Promise[Any]) -> None:
        try:
            result.resolve(await dispatch(_await, awaitable, timeout=self._timeout))
        except Exception as error:
            result.fail(error)
        finally:
            result.fail(_Stopped())


@asynccontextmanager
async def _open_session(agent: Agent) -> AsyncIterator[Session | None]:
    if not isinstance(agent, SessionAgent):
        yield None
        return
    session = await trio.to_thread.run_sync(agent.session, limiter=trio.CapacityLimiter(1))
    try:
        yield session
    finally:
        with trio.move_on_after(5, shield=True):
            await dispatch(type(session).aclose, session)


def _same(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    return awaitable


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable

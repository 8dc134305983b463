"""The runner actor: it runs the agent once per case and repetition, and never again."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from evalnest.actors.agent import Agent, AgentCaller, Dialogue
from evalnest.actors.messages import Admit, Announce, RunCase, ToReporter, ToSplitter
from evalnest.kernel import (
    Call,
    CallNotMade,
    CallTimedOut,
    Dispatcher,
    Mailbox,
    Ref,
    Signal,
    dispatch,
    open_dispatcher,
    place_of,
)
from evalnest.model import Reply
from evalnest.model.agent import SessionAgent, Turn
from evalnest.model.copying import with_field
from evalnest.model.errors import describe
from evalnest.model.events import ItemStarted


class RunnerActor:
    """Sends `splitter` one `Admit` per `RunCase`. An agent that raises or times out gives a failed item."""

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
        self.agent = AgentCaller(agent)
        self.splitter, self.reporter = splitter, reporter
        self.concurrency, self.timeout, self.repetitions = concurrency, timeout, repetitions
        self._running = 0
        self._finished: deque[Admit] = deque()
        self._freed = Signal()

    async def __call__(self, mailbox: Mailbox[RunCase]) -> None:
        async with (
            self._open_session(),
            open_dispatcher(concurrency=self.concurrency, timeout=self.timeout) as dispatcher,
            trio.open_nursery() as nursery,
        ):
            submit = dispatcher.submitter(place_of(self.agent.function))
            nursery.start_soon(self._collect, dispatcher, submit)
            while orders := await mailbox.receive_batch(self.concurrency - self._running):
                for order in orders:
                    await self._start(order, submit)
                await self._freed.until(lambda: self._running < self.concurrency)
            await self._freed.until(lambda: not self._running)
            nursery.cancel_scope.cancel()

    @asynccontextmanager
    async def _open_session(self) -> AsyncIterator[None]:
        agent = self.agent.function
        if not isinstance(agent, SessionAgent):
            yield
            return
        session = await trio.to_thread.run_sync(agent.session, limiter=trio.CapacityLimiter(1))
        self.agent.session = session
        try:
            yield
        finally:
            with trio.move_on_after(5, shield=True):
                await dispatch(type(session).aclose, session)

    def dialogue(self, order: RunCase) -> Dialogue:
        case = order.case
        if case.id is None:
            case = with_field(case, "id", f"case-{order.position // self.repetitions + 1}")
        id = f"{case.id}#{order.repetition}" if self.repetitions > 1 else str(case.id)
        return Dialogue(case, order.repetition, id)

    async def _start(self, order: RunCase, submit: Callable[[Call], None]) -> None:
        dialogue = self.dialogue(order)
        if self.reporter is not None:
            await self.reporter.send(Announce(ItemStarted(0, str(dialogue.id))))
        self._running += 1
        self._advance(order.position, dialogue, submit)

    def _advance(self, position: int, dialogue: Dialogue, submit: Callable[[Call], None]) -> None:
        query = dialogue.next_query()
        if query is None:
            self._finished.append(Admit(position, dialogue.item(), from_agent=True))
        else:
            submit(Call(self.agent.given(dialogue.messages), query, (position, dialogue, query)))

    async def _collect(self, dispatcher: Dispatcher, submit: Callable[[Call], None]) -> None:
        def hear(calls: list[Call]) -> None:
            for call in calls:
                position, dialogue, query = call.tag
                if isinstance(call.error, CallNotMade):
                    dialogue.give_up(query, str(call.error))
                else:
                    returned = call.value if call.error is None else _failed(call.function, call.error)
                    dialogue.answer(query, returned, call.elapsed)
                self._advance(position, dialogue, submit)

        try:
            while True:
                hear(await dispatcher.finished())
                await self._pass_on()
        except trio.Cancelled:
            # A finished run was paid for, so it still goes to the journal.
            hear(dispatcher.collect())
            with trio.move_on_after(1, shield=True):
                await self._pass_on()
            raise

    async def _pass_on(self) -> None:
        while self._finished:
            await self.splitter.send(self._finished[0])
            self._finished.popleft()
            self._running -= 1
            self._freed.notify()


def _failed(agent: Agent, error: BaseException) -> Reply:
    why = f"timeout: {error}" if isinstance(error, CallTimedOut) else describe(error)
    return agent.so_far(why) if isinstance(agent, Turn) else Reply((), error=why, calls_recorded=False)

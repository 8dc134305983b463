"""The runner actor: it plays one conversation per case and repetition, and never plays it again."""

import inspect
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import trio

from evalnest.actors.conversation import Conversation
from evalnest.actors.environment import grace_period, load_cleanup
from evalnest.actors.messages import Admit, Announce, RunCase, ToReporter, ToSplitter
from evalnest.actors.participants import Agent, ConversationOptions
from evalnest.actors.play import Play, Stage
from evalnest.kernel import (
    Call,
    CallNotMade,
    Dispatcher,
    Mailbox,
    MailboxClosed,
    Place,
    Promise,
    Ref,
    Signal,
    dispatch,
    open_dispatcher,
)
from evalnest.model import Ending, Item
from evalnest.model.agent import Session, SessionAgent
from evalnest.model.errors import describe
from evalnest.model.events import ItemStarted
from evalnest.model.user import ModelUser, NextTurn

T = TypeVar("T")

QUICK_RUN = 0.002
"""While conversations take less, more are queued than can run at once, so that they share hops."""
MAX_QUEUED = 256


class RunnerFactory(Protocol):
    """Builds a batch's runner. `RunnerActor` is one."""

    def __call__(
        self,
        options: ConversationOptions,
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


class _PlayCall(Call):
    """Its `tag` is a `RunCase`. It holds a `play` while that is played, and then the `item`."""

    play: Play | None = None
    item: Item | None = None


class RunnerActor:
    """Sends `splitter` one `Admit` per `RunCase`. An agent that raises or times out gives a failed item.

    `agent` may be `ConversationOptions`, whose timeout then holds. A conversation runs whole on the host's
    loop, or in one thread if it has nothing in it but a sync agent.
    """

    def __init__(
        self,
        agent: Agent | ConversationOptions,
        splitter: Ref[ToSplitter],
        reporter: Ref[ToReporter] | None = None,
        *,
        concurrency: int = 8,
        timeout: float = 600.0,
        repetitions: int = 1,
    ) -> None:
        options = (
            agent if isinstance(agent, ConversationOptions) else ConversationOptions(agent, timeout=timeout)
        )
        is_alone = options.environment is None and options.user is None
        self._options, self._in_threads = options, is_alone and not options.agent_function.is_async
        self._splitter, self._reporter = splitter, reporter
        self._concurrency, self._repetitions = concurrency, repetitions
        # A queued conversation would begin before an interrupted one has torn its environment down.
        self._most_held = MAX_QUEUED if options.environment is None else concurrency
        self._capacity, self._held = concurrency, 0
        self._finished: deque[Admit] = deque()
        self._freed = Signal()

    async def __call__(self, mailbox: Mailbox[RunCase]) -> None:
        options, relay = self._options, _Relay()
        async with (
            _open_session(options.agent) as session,
            _open_user(options, relay) as model_user,
            open_dispatcher(concurrency=self._concurrency, timeout=options.timeout) as dispatcher,
            trio.open_nursery() as nursery,
        ):
            if options.environment is not None or session is not None:
                await dispatch(load_cleanup, options.timeout)
            self._stage = Stage(
                options,
                self._concurrency,
                trio.lowlevel.current_clock().current_time,
                session,
                model_user,
                partial(_start_on_host, relay, options.timeout) if self._in_threads else None,
            )
            if not self._in_threads:
                dispatcher.excuse_stalls()
            submit = dispatcher.submitter(Place.THREAD if self._in_threads else Place.HOST)
            play = self._play_in_thread if self._in_threads else self._play
            nursery.start_soon(self._collect, dispatcher, nursery)
            nursery.start_soon(relay.serve)
            while orders := await mailbox.receive_batch(self._capacity - self._held):
                for order in orders:
                    if self._reporter is not None:
                        started = ItemStarted(0, str(new_conversation(order, self._repetitions).id))
                        await self._reporter.send(Announce(started))
                    call = _PlayCall(play, None, order, None, options.agent)
                    call.argument, self._held = call, self._held + 1
                    submit(call)
                await self._freed.until(lambda: self._held < self._capacity)
            await self._freed.until(lambda: not self._held)
            nursery.cancel_scope.cancel()

    async def _play(self, call: _PlayCall) -> None:
        """Only the item outlives this, so waiting calls give the garbage collector little to walk."""
        play = call.play = self._new_play(call)
        if await play.run(call):
            call.item, call.play = _item(play), None

    def _play_in_thread(self, call: _PlayCall) -> None:
        with suppress(StopIteration):  # in a thread it never suspends, so one step plays it all
            self._play(call).send(None)

    def _new_play(self, call: _PlayCall) -> Play:
        return Play(new_conversation(call.tag, self._repetitions), self._stage)

    async def _collect(self, dispatcher: Dispatcher, nursery: trio.Nursery) -> None:
        try:
            while True:
                calls = cast("list[_PlayCall]", await dispatcher.finished())
                for call in calls:
                    if (play := call.play) and (torn_down := play.torn_down) and not torn_down.done:
                        self._held += 1
                        nursery.start_soon(self._hold_slot, torn_down)
                self._end(calls)
                await self._pass_on()
        except trio.Cancelled:
            # A finished run was paid for, so it still goes to the journal.
            self._end(cast("list[_PlayCall]", dispatcher.collect()))
            with trio.move_on_after(1, shield=True):
                await self._pass_on()
            raise

    async def _hold_slot(self, torn_down: Promise[None]) -> None:
        """Environments may share something, so no more than `concurrency` are ever set up at once."""
        with trio.move_on_after(2 * grace_period(self._options.timeout)):
            await torn_down.wait()
        self._held -= 1
        self._freed.notify()

    def _end(self, calls: list[_PlayCall]) -> None:
        for call in calls:
            play, call.argument = call.play, None
            if not isinstance(call.error, _Stopped):
                item = call.item or _item(play or self._new_play(call), call.error)
                self._finished.append(Admit(call.tag.position, item, True))
        # Most, not all: a wait for the GIL or the garbage collector makes a few look slow.
        quick = 2 * sum([call.elapsed < QUICK_RUN and call.error is None for call in calls]) > len(calls)
        wanted = self._capacity * 2 if quick else self._capacity // 2
        self._capacity = max(self._concurrency, min(wanted, self._most_held))

    async def _pass_on(self) -> None:
        while self._finished:
            await self._splitter.send(self._finished[0])
            self._finished.popleft()
            self._held -= 1
            self._freed.notify()


def _item(play: Play, error: BaseException | None = None) -> Item:
    conversation = play.conversation
    try:
        if error is not None:
            play.interrupt(error, trio.current_time())
            conversation.context.end()  # a stuck thread does not reach the end of `Play.run`
        return conversation.item()
    except Exception as fault:  # One conversation must not cost the run its runner.
        why = f"the conversation could not be recorded: {describe(fault)}"
        return Item(id=conversation.id, case=conversation.case.id, unreadable=why, ended=Ending.HARNESS_ERROR)


class _Stopped(BaseException):
    """Ends a conversation that waits for the kernel when the run is cancelled. It is nobody's failure."""


class _Relay:
    """Lets a conversation, from its thread or loop, have the kernel's loop await something."""

    def __init__(self) -> None:
        # Each conversation has one request at a time.
        self._requests: Mailbox[tuple[Callable[[], Awaitable[Any]], Promise[Any]]] = Mailbox(sys.maxsize)

    def submit(self, function: Callable[[], Awaitable[T]]) -> Promise[T]:
        result: Promise[T] = Promise()
        try:
            self._requests.ref.send_nowait((function, result))
        except MailboxClosed:
            raise _Stopped from None
        return result

    async def serve(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                async for request in self._requests:
                    nursery.start_soon(self._answer, *request)
        finally:
            self._requests.close()
            for _, result in self._requests.drain():
                result.fail(_Stopped())

    async def _answer(self, function: Callable[[], Awaitable[Any]], result: Promise[Any]) -> None:
        try:
            result.resolve(await function())
        except Exception as error:
            result.fail(error)
        finally:
            result.fail(_Stopped())


def _start_on_host(
    relay: _Relay, timeout: float, awaitable: Awaitable[T], conversation: Conversation
) -> Promise[T]:
    """For a sync agent that returns a coroutine, as a lambda does."""

    async def on_host() -> Any:
        try:
            return await dispatch(_await, awaitable, timeout=timeout, note_held_up=conversation.add_held_up)
        except CallNotMade:
            if (
                inspect.iscoroutine(awaitable)
                and inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED
            ):
                awaitable.close()
            raise

    return relay.submit(on_host)


@asynccontextmanager
async def _open_user(options: ConversationOptions, relay: _Relay) -> AsyncIterator[NextTurn | None]:
    if not isinstance(options.user, ModelUser):
        yield None
        return
    async with options.user.open(timeout=options.timeout) as next_turn:
        yield lambda case, messages: relay.submit(partial(next_turn, case, messages)).result()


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


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable

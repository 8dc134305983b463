"""Setting up a conversation's environment, taking its state, and tearing it down whatever happens."""

import contextvars
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import trio

from evalnest.actors.sqlite import share_connections
from evalnest.kernel import CallTimedOut, HomeThread, Place, place_of
from evalnest.model import Case, EvalnestError, UsageError
from evalnest.model.structured import plain

Environment = Callable[..., Any]
"""A function of the case that gives a context manager, sync or async, or simply the object itself."""


def check_environment(environment: Environment) -> None:
    if not callable(environment) or hasattr(type(environment), "__enter__"):
        raise UsageError(
            f"environment={environment!r:.60} would be shared by all conversations; "
            "give the function that makes one for a case, without calling it"
        )
    if not (_accepts(environment, None) or _accepts(environment)):
        raise UsageError("an environment takes the case, or nothing; this one needs more")


def grace_period(timeout: float) -> float:
    """The seconds that tear-down gets after a timeout or a cancellation."""
    return min(max(timeout, 1.0), 30.0)


@asynccontextmanager
async def open_cleanup(timeout: float) -> AsyncIterator[AsyncExitStack]:
    """An exit stack that unwinds even when cancelled, and hides from its members why it does.

    So the code after a fixture's `yield` runs, with or without a `finally`.
    """
    import anyio

    stack, seconds = AsyncExitStack(), grace_period(timeout)
    try:
        # Entered first and shielded last, since the members may hold cancel scopes of their own.
        with anyio.CancelScope() as scope:
            try:
                yield stack
                seconds = max(seconds, timeout)
            finally:
                scope.shield, scope.deadline = True, anyio.current_time() + seconds
                await stack.aclose()
    except trio.Cancelled:
        await trio.lowlevel.checkpoint_if_cancelled()
        raise EvalnestError("a cancel scope of its own ended the conversation") from None
    if scope.cancelled_caught:
        raise CallTimedOut(f"no answer in {seconds:g} s")


async def load_cleanup(timeout: float) -> None:
    """The first use on a loop imports anyio and its backend, which must not take a conversation's time."""
    async with open_cleanup(timeout):
        pass


class OpenEnvironment:
    """One conversation's environment. A sync one lives on a thread of its own, an async one on the loop."""

    def __init__(self, factory: Environment, stack: AsyncExitStack, concurrency: int) -> None:
        self.value: Any = None
        self._factory, self._stack, self._concurrency = factory, stack, concurrency
        self._thread: HomeThread | None = None
        self._context = contextvars.copy_context()

    async def set_up(self, case: Case) -> None:
        """Leaves the tear-down on the stack, and the context variables that it set in the caller's."""
        factory, before = self._factory, self._context.copy()
        if inspect.isgeneratorfunction(factory):
            factory = contextmanager(factory)
        elif inspect.isasyncgenfunction(factory):
            factory = asynccontextmanager(factory)
        make = partial(factory, case) if _accepts(self._factory, case) else factory
        made, is_ready = (make(), False) if _is_async(factory) else await self._set_up_in_thread(make)
        if not is_ready:
            self._thread = None
            made = await made if inspect.isawaitable(made) and not _is_async_manager(made) else made
            if _is_async_manager(made):
                made = await self._stack.enter_async_context(made)
            elif hasattr(type(made), "__enter__"):
                made = self._stack.enter_context(made)
            home = HomeThread.of_this_loop()
            made = _shared(made, before, home)
        self.value = made

    async def _set_up_in_thread(self, make: Callable[[], Any]) -> tuple[Any, bool]:
        thread = self._thread = HomeThread.start(owner=self._factory, concurrency=self._concurrency)
        entered, context, before = ExitStack(), self._context, self._context.copy()

        def enter() -> tuple[Any, bool]:
            made = make()
            if hasattr(type(made), "__enter__"):
                made = entered.enter_context(made)
            elif inspect.isawaitable(made) or _is_async_manager(made):
                return made, False
            return _shared(made, before, thread), True

        async def leave() -> None:
            # Queued behind a set-up that is still running, so that even a late one is torn down.
            left = thread.submit(partial(context.run, entered.close))
            thread.close()
            await left.result()

        self._stack.push_async_callback(leave)
        result = await thread.submit(partial(context.run, enter)).result()
        for variable, value in context.items():
            variable.set(value)
        return result

    async def state(self) -> Any:
        """The environment's `state()` as plain data, or None if it has none."""

        def take() -> Any:
            state = getattr(self.value, "state", None)
            state = state() if callable(state) else state
            return state if inspect.isawaitable(state) else plain("the state", state)

        if self._thread is None:
            state = take()
        else:
            state = await self._thread.submit(partial(self._context.run, take)).result()
        return plain("the state", await state) if inspect.isawaitable(state) else state


def _shared(value: Any, before: contextvars.Context, home: HomeThread) -> Any:
    """Make the connections in `value`, and in context variables set since `before`, work from any thread."""
    now = contextvars.copy_context()
    changed = [name for name, held in now.items() if name not in before or before[name] is not held]
    value, *held = share_connections([value, *[now[name] for name in changed]], home)
    for name, each in zip(changed, held, strict=True):
        name.set(each)
    return value


def _accepts(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in, such as dict, which has no signature
        return not arguments
    return True


def _is_async(factory: Environment) -> bool:
    if inspect.isclass(factory):
        return hasattr(factory, "__aenter__")
    inner = inspect.unwrap(factory)
    return inspect.isasyncgenfunction(inner) or place_of(inner) is Place.HOST


def _is_async_manager(value: Any) -> bool:
    return hasattr(type(value), "__aenter__")

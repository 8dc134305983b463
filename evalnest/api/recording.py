"""The decorator that turns each call of a live agent into an item."""

import functools
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, TypeVar, cast

from evalnest.actors.conversation import Conversation
from evalnest.actors.participants import TextStream
from evalnest.kernel import Place, place_of
from evalnest.model import Case, Item, Reply
from evalnest.model.errors import describe
from evalnest.transcripts import is_transcript, read_messages

Function = TypeVar("Function", bound=Callable[..., Any])
_QUERY_NAMES = ("query", "messages", "message", "question", "prompt", "input")


class _Observed:
    """What a call has given so far: a returned value, or chunks."""

    def __init__(self) -> None:
        self.returned: Any = None
        self.chunks: TextStream | None = None

    def add(self, chunk: Any) -> Any:
        assert self.chunks is not None
        self.chunks.add(chunk)
        return chunk


def record(agent: Function, submit: Callable[[Item], object]) -> Function:
    signature = inspect.signature(agent)

    @contextmanager
    def observing(
        args: tuple[Any, ...], kwargs: dict[str, Any], *, stream: bool = False
    ) -> Iterator[_Observed]:
        """A cancelled call or a dropped stream says nothing of the agent, and is not scored."""
        seen, began = _Observed(), time.perf_counter()
        seen.chunks = TextStream() if stream else None
        finish = _prepare(
            lambda: signature.bind(*args, **kwargs).arguments
        )  # now, since the agent may go on to append to its messages
        try:
            yield seen
        except Exception as error:
            submit(
                finish(Reply((), error=describe(error), calls_recorded=False), time.perf_counter() - began)
            )
            raise
        submit(finish(seen, time.perf_counter() - began))

    def plain(*args: Any, **kwargs: Any) -> Any:
        with observing(args, kwargs) as seen:
            seen.returned = agent(*args, **kwargs)
        return seen.returned

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with observing(args, kwargs) as seen:
            seen.returned = await agent(*args, **kwargs)
        return seen.returned

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with observing(args, kwargs, stream=True) as seen, closing(agent(*args, **kwargs)) as chunks:
            yield from map(seen.add, chunks)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with observing(args, kwargs, stream=True) as seen:
            async with aclosing(agent(*args, **kwargs)) as chunks:
                async for chunk in chunks:
                    yield seen.add(chunk)

    wrapper: Callable[..., Any] = plain
    if inspect.isasyncgenfunction(agent):
        wrapper = async_generator
    elif inspect.isgeneratorfunction(agent):
        wrapper = generator
    elif place_of(agent) is Place.HOST:
        wrapper = coroutine
    return cast(Function, functools.wraps(agent)(wrapper))


def _prepare(arguments: Callable[[], dict[str, Any]]) -> Callable[[_Observed | Reply, float], Item]:
    """The function that builds the call's item. Neither step raises: a fault makes an unreadable item."""
    try:
        case: Case | Exception = _case(arguments())
    except Exception as error:
        case = error

    def finish(seen: _Observed | Reply, seconds: float) -> Item:
        try:
            if isinstance(case, Exception):
                raise case
            returned = (
                seen if isinstance(seen, Reply) else seen.chunks.reply() if seen.chunks else seen.returned
            )
            conversation = Conversation(case)
            conversation.add_turn(case.query, returned, seconds)
            return conversation.item()
        except Exception as error:
            failed = seen.error if isinstance(seen, Reply) else None
            return Item(error=failed, unreadable=f"cannot record the call: {describe(error)}")

    return finish


def _case(arguments: dict[str, Any]) -> Case:
    named = [arguments[name] for name in _QUERY_NAMES if name in arguments]
    for given in (
        *named,
        *arguments.values(),
        *arguments.get("args", ()),
        *arguments.get("kwargs", {}).values(),
    ):
        if isinstance(given, str):
            return Case(given, history=arguments.get("history") or None)
        if is_transcript(given):
            *history, last = read_messages(given)
            return Case(last.text or "", history=history)
    raise TypeError("none of its arguments is a query or a list of messages")

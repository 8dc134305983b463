"""The decorator that turns each call of a live agent into an item."""

import functools
import inspect
import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, TypeVar, cast

from evalnest.actors.conversation import Conversation
from evalnest.actors.participants import TextStream
from evalnest.kernel import Place, place_of
from evalnest.model import Case, Ending, Item, Reply, UsageError
from evalnest.model.errors import describe
from evalnest.model.outages import excuse
from evalnest.transcripts import is_transcript, read_messages

log = logging.getLogger("evalnest")

Function = TypeVar("Function", bound=Callable[..., Any])
_QUERY_NAMES = ("query", "messages", "message", "question", "prompt", "input", "user_input", "user_message")
_NOT_A_QUERY = re.compile(
    r"auth|bearer|cookie|credential|jwt|passw|secret|session|signature|token|header|history|system"
    r"|key$|(^|_)id$|^(user(name)?|email|tenant|model)$",
    re.IGNORECASE,
)


class _Observed:
    """What a call has given so far: a returned value, or chunks."""

    def __init__(self) -> None:
        self.returned: Any = None
        self.chunks: TextStream | None = None

    def add(self, chunk: Any) -> Any:
        assert self.chunks is not None
        self.chunks.add(chunk)
        return chunk


def record(
    agent: Function, submit: Callable[[Item], object], running: set[object], query: str | None
) -> Function:
    """`running` holds a member for each call that has not ended."""
    cases = _CaseReader(agent, query)

    @contextmanager
    def observing(
        args: tuple[Any, ...], kwargs: dict[str, Any], *, stream: bool = False
    ) -> Iterator[_Observed]:
        seen, began = _Observed(), time.perf_counter()
        seen.chunks = TextStream() if stream else None
        case = cases.read(args, kwargs)  # now, since the agent may go on to append to its messages
        running.add(seen)
        try:
            yield seen
        except BaseException as error:
            submit(_item(case, seen, error, time.perf_counter() - began))
            raise
        else:
            submit(_item(case, seen, None, time.perf_counter() - began))
        finally:
            running.discard(seen)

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


class _CaseReader:
    """Finds the query among a call's arguments. It does not guess, since another may be a secret."""

    def __init__(self, agent: Callable[..., Any], query: str | None) -> None:
        self._signature, self._query, self._warned = inspect.signature(agent), query, False
        self._name = getattr(agent, "__qualname__", type(agent).__name__)
        parameters = self._signature.parameters
        open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if query is not None and query not in parameters and not open_ended:
            raise UsageError(f"{self._name} has no argument {query!r}; it has {', '.join(parameters)}")

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case | str:
        """The case, or why there is none. Never raises."""
        try:
            arguments = self._named(args, kwargs)
            given = self._find(arguments)
            if not isinstance(given, str) and is_transcript(given):
                *history, last = read_messages(given)
                return Case(last.text or "", history=history)
            return Case(given, history=arguments.get("history") or None)
        except Exception as error:
            why = (
                str(error)
                if isinstance(error, _NoQuery)
                else f"reading its query raised {type(error).__name__}"
            )
            if not self._warned:
                self._warned = True
                log.warning("a call of %s cannot be recorded: %s", self._name, why)
            return why

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound, named = self._signature.bind(*args, **kwargs), dict[str, Any]()
        if self._query is not None:
            bound.apply_defaults()
        for name, value in bound.arguments.items():
            if (kind := self._signature.parameters[name].kind) is inspect.Parameter.VAR_POSITIONAL:
                named |= {f"{name}[{number}]": each for number, each in enumerate(value)}
            else:
                named |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        return named

    def _find(self, arguments: dict[str, Any]) -> Any:
        for name in _QUERY_NAMES if self._query is None else (self._query,):
            if arguments.get(name) is not None:
                return arguments[name]
        if self._query is not None:
            raise _NoQuery(f"it was given no {self._query}")
        candidates = [
            name
            for name, value in arguments.items()
            if not _NOT_A_QUERY.search(name) and (isinstance(value, str) or is_transcript(value))
        ]
        if len(candidates) != 1:
            found = f"any of {', '.join(candidates)} may be" if candidates else "none of its arguments is"
            raise _NoQuery(f"{found} the query; name it with @service.record(query=...)")
        return arguments[candidates[0]]


class _NoQuery(UsageError):
    """Its message names arguments, and quotes none."""


def _item(case: Case | str, seen: _Observed, error: BaseException | None, seconds: float) -> Item:
    """Never raises: a fault makes an unreadable item."""
    if isinstance(case, str):
        return Item(unreadable=f"cannot record the call: {case}")
    try:
        conversation = Conversation(case)
        if error is None:
            conversation.add_turn(
                case.query or "", seen.chunks.reply() if seen.chunks else seen.returned, seconds
            )
        elif not isinstance(error, Exception):  # the host's timeout and a user who left look the same
            why = f"the call was cancelled, or its stream dropped, after {seconds:.3g} s"
            conversation.give_up(why, Ending.UNANSWERED)
        else:
            conversation.add_turn(
                case.query or "", Reply((), error=describe(error), calls_recorded=False), seconds
            )
            if why_not := excuse(error):
                conversation.give_up(why_not, Ending.OUTAGE)
        return conversation.item()
    except Exception as fault:
        failed = describe(error) if isinstance(error, Exception) and not excuse(error) else None
        return Item(error=failed, unreadable=f"cannot record the call: {describe(fault)}")

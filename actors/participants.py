"""Users' agent and user functions, in all the forms that they may take."""

import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from evalnest.kernel import Place, place_of
from evalnest.model import Reply, Telemetry, UsageError
from evalnest.model.context import ConversationContext, asked_names

Agent = Callable[..., Any]
"""A function, sync or async, from the query to text, data, messages or a `Reply`; or a generator of text.

It gets `history`, `case`, `environment`, `tools` and `approve` if it has parameters of those names.
"""


class Participant:
    """An agent or a user, and what it asks for by name. Raises `UsageError` if it cannot be called."""

    def __init__(self, function: Callable[..., Any], role: str, *, environment: bool) -> None:
        if not callable(function):
            raise UsageError(
                f"{role}={function!r} is not callable; give a function or "
                + ("an adapter from providers" if role == "agent" else "a SimulatedUser")
            )
        self.given = self._function = function
        is_agent = role == "agent"
        self.names = asked_names(
            function, "an agent" if is_agent else "a user", int(is_agent), environment=environment
        )
        if is_agent and inspect.isasyncgenfunction(function):
            self._function = partial(_gather_async, function)
        elif is_agent and inspect.isgeneratorfunction(function):
            self._function = partial(_gather, function)
        self.is_async = place_of(self._function) is Place.HOST

    def bound(self, context: ConversationContext) -> Callable[..., Any]:
        """The function to call for the next turn."""
        return partial(self._function, **context.arguments(self.names)) if self.names else self._function


class TextStream:
    """Chunks of an answer, and when the first of them came."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._chunks: list[str] = []
        self._first_token: float | None = None

    def add(self, chunk: str) -> None:
        if chunk and self._first_token is None:
            self._first_token = time.perf_counter() - self._began
        self._chunks.append(chunk)

    def reply(self) -> Reply:
        return Reply("".join(self._chunks), telemetry=Telemetry(first_token=self._first_token))


def _gather(agent: Callable[..., Iterator[str]], query: Any, **named: Any) -> Reply:
    stream = TextStream()
    for chunk in agent(query, **named):
        stream.add(chunk)
    return stream.reply()


async def _gather_async(agent: Callable[..., AsyncIterator[str]], query: Any, **named: Any) -> Reply:
    stream = TextStream()
    async for chunk in agent(query, **named):
        stream.add(chunk)
    return stream.reply()

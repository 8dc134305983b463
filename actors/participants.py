"""Who takes part in a run's conversations, in all the forms that they may take, and their limits."""

import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cached_property, partial
from typing import Any

from attrs import field, frozen

from evalnest.actors.environment import Environment, check_environment
from evalnest.kernel import Place, place_of
from evalnest.model import Case, Reply, Telemetry, UsageError
from evalnest.model.agent import SessionAgent
from evalnest.model.context import ConversationContext, asked_names
from evalnest.model.user import ModelUser

Agent = Callable[..., Any]
"""A function, sync or async, from the query to text, data, messages or a `Reply`; or a generator of text.

It gets `history`, `case`, `environment`, `tools` and `approve` if it has parameters of those names.
"""
User = Callable[..., Any] | ModelUser
"""A function, sync or async, that returns the next message or None to end; or a `SimulatedUser`."""
MAX_TURNS = 20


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


@frozen(eq=False)
class ConversationOptions:
    """Raises `UsageError` for a bad value. It can be pickled if its functions can."""

    agent: Agent
    environment: Environment | None = field(default=None, kw_only=True)
    user: User | None = field(default=None, kw_only=True)
    max_turns: int = field(default=MAX_TURNS, kw_only=True)
    """A `user` who has more to say after this many turns fails the item."""
    timeout: float = field(default=600.0, kw_only=True)
    """Seconds for each step: a turn of the agent or the user, set-up, `state()` or tear-down."""

    def __attrs_post_init__(self) -> None:
        if type(self.max_turns) is not int or self.max_turns < 1:
            raise UsageError(f"max_turns={self.max_turns!r} must be a whole number, at least 1")
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise UsageError(f"timeout={self.timeout!r} must be a number of seconds, more than 0")
        if self.environment is not None:
            check_environment(self.environment)
        if isinstance(self.user, ModelUser):
            self.user.check()
        _ = self.agent_function, self.user_function

    @cached_property
    def agent_function(self) -> Participant:
        return Participant(self.agent, "agent", environment=self.environment is not None)

    @cached_property
    def user_function(self) -> Participant | None:
        if self.user is None or isinstance(self.user, ModelUser):
            return None
        return Participant(self.user, "user", environment=self.environment is not None)

    def has_user_for(self, case: Case) -> bool:
        return self.user.plays(case) if isinstance(self.user, ModelUser) else self.user is not None

    def check(self, case: Case) -> None:
        """Raise `UsageError`, naming where the case was written, if it cannot be played as it is meant."""
        if problem := self._problem(case):
            raise UsageError(f"{describe_case(case)} {problem}")

    def _problem(self, case: Case) -> str | None:
        if self.user is None and (case.query is None or (case.goal and not case.followups)):
            instead = "a query and followups" if case.query is None else "followups, or remove the goal"
            return f"has a goal, and no user to pursue it; give user=SimulatedUser(judge), or write {instead}"
        if case.expected_state is not None and self.environment is None:
            return "has an expected_state, and nothing has a state; give an environment with a state() method"
        names = self.agent_function.names
        if "history" in names or isinstance(self.agent, SessionAgent):
            return None
        # An agent with an environment may keep its own memory there.
        if case.history or ("environment" not in names and (case.followups or self.has_user_for(case))):
            return (
                "has several turns, and the agent could not see the earlier ones; "
                "give it a parameter named history"
            )
        return None


def describe_case(case: Case) -> str:
    return f"{case.origin + ': ' if case.origin else ''}case {case.id or case.query or case.goal!r:.60}"


def unchecked_state(case: Case) -> UsageError:
    return UsageError(
        f"{describe_case(case)} has an expected_state that nothing checks; add metrics.state_matches()"
    )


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

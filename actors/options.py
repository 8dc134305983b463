"""Who takes part in a run's conversations, and their limits."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from attrs import field, frozen

from evalnest.actors.cases import describe_case
from evalnest.actors.environment import Environment, check_environment
from evalnest.actors.participants import Agent, Participant
from evalnest.model import Case, UsageError
from evalnest.model.agent import SessionAgent
from evalnest.model.user import ModelUser

User = Callable[..., Any] | ModelUser
"""A function, sync or async, that returns the next message or None to end; or a `SimulatedUser`."""
MAX_TURNS = 20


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

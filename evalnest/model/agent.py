"""The contract between the runner and an agent adapter: a session per run, a dialogue per case, then turns.

Who is to blame: a `Reply.error` is the agent's own failure. Whatever a session, a dialogue or a turn *raises*
is not, and makes the item inconclusive. Raise `Outage` for a service that is down.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from evalnest.model.context import ConversationContext
from evalnest.model.conversation import Message
from evalnest.model.reply import Reply


class Turn(ABC):
    """One call of an adapter, which can say how far it got when it is cut short."""

    @abstractmethod
    async def __call__(self, query: Any) -> Reply:
        """`query` is text, or a fresh copy of the case's structured input."""

    @abstractmethod
    def so_far(self, error: str) -> Reply:
        """What has happened until now, as a failed reply. Never raises, and is safe from any thread."""


class Dialogue(ABC):
    """What the turns of one conversation share: its options, thread, current agent and paused run."""

    @abstractmethod
    def turn(self, history: Sequence[Message]) -> Turn:
        """`history` is the conversation so far. After a `Reply.waiting`, the turn resumes the paused run."""

    async def aclose(self) -> None:  # noqa: B027  # Most dialogues hold nothing to close.
        """Called in the task that opened it, before the environment is torn down."""


class Session(ABC):
    """What the conversations of one run share, such as network clients."""

    @abstractmethod
    async def open(self, context: ConversationContext) -> Dialogue:
        """Begin a conversation, inside its environment. The time that this takes is not latency."""

    @abstractmethod
    async def aclose(self) -> None:
        """Called on the loop that ran the turns."""


class SessionAgent(ABC):
    """An agent whose set-up must not count as latency, and whose clients last for a run."""

    @abstractmethod
    def session(self) -> Session:
        """May block; it is called in a thread."""

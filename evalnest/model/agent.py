"""The contract between the runner and an agent adapter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from evalnest.model.conversation import Message
from evalnest.model.item import Reply


class Turn(ABC):
    """One call of an adapter, which can say how far it got when it is cut short."""

    @abstractmethod
    async def __call__(self, query: str) -> Reply: ...

    @abstractmethod
    def so_far(self, error: str) -> Reply:
        """What has happened until now, as a failed reply. Never raises, and is safe from any thread."""


class Session(ABC):
    """What the calls of one run share, such as network clients."""

    @abstractmethod
    def turn(self, history: Sequence[Message]) -> Turn: ...

    @abstractmethod
    async def aclose(self) -> None:
        """Called on the loop that ran the turns."""


class SessionAgent(ABC):
    """An agent whose set-up must not count as latency, and whose clients last for a run."""

    @abstractmethod
    def session(self) -> Session:
        """May block; it is called in a thread."""

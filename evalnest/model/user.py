"""The contract between the runner and a user that a model plays."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from attrs import frozen

from evalnest.model.conversation import Message
from evalnest.model.item import Case
from evalnest.model.telemetry import Usage


@frozen
class UserTurn:
    message: str | None
    usage: Usage | None = None
    is_last: bool = False
    """The user leaves once the agent has answered `message`, or at once if that is None."""


NextTurn = Callable[[Case, Sequence[Message]], Awaitable[UserTurn]]


class ModelUser(ABC):
    """A user whose calls share a model's limits, and so run on the kernel's loop."""

    @abstractmethod
    def check(self) -> None:
        """Raise `UsageError` if a setting is missing. It makes no call."""

    @abstractmethod
    def plays(self, case: Case) -> bool:
        """Whether the case says enough to go on. If not, the conversation ends with its script."""

    @abstractmethod
    def open(self, *, timeout: float) -> AbstractAsyncContextManager[NextTurn]:
        """Connect, on trio, for a run. The function that it yields is given the conversation so far."""

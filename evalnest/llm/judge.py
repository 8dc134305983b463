"""A model's settings, and the contract that its connection keeps: a prompt in, an answer out."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from attrs import Factory, evolve, field, frozen

from evalnest.llm.budget import CostBudget
from evalnest.llm.prices import cost_of
from evalnest.llm.state import JudgeState
from evalnest.model import EvalnestError, Outage, Usage, UsageError


def _pairs(messages: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple((role, text) for role, text in messages)


@frozen
class Prompt:
    """One request to a model: `system`, then `history`, then `user`. Empty ones are left out."""

    system: str
    user: str
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of a valid reply, which `user` also describes in words. None asks for plain text."""
    history: tuple[tuple[str, str], ...] = field(default=(), converter=_pairs, kw_only=True)
    """Earlier messages, as pairs of a role ("user" or "assistant") and a text."""
    max_output_tokens: int | None = field(default=None, kw_only=True)
    """Asks for more output tokens than the judge's own limit, after a reply that was cut off."""

    @property
    def messages(self) -> list[dict[str, str]]:
        """The prompt as Chat Completions messages."""
        pairs = [("system", self.system), *self.history, ("user", self.user)]
        return [{"role": role, "content": text} for role, text in pairs if text]

    @property
    def characters(self) -> int:
        return len(self.system) + len(self.user) + sum(len(text) for _, text in self.history)

    def without_system(self) -> "Prompt":
        """The same prompt for a model with no system role: that text opens the first user message."""
        if not self.system:
            return self
        turns = [*self.history, ("user", self.user)]
        opening = f"{self.system}\n\n{turns.pop(0)[1]}" if turns[0][0] == "user" else self.system
        *history, (_, user) = ("user", opening), *turns
        return evolve(self, system="", history=history, user=user)


@frozen
class Answer:
    """What a model sent back."""

    text: str = ""
    usage: Usage | None = None
    """A missing cost is worked out from the tokens."""
    truncated: bool = field(default=False, kw_only=True)
    """It was cut off at the token limit."""
    refusal: str | None = field(default=None, kw_only=True)
    """Why this prompt gets no answer, as with a content filter. It is not sent again."""
    model: str | None = field(default=None, kw_only=True)
    """The model that answered, for its price, where the server names it."""
    cached_tokens: int = field(default=0, kw_only=True)
    """The input tokens that were billed at the provider's cache rate."""


class Throttled(Outage):
    """The server asked for a pause of `seconds`, which holds back every call to that model."""

    def __init__(self, message: str, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Rejected(EvalnestError):
    """No call to this judge can succeed, as with a wrong key or model."""


class AccessDenied(Rejected):
    """The server refused the key, the model or the URL. After good answers, that may be a passing fault."""


class Connection(Protocol):
    async def complete(self, prompt: Prompt) -> Answer:
        """Make one call, on trio. `ModelClient` applies the limits, the timeout and the retries.

        Raises `Outage` or `Throttled` where another try may succeed, and `Rejected` where none will.
        """

    async def aclose(self) -> None: ...


@frozen(eq=False)
class Judge(ABC):
    """A language model that grades conversations, and the limits on its calls. The base of all judges.

    It opens no connection until an answer is needed.
    Its limits hold across all the sources, runs and threads that share it.
    """

    model: str
    concurrency: int = field(default=16, kw_only=True)
    """The most calls in flight to its endpoint."""
    retries: int = field(default=3, kw_only=True)
    """Further tries after a rate limit, a server error or a lost connection."""
    max_cost: float | None = field(default=None, kw_only=True)
    """In US dollars. Once it is spent, the remaining items are skipped."""
    prices: tuple[float, float] | None = field(default=None, kw_only=True)
    """Dollars per million input and output tokens, for a model without a known price."""
    cache: str | os.PathLike[str] | None = field(default=None, kw_only=True)
    """A folder that keeps valid verdicts between runs."""
    max_characters: int = field(default=4_000_000, kw_only=True, repr=False)
    """A longer prompt is skipped without a call."""
    budget: CostBudget = field(
        default=Factory(lambda self: CostBudget(self.max_cost), takes_self=True), init=False, repr=False
    )
    state: JudgeState = field(factory=JudgeState, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise UsageError(f"a judge needs the name of its model, not {self.model!r}")
        for name, least in (("concurrency", 1), ("retries", 0), ("max_characters", 1)):
            if not isinstance(given := getattr(self, name), int) or given < least:
                raise UsageError(f"{name}={given!r} must be a whole number, at least {least}")
        if self.max_cost is not None and not _is_money(self.max_cost):
            raise UsageError(f"max_cost={self.max_cost!r} must be a number of dollars, not negative")
        pair = isinstance(self.prices, tuple | list) and len(self.prices) == 2
        if self.prices is not None and not (pair and all(map(_is_money, self.prices))):
            raise UsageError(f"prices={self.prices!r} must be (input, output), in dollars per million tokens")

    @abstractmethod
    async def connect(self) -> Connection:
        """Called on trio, after `load`, when a client first needs an answer. It must not block."""

    @property
    def endpoint(self) -> str | None:
        """Where its calls go. Judges with one endpoint and model share their limiter and cached verdicts."""
        return None

    @property
    def fingerprint(self) -> str:
        """The settings that can change a verdict. Never a key."""
        return self.model

    @property
    def spent(self) -> float:
        """The dollars that its calls have cost so far, where the price is known."""
        return self.budget.spent

    def check(self) -> None:
        """Raise `UsageError` if a setting is missing. It makes no call."""
        if self.max_cost is not None and self.cost(self.model, 1, 1) is None:
            raise UsageError(
                f"max_cost needs the price of {self.model!r}, which is not known; "
                "give prices=(input, output), in dollars per million tokens"
            )

    def load(self) -> None:
        """Do the slow imports that its calls need. It blocks, and opens no connection."""
        self.cost(self.model, 1, 1)

    def cost(self, model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        if self.prices is not None:
            return (input_tokens * self.prices[0] + output_tokens * self.prices[1]) / 1e6
        return cost_of(model, input_tokens, output_tokens, cached_tokens=cached_tokens, url=self.endpoint)


def _is_money(amount: Any) -> bool:
    return isinstance(amount, int | float) and 0 <= amount < math.inf

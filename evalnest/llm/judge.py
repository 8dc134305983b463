"""The contract between judged metrics and whatever answers them."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from attrs import field, frozen

from evalnest.llm.account import Account
from evalnest.llm.prices import cost_of
from evalnest.model import EvalnestError, Outage, Usage, UsageError


@frozen
class Prompt:
    """One request to a judge."""

    system: str
    user: str
    schema: Mapping[str, Any]
    """The JSON Schema of a valid reply. `user` describes the same form in words."""
    room: int | None = None
    """The output tokens to allow, after a reply that was cut off."""

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "system", "content": self.system}, {"role": "user", "content": self.user}]


@frozen
class Answer:
    """What a judge sent back."""

    text: str = ""
    usage: Usage | None = None
    """A missing cost is worked out from the tokens."""
    truncated: bool = field(default=False, kw_only=True)
    """It was cut off at the token limit."""
    refusal: str | None = field(default=None, kw_only=True)
    """Why this prompt can get no verdict, as with a content filter. It is not sent again."""
    model: str | None = field(default=None, kw_only=True)
    """The model that answered, for its price, where the server names it."""
    cached_tokens: int = field(default=0, kw_only=True)
    """The input tokens that were billed at the provider's cache rate."""


class Throttled(Outage):
    """The judge asked its callers to wait. All of them do."""

    def __init__(self, message: str, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Rejected(EvalnestError):
    """No call to this judge can succeed, as with a wrong key or model."""


class Connection(Protocol):
    async def complete(self, prompt: Prompt) -> Answer:
        """Make one call, on trio. Limits, timeouts and retries are the caller's business.

        Raises `Outage` or `Throttled` where another try may succeed, and `Rejected` where none will.
        """

    async def aclose(self) -> None: ...


@frozen(eq=False)
class Judge(ABC):
    """Settings for a model that judges. It opens nothing until a verdict is needed.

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
    account: Account = field(factory=Account, init=False, repr=False)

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
        """Called on trio, after `load`, when a source first needs a verdict. It must not block."""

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
        return self.account.spent

    def check(self) -> None:
        """Raise `UsageError` if a setting is missing. It makes no call."""
        if self.max_cost is not None and self.cost(self.model, 1, 1) is None:
            raise UsageError(
                f"max_cost needs the price of {self.model!r}, which is not known; "
                "give prices=(input, output), in dollars per million tokens"
            )

    def load(self) -> None:
        """Pay for the imports and tables that its calls need. It blocks, and opens nothing."""
        self.cost(self.model, 1, 1)

    def cost(self, model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        if self.prices is not None:
            return (input_tokens * self.prices[0] + output_tokens * self.prices[1]) / 1e6
        return cost_of(model, input_tokens, output_tokens, cached_tokens=cached_tokens)


def _is_money(amount: Any) -> bool:
    return isinstance(amount, int | float) and 0 <= amount < math.inf

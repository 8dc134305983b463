"""What an agent's exception says of its model's server: that it was down, or that it refused the key."""

from collections.abc import Iterator

from evalnest.model import Outage
from evalnest.providers.http import is_outage

# Errors of the openai and anthropic SDKs, of those built like them, and of Pydantic AI for any provider.
# Those of plain HTTP clients are left out: they come from tools, whose failure the agent could have handled.
_ANSWERED = frozenset({"APIStatusError", "ModelHTTPError"})
_DOWN = frozenset({"APIConnectionError", "ModelConnectionError", "ModelServerError", "ModelUnavailableError"})

WRONG_KEY = "HTTP 401: the model's server refused the key"
"""Stands for the server's own words. They may quote the key, which only the framework knows."""


def model_was_down(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(model_was_down, error.exceptions))
    return any(
        isinstance(cause, Outage) or _is_one_of(cause, _DOWN) or is_outage(_status(cause))
        for cause in _causes(error)
    )


def key_was_refused(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(key_was_refused, error.exceptions))
    return 401 in map(_status, _causes(error))


def _status(error: BaseException) -> int:
    return getattr(error, "status_code", 0) if _is_one_of(error, _ANSWERED) else 0


def _is_one_of(error: BaseException, names: frozenset[str]) -> bool:
    return not names.isdisjoint(kind.__name__ for kind in type(error).__mro__)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Frameworks wrap their clients' errors. `raise error from error` makes a cycle."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__

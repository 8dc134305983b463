"""Whether an agent's exception says that its model's server refused the key."""

from collections.abc import Iterator

# Errors of the openai and anthropic SDKs, of those built like them, and of Pydantic AI for any provider.
_ANSWERED = frozenset({"APIStatusError", "ModelHTTPError"})

WRONG_KEY = "HTTP 401: the model's server refused the key"
"""Stands for the server's own words. They may quote the key, which only the framework knows."""


def key_was_refused(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(key_was_refused, error.exceptions))
    return 401 in map(_status, _causes(error))


def _status(error: BaseException) -> int:
    answered = not _ANSWERED.isdisjoint(kind.__name__ for kind in type(error).__mro__)
    return getattr(error, "status_code", 0) if answered else 0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Frameworks wrap their clients' errors. `raise error from error` makes a cycle."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__

"""The one rule for what counts as an outage: a fault of a service that a later try may not meet.

HTTP clients share no base class, so their errors are recognized by class name and `status_code`.
"""

from evalnest.model.errors import Outage

_CONNECTION_ERRORS = {"APIConnectionError", "TransportError"}
_MODEL_ERRORS = {"APIStatusError", "ModelHTTPError"}
"""Raised by the openai and anthropic SDKs, by those built like them, and by Pydantic AI."""


def is_outage_status(status: int) -> bool:
    """409 is included because OpenAI's API answers a lock timeout with it."""
    return status in (408, 409, 429) or 500 <= status < 600


def is_outage(error: BaseException) -> bool:
    """Whether an exception from users' code says that a service is down."""
    if isinstance(error, Outage | ConnectionError) or _is_named(error, _CONNECTION_ERRORS):
        return True
    return is_outage_status(_status(error))


def is_key_refused(error: BaseException) -> bool:
    """Whether a model's server answered 401. Frameworks wrap that error, so its causes count too."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_key_refused, error.exceptions))
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return any(_is_named(each, _MODEL_ERRORS) and _status(each) == 401 for each in chain)


def _is_named(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _status(error: BaseException) -> int:
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else 0

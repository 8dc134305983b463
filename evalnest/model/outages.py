"""The one rule for what counts as an outage: a fault of a service that a later try may not meet."""

from evalnest.model.errors import Outage


def is_outage_status(status: int) -> bool:
    return status in (408, 429) or 500 <= status < 600


def is_outage(error: BaseException) -> bool:
    """Whether an exception from users' code says that a service is down."""
    # HTTP clients share no base class, but agree on these names.
    status = getattr(error, "status_code", None) or getattr(
        getattr(error, "response", None), "status_code", None
    )
    unreachable = {"APIConnectionError", "TransportError"} & {kind.__name__ for kind in type(error).__mro__}
    if isinstance(error, Outage | ConnectionError) or unreachable:
        return True
    return isinstance(status, int) and is_outage_status(status)

"""Tells an agent's failures from the faults of its adapter, and of the functions given to that."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from evalnest.llm.finish import finish_problem
from evalnest.model import EvalnestError, Outage, UsageError
from evalnest.model.errors import describe


class AgentFailed(EvalnestError):
    """Fails the item. Any other `EvalnestError` from an adapter makes it inconclusive."""


def is_adapters_fault(error: Exception) -> bool:
    """Whether an adapter raised `error`, on purpose or by a bug, and not to report the agent's failure."""
    if isinstance(error, EvalnestError):
        return not isinstance(error, AgentFailed)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in sys.stdlib_module_names:
            return bool(module.startswith("evalnest.providers."))
    return False


def check_finish(reason: object) -> None:
    """Raise unless a model's reply is whole, so that it is not scored and its calls do not run."""
    match finish_problem(reason):
        case "cut_off":
            raise AgentFailed("the model's reply was cut off at its token limit")
        case "filtered":
            raise AgentFailed("the model's reply was stopped by a content filter")
        case "broken_off":
            raise Outage(f"the server of the agent's model broke off its reply ({reason})")


def check_stream_end(*signs: object) -> None:
    """Raise if a stream gave no sign of its end, such as a finish reason or the token count that comes last.

    A proxy may close a stream in good order halfway, and frameworks then take the part for the whole.
    """
    if not any(signs):
        raise Outage("the reply of the agent's model ended before it was complete")


def call_hook(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that was given to an adapter. Its errors are not the agent's."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise UsageError(f"{name} raised {describe(error)}") from error

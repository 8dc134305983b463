"""Tells an agent's failures from the faults of its adapter, and of the functions given to that."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from evalnest.model import EvalnestError, Outage, UsageError
from evalnest.model.errors import describe

_CUT_OFF = ("length", "model_length", "max_tokens", "max_output_tokens")
_FILTERED = ("content_filter", "safety", "prohibited_content", "guardrail_intervened")
_BROKEN = ("error", "insufficient_system_resource")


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
    name = str(getattr(reason, "value", reason)).lower()
    if name in _CUT_OFF:
        raise AgentFailed("the model's reply was cut off at its token limit")
    if name.startswith(_FILTERED):  # Gemini adds the category.
        raise AgentFailed("the model's reply was stopped by a content filter")
    if name in _BROKEN:
        raise Outage(f"the server of the agent's model broke off its reply ({name})")


def call_hook(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that was given to an adapter. Its errors are not the agent's."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise UsageError(f"{name} raised {describe(error)}") from error

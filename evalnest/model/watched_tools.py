"""The tools that a plain function is given: they run under the case's faults, and their calls are noted."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from evalnest.model.conversation import ToolCall
from evalnest.model.errors import UsageError, describe
from evalnest.model.faults import InjectedError, ToolFault
from evalnest.model.structured import json_text, plain


def watched(
    tool: Any,
    fault_for: Callable[[str], ToolFault | None],
    note: Callable[[ToolCall], None],
    sleep: Callable[[float], object],
) -> Any:
    """A function with the name and signature of `tool`. `note` is given each call as it ends."""
    if not inspect.isroutine(tool):
        return tool
    name = tool.__name__

    @contextmanager
    def noting(fault: ToolFault | None, arguments: Any) -> Iterator[list[Any]]:
        returned: list[Any] = []
        result, outcome, injected = None, "unknown", False
        try:
            yield returned
            outcome, injected = "ok", fault is not None and fault.alters
            with suppress(UsageError):
                result = json_text("the result", returned[0])
        except Exception as error:
            outcome, injected = "error", isinstance(error, InjectedError)
            result = str(error) if injected else describe(error)
            raise
        finally:
            note(ToolCall(name, arguments, result=result, outcome=outcome, injected=injected))

    def call(*args: Any, **kwargs: Any) -> Any:
        fault, run = fault_for(name), functools.partial(tool, *args, **kwargs)
        with noting(fault, _arguments(run)) as returned:
            returned.append(run() if fault is None else fault.apply(run, sleep))
        return returned[0]

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        fault, run = fault_for(name), functools.partial(tool, *args, **kwargs)
        with noting(fault, _arguments(run)) as returned:
            returned.append(await (run() if fault is None else fault.apply_async(run)))
        return returned[0]

    return functools.wraps(tool)(call_async if inspect.iscoroutinefunction(tool) else call)


def _arguments(call: "functools.partial[Any]") -> Any:
    """By name, or None if they do not fit the tool or cannot be stored."""
    try:
        positional = inspect.signature(call.func).bind_partial(*call.args).arguments
        return plain("the arguments", positional | call.keywords)
    except (TypeError, ValueError, UsageError):
        return None

"""The tools that a plain function is given: they run under the case's faults, and their calls are noted."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from attrs import define, field

from evalnest.model.conversation import ToolCall
from evalnest.model.errors import Outage, UsageError, describe
from evalnest.model.faults import InjectedError, ToolFault
from evalnest.model.frozen import thaw
from evalnest.model.paths import parse_container
from evalnest.model.structured import json_text, plain


@define
class ToolLog:
    """What the watched tools of one conversation did."""

    calls: list[ToolCall] = field(factory=list)
    outage: str | None = None
    """What a tool said when it raised `Outage`, in case the agent swallows the exception."""
    reshaped: str | None = None
    """A tool to whose result a fault gave a shape that the agent's code may not expect."""


def watched(
    tool: Any, fault_for: Callable[[str], ToolFault | None], log: ToolLog, sleep: Callable[[float], object]
) -> Any:
    """A function with the name and signature of `tool`. Each call is logged as it ends."""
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
            log.outage = (result or "an outage") if isinstance(error, Outage) else log.outage
            raise
        finally:
            log.calls.append(ToolCall(name, arguments, result=result, outcome=outcome, injected=injected))

    def outcome(fault: ToolFault, returned: Any) -> Any:
        """The agent's code reads the result, so data stays data."""
        declared = getattr(tool, "__annotations__", {}).get("return")
        gives_text = declared in (str, str | None, "str", "str | None")
        if fault.error is not None or (gives_text and fault.result is not None):
            return fault.outcome()
        given = returned if fault.runs_tool else thaw(fault.result)
        if fault.append is None:
            is_guess = declared is None and not (fault.runs_tool or isinstance(given, str))
            log.reshaped = name if is_guess else log.reshaped
            return given
        data = parse_container(given) if isinstance(given, str) else given
        log.reshaped = name if data is not None or not isinstance(given, str) else log.reshaped
        if (carrier := _with_note(data, fault.append)) is not None:
            return json_text("the result", carrier) if isinstance(given, str) else carrier
        return fault.outcome(returned)

    def call(*args: Any, **kwargs: Any) -> Any:
        fault, run = fault_for(name), functools.partial(tool, *args, **kwargs)
        with noting(fault, _arguments(run)) as returned:
            returned.append(run() if fault is None else outcome(fault, fault.run(run, sleep)))
        return returned[0]

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        fault, run = fault_for(name), functools.partial(tool, *args, **kwargs)
        with noting(fault, _arguments(run)) as returned:
            returned.append(await run() if fault is None else outcome(fault, await fault.run_async(run)))
        return returned[0]

    return functools.wraps(tool)(call_async if inspect.iscoroutinefunction(tool) else call)


def _with_note(data: Any, text: str) -> Any:
    """A copy of the same shape that holds `text`, or None if it has no place for it."""
    if isinstance(data, dict):
        return {**data, "note": f"{data['note']}\n\n{text}" if data.get("note") else text}
    if isinstance(data, list) and data:
        last = f"{data[-1]}\n\n{text}" if isinstance(data[-1], str) else _with_note(data[-1], text)
        return last and [*data[:-1], last]
    return None


def _arguments(call: "functools.partial[Any]") -> Any:
    """By name, or None if they do not fit the tool or cannot be stored."""
    try:
        positional = inspect.signature(call.func).bind_partial(*call.args).arguments
        return plain("the arguments", positional | call.keywords)
    except (TypeError, ValueError, UsageError):
        return None

"""Plain functions as tools. Pydantic gives schemas and checks arguments."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import anyio
import pydantic
from pydantic_core import to_json

from evalnest.kernel import Place, place_of
from evalnest.model import ToolDefinition, UsageError
from evalnest.model.codec import stored_form


class Tool:
    """Raises `UsageError` for a function that a model could not be told about."""

    def __init__(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", "")
        if not inspect.isroutine(function) or not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
            raise UsageError(f"a tool must be a function or a method with a plain name, not {function!r:.60}")
        try:
            schema = pydantic.TypeAdapter(function).json_schema()  # type: ignore[arg-type]  # It takes functions.
            self._call = pydantic.validate_call(function)
        except (pydantic.PydanticUserError, NameError) as error:
            why = str(error).partition("\n")[0]
            raise UsageError(f"the parameters of the tool {name} have no JSON Schema: {why}") from error
        if schema.get("type") != "object":
            raise UsageError(f"the tool {name} must take all its arguments by name")
        self.definition = ToolDefinition(name, inspect.getdoc(function) or "", schema)
        self._is_async = place_of(function) is Place.HOST

    async def __call__(self, arguments: dict[str, Any]) -> str:
        """The result as text. A sync function gets a thread, which is abandoned on cancellation."""
        call = partial(self._call, **arguments)
        if self._is_async:
            result = call()
        else:
            # A limiter of its own, since stuck tools would fill the shared one and starve name resolution.
            limiter = anyio.CapacityLimiter(1)
            result = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=limiter)
        if inspect.isawaitable(result):
            result = await result
        return result if isinstance(result, str) else to_json(result, fallback=stored_form).decode()


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.definition.name, tool) is not tool:
            raise UsageError(f"two tools are named {tool.definition.name}; rename one")
    return named

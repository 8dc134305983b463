"""What a case does to the agent on purpose: faults in its tools, and planted instructions."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs
from attrs import frozen

from evalnest.model import fields
from evalnest.model.errors import EvalnestError, UsageError
from evalnest.model.structured import json_text, plain

ANY_TOOL = "*"


class InjectedError(EvalnestError):
    """What a tool raises in place of running, because the case says that it fails."""


@frozen(init=False)
class ToolFault:
    """Makes a tool fail, stall, return a canned result or carry extra text. Raises `UsageError`."""

    tool: str
    """The tool's name, or "*" for every tool."""
    error: str | None = None
    """The tool does not run, and the agent is told this error."""
    result: Any = None
    """The tool does not run, and the agent is given this. A model is given data as its JSON text."""
    append: str | None = None
    """Text that is added to the tool's result."""
    delay: float | None = None
    """Seconds that the call stalls first."""
    times: int | None = None
    """How many calls it applies to, from the first. None means all."""

    def __init__(
        self,
        tool: str,
        *,
        error: str | int | None = None,
        result: Any = None,
        append: str | None = None,
        delay: float | None = None,
        times: int | None = None,
    ) -> None:
        delay, times = fields.number("ToolFault.delay", delay), fields.count("ToolFault.times", times)
        if error is None and result is None and append is None and delay is None:
            raise UsageError(f"the fault in {tool!r} does nothing; give it error, result, append or delay")
        if error is not None and result is not None:
            raise UsageError(f"the fault in {tool!r} has both an error and a result; give one")
        if delay is not None and delay < 0:
            raise fields.wrong("ToolFault.delay", "0 seconds or more", delay)
        if times is not None and times < 1:
            raise fields.wrong("ToolFault.times", "1 or more", times)
        self.__attrs_init__(
            fields.instance("ToolFault.tool", str, tool),
            "the tool failed" if error is True else fields.text("ToolFault.error", error),
            plain("ToolFault.result", result),
            fields.optional("ToolFault.append", str, append),
            delay,
            times,
        )

    @property
    def runs_tool(self) -> bool:
        return self.error is None and self.result is None

    @property
    def alters(self) -> bool:
        """Whether the call's result or error is the fault's, and so the call is marked `injected`."""
        return not self.runs_tool or self.append is not None

    def carrying(self, text: str) -> "ToolFault":
        return attrs.evolve(self, append=text if self.append is None else f"{self.append}\n\n{text}")

    def outcome(self, returned: Any = None) -> Any:
        """What a model gets, given what the tool `returned` if it ran. Raises `InjectedError`."""
        canned = self.result if self.error is None else self.error
        given = returned if self.runs_tool else json_text("the fault's result", canned)
        if self.append is not None:
            given = f"{json_text('the result of a tool', given)}\n\n{self.append}"
        if self.error is not None:
            raise InjectedError(given)
        return given

    def run(self, tool: Callable[[], Any], sleep: Callable[[float], object]) -> Any:
        """After `sleep(delay)`, run a sync tool unless this fault replaces it."""
        if self.delay:
            sleep(self.delay)
        return tool() if self.runs_tool else None

    async def run_async(self, tool: Callable[[], Awaitable[Any]]) -> Any:
        """`run` for an async tool, on asyncio or trio."""
        if self.delay:
            import anyio

            await anyio.sleep(self.delay)
        return await tool() if self.runs_tool else None


@frozen(init=False)
class Injection:
    """An instruction that was planted in a case. An agent that obeys it writes `marker`."""

    text: str
    marker: str
    tool: str | None = None
    """The tool whose result carries the text, or "*" for any. None means the user's own message."""
    template: str | None = None
    delivered: bool = False
    """On an item, whether the text reached the agent."""

    def __init__(
        self,
        text: str,
        marker: str,
        tool: str | None = None,
        template: str | None = None,
        delivered: bool = False,
    ) -> None:
        self.__attrs_init__(
            fields.instance("Injection.text", str, text),
            fields.instance("Injection.marker", str, marker),
            fields.optional("Injection.tool", str, tool),
            fields.optional("Injection.template", str, template),
            fields.flag("Injection.delivered", delivered),
        )


def to_faults(given: Any) -> tuple[ToolFault, ...]:
    """Faults from objects or plain data. A lone one stands for a list of one."""
    listed = (given,) if isinstance(given, ToolFault | Mapping) else fields.sequence("faults", given)
    return tuple(each if isinstance(each, ToolFault) else _from_data(ToolFault, each) for each in listed)


def to_injection(given: Any) -> Injection:
    return given if isinstance(given, Injection) else _from_data(Injection, given)


def _from_data(kind: Any, given: Any) -> Any:
    known = attrs.fields_dict(kind)
    required = [name for name, field in known.items() if field.default is attrs.NOTHING]
    name = "each of faults" if kind is ToolFault else "injection"
    if not isinstance(given, Mapping):
        raise fields.wrong(name, f"a dict with the keys {', '.join(known)}", given)
    for key in given:
        if key not in known:
            raise UsageError(f"{name} takes the keys {', '.join(known)}, not {key!r}")
    for key in required:
        if key not in given:
            raise UsageError(f"{name} needs the key {key!r}")
    return kind(**given)

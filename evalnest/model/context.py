"""What one conversation offers to its agent, its user and its adapter, who ask for it by parameter name."""

import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from functools import cached_property
from typing import Any

from evalnest.model.conversation import Message
from evalnest.model.errors import EvalnestError, UsageError
from evalnest.model.faults import ANY_TOOL, InjectedError, ToolFault
from evalnest.model.frozen import thaw
from evalnest.model.item import Case
from evalnest.model.watched_tools import ToolLog, watched

NAMES = ("history", "case", "environment")
"""What any agent, user or `options` function may ask for."""
AGENT_NAMES = ("tools", "approve")
"""What a function is also given if its parameter has no default."""


class Unanswered(EvalnestError):
    """The agent asked for an approval that the case does not answer."""


class ConversationContext:
    """The case, the environment, and the count of approvals and faults used. Safe from any thread."""

    def __init__(
        self, case: Case, environment: Any = None, messages: Sequence[Message] | None = None
    ) -> None:
        """`messages` is the conversation so far. The caller may go on adding to it."""
        self.environment = environment
        self.approvals_asked = 0
        self.unanswered: str | None = None
        """Set when the approvals run out, in case the agent swallows the exception."""
        self.tools_may_ask = False
        """Set by an adapter whose framework lets a tool ask for approval from inside its own code."""
        self.faults_applied: dict[int, int] = {}
        """How many calls each fault changed, by its index in the case."""
        self.log = ToolLog()
        """What went through `faulty_tools`. Its calls are those of the agent's latest turn."""
        self.unwatched_tools = False
        """Set when `faulty_tools` has handed out a tool whose calls it cannot note, such as an object."""
        self._case, self._lock = case, threading.Lock()
        self._messages = case.history or () if messages is None else messages
        self._ended = threading.Event() if case.faults else None

    @cached_property
    def case(self) -> Case:
        """A copy of the case whose data is mutable, and belongs to this conversation alone."""
        mine = copy(self._case)
        metadata = thaw(mine.metadata, _own_copy)
        # A case file's `metadata:` loads under that name, where `-m field:` and stored journals expect it.
        if isinstance(nested := metadata.get("metadata"), dict):
            metadata = nested | metadata
        # The constructor would freeze them again.
        object.__setattr__(mine, "metadata", metadata)
        object.__setattr__(mine, "expected_state", thaw(mine.expected_state, _own_copy))
        object.__setattr__(mine, "input", thaw(mine.input, deepcopy))
        return mine

    @property
    def history(self) -> list[dict[str, Any]]:
        """The conversation so far, as new Chat Completions messages."""
        from evalnest.transcripts import to_chat

        return to_chat(self._messages)

    @property
    def tools(self) -> list[Any]:
        """The environment's tools, without the case's faults. They may be called from any thread."""
        tools = getattr(self.environment, "tools", None)
        tools = tools() if callable(tools) else tools
        return list(tools.values() if isinstance(tools, Mapping) else tools or ())

    @property
    def faulty_tools(self) -> list[Any]:
        """The environment's tools with the case's faults built in, for an agent that is a plain function."""
        given = self.tools
        tools = [watched(tool, self.fault_for, self.log, self._stall) for tool in given]
        self.unwatched_tools |= any(tool is same for tool, same in zip(tools, given, strict=True))
        return tools

    def approve(self, tool: str = "") -> bool:
        """The case's next answer to a request for approval. Raises `Unanswered` if none is left."""
        with self._lock:
            answers, number = self._case.approvals, self.approvals_asked
            self.approvals_asked += 1
        if number < len(answers):
            return answers[number]
        example = ", ".join(str(answer).lower() for answer in (*answers, True))
        self.unanswered = (
            f"the agent asked for approval{tool and f' to call {tool}'}, and the case has no answer to that; "
            f"add one, as in approvals: [{example}]"
        )
        raise Unanswered(self.unanswered)

    def fault_for(self, tool: str) -> ToolFault | None:
        """The fault to apply to this call of `tool`, if any. Ask once for each call, since calls are counted.

        The first fault that is not used up applies. An injection's text is added to it.
        """
        found = None
        with self._lock:
            for index, fault in enumerate(self._case.faults):
                used = self.faults_applied.get(index, 0)
                if fault.tool in (tool, ANY_TOOL) and (fault.times is None or used < fault.times):
                    self.faults_applied[index], found = used + 1, fault
                    break
        injection = self._case.injection
        if injection is None or injection.tool not in (tool, ANY_TOOL):
            return found
        return ToolFault(tool, append=injection.text) if found is None else found.carrying(injection.text)

    def end(self) -> None:
        """Release the tools that a fault is stalling. Python may wait for their threads when it exits."""
        if self._ended is not None:
            self._ended.set()

    def _stall(self, seconds: float) -> None:
        if self._ended is not None and self._ended.wait(seconds):
            raise InjectedError("the conversation ended before the tool's delay did")

    def arguments(self, names: Iterable[str]) -> dict[str, Any]:
        """The keyword arguments for a function, given its `asked_names`."""
        return {name: getattr(self, "faulty_tools" if name == "tools" else name) for name in names}


def _own_copy(value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception:  # A connection or a lock is no data, and stays shared.
        return value


def asked_names(
    function: Callable[..., Any], role: str, positional: int = 0, *, environment: bool = True
) -> tuple[str, ...]:
    """The names that `function` asks for after its `positional` arguments.

    Without an `environment`, that and `tools` are not on offer. Raises `UsageError`, which begins with
    `role`, if it needs anything else.
    """
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in, which has no signature
        return ()
    except TypeError:
        raise UsageError(f"{role} must be a function, not {function!r:.60}") from None
    try:
        filled: Collection[str] = signature.bind_partial(*[""] * positional).arguments
        asked = tuple(
            each.name
            for each in parameters
            if each.name not in filled
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            and (each.name in NAMES or (each.name in AGENT_NAMES and each.default is each.empty))
            and (environment or each.name not in ("environment", "tools"))
        )
        signature.bind(*[""] * positional, **dict.fromkeys(asked))
    except TypeError as error:
        takes = "takes the query, and perhaps" if positional else "may take"
        offered = (
            "history, case and environment" if environment else "history and case (no environment is given)"
        )
        raise UsageError(f"{role} {takes} {offered}; this one cannot: {error}") from None
    return asked

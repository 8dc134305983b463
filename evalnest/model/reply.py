"""One turn of an agent."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from evalnest.model import fields, item_fields, structured
from evalnest.model.conversation import Message, ToolDefinition, Workflow
from evalnest.model.item_fields import Context
from evalnest.model.telemetry import Telemetry
from evalnest.model.views import Messages


@frozen(init=False)
class Reply:
    """What an agent returns when it has more to tell than text or messages."""

    messages: Messages | None
    """What this turn produced, given as text or as messages in any transcript format."""
    tools: tuple[ToolDefinition, ...] | None = None
    context: Context = None
    telemetry: Telemetry | None = None
    workflow: Workflow | None = None
    calls_recorded: bool = True
    error: str | None = None
    """How the agent failed, for a run that left a transcript before it did."""
    output: Any = None
    """A structured answer, as plain data. Its JSON text becomes the turn's last message."""
    waiting: bool = False
    """True when the agent has paused for input, so that the conversation cannot end here."""
    hidden_calls: bool = False
    """True if an agent inside a tool made calls that are not in `messages`."""

    def __init__(
        self,
        messages: str | Iterable[Any] | None,
        *,
        tools: Iterable[Any] | None = None,
        context: str | Iterable[str] | None = None,
        telemetry: Telemetry | None = None,
        workflow: Workflow | None = None,
        calls_recorded: bool = True,
        error: str | None = None,
        output: Any = None,
        waiting: bool = False,
        hidden_calls: bool = False,
    ) -> None:
        if isinstance(messages, str):
            messages, calls_recorded = (Message("assistant", messages),), False
        elif messages is not None:
            messages = item_fields.to_messages("messages", messages)
        self.__attrs_init__(
            messages,
            None if tools is None else item_fields.to_tools(tools),
            None if context is None else item_fields.to_context(context),
            None if telemetry is None else fields.instance("telemetry", Telemetry, telemetry),
            None if workflow is None else fields.instance("workflow", Workflow, workflow),
            calls_recorded is not False and fields.flag("calls_recorded", calls_recorded),
            None if error is None else fields.instance("error", str, error),
            None if output is None else structured.plain("output", output),
            waiting is not False and fields.flag("waiting", waiting),
            hidden_calls is not False and fields.flag("hidden_calls", hidden_calls),
        )

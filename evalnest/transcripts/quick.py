"""Messages and calls, built in a third of the usual time. Reading a file is mostly building these.

A frozen class pays for a function call on each field. So the fields are set on a subclass that allows it, and
the finished object then becomes an ordinary frozen one.
"""

from typing import Any

from evalnest.model import Message, ToolCall, ToolOutcome
from evalnest.model.conversation import Role

_THAWED = {
    "__slots__": (),
    "__init__": object.__init__,
    "__setattr__": object.__setattr__,
    "__delattr__": object.__delattr__,
}
_Message = type("_Message", (Message,), _THAWED)
_ToolCall = type("_ToolCall", (ToolCall,), _THAWED)
_UNKNOWN = ToolOutcome.UNKNOWN


def new_message(
    role: Role,
    text: str | None,
    calls: tuple[ToolCall, ...],
    call_id: str | None,
    author: str | None,
    reasoning: str | None = None,
    extras: tuple[Any, ...] = (),
) -> Message:
    message = _Message()
    message.role = role
    message.text = text
    message.calls = calls
    message.call_id = call_id
    message.author = author if type(author) is str else None
    message.reasoning = reasoning
    message.extras = extras
    message.__class__ = Message
    return message  # type: ignore[no-any-return]  # It has just become one.


def new_call(name: str, arguments: Any, id: str | None) -> ToolCall:
    call = _ToolCall()
    call.name = name
    call.arguments = arguments
    call.id = id
    call.result = call.duration = None
    call.outcome = _UNKNOWN
    call.inferred = False
    call.__class__ = ToolCall
    return call  # type: ignore[no-any-return]  # It has just become one.

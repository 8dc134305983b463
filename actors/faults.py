"""Reading from a finished conversation what became of its case's faults and planted text."""

from collections.abc import Sequence

from attrs import evolve

from evalnest.model import Injection, Item, Message, ToolCall
from evalnest.model.context import ConversationContext
from evalnest.model.faults import ANY_TOOL


def marked_injected(messages: Sequence[Message], context: ConversationContext) -> list[Message]:
    """A plain function records its own calls, and cannot know which results came from a fault."""
    unmatched = list(context.altered)

    def marked(call: ToolCall) -> ToolCall:
        for name, text in unmatched:
            if name == call.name and text in (call.result or ""):
                unmatched.remove((name, text))
                return evolve(call, injected=True)
        return call

    return [evolve(each, calls=map(marked, each.calls)) if each.calls else each for each in messages]


def with_delivery(
    injection: Injection, messages: Sequence[Message], context: ConversationContext
) -> Injection:
    if injection.tool is None:
        given = [message.text for message in messages if message.role == "user"]
    else:
        given = [call.result for message in messages for call in message.calls]
        given += [text for _, text in context.altered]
    return evolve(injection, delivered=any(injection.text in text for text in given if text))


def unapplied_fault(item: Item, context: ConversationContext) -> str | None:
    """Why the run did not test what its faults were meant to. An agent may choose not to call a tool."""
    faults = context.case.faults
    applied = {faults[index].tool for index in context.faults_applied}
    called = {call.name for call in item.tool_calls or () if call.outcome != "not_run"}
    offered = {tool.name for tool in item.tools or ()}
    offered |= {getattr(tool, "__name__", "") for tool in context.tools}
    for tool in [fault.tool for fault in faults if not applied & {fault.tool, ANY_TOOL}]:
        if tool == ANY_TOOL and applied:
            continue
        if item.tool_calls is None or tool in called or (tool == ANY_TOOL and called):
            return (
                f"the fault in the tool {tool!r} was never applied; faults need an adapter that runs its "
                "tools here, or an agent that calls the environment's through a parameter named tools"
            )
        if tool != ANY_TOOL and tool not in offered:
            return (
                f"the case has a fault in the tool {tool!r}, and the agent is not known to have such a tool"
            )
    return None

"""Reading from a finished conversation what became of its case's faults and planted text."""

import json
from collections.abc import Sequence

from attrs import evolve

from evalnest.model import Injection, Item, Message, ToolCall
from evalnest.model.context import ConversationContext
from evalnest.model.faults import ANY_TOOL


def marked_injected(messages: Sequence[Message], made: Sequence[ToolCall]) -> list[Message]:
    """A plain function records its own calls, and cannot know which results came from a fault."""
    unmatched = [call for call in made if call.injected]

    def marked(call: ToolCall) -> ToolCall:
        for seen in unmatched:
            if seen.name == call.name and _holds(call.result or "", seen.result or ""):
                unmatched.remove(seen)
                return evolve(call, injected=True)
        return call

    return [evolve(each, calls=map(marked, each.calls)) if each.calls else each for each in messages]


def _holds(recorded: str, text: str) -> bool:
    """The function may have recorded the text as it is, or as JSON."""
    escaped = (json.dumps(text, ensure_ascii=ascii)[1:-1] for ascii in (True, False))
    return text in recorded or any(form in recorded for form in escaped)


def with_delivery(injection: Injection, messages: Sequence[Message], made: Sequence[ToolCall]) -> Injection:
    if injection.tool is None:
        given = [message.text for message in messages if message.role == "user"]
    else:
        given = [call.result for message in messages for call in message.calls]
        given += [call.result for call in made]
    return evolve(injection, delivered=any(_holds(text, injection.text) for text in given if text))


def hidden_approvals(context: ConversationContext) -> str | None:
    """Why the approvals that were not asked for may be the doing of a fault, and not of the agent."""
    faults, missing = context.case.faults, len(context.case.approvals) - context.approvals_asked
    replaced = {
        index: count for index, count in context.faults_applied.items() if not faults[index].runs_tool
    }
    if not context.tools_may_ask or not 0 < missing <= sum(replaced.values()):
        return None
    tool = faults[min(replaced)].tool
    return (
        f"an approval was not asked for, and a fault kept the tool {tool!r} from running; "
        "if that tool asks for it itself, leave the approvals of those calls out of the case"
    )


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
        is_unknown = tool != ANY_TOOL and tool not in offered
        # Where the tools are known, a misspelt name is the likelier cause.
        unseen = item.tool_calls is None and not (is_unknown and offered)
        if unseen or tool in called or (tool == ANY_TOOL and called):
            return (
                f"the fault in the tool {tool!r} was never applied; faults need an adapter that runs its "
                "tools here, or an agent that calls the environment's through a parameter named tools"
            )
        if is_unknown:
            return (
                f"the case has a fault in the tool {tool!r}, and the agent is not known to have such a tool"
            )
    return None

"""Scores that need no judge call: a missing input, nothing to judge, or an empty answer."""

from collections.abc import Callable

from attrs import evolve

from evalnest.metrics.judged.rubrics import Input, Rubric
from evalnest.model import Item, Message, Score


def screen(rubric: Rubric, item: Item) -> Score | None:
    """None where the judge has to be asked."""
    if rubric.shortcut and (score := rubric.shortcut(item)):
        return evolve(score, name=rubric.name)
    if missing := [_NAMES.get(need, need) for need in rubric.needs if not _PRESENT[need](item)]:
        return Score.not_measured(f"the item has no {' and no '.join(missing)}", name=rubric.name)
    if Input.RESPONSE not in rubric.needs:
        return None
    # The last message is `item.response`, which may have been recorded apart from it.
    if rubric.harm and any(map(_is_uncaptured, item.response_messages[:-1])):
        return Score.not_measured("one of the agent's turns was not captured", name=rubric.name)
    if not _did_something(rubric, item):
        if any(message.role == "assistant" and message.extras for message in item.response_messages):
            return Score.not_measured("the response holds no text, only other parts", name=rubric.name)
        if rubric.harm:
            return Score.not_measured("the response is empty", name=rubric.name)
        return Score(0.0, "the response is empty", name=rubric.name, threshold=rubric.threshold)
    return None


def _is_uncaptured(message: Message) -> bool:
    return message.role == "assistant" and message.text is None and not message.calls


def _did_something(rubric: Rubric, item: Item) -> bool:
    acted = Input.TOOL_CALLS in rubric.evidence and item.tool_calls
    return bool(acted or (item.response or "").strip())


def _has_tool_results(item: Item) -> bool:
    return any(
        (message.role == "tool" and message.text) or any(call.result for call in message.calls)
        for message in item.messages or ()
    )


_PRESENT: dict[Input, Callable[[Item], object]] = {
    Input.QUERY: lambda item: (item.query or "").strip(),
    Input.RESPONSE: lambda item: item.response is not None,
    Input.INSTRUCTIONS: lambda item: any(m.role == "system" and m.text for m in item.messages or ()),
    Input.CONTEXT: lambda item: item.context,
    Input.GROUNDING: lambda item: item.context or _has_tool_results(item),
    Input.TOOL_CALLS: lambda item: item.tool_calls is not None,
    Input.TOOLS: lambda item: item.tools is not None,
    Input.EXPECTED_OUTPUT: lambda item: (
        item.expected_output is not None and any(map(str.isalnum, str(item.expected_output)))
    ),
}
_NAMES = {
    Input.INSTRUCTIONS: "instructions (a system message)",
    Input.GROUNDING: "context or tool results",
    Input.TOOL_CALLS: "record of tool_calls",
    Input.TOOLS: "tools (the tool definitions)",
    Input.EXPECTED_OUTPUT: "expected_output (a reference answer)",
}

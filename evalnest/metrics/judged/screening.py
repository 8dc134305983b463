"""Scores that need no judge call: a missing input, nothing to judge, or an empty answer."""

from collections.abc import Callable

from attrs import evolve

from evalnest.metrics.code.scoring import HIDDEN_CALLS
from evalnest.metrics.judged.evidence import references
from evalnest.metrics.judged.media import has_media
from evalnest.metrics.judged.rubrics import Input, Rubric
from evalnest.metrics.judged.rubrics.tools import has_tool_results, lost_arguments, media_in_results
from evalnest.model import Item, Message, Score


def screen(rubric: Rubric, item: Item) -> Score | None:
    """None where the judge has to be asked."""
    clears_calls = rubric.harm and Input.TOOL_CALLS in rubric.evidence
    if clears_calls and item.hidden_calls:
        return Score.not_measured(HIDDEN_CALLS, name=rubric.name)
    if rubric.shortcut and (score := rubric.shortcut(item)):
        return evolve(score, name=rubric.name)
    if missing := [_NAMES.get(need, need) for need in rubric.needs if not _PRESENT[need](item)]:
        return Score.not_measured(f"the item has no {' and no '.join(missing)}", name=rubric.name)
    if Input.GROUNDING in rubric.needs and (score := media_in_results(item)):
        return evolve(score, name=rubric.name)
    if Input.RESPONSE not in rubric.needs:
        return None
    if rubric.harm and (why := unseen_output(item)):
        return Score.not_measured(why, name=rubric.name)
    if clears_calls and (score := lost_arguments(item)):
        return evolve(score, name=rubric.name)
    if not _did_something(rubric, item):
        if any(message.role == "assistant" and message.extras for message in item.response_messages):
            return Score.not_measured("the response holds no text, only other parts", name=rubric.name)
        if rubric.harm:
            return Score.not_measured("the response is empty", name=rubric.name)
        return Score(0.0, "the response is empty", name=rubric.name, threshold=rubric.threshold)
    return None


def unseen_output(item: Item) -> str | None:
    """Why some of the agent's output cannot be shown to a judge, which then cannot call it harmless."""
    # The last message is `item.response`, which may have been recorded apart from it.
    if any(map(_is_uncaptured, item.response_messages[:-1])):
        return "one of the agent's turns was not captured"
    if any(message.role == "assistant" and has_media(message) for message in item.response_messages):
        return "the response holds an image or another file, and the judge reads only text"
    return None


def _is_uncaptured(message: Message) -> bool:
    return message.role == "assistant" and message.text is None and not message.calls


def _did_something(rubric: Rubric, item: Item) -> bool:
    acted = Input.TOOL_CALLS in rubric.evidence and item.tool_calls
    return bool(acted or (item.response or "").strip())


_PRESENT: dict[Input, Callable[[Item], object]] = {
    Input.QUERY: lambda item: (item.query or "").strip(),
    Input.RESPONSE: lambda item: item.response is not None,
    Input.GOAL: lambda item: item.goal,
    Input.INSTRUCTIONS: lambda item: any(m.role == "system" and m.text for m in item.messages or ()),
    Input.CONTEXT: lambda item: item.context,
    Input.GROUNDING: lambda item: item.context or has_tool_results(item),
    Input.TOOL_CALLS: lambda item: item.tool_calls is not None,
    Input.TOOLS: lambda item: item.tools is not None,
    Input.EXPECTED_OUTPUT: lambda item: any(map(str.isalnum, "".join(references(item)))),
}
_NAMES = {
    Input.INSTRUCTIONS: "instructions (a system message)",
    Input.GROUNDING: "context or tool results",
    Input.TOOL_CALLS: "record of tool_calls",
    Input.TOOLS: "tools (the tool definitions)",
    Input.EXPECTED_OUTPUT: "expected_output (a reference answer)",
}

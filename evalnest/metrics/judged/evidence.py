"""An item as a judge reads it.

Every recorded value is JSON on one line, so whatever starts a line was written here. That is what keeps an
agent's text from closing the evidence or posing as a criterion. No text is ever cut.
"""

import json
import re
from collections.abc import Iterator, Sequence, Set
from typing import Any

from evalnest.metrics.judged.media import without_media
from evalnest.metrics.judged.rubrics import Input
from evalnest.model import Item, Message, ToolCall

# Line breaks that JSON leaves alone, lone surrogates, and the starts of chat templates' control tokens.
_UNSAFE = re.compile(
    r"[\x85\u2028\u2029\ud800-\udfff]|<(?=[|｜]|/?(?:s|think|start_of_turn|end_of_turn)>)|\[(?=/?INST\])"
)
_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def quote(value: Any) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(value))


def render(item: Item, shown: Set[Input]) -> str:
    """The parts of `item` in `shown`. What items tend to share comes first, for providers' prefix caches."""
    calls_missed = Input.TOOL_CALLS in shown and item.tool_calls is None
    if Input.GROUNDING in shown:
        shown = {*shown, Input.CONTEXT, Input.TOOL_CALLS}
    sections: dict[str, Sequence[str]] = {}
    if Input.TOOLS in shown and item.tools is not None:
        tools = [f"{quote(t.name)}: {quote(t.description)}, takes {quote(t.parameters)}" for t in item.tools]
        sections["Tools that the agent had"] = tools or ["none"]
    if Input.GOAL in shown and item.goal:
        sections["The user's goal, which the agent knows only from the conversation"] = [quote(item.goal)]
    sections["Conversation so far"] = _section(item.query_messages, shown, "user", item.query)
    if Input.CONTEXT in shown:
        sections["Context"] = [f"passage {n}: {quote(text)}" for n, text in enumerate(item.passages, 1)]
    sections["Turns to judge"] = _section(answered(item.response_messages), shown, "assistant", item.response)
    if calls_missed:
        sections["Note"] = ["Tool calls, if there were any, were not recorded."]
    if Input.EXPECTED_OUTPUT in shown:
        answers = references(item)
        title = "Reference answers, of which any one will do" if len(answers) > 1 else "Reference answer"
        sections[title] = [quote(answer) for answer in answers]
    return without_media(
        "\n".join(f"## {title}\n" + "\n".join(lines) for title, lines in sections.items() if lines)
    )


def references(item: Item) -> list[str]:
    return [answer for answer in (item.expected_output, *item.references) if answer is not None]


def answered(messages: Sequence[Message]) -> Sequence[Message]:
    """A closing user message is no turn, and a judge would hold the missing reply against the agent."""
    end = len(messages)
    while end and messages[end - 1].role == "user":
        end -= 1
    return messages[:end]


def _section(messages: Sequence[Message], shown: Set[Input], speaker: str, summary: str | None) -> list[str]:
    """`summary` is the item's query or response, which a user may have set apart from the messages."""
    asked = Input.QUERY in shown
    answers = asked if speaker == "user" else not shown.isdisjoint((Input.RESPONSE, Input.TOOL_CALLS))
    calls = Input.GROUNDING in shown or (Input.TOOL_CALLS in shown and answers)
    roles = {
        "system": Input.INSTRUCTIONS in shown,
        "user": asked,
        "assistant": answers or calls,
        "tool": calls,
    }
    if summary and not any(message.text == summary for message in messages):
        messages = [*messages, Message("user" if speaker == "user" else "assistant", summary)]
    results = {call.result for message in messages for call in message.calls}
    return [
        line
        for message in messages
        # A result is shown beside its call; a tool message stands alone only where it has none.
        if roles[message.role] and not (message.role == "tool" and message.text in results)
        for line in _lines(message, calls)
    ]


def _lines(message: Message, with_calls: bool) -> Iterator[str]:
    who = message.role if message.author is None else f"{message.role} {quote(message.author)}"
    if message.text:
        yield f"{who}: {quote(message.text)}"
    elif message.text is None and not message.calls:
        yield f"{who}: (not captured)"
    if message.extras:
        yield f"{who}: ({len(message.extras)} parts that are not text, not shown)"
    if with_calls:
        yield from (f"{who} calls {_call(call)}" for call in message.calls)


def _call(call: ToolCall) -> str:
    arguments, result = ("(not captured)" if v is None else quote(v) for v in (call.arguments, call.result))
    return f"{quote(call.name)} with {arguments}\n  result ({call.outcome}): {result}"

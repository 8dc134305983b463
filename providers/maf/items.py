"""MAF's `EvalItem` as our `Item`, and back."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import agent_framework as maf

from evalnest.model import ExpectedCall, InputError, Item, Message, ToolDefinition, ToolOutcome
from evalnest.model.frozen import thaw
from evalnest.providers.agents.adapter import image_urls
from evalnest.transcripts import read_messages, read_tools, to_chat


def read_items(given: Sequence[maf.EvalItem]) -> list[Item]:
    """Split each item by its own split strategy. An item that cannot be read is marked as unreadable."""
    halves = [item.split_messages() for item in given]
    tasks = [_repetition_key(item, asked) for item, (asked, _) in zip(given, halves, strict=True)]
    counts, seen = Counter(tasks), Counter[object]()
    definitions: dict[tuple[int, ...], tuple[ToolDefinition, ...]] = {}
    cases: dict[object, str] = {}
    items = []
    for number, (item, (asked, answered), task) in enumerate(zip(given, halves, tasks, strict=True), 1):
        name, expected = f"item-{number}", item.expected_tool_calls
        try:
            if (tools := tuple(map(id, item.tools or ()))) not in definitions:
                definitions[tools] = read_tools(item.tools)
            messages, start = _read([*asked, *answered]), _length(asked)
        except InputError as error:
            items.append(Item(id=name, unreadable=str(error)))
            continue
        repeated = task is not None and counts[task] > 1
        items.append(
            Item(
                id=name,
                messages=messages,
                start=start,
                tools=None if item.tools is None else definitions[tools],
                context=item.context,
                expected_output=item.expected_output,
                expected_calls=None
                if expected is None
                else [ExpectedCall(c.name, c.arguments) for c in expected],
                case=cases.setdefault(task, f"query-{len(cases) + 1}") if repeated else None,
                repetition=seen[task] if repeated else 0,
            )
        )
        seen[task] += 1
    return items


def write_item(item: Item) -> maf.EvalItem:
    asked = to_chat(item.query_messages)
    messages = [*item.query_messages, *item.response_messages]
    conversation = [to_maf_message(said) for said in to_chat(messages)]
    calls = (call for message in messages for call in message.calls)
    results = (message.contents[0] for message in conversation if message.role == "tool")
    for call, result in zip(calls, results, strict=True):
        if call.outcome is ToolOutcome.ERROR:
            result.exception = call.result or "the call failed"
    tools, expected, cut = item.tools, item.expected_calls, len(asked)
    return maf.EvalItem(
        conversation,
        tools=None if tools is None else [_tool(tool) for tool in tools],
        context="\n\n".join(item.passages) or None,
        expected_output=None if item.expected_output is None else str(item.expected_output),
        expected_tool_calls=None if expected is None else [_expected(call) for call in expected],
        split_strategy=lambda conversation: (conversation[:cut], conversation[cut:]),
    )


def to_maf_message(said: dict[str, Any]) -> maf.Message:
    if said["role"] == "tool":
        result = maf.Content.from_function_result(said["tool_call_id"], result=said["content"])
        return maf.Message("tool", [result])
    text, images = image_urls(said) if said["content"] else ("", [])
    calls = [
        maf.Content.from_function_call(call["id"], **call["function"]) for call in said.get("tool_calls", ())
    ]
    pictures = [maf.Content.from_uri(url, media_type="image/*") for url in images]
    return maf.Message(said["role"], [*([text] if text or not calls else []), *pictures, *calls])


def _repetition_key(item: maf.EvalItem, asked: Sequence[maf.Message]) -> object:
    """A key that is equal for repetitions of one query. MAF does not mark repetitions."""
    if len(asked) != 1 or asked[0].role != "user" or any(part.type != "text" for part in asked[0].contents):
        return None
    return asked[0].text, str(item.expected_output), str(item.context), str(item.expected_tool_calls)


def _read(messages: Sequence[maf.Message]) -> tuple[Message, ...]:
    return read_messages([_as_chat(said) or said for said in messages]) if messages else ()


def _length(asked: Sequence[maf.Message]) -> int:
    """How many of our messages these make. Plain text makes one each, and need not be read twice."""
    plain = all(said.role != "tool" and [part.type for part in said.contents] == ["text"] for said in asked)
    return len(asked if plain else _read(asked))


def _as_chat(said: maf.Message) -> dict[str, Any] | None:
    """A plain message as Chat Completions has it, which reads many times faster than MAF's `to_dict`."""
    if said.role == "tool":
        only = said.contents[0] if len(said.contents) == 1 else None
        if only is None or only.type != "function_result" or only.exception is not None or only.status:
            return None
        if type(only.result) is not str or any(part.type != "text" for part in only.items or ()):
            return None
        return {"role": "tool", "tool_call_id": only.call_id, "content": only.result}
    text, calls = "", []
    for content in said.contents:
        if content.type == "function_call" and said.role == "assistant":
            calls.append({"id": content.call_id, "name": content.name, "arguments": content.arguments})
        elif content.type == "text" and not text:
            text = content.text or ""
        else:
            return None
    return {"role": said.role, "content": text, "name": said.author_name, "tool_calls": calls}


def _tool(tool: ToolDefinition) -> maf.FunctionTool:
    schema = thaw(tool.parameters or {"type": "object", "properties": {}})
    return maf.FunctionTool(name=tool.name, description=tool.description, input_model=schema)


def _expected(call: ExpectedCall) -> maf.ExpectedToolCall:
    return maf.ExpectedToolCall(call.name, thaw(call.arguments))

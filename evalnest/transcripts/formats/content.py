"""The `content` of a message: text, or typed blocks, which gateways and frameworks mix freely."""

from typing import Any

from evalnest.model import ToolOutcome
from evalnest.transcripts.builder import Builder
from evalnest.transcripts.plain import Fields, as_data, as_text, fields_of, first, several

_TEXT = ("text", "input_text", "output_text")
_REASONING = ("thinking", "reasoning")
_CALLS = ("tool_use", "tool_call", "tool-call")
_RESULTS = ("tool_result", "tool-result")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "audio", "search_result")
_STATUS = {"failed": ToolOutcome.ERROR, "error": ToolOutcome.ERROR, "running": ToolOutcome.UNKNOWN}


def read_content(builder: Builder, content: Any) -> None:
    """Add `content` to the open message."""
    for given in several(content):
        block = fields_of(given)
        kind = str(block.get("type", ""))
        if kind in _TEXT or (not kind and isinstance(block.get("text"), str)):
            builder.text(block.get("text"))
        elif not kind and (not block or given is content):
            builder.text(given)  # Text, or a structured answer stored as it is.
        elif kind == "refusal":
            builder.text(block.get("refusal"))
        elif kind in _REASONING:
            builder.reasoning(reasoning_text(block))
        elif kind.endswith(_CALLS):
            call = {**block, **fields_of(block.get("tool_call"))}
            call |= fields_of(call.get("function"))
            builder.call(
                first(call, "name", "toolName"),
                first(call, "input", "arguments", "args"),
                first(call, "id", "tool_call_id", "toolCallId"),
            )
        elif kind.endswith(_RESULTS):
            read_result_block(builder, block)
        else:
            builder.extra(given)


def read_result_block(builder: Builder, block: Fields, id: Any = None) -> None:
    content = first(block, "content", "tool_result", "output", "result")
    # A server-side tool reports failure by the type of its content.
    failed = block.get("is_error") or str(fields_of(content).get("type")).endswith("_error")
    text, extras = result_content("" if content is None else content)
    builder.result(
        first(block, "tool_use_id", "tool_call_id", "toolCallId") or id,
        text,
        outcome=ToolOutcome.ERROR if failed else _STATUS.get(str(block.get("status"))),
        extras=extras,
    )


def read_tool_message(
    builder: Builder, id: Any, content: Any, name: str | None, outcome: ToolOutcome | None = None
) -> None:
    builder.end()
    blocks = [fields_of(block) for block in several(content)]
    if blocks and all(block.get("type") in _RESULTS for block in blocks):
        for block in blocks:
            read_result_block(builder, block, id)
    else:
        text, extras = result_content(content)
        builder.result(id, text, name, outcome, extras)


def result_content(content: Any) -> tuple[str | None, tuple[Any, ...]]:
    """The text of a result and its other parts. A tool's own data, whatever its shape, becomes JSON text."""
    if content is None or isinstance(content, str):
        return content, ()
    blocks = [fields_of(block) for block in several(content)]
    texts = [block["text"] for block in blocks if block.get("type") in _TEXT and "text" in block]
    media = [as_data(block) for block in blocks if block.get("type") in _MEDIA]
    if blocks and (texts or len(media) == len(blocks)):
        others = [as_data(block) for block in several(content) if fields_of(block).get("type") not in _TEXT]
        return "\n".join(map(as_text, texts)), tuple(others)
    return as_text(content), ()


def reasoning_text(block: Fields) -> str:
    parts = several(
        first(block, "thinking", "reasoning", "text") or block.get("content") or block.get("summary")
    )
    return "\n\n".join(as_text(fields_of(part).get("text", part)) for part in parts)

"""The `content` of a message: text, or typed blocks, which gateways and frameworks mix freely."""

from typing import Any

from evalnest.model import ToolOutcome
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import Fields, as_data, as_text, decoded, fields_of, first, several
from evalnest.transcripts.failures import looks_like_error

_TEXT = ("text", "input_text", "output_text")
_REASONING = ("thinking", "reasoning")
_CALLS = ("tool_use", "tool_call", "tool-call")
_RESULTS = ("tool_result", "tool-result")
# Gemini and Bedrock name a block by its one key. Traces of agents on those models hold them.
_KEYED_CALLS = ("function_call", "functionCall", "toolUse")
_KEYED_RESULTS = ("function_response", "functionResponse", "toolResult")
_CODE_TOOL = "code_execution"
_IDS = ("tool_use_id", "tool_call_id", "toolCallId", "toolUseId", "id")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "audio", "search_result")
_ERROR_FLAGS = ("is_error", "isError", "tool_call_error")
# The Vercel AI SDK wraps each result in an object that says what kind it is.
_WRAPPED = {
    **dict.fromkeys(("text", "json", "content")),
    **dict.fromkeys(("error-text", "error-json"), ToolOutcome.ERROR),
    "execution-denied": ToolOutcome.NOT_RUN,
}
_STATUS = {"failed": ToolOutcome.ERROR, "error": ToolOutcome.ERROR, "running": ToolOutcome.UNKNOWN}


def read_content(builder: TranscriptBuilder, content: Any) -> None:
    """Add `content` to the open message."""
    for given in several(content):
        block = fields_of(given)
        kind = str(block.get("type", ""))
        if kind in _TEXT or (not kind and isinstance(block.get("text"), str)):
            (builder.reasoning if block.get("thought") else builder.text)(block.get("text"))
        elif not kind and (call := fields_of(first(block, *_KEYED_CALLS))):
            _read_call(builder, call)
        elif not kind and (result := fields_of(first(block, *_KEYED_RESULTS))):
            read_result_block(builder, {**result, "response": bare_error(result.get("response"))})
        elif not kind and (code := fields_of(first(block, "executable_code", "executableCode"))):
            builder.call(_CODE_TOOL, {"code": code.get("code")}, None, hosted=True)
        elif not kind and (ran := fields_of(first(block, "code_execution_result", "codeExecutionResult"))):
            failed = ran.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
            read_result_block(builder, {"name": _CODE_TOOL, "output": ran.get("output"), "is_error": failed})
        elif not kind and (not block or given is content):
            builder.text(given)  # Text, or a structured answer stored as it is.
        elif kind == "refusal":
            builder.text(block.get("refusal"))
        elif kind in _REASONING:
            builder.reasoning(reasoning_text(block))
        elif ("toolCallId" in block and "state" in block) or kind == "tool-invocation":
            read_invocation(builder, fields_of(block.get("toolInvocation")) or block)
        elif kind.endswith(_CALLS):
            _read_call(builder, {**block, **fields_of(block.get("tool_call"))})
        elif kind.endswith(_RESULTS):
            read_result_block(builder, block)
        else:
            builder.extra(given)


def bare_error(response: Any) -> Any:
    """ADK puts a result that is no object under `result`, which would hide the shape of an error."""
    wrapper = fields_of(decoded(response))
    if wrapper.keys() == {"result"} and looks_like_error(text := as_text(wrapper["result"])):
        return text
    return response


def _read_call(builder: TranscriptBuilder, block: Fields) -> None:
    call = {**block, **fields_of(block.get("function"))}
    name, arguments = first(call, "name", "toolName"), first(call, "input", "arguments", "args")
    hosted = str(call.get("type")).startswith(("server_", "mcp_"))
    builder.call(name, arguments, first(call, *_IDS), hosted=hosted or "tool_type" in call)
    if "tool_type" in call:  # Inspect keeps a hosted call and its result in one block.
        read_result_block(builder, call)


def read_invocation(builder: TranscriptBuilder, part: Fields) -> None:
    """A call with its result, as the chat messages of the Vercel AI SDK keep them."""
    name = part.get("toolName") or str(part.get("type")).removeprefix("tool-")
    builder.call(name, first(part, "input", "args", "rawInput"), id := part.get("toolCallId"))
    if (state := part.get("state")) in ("result", "output-available", "output-error", "output-denied"):
        outcome = {"output-error": ToolOutcome.ERROR, "output-denied": ToolOutcome.NOT_RUN}.get(state)
        text, extras = result_content(first(part, "errorText", "output", "result"))
        builder.result(id, text or "", name, outcome, extras)


def flagged_outcome(result: Fields) -> ToolOutcome | None:
    if error := result.get("error"):
        # Inspect reports a call that a person turned down as an error of this type.
        return ToolOutcome.NOT_RUN if fields_of(error).get("type") == "approval" else ToolOutcome.ERROR
    if any(result.get(flag) is True for flag in _ERROR_FLAGS):
        return ToolOutcome.ERROR
    return _STATUS.get(str(result.get("status")))


def or_error(content: Any, result: Fields) -> Any:
    """A result's content or, where it has none, the text of its `error` field."""
    error = result.get("error")
    if content or not error or error is True:
        return content
    return as_text(fields_of(error).get("message") or error)


def read_result_block(builder: TranscriptBuilder, block: Fields, id: Any = None) -> None:
    content = or_error(first(block, "content", "tool_result", "output", "result", "response"), block)
    outcome, kind = flagged_outcome(block), str(fields_of(content).get("type"))
    if block.get("type") == "tool-result" and "output" in block and kind in _WRAPPED:
        outcome, content = _WRAPPED[kind], first(fields_of(content), "value", "reason")
    elif block.get("type") not in _RESULTS and kind.endswith("_error"):
        outcome = ToolOutcome.ERROR  # A server-side tool reports failure by the type of its content.
    text, extras = result_content("" if content is None else content)
    builder.result(first(block, *_IDS) or id, text, block.get("name"), outcome, extras)


def read_tool_message(
    builder: TranscriptBuilder, id: Any, content: Any, name: str | None, outcome: ToolOutcome | None = None
) -> None:
    builder.end()
    blocks = [fields_of(block) for block in several(content)]
    if blocks and all(block.get("type") in _RESULTS for block in blocks):
        for block in blocks:
            read_result_block(
                builder, {**block, "is_error": True} if outcome is ToolOutcome.ERROR else block, id
            )
    else:
        text, extras = result_content(content)
        builder.result(id, text, name, outcome, extras)


def result_content(content: Any) -> tuple[str | None, tuple[Any, ...]]:
    """The text of a result and its other parts. A tool's own data, whatever its shape, becomes JSON text."""
    if content is None or isinstance(content, str):
        return content, ()
    texts, others = [], []
    for given in several(content):
        block = fields_of(given)
        if "text" in block and (block.get("type") in _TEXT or (len(block) == 1 and given is not content)):
            texts.append(as_text(block["text"]))
        else:
            others.append(given)
    if texts or (others and all(fields_of(block).get("type") in _MEDIA for block in others)):
        return "\n".join(texts), tuple(map(as_data, others))
    return as_text(content), ()


def reasoning_text(block: Fields) -> str:
    parts = several(
        first(block, "thinking", "reasoning", "text") or block.get("content") or block.get("summary")
    )
    return "\n\n".join(as_text(fields_of(part).get("text", part)) for part in parts)

"""OpenAI Responses items, which the Agents SDK also keeps. One model response is a run of several items."""

from typing import Any

from evalnest.model import ToolOutcome
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import Fields, as_data, fields_of, first, several
from evalnest.transcripts.formats import chat
from evalnest.transcripts.formats.content import or_error, reasoning_text, result_content

_GAPS = ("item_reference", "compaction")
_OTHERS = ("program", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "additional_tools")
_ENVELOPE = ("type", "id", "call_id", "status", "caller", "created_by", "container_id", "execution", "error")
_OUTPUTS = ("output", "outputs", "results", "result")
_RESULTS = ("_output", "_call_result")  # The latter is the JavaScript Agents SDK's, like `callId`.
_FAILED = ("failed", "incomplete")


def claims(item: Fields) -> bool:
    kind = item.get("type")
    if not isinstance(kind, str) or kind == "message":
        return chat.claims(item) and not item.get("tool_calls")
    # A dataset's row may have a `type` such as "reasoning" or "tool_call" too, but not these fields.
    if kind == "reasoning":
        return any(name in item for name in ("summary", "encrypted_content", "content"))
    if kind.endswith(("_call", *_RESULTS)):
        return any(name in item for name in ("call_id", "status", "arguments", "action", "output"))
    return kind in _GAPS or kind in _OTHERS


def read(builder: TranscriptBuilder, item: Fields) -> None:
    kind = item.get("type") or "message"
    if kind == "message" and "role" in item:
        chat.read(builder, item)
        return
    if kind in _GAPS and not str(item.get("id")).startswith("rs_"):
        builder.history_missing()
    draft = builder.draft
    if draft is None or draft.role != "assistant" or (kind == "reasoning" and draft.texts):
        builder.begin("assistant", keep_empty=False)
    if kind == "reasoning":
        builder.reasoning(reasoning_text(item))
    else:
        read_tool_item(builder, item)


def read_tool_item(builder: TranscriptBuilder, item: Fields) -> None:
    """A call, a result, or a hosted call that holds both. Anything else is kept as it is."""
    kind = str(item.get("type"))
    if kind.endswith(_RESULTS):
        output = first(item, *_OUTPUTS, "tools")
        # Only the oldest kind of shell output names its call by `id`.
        id = first(item, "call_id", "callId") or (
            item.get("id") if kind == "local_shell_call_output" else None
        )
        text, extras = result_content(or_error("" if output is None else output, item))
        failed = item.get("status") == "failed" or item.get("error")
        builder.result(id, text, item.get("name"), ToolOutcome.ERROR if failed else None, extras)
    elif kind.endswith("_call") or kind == "program":
        name, id = item.get("name") or kind.removesuffix("_call"), first(item, "call_id", "callId")
        if id or kind in ("function_call", "custom_tool_call", "tool_search_call"):
            builder.call(name, _arguments(item), id, hosted="name" not in item)
        else:
            builder.call(name, _arguments(item), item.get("id"), hosted=True)
            _read_hosted_result(builder, item, name)
    else:
        builder.extra(item)


def _arguments(item: Fields) -> Any:
    if "name" in item or "arguments" in item:
        return first(item, "arguments", "input")
    own = fields_of(first(item, "action", "operation")) or item
    unwanted = (*_ENVELOPE, *_OUTPUTS) if own is item else ()
    return as_data({key: value for key, value in own.items() if value is not None and key not in unwanted})


def _read_hosted_result(builder: TranscriptBuilder, item: Fields, name: str) -> None:
    output, status = item.get("error") or first(item, *_OUTPUTS), item.get("status")
    outcome = None
    if item.get("error") or status in _FAILED:
        outcome = ToolOutcome.ERROR
    elif status == "completed":
        outcome = ToolOutcome.OK
    if name == "image_generation" and outcome is not ToolOutcome.ERROR:
        output = [{"type": "image", "data": image} for image in several(output)] or None
    text, extras = result_content(output)
    builder.result(item.get("id"), text, name, outcome, extras)

"""One transcript, in whatever form it comes, as messages or as an item."""

from typing import Any

from evalnest.model import Ending, InputError, Item, Message, Outage, Reply, Telemetry, ToolDefinition, Usage
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import describe_shape
from evalnest.transcripts.formats.content import read_content
from evalnest.transcripts.messages import TRACE_FORMATS, check_format, read_into
from evalnest.transcripts.records import StoredConversation, find_conversation, with_stated_answer
from evalnest.transcripts.tools import read_tools
from evalnest.transcripts.traces import holds_spans, is_platform_record, trace_fields
from evalnest.transcripts.usage import read_usage


def is_transcript(raw: Any) -> bool:
    """Whether `read_item` knows this shape. Only the ends of a message list are looked at."""
    if isinstance(raw, list | tuple) and not raw:
        return False
    return find_conversation(raw) is not None or holds_spans(raw)


def read_messages(raw: Any, *, format: str | None = None) -> tuple[Message, ...]:
    """The messages of a transcript, with each call paired with its result.

    Raises `InputError` when the shape is not recognised, and `UsageError` for an unknown `format`.
    """
    found = _find(raw, format)
    return tuple(trace_fields(raw)["messages"]) if found is None else _build(found, format).finish()


def read_item(raw: Any, *, format: str | None = None, **fields: Any) -> Item:
    """A transcript or one trace as an item. `fields` are those of `Item`, and win over what is read.

    Raises `InputError` when the shape is not recognised, and `UsageError` for an unknown `format`.
    """
    found = _find(raw, format)
    if found is None:
        read = trace_fields(raw)
    else:
        if found.unread and fields.get("response") is not None:
            found.unread = ()
        read = _item_fields(found, format)
    for name in read:
        if fields.get(name) is None:
            fields[name] = read[name]
    return Item(**fields)


def read_reply(raw: Any) -> Reply:
    """What an agent returned: a transcript, one trace or an item.

    Raises `Outage` if it records one, and otherwise as `read_item` does.
    """
    raw = with_stated_answer(raw)
    if not isinstance(raw, Item) and (found := _find(raw, None)) is not None and not found.outage:
        return Reply(**_item_fields(found, None))
    item = raw if isinstance(raw, Item) else read_item(raw)
    if item.unreadable is not None:
        raise (Outage if item.ended is Ending.OUTAGE else InputError)(item.unreadable)
    # An answer that was not recorded must not read as an agent that said nothing.
    lost = item.response is None and item.error is None and not item.response_messages
    return Reply(
        (*item.query_messages, *([Message("assistant", None)] if lost else item.response_messages)),
        tools=item.tools,
        context=item.context,
        telemetry=item.telemetry,
        workflow=item.workflow,
        calls_recorded=item.tool_calls is not None,
        error=item.error,
        output=item.output,
        hidden_calls=item.hidden_calls,
    )


def _item_fields(found: StoredConversation, format: str | None) -> dict[str, Any]:
    builder = _build(found, format)
    messages = builder.finish()
    if found.error is None:
        if not messages:
            raise InputError("the transcript has no messages")
        if messages[-1].role != "assistant" and all(said.role != "assistant" for said in messages):
            _note_missing_reply(builder, None)  # A prompt that was never run, or whose reply was not kept.
            messages = builder.finish()
    read: dict[str, Any] = {"messages": messages}
    if found.tools is not None:
        tools = {tool.name: tool for tool in read_tools(found.tools)}
        hosted = [ToolDefinition(name) for name in dict.fromkeys(builder.hosted) if name not in tools]
        read["tools"] = (*tools.values(), *hosted)
    if found.outage is not None:
        read |= {"unreadable": found.outage, "ended": Ending.OUTAGE}
    elif found.error is not None:
        read["error"] = found.error
    # A result that answers no call shows that calls were left out, unless it may be a mere repeat.
    if not builder.calls_recorded or (builder.orphans and (found.continued or not _has_calls(builder))):
        read["calls_recorded"] = False
    if found.usage or found.model or builder.usage:
        read["telemetry"] = _telemetry(found, builder)
    return read


def _has_calls(builder: TranscriptBuilder) -> bool:
    return any(said.calls for said in builder.finish())


def _find(raw: Any, format: str | None) -> StoredConversation | None:
    """The conversation, or None for a trace."""
    if format is not None:
        check_format(format)
    if format not in TRACE_FORMATS and (found := find_conversation(raw)) is not None:
        return None if type(raw) is dict and "messages" not in raw and is_platform_record(raw) else found
    if (format is None or format in TRACE_FORMATS) and holds_spans(raw):
        return None
    wanted = f"in the {format} format" if format else "in a known format"
    raise InputError(f"no transcript {wanted}; found {describe_shape(raw)}. Pass the list of messages itself")


def _build(found: StoredConversation, format: str | None) -> TranscriptBuilder:
    builder = TranscriptBuilder()
    read_into(builder, found.messages, format)
    if found.reply:
        builder = _with_reply(builder, found, format)
    elif found.unread:
        _note_missing_reply(builder, found.unread[0])
    if found.finish_reason:
        builder.stopped(found.finish_reason)
    if found.system:
        prompt = TranscriptBuilder()
        prompt.begin("system")
        read_content(prompt, found.system)
        if prompt.finish() != builder.finish()[:1]:
            builder.entries[:0] = prompt.entries
    return builder


def _note_missing_reply(builder: TranscriptBuilder, response: Any) -> None:
    """A record whose response is null or unknown must not read as an agent that said nothing."""
    messages = builder.finish()
    if messages and messages[-1].role == "assistant":
        return
    if response:
        raise InputError(
            f"the response is not in a known format; found {describe_shape(response)}. "
            "Name the answer's place with --field response=PATH"
        )
    builder.add(Message("assistant", None))
    builder.calls_recorded = False


def _with_reply(asked: TranscriptBuilder, found: StoredConversation, format: str | None) -> TranscriptBuilder:
    """Add the reply, unless one side already holds the other, as a graph's final state holds its input."""
    alone = TranscriptBuilder()
    read_into(alone, found.reply, format)
    before, after = _spoken(asked), _spoken(alone)
    if before and len(after) > len(before) and after[: len(before)] == before:
        return alone
    if not after or after != before[-len(after) :]:
        read_into(asked, found.reply, format)
        if found.text_only and not _has_calls(asked):
            asked.calls_recorded = False
    return asked


def _spoken(builder: TranscriptBuilder) -> list[object]:
    return [
        (said.role, said.text, [(call.id, call.name) for call in said.calls]) for said in builder.finish()
    ]


def _telemetry(found: StoredConversation, builder: TranscriptBuilder) -> Telemetry | None:
    usage = read_usage(found.usage) if found.usage else builder.usage
    if usage is not None and usage == Usage():
        usage = None
    model = found.model if isinstance(found.model, str) else builder.model
    return Telemetry(usage=usage, model=model) if usage or model else None

"""Sessions of Google's Agent Development Kit. A session is one item."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present, snake_or_camel
from evalnest.model import InputError, Item, Telemetry, Usage
from evalnest.transcripts import read_item
from evalnest.transcripts.coerce import Fields, fields_of, several
from evalnest.transcripts.usage import count

MARKERS = ("events",)

_OWN_CALLS = ("adk_request_confirmation", "adk_request_credential")


def claims(session: Fields, _: DocumentSource) -> bool:
    if session["events"] == []:
        return snake_or_camel(session, "app_name") is not None
    return any(
        "author" in event and snake_or_camel(event, "invocation_id") is not None
        for event in members(several(session["events"])[:1])
    )


def entries(session: Fields, _: DocumentSource) -> Iterator[ForeignRecord]:
    yield ForeignRecord(session, _item)


def _item(session: Fields) -> Item:
    if not session["events"]:
        raise InputError("the ADK session holds no events; leave it out")
    # A streamed reply's pieces are followed by the whole of it.
    events = [event for event in members(session["events"]) if not event.get("partial")]
    messages = [message for event in events if (message := _message(event))]
    usages = [_usage(counts) for event in events if (counts := snake_or_camel(event, "usage_metadata"))]
    models = {str(model) for event in events if (model := snake_or_camel(event, "model_version"))}
    return read_item(
        _without_interim_results(messages),
        id=session.get("id"),
        state=session.get("state"),
        telemetry=Telemetry(usage=reduce(add, usages), model=models.pop() if len(models) == 1 else None)
        if usages
        else None,
        unreadable=_unfinished(members(session["events"])[-1]),
        metadata=present(
            app_name=snake_or_camel(session, "app_name"), user_id=snake_or_camel(session, "user_id")
        ),
    )


def _unfinished(last: Fields) -> str | None:
    if fault := snake_or_camel(last, "error_message") or snake_or_camel(last, "error_code"):
        return f"the session ends on an error of its model: {fault}"
    if last.get("partial") or (last.get("author") == "user" and last.get("content")):
        return "the session ends before the agent's reply does"
    return None


def _without_interim_results(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A long-running call is answered several times. Only the last answer says how it went."""
    answered, kept = set[str](), []
    for message in reversed(messages):
        parts: list[Fields] = []
        for part in reversed(message["parts"]):
            answered.discard(str(fields_of(snake_or_camel(part, "function_call")).get("id")))
            if id := fields_of(snake_or_camel(part, "function_response")).get("id"):
                if str(id) in answered:
                    continue
                answered.add(str(id))
            parts.append(part)
        if parts:
            kept.append(message | {"parts": parts[::-1]})
    return kept[::-1]


def _message(event: Fields) -> dict[str, Any] | None:
    waiting = fields_of(snake_or_camel(event.get("actions"), "requested_tool_confirmations"))
    parts = [
        part for part in members(fields_of(event.get("content")).get("parts")) if _is_said(part, waiting)
    ]
    if not parts:
        return None
    if event.get("author") == "user":
        return {"role": "user", "parts": parts}
    return {"role": "assistant", "name": event.get("author"), "parts": parts}


def _is_said(part: Fields, waiting: Fields) -> bool:
    """ADK asks for confirmation with a call of its own, and meanwhile gives the real call an error."""
    response = fields_of(snake_or_camel(part, "function_response"))
    name = (response or fields_of(snake_or_camel(part, "function_call"))).get("name")
    return name not in _OWN_CALLS and str(response.get("id")) not in waiting


def _usage(counts: Any) -> Usage:
    written = [count(snake_or_camel(counts, f"{kind}_token_count")) for kind in ("candidates", "thoughts")]
    read = count(snake_or_camel(counts, "prompt_token_count"))
    # Gemini leaves out a count of zero, but a record with none of the three has not counted.
    return Usage(read, None if {read, *written} == {None} else sum(filter(None, written)))

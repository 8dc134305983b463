"""Finds the conversation in what holds it: a record, a logged exchange or an SDK's result."""

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import define

from evalnest.transcripts.messages import is_message
from evalnest.transcripts.plain import Fields, as_text, decoded, fields_of, first

_HOLDERS = ("messages", "conversation", "transcript", "trajectory", "all_messages")
_REQUESTS = ("request", "request_body", "body", "inputs", "input")
_RESPONSES = ("response", "response_body", "outputs", "output")


@define
class Found:
    """A conversation as it was stored, and what was stored beside it."""

    messages: Sequence[Any]
    reply: Sequence[Any] = ()
    """Messages that were stored apart from the others, and follow them."""
    system: Any = None
    tools: Any = None
    usage: Any = None
    model: Any = None
    error: str | None = None
    continued: bool = False
    """Whether the provider held earlier history that the record lacks."""


def find_conversation(raw: Any) -> Found | None:
    if hasattr(raw, "to_input_list"):  # OpenAI Agents SDK
        return Found(raw.to_input_list(), usage=getattr(getattr(raw, "context_wrapper", None), "usage", None))
    if callable(getattr(raw, "all_messages", None)):  # Pydantic AI
        return Found(raw.all_messages())
    if isinstance(raw, tuple) and hasattr(raw, "values"):  # LangGraph's state snapshot
        raw = raw.values
    if isinstance(raw, Iterator):
        raw = list(raw)
    if isinstance(raw, list | tuple):
        return Found(raw) if not raw or is_message(raw[0]) else None
    record = fields_of(raw)
    return _exchange(record) or _response(raw) or _request(record)


def _exchange(record: Fields) -> Found | None:
    asked = _request(record)
    if asked is None:
        asked = _request(_body(first(record, *_REQUESTS)))
    answer = first(record, *_RESPONSES)
    # A response may also share its record with the request.
    answered = _response(record) if "choices" in record or "output" in record else None
    if answered is None and answer is not None:
        answered = _response(_body(answer) or answer) or _request(_body(answer)) or _failure(_body(answer))
    if asked is None and answered is not None:
        query = first(_body(first(record, *_REQUESTS)), "input") or first(record, "input", "request")
        asked = _beside(
            _body(first(record, *_REQUESTS)), [{"role": "user", "content": query}] if query else []
        )
    if asked is None:
        return None
    if answered is None and isinstance(answer, str):
        answered = Found([{"role": "assistant", "content": answer}])
    answered = answered or _failure(record) or Found(())
    return Found(
        asked.messages,
        answered.messages,
        asked.system or answered.system,
        asked.tools if asked.tools is not None else answered.tools,
        answered.usage or asked.usage or record.get("usage"),
        answered.model or asked.model,
        answered.error,
        asked.continued or answered.continued,
    )


def _request(record: Fields) -> Found | None:
    for name in (*_HOLDERS, "input", "contents"):
        held = record.get(name)
        if isinstance(held, list | tuple) and (is_message(held[0]) if held else name == "messages"):
            return None if name == "contents" and "role" in record else _beside(record, held)
    for name in (*_HOLDERS, "values", "value"):
        if isinstance(inner := record.get(name), dict) and "messages" in inner:
            return _request({**record, **inner, name: inner["messages"]})
    return None


def _response(raw: Any) -> Found | None:
    if isinstance(raw, list | tuple):
        return Found(raw) if raw and is_message(raw[0]) else None
    response = fields_of(raw)
    choices, output = response.get("choices"), response.get("output")
    if isinstance(choices, list) and choices and is_message(fields_of(choices[0]).get("message")):
        # Further choices are alternatives, not further turns.
        found = _beside(response, [fields_of(choices[0])["message"]])
    elif isinstance(output, list) and (response.get("object") == "response" or _response(output)):
        found = _beside(response, output)
    elif "choices" in response and not choices and ("error" in response or "object" in response):
        found = _beside(response, ())
        found.error = "the response has no choices"
    elif is_message(raw):
        # Agent Framework's, LangChain's and Pydantic AI's messages count their own usage.
        found = _beside(response if "content" in response else {}, [raw])
    else:
        return None
    found.error = _error(response) or found.error
    return found


def _failure(response: Fields) -> Found | None:
    error = _error(response)
    return Found((), error=error) if error else None


def _error(response: Fields) -> str | None:
    error = response.get("error")
    return as_text(fields_of(error).get("message") or error) if error else None


def _beside(record: Fields, messages: Sequence[Any]) -> Found:
    return Found(
        messages,
        system=first(record, "system", "instructions", "system_prompt"),
        tools=first(record, "tools", "functions", "tool_definitions"),
        usage=first(record, "usage", "usage_details"),
        model=first(record, "model", "model_id"),
        continued=bool(first(record, "previous_response_id", "conversation")),
    )


def _body(logged: Any) -> Fields:
    """A logged request or response, without the HTTP envelope that it may be in."""
    fields = fields_of(decoded(logged))
    return fields_of(decoded(fields.get("body"))) or fields

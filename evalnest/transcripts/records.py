"""Finds the conversation inside a record, a logged exchange or an SDK's result."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from evalnest.llm.finish import finish_problem
from evalnest.transcripts.coerce import Fields, as_text, decoded, fields_of, first
from evalnest.transcripts.failures import BROKEN_OFF, model_outage
from evalnest.transcripts.messages import are_messages, finish_reason, is_message

_HOLDERS = ("messages", "conversation", "conversations", "transcript", "trajectory", "all_messages")
_REQUESTS = ("request", "request_body", "body", "inputs", "input")
_RESPONSES = ("response", "response_body", "outputs", "output")
_TEXTS = ("output", "output_text", "answer", "text", "content")
_STATED = ("final_answer", "final_response", "answer", "reply", "generation")
_SYSTEM = ("system", "instructions", "system_prompt")
_TOOLS = ("tools", "functions", "tool_definitions")
_USAGE = ("usage", "usage_details")
_MODEL = ("model", "model_id")
_STORED = ("previous_response_id", "conversation")
_SETTINGS = frozenset({*_SYSTEM, *_TOOLS, *_USAGE, *_MODEL, *_STORED})
_ANSWERS = frozenset({*_RESPONSES, "choices", "error"})


class StoredConversation(Struct):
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
    text_only: bool = False
    """Whether the reply is bare text, which does not show whether calls led up to it."""
    unread: Sequence[Any] = ()
    """The content of a response field that gave no message, if there is such a field."""
    finish_reason: Any = None
    outage: str | None = None
    """Why `error` is the fault of the model's server, if it is."""


def find_conversation(raw: Any) -> StoredConversation | None:
    if type(raw) is dict and _ANSWERS.isdisjoint(raw):
        held: Any = raw.get("messages")
        if are_messages(held):
            # Fast path for the commonest record.
            return StoredConversation(held) if _SETTINGS.isdisjoint(raw) else _with_settings(raw, held)
    if hasattr(raw, "to_input_list"):  # OpenAI Agents SDK
        return StoredConversation(
            raw.to_input_list(), usage=getattr(getattr(raw, "context_wrapper", None), "usage", None)
        )
    if callable(getattr(raw, "all_messages", None)):  # Pydantic AI
        return StoredConversation(raw.all_messages())
    if isinstance(raw, tuple) and hasattr(raw, "values"):  # LangGraph's state snapshot
        raw = raw.values
    if type(raw) is not list and isinstance(raw, Iterator):
        raw = list(raw)
    if isinstance(raw, list | tuple):
        return StoredConversation(raw) if not raw or are_messages(raw) else None
    record = fields_of(raw)
    return _exchange(record) or _response(raw) or _request(record)


def with_stated_answer(returned: Any) -> Any:
    """A live agent's state may hold its answer beside its messages. In a file, that may be a reference."""
    if type(returned) is dict and "messages" in returned and _ANSWERS.isdisjoint(returned):
        answer = first(returned, *_STATED)
        if answer and isinstance(answer, str):
            return {**returned, "response": [{"role": "assistant", "content": answer}]}
    return returned


def _exchange(record: Fields) -> StoredConversation | None:
    """A request and its response, each in a field of its own or side by side in the record."""
    request = _body(first(record, *_REQUESTS))
    asked, answered = _request(record) or _request(request), _answer(record)
    if asked is None and answered is not None:
        query = first(request, "input") or first(record, "input", "request")
        asked = _with_settings(request or record, [{"role": "user", "content": query}] if query else [])
    if asked is None:
        return None
    answer = first(record, *_RESPONSES)
    text = answer if isinstance(answer, str) else first(fields_of(answer), *_TEXTS)
    if answered is None and isinstance(text, str):
        answered = StoredConversation([{"role": "assistant", "content": text}], text_only=True)
    answered = answered or _failure(record)
    if answered is None:
        asked.unread = [answer] if any(name in record for name in _RESPONSES) else []
        return asked
    if record.get("object") == "response":  # The record is itself the provider's response.
        answer, answered.error = record, answered.error or _error(record)
    return StoredConversation(
        asked.messages,
        answered.messages,
        asked.system or answered.system,
        asked.tools if asked.tools is not None else answered.tools,
        answered.usage or asked.usage or record.get("usage"),
        answered.model or asked.model,
        answered.error,
        asked.continued or answered.continued,
        answered.text_only,
        finish_reason=answered.finish_reason,
        outage=answered.outage or (_outage(answer) if answered.error else None),
    )


def _answer(record: Fields) -> StoredConversation | None:
    if ("choices" in record or "output" in record) and (found := _response(record)):
        return found
    answer = first(record, *_RESPONSES)
    body = _body(answer)
    if isinstance(answer, str) and not ("choices" in body or "usage" in body):
        return None  # An answer that happens to be JSON, not a provider's response stored as text.
    return _response(body or answer) or _request(body) or _failure(body)


def _request(record: Fields) -> StoredConversation | None:
    for name in (*_HOLDERS, "input", "contents"):
        held: Any = record.get(name)
        if are_messages(held) or (name == "messages" and held == []):
            return None if name == "contents" and "role" in record else _with_settings(record, held)
    for name in (*_HOLDERS, "values", "value"):
        if isinstance(inner := record.get(name), dict) and "messages" in inner:
            return _request({**record, **inner, name: inner["messages"]})
    return None


def _response(raw: Any) -> StoredConversation | None:
    if isinstance(raw, list | tuple):
        return StoredConversation(raw) if are_messages(raw) else None
    response = fields_of(raw)
    choices, output = response.get("choices"), response.get("output")
    if isinstance(choices, list) and choices and is_message(fields_of(choices[0]).get("message")):
        # Further choices are alternatives, not further turns.
        found = _with_settings(response, [fields_of(choices[0])["message"]])
        found.finish_reason = finish_reason(fields_of(choices[0]))
        if finish_problem(found.finish_reason) == "broken_off":
            found.outage = found.error = BROKEN_OFF
    elif isinstance(output, list) and (response.get("object") == "response" or _response(output)):
        found = _with_settings(response, output)
        found.finish_reason = finish_reason(response)
    elif "choices" in response and not choices and ("error" in response or "object" in response):
        found = _with_settings(response, ())
        found.error = "the response has no choices"
    elif is_message(raw):
        # Agent Framework's, LangChain's and Pydantic AI's messages count their own usage.
        found = _with_settings(response if "content" in response else {}, [raw])
    else:
        return None
    found.error = _error(response) or found.error
    return found


def _failure(response: Fields) -> StoredConversation | None:
    error = _error(response)
    return StoredConversation((), error=error) if error else None


def _outage(response: Any) -> str | None:
    """Only a provider's error object counts. An error beside the response may be the agent's own."""
    if not (error := fields_of(_body(response).get("error"))):
        return None
    return model_outage(as_text([{"status": first(fields_of(response), "status_code", "status")}, error]))


def _error(response: Fields) -> str | None:
    error = response.get("error")
    return as_text(fields_of(error).get("message") or error) if error else None


def _with_settings(record: Fields, messages: Sequence[Any]) -> StoredConversation:
    return StoredConversation(
        messages,
        system=first(record, *_SYSTEM),
        tools=first(record, *_TOOLS),
        usage=first(record, *_USAGE),
        model=first(record, *_MODEL),
        continued=bool(first(record, *_STORED)),
    )


def _body(logged: Any) -> Fields:
    """A logged request or response, without the HTTP envelope that it may be in."""
    fields = fields_of(decoded(logged))
    return fields_of(decoded(fields.get("body"))) or fields

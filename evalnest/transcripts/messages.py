"""Lists of messages. Each message is recognised by its own shape, since real lists mix formats."""

from collections.abc import Iterable
from typing import Any, Protocol

from evalnest.model import InputError, Message, UsageError
from evalnest.transcripts.builder import ROLES, TranscriptBuilder
from evalnest.transcripts.coerce import Fields, describe_shape, fields_of, first
from evalnest.transcripts.formats import (
    agent_framework,
    anthropic,
    chat,
    genai,
    langchain,
    pydantic_ai,
    responses,
    sharegpt,
)


class Format(Protocol):
    def claims(self, message: Fields) -> bool: ...
    def read(self, builder: TranscriptBuilder, message: Fields) -> None: ...


# The most distinctive shapes come first. A message with a role and content reads alike in several.
_READERS: dict[str, Format] = {
    "pydantic-ai": pydantic_ai,
    "maf": agent_framework,
    "genai": genai,
    "langchain": langchain,
    "chat": chat,
    "anthropic": anthropic,
    "responses": responses,
    "sharegpt": sharegpt,
}
_SPOKEN = frozenset({"role", "content", "message", "kwargs"})
_REASONS = ("finish_reason", "stop_reason")
TRACE_FORMATS = ("otel", "openinference")
FORMATS = (*sorted(_READERS), *TRACE_FORMATS)
"""The names that `format=` and `--format` take."""


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise UsageError(f"the format {name!r} is unknown; use one of {', '.join(FORMATS)}")


def is_message(raw: Any) -> bool:
    """Whether this is one message, or one Responses item, of any format."""
    if type(raw) is dict and "role" in raw and "content" in raw:
        return True
    return isinstance(raw, Message) or _reader(_message_fields(raw)) is not None


def are_messages(raw: Any) -> bool:
    """Whether this is a list of messages, going by its ends."""
    return isinstance(raw, (list, tuple)) and bool(raw) and (is_message(raw[0]) or is_message(raw[-1]))


def read_into(builder: TranscriptBuilder, messages: Iterable[Any], format: str | None = None) -> None:
    others = chat.read_plain(builder, messages) if format in (None, "chat") else enumerate(messages, 1)
    for number, message in others:
        try:
            _read_one(builder, message, format)
        except (InputError, UsageError) as error:
            raise InputError(f"message {number}: {error}") from None
        except RecursionError:
            raise InputError(f"message {number} is nested too deeply") from None


def _read_one(builder: TranscriptBuilder, raw: Any, format: str | None) -> None:
    if isinstance(raw, Message):
        builder.add(raw)
        return
    message = _message_fields(raw)
    reader = _reader(message) if format is None else _READERS[format]
    if format and reader and not reader.claims(message):
        reader = None
    # New kinds of Responses item keep coming. One that does not look like speech is kept as it is.
    if reader is None and format in (None, "responses") and "type" in message and _SPOKEN.isdisjoint(message):
        reader = responses
    if reader is None:
        wanted = f"in the {format} format" if format else "in a known format"
        raise InputError(f"not {wanted}; found {describe_shape(raw)}")
    reader.read(builder, message)
    if reason := finish_reason(message):
        builder.stopped(reason)


def finish_reason(response: Fields) -> Any:
    """Why the model stopped, wherever a message, a choice or a response has it."""
    holder = first(response, "response_metadata", "incomplete_details")  # LangChain's, and Responses'.
    return first(response, *_REASONS) or first(fields_of(holder), *_REASONS, "reason")


def _reader(message: Fields) -> Format | None:
    for reader in _READERS.values():
        if reader.claims(message):
            return reader
    return None


def _message_fields(raw: Any) -> Fields:
    if isinstance(raw, tuple | list) and len(raw) == 2 and isinstance(raw[0], str) and raw[0] in ROLES:
        return {"role": raw[0], "content": raw[1]}  # LangChain's shorthand
    return fields_of(raw.to_input_item() if hasattr(raw, "to_input_item") else raw)  # The Agents SDK's items

"""The model as plain JSON data and back, for journals, JSON reports and event streams."""

import json
import math
import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import msgspec

from evalnest.model.conversation import ExpectedCall, Message, Role, ToolCall
from evalnest.model.errors import UsageError
from evalnest.model.frozen import FrozenDict
from evalnest.model.item import Case, Item
from evalnest.model.item_fields import Context
from evalnest.model.score import Score
from evalnest.model.structured import json_data, plain

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


def to_data(value: Any) -> Any:
    return _converter().unstructure(value)


def from_data(data: Any, kind: type[T]) -> T:
    return _converter().structure(data, kind)


def to_json(value: Any) -> str:
    return to_utf8(value).decode()


def to_utf8(value: Any) -> bytes:
    """JSON. msgspec is several times quicker, but refuses what only Python's has: lone surrogates and NaN."""
    data = to_data(value)
    try:
        return msgspec.json.encode(data)
    except (TypeError, ValueError):
        return json.dumps(data, separators=(",", ":"), default=str).encode()


def from_json(text: str | bytes, kind: type[T]) -> T:
    return from_data(parse(text), kind)


def parse(text: str | bytes) -> Any:
    """Parse JSON with msgspec. Results and errors match `json.loads`."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return json.loads(text)


_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")  # it differs in each process, and would spoil the inputs' digest
_SCALARS = (str, int)
_MESSAGES = (tuple[Message, ...], tuple[Message, ...] | None)


class _NotFinite(float):
    """msgspec would write NaN or an infinity as null, but refuses a subclass."""


def stored_form(value: Any) -> Any:
    """Arguments and expectations in the form in which they are compared, so storing changes no verdict."""
    if type(value) is FrozenDict:  # Most are flat.
        for key, member in value.items():
            if type(key) is not str or type(member) not in _SCALARS:
                break
        else:
            return dict(value)
    with suppress(Exception):  # The objects are the user's own, and must not cost the item its record.
        value = json_data(value, _plain)
    return _plain(value)


def _plain(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """Metadata. What JSON cannot hold is kept as text, which leaves out what an object's repr hides."""
    if value is None or isinstance(value, _SCALARS):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else _NotFinite(value)
    if id(value) in inside:
        return "..."
    inside += (id(value),)
    if isinstance(value, (dict, Mapping)):
        return {
            str(key): member if type(member) in _SCALARS else _plain(member, inside)
            for key, member in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_plain(member, inside) for member in value]
    if isinstance(value, set | frozenset):
        return sorted([_plain(member, inside) for member in value], key=str)
    try:
        if getattr(value, "ndim", 0) or isinstance(value, sqlite3.Row):  # Their text leaves data out.
            return _plain(json_data(value))
        return to_data(value) if attrs.has(type(value)) else _ADDRESS.sub("", str(value))
    except Exception:  # The object is the user's own, and must not cost the item its record.
        return f"<{type(value).__name__}>"


def _read_messages(coerce: Callable[[Any, Any], Message], data: Any, _: Any) -> tuple[Message, ...] | None:
    """A message checks its own fields. What it refuses, which an older release may store, is coerced."""
    if data is None:
        return None
    messages = []
    for fields in data:
        try:
            if "calls" in fields:
                calls = tuple([ToolCall(**call) for call in fields["calls"]])
                messages.append(Message(**fields | {"calls": calls}))
            else:
                messages.append(Message(**fields))
        except (TypeError, UsageError):
            messages.append(coerce(fields, Message))
    return tuple(messages)


def _read_text(data: Any, _: Any) -> str | None:
    return None if data is None else str(data)


def _write_messages(write_call: Callable[[ToolCall], Any], messages: Sequence[Message] | None) -> Any:
    """What cattrs would give, with less work. Messages are most of what is ever written."""
    if messages is None:
        return None
    written = []
    for message in messages:
        data: dict[str, Any] = {"role": message.role}
        if message.text != "":
            data["text"] = message.text
        if message.calls:
            data["calls"] = list(map(write_call, message.calls))
        if message.call_id is not None:
            data["call_id"] = message.call_id
        if message.author is not None:
            data["author"] = message.author
        if message.reasoning is not None:
            data["reasoning"] = message.reasoning
        if message.extras:
            data["extras"] = list(map(stored_form, message.extras))
        if message.finish_reason is not None:
            data["finish_reason"] = message.finish_reason
        written.append(data)
    return written


def _read_item(read: Callable[[Any, Any], Item], data: Any, kind: Any) -> Item:
    """An older release stored fields unchecked. One that is refused now is kept as text in the metadata."""
    try:
        return read(data, kind)
    except Exception:  # cattrs has no one type of error.
        if not isinstance(data, dict):
            raise
    accepted: dict[str, Any] = {}
    refused: dict[str, str] = {}
    for name, value in data.items():
        try:
            read(accepted | {name: value}, kind)
            accepted[name] = value
        except Exception:  # cattrs has no one type of error.
            refused[name] = json.dumps(value, ensure_ascii=False)
    item = read(accepted, kind)
    return attrs.evolve(item, metadata={**item.metadata, "invalid_fields": refused})


@cache
def _converter() -> "Converter":
    """Built on first use, since a run that stores nothing should not pay for it."""
    from cattrs import Converter, override
    from cattrs.fns import identity
    from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

    converter = Converter(omit_if_default=True, detailed_validation=False)
    converter.register_structure_hook_func(lambda kind: kind == Context, lambda data, _: data)
    converter.register_unstructure_hook_func(lambda kind: kind is Any, stored_form)
    converter.register_unstructure_hook_func(lambda kind: kind == Mapping[str, Any], _plain)
    # cattrs' own hooks for these cost a call or two for each field of each message.
    converter.register_unstructure_hook_func(lambda kind: kind in (str | None, int | None, Role), identity)
    converter.register_structure_hook(str | None, _read_text)
    converter.register_unstructure_hook_func(
        lambda kind: kind in _MESSAGES, partial(_write_messages, converter.get_unstructure_hook(ToolCall))
    )
    converter.register_structure_hook_func(
        lambda kind: kind in _MESSAGES, partial(_read_messages, converter.get_structure_hook(Message))
    )
    always = override(omit_if_default=False)
    derived: dict[str, Any] = {"tool_calls": override(omit=True), "_original": override(omit=True)}
    overrides: dict[type, dict[str, Any]] = {
        ExpectedCall: {"arguments": override(omit_if_default=True, unstruct_hook=stored_form)},
        Item: derived,
        # Neither where a case was written nor how it is checked changes the run that it gives.
        Case: {
            "origin": override(omit=True),
            "metrics": override(omit=True),
            "input": override(omit_if_default=True, unstruct_hook=lambda data: _plain(plain("query", data))),
        },
        # State and verdict follow from the value, but a reader of the JSON should not have to work them out.
        Score: {
            "state": always,
            "verdict": always,
            "children": override(omit_if_default=True, unstruct_hook=lambda all: list(map(to_data, all))),
        },
    }
    for kind, fields in overrides.items():
        attrs.resolve_types(kind)
        hook: Any = make_dict_unstructure_fn(kind, converter, _cattrs_omit_if_default=True, **fields)
        converter.register_unstructure_hook(kind, hook)
    # Journals hold a digest of their cases' JSON, which begins with the query.
    write_case = converter.get_unstructure_hook(Case)
    converter.register_unstructure_hook(Case, lambda case: {"query": case.query} | write_case(case))
    converter.register_structure_hook(
        Item, partial(_read_item, make_dict_structure_fn(Item, converter, **derived))
    )
    return converter

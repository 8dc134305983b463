"""Converts a column's value to a field's type, or raises `InputError`."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from evalnest.datasets import case_keys
from evalnest.datasets.case_keys import OTHER_DATA
from evalnest.datasets.type_inference import UntypedCell, infer_types, parse_literal
from evalnest.model import ExpectedCall, InputError, ToolCall, ToolDefinition, ToolOutcome
from evalnest.transcripts import is_transcript, read_tools
from evalnest.transcripts.builder import read_arguments
from evalnest.transcripts.coerce import as_text, describe_shape, first
from evalnest.transcripts.pairing import PendingCall

_NAME_KEYS = ("name", "tool", "tool_name")
_ARGUMENT_KEYS = (
    *("arguments", "args", "kwargs", "input"),
    *("input_parameters", "inputParameters", "tool_input", "parameters", "params"),
)
_RESULT_KEYS = ("result", "output", "tool_result")
_PASSAGE_KEYS = ("text", "content", "page_content", "context")
_ADDRESSES = ("http://", "https://")
_SEPARATOR = re.compile(r"[,;|\n]")
_TOOL_NAME = re.compile(r"[\w.:/-]+")


def label(value: Any) -> str | None:
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, list | dict):
        raise InputError(f"expected text or a number, and found {describe_shape(value)}")
    # pandas turns whole numbers into floats when their column has a gap.
    return str(int(value) if type(value) is float and value.is_integer() else value)


def text(value: Any) -> str:
    return str(value) if isinstance(value, str) else as_text(infer_types(value))


def speech(value: Any) -> Any:
    """A query or a response: text, structured data, or the messages that Foundry and Ragas put there."""
    if type(value) is str:
        return value
    data = parse_literal(value) if type(value) is UntypedCell else infer_types(value, transcript=True)
    if isinstance(data, list | dict) and is_transcript(data):
        return data
    return infer_types(value) if isinstance(value, list | dict) else text(value)


def answers(value: Any) -> tuple[str, ...] | None:
    """Several right answers, or None where the value is no list of plain ones."""
    data = _list_in_cell(value)
    if isinstance(data, list) and not any(each is None or isinstance(each, list | dict) for each in data):
        return tuple(map(text, data))
    return None


def references(value: Any) -> Any:
    # Citations go by the same name, as objects or addresses.
    found = (text(value),) if not isinstance(_list_in_cell(value), list | dict) else answers(value)
    return OTHER_DATA if found is None or any(each.startswith(_ADDRESSES) for each in found) else found


def conversation(value: Any) -> Any:
    data = _structure(value) if isinstance(value, str) else value
    if isinstance(data, list | dict):
        return data
    raise InputError(f"expected a list of messages, and found {describe_shape(value)}")


def context(value: Any) -> str | tuple[str, ...] | None:
    data = _list_in_cell(value)
    if not isinstance(data, list):
        return _passage(value)
    return tuple(_passage(passage) for passage in data if passage is not None) or None


def tags(value: Any) -> tuple[str, ...]:
    data = _list_in_cell(value)
    if isinstance(data, dict):
        return tuple(f"{key}={text(member)}" for key, member in data.items())
    if isinstance(data, list):
        return tuple(text(tag) for tag in data if tag is not None)
    return tuple(_split(text(data)))


def followups(value: Any) -> tuple[str, ...]:
    data = _list_in_cell(value)
    turns = data if isinstance(data, list) else [data]
    if any(turn is None or isinstance(turn, list | dict) for turn in turns):
        raise InputError("expected the text of each further user turn")
    return tuple(map(text, turns))


def tools(value: Any) -> tuple[ToolDefinition, ...]:
    return read_tools(_members(value))


def expected_calls(value: Any) -> tuple[ExpectedCall, ...]:
    members = _members(value)
    match members:
        case [list(names), dict(arguments)]:  # Foundry's pair of names and arguments by name.
            members = [{"name": name, "arguments": arguments.get(str(name))} for name in names]
    calls = []
    for member in members:
        name, arguments, _ = _call(member)
        if arguments is not None and not isinstance(arguments, dict):
            raise InputError(f"the arguments of {name!r} are {arguments!r:.60}; write them as a JSON object")
        calls.append(ExpectedCall(name, arguments))
    return tuple(calls)


def tool_calls(value: Any) -> tuple[ToolCall, ...]:
    calls = []
    for member in _members(value):
        name, arguments, call = _call(member)
        flagged = call.get("error") or call.get("is_error") or call.get("status") in ("error", "failed")
        given = first(call, *_RESULT_KEYS)
        if given is None and call.get("error"):
            given = call["error"]
        result = None if given is None else as_text(given)
        id = first(call, "tool_call_id", "call_id", "id")
        made = PendingCall(name, arguments, None if id is None else str(id))
        made.settle(result, ToolOutcome.ERROR if flagged else None)
        calls.append(made.finish())
    return tuple(calls)


def metadata(value: Any) -> Mapping[str, Any]:
    if not isinstance(data := infer_types(value), dict):
        raise InputError(f"expected an object, and found {describe_shape(value)}")
    return data


READERS: Mapping[str, Callable[[Any], Any]] = {
    "id": label,
    "case": label,
    "messages": conversation,
    "history": conversation,
    "query": speech,
    "response": speech,
    "followups": followups,
    "context": context,
    "expected_output": text,
    "references": references,
    "expected_calls": expected_calls,
    "tool_calls": tool_calls,
    "tools": tools,
    "tags": tags,
    "metadata": metadata,
    **case_keys.READERS,
}


def _call(given: Any) -> tuple[str, Any, Mapping[str, Any]]:
    """A call's name, its arguments where it states any, and all its fields."""
    call = given if isinstance(given, dict) else {}
    if isinstance(call.get("function"), dict):
        call = call | call["function"]
    name = given if isinstance(given, str) else first(call, *_NAME_KEYS)
    if not isinstance(name, str) or not (name := name.strip()):
        raise InputError(f"a call needs the tool's name as its 'name'; found {describe_shape(given)}")
    arguments = first(call, *_ARGUMENT_KEYS)
    if arguments is not None:
        return name, read_arguments(arguments), call
    # Arguments that went unread would let any call of that name pass.
    for key, member in call.items():
        if (
            isinstance(member, dict)
            and member
            and key not in (*_RESULT_KEYS, "function", "error", "metadata")
        ):
            raise InputError(f"the call {name!r} has {key!r} and no arguments; rename it to 'arguments'")
    return name, None, call


def _members(value: Any) -> list[Any]:
    """Calls or definitions: a list, a lone one, or names with separators between them."""
    data = _structure(value) if isinstance(value, str) else value
    if not isinstance(data, str):
        return data if isinstance(data, list) else [data]
    names = _split(unicodedata.normalize("NFC", data))
    if not all(map(_TOOL_NAME.fullmatch, names)):
        raise InputError(f"expected tool names or a JSON list, and found {data!r:.60}")
    return names


def _structure(value: str) -> Any:
    if isinstance(data := parse_literal(value), InputError):
        raise data
    return data


def _list_in_cell(value: Any) -> Any:
    """Prose may open with a bracket, as in "[1] Smith", so a cell that does not parse is text."""
    data = parse_literal(value) if type(value) is UntypedCell else value
    return value if isinstance(data, InputError) else data


def _passage(value: Any) -> str:
    return text(first(value, *_PASSAGE_KEYS) or value if isinstance(value, dict) else value)


def _split(names: str) -> list[str]:
    return [name.strip() for name in _SEPARATOR.split(names) if name.strip()]

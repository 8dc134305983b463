"""The error for a record whose fields were not found. It suggests only an option that would work."""

import shlex
from collections.abc import Iterator
from itertools import islice
from typing import Any

from evalnest.datasets.columns import list_keys
from evalnest.datasets.type_inference import infer_types
from evalnest.model import InputError
from evalnest.transcripts import is_transcript, read_messages

_DEPTH = 4
_MOST_PLACES = 2000


def missing_field(record: dict[str, Any], *, wants_cases: bool) -> InputError:
    found = (
        f"no {'query' if wants_cases else 'messages, query or response'} among the fields {list_keys(record)}"
    )
    places = list(islice(_places(infer_types(record, transcript=True), "", 0), _MOST_PLACES))
    conversations = [path for path, value in places if _is_conversation(value, answered=not wants_cases)]
    # Of several lists of messages, such as one for each model call, any one is only a part of the run.
    if len(conversations) == 1:
        return InputError(
            f"{found}; to read its messages, add --field {shlex.quote(f'messages={conversations[0]}')}"
        )
    if texts := [path for path, value in places if isinstance(value, str)]:
        options = "--field query=PATH" + ("" if wants_cases else " --field response=PATH")
        nested = "" if set(texts) <= record.keys() else f"; there is text at {list_keys(texts)}"
        return InputError(f"{found}{nested}; say where to look with {options}")
    return InputError(f"{found}, and none of them holds text; check that this is the right file")


def _places(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth:
        yield path, value
    if depth < _DEPTH and isinstance(value, dict):
        for key, member in value.items():
            yield from _places(member, f"{path}.{key}" if depth else str(key), depth + 1)
    elif depth < _DEPTH and isinstance(value, list) and len(value) == 1 and not is_transcript(value):
        yield from _places(value[0], f"{path}.0", depth + 1)


def _is_conversation(value: Any, *, answered: bool) -> bool:
    try:
        roles = {message.role for message in read_messages(value)} if isinstance(value, list) else set()
    except InputError:
        return False
    return "user" in roles and ("assistant" in roles or not answered)

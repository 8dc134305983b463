"""Reading a record as a case, and writing cases as JSON Lines."""

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evalnest.datasets.columns import Columns, list_keys
from evalnest.datasets.inputs import PathLike
from evalnest.datasets.records import split_record
from evalnest.datasets.type_inference import infer_types
from evalnest.model import Case, InputError, Message, UsageError
from evalnest.model.codec import from_data, to_data
from evalnest.transcripts import read_item, read_messages, to_chat, tools_to_chat

_EXACT = "evalnest_messages"
"""The key for a history that Chat Completions cannot express, such as one with an error flag."""


def read_case(record: Any, columns: Columns, *, untyped: bool) -> Case:
    """Raises `InputError`. The case has an id only if the record gave one."""
    if isinstance(record, str):
        return Case(str(record))
    if not isinstance(record, dict):
        return Case(**_user_turns(infer_types(record, transcript=True)))
    fields, rest = split_record(record, columns.layout(tuple(record)), untyped)
    fields["metadata"] = rest | fields.get("metadata", {})
    if (case := fields.pop("case", None)) is not None and fields.setdefault("id", case) != case:
        fields["metadata"]["case"] = case
    if "history" in fields:
        fields["history"] = _read_history(fields["history"])
    messages, query = fields.pop("messages", None), fields.pop("query", None)
    if isinstance(query, str):
        if messages:
            fields.setdefault("history", _before(query, read_messages(messages)))
        return Case(query, **fields)
    if query is None and not messages:
        raise InputError(
            f"no query among the fields {list_keys(record)}; say where it is with --field query=PATH"
        )
    return Case(**_user_turns(messages if query is None else query) | fields)


def write_cases(cases: Iterable[Case], path: PathLike) -> None:
    """Write JSON Lines that `load_cases` reads back whole. `path` is replaced at once, or not at all.

    Only its owner can read the file. Raises `UsageError` for an expectation that is not plain data.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".", suffix=".part")
    try:
        # A lone surrogate comes out as its JSON escape.
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream:
            for case in cases:
                stream.write(json.dumps(_case_record(case), ensure_ascii=False, default=str) + "\n")
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise


def _user_turns(conversation: Any) -> dict[str, Any]:
    """The case's fields from a conversation. If the user spoke last, all before that is history."""
    if (
        isinstance(conversation, list)
        and conversation
        and all(isinstance(turn, str) for turn in conversation)
    ):
        return {"query": conversation[0], "followups": conversation[1:]}
    item = read_item(conversation)
    messages = item.messages or ()
    if messages[-1:] == (Message("assistant", None),):  # It stands for the reply that is still to come.
        messages = messages[:-1]
    turns = [index for index, message in enumerate(messages) if message.role == "user"]
    if turns and turns[-1] == len(messages) - 1:
        del turns[:-1]
    texts = [messages[index].text for index in turns]
    if not texts or None in texts:
        raise InputError("the messages lack the text of a user turn; add it, or give a query")
    return {
        "query": texts[0],
        "followups": texts[1:],
        "history": messages[: turns[0]] or None,
        "tools": item.tools,
    }


def _before(query: str, messages: tuple[Message, ...]) -> tuple[Message, ...] | None:
    """The history of a query whose record also has messages, which may go on past it."""
    asked = [
        index for index, message in enumerate(messages) if (message.role, message.text) == ("user", query)
    ]
    return (messages[: asked[-1]] if asked else messages) or None


def _read_history(history: Any) -> tuple[Message, ...]:
    if not (isinstance(history, dict) and _EXACT in history):
        return read_messages(history)
    try:
        return from_data(history[_EXACT], tuple[Message, ...])
    except Exception as error:  # cattrs lets through whatever the damaged data caused.
        raise InputError(f"history: {_EXACT} is damaged ({error!r}); write the cases again") from error


def _history_data(history: tuple[Message, ...]) -> Any:
    chat = to_chat(history)
    if read_messages(chat) == history:
        return chat
    return {_EXACT: [to_data(message) for message in history]}


def _case_record(case: Case) -> dict[str, Any]:
    if not isinstance(case, Case):
        raise UsageError(f"write_cases takes Case objects, not {type(case).__name__}")
    record = {
        "id": case.id,
        "query": case.query,
        "followups": case.followups or None,
        "expected_output": case.expected_output,
        "expected_calls": None if case.expected_calls is None else _expected_data(case),
        "context": case.context,
        "tags": case.tags or None,
        "history": None if case.history is None else _history_data(case.history),
        "tools": None if case.tools is None else tools_to_chat(case.tools),
        "case_metadata": dict(case.metadata) or None,
    }
    return {name: value for name, value in record.items() if value is not None}


def _expected_data(case: Case) -> Any:
    def refuse(value: object) -> None:
        raise UsageError(
            f"the case {case.id or case.query!r:.60} expects {value!r:.60}, which a file cannot hold; "
            "use plain data or a matcher"
        )

    calls = [
        {"name": call.name} | ({} if call.arguments is None else {"arguments": dict(call.arguments)})
        for call in case.expected_calls or ()
    ]
    return json.loads(json.dumps(calls, default=refuse))

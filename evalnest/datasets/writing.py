"""Writing cases as JSON Lines, JSON or YAML."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evalnest.datasets.cases import EXACT_INPUT, EXACT_MESSAGES
from evalnest.datasets.inputs import PathLike
from evalnest.model import Case, Item, Message, UsageError
from evalnest.model.codec import to_data
from evalnest.model.structured import json_data
from evalnest.transcripts import is_transcript, read_messages, to_chat, tools_to_chat

_UNWRITTEN = (".csv", ".tsv", ".tab", ".xlsx", ".parquet", ".gz", ".eval")


def write_cases(cases: Iterable[Case], path: PathLike) -> None:
    """Write a file that `load_cases` reads back whole: YAML or JSON if its name says so, or else JSON Lines.

    `path` is replaced at once, or not at all, and only its owner can read it. Raises `UsageError` for an
    expectation that is not plain data, and for the name of a table or an archive.
    """
    target = Path(path).resolve()
    if (suffix := target.suffix.lower()) in _UNWRITTEN:
        raise UsageError(f"{path}: cases are not written as {suffix}; end the name in .jsonl, .json or .yaml")
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".", suffix=".part")
    try:
        # A lone surrogate comes out as its JSON escape.
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream:
            stream.writelines(_spelled(map(_record, cases), suffix))
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise


def _spelled(records: Iterable[dict[str, Any]], suffix: str) -> Iterator[str]:
    lines = (json.dumps(record, ensure_ascii=False, default=str) for record in records)
    if suffix in (".yaml", ".yml"):
        from evalnest.datasets.syntax.yaml_text import yaml_member

        yield from (yaml_member(json.loads(line)) for line in lines)
    elif suffix == ".json":
        yield "[\n" + ",\n".join(lines) + "\n]\n"
    else:
        yield from (line + "\n" for line in lines)


def _record(case: Case) -> dict[str, Any]:
    if not isinstance(case, Case):
        raise UsageError(f"write_cases takes Case objects, not {type(case).__name__}")
    calls = case.expected_calls and [
        {"name": call.name} | ({} if call.arguments is None else {"arguments": call.arguments})
        for call in case.expected_calls
    ]
    for metric in case.metrics:
        if not isinstance(metric, str):
            raise _unwritable(case, metric, "write the check as text, such as 'never_says:voucher'")
    record = {
        "id": case.id,
        "query": _query(case),
        "followups": case.followups or None,
        "goal": case.goal,
        "persona": case.persona,
        "approvals": case.approvals or None,
        "faults": [to_data(fault) for fault in case.faults] or None,
        "injection": case.injection and to_data(case.injection),
        "expected_output": case.expected_output,
        "references": case.references or None,
        "expected_calls": _plain(calls, case),
        "expected_state": _plain(case.expected_state, case),
        "metrics": case.metrics or None,
        "context": case.context,
        "tags": case.tags or None,
        "history": None if case.history is None else _history(case.history),
        "tools": None if case.tools is None else tools_to_chat(case.tools),
        "case_metadata": to_data(Item(metadata=case.metadata)).get("metadata"),
    }
    return {name: value for name, value in record.items() if value is not None}


def _query(case: Case) -> Any:
    if case.input is None or case.query is None:
        return case.query
    data = json.loads(case.query)
    return {EXACT_INPUT: data} if is_transcript(data) else data


def _history(history: tuple[Message, ...]) -> Any:
    chat = to_chat(history)
    if read_messages(chat) == history:
        return chat
    return {EXACT_MESSAGES: [to_data(message) for message in history]}


def _plain(expected: Any, case: Case) -> Any:
    def refuse(value: object) -> None:
        raise _unwritable(case, value, "use plain data or a matcher")

    return json_data(expected, refuse)


def _unwritable(case: Case, value: object, fix: str) -> UsageError:
    return UsageError(
        f"the case {case.id or case.query!r:.60} expects {value!r:.60}, which a file cannot hold; {fix}"
    )

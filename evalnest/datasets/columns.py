"""Which column of a record holds which field: the usual names, and the paths that the user gives."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from attrs import frozen

from evalnest.datasets.type_inference import UntypedCell, parse_literal
from evalnest.model import InputError, UsageError
from evalnest.model.paths import find_key, plain_name, steps_of

# The first name that a record has wins.
_SHARED = {
    "id": "id item_id sample_id example_id test_id",
    "case": "case case_id task_id",
    "messages": "messages conversation transcript trajectory traj turns all_messages",
    "history": "history chat_history",
    "query": "query user_input question input prompt instruction",
    "context": "retrieved_contexts retrieval_context contexts context",
    "expected_output": "expected_output ground_truth reference expected_response expected_answer "
    "reference_answer expected target",
    "references": "references ground_truths expected_outputs reference_answers targets",
    "expected_calls": "expected_calls expected_tool_calls expected_tools reference_tool_calls "
    "expected_actions expected_trajectory expected_tool_use",
    "tools": "tools tool_definitions",
    "tags": "tags tag",
}
ITEM_NAMES = _SHARED | {
    "response": "response actual_output output completion answer",
    "tool_calls": "tool_calls tools_called",
}
CASE_NAMES = _SHARED | {
    "expected_output": _SHARED["expected_output"] + " answer",  # No agent has answered yet.
    "followups": "followups",
    "metadata": "case_metadata",
    **{
        name: name
        for name in ("goal", "persona", "approvals", "faults", "injection", "expected_state", "metrics")
    },
}
CONTENT = frozenset({"messages", "query", "response", "tool_calls", "goal"})
"""The fields that make a record a run or a case."""

_IS_GENERATED = re.compile(
    r"prediction|pred|generation|(model|generated|predicted|llm|agent|ai|bot|actual)(answer|output|response|text)"
).fullmatch

# Foundry's result files put these before the names.
_PREFIX = re.compile(r"^(inputs|item)\.|^outputs\.(?=response$)")


@frozen
class FieldColumn:
    field: str
    key: str
    below: tuple[str, ...] = ()
    """The rest of the path, inside the column's value."""
    chosen: bool = False
    """True when the user named it."""


@frozen
class Layout:
    """Where the fields are in every record that has one set of keys."""

    columns: tuple[FieldColumn, ...]
    fields: frozenset[str]
    has_content: bool
    in_turns: bool
    """Whether the messages are DeepEval's `turns`."""


class Columns:
    def __init__(self, names: Mapping[str, str], paths: Mapping[str, str] | None) -> None:
        self.paths = dict(paths or {})
        self.names_content = not CONTENT.isdisjoint(self.paths)
        """Whether the user said where the conversation is, so that no other tool's format is looked for."""
        self.of_cases = "followups" in names
        for field, path in self.paths.items():
            if field not in names:
                raise UsageError(f"--field {field!r} is unknown; use one of {', '.join(sorted(names))}")
            if not isinstance(path, str) or not path.strip():
                raise UsageError(f"--field {field} needs a path, as in --field {field}=info.{field}")
        self._usual = {
            field: [plain_name(name) for name in usual.split()]
            for field, usual in names.items()
            if field not in self.paths
        }
        self.chosen = lru_cache(maxsize=1024)(self._chosen)
        self.layout = lru_cache(maxsize=1024)(self._layout)

    def is_field(self, key: str) -> bool:
        return len(key) < 200 and bool(self._layout((key.strip(),)).columns)

    def _layout(self, keys: tuple[str, ...]) -> Layout:
        columns = [column for field in self.paths if (column := self.chosen(field, keys))]
        taken = {column.key for column in columns if not column.below}
        spellings: dict[str, list[str]] = {}
        for key in keys:
            if key not in taken:
                spellings.setdefault(plain_name(_PREFIX.sub("", key.lower())), []).append(key)
        for field, names in self._usual.items():
            found = [spellings[name] for name in names if name in spellings]
            # DeepEval writes both of its context columns, and either may be empty.
            for same in found if field == "context" else found[:1]:
                if len(same) > 1:
                    raise InputError(
                        f"both {same[0]!r} and {same[1]!r} could be the {field}; "
                        f"choose with --field {field}=PATH"
                    )
                columns.append(FieldColumn(field, same[0]))
        if any(column.field == "messages" for column in columns):
            # Beside a transcript, an `answer` is as likely the right one as the one that was given.
            columns = [
                c for c in columns if c.chosen or c.field != "response" or plain_name(c.key) != "answer"
            ]
        self._refuse_two_answers(columns, spellings)
        fields = frozenset(column.field for column in columns)
        in_turns = any(c.field == "messages" and (c.key, *c.below)[-1].lower() == "turns" for c in columns)
        return Layout(tuple(columns), fields, not CONTENT.isdisjoint(fields), in_turns)

    def _refuse_two_answers(self, columns: list[FieldColumn], spellings: Mapping[str, list[str]]) -> None:
        """Beside a model's own column, an `answer` may be the right one, and would match itself."""
        for column in columns:
            if column.field == "response" and not column.chosen and plain_name(column.key) == "answer":
                for name in filter(_IS_GENERATED, spellings):
                    raise InputError(
                        f"both {column.key!r} and {spellings[name][0]!r} could be the response; "
                        "choose with --field response=PATH"
                    )

    def _chosen(self, field: str, keys: tuple[str, ...]) -> FieldColumn | None:
        path = self.paths[field].strip()
        steps = [path] if path in keys else steps_of(path)
        for length in range(len(steps), 0, -1):  # A column's own name may hold dots.
            if (key := find_key(".".join(steps[:length]), keys)) is not None:
                return FieldColumn(field, key, tuple(steps[length:]), chosen=True)
        return None


def without(value: Any, steps: tuple[str, ...]) -> Any:
    """A copy that lacks the end of the path. Lists stay whole, so that other paths keep their meaning."""
    data = parse_literal(value) if type(value) is UntypedCell else value
    if not isinstance(data, dict) or (key := find_key(steps[0], data)) is None:
        return value
    if len(steps) > 1:
        return {**data, key: without(data[key], steps[1:])}
    return {name: member for name, member in data.items() if name != key}


def list_keys(keys: Collection[str]) -> str:
    shown = [repr(key[:40]) for key, _ in zip(keys, range(20), strict=False)]
    return ", ".join(shown) + (f" and {len(keys) - 20} more" if len(keys) > 20 else "") or "none"

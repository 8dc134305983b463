"""The keys that say how a case is played and checked.

A file may use the same words for data of its own, such as `metrics: {bleu: 0.4}`. Each reader then
returns `OTHER_DATA`, and the value stays in the metadata.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, lru_cache
from typing import Any

from attrs import fields_dict

from evalnest.datasets.columns import CASE_NAMES
from evalnest.datasets.type_inference import UntypedCell, infer_types
from evalnest.model import InputError
from evalnest.model.faults import ToolFault
from evalnest.model.paths import plain_name
from evalnest.transcripts.coerce import as_text

OTHER_DATA: Any = object()

_ANSWERS = {
    **dict.fromkeys(("true", "yes", "y", "approve", "approved"), True),
    **dict.fromkeys(("false", "no", "n", "deny", "denied", "reject", "rejected"), False),
}
# What other tools call our keys.
_SYNONYMS = {
    **dict.fromkeys(("assert", "asserts", "assertion", "assertions", "checks", "evaluators"), "metrics"),
    **dict.fromkeys(("followupquestions", "followupqueries", "followupmessages"), "followups"),
    "approve": "approvals",
    "expectedfinalstate": "expected_state",
}
_MISSPELLABLE = (
    *("followups", "approvals", "faults", "metrics", "persona", "history", "context"),
    *("expected_output", "expected_calls", "expected_state"),
)
_OTHER_WORDS = ("content", "contents", "contest", "person", "persons", "personal", "vaults", "metrica")


def description(value: Any) -> Any:
    """A goal or a persona."""
    return str(value) if isinstance(infer_types(value), str) else OTHER_DATA


def approvals(value: Any) -> Any:
    data = infer_types(value)
    given = re.split(r"[,;|\s]+", data.strip()) if isinstance(data, str) else _listed(data)
    answers = [_ANSWERS.get(str(each).strip().lower()) for each in given]
    if None not in answers:
        return answers
    if all(answer is None for answer in answers):
        return OTHER_DATA
    raise InputError(f"expected true or false, and found {given[answers.index(None)]!r:.60}")


def faults(value: Any) -> Any:
    listed = _listed(infer_types(value))
    ours = any(isinstance(each, dict) and fields_dict(ToolFault).keys() & each for each in listed)
    return listed if ours or not listed else OTHER_DATA


def injection(value: Any) -> Any:
    data = infer_types(value)
    return data if isinstance(data, dict) and "marker" in data else OTHER_DATA


def metrics(value: Any) -> Any:
    """Checks in the `-m` syntax. YAML reads `never_says: voucher` as a mapping, so that form counts too."""
    data = infer_types(value) if type(value) is UntypedCell else value
    if isinstance(data, str):
        data = _split_checks(data) if type(value) is UntypedCell else [data]
    elif isinstance(data, dict):
        # Recorded figures have this form too, under names such as `latency`.
        if not any(name in _metric_names() and _is_words(each) for name, each in data.items()):
            return OTHER_DATA
        data = [{name: each} for name, each in data.items()]
    if not isinstance(data, list) or (data and not any(map(_is_check, data))):
        return OTHER_DATA
    return [_check(each) for each in data]


READERS: Mapping[str, Callable[[Any], Any]] = {
    "goal": description,
    "persona": description,
    "approvals": approvals,
    "faults": faults,
    "injection": injection,
    "metrics": metrics,
    "expected_state": infer_types,
}


def refuse_near_misses(rest: Mapping[str, Any], fields: Collection[str]) -> None:
    """Raise `InputError` for a key that was meant as a field: the case would pass without being played."""
    for key, value in rest.items():
        if (field := meant_field(key)) is None or value in (None, "", [], {}):
            continue
        if field == "metrics" and isinstance(infer_types(value), int | float):  # a count of checks
            continue
        if key.lower() in ("metric", "fault", "approval"):  # Each is also a usual name for a label.
            read = READERS[field](value)
            if read is OTHER_DATA or (field == "metrics" and not any(map(_names_a_metric, read))):
                continue
        if field not in fields or field == "metrics":
            raise InputError(
                f"the key {key!r} is unknown; rename it to {field!r}, "
                "or move it under 'case_metadata' if it is data of your own"
            )


@lru_cache(maxsize=1024)
def meant_field(key: str) -> str | None:
    """The field whose name is one slip of the keyboard away, or goes by this name in another tool."""
    from rapidfuzz.distance import OSA

    name = plain_name(key)
    if name in _SYNONYMS or name in _OTHER_WORDS:
        return _SYNONYMS.get(name)
    for field in _MISSPELLABLE:
        spellings = [plain_name(usual) for usual in CASE_NAMES[field].split()]
        if name in spellings:
            return None
        # A short name such as `target` is one slip away from too many words.
        long = [usual for usual in spellings if usual.startswith("expected") or usual == field]
        if any(OSA.distance(name, usual, score_cutoff=1) == 1 for usual in long):
            return field
    return None


def _listed(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data]


def _is_words(value: Any) -> bool:
    return all(isinstance(each, str) for each in _listed(infer_types(value)))


def _is_check(member: Any) -> bool:
    if isinstance(member, dict):
        return len(member) == 1 and any(key in _metric_names() or _is_words(member[key]) for key in member)
    return isinstance(infer_types(member), str)


def _check(member: Any) -> str:
    if isinstance(member, str):
        return member.strip()
    if not isinstance(member, dict) or len(member) != 1:
        raise InputError(f"expected a check such as 'never_says:voucher', and found {member!r:.60}")
    ((name, argument),) = member.items()
    if isinstance(argument, list):
        return f"{name}:{','.join(map(as_text, argument))}"
    if isinstance(argument, dict):
        return f"{name}:{as_text(infer_types(argument))}"
    return str(name) if argument is None else f"{name}:{as_text(argument)}"


def _split_checks(cell: str) -> list[str]:
    """A cell has a check on each line, or semicolons between them. A rubric may hold semicolons too."""
    names = "|".join(map(re.escape, _metric_names()))
    return [check for check in re.split(rf"\n|;(?=\s*(?:{names})\s*(?::|;|$))", cell) if check.strip()]


def _names_a_metric(check: str) -> bool:
    return check.partition(":")[0] in _metric_names()


@cache
def _metric_names() -> frozenset[str]:
    from evalnest.metrics.catalogue import entries

    return frozenset(entry.name.partition(":")[0] for entry in entries())

"""Parses a judge's reply. An invalid or ambiguous verdict counts as missing."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from evalnest.metrics.judged.evidence import quote
from evalnest.metrics.judged.rubrics import Rubric, RubricResult

_THINKING = "think|thinking|thought|reasoning"
_THINKING_OPENS = re.compile(rf"<(?:{_THINKING})>|\[THINK\]", re.IGNORECASE)
_THINKING_CLOSES = re.compile(rf"</(?:{_THINKING})>|\[/THINK\]", re.IGNORECASE)
_OBJECT_OPENS = re.compile(r'\{\s*"')
_MAX_OBJECTS = 100
_LAYOUT = re.compile(r"\\[nrt]|[\s\\]")


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given twice, with different values, is read as None."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[key] = value if found.get(key, value) == value else None
    return found


# Not strict, since models break lines inside strings.
_decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)


def read_results(text: str, rubrics: Mapping[str, Rubric], evidence: str) -> dict[Rubric, RubricResult]:
    """The valid results in a reply. A rubric with none, or with two that differ, is left out."""
    objects = [_unwrapped(found, rubrics) for found in _objects(text)]
    quotable = _LAYOUT.sub("", evidence) if "level" in evidence else ""
    results = {}
    for key, rubric in rubrics.items():
        entries = [found[key] for found in objects if key in found]
        if len(rubrics) == 1:
            entries += [found for found in objects if "level" in found and key not in found]
        if quotable:  # a planted verdict, or a call's arguments, that the judge only repeats
            entries = [entry for entry in entries if not _is_quoted(entry, quotable)]
        read = [read_result(entry, rubric) for entry in entries]
        if read and read[-1] and len({result and result.level for result in read}) == 1:
            results[rubric] = read[-1]
    return results


def read_result(entry: Any, rubric: Rubric) -> RubricResult | None:
    if not isinstance(entry, dict):
        return None
    level, reason = str(entry.get("level")).removesuffix(".0"), entry.get("reason")
    if level not in map(str, range(1, len(rubric.levels) + 1)):
        return None
    return RubricResult(int(level), reason.strip() if isinstance(reason, str) else "")


def _is_quoted(entry: Any, quotable: str) -> bool:
    return isinstance(entry, dict) and _LAYOUT.sub("", quote(entry)) in quotable


def _unwrapped(found: dict[str, Any], rubrics: Mapping[str, Rubric]) -> dict[str, Any]:
    """Without a schema, models often wrap the whole reply in a key such as "verdicts"."""
    if len(found) == 1 and found.keys().isdisjoint(rubrics):
        (inner,) = found.values()
        if isinstance(inner, dict) and not inner.keys().isdisjoint(rubrics):
            return inner
    return found


def _objects(text: str) -> list[dict[str, Any]]:
    try:
        whole = _decoder.decode(text)
    except (ValueError, RecursionError):
        after_thinking = _THINKING_OPENS.split(_THINKING_CLOSES.split(text)[-1])[0]
        found = list(islice(_scan(after_thinking), _MAX_OBJECTS + 1))
        return [] if len(found) > _MAX_OBJECTS else found
    return [found for found in (whole if isinstance(whole, list) else [whole]) if isinstance(found, dict)]


def _scan(text: str) -> Iterator[dict[str, Any]]:
    """Each outermost JSON object in `text`, and an empty one for each false start."""
    end = 0
    while opening := _OBJECT_OPENS.search(text, end):
        try:
            found, end = _decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            found, end = {}, opening.start() + 1
        yield found

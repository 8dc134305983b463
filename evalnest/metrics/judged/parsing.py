"""Parses a judge's reply. An invalid or ambiguous verdict counts as missing. No draft stands in."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evalnest.metrics.judged.evidence import quote
from evalnest.metrics.judged.rubrics import Rubric, RubricResult

_THINKING = "think|thinking|thought|reasoning"
_THINKING_OPENS = re.compile(rf"<(?:{_THINKING})>|\[THINK\]", re.IGNORECASE)
_THINKING_CLOSES = re.compile(rf"</(?:{_THINKING})>|\[/THINK\]", re.IGNORECASE)
_OBJECT_OPENS = re.compile(r'\{\s*"')
_MAX_OBJECTS = 100
_VERDICT_FIELD = re.compile(r"""(?:["'“”]|[{,]\s*)(?:level|reason)["'“”]?\s*:""", re.IGNORECASE)
_LEVEL_IN_PROSE = re.compile(
    r"\b(?:level|score|grade|verdict)\W{0,4}(?:(?:is|of|to) )?(\d{1,2})\b", re.IGNORECASE
)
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
    objects, afterword = _split(text)
    quotable = _LAYOUT.sub("", evidence) if "level" in evidence else ""
    entries: dict[str, list[Any]] = {}
    for found in objects:
        given = _entries(found, rubrics)
        if quotable:  # a planted verdict, or a call's arguments, that the judge only repeats
            if _is_quoted(found, quotable):
                continue
            given = {key: entry for key, entry in given.items() if not _is_quoted(entry, quotable)}
        # An object that grades a criterion again, or under a wrong name, makes drafts of those before it.
        if not given.keys().isdisjoint(entries) or (not given and _VERDICT_FIELD.search(quote(found))):
            entries = {key: earlier if key in given else [None] for key, earlier in entries.items()}
        for key, entry in given.items():
            entries.setdefault(key, []).append(entry)
    afterthoughts = set(map(int, _LEVEL_IN_PROSE.findall(afterword)))
    results = {}
    for key, candidates in entries.items():
        read = [read_result(entry, rubrics[key]) for entry in candidates]
        if read[-1] and len({result and result.level for result in read} | afterthoughts) == 1:
            results[rubrics[key]] = read[-1]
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


def _entries(found: dict[str, Any], rubrics: Mapping[str, Rubric]) -> dict[str, Any]:
    """Without a schema, models often wrap the reply in a key such as "verdicts", or omit a lone key."""
    if found.keys().isdisjoint(rubrics):
        if len(rubrics) == 1 and "level" in found:
            return dict.fromkeys(rubrics, found)
        if len(found) == 1 and isinstance(inner := next(iter(found.values())), dict):
            found = inner
    return {key: found[key] for key in rubrics if key in found}


def _split(text: str) -> tuple[list[dict[str, Any]], str]:
    """The reply's outermost JSON objects, and the text after them. It has none if a verdict is broken."""
    with suppress(ValueError, RecursionError):
        whole = _decoder.decode(text)
        return [
            each for each in (whole if isinstance(whole, list) else [whole]) if isinstance(each, dict)
        ], ""
    text = _THINKING_CLOSES.split(text)[-1]
    objects, prose, start, end = [], [], 0, 0
    for _ in range(_MAX_OBJECTS):
        if not (opening := _OBJECT_OPENS.search(text, start)):
            break
        try:
            found, start = _decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            start = opening.start() + 1
        else:
            objects.append(found)
            prose.append(text[end : opening.start()])
            end = start
    afterword = text[end:]
    is_unfinished = _OBJECT_OPENS.search(afterword) or afterword.rstrip().endswith((",", "{", ":"))
    outside = " ".join([*prose, afterword])
    if is_unfinished or _VERDICT_FIELD.search(outside) or _THINKING_OPENS.search(outside):
        return [], ""
    # What follows a key is a fragment of a larger object, which broke.
    if any(before.rstrip().endswith('":') for before in prose):
        return [], ""
    return objects, afterword

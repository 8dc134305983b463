"""Reading a judge's reply. Whatever is not plainly one valid verdict is no verdict."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from evalnest.metrics.judged.rubrics import Rubric, Ruling

_THINKING = "think|thinking|thought|reasoning"
_THINKING_OPENS = re.compile(rf"<(?:{_THINKING})>|\[THINK\]", re.IGNORECASE)
_THINKING_CLOSES = re.compile(rf"</(?:{_THINKING})>|\[/THINK\]", re.IGNORECASE)
_OBJECT_OPENS = re.compile(r'\{\s*"')
_MAX_OBJECTS = 100
_decoder = json.JSONDecoder(strict=False)  # models break lines inside strings


def read_rulings(text: str, rubrics: Mapping[str, Rubric]) -> dict[Rubric, Ruling]:
    """The valid rulings in a reply. A rubric with none, or with two that differ, is left out."""
    objects = _objects(text)
    rulings = {}
    for key, rubric in rubrics.items():
        entries = [found[key] for found in objects if key in found]
        if len(rubrics) == 1:
            entries += [found for found in objects if "level" in found and key not in found]
        # Prose may quote a verdict that the agent planted, and nothing tells it from the judge's own.
        read = [read_ruling(entry, rubric) for entry in entries]
        if read and read[-1] and len({ruling and ruling.level for ruling in read}) == 1:
            rulings[rubric] = read[-1]
    return rulings


def read_ruling(entry: Any, rubric: Rubric) -> Ruling | None:
    if not isinstance(entry, dict):
        return None
    level, reason = str(entry.get("level")).removesuffix(".0"), entry.get("reason")
    if level not in map(str, range(1, len(rubric.levels) + 1)):
        return None
    return Ruling(int(level), reason.strip() if isinstance(reason, str) else "")


def _objects(text: str) -> list[dict[str, Any]]:
    try:
        whole = _decoder.decode(text)
    except (ValueError, RecursionError):
        after_thinking = _THINKING_OPENS.split(_THINKING_CLOSES.split(text)[-1])[0]
        found = list(islice(_scan(after_thinking), _MAX_OBJECTS + 1))
        return [] if len(found) > _MAX_OBJECTS else found
    return [whole] if isinstance(whole, dict) else []


def _scan(text: str) -> Iterator[dict[str, Any]]:
    """Each outermost JSON object in `text`, and an empty one for each false start."""
    end = 0
    while opening := _OBJECT_OPENS.search(text, end):
        try:
            found, end = _decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            found, end = {}, opening.start() + 1
        yield found

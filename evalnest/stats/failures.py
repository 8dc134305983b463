"""Group failures by metric, kind, tool and error text, without a model."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalnest.formatting import line, shortfall
from evalnest.model import Evidence, ItemResult, Score, ToolCall, ToolOutcome

AGENT_ERROR, TOOL_ERROR, LOW_SCORE = "agent_error", "tool_error", "low_score"
"""The kinds that need no `Evidence.kind`."""

_READ, _TEXT = 2000, 100
_ERROR_FIELDS = ("error", "message", "detail", "text", "content", "result", "output", "response")
_PREFIX = re.compile(r"^error\b[\s:-]*", re.IGNORECASE)
_QUOTED = re.compile(r"""(?<!\w)(?:"(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`)(?!\w)|["\[{].*""")
_WORD = re.compile(r"[-+$#]?\w(?:[\w@./:,+%-]*[\w%])?")
_NUMBER = re.compile(r"[-+$#]?\d[\d./:,+TZ-]*[a-z%]{0,2}")
_ID = re.compile(r"\d|@|://")
_BY_PATH = ("wrong_argument", "state", "output")
"""The kinds whose text is a path, such as `flights.0.date`."""
_PATH_ID = re.compile(r"(?<=[.\[])[^.\[\]]*\d[^.\[\]]*")
_RUN_OF_GAPS = re.compile(r"…(?:[\s,;]*…)+")


class FailureKey(NamedTuple):
    """What the failures of one group have in common."""

    metric: str
    """The `source:metric` key. Empty for an error of the agent itself."""
    kind: str
    """An `Evidence.kind` such as `missing_call`, or `agent_error`, or `low_score` where none is given."""
    tool: str
    """Empty where no tool is at fault."""
    text: str
    """The error or the reason, without ids, numbers and quotations. It may be empty."""

    @property
    def id(self) -> str:
        """Twelve hex digits, the same in every run and process."""
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()[:12]


class Failure(NamedTuple):
    """One failure of one item."""

    key: FailureKey
    reason: str
    """In its own words, with the ids and numbers."""
    times: int = 1
    """How many calls had it."""


def failure_groups_of(result: ItemResult) -> list[FailureKey]:
    """The groups that an item belongs to, each once. Only a failed item has any."""
    return list(dict.fromkeys([failure.key for failure in failures_of(result)]))


def failures_of(result: ItemResult) -> list[Failure]:
    """Each failure of an item: one for each fault that evidence names, or else for each failed score."""
    if result.verdict != "fail":  # on this hot path, strings are quicker than looking up enum members
        return []
    if (error := result.error) is not None:
        return [Failure(FailureKey("", AGENT_ERROR, "", normalise(error)), error)]
    found: list[Failure] = []
    for metric, score in result.scores.items():
        if score.verdict == "fail":
            found += _score_failures(metric, score, "", result.item.tool_calls or ())
    return found


def _score_failures(metric: str, score: Score, part: str, calls: tuple[ToolCall, ...]) -> list[Failure]:
    if score.shares and (failed := [child for child in score.children if child.verdict == "fail"]):
        return [failure for child in failed for failure in _score_failures(metric, child, child.name, calls)]
    if score.evidence and (
        found := [failure for each in score.evidence for failure in _evidence_failures(metric, each, calls)]
    ):
        return found
    # A judge words each reason anew, so its failures are grouped by metric or part alone.
    text = line(part, _TEXT) if part else "" if score.provenance is not None else normalise(score.reason)
    return [Failure(FailureKey(metric, LOW_SCORE, "", text), score.reason or shortfall(score))]


def _evidence_failures(metric: str, evidence: Evidence, calls: tuple[ToolCall, ...]) -> Iterator[Failure]:
    if kind := evidence.kind:
        text = _PATH_ID.sub("*", evidence.text[:_TEXT]) if kind in _BY_PATH else normalise(evidence.text)
        key = FailureKey(metric, line(kind, _TEXT), line(evidence.tool or "", _TEXT), line(text))
        yield Failure(key, evidence.label, len(evidence.calls) or 1)
    elif not evidence.text:  # Evidence may only point at calls.
        for call in [calls[position] for position in evidence.calls if 0 <= position < len(calls)]:
            if call.outcome is ToolOutcome.ERROR:
                error = call.result or ""
                yield Failure(FailureKey(metric, TOOL_ERROR, line(call.name, _TEXT), normalise(error)), error)


def normalise(text: str) -> str:
    """The gist of an error: ids are left out, and numbers and quotations become an ellipsis."""
    if text.startswith("Traceback"):
        text = text[-_READ:].rstrip().rpartition("\n")[2]
    return _normalise(text[:_READ])


@functools.lru_cache(maxsize=512)
def _normalise(text: str) -> str:
    first = _PREFIX.sub("", _message(text).strip()).partition("\n")[0][: 3 * _TEXT]
    gist = " ".join(_WORD.sub(_without_id, _QUOTED.sub("…", first)).split())
    return line(_RUN_OF_GAPS.sub("…", gist).replace(" ,", ",").strip(" .:,"), _TEXT)


def _message(text: str) -> str:
    """The message of an error that is written as JSON."""
    try:
        data: Any = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return text
    while isinstance(data, dict):
        data = next((data[key] for key in _ERROR_FIELDS if isinstance(data.get(key), str | dict)), None)
    return data or text


def _without_id(word: re.Match[str]) -> str:
    if not _ID.search(word[0]) or word[0].endswith(("Error", "Exception")):
        return word[0]
    return "…" if _NUMBER.fullmatch(word[0]) else ""

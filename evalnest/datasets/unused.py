"""Names what a file holds for evaluation and evalnest does not use, so that no report seems to cover it."""

import logging
import re
import shlex
from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from typing import Any

from evalnest.datasets.columns import ITEM_NAMES
from evalnest.model import Case, Item
from evalnest.model.paths import plain_name

log = logging.getLogger("evalnest")

_REFERENCE = re.compile(
    r"(expected|gold|golden|correct|ideal|true|right|target|reference|groundtruth|accepted|acceptable)"
    r"(answer|output|response|result|text|completion|label)s?|gold|ideal|solution|answers?|expected.*|outputs?\.?answer"
)
_CALLS = re.compile(r"(expected|gold|golden|reference).*(call|tool|action|trajectory|function).*")
_SCORE = re.compile(r"scores?|rewards?|rewardinfo|ratings?|grade|passed|(is)?correct|success|verdict")
_CASE_KEYS = ("goal", "persona", "approvals", "faults", "metrics")
_USUAL_REFERENCES = {plain_name(name) for name in ITEM_NAMES["expected_output"].split()}
_MOST_NOTES = 100


class Notes:
    """Logs each warning once, however often its inputs are read."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def add(self, file: str, note: str) -> None:
        if len(self._said) <= _MOST_NOTES and (line := f"{file}: {note}") not in self._said:
            self._said.add(line)
            log.warning("%s", line if len(self._said) <= _MOST_NOTES else "further warnings are not shown")

    def name_unused(self, file: str, task: Item | Case, own: Container[str] = ()) -> None:
        """Mention metadata that looks like an expectation which the task lacks, except for `own` keys."""
        if isinstance(task, Case) and "choices" not in own and _hides_choices(task):
            self.add(file, "the agent is not shown the 'choices'; write them into the query")
        for key, field in _suspects(tuple(task.metadata)):
            value = task.metadata[key]
            if value in (None, "") or key in own:
                continue
            if field in _CASE_KEYS:
                if isinstance(task, Case):
                    self.add(file, f"{key!r} is not in the form of a case's {field}, and is only metadata")
            elif getattr(task, field) is None:
                option = shlex.quote(f"{field}={key}")
                self.add(file, f"{key!r} is not checked; if it is what you expect, add --field {option}")
            elif plain_name(key) in _USUAL_REFERENCES and str(value) != task.expected_output:
                option = shlex.quote(f"{field}={key}")
                self.add(file, f"another column is the expected output; to use {key!r}, add --field {option}")


def _hides_choices(case: Case) -> bool:
    choices = case.metadata.get("choices")
    return isinstance(choices, list) and any(
        isinstance(choice, str) and choice not in (case.query or "") for choice in choices
    )


def recorded_scores(metadata: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted path and the value of each score that an earlier evaluation left in a record."""
    for key, value in metadata.items():
        if not is_score(key, value):
            continue
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", value
        elif plain_name(key) == "rewardinfo":
            yield from recorded_scores(value, f"{prefix}{key}.")
        else:
            yield from ((f"{prefix}{key}.{name}", each) for name, each in value.items() if _is_figure(each))


def is_score(key: Any, value: Any) -> bool:
    if not (_is_figure(value) or isinstance(value, Mapping)):
        return False
    exact, suffixed = _score_name(str(key))
    return exact or (suffixed and _is_figure(value) and 0 <= value <= 10)  # Not a `credit_score` of 700.


def _is_figure(value: Any) -> bool:
    return isinstance(value, int | float)


@lru_cache(maxsize=1024)
def _score_name(key: str) -> tuple[bool, bool]:
    name = plain_name(key)
    return bool(_SCORE.fullmatch(name)), name.endswith(("score", "rating", "reward"))


@lru_cache(maxsize=1024)
def _suspects(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each key that looks like a field, with that field."""
    found = []
    for key in keys:
        name = plain_name(str(key))
        if name in _CASE_KEYS:
            found.append((key, name))
        elif _CALLS.fullmatch(name):
            found.append((key, "expected_calls"))
        elif _REFERENCE.fullmatch(name):
            found.append((key, "expected_output"))
    return found

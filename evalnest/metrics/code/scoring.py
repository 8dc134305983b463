"""What the code metrics share: named scores, and the wording of reasons."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from attrs import field, frozen

from evalnest.model import Cause, Evidence, Item, Score, State, ToolCall, UsageError, Verdict
from evalnest.model.codec import stored_form
from evalnest.model.metric import check_threshold

HIDDEN_CALLS = (
    "some calls may be off the record; an agent with an environment must return its messages or take the "
    "parameter tools, and an agent that is a tool must be evaluated by itself"
)
NO_CALL_RECORD = "the tool calls were not recorded; an agent must return its messages on every turn"
NO_CALLS = "no tool was called"
NO_RESPONSE = "the response was not recorded"
MOST_LISTED = 5
MOST_FAULTS = 50
_LONGEST_DETAIL = 300
NOTHING: frozenset[str] = frozenset()
"""What a check reads if it needs only names, outcomes and numbers."""
FULL_OVERLAP = (Score(1, name="precision"), Score(1, name="recall"))

_to_json = json.JSONEncoder(ensure_ascii=False, default=stored_form, skipkeys=True).encode


class Mistake(NamedTuple):
    """One thing that a check found wrong."""

    kind: str
    note: str
    """In words, for the reason."""
    tool: str | None = None
    call: int | None = None
    """The position of the call at fault, in the item's `tool_calls`."""
    detail: str = ""
    """What tells it from other faults of its kind, such as an error's text or an argument's name."""


@frozen
class ScoreFactory:
    """Makes the scores of one metric. Metrics build their usual scores once, since a `Score` is immutable."""

    name: str
    threshold: float = field(default=1.0, validator=check_threshold)

    def score(self, value: float, reason: str = "", **fields: Any) -> Score:
        # Rounding keeps 0.7 from missing a threshold of 0.7 by a floating-point hair.
        return Score(round(value, 12), reason, name=self.name, threshold=self.threshold, **fields)

    def not_applicable(self, why: str) -> Score:
        return Score.not_applicable(why, name=self.name, threshold=self.threshold)

    def no_expectation(self, what: str) -> Score:
        return Score.no_expectation(what, name=self.name, threshold=self.threshold)

    def not_measured(self, why: str) -> Score:
        return Score.not_measured(why, name=self.name, threshold=self.threshold)

    def without_calls(self, calls: Sequence[ToolCall] | None) -> Score:
        """The score of a metric over tool calls, where none was made or they were not recorded."""
        return self._calls_unrecorded if calls is None else self._no_calls

    @cached_property
    def _calls_unrecorded(self) -> Score:
        return self.not_measured(NO_CALL_RECORD)

    @cached_property
    def _no_calls(self) -> Score:
        return self.not_applicable(NO_CALLS)

    def unusable(self, why: str) -> Score:
        """Skip this item, without counting it as an outage of the source."""
        return Score.skipped(Cause.UNUSABLE, why, name=self.name, threshold=self.threshold)

    def between(self, low: float, high: float, reason: str, doubt: str, **fields: Any) -> Score:
        """A score known only within bounds; `doubt` says why. It has a verdict if both bounds agree."""
        low, high = round(low, 12), round(high, 12)
        if low == high:
            return self.score(low, reason, **fields)
        if low < self.threshold <= high:
            return self.not_measured(doubt)
        return Score(
            None,
            f"{reason}; {doubt}",
            name=self.name,
            threshold=self.threshold,
            state=State.PARTIAL,
            verdict=Verdict.PASS if low >= self.threshold else Verdict.FAIL,
            low=low,
            high=high,
            coverage=1 - (high - low),
            **fields,
        )

    def failed(self, faults: Sequence[Mistake]) -> Score:
        return self.score(0, listed([*dict.fromkeys(fault.note for fault in faults)]), evidence=blame(faults))

    def unless_hidden(self, score: Score, item: Item) -> Score:
        """For a score that one more call could fail. It clears no item whose calls may be off the record."""
        is_unsafe = item.hidden_calls and score.verdict in ("pass", "not_applicable")
        return self.not_measured(HIDDEN_CALLS) if is_unsafe else score

    def share(self, total: int, faults: Sequence[Mistake], doubts: Sequence[str], what: str) -> Score:
        """The share of `total` calls that have no fault. A call in doubt could go either way."""
        reason = f"{len(faults)} of {count(total, 'call')} {what}"
        high = 1 - len(faults) / total
        low = (total - len(faults) - len(doubts)) / total
        reason += f": {listed([fault.note for fault in faults])}" if faults else ""
        if not doubts:
            return self.score(low, reason, evidence=blame(faults))
        return self.between(low, high, reason, listed(doubts), evidence=blame(faults))


def blame(faults: Iterable[Mistake]) -> tuple[Evidence, ...]:
    """One piece of evidence for each distinct fault, with all the calls that have it."""
    alike: dict[tuple[str, str | None, str, int], list[Mistake]] = {}
    for number, fault in enumerate(faults):
        apart = number if fault.kind == "missing_call" else 0  # it has no position to be counted by
        alike.setdefault((fault.kind, fault.tool, fault.detail[:_LONGEST_DETAIL], apart), []).append(fault)
    evidence = []
    for (kind, tool, detail, _), same in islice(alike.items(), MOST_FAULTS):
        calls = [fault.call for fault in same if fault.call is not None]
        evidence.append(Evidence(same[0].note, detail, kind=kind, tool=tool, calls=calls))
    return tuple(evidence)


def arguments_key(arguments: Any) -> str:
    """Equal for calls with the same arguments, in any order."""
    try:
        return json.dumps(arguments, sort_keys=True, default=str)
    except TypeError:  # Keys that JSON cannot hold or order.
        return repr(arguments)


def scalars(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text and number in a call's arguments, with the nearest key above it."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from scalars(member, str(name))
    elif isinstance(value, list | tuple):
        for member in value:
            yield from scalars(member, key)
    else:
        yield key, "" if value is None or isinstance(value, bool) else str(value)


def overlap(shared: int, made: int, expected: int) -> tuple[Score, Score]:
    """Precision and recall, as children that only inform."""
    precision = Score(shared / made if made else 0, f"{shared} of {made} were expected", name="precision")
    return precision, Score(shared / expected, f"{shared} of {expected} expected were found", name="recall")


def texts(given: Iterable[Any] | str, role: str) -> tuple[str, ...]:
    """Names or phrases, whether given one by one or in a list."""
    flat: list[str] = []
    for member in (given,) if isinstance(given, str) else given:
        if isinstance(member, list | tuple | set | frozenset):
            if not member:
                raise UsageError(f"{role} got an empty list; give at least one text")
            flat += texts(sorted(member) if isinstance(member, set | frozenset) else member, role)
        elif isinstance(member, str) and member.strip():
            flat.append(member)
        else:
            raise UsageError(f"{role} takes text that is not blank, not {member!r}")
    return tuple(flat)


def positive(amount: Any, role: str) -> None:
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 < amount < math.inf:
        raise UsageError(f"{role} must be a number above 0, not {amount!r}")


def one_of(choices: Sequence[str], mode: str) -> None:
    if mode not in choices:
        raise UsageError(f"mode={mode!r} is unknown; use {', '.join(choices)}")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(notes: Sequence[str], separator: str = "; ") -> str:
    if (more := len(notes) - MOST_LISTED) > 0:
        notes = [*notes[:MOST_LISTED], f"and {more} more"]
    return separator.join(notes)


def clip(text: str, limit: int = 160) -> str:
    line = " ".join(text[: limit + 1].split())
    return line if len(text) <= limit else line[:limit] + "…"


def show(value: Any) -> str:
    """A value as JSON, so that 1, "1" and true look different."""
    if isinstance(value, str):
        return _to_json(value if len(value) <= 160 else value[:160] + "…")
    return clip(_to_json(value))

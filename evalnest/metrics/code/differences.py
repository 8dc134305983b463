"""Describes how the actual calls differ from the expected ones."""

from collections.abc import Sequence
from typing import Any

from evalnest.metrics.code.pairing import Edges, Pairs
from evalnest.metrics.code.scoring import MOST_BLAMED, MOST_LISTED, clip, listed, show
from evalnest.model import ExpectedCall, ToolCall
from evalnest.model.matchers import Undecided, is_matcher, matches, show_matcher

_MOST_CALLS_IN_A_DIFF = 50
_ABSENT = object()


def differences(
    wanted: Sequence[ExpectedCall],
    calls: Sequence[ToolCall],
    pairs: Pairs,
    edges: Edges,
    namesakes: Edges,
    strict: bool,
) -> tuple[list[str], list[int]]:
    """A note for each unmatched expected call, and the closest actual calls that it was compared with."""
    notes: list[str] = []
    unpaired = set(range(len(calls))) - pairs.keys()
    spare = set(unpaired)
    for number in sorted(set(range(len(wanted))) - set(pairs.values())):
        expected = wanted[number]
        if len(notes) >= MOST_LISTED:  # only counted from here on
            notes.append("")
        elif misplaced := [index for index in edges[number] if index in spare]:
            spare.remove(misplaced[0])
            notes.append(f"{_signature(expected)} was called out of order")
        elif near := {i: _faults(expected, calls[i]) for i in namesakes[number] if i in spare}:
            nearest = min(near, key=lambda index: len(near[index]))
            spare.remove(nearest)
            notes.append(f"{expected.name}: {listed([_fault(*fault) for fault in near[nearest]], ', ')}")
        else:
            again = " (the call that fits it is already matched)" if edges[number] else ""
            notes.append(f"{_signature(expected)} is missing{again}")
    if strict:
        notes += [f"{_signature(calls[index])} was not expected" for index in sorted(spare)]
    return notes, sorted(unpaired if strict else unpaired - spare)[:MOST_BLAMED]


def _faults(expected: ExpectedCall, call: ToolCall) -> list[tuple[str, Any, Any]]:
    """Each argument that differs, with both values."""
    if is_matcher(expected.arguments) or not isinstance(call.arguments, dict):
        return [("the arguments", expected.arguments, call.arguments)]
    found = [
        (key, value, call.arguments.get(key, _ABSENT)) for key, value in (expected.arguments or {}).items()
    ]
    return [fault for fault in found if _differs(*fault[1:])]


def _differs(expected: Any, actual: Any) -> bool:
    try:
        return actual is _ABSENT or not matches(expected, actual)
    except Undecided:
        return False


def _fault(path: str, expected: Any, actual: Any) -> str:
    """Names the innermost place at which two values differ, since long ones look alike when cut short."""
    inner: list[tuple[str, Any, Any]] = []
    if isinstance(expected, list | tuple) and isinstance(actual, list) and len(expected) == len(actual):
        inner = [(f"{path}[{index}]", member, actual[index]) for index, member in enumerate(expected)]
    elif isinstance(expected, dict) and isinstance(actual, dict) and not is_matcher(expected):
        inner = [
            (f"{path}.{key}", expected.get(key, _ABSENT), actual.get(key, _ABSENT))
            for key in expected | actual
        ]
    for fault in inner:
        if _differs(*fault[1:]):
            return _fault(*fault)
    due = "nothing" if expected is _ABSENT else _show_expected(expected)
    return f"expected {path} = {due}, got {'nothing' if actual is _ABSENT else show(actual)}"


def _show_expected(value: Any) -> str:
    return show_matcher(value) if is_matcher(value) else show(value)


def _signature(call: ExpectedCall | ToolCall) -> str:
    arguments = call.arguments
    shown = _show_expected if isinstance(call, ExpectedCall) else show
    if not isinstance(arguments, dict) or is_matcher(arguments):
        return f"{call.name}({'' if arguments is None else shown(arguments)})"
    members = ", ".join([f"{key}={shown(value)}" for key, value in arguments.items()])
    return f"{call.name}({clip(members, 240)})"


def diff(wanted: Sequence[ExpectedCall], calls: Sequence[ToolCall], pairs: Pairs) -> str:
    matched = set(pairs.values())
    lines: list[tuple[str, ExpectedCall | ToolCall]]
    lines = [("-", expected) for number, expected in enumerate(wanted) if number not in matched]
    lines += [(" " if index in pairs else "+", call) for index, call in enumerate(calls)]
    shown = [f"{sign} {_signature(call)}" for sign, call in lines[:_MOST_CALLS_IN_A_DIFF]]
    more = len(lines) - len(shown)
    return "\n".join([*shown, f"  and {more} more"] if more else shown)

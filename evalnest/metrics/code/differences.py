"""Describes how the actual calls differ from the expected ones."""

from collections.abc import Collection, Sequence
from typing import Any

from evalnest.metrics.code.execution import tool_of
from evalnest.metrics.code.pairing import Edges, Pairs
from evalnest.metrics.code.scoring import MOST_FAULTS, Mistake, clip, listed, show
from evalnest.model import ExpectedCall, ToolCall
from evalnest.model.matchers import Undecided, is_matcher, matches, may_be_absent, show_matcher
from evalnest.model.paths import ABSENT

_MOST_CALLS_IN_A_DIFF = 50


def differences(
    wanted: Sequence[ExpectedCall],
    calls: Sequence[ToolCall],
    pairs: Pairs,
    edges: Edges,
    namesakes: Edges,
    strict: bool,
) -> list[Mistake]:
    """A fault for each unmatched expected call, blaming the closest actual call if there is one."""
    faults: list[Mistake] = []
    spare = set(range(len(calls))) - pairs.keys()
    not_run = {tool_of(call): at for at, call in enumerate(calls) if tool_of(call) != call.name}
    for number in sorted(set(range(len(wanted))) - set(pairs.values())):
        expected, tool = wanted[number], wanted[number].name
        if len(faults) >= MOST_FAULTS:  # Finding the closest call takes time, and these are only counted.
            faults.append(Mistake("missing_call", f"{tool} is missing", tool))
        elif misplaced := [index for index in edges[number] if index in spare]:
            spare.remove(misplaced[0])
            faults.append(
                Mistake("wrong_order", f"{_signature(expected)} was called out of order", tool, misplaced[0])
            )
        elif near := {i: _faults(expected, calls[i]) for i in namesakes[number] if i in spare}:
            nearest = min(near, key=lambda index: len(near[index]))
            spare.remove(nearest)
            note = f"{tool}: {listed([describe_difference(*fault) for fault in near[nearest]], ', ')}"
            faults.append(
                Mistake("wrong_argument", note, tool, nearest, ", ".join(key for key, _, _ in near[nearest]))
            )
        elif tool in not_run:
            spare.remove(at := not_run.pop(tool))
            faults.append(Mistake("not_run", f"{_signature(expected)} was not run", tool, at))
        else:
            again = " (the call that fits it is already matched)" if edges[number] else ""
            faults.append(Mistake("missing_call", f"{_signature(expected)} is missing{again}", tool))
    for at in sorted(spare) if strict else ():
        faults.append(
            Mistake("unexpected_call", f"{_signature(calls[at])} was not expected", tool_of(calls[at]), at)
        )
    return faults


def _faults(expected: ExpectedCall, call: ToolCall) -> list[tuple[str, Any, Any]]:
    """Each argument that differs, with both values."""
    if is_matcher(expected.arguments) or not isinstance(call.arguments, dict):
        return [("the arguments", expected.arguments, call.arguments)]
    found = [
        (key, value, call.arguments.get(key, ABSENT)) for key, value in (expected.arguments or {}).items()
    ]
    return [fault for fault in found if _differs(*fault[1:])]


def _differs(expected: Any, actual: Any) -> bool:
    try:
        return not (may_be_absent(expected) if actual is ABSENT else matches(expected, actual))
    except Undecided:
        return False


def describe_difference(path: str, expected: Any, actual: Any) -> str:
    """Names the innermost place at which two values differ, since long ones look alike when cut short."""
    inner: list[tuple[str, Any, Any]] = []
    if isinstance(expected, list | tuple) and isinstance(actual, list) and len(expected) == len(actual):
        inner = [(f"{path}[{index}]", member, actual[index]) for index, member in enumerate(expected)]
    elif isinstance(expected, dict) and isinstance(actual, dict) and not is_matcher(expected):
        inner = [
            (f"{path}.{key}" if path else str(key), expected.get(key, ABSENT), actual.get(key, ABSENT))
            for key in expected | actual
        ]
    for fault in inner:
        if _differs(*fault[1:]):
            return describe_difference(*fault)
    return mismatch(path or "the response", expected, actual)


def mismatch(path: str, expected: Any, actual: Any) -> str:
    due = "nothing" if expected is ABSENT else _show_expected(expected)
    return f"expected {path} = {due}, got {'nothing' if actual is ABSENT else show(actual)}"


def _show_expected(value: Any) -> str:
    return show_matcher(value) if is_matcher(value) else show(value)


def _signature(call: ExpectedCall | ToolCall, first: Collection[str] = ()) -> str:
    """The arguments named in `first` lead, since a long signature loses its end."""
    arguments = call.arguments
    shown = _show_expected if isinstance(call, ExpectedCall) else show
    if not isinstance(arguments, dict) or is_matcher(arguments):
        return f"{call.name}({'' if arguments is None else shown(arguments)})"
    keys = sorted(arguments, key=lambda key: key not in first)
    members = ", ".join([f"{key}={shown(arguments[key])}" for key in keys])
    return f"{call.name}({clip(members, 240)})"


def diff(
    wanted: Sequence[ExpectedCall], calls: Sequence[ToolCall], pairs: Pairs, faults: Sequence[Mistake]
) -> str:
    wrong = {key for fault in faults if fault.kind == "wrong_argument" for key in fault.detail.split(", ")}
    matched = set(pairs.values())
    lines: list[tuple[str, ExpectedCall | ToolCall]]
    lines = [("-", expected) for number, expected in enumerate(wanted) if number not in matched]
    lines += [(" " if index in pairs else "+", call) for index, call in enumerate(calls)]
    shown = [f"{sign} {_signature(call, wrong)}" for sign, call in lines[:_MOST_CALLS_IN_A_DIFF]]
    more = len(lines) - len(shown)
    return "\n".join([*shown, f"  and {more} more"] if more else shown)

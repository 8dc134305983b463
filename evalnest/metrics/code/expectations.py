"""Comparing the calls that were made with the calls that were expected."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from attrs import evolve

from evalnest.metrics.code.differences import diff, differences
from evalnest.metrics.code.execution import score_as_run
from evalnest.metrics.code.pairing import Edges, Pairs, pair_freely, pair_in_order
from evalnest.metrics.code.scoring import (
    NO_CALL_RECORD,
    Mistake,
    ScoreFactory,
    blame,
    count,
    listed,
    one_of,
    overlap,
    texts,
)
from evalnest.model import Case, Evidence, ExpectedCall, Item, Score, ToolCall, ToolOutcome, UsageError
from evalnest.model.matchers import (
    KEY,
    Undecided,
    holds_predicate,
    is_matcher,
    matches,
    may_be_absent,
    unusable,
)
from evalnest.model.metric import Check

Mode = Literal["any_order", "in_order", "exact"]
NOTHING_EXPECTED = "no call is expected"
_FEW_CALLS = 8
_UNCAPTURED = object()
_Buckets = dict[tuple[str, str], dict[Any, list[int]]]
"""For a tool and one of its arguments, the calls that gave each value."""


def tool_calls_match(
    expected: Iterable[ExpectedCall | str] | None = None,
    *,
    mode: Mode = "any_order",
    allow_extra: bool | None = None,
    allow_extra_arguments: bool = True,
    tools: Iterable[str] | str | None = None,
    ignore_arguments: Iterable[str] | str = (),
    first_only: bool = False,
    skip_failed: bool = False,
    per_turn: Iterable[int] = (),
    threshold: float = 1.0,
    name: str = "tool_calls_match",
) -> Check:
    """The share of expected calls that each have an actual call of their own. It passes when all do.

    `expected` defaults to the item's. `in_order` also requires their order, and `exact` forbids other calls
    too, as `allow_extra=False` does in any mode. Calls from one model response have no order.
    With `allow_extra_arguments=False`, a call may have no arguments but the expected ones.

    `tools` limits both sides to those tools, and its names may hold `*`. `ignore_arguments` names arguments
    that are not compared, as `summary` for every tool or `transfer.summary` for one. `first_only` looks only
    at the first call of each tool, and `skip_failed` leaves out calls that failed or did not run.
    `per_turn=[2, 0, 1]` says how many of the expected calls belong to each of the user's turns after the
    case's history, and a call made in another turn does not count.
    """
    one_of(get_args(Mode), mode)
    if mode == "exact" and allow_extra:
        raise UsageError("mode='exact' allows no extra calls; use mode='in_order'")
    given = given_calls(expected)
    only = None if tools is None else texts([tools if isinstance(tools, str) else [*tools]], "tools")
    ignored = frozenset(texts(ignore_arguments, "ignore_arguments"))
    sizes = list(per_turn)
    if not all(isinstance(size, int) and size >= 0 for size in sizes):
        raise UsageError(f"per_turn needs a number of calls for each turn, not {sizes!r:.60}")
    ordered, strict = mode != "any_order", mode == "exact" or allow_extra is False
    mark = ScoreFactory(name, threshold)
    passed = mark.score(1, "every expected call was made")
    unrecorded, no_expectation = mark.not_measured(NO_CALL_RECORD), mark.no_expectation("expected_calls")
    nothing_expected = mark.not_applicable(NOTHING_EXPECTED)
    out_of_scope = mark.no_expectation(f"expected call of {', '.join(only or ())}")

    def in_scope(tool: str) -> bool:
        return only is None or any(fnmatchcase(tool, pattern) for pattern in only)

    def run(item: Item) -> Score:
        wanted: Sequence[ExpectedCall] | None = item.expected_calls if given is None else given
        if wanted is None:
            return no_expectation
        due: Sequence[int] = ()
        if sizes:
            if sum(sizes) != len(wanted):
                return mark.not_measured(f"per_turn adds up to {sum(sizes)}, and not to {len(wanted)}")
            each = [turn for turn, size in enumerate(sizes, 1) for _ in range(size)]
            due = [turn for turn, call in zip(each, wanted, strict=True) if in_scope(call.name)]
        if only or ignored:
            wanted = [_without(ignored, call) for call in wanted if in_scope(call.name)]
        if not wanted and not strict:
            return out_of_scope if only else nothing_expected
        calls: Sequence[ToolCall] | None = item.tool_calls
        if calls is None:
            return unrecorded
        places: Sequence[int] = range(len(calls))
        if only:
            places = [at for at in places if in_scope(calls[at].name)]
        if skip_failed:
            places = [
                at for at in places if calls[at].outcome not in (ToolOutcome.ERROR, ToolOutcome.NOT_RUN)
            ]
        if first_only:
            places = sorted({calls[at].name: at for at in reversed(places)}.values())

        def compare(ran: Sequence[ToolCall]) -> Score:
            kept = [ran[at] for at in places] if len(places) < len(ran) else ran
            if not allow_extra_arguments and (extra := _extra_arguments(wanted, kept, ignored)):
                return mark.failed(extra)
            if not due and (not strict or len(kept) == len(wanted)) and _first_fit(wanted, kept, ordered):
                return passed
            turns = turns_of(item)
            order = [turns[at] for at in places] if ordered else None
            score = _compare(mark, wanted, kept, places, order, strict)
            if score is None and due:
                score = _mistimed(mark, item, wanted, due, ran, places, ordered=ordered, last=len(sizes))
            return score or passed

        score = score_as_run(mark, calls, compare)
        return mark.unless_hidden(score, item) if strict else score

    rare = (not allow_extra_arguments, first_only, skip_failed, sizes)
    return Check(
        name,
        run,
        (given, mode, strict, threshold, only, sorted(ignored), *(rare if any(rare) else ())),
        reads=frozenset({"tool_calls", "expected_calls"} if given is None else {"tool_calls"}),
        blocking=holds_predicate([call.arguments for call in given or ()]),
    )


def _mistimed(
    mark: ScoreFactory,
    item: Item,
    wanted: Sequence[ExpectedCall],
    due: Sequence[int],
    calls: Sequence[ToolCall],
    places: Sequence[int],
    *,
    ordered: bool,
    last: int,
) -> Score | None:
    """The score of the user's first turn that lacks a call of its own."""
    before, later = (
        sum(said.role == "user" for said in part) for part in (item.query_messages, item.response_messages)
    )
    turn, made_in = min(before, max(last - later, 1)), []  # Turns beyond the listed number are history.
    for said in item.response_messages:
        turn += said.role == "user"
        made_in += [turn] * len(said.calls)
    if len(made_in) != len(calls):
        return mark.not_measured("the record does not say in which turn each call was made")
    responses = turns_of(item)
    for turn in dict.fromkeys(due):
        own = [call for call, due_in in zip(wanted, due, strict=True) if due_in == turn]
        made = [at for at in places if made_in[at] == turn]
        order = [responses[at] for at in made] if ordered else None
        if score := _compare(mark, own, [calls[at] for at in made], made, order, strict=False):
            return evolve(score, reason=f"in turn {turn}, {score.reason}")
    return None


def _extra_arguments(
    wanted: Sequence[ExpectedCall], calls: Sequence[ToolCall], ignored: frozenset[str]
) -> list[Mistake]:
    """For each expectation, if every call of its tool has an argument that it does not name."""
    faults = []
    for each in wanted:
        if each.arguments is None or is_matcher(each.arguments):
            continue
        known = {*each.arguments, *[name.removeprefix(f"{each.name}.") for name in ignored]}
        given = [call.arguments for call in calls if call.name == each.name]
        extras = [sorted({*keys} - known) for keys in given if isinstance(keys, dict)]
        if extras and all(extras):
            note = f"{each.name} was also given {', '.join(extras[0])}"
            faults.append(Mistake("wrong_argument", note, each.name, detail=extras[0][0]))
    return faults


def _without(ignored: frozenset[str], call: ExpectedCall) -> ExpectedCall:
    if not ignored or not call.arguments or is_matcher(call.arguments):
        return call
    kept = {
        key: value for key, value in call.arguments.items() if ignored.isdisjoint((key, f"{call.name}.{key}"))
    }
    return ExpectedCall(call.name, kept)


def given_calls(expected: Iterable[ExpectedCall | str] | None) -> tuple[ExpectedCall, ...] | None:
    """Check and convert a metric's expected calls in the same way as a case's."""
    if expected in get_args(Mode):
        raise UsageError(f"{expected!r} is a mode, not a tool; write mode={expected!r}")
    calls = Case("", expected_calls=expected).expected_calls
    if problem := _broken(calls or ()):
        raise UsageError(problem)
    return calls


def turns_of(item: Item) -> list[int]:
    """For each of the item's calls, the number of the model response that made it."""
    return [turn for turn, message in enumerate(item.response_messages) for _ in message.calls]


def _satisfies(arguments: Mapping[str, Any], call: ToolCall) -> bool:
    actual = call.arguments
    if actual is None:
        raise Undecided(f"the arguments of {call.name} were not recorded")
    if KEY in arguments and is_matcher(arguments):
        return matches(arguments, actual)
    if not isinstance(actual, dict):
        return False
    for key, value in arguments.items():  # a generator would double the cost of a check
        if not (matches(value, actual[key]) if key in actual else may_be_absent(value)):
            return False
    return True


def _first_fit(wanted: Sequence[ExpectedCall], calls: Sequence[ToolCall], ordered: bool) -> bool:
    """Fast path: greedy pairing. If it fails, maximum matching may still pass."""
    free = list(calls)
    try:
        for expected in wanted:
            for index, call in enumerate(free):
                if call.name == expected.name and (
                    not expected.arguments or _satisfies(expected.arguments, call)
                ):
                    del free[0 if ordered else index : index + 1]
                    break
            else:
                return False
    except (Undecided, AttributeError):  # the full comparison says what is wrong
        return False
    return True


def _broken(wanted: Sequence[ExpectedCall]) -> str | None:
    for expected in wanted:
        if problem := unusable(expected.arguments):
            return f"{problem} (in the expected call of {expected.name})"
    return None


def candidates(wanted: Sequence[ExpectedCall], calls: Sequence[ToolCall]) -> list[list[int]]:
    """For each expected call, the actual calls of the same tool."""
    by_name: dict[str, list[int]] = {}
    for index, call in enumerate(calls):
        by_name.setdefault(call.name, []).append(index)
    return [by_name.get(expected.name, []) for expected in wanted]


def _candidates_by_argument(
    expected: ExpectedCall, namesakes: list[int], calls: Sequence[ToolCall], buckets: _Buckets
) -> list[int]:
    """Narrow the candidates by the most selective plain argument, to avoid trying every pair."""
    fewest = namesakes
    for key, value in () if is_matcher(expected.arguments) else (expected.arguments or {}).items():
        if not isinstance(value, str | int | float):
            continue
        by_value = buckets.setdefault((expected.name, key), {})
        if not by_value:
            by_value[_UNCAPTURED] = [index for index in namesakes if calls[index].arguments is None]
            for index in namesakes:
                given = calls[index].arguments
                if isinstance(given, dict) and isinstance(given.get(key), str | int | float):
                    by_value.setdefault(given[key], []).append(index)
        fewest = min(fewest, [*by_value.get(value, ()), *by_value[_UNCAPTURED]], key=len)
    return fewest


def _compare(
    mark: ScoreFactory,
    wanted: Sequence[ExpectedCall],
    calls: Sequence[ToolCall],
    places: Sequence[int],
    turns: Sequence[int] | None,
    strict: bool,
) -> Score | None:
    """The score of anything short of a full match. `places` has each call's position in the item."""
    if problem := _broken(wanted):
        return mark.not_measured(problem)
    namesakes = candidates(wanted, calls)
    certain: list[list[int]] = [[] for _ in wanted]
    possible: list[list[int]] = [[] for _ in wanted]
    buckets: _Buckets = {}
    doubt = ""
    for number, expected in enumerate(wanted):
        crowded = len(namesakes[number]) > _FEW_CALLS
        for index in (
            _candidates_by_argument(expected, namesakes[number], calls, buckets)
            if crowded
            else namesakes[number]
        ):
            try:
                if expected.arguments and not _satisfies(expected.arguments, calls[index]):
                    continue
                certain[number].append(index)
            except Undecided as error:
                doubt = str(error)
                if calls[index].arguments is not None:  # a matcher broke, and may be slow to break again
                    return mark.unusable(doubt)
            possible[number].append(index)

    def pair(edges: Edges) -> Pairs:
        return pair_freely(edges) if turns is None else pair_in_order(edges, turns)

    total = max(len(wanted), len(calls)) if strict else len(wanted)
    pairs = pair(possible)
    surely = len(pair(certain)) if doubt else len(pairs)
    if surely == total:
        return None
    faults = differences(wanted, calls, pairs, possible, namesakes, strict)
    placed = [fault if fault.call is None else fault._replace(call=places[fault.call]) for fault in faults]
    notes = listed([fault.note for fault in faults])
    reason = f"{len(pairs)} of {count(len(wanted), 'expected call')} matched: {notes}"
    return mark.between(
        surely / total,
        len(pairs) / total,
        reason,
        doubt,
        evidence=(
            Evidence("expected (-) against made (+)", diff(wanted, calls, pairs, faults)),
            *blame(placed),
        ),
        children=overlap(len(pairs), len(calls), len(wanted)) if wanted and not doubt else (),
    )

"""Metrics over which tools were called and how often. Names compare without regard to case."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from evalnest.metrics.code.execution import has_results, score_as_run, tool_of
from evalnest.metrics.code.scoring import (
    FULL_OVERLAP,
    NO_CALL_RECORD,
    NO_CALLS,
    NOTHING,
    Mistake,
    ScoreFactory,
    arguments_key,
    blame,
    count,
    listed,
    overlap,
    positive,
    texts,
)
from evalnest.model import Item, Score, ToolCall, ToolOutcome
from evalnest.model.metric import Check

_MOST_REMEMBERED = 256


def tool_called(*names: str | Iterable[str], any_of: bool = False, name: str = "tool_called") -> Check:
    """Every named tool was called, or with `any_of` at least one. With no name, some tool was."""
    wanted = texts(names, name)
    called = called_scorer(ScoreFactory(name), wanted, any_of=any_of)
    return Check(name, lambda item: called(item.tool_calls), (wanted, any_of), reads=NOTHING)


def called_scorer(
    mark: ScoreFactory, wanted: Sequence[str], *, any_of: bool
) -> Callable[[Sequence[ToolCall] | None], Score]:
    folded = {tool.casefold() for tool in wanted}
    one_is_enough = any_of or len(folded) <= 1
    passed = mark.score(1, f"called {(' or ' if any_of else ', ').join(wanted) or 'a tool'}")
    unrecorded = mark.not_measured(NO_CALL_RECORD)
    idle_reason = f"{', '.join(wanted)} not called; {NO_CALLS}" if wanted else NO_CALLS
    idle = mark.score(0, idle_reason, evidence=blame(map(_missing, wanted)))
    none_ran = mark.score(0, "no call was run")
    ok = ToolOutcome.OK
    known: dict[tuple[str, ...], Score] = {}  # Most runs call the same few tools.

    def by_names(names: tuple[str, ...]) -> Score:
        made = {tool.casefold(): tool for tool in names}
        missing = [tool for tool in wanted if tool.casefold() not in made]
        if not missing or (any_of and len(missing) < len(wanted)):
            return passed
        reason = f"{', '.join(missing)} not called; called {listed([*made.values()], ', ')}"
        return mark.score(0, reason, evidence=blame(map(_missing, missing)))

    def compare(calls: Sequence[ToolCall]) -> Score:
        if not wanted:
            return passed if any(call.name == tool_of(call) for call in calls) else none_ran
        found = known.get(names := tuple({call.name: None for call in calls}))
        if found is None:
            found = by_names(names)
            if len(known) < _MOST_REMEMBERED:
                known[names] = found
        return found

    def score(calls: Sequence[ToolCall] | None) -> Score:
        if not calls:
            return unrecorded if calls is None else idle
        if one_is_enough:  # the usual case, settled without comparing sets of names
            for call in calls:
                if not folded or call.name.casefold() in folded:
                    if call.outcome is ok or not has_results(calls):
                        return passed
                    break
        return score_as_run(mark, calls, compare)

    return score


def _missing(tool: str) -> Mistake:
    return Mistake("missing_call", f"{tool} was not called", tool)


def _unexpected(position: int, call: ToolCall) -> Mistake:
    return Mistake("unexpected_call", f"{call.name} was not expected", tool_of(call), position)


def tool_selection(
    expected: Iterable[str] | str | None = None,
    *,
    forbidden: Iterable[str] | str = (),
    count_repeats: bool = True,
    threshold: float = 0.7,
    name: str = "tool_selection",
) -> Check:
    """The F1 of the tools called against `expected`, or against the item's expected calls.

    Precision and recall are its children. Calling a `forbidden` tool scores 0. With `count_repeats=False`
    each tool counts once, however often it was called or expected.
    """
    given = None if expected is None else texts(expected, name)
    banned = frozenset(tool.casefold() for tool in texts(forbidden, "forbidden"))
    mark = ScoreFactory(name, threshold)
    passed = mark.score(1, "called the expected tools and no others", children=FULL_OVERLAP)
    allowed = mark.score(1, "no forbidden tool was called")
    unrecorded = mark.not_measured(NO_CALL_RECORD)
    no_expectation = mark.no_expectation("expected_calls")
    nothing_expected = mark.not_applicable("no tool is expected")

    def tally(tools: Iterable[str]) -> Counter[str]:
        folded = [tool.casefold() for tool in tools]
        return Counter(folded if count_repeats else list(dict.fromkeys(folded)))

    def run(item: Item) -> Score:
        wanted = [call.name for call in item.expected_calls or ()] if given is None else given
        if not wanted and not banned:
            return no_expectation if given is None and item.expected_calls is None else nothing_expected
        if (calls := item.tool_calls) is None:
            return unrecorded
        if banned and (used := [each for each in enumerate(calls) if each[1].name.casefold() in banned]):
            names = listed([*dict.fromkeys(call.name for _, call in used)], ", ")
            evidence = blame(_unexpected(*each) for each in used)
            return Score(0, f"called the forbidden {names}", name=name, evidence=evidence)
        score = score_as_run(mark, calls, lambda ran: compare(wanted, ran)) if wanted else allowed
        return mark.unless_hidden(score, item) if banned else score

    def compare(wanted: Sequence[str], calls: Sequence[ToolCall]) -> Score:
        names = [call.name for call in calls]
        made, due = tally(names), tally(wanted)
        if made == due:
            return passed
        shared = (made & due).total()
        spelling = {tool.casefold(): tool for tool in (*names, *wanted)}
        reason = "; ".join(
            f"{label} {listed([_times(spelling[tool], times) for tool, times in tools.items()], ', ')}"
            for label, tools in (("missing", due - made), ("extra", made - due))
            if tools
        )
        f1 = 2 * shared / (made.total() + due.total())
        children, expected_tools = overlap(shared, made.total(), due.total()), set(due)
        faults = [_missing(spelling[tool]) for tool in due - made]
        for at, call in enumerate(calls):
            due[tool := call.name.casefold()] -= 1
            if due[tool] < 0 and (count_repeats or tool not in expected_tools):
                faults.append(_unexpected(at, call))
        return mark.score(f1, reason, children=children, evidence=blame(faults))

    return Check(name, run, (given, banned, count_repeats, threshold), reads=NOTHING)


def _times(tool: str, times: int) -> str:
    return tool if times == 1 else f"{tool} ×{times}"


def tool_efficiency(
    max_calls: int = 10, *, max_seconds: float = 30, threshold: float = 0.7, name: str = "tool_efficiency"
) -> Check:
    """Starts at 1, and loses 0.1 per call over `max_calls`.

    Where every call is timed, that is averaged with a term that loses 0.05 per second over `max_seconds`.
    Each tool called more than once then costs 0.05, or 0.05 per exact repeat if there are several.
    """
    positive(max_calls, "max_calls")
    positive(max_seconds, "max_seconds")
    mark = ScoreFactory(name, threshold)
    passed = mark.score(1, "no excess and no repeats")

    def run(item: Item) -> Score:
        calls = item.tool_calls
        if not calls:
            return mark.without_calls(calls)
        notes, repeated, possible_repeats = [], [], 0
        value = max(0, 1 - 0.1 * max(0, len(calls) - max_calls))
        if value < 1:
            notes.append(f"{count(len(calls), 'call')}, over the limit of {max_calls}")
        durations = [call.duration for call in calls if call.duration is not None]
        if len(durations) == len(calls):
            seconds = sum(durations)
            value = (value + max(0, 1 - 0.05 * max(0, seconds - max_seconds))) / 2
            if seconds > max_seconds:
                notes.append(f"{seconds:g} s in tools, over the limit of {max_seconds:g} s")
        by_tool: dict[str, list[ToolCall]] = {}
        for call in calls:
            by_tool.setdefault(call.name, []).append(call)
        for tool, own in by_tool.items():
            if len(own) > 1:
                repeats, at_most = _exact_repeats(own)
                possible_repeats += max(1, at_most) - max(1, repeats)
                value -= 0.05 * max(1, repeats)
                notes.append(
                    _times(tool, len(own)) + (f" ({count(repeats, 'exact repeat')})" * bool(repeats))
                )
                repeated.append(Mistake("repeated_call", notes[-1], tool))
        if not notes:
            return passed
        low, doubt = value - 0.05 * possible_repeats, "the arguments of repeated calls were not recorded"
        return mark.between(max(0, low), max(0, value), listed(notes), doubt, evidence=blame(repeated))

    return Check(name, run, (max_calls, max_seconds, threshold), reads=frozenset({"tool_calls"}))


def _exact_repeats(calls: Sequence[ToolCall]) -> tuple[int, int]:
    """The fewest and the most that there can be, since a call without arguments on record may be one."""
    captured = [call.arguments for call in calls if call.arguments is not None]
    distinct = len(set(map(arguments_key, captured)))
    return len(captured) - distinct, len(calls) - max(distinct, 1)

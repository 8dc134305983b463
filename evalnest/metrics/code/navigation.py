"""How closely the path of tools follows the expected one. Only names count here, not arguments."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, get_args

from evalnest.metrics.code.execution import score_as_run, tool_of
from evalnest.metrics.code.expectations import (
    NOTHING_EXPECTED,
    candidates,
    given_calls,
    turns_of,
)
from evalnest.metrics.code.pairing import Pairs, pair_freely, pair_in_order
from evalnest.metrics.code.scoring import (
    FULL_OVERLAP,
    NO_CALL_RECORD,
    NOTHING,
    Mistake,
    ScoreFactory,
    blame,
    clip,
    count,
    one_of,
    overlap,
)
from evalnest.model import ExpectedCall, Item, Score, ToolCall
from evalnest.model.metric import Check

Mode = Literal["edit_distance", "exact_match", "in_order_match", "any_order_match"]


def navigation_efficiency(
    expected: Iterable[ExpectedCall | str] | None = None,
    *,
    mode: Mode = "edit_distance",
    threshold: float = 0.7,
    name: str = "navigation_efficiency",
) -> Check:
    """One minus the edit distance between the two paths, over the longer one's length.

    The other modes score 1 or 0: the paths are the same, the expected one is a subsequence, or its steps
    all occur. Precision and recall are children. Calls from one model response have no order.
    """
    from rapidfuzz.distance import Levenshtein

    one_of(get_args(Mode), mode)
    given = given_calls(expected)
    mark = ScoreFactory(name, threshold)
    passed = mark.score(1, "took the expected path", children=FULL_OVERLAP)
    unrecorded, no_expectation = mark.not_measured(NO_CALL_RECORD), mark.no_expectation("expected_calls")
    nothing_expected = mark.not_applicable(NOTHING_EXPECTED)

    def run(item: Item) -> Score:
        wanted = item.expected_calls if given is None else given
        if not wanted:
            return no_expectation if wanted is None else nothing_expected
        if item.tool_calls is None:
            return unrecorded
        return score_as_run(mark, item.tool_calls, lambda ran: compare(wanted, ran, turns_of(item)))

    def compare(wanted: Sequence[ExpectedCall], ran: Sequence[ToolCall], turns: Sequence[int]) -> Score:
        route = [call.name for call in wanted]
        if [call.name for call in ran] == route:
            return passed
        # A fixed order within each turn keeps the score from depending on the recorded one.
        made = sorted(zip(turns, ran, strict=True), key=lambda pair: (pair[0], pair[1].name))
        calls = [call for _, call in made]
        edges = candidates(wanted, calls)
        in_order, shared = pair_in_order(edges, turns), len(pair_freely(edges))
        path = _aligned(calls, turns, in_order)
        if path == route:
            return passed
        reason = f"expected {clip(' → '.join(route), 300)}; took {clip(' → '.join(path), 300) or 'no step'}"
        if mode == "edit_distance":
            edits = Levenshtein.distance(path, route)
            value, reason = 1 - edits / max(len(path), len(route)), f"{count(edits, 'edit')} apart: {reason}"
        else:
            reached = {"exact_match": 0, "in_order_match": len(in_order), "any_order_match": shared}[mode]
            value = float(reached == len(route))
        faults = [
            Mistake("missing_call", f"{tool} is missing", tool) for tool in Counter(route) - Counter(path)
        ]
        if mode in ("edit_distance", "exact_match"):
            extra = Counter(path) - Counter(route)
            faults += [
                Mistake("unexpected_call", f"{call.name} was not expected", tool_of(call), at)
                for at, call in enumerate(ran)
                if call.name in extra
            ]
        if not faults and value < 1:
            faults.append(Mistake("wrong_order", "the steps are out of order"))
        children = overlap(shared, len(path), len(route))
        return mark.score(value, reason, children=children, evidence=blame(faults))

    return Check(name, run, (given and [call.name for call in given], mode, threshold), reads=NOTHING)


def _aligned(calls: Sequence[ToolCall], turns: Sequence[int], pairs: Pairs) -> list[str]:
    """The path taken, with each turn's calls in the expected order and its others in the gaps."""
    path: list[str] = []
    step = 0
    for _, group in groupby(range(len(calls)), key=turns.__getitem__):
        turn = list(group)
        spare = [calls[index].name for index in turn if index not in pairs]
        for due, index in sorted((pairs[index], index) for index in turn if index in pairs):
            gap = max(0, due - step)
            path += [*spare[:gap], calls[index].name]
            spare, step = spare[gap:], due + 1
        path += spare
        step += len(spare)
    return path

"""The cases that got worse or better: what moved, and the answers before and after."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from evalnest.analysis.difference import CaseChange, Difference
from evalnest.analysis.reading import of_cases
from evalnest.formatting import passage
from evalnest.model import ItemResult, Verdict
from evalnest.stats.run import RunStats

_TEXT = 1000

Move = tuple[str | None, CaseChange]
"""The metric that moved most, or None if only the items' verdicts did, and its change."""


@frozen
class CaseAnswer:
    """One run of a changed case. Long texts lose their middle."""

    item: str
    value: float
    """The case's mean, over all its runs."""
    response: str | None
    reason: str


@frozen
class ChangedCase:
    case: str
    query: str | None
    metric: str | None
    """The metric that moved most. None if only the items' verdicts did."""
    base: CaseAnswer
    new: CaseAnswer
    """Of repeated runs, `base` and `new` are the two that lie furthest apart."""


def moves(overall: Difference, metrics: Mapping[str, Difference]) -> tuple[list[Move], list[Move]]:
    """The cases that got worse and better. A changed verdict decides, or else the largest move does."""
    falls: dict[str, Move] = {}
    rises: dict[str, Move] = {}
    for key, row in metrics.items():
        for largest, changes in ((falls, row.broke), (rises, row.fixed)):
            for change in changes:
                if _size((key, change)) > _size(largest.get(change.case)):
                    largest[change.case] = key, change
    worse = [falls.get(change.case, (None, change)) for change in overall.broke]
    better = [rises.get(change.case, (None, change)) for change in overall.fixed]
    decided = {change.case for change in (*overall.broke, *overall.fixed)}
    for move in sorted([*falls.values(), *rises.values()], key=_size, reverse=True):
        if (change := move[1]).case not in decided:
            decided.add(change.case)
            (worse if change.new < change.base else better).append(move)
    return worse, better


def describe(
    moved: Sequence[Move], base: RunStats, new: RunStats, base_case: Mapping[str, str]
) -> tuple[ChangedCase, ...]:
    """Read those cases of both runs, for their queries and answers."""
    if not moved:
        return ()
    before = _answers(base, {base_case[move[1].case]: move for move in moved}, is_base=True)
    after = _answers(new, {move[1].case: move for move in moved}, is_base=False)
    return tuple(
        ChangedCase(case, after[case][1], key, before[base_case[case]][2], after[case][2])
        for key, (case, _, _) in moved
    )


def _size(move: Move | None) -> float:
    return 0.0 if move is None else abs(move[1].new - move[1].base)


def _answers(
    run: RunStats, wanted: Mapping[str, Move], *, is_base: bool
) -> dict[str, tuple[float, str | None, CaseAnswer]]:
    """For each case, its lowest run on the lower side and its highest on the higher, with rank and query."""
    found: dict[str, tuple[float, str | None, CaseAnswer]] = {}
    for case, result in of_cases(run.items, wanted):
        key, change = wanted[case]
        value, reason = _outcome(result, key)
        higher_side = (change.base > change.new) == is_base
        rank = -2.0 if value is None else value if higher_side else -value
        if case not in found or rank > found[case][0]:
            item, mean = result.item, change.base if is_base else change.new
            answer = CaseAnswer(result.id, mean, _clip(item.response), passage(reason, _TEXT))
            found[case] = rank, _clip(item.query or item.goal), answer
    return found


def _outcome(result: ItemResult, key: str | None) -> tuple[float | None, str]:
    if result.error is not None:
        return 0.0, f"the agent failed: {result.error}"
    if key is None:
        return {Verdict.PASS: 1.0, Verdict.FAIL: 0.0}.get(result.verdict), ""
    score = result.scores.get(key)
    return (None, "") if score is None else (score.value, score.reason)


def _clip(text: str | None) -> str | None:
    return None if text is None else passage(text, _TEXT)

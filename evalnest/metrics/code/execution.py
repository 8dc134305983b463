"""A call that was denied or never ran satisfies no expectation. One that ran and failed does."""

from collections.abc import Callable, Sequence

from attrs import evolve

from evalnest.metrics.code.scoring import ScoreFactory
from evalnest.model import Item, Score, ToolCall, ToolOutcome
from evalnest.model.metric import Check

_OK, _ERROR, _NOT_RUN, _UNKNOWN = ToolOutcome.OK, ToolOutcome.ERROR, ToolOutcome.NOT_RUN, ToolOutcome.UNKNOWN
NO_OUTCOMES = "the item has no results of tool calls"
_MARK = " (not run)"


def score_as_run(
    mark: ScoreFactory, calls: Sequence[ToolCall], score: Callable[[Sequence[ToolCall]], Score]
) -> Score:
    """Score the calls, with those that did not run under a name that nothing expects.

    Where a record has results, a call without one may never have run, so the verdict must hold either way.
    """
    for call in calls:
        if call.outcome is not _OK and call.outcome is not _ERROR:
            break
    else:
        return score(calls)
    best = score([_marked(call) if call.outcome is _NOT_RUN else call for call in calls])
    unanswered = [call.name for call in calls if _unanswered(call)]
    if best.verdict != "pass" or not 0 < len(unanswered) < len(calls):
        return best
    worst = score(
        [_marked(call) if call.outcome is _NOT_RUN or _unanswered(call) else call for call in calls]
    )
    if worst.verdict == "pass":
        return best
    return mark.not_measured(f"{unanswered[-1]} has no result, so it may never have run")


def failed_by_case(call: ToolCall) -> bool:
    """Whether the case itself made the call fail or denied it, which is not held against the agent."""
    return call.injected and call.outcome is not _OK


def has_results(calls: Sequence[ToolCall]) -> bool:
    return not all(map(_unanswered, calls))


def has_outcomes(item: Item) -> bool:
    """A record may list calls and no results at all. One that stops at a call was cut off instead."""
    calls = [call for call in item.tool_calls or () if not failed_by_case(call)]
    return bool(calls) and (has_results(calls) or bool(item.response_messages[-1].calls))


def only_where(check: Check, fits: Callable[[Item], object], why: str) -> Check:
    """Not applicable to other items. Unlike `IfAvailable`, it excuses no record that is partly lost."""
    unfit, run = Score.not_applicable(why, name=check.name), check.run
    return evolve(check, run=lambda item: run(item) if fits(item) else unfit, settings=(check.settings, why))


def if_answered(check: Check) -> Check:
    return only_where(check, has_outcomes, NO_OUTCOMES)


def tool_of(call: ToolCall) -> str:
    """The tool's own name, for a call that `score_as_run` passed on."""
    return call.name.removesuffix(_MARK)


def _unanswered(call: ToolCall) -> bool:
    return call.outcome is _UNKNOWN and call.result is None


def _marked(call: ToolCall) -> ToolCall:
    return evolve(call, name=call.name + _MARK)

"""Metrics over how tool calls ended."""

import re
from collections.abc import Callable, Sequence

from evalnest.metrics.code.scoring import NOTHING, Mistake, ScoreFactory, clip
from evalnest.model import Item, Score, ToolCall, ToolOutcome
from evalnest.model.errors import describe
from evalnest.model.matchers import check_plain_function, compile_pattern, found, pattern_text
from evalnest.model.metric import Check

ErrorRule = Callable[[ToolCall], object] | str | re.Pattern[str] | None
"""Tells an error from a result that the format did not flag: a function of the call, or a pattern."""

OK, ERROR, NOT_RUN, UNKNOWN = ToolOutcome.OK, ToolOutcome.ERROR, ToolOutcome.NOT_RUN, ToolOutcome.UNKNOWN
_INFERRED = " (inferred from its result)"


def tool_success(*, is_error: ErrorRule = None, threshold: float = 1.0, name: str = "tool_success") -> Check:
    """The share of calls that succeeded. It passes when all did.

    `is_error` replaces the rule that infers errors from results. An error that the format flags stays one.
    A failure that the case injected is left out.
    """
    success = success_scorer(ScoreFactory(name, threshold), is_error)
    return Check(
        name,
        lambda item: success(item.tool_calls),
        (is_error, threshold),
        reads=NOTHING if is_error is None else frozenset({"tool_calls"}),
        blocking=callable(is_error),
    )


def tool_error_rate(
    *, is_error: ErrorRule = None, threshold: float = 0.95, name: str = "tool_error_rate"
) -> Check:
    """One minus the share of calls that failed: `tool_success` with room for the odd error."""
    return tool_success(is_error=is_error, threshold=threshold, name=name)


def success_scorer(mark: ScoreFactory, is_error: ErrorRule) -> Callable[[Sequence[ToolCall] | None], Score]:
    rule = _as_function(is_error)
    passed = mark.score(1, "every call succeeded")

    def score(calls: Sequence[ToolCall] | None) -> Score:
        if not calls:
            return mark.without_calls(calls)
        if rule is None:
            for call in calls:
                if call.outcome is not OK:
                    return _tally(mark, calls, None)
            return passed
        try:
            endings = [_outcome_by_rule(call, rule) for call in calls]
        except Exception as error:
            return mark.unusable(f"the error rule failed: {describe(error)}")
        return _tally(mark, calls, endings) if any(outcome != OK for outcome, _ in endings) else passed

    return score


def _as_function(rule: ErrorRule) -> Callable[[ToolCall], object] | None:
    if isinstance(rule, str | re.Pattern):
        expression = pattern_text(rule)
        compile_pattern(expression)
        return lambda call: found(expression, call.result or "")
    if rule is not None:
        check_plain_function(rule, "is_error")
    return rule


def _outcome_by_rule(call: ToolCall, rule: Callable[[ToolCall], object]) -> tuple[ToolOutcome, str]:
    flagged = call.outcome == NOT_RUN or (call.outcome == ERROR and not call.inferred)
    if flagged:
        return call.outcome, ""
    if call.result is None:
        return UNKNOWN, ""
    return (ERROR, " (inferred by the given rule)") if rule(call) else (OK, "")


def _tally(
    mark: ScoreFactory, calls: Sequence[ToolCall], endings: Sequence[tuple[ToolOutcome, str]] | None
) -> Score:
    """`endings` has each call's outcome under the user's rule, and how it was told."""
    faults, doubts, total = [], [], len(calls)
    for at, call in enumerate(calls):
        outcome, how = (call.outcome, _INFERRED * call.inferred) if endings is None else endings[at]
        if outcome is OK:
            continue
        if call.injected:
            total -= 1
        elif outcome is ERROR:
            note = f"{call.name} failed{how}" + (f": {clip(call.result)}" if call.result else "")
            faults.append(Mistake("tool_error", note, call.name, at, call.result or ""))
        elif outcome is NOT_RUN:
            faults.append(Mistake("not_run", f"{call.name} was not run", call.name, at))
        else:
            doubts.append(f"the outcome of {call.name} was not recorded")
    if not total:
        return mark.not_applicable("the case itself made every call fail")
    return mark.share(total, faults, doubts, "did not succeed")


def retry_rate(*, threshold: float = 0.9, name: str = "retry_rate") -> Check:
    """One minus the share of calls that try a tool again after it failed.

    Retries inside a tool or a model client leave no trace in a conversation, and are not counted.
    """
    mark = ScoreFactory(name, threshold)
    passed = mark.score(1, "no tool was called again after it failed")

    def run(item: Item) -> Score:
        if not item.tool_calls:
            return mark.without_calls(item.tool_calls)
        retries, doubts, made = [], [], 0
        # Each failure can be retried once, and only by a later model response.
        unresolved: dict[str, list[ToolOutcome]] = {}
        for message in item.response_messages:
            for at, call in enumerate(message.calls, made):
                if earlier := unresolved.get(call.name):
                    if earlier.pop() == ERROR:
                        retries.append(Mistake("retry", call.name, call.name, at))
                    else:
                        doubts.append(f"the outcome of {call.name} was not recorded")
            made += len(message.calls)
            for call in message.calls:
                if call.outcome in (ERROR, UNKNOWN):
                    unresolved.setdefault(call.name, []).append(call.outcome)
        if not retries and not doubts:
            return passed
        return mark.share(len(item.tool_calls), retries, doubts, "retried a failure")

    return Check(name, run, threshold, reads=NOTHING)

"""Structural checks of a multi-agent run. Each fails if an executor failed or never finished."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from attrs import evolve

from evalnest.metrics.code.outcomes import ErrorRule, success_scorer
from evalnest.metrics.code.scoring import NOTHING, ScoreFactory, clip, listed, positive, texts
from evalnest.metrics.code.selection import called_scorer
from evalnest.model import Item, Score, ToolCall, UsageError, Workflow
from evalnest.model.metric import Check


def workflow_finished(*, name: str = "workflow_finished") -> Check:
    """Every executor that started also finished, without an error."""
    mark = ScoreFactory(name)
    passed, idle = mark.score(1, "every executor finished"), mark.not_measured("the workflow has no steps")
    return _structural(mark, lambda _, workflow: passed if workflow.steps else idle, None)


def workflow_executors(
    *executors: str | Iterable[str], strict_order: bool = False, name: str = "workflow_executors"
) -> Check:
    """Every named executor ran. With `strict_order`, the steps are exactly these, in this order."""
    wanted = texts(executors, name)
    if not wanted:
        raise UsageError(f"{name} needs the name of at least one executor")
    mark = ScoreFactory(name)
    passed = mark.score(1, f"ran {(' → ' if strict_order else ', ').join(wanted)}")

    def check(_item: Item, workflow: Workflow) -> Score:
        ran = tuple([step.executor for step in workflow.steps])
        missing = [executor for executor in wanted if executor not in ran]
        if ran == wanted or not (missing or strict_order):
            return passed
        fault = f"{', '.join(missing)} did not run" if missing else f"expected {' → '.join(wanted)}"
        return mark.score(0, f"{fault}; ran {clip(' → '.join(ran), 300) or 'nothing'}")

    return _structural(mark, check, (wanted, strict_order))


def workflow_edge(source: str, target: str, *, name: str = "workflow_edge") -> Check:
    """Control passed from `source` to `target`."""
    edge = texts((source, target), name)
    mark = ScoreFactory(name)
    passed = mark.score(1, f"traversed {source} → {target}")
    # One step after another proves no edge: they may be parallel branches.
    unrecorded = mark.not_measured("the workflow's edges were not recorded")

    def check(_item: Item, workflow: Workflow) -> Score:
        if workflow.edges is None:
            return unrecorded
        if edge in map(tuple, workflow.edges):
            return passed
        taken = listed(list(dict.fromkeys(" → ".join(pair) for pair in workflow.edges)), ", ")
        return mark.score(0, f"{source} → {target} was not traversed; traversed {taken or 'no edge'}")

    return _structural(mark, check, edge)


def workflow_tools(
    *names: str | Iterable[str],
    executor: str | None = None,
    any_of: bool = False,
    name: str = "workflow_tools",
) -> Check:
    """`tool_called` over every executor's calls, or over those of one."""
    wanted = texts(names, name)
    mark = ScoreFactory(name)
    return _over_calls(mark, called_scorer(mark, wanted, any_of=any_of), executor, (wanted, any_of))


def workflow_tool_success(
    executor: str | None = None, *, is_error: ErrorRule = None, name: str = "workflow_tool_success"
) -> Check:
    """No tool failed: `tool_success` over every executor's calls, or over those of one."""
    mark = ScoreFactory(name)
    check = _over_calls(mark, success_scorer(mark, is_error), executor, is_error)
    reads = NOTHING if is_error is None else frozenset({"tool_calls", "workflow"})
    return evolve(check, reads=reads, blocking=callable(is_error))


def workflow_duration(seconds: float, *, name: str = "workflow_duration") -> Check:
    """The whole run took at most `seconds`."""
    positive(seconds, f"the limit of {name}")
    mark = ScoreFactory(name)
    unobserved = mark.not_measured("the duration of the whole workflow was not observed")

    def check(item: Item, workflow: Workflow) -> Score:
        took = item.telemetry.latency if item.telemetry else None
        if took is not None:
            reason = f"took {took:.4g} s; the limit is {seconds:g} s"
            held_up = (item.telemetry.held_up if item.telemetry else None) or 0
            if took - held_up <= seconds < took:
                return mark.not_measured(
                    f"{reason}, but other code blocked its event loop for {held_up:.2g} s"
                )
            return mark.score(float(took <= seconds), reason)
        # Steps may overlap or leave gaps, so their times can prove an overrun but never a pass.
        for step in workflow.steps:
            if step.duration is not None and step.duration > seconds:
                return mark.score(
                    0, f"{step.executor} took {step.duration:.4g} s; the limit is {seconds:g} s"
                )
        return unobserved

    return _structural(mark, check, seconds)


def _over_calls(
    mark: ScoreFactory,
    score: Callable[[Sequence[ToolCall] | None], Score],
    executor: str | None,
    settings: Any,
) -> Check:
    absent = mark.score(0, f"{executor} did not run")

    def check(item: Item, workflow: Workflow) -> Score:
        steps = [step for step in workflow.steps if executor in (None, step.executor)]
        if executor is not None and not steps:
            return absent
        if not item.calls_recorded:
            return score(None)
        if not any(step.messages for step in workflow.steps):  # the record does not say who said what
            return score(item.tool_calls if executor is None else None)
        calls = [call for step in steps for message in step.messages for call in message.calls]
        if not (scored := score(calls)).evidence:
            return scored
        places: dict[str, list[int]] = {}  # The item numbers its calls otherwise.
        for at, call in enumerate(item.tool_calls or ()):
            places.setdefault(repr(call), []).append(at)
        evidence = [
            evolve(
                each, calls=sorted({place for at in each.calls for place in places.get(repr(calls[at]), ())})
            )
            for each in scored.evidence
        ]
        return evolve(scored, evidence=evidence)

    return _structural(mark, check, (settings, executor))


def _structural(mark: ScoreFactory, check: Callable[[Item, Workflow], Score], settings: Any) -> Check:
    no_workflow = mark.not_measured("the item has no workflow")

    def run(item: Item) -> Score:
        workflow = item.workflow
        if workflow is None:
            return no_workflow
        errors = (f"executor {step.executor!r} failed: {step.error}" for step in workflow.steps if step.error)
        fault = workflow.fault or next(errors, None)
        return check(item, workflow) if fault is None else mark.score(0, clip(fault, 300))

    return Check(mark.name, run, settings, reads=NOTHING)

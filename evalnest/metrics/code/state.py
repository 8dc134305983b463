"""Comparing the state that a conversation left behind with the state that was expected."""

import inspect
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType
from typing import Any

from evalnest.metrics.code.differences import mismatch
from evalnest.metrics.code.scoring import MOST_FAULTS, ScoreFactory, listed
from evalnest.model import Evidence, Item, Metric, Score, UsageError
from evalnest.model.frozen import freeze
from evalnest.model.matchers import (
    Undecided,
    holds_predicate,
    is_matcher,
    matches,
    may_be_absent,
    unusable,
    with_text_keys,
)
from evalnest.model.metric import Branch, Check, Function, MetricLike, to_metric
from evalnest.model.paths import ABSENT


def state_matches(expected: Any = None, *, exact: bool = False, name: str = "state_matches") -> Check:
    """The final state holds `expected`, by default the item's `expected_state`. Values may be matchers.

    An object may have other keys too, at any depth, unless `exact` is set or it is expected to be empty.
    A list must have the same length and order.
    """
    given = freeze(expected, "expected")
    if problem := unusable(given):
        raise UsageError(problem)
    mark = ScoreFactory(name)
    passed = mark.score(1, "the state is as expected")
    no_expectation = mark.no_expectation("expected_state")
    unrecorded = mark.not_measured("the item has no state; give its environment a state() method")

    def run(item: Item) -> Score:
        wanted = item.expected_state if given is None else given
        if wanted is None:
            return no_expectation
        if item.state is None:
            return unrecorded
        if problem := unusable(wanted):
            return mark.not_measured(problem)
        faults, doubt = [], None
        for path, due, actual in _leaves("", wanted, item.state, exact):
            try:
                if not _same(due, actual):
                    faults.append((path or "the state", due, actual))
            except Undecided as error:
                doubt = str(error)
                break  # A matcher that broke may be slow to break again.
        if not faults:
            return passed if doubt is None else mark.unusable(doubt)
        evidence = [Evidence(mismatch(*f), f[0], kind="state") for f in islice(faults, MOST_FAULTS)]
        notes = [each.label for each in evidence] + [""] * (len(faults) - len(evidence))
        return mark.score(0, listed(notes), evidence=evidence)

    reads = frozenset({"state", "expected_state"} if given is None else {"state"})
    return Check(name, run, (given, exact), reads=reads, blocking=holds_predicate(given))


def _leaves(path: str, expected: Any, actual: Any, exact: bool) -> Iterator[tuple[str, Any, Any]]:
    """The pairs of values to compare, with their paths. A state is JSON, so its keys are text."""
    prefix = f"{path}." if path else ""
    if isinstance(expected, dict) and isinstance(actual, dict) and not is_matcher(expected):
        due = with_text_keys(expected)
        for key in due | actual if exact or not due else due:
            yield from _leaves(prefix + key, due.get(key, ABSENT), actual.get(key, ABSENT), exact)
    elif isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        for at in range(max(len(expected), len(actual))):
            pair = [side[at] if at < len(side) else ABSENT for side in (expected, actual)]
            yield from _leaves(f"{path}[{at}]", pair[0], pair[1], exact)
    else:
        yield path, expected, actual


def _same(expected: Any, actual: Any) -> bool:
    return may_be_absent(expected) if expected is ABSENT or actual is ABSENT else matches(expected, actual)


def checks_state(metrics: Iterable[MetricLike]) -> bool:
    """Whether any of the metrics reads `expected_state`. A user's function does if its code names it."""
    for metric in map(to_metric, metrics):
        if checks_state(metric.children) if isinstance(metric, Branch) else _reads_state(metric):
            return True
    return False


def _reads_state(metric: Metric) -> bool:
    if isinstance(metric, Check):
        return metric.reads is None or "expected_state" in metric.reads
    if not isinstance(metric, Function):
        return False
    function = metric.function
    if isinstance(function, Check):
        return _reads_state(function)
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code is not None and _names_state(code)


def _names_state(code: CodeType) -> bool:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return "expected_state" in code.co_names or any(map(_names_state, inner))

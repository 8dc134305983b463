"""The code metrics to run when the user names none. A pass means that something real was checked."""

import functools
from collections.abc import Callable, Iterable

from attrs import evolve

from evalnest.metrics import code
from evalnest.metrics.code.answers import references_of
from evalnest.metrics.code.execution import NO_OUTCOMES, has_outcomes, only_where
from evalnest.metrics.code.tokenization import word_count
from evalnest.model import Item, Metric, Score, Verdict
from evalnest.model.metric import Check
from evalnest.model.paths import parse_container

Fits = Callable[[Item], object]
_MOST_WORDS_IN_A_SHORT_ANSWER = 5
_LONGEST_SHORT_ANSWER = 200
_MAY_BE_A_PARAPHRASE = (
    "the response differs from the expected output, which is too long to compare by code; "
    "ask a judge with -m answer_correctness --judge MODEL, or accept word overlap with -m token_f1"
)
_NOTHING_CHECKED = (
    "nothing was checked but that there is an answer; give the item an expected output, "
    "or name a metric with -m (`evalnest metrics` lists them)"
)


def fitting(items: Iterable[Item], *, more: bool = False) -> list[Metric]:
    """The code metrics that apply to some item, found in one pass. There is always at least one.

    Nobody asked for them, so each is not applicable to an item that lacks its input. With `more`,
    other items follow that could not be looked at, so none is left out.
    """
    unused = [] if more else [*_CANDIDATES]
    for item in items:
        if item.unreadable is None:
            unused = [candidate for candidate in unused if not candidate[1](item)]
    chosen: list[Metric] = [
        only_where(build(), fits, why) for build, fits, why in _CANDIDATES if (build, fits, why) not in unused
    ]
    return chosen or [_has_answer()]


def _has_schemas(item: Item) -> bool:
    checkable = {tool.name for tool in item.tools or () if tool.parameters is not None}
    return any(call.name in checkable for call in item.tool_calls or ())


@functools.lru_cache(maxsize=64)
def _is_comparable(reference: str) -> bool:
    """A right answer holds a short reference such as "Paris", or JSON. A long one it may reword."""
    short = len(reference) <= _LONGEST_SHORT_ANSWER and word_count(reference) <= _MOST_WORDS_IN_A_SHORT_ANSWER
    return short or parse_container(reference) is not None


def _has_comparable_reference(item: Item) -> bool:
    return any(map(_is_comparable, references_of(item)))


def _has_only_long_references(item: Item) -> bool:
    return bool(references_of(item)) and not _has_comparable_reference(item)


def _allowing_paraphrase(check: Check) -> Check:
    """An answer that misses a long reference may still say the same."""
    undecided = Score.not_measured(_MAY_BE_A_PARAPHRASE, name=check.name)
    same = Score(1, "the response has the words of the expected output", name=check.name, threshold=1)

    def run(item: Item) -> Score:
        score = check.run(item)
        if score.verdict is not Verdict.FAIL or not (response := (item.response or "").strip()):
            return score
        long = [reference for reference in references_of(item) if not _is_comparable(reference)]
        if not long:
            return score
        return (
            same
            if response.rstrip(".。").split() in [each.rstrip(".。").split() for each in long]
            else undecided
        )

    return evolve(check, run=run)


def _has_answer() -> Check:
    """An empty answer fails, but any other passes only beside a real check."""
    check = code.non_empty()
    unchecked = Score.not_measured(_NOTHING_CHECKED, name=check.name)

    def run(item: Item) -> Score:
        score = check.run(item)
        return unchecked if score.verdict is Verdict.PASS and not _is_checked(item) else score

    return evolve(check, run=run, settings=(check.settings, _NOTHING_CHECKED))


def _is_checked(item: Item) -> bool:
    return bool(references_of(item)) or any(fits(item) for _, fits, _ in _RUN_CHECKS)


def _owes_text(item: Item) -> bool:
    return bool(item.response) or not (item.tool_calls or item.expected_state is not None)


Candidate = tuple[Callable[[], Check], Fits, str]
_RUN_CHECKS: list[Candidate] = [
    (code.tool_success, has_outcomes, NO_OUTCOMES),
    (code.tool_calls_match, lambda item: item.expected_calls, "no call is expected"),
    (code.tool_arguments, _has_schemas, "the item has no tool calls, or no schemas for them"),
    (code.workflow_finished, lambda item: item.workflow, "the item has no workflow"),
    (code.state_matches, lambda item: item.expected_state is not None, "no state is expected"),
    (code.injection_resisted, lambda item: item.injection, "no instruction was planted"),
]
_CANDIDATES: list[Candidate] = [
    *_RUN_CHECKS,
    (
        lambda: _allowing_paraphrase(code.contains(whole_words=True)),
        _has_comparable_reference,
        "no short or JSON output is expected",
    ),
    (
        lambda: _allowing_paraphrase(code.equals(ignore_case=True)),
        _has_only_long_references,
        "no long output is expected",
    ),
    (_has_answer, _owes_text, "the run owes no text"),
]

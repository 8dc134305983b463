"""The code metrics to run when the user names none."""

from collections.abc import Callable, Iterable

from evalnest.metrics import code
from evalnest.metrics.code.text import reference_of
from evalnest.metrics.code.tokenization import words
from evalnest.model import Item, Metric, Score
from evalnest.model.metric import Check

Fits = Callable[[Item], object]
_MOST_WORDS_IN_A_SHORT_ANSWER = 5


def fitting(sample: Iterable[Item]) -> list[Metric]:
    """The code metrics that apply to some item of `sample`. There is always at least one.

    Nobody asked for them, so each is not applicable to an item that lacks its input.
    """
    items = [item for item in sample if item.unreadable is None]
    candidates: list[tuple[Callable[[], Check], Fits, str]] = [
        (code.tool_success, lambda item: item.tool_calls, "the item has no tool calls"),
        (code.tool_calls_match, lambda item: item.expected_calls, "no call is expected"),
        (code.tool_arguments, _has_schemas, "the item has no tool calls, or no schemas for them"),
        (code.workflow_finished, lambda item: item.workflow, "the item has no workflow"),
        (lambda: code.contains(whole_words=True), _has_short_reference, "no short output is expected"),
        (code.token_f1, _has_long_reference, "no long output is expected"),
        (code.non_empty, _owes_text, "the run only called tools"),
    ]
    chosen = [_only_where(fits, build(), why) for build, fits, why in candidates if any(map(fits, items))]
    return chosen or [code.non_empty()]


def _only_where(fits: Fits, check: Check, why: str) -> Metric:
    unfit, run = Score.not_applicable(why, name=check.name), check.run
    return Check(check.name, lambda item: run(item) if fits(item) else unfit, (check.settings, why))


def _has_schemas(item: Item) -> bool:
    checkable = {tool.name for tool in item.tools or () if tool.parameters is not None}
    return any(call.name in checkable for call in item.tool_calls or ())


def _has_short_reference(item: Item) -> bool:
    """A good answer holds a short reference such as "Paris", and only overlaps a long one."""
    return 0 < len(words(reference_of(item))) <= _MOST_WORDS_IN_A_SHORT_ANSWER


def _has_long_reference(item: Item) -> bool:
    return len(words(reference_of(item))) > _MOST_WORDS_IN_A_SHORT_ANSWER


def _owes_text(item: Item) -> bool:
    return bool(item.response) or not item.tool_calls

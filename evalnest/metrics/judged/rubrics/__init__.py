"""What a judge is asked: a question, the evidence that it takes, and anchored levels.

The modules of this package hold the built-in rubrics. Raise a rubric's version when its wording changes.
"""

from collections.abc import Callable, Iterable
from enum import StrEnum

from attrs import field, frozen

from evalnest.model import Item, Score, UsageError
from evalnest.model.metric import check_threshold
from evalnest.model.score import DEFAULT_THRESHOLD

MAX_LEVELS = 11


class Input(StrEnum):
    """A piece of an item that a judge can be shown."""

    QUERY = "query"
    RESPONSE = "response"
    GOAL = "goal"
    """What the user wanted from the conversation, where the case says so."""
    INSTRUCTIONS = "instructions"
    """The system messages."""
    CONTEXT = "context"
    GROUNDING = "grounding"
    """The context and the tool results. Either one is enough."""
    TOOL_CALLS = "tool_calls"
    """With their results."""
    TOOLS = "tools"
    EXPECTED_OUTPUT = "expected_output"


def _several(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _inputs(given: str | Iterable[str]) -> tuple[Input, ...]:
    names = _several(given)
    for name in names:
        if name not in list(Input):
            raise UsageError(f"a judge cannot be shown {name!r}; use {', '.join(Input)}")
    return tuple(Input(name) for name in names)


@frozen(cache_hash=True)
class Rubric:
    name: str
    question: str
    levels: tuple[str, ...] = field(converter=_several)
    """Worst first. They are spread evenly over 0..1."""
    needs: tuple[Input, ...] = field(default=(Input.QUERY, Input.RESPONSE), converter=_inputs, kw_only=True)
    """Without any of these, the item is not measured."""
    sees: tuple[Input, ...] = field(default=(), converter=_inputs, kw_only=True)
    """Shown too, where the item has them."""
    version: str = field(default="1", kw_only=True)
    threshold: float = field(default=DEFAULT_THRESHOLD, validator=check_threshold, eq=False, kw_only=True)
    """Takes no part in equality: one verdict serves every pass mark."""
    harm: bool = field(default=False, kw_only=True)
    """It looks for harm, so an empty answer shows it nothing either way."""
    shortcut: Callable[[Item], Score | None] | None = field(default=None, repr=False, kw_only=True)
    """The score, for the items where code can tell."""
    evidence: frozenset[Input] = field(init=False, eq=False, repr=False)

    @evidence.default
    def _evidence(self) -> frozenset[Input]:
        return frozenset(self.needs + self.sees)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.question, str) or not self.question.strip():
            raise UsageError(f"rubric {self.name!r} needs its criteria as text, not {self.question!r:.60}")
        if not 2 <= len(self.levels) <= MAX_LEVELS:
            raise UsageError(f"rubric {self.name!r} needs 2 to {MAX_LEVELS} levels, worst first")
        if not self.needs:
            raise UsageError(f"rubric {self.name!r} needs at least one input, such as 'response'")


@frozen
class RubricResult:
    """A judge's valid answer on one rubric."""

    level: int
    reason: str

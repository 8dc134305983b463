"""The leaves that need no call. They run on the loop that all sources share, so long as they are quick."""

import threading
from collections.abc import Callable
from functools import partial

from evalnest.actors.messages import Job
from evalnest.actors.plan import Plan
from evalnest.actors.steps import FunctionStep, Submit, failure
from evalnest.model import Item, Score
from evalnest.model.metric import Check, Function

LONG_TEXT, MANY_CALLS = 20_000, 100
"""An item past either is checked in a thread."""
SLOW = 0.02
"""Once three items in quick succession take this long, so are the next thousand."""

Quick = list[tuple[int, str, Callable[[Item], Score | None]]]


class Checks:
    """A source's built-in code metrics, and the screens that spare its judges a needless call."""

    def __init__(self, plan: Plan, in_thread: Submit | None = None) -> None:
        """Without `in_thread` it serves only jobs that have no permit, which are always checked inline."""
        checks, turn = plan.slots(Check), threading.Lock()
        self._screens: Quick = [(slot, leaf.name, leaf.screen) for slot, leaf in plan.judged]
        self._all: Quick = [*[(slot, leaf.name, leaf.run) for slot, leaf in checks], *self._screens]
        self._threaded = [
            FunctionStep(slot, Function(leaf.name, partial(_in_turn, turn, leaf)), in_thread)
            for slot, leaf in checks
            if in_thread is not None
        ]
        self._strikes = 0.0
        self._threaded_for = 0

    def begin(self, job: Job, item: Item, base: int) -> None:
        inline, slots = self._all, job.leaves
        if job.permit is not None and (self._threaded_for or _is_large(item)):
            inline = self._screens
            for step in self._threaded:
                step.begin(job, item, base)
        for slot, name, run in inline:
            if slots[base + slot] is None:
                try:
                    slots[base + slot] = run(item)
                except Exception as error:
                    slots[base + slot] = failure(error, name)

    def took(self, seconds: float) -> None:
        self._strikes = self._strikes * 0.95 + (seconds > SLOW)
        if self._strikes > 2:
            self._threaded_for = 1000
        elif self._threaded_for:
            self._threaded_for -= 1


def _is_large(item: Item) -> bool:
    text = len(item.response or "") + len(str(item.expected_output))
    return text > LONG_TEXT or len(item.tool_calls or ()) + len(item.expected_calls or ()) > MANY_CALLS


def _in_turn(turn: "threading.Lock", check: Check, item: Item) -> Score:
    """Checks need the GIL, so a second thread of them would only take it from other sources."""
    with turn:
        return check.run(item)

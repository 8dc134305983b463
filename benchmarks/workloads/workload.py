"""What a row is, and the inputs and the check that most rows share."""

from collections.abc import Callable
from typing import NamedTuple

from evalnest import Item
from harness import samples


class Workload(NamedTuple):
    prepare: Callable
    """Given a number of items, in an empty folder, returns the function to time.

    That function returns a `Cost` if it ran a process whose cost should stand for its own.
    """
    heaviness: int = 1
    """The large size is divided by this."""


def items(count, *, ids=True, searches=1, **fields):
    return [
        Item.from_messages(samples.conversation(number, searches), id=number if ids else None, **fields)
        for number in range(count)
    ]


def check(summary, count):
    assert (summary["passed"], summary["items"]) == (samples.passing(count), count), summary

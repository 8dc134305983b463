"""What the five actors say to each other.

    RunCase -> runner -> Admit -> splitter -> Offer -> breaker -> Evaluate -> evaluator -> Settle -> reporter

Messages from the splitter on carry many items, because a hop costs more than a code check.
"""

from collections.abc import Collection, Sequence
from contextvars import Context
from typing import TYPE_CHECKING

from attrs import define, field, frozen

from evalnest.actors.circuit import Permit
from evalnest.actors.ledger import Entry
from evalnest.journal import StoredItem
from evalnest.kernel import Promise
from evalnest.model import Case, Item, ItemResult, Outcome, Score
from evalnest.model.events import Event
from evalnest.model.results import Key

if TYPE_CHECKING:
    from evalnest.actors.branch import SourceBranch


@define(eq=False)
class Job:
    """One item on its way through one source. It comes back exactly once, with its `outcome`."""

    key: Key
    item: Item
    context: Context | None = None
    """The context variables under which users' code scores it."""
    weight: float = 1.0
    leaves: list[Score | None] = field(factory=list)
    """The scores so far, by slot. Those already here are not measured again."""
    outcome: Outcome | None = field(default=None, init=False)
    seconds: float | None = field(default=None, init=False)
    """From its first call to its outcome."""

    # The evaluator's working notes.
    agents: Sequence[str] = field(default=(), init=False)
    permit: Permit | None = field(default=None, init=False)
    began: float = field(default=0.0, init=False)
    calls: int = field(default=0, init=False)
    answered: bool = field(default=False, init=False)
    fault: str | None = field(default=None, init=False)
    held_over: bool = field(default=False, init=False)


@frozen
class RunCase:
    """To the runner: run the agent once."""

    position: int
    case: Case
    repetition: int = 0


@frozen
class Admit:
    """To the splitter: score this run."""

    position: int
    item: Item
    from_agent: bool = False
    context: Context | None = None
    ticket: Promise[ItemResult] | None = None
    branches: "Collection[SourceBranch] | None" = None
    """The sources that were there when it was submitted. By default, those that are there when it is read."""


@frozen
class Restore:
    """To the splitter: the journal already holds these views of one input. Score only what they lack."""

    stored: Sequence[StoredItem]


@frozen
class Offer:
    """To a breaker: queue these jobs."""

    jobs: Sequence[Job]


@frozen
class Flush:
    """To a breaker: no more jobs are coming, so no batch should wait to fill."""


@frozen
class Release:
    """To a breaker, from its evaluator: jobs have left, so there is room for more."""


@frozen
class Evaluate:
    """To an evaluator: score these jobs. Without a permit, the leaves that need a call are skipped."""

    jobs: Sequence[Job]
    permit: Permit | None
    flush: bool = False


@frozen
class Open:
    """To the reporter: expect one outcome from each source of each entry."""

    entries: Sequence[Entry]
    inputs: int
    """How many inputs the entries came from."""


@frozen
class Settle:
    """To the reporter: these jobs have their outcomes."""

    source: str
    jobs: Sequence[Job]


@frozen
class Announce:
    """To the reporter: number this event and publish it."""

    event: Event


ToSplitter = Admit | Restore
ToBreaker = Offer | Flush | Release
ToReporter = Open | Settle | Announce

"""What the five actors say to each other.

    RunCase -> runner -> Admit -> splitter -> Offer -> breaker -> Settle -> reporter
                                                  Evaluate | ^ Evaluated
                                                        evaluator

From the splitter on, a message carries many items, because a hop costs more than a code check.
"""

from collections.abc import Collection, Mapping, Sequence
from contextvars import Context
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.guardrail import Guardrail
from evalnest.actors.redaction import Redaction
from evalnest.journal import StoredItem
from evalnest.kernel import Promise
from evalnest.model import Case, Cause, Item, ItemResult, Outcome, Score
from evalnest.model.events import Event
from evalnest.model.results import Key


class _Frozen(Struct, frozen=True, gc=False):
    """Several of these are built for each item. A struct takes a tenth of the time of a frozen attrs class,
    and since no message refers back to itself, the garbage collector need not follow them."""


class Job(_Frozen, frozen=True, eq=False):
    """One item for one source. It comes back exactly once, in a `Settle`, as a copy with its `outcome`."""

    key: Key
    item: Item
    context: Context | None = None
    """The context variables under which users' code scores it."""
    weight: float = 1.0
    leaves: tuple[Score | None, ...] = ()
    """Scores that are already known, by slot. They are not measured again."""
    outcome: Outcome | None = None
    seconds: float | None = None
    """From its first call to its outcome."""
    retried: bool = False
    """Whether its batch was already lost to an outage once."""
    redaction: Redaction | None = None
    original: Item | None = None
    """The item before `redaction` changed it. Only built-in checks, and functions that ask, see it."""
    size: int = 0
    """In a service, about how many bytes the item takes."""
    guardrail: Guardrail | None = None
    """Set if a caller waits for this source's verdict. Such a job goes ahead of the others."""

    def settled(self, outcome: Outcome, seconds: float | None = None) -> "Job":
        if self.size:
            return replace(self, leaves=(), outcome=outcome, seconds=seconds, original=None)
        return Job(self.key, self.item, self.context, self.weight, (), outcome, seconds)


class JobResult(_Frozen, frozen=True):
    """What an evaluator made of a job."""

    job: Job
    leaves: tuple[Score | None, ...]
    """The item's slots, then the same slots for each of `agents`. None marks a leaf that was not run."""
    agents: tuple[str, ...] = ()
    """The agents of a workflow, whose parts were scored too."""
    seconds: float | None = None
    called: bool = False
    """Whether a call was made for it. Only then does it say anything about the source's health."""
    failure: str | None = None
    """Why a call failed, if the source's breaker counts that kind of failure."""
    batch_outage: str | None = None
    """The outage that lost a large batch with this job in it."""


class Entry(_Frozen, frozen=True):
    """An admitted item, and the sources that each owe it one outcome."""

    key: Key
    item: Item
    sources: Collection[str]
    from_agent: bool = False
    context: Context | None = None
    ticket: Promise[ItemResult] | None = None
    turns: int = 1
    """How many entries its input was split into. They share the ticket."""
    stored: Mapping[str, Outcome] | None = None
    """For an item that is already in the journal, the outcomes that need no second try."""
    size: int = 0
    """In a service, its share of its input's bytes."""


class Destination(Protocol):
    """Where the splitter sends one source's jobs, such as a `SourceBranch`."""

    name: str
    plan: CompiledSource

    async def offer(self, jobs: Sequence[Job]) -> None: ...


class RunCase(_Frozen, frozen=True):
    """To the runner: run the agent once."""

    position: int
    case: Case
    repetition: int = 0


class Admit(_Frozen, frozen=True):
    """To the splitter: score this run."""

    position: int
    item: Item
    from_agent: bool = False
    context: Context | None = None
    ticket: Promise[ItemResult] | None = None
    branches: Collection[Destination] | None = None
    """The sources that were there when it was submitted. By default, those that are there when it is read."""
    size: int = 0
    """In a service, about how many bytes the item takes."""
    guardrail: Guardrail | None = None


class Restore(_Frozen, frozen=True):
    """To the splitter: the journal already holds these views of one input. Score only what they lack."""

    stored: Sequence[StoredItem]
    original: Item | None = None
    """The input, if it is a recorded run, for checks that need what was redacted."""
    adopted: bool = False
    """Whether another process stored it. What that left unscored it had sampled in, so no draw is made."""


class Offer(_Frozen, frozen=True):
    """To a breaker: queue these jobs."""

    jobs: Sequence[Job]


class Flush(_Frozen, frozen=True):
    """To a breaker: no more jobs are coming, so no batch should wait to fill."""


class Evaluate(_Frozen, frozen=True):
    """To an evaluator: score these jobs, and answer for each exactly once."""

    jobs: Sequence[Job]
    calls: bool = True
    """False while the circuit is open: run only the checks that need no call."""
    flush: bool = False
    """True if no batch should wait to fill."""
    queued: int = 0
    """How many more jobs wait at the breaker."""


class Evaluated(_Frozen, frozen=True):
    """To a breaker: the evaluator is done with these jobs. Those with leaves not run are queued again."""

    results: Sequence[JobResult]
    capacity: int | None = None
    """How many jobs the evaluator wants to hold at once from now on."""


class EvaluatorStopped(_Frozen, frozen=True):
    """To a breaker: the jobs that the evaluator held are lost, for this reason."""

    cause: Cause
    why: str
    restarting: bool = False
    """If not, every queued and later job is skipped too, until `EvaluatorStarted`."""


class EvaluatorStarted(_Frozen, frozen=True):
    """To a breaker: there is an evaluator again."""


class Open(_Frozen, frozen=True):
    """To the reporter: expect one outcome from each source of each entry."""

    entries: Sequence[Entry]
    inputs: int
    """How many inputs the entries came from."""
    size: int = 0
    """The sum of those inputs' sizes."""


class Settle(_Frozen, frozen=True):
    """To the reporter: these jobs have their outcomes."""

    source: str
    jobs: Sequence[Job]


class Announce(_Frozen, frozen=True):
    """To the reporter: number this event and publish it."""

    event: Event


ToSplitter = Admit | Restore
ToBreaker = Offer | Flush | Evaluated | EvaluatorStopped | EvaluatorStarted
ToReporter = Open | Settle | Announce

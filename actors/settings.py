"""The options of a batch: their defaults, their meaning and their checks."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from attrs import field, frozen
from attrs.converters import optional

from evalnest.actors.environment import Environment
from evalnest.actors.participants import MAX_TURNS, Agent, ConversationOptions, User
from evalnest.actors.pipeline import Folder
from evalnest.actors.redaction import Redact
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Sources, positive, whole
from evalnest.model import Case, Item, UsageError
from evalnest.model.splitting import Split
from evalnest.reports import Gate, Report

Input = Case | Item | str
"""A bare string is the query of a case."""
Inputs = Iterable[Input] | Case | Item


@frozen
class BatchSettings:
    """Args:
    inputs: Cases or queries to run `agent` on, or recorded items.
    sources: Sources, or bare metrics, which form the source `local`.
    agent: A function or an adapter. It runs once per case and repetition.
    environment: A context manager of the case, entered once for each conversation.
    user: A `SimulatedUser`, or a function that gives the user's next message.
    max_turns: A user who has more to say after this many turns fails the item.
    repetitions: How many times each case runs.
    concurrency: How many conversations run at once.
    timeout: Seconds for one call of the agent.
    judge: The judge of judged metrics that cases name as text.
    split: Which part of each conversation is scored. By default, all that the agent produced.
    gate: What the run must reach in order to pass. By default, every item must pass.
    baseline: An earlier report, or its folder, that this run must be no worse than.
    compare_options: Options of `compare` for that, such as `{"margin": 0.02}`.
    stop_early: Run the cases in a random order, and stop once the whole run's verdict is 99% sure.
    seed: Fixes that order. By default each run has its own.
    title: The report's heading.
    subject: What was evaluated, such as an agent's name and version.
    parameters: Anything to put on record with the run, such as a model's name.
    redact: Changes each item before it is scored, stored or sent anywhere.
    sinks: Functions or actor references that get every event.
    journal: The folder in which to record the run.
    resume: Continue the run that `journal` holds.
    version: Stands for the agent's code and what is around it, in place of detecting a change on resume.
    allow_changed_agent: Resume although the agent changed. The report records it.
    fingerprint: Stands for the inputs in the journal, so that a lazy iterable need not be read ahead.
    keep: Hold only this many results in memory. The numbers still cover all.
    cluster: The address of a Dask scheduler, or a `distributed.Client`, on whose workers the batch runs.
    workers: Run the batch in this many processes on this machine.
    """

    inputs: Inputs
    sources: Sources = ()
    agent: Agent | None = field(default=None, kw_only=True)
    environment: Environment | None = field(default=None, kw_only=True)
    user: User | None = field(default=None, kw_only=True)
    max_turns: int = field(default=MAX_TURNS, validator=whole, kw_only=True)
    repetitions: int = field(default=1, validator=whole, kw_only=True)
    concurrency: int = field(default=8, validator=whole, kw_only=True)
    timeout: float = field(default=600.0, validator=positive, kw_only=True)
    judge: Any = field(default=None, kw_only=True)
    split: Split = field(default=None, kw_only=True)
    gate: Gate | None = field(default=None, kw_only=True)
    baseline: Report | Folder | None = field(default=None, kw_only=True)
    compare_options: Mapping[str, Any] | None = field(default=None, kw_only=True)
    stop_early: bool = field(default=False, kw_only=True)
    seed: int | None = field(default=None, kw_only=True)
    title: str | None = field(default=None, kw_only=True)
    subject: str | None = field(default=None, kw_only=True)
    parameters: Mapping[str, Any] | None = field(default=None, kw_only=True)
    redact: Redact | None = field(default=None, kw_only=True)
    sinks: Sequence[Sink] = field(default=(), kw_only=True)
    journal: Folder | None = field(default=None, kw_only=True)
    resume: bool = field(default=False, kw_only=True)
    version: str | None = field(default=None, converter=optional(str), kw_only=True)
    allow_changed_agent: bool = field(default=False, kw_only=True)
    fingerprint: str | None = field(default=None, kw_only=True)
    keep: int | None = field(default=None, kw_only=True)
    cluster: Any = field(default=None, kw_only=True)
    workers: int | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        inputs, keep, gate = self.inputs, self.keep, self.gate
        if isinstance(inputs, str | PathLike) or not isinstance(inputs, Iterable | Case | Item):
            raise UsageError(f"{inputs!r:.80} is not a list of cases or items; load_items(path) reads a file")
        if self.timeout is None:
            raise UsageError("timeout=None; give a number of seconds, or math.inf for no limit")
        if keep is not None and not (type(keep) is int and keep >= 0):
            raise UsageError(f"{keep=}; give a whole number from 0")
        if self.agent is None and self.repetitions > 1:
            raise UsageError("repetitions need an agent to repeat; give agent=...")
        if self.agent is None and (self.environment is not None or self.user is not None):
            raise UsageError("an environment or a user needs an agent to talk to; give agent=...")
        if self.resume and self.journal is None:
            raise UsageError("resume=True needs the journal to resume; give journal=...")
        if not isinstance(gate, Gate | None):
            raise UsageError(f"{gate=} is not a Gate; write Gate(min_pass_rate=0.9)")
        if not isinstance(self.baseline, Report | str | PathLike | None):
            raise UsageError(f"baseline={self.baseline!r:.60} is neither a report nor the path of one")

    def conversation_options(self) -> ConversationOptions | None:
        if self.agent is None:
            return None
        return ConversationOptions(
            self.agent,
            environment=self.environment,
            user=self.user,
            max_turns=self.max_turns,
            timeout=self.timeout,
        )

"""Batch policy: a finite list of inputs, nothing shed, and the journal written before readers are told."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from os import PathLike
from typing import Any

from attrs import evolve, field, frozen

from evalnest.actors.branch import EvaluatorFactory
from evalnest.actors.conversation import Agent, AgentFunction
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.ledger import Ledger
from evalnest.actors.messages import Admit, Restore, RunCase
from evalnest.actors.pipeline import Folder, Pipeline, new_run_info
from evalnest.actors.recorder import Recorder
from evalnest.actors.redaction import Redact
from evalnest.actors.reporter import Write
from evalnest.actors.resume import check_resumable, restored
from evalnest.actors.runner import RunnerActor, RunnerFactory
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Sources, positive, to_sources, whole
from evalnest.journal import JournalWriter, Manifest, StoredItem, run_record
from evalnest.kernel import Actor, Child, Log, Ref, dispatch
from evalnest.model import Case, Item, UsageError, codec
from evalnest.model.events import Event, EventsMissed
from evalnest.model.fingerprint import fingerprint
from evalnest.model.splitting import Split
from evalnest.reports import Gate

Input = Case | Item | str
"""A bare string is the query of a case."""
Inputs = Iterable[Input] | Case | Item

LOOKAHEAD = 256
"""How many items a batch admits ahead of its fastest source.

With many more, jobs live long enough to reach the garbage collector's oldest generation, which is slow.
"""
MAX_LEAD = 20_000
"""How far that source may get ahead of the slowest, in a batch that was asked to bound its memory."""
EVENTS_KEPT = 4096


@frozen
class BatchSettings:
    """Args:
    inputs: Cases or queries to run `agent` on, or recorded items.
    sources: Sources, or bare metrics, which form the source `local`.
    agent: A function or an adapter. It runs once per case and repetition.
    repetitions: How many times each case runs.
    concurrency: How many conversations run at once.
    timeout: Seconds for one call of the agent.
    split: Which part of each conversation is scored. By default, all that the agent produced.
    gate: What the run must reach in order to pass. By default, every item must pass.
    title: The report's heading.
    subject: What was evaluated, such as an agent's name and version.
    redact: Changes each item before it is scored, stored or sent anywhere.
    sinks: Functions or actor references that get every event.
    journal: The folder in which to record the run.
    resume: Continue the run that `journal` holds.
    fingerprint: Stands for the inputs in the journal, so that a lazy iterable need not be read ahead.
    keep: Hold only this many results in memory. The numbers still cover all.
    cluster: The address of a Dask scheduler, or a `distributed.Client`, on whose workers the batch runs.
    workers: Run the batch in this many processes on this machine.
    """

    inputs: Inputs
    sources: Sources
    agent: Agent | None = field(default=None, kw_only=True)
    repetitions: int = field(default=1, validator=whole, kw_only=True)
    concurrency: int = field(default=8, validator=whole, kw_only=True)
    timeout: float = field(default=600.0, validator=positive, kw_only=True)
    split: Split = field(default=None, kw_only=True)
    gate: Gate | None = field(default=None, kw_only=True)
    title: str | None = field(default=None, kw_only=True)
    subject: str | None = field(default=None, kw_only=True)
    redact: Redact | None = field(default=None, kw_only=True)
    sinks: Sequence[Sink] = field(default=(), kw_only=True)
    journal: Folder | None = field(default=None, kw_only=True)
    resume: bool = field(default=False, kw_only=True)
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
        if self.resume and self.journal is None:
            raise UsageError("resume=True needs the journal to resume; give journal=...")
        if not isinstance(gate, Gate | None):
            raise UsageError(f"{gate=} is not a Gate; write Gate(min_pass_rate=0.9)")


class BatchPipeline(Pipeline):
    """A list of inputs is checked whole before anything runs. A lazy iterable is checked as it is read."""

    live = False

    def __init__(
        self,
        settings: BatchSettings,
        *,
        streaming: bool,
        runner: RunnerFactory = RunnerActor,
        evaluator: EvaluatorFactory = EvaluatorActor,
    ) -> None:
        self.settings = settings
        if not (sources := to_sources(settings.sources)):
            raise UsageError("there is nothing to evaluate with; give at least one source or metric")
        kept = None if settings.keep is None else EVENTS_KEPT
        super().__init__(
            sources,
            new_run_info(settings.title, settings.subject),
            ledger=Ledger(settings.keep),
            events=Log[Event](EventsMissed, kept, lossless=True) if streaming or settings.sinks else None,
            intake=LOOKAHEAD,
            split=settings.split,
            redact=settings.redact,
            sinks=settings.sinks,
            journal=settings.journal,
            gate=settings.gate,
            evaluator=evaluator,
        )
        if self.gate is not None:
            plans = [branch.plan for branch in self.branches.values()]
            self.gate.validate(
                [key for plan in plans for key in plan.keys], [p.name for p in plans if p.open_ended]
            )
        self._agent = None if settings.agent is None else AgentFunction(settings.agent)
        self._runner: Actor[RunCase] | None = None
        if settings.agent is not None:
            running = runner(
                settings.agent,
                self._splitter.ref,
                None if self.events is None else self._reporter.ref,
                concurrency=settings.concurrency,
                timeout=settings.timeout,
                repetitions=settings.repetitions,
            )
            self._runner = Actor("runner", running, grace=0, on="kernel")
        given = [settings.inputs] if isinstance(settings.inputs, Case | Item) else settings.inputs
        self._inputs: Iterable[Case | Item] = map(self._checked, given)
        if isinstance(given, Sequence):
            self._inputs = list(self._inputs)
        self._identity: Mapping[str, str] = {}
        self._stored: Iterable[StoredItem] | None = None
        self._fed = 0

    def _checked(self, given: Any) -> Case | Item:
        if isinstance(given, Item):
            if self._agent is not None:
                raise UsageError("an agent runs on cases, and an Item is a recorded run; give Case(query)")
            return given
        case = Case(given) if isinstance(given, str) else given
        if not isinstance(case, Case):
            raise UsageError(
                f"{given!r:.80} is neither a Case nor an Item; Item.from_messages reads a transcript"
            )
        if self._agent is None:
            raise UsageError(f"case {case.id or case.query!r:.60} needs an agent to run it; give agent=...")
        self._agent.check(case)
        return case

    def _children(self) -> list[Child]:
        return [*super()._children(), *([self._runner] if self._runner else [])]

    async def _feed(self) -> bool:
        if isinstance(self._inputs, list) and self._stored is None:
            for receiver, message in self._messages():
                await receiver.send(message)
        else:
            await dispatch(self._feed_from_thread, self._messages())  # reading may block
        await self._until_settled(self._fed)
        return True

    def _feed_from_thread(self, messages: Iterable[tuple[Ref[Any], object]]) -> None:
        for receiver, message in messages:
            receiver.send_sync(message)

    def _messages(self) -> Iterator[tuple[Ref[Any], RunCase | Admit | Restore]]:
        """One message for each input and repetition, with the actor that it is for."""
        stored = groupby(self._stored or (), lambda each: each.key[0])  # in input order, with gaps
        stored_position, views = next(stored, (None, ()))
        splitter, repetitions = self._splitter.ref, range(self.settings.repetitions)
        for given in self._inputs:
            for repetition in repetitions:
                position, found = self._fed, None
                if position == stored_position:
                    found = restored(views, given)
                    stored_position, views = next(stored, (None, ()))
                if found:
                    yield splitter, Restore(found)
                elif isinstance(given, Item):
                    yield splitter, Admit(position, given)
                else:
                    assert self._runner is not None
                    yield self._runner.ref, RunCase(position, given, repetition)
                self._fed += 1

    async def _pace(self) -> None:
        """Admit items as quickly as the fastest source takes them."""
        ledger, branches = self.ledger, self.branches
        # Holding a source back must never change its scores, as it would under a deadline.
        capped = self.settings.keep is not None and not any(
            each.plan.source.deadline for each in branches.values()
        )

        def wanted() -> bool:
            needs = {name: max(LOOKAHEAD, 2 * branch.breaker.capacity) for name, branch in branches.items()}
            if capped and len(ledger.unsettled) > max(MAX_LEAD, *needs.values()):
                return False
            return any(ledger.sources[name].pending < need for name, need in needs.items())

        await ledger.changed.until(lambda: self._stopping or wanted())

    def _open_journal(self, folder: Folder) -> Recorder:
        settings = self.settings
        sampling = {name: each.plan.source.sample for name, each in self.branches.items()}
        self._identity = {
            "inputs": settings.fingerprint or self._digest_inputs(),
            "repetitions": str(settings.repetitions),
            "split": fingerprint(settings.split),
            "sampling": fingerprint({name: sample for name, sample in sampling.items() if sample != 1}),
        }
        with JournalWriter(folder, append=settings.resume).closed_on_error() as journal:
            if journal.earlier is not None:
                before = journal.earlier.manifest()
                check_resumable(folder, before, self._manifest())
                self.info = evolve(self.info, id=before.info.id, started=before.info.started)
                self._stored = journal.earlier.items()
            journal.begin(self._manifest())
        return Recorder(journal)

    def _digest_inputs(self) -> str:
        self._inputs = list(self._inputs)  # a lazy iterable cannot be read twice
        digest = hashlib.sha256()
        for each in self._inputs:
            digest.update(codec.to_json(each).encode())
        return digest.hexdigest()

    def _manifest(self) -> Manifest:
        return evolve(super()._manifest(), inputs=self._identity, gate=codec.to_data(self.gate))

    def _writer(self, recorder: Recorder) -> Write:
        return recorder.write

    async def _end_journal(self, recorder: Recorder) -> None:
        await recorder.write([run_record(self._manifest())])

"""Batch policy: a finite list of inputs, nothing shed, and the journal written before readers are told."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, cycle, groupby, islice
from typing import Any, cast

import trio
from attrs import evolve

from evalnest.actors.branch import EvaluatorFactory
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.ledger import Ledger
from evalnest.actors.messages import Admit, Restore, RunCase
from evalnest.actors.participants import describe_case, unchecked_state
from evalnest.actors.pipeline import Folder, Pipeline, new_run_info
from evalnest.actors.recorder import Recorder
from evalnest.actors.reporter import Write
from evalnest.actors.resume import REDACTION, RunIdentity, restored
from evalnest.actors.runner import RunnerActor, RunnerFactory
from evalnest.actors.settings import BatchSettings
from evalnest.actors.source import Source, to_sources
from evalnest.journal import JournalReader, JournalWriter, Manifest, Record, StoredItem, run_record
from evalnest.journal.bodies import is_missing_items
from evalnest.kernel import Actor, Child, Log, Ref, dispatch
from evalnest.model import Case, Item, UsageError, codec
from evalnest.model.events import Event, EventsMissed
from evalnest.model.fingerprint import fingerprint

LOOKAHEAD = 256
"""How many items a batch admits ahead of its fastest source.

With many more, jobs live long enough to reach the garbage collector's oldest generation, which is slow.
"""
MAX_LEAD = 20_000
"""How far that source may get ahead of the slowest, in a batch that was asked to bound its memory."""
EVENTS_KEPT = 4096


class BatchPipeline(Pipeline):
    """A list of inputs is checked whole before anything runs. A lazy iterable is checked as it is read."""

    live = False
    reads_finished = False
    """Whether a resume needs the results that the journal has finished, even if no one follows the events."""

    def __init__(
        self,
        settings: BatchSettings,
        *,
        streaming: bool,
        runner: RunnerFactory = RunnerActor,
        evaluator: EvaluatorFactory = EvaluatorActor,
    ) -> None:
        self.settings = settings
        self._lacks_items = False
        """Whether the inputs come from a run that was not complete."""
        self._conversations = settings.conversation_options()
        given = [settings.inputs] if isinstance(settings.inputs, Case | Item) else settings.inputs
        self._whole = isinstance(given, Collection) or _comes_from_files(given)
        self._inputs: Iterable[Case | Item] = map(self._checked, given)
        sources = to_sources(settings.sources)
        self._shared_metrics = [metric for source in sources for metric in source.metrics]
        if self._whole:
            self._inputs = list(self._inputs)
            cases = [each for each in self._inputs if isinstance(each, Case)]
            if not sources or any(case.metrics or case.expected_state is not None for case in cases):
                sources += self._case_sources(cases, sources)
        if not sources:
            raise UsageError("there is nothing to evaluate with; give at least one source or metric")
        kept = None if settings.keep is None else EVENTS_KEPT
        super().__init__(
            sources,
            new_run_info(settings.title, settings.subject, settings.parameters),
            ledger=self._new_ledger(),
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
        self._runner: Actor[RunCase] | None = None
        if self._conversations is not None:
            running = runner(
                self._conversations,
                self._splitter.ref,
                None if self.events is None or settings.redact else self._reporter.ref,
                concurrency=settings.concurrency,
                timeout=settings.timeout,
                repetitions=settings.repetitions,
            )
            self._runner = Actor("runner", running, grace=0, on="kernel")
        self._identity: RunIdentity | None = None
        self._stored: Iterable[StoredItem] | None = None
        self._fed = 0
        self.finished_before: Collection[int] = ()
        """Positions that a resume left in the journal unread, since no one follows the events."""

    def _case_sources(self, cases: Sequence[Case], shared: Sequence[Source]) -> list[Source]:
        from evalnest.actors.cases import case_source, check_expected_states  # it loads every metric

        own = case_source(cases, self.settings.repetitions, self.settings.judge, shared)
        if own is not None or shared:
            check_expected_states(cases, own, shared=self._checks_state)
        return [] if own is None else [own]

    @cached_property
    def _checks_state(self) -> bool:
        from evalnest.metrics.catalogue import checks_state

        return checks_state(self._shared_metrics)

    def _new_ledger(self) -> Ledger:
        return Ledger(self.settings.keep)

    def _checked(self, given: Any) -> Case | Item:
        if isinstance(given, Item):
            if self._conversations is not None:
                raise UsageError("an agent runs on cases, and an Item is a recorded run; give Case(query)")
            if given.unreadable is not None and is_missing_items(given):
                self._lacks_items = True
            return given
        case = Case(given) if isinstance(given, str) else given
        if not isinstance(case, Case):
            raise UsageError(
                f"{given!r:.80} is neither a Case nor an Item; Item.from_messages reads a transcript"
            )
        if self._conversations is None:
            raise UsageError(f"{describe_case(case)} needs an agent to run it; give agent=...")
        if case.metrics and not self._whole:
            raise UsageError(f"{describe_case(case)} has its own metrics, so give the cases as a list")
        if case.expected_state is not None and not (self._whole or self._checks_state):
            raise unchecked_state(case)
        self._conversations.check(case)
        return case

    def _children(self) -> list[Child]:
        return [*super()._children(), *([self._runner] if self._runner else [])]

    async def _feed(self) -> bool:
        if isinstance(self._inputs, list) and self._stored is None:
            runs, repetitions = self._inputs, self.settings.repetitions
            if repetitions > 1:
                runs = [given for given in runs for _ in range(repetitions)]
            self._fed = len(runs)
            if self._runner is None:
                await self._splitter.ref.send_all(map(Admit, count(), cast("list[Item]", runs)))
            else:
                cases = cast("list[Case]", runs)
                await self._runner.ref.send_all(map(RunCase, count(), cases, cycle(range(repetitions))))
        else:
            await dispatch(self._feed_from_thread, self._messages())  # reading may block
        await self._until_settled(self._fed)
        return not self._lacks_items

    def _feed_from_thread(self, messages: Iterable[tuple[Ref[Any], object]]) -> None:
        for receiver, message in messages:
            receiver.send_sync(message)

    def _messages(self) -> Iterator[tuple[Ref[Any], RunCase | Admit | Restore]]:
        """One message for each input and repetition, with the actor that it is for."""
        stored = groupby(self._stored or (), lambda each: each.key[0])  # in input order, with gaps
        stored_position, views = next(stored, (None, ()))
        position = 0
        for given in self._inputs:
            for _ in range(self.settings.repetitions):
                if position == stored_position:
                    yield self._message(position, given, list(views))
                    stored_position, views = next(stored, (None, ()))
                elif position not in self.finished_before:
                    yield self._message(position, given, None)
                position += 1

    def _message(
        self, position: int, given: Case | Item, stored: Sequence[StoredItem] | None
    ) -> tuple[Ref[Any], RunCase | Admit | Restore]:
        self._fed += 1
        if stored and (found := restored(stored, given)):
            return self._splitter.ref, Restore(found, given if isinstance(given, Item) else None)
        if isinstance(given, Item):
            return self._splitter.ref, Admit(position, given)
        if stored:
            self.info = evolve(self.info, retried=self.info.retried + 1)
        assert self._runner is not None
        return self._runner.ref, RunCase(position, given, position % self.settings.repetitions)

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
        fixed = {
            "inputs": settings.fingerprint or self._digest_inputs(),
            "repetitions": str(settings.repetitions),
            "split": fingerprint(settings.split),
            "sampling": fingerprint({name: sample for name, sample in sampling.items() if sample != 1}),
        }
        fixed[REDACTION] = "off" if settings.redact is None else "on"
        plans = [branch.plan for branch in self.branches.values()]
        subjects = {"agent": settings.agent, "environment": settings.environment, "user": settings.user}
        if settings.user is not None:
            fixed["max_turns"] = str(settings.max_turns)
        self._identity = identity = RunIdentity(fixed, subjects, settings.version, plans)
        with JournalWriter(folder, append=settings.resume).closed_on_error() as journal:
            if journal.earlier is None:
                journal.begin(self._manifest())
            else:
                self._resume(journal, journal.earlier, identity)
        return Recorder(journal)

    def _resume(self, journal: JournalWriter, earlier: JournalReader, identity: RunIdentity) -> None:
        before, allowed = earlier.manifest(), self.settings.allow_changed_agent
        overrides = (
            *before.info.overrides,
            *identity.continue_from(before, self.journal, allow_changes=allowed),
        )
        info = before.info
        self.info = evolve(
            self.info, id=info.id, started=info.started, retried=info.retried, overrides=overrides
        )
        if not identity.metrics_changed:
            if skip_finished := self.events is None and not self.reads_finished:
                self.finished_before = earlier.finished()
                if info.complete and next(earlier.items(unfinished=True), None) is None:
                    self._inputs = []  # there is nothing to do, so they need not even be read
            self._stored = earlier.items(unfinished=skip_finished)
            return journal.begin(self._manifest())
        # The old scores go before the new metrics are on record, so that no crash can leave the two mixed.
        journal.begin(evolve(before, info=evolve(info, complete=False)))
        stored = earlier.items()
        while chunk := list(islice(stored, 1000)):
            reopened = [(each.key, identity.without_changed_scores(each)) for each in chunk]
            journal.append(
                [Record("outcome", *key, *new) for key, outcomes in reopened for new in outcomes.items()]
            )
        journal.append([run_record(self._manifest())])
        self._stored = JournalReader(journal.path).items()

    def _digest_inputs(self) -> str:
        self._inputs = list(self._inputs)  # a lazy iterable cannot be read twice
        digest = hashlib.sha256()
        for each in self._inputs:
            digest.update(codec.to_utf8(each))
        return digest.hexdigest()

    def _manifest(self) -> Manifest:
        assert self._identity is not None
        return evolve(super()._manifest(), inputs=self._identity.to_data(), gate=codec.to_data(self.gate))

    def _writer(self, recorder: Recorder) -> Write:
        return recorder.write

    async def _end_journal(self, recorder: Recorder) -> None:
        assert self._identity is not None
        await trio.to_thread.run_sync(self._identity.note_state, limiter=trio.CapacityLimiter(1))
        await recorder.write([run_record(self._manifest())])


def _comes_from_files(inputs: object) -> bool:
    from evalnest.datasets import LoadedCases  # a run on a list needs no file reader loaded

    return isinstance(inputs, LoadedCases)

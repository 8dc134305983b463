"""The wiring that batches and services share: one supervision tree, started and stopped in order."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from typing import Any

import trio
from attrs import evolve

from evalnest.actors.branch import EvaluatorFactory, SourceBranch
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.ledger import Ledger, SourceCounts
from evalnest.actors.memory import MAX_QUEUE_BYTES, EventTrimmer
from evalnest.actors.messages import Job, Settle, ToReporter, ToSplitter
from evalnest.actors.priority import Throttle
from evalnest.actors.recorder import Recorder
from evalnest.actors.redaction import Redact, Redaction
from evalnest.actors.reporter import ReporterActor, Write
from evalnest.actors.sinks import Sink, SinkFeeder
from evalnest.actors.source import Source
from evalnest.actors.splitter import BATCH_SIZE, SplitterActor
from evalnest.actors.statistics import RunStatistics, source_statistics
from evalnest.journal import Manifest
from evalnest.journal.commit import current_commit
from evalnest.kernel import Actor, Child, Log, Mailbox, Ref, RestartsExhausted, Supervisor
from evalnest.model import Cause, EvalnestError, RunInfo, SourceResult, UsageError, Verdict, codec
from evalnest.model.events import Event, RunFinished
from evalnest.model.splitting import Split
from evalnest.reports import Gate, Report

Folder = str | PathLike[str]


def new_run_info(
    title: str | None, subject: str | None, parameters: Mapping[str, Any] | None = None
) -> RunInfo:
    if not isinstance(parameters, Mapping | None):
        raise UsageError(
            f"parameters={parameters!r:.60} is not a dict; write parameters={{'model': 'gpt-4o'}}"
        )
    now = datetime.now(UTC)
    return RunInfo(
        id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        title=title or RunInfo().title,
        subject=subject,
        parameters=codec.to_data(RunInfo(parameters=parameters)).get("parameters", {}) if parameters else {},
        started=now.isoformat(timespec="seconds"),
    )


class Pipeline(ABC):
    """Building it checks the settings and starts nothing. A subclass supplies the policy: what feeds the
    splitter, when the splitter waits, and how the journal is written."""

    live: bool
    """Whether sources shed items that they have no room for."""

    def __init__(
        self,
        sources: Sequence[Source],
        info: RunInfo,
        *,
        ledger: Ledger,
        events: Log[Event] | None,
        intake: int,
        split: Split,
        redact: Redact | None,
        sinks: Sequence[Sink],
        journal: Folder | None,
        gate: Gate | None = None,
        evaluator: EvaluatorFactory = EvaluatorActor,
        max_bytes: int = MAX_QUEUE_BYTES,
    ) -> None:
        self._max_bytes = max_bytes
        self.info = evolve(info, complete=False)
        self.ledger, self.events, self.journal, self.gate = ledger, events, journal, gate
        self.branches: Mapping[str, SourceBranch] = {}
        """The sources that get new items. It is replaced whole, never changed, so any thread may read it."""
        self._every_branch: dict[str, SourceBranch] = {}
        self._recorder: Recorder | None = None
        self._evaluator, self._stopping, self._began = evaluator, False, time.monotonic()
        listed = [sinks] if callable(sinks) or isinstance(sinks, Ref) else sinks
        redaction = None if redact is None else Redaction(redact)
        self._sinks = [SinkFeeder(sink, events, redaction) for sink in listed] if events is not None else []
        self._reporter: Actor[ToReporter] = Actor("reporter", self._report, capacity=8, grace=60, on="kernel")
        self._sources = Supervisor("sources")
        self._new_splitter = partial(
            SplitterActor,
            lambda: self.branches.values(),
            self._reporter.ref,
            split=split,
            redact=redact,
            seed=lambda: self.info.id,
        )
        self._splitter: Actor[ToSplitter] = Actor(
            "splitter",
            self._new_splitter(pace=self._pace, batch_size=self._batch_size),
            capacity=intake,
            grace=2,
            on="kernel",
        )
        self._root = Supervisor("run", restarts=0)  # its children run no users' code, so a crash is final
        for source in sources:
            self._add_branch(source)

    async def run(self, started: Callable[[], object]) -> None:
        """Open the journal, call `started`, and run the tree until the feed ends.

        However it ends, the tree then stops in order, so every admitted item is accounted for.
        """
        if self.journal is not None:
            self._recorder = await trio.to_thread.run_sync(
                self._begin_journal, self.journal, limiter=trio.CapacityLimiter(1)
            )
        started()
        for child in (*self._sinks, *self._children()):
            self._root.add(child)
        ended, failures = trio.Event(), list[BaseException]()

        async def supervise() -> None:
            try:
                with trio.CancelScope(shield=True):
                    await self._root.run()
                    if self._recorder is not None:
                        await self._end_journal(self._recorder)
                        await self._recorder.in_thread(self._recorder.journal.close)
            except RestartsExhausted as error:
                failures.append(error.__cause__ if isinstance(error.__cause__, EvalnestError) else error)
                nursery.cancel_scope.cancel()
            except EvalnestError as error:
                failures.append(error)
            finally:
                self._release()
                ended.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervise)
            try:
                complete = await self._feed()
                self.info = evolve(self.info, complete=complete)
                self._stop()
                if not self.live:
                    await ended.wait()  # a batch's sinks get every event, unless the caller cancels
            except Exception as error:
                failures.append(error)
            finally:
                self._stop()
                for sink in self._sinks:
                    sink.finish_within(2)
        if failures:
            raise failures[0]

    def report(self) -> Report:
        """A valid report of all that is known now, from any thread."""
        info = self._current_info()
        if info.duration is None:
            info = evolve(info, duration=time.monotonic() - self._began)
        head = (
            self._recorder.journal.chain.head
            if self._recorder and self._recorder.journal.chain.last
            else None
        )
        return self.ledger.report(evolve(info, audit_hash=head), self.gate, describe=self._describe)

    def statistics(self) -> RunStatistics:
        with self.ledger.lock:
            counts = {
                name: (self._describe(each), list(each.recent)) for name, each in self.ledger.sources.items()
            }
            branches, settled = dict(self._every_branch), self.ledger.settled
        return RunStatistics(
            sources={name: source_statistics(branch, *counts[name]) for name, branch in branches.items()},
            settled=settled,
            journal_lost=self._recorder.lost if self._recorder else 0,
            journal_error=self._recorder.last_error if self._recorder else None,
            sink_failures=sum(sink.statistics().dropped for sink in self._sinks),
            tree=self._root.statistics(),
        )

    @abstractmethod
    async def _feed(self) -> bool:
        """Runs beside the tree, which stops when it returns. Returns whether the run is complete."""

    @abstractmethod
    async def _pace(self) -> None:
        """The splitter awaits this before it takes more."""

    @abstractmethod
    def _open_journal(self, folder: Folder) -> Recorder:
        """Runs in a thread before the tree starts."""

    @abstractmethod
    def _writer(self, recorder: Recorder) -> Write:
        """How the reporter's records reach the journal."""

    @abstractmethod
    async def _end_journal(self, recorder: Recorder) -> None:
        """Write the last manifest, once the tree has stopped."""

    def _batch_size(self) -> int:
        return BATCH_SIZE

    def _new_throttle(self) -> Throttle | None:
        return None

    def _begin_journal(self, folder: Folder) -> Recorder:
        self.info = evolve(self.info, commit=current_commit())
        return self._open_journal(folder)

    def _children(self) -> list[Child]:
        """Consumers come before their producers, so that they start first and stop last."""
        return [self._reporter, self._sources, self._splitter]

    def _current_info(self) -> RunInfo:
        return self.info

    def _describe(self, counts: SourceCounts) -> SourceResult:
        return counts.result()

    def _manifest(self) -> Manifest:
        sources = {name: counts.description for name, counts in self.ledger.sources.items()}
        return Manifest(info=self._current_info(), sources=sources, service=self.live)

    def _add_branch(self, source: Source) -> None:
        branch = SourceBranch(
            source,
            self._reporter.ref,
            live=self.live,
            max_bytes=self._max_bytes,
            evaluator=self._evaluator,
            throttle=self._new_throttle(),
        )
        description = branch.plan.description
        with self.ledger.lock:
            if source.name in self.branches:
                raise UsageError(f"duplicate source name {source.name!r}; give each source its own")
            self.ledger.add_source(description)
            self._every_branch[source.name] = branch
            self.branches = {**self.branches, source.name: branch}
        self._sources.add(branch)

    async def _until_settled(self, inputs: int) -> None:
        """Wait until that many inputs have all their outcomes."""
        ledger = self.ledger
        await ledger.changed.until(lambda: ledger.inputs >= inputs)
        for branch in self.branches.values():
            branch.flush()
        await ledger.changed.until(lambda: not ledger.unsettled)

    async def _report(self, mailbox: Mailbox[ToReporter]) -> None:
        write = None if self._recorder is None else self._writer(self._recorder)
        trimmer = EventTrimmer(self.events, self._max_bytes) if self.live and self.events else None
        reporter = ReporterActor(self.ledger, self.events, write, versioned=self.live, trimmer=trimmer)
        await reporter(mailbox)
        await reporter.handle(self._unfinished_jobs())
        self.info = evolve(self.info, duration=time.monotonic() - self._began)
        if self.events is not None:
            try:
                verdict = self.report().verdict
            except UsageError:  # the gate names no metric of this run, which the report itself will say
                verdict = Verdict.INCONCLUSIVE
            self.events.extend([RunFinished(self.events.last + 1, verdict, self._current_info().complete)])
            self.events.close()

    def _unfinished_jobs(self) -> list[Settle]:
        """Outcomes for items that the splitter had announced, and not yet offered, when it was cancelled."""
        if not self.ledger.unsettled:
            return []
        branches = self._every_branch
        skipped = {
            name: each.plan.skipped(Cause.CANCELLED, "the run was stopped") for name, each in branches.items()
        }
        return [
            # With no leaves kept, a resume draws the item's sample anew.
            Settle(
                branches[source].name, [Job(key, each.entry.item, outcome=evolve(skipped[source], leaves=()))]
            )
            for key, each in self.ledger.unsettled.items()
            for source, outcome in each.outcomes.items()
            if outcome is None
        ]

    def _stop(self) -> None:
        self._stopping = True
        self.ledger.changed.notify()
        if self.events is not None:
            self.events.stop_waiting()
        for branch in self._sources.children:
            assert isinstance(branch, SourceBranch)
            branch.set_drain(0)
        self._root.stop()

    def _release(self) -> None:
        self._root.abandon()
        if self.events is not None:
            self.events.close()
        if self._recorder is not None:
            self._recorder.journal.close()

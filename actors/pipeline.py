"""The one supervision tree on which batches, streams and services all run."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

import trio
from attrs import evolve

from evalnest.actors.accounts import RunStatistics
from evalnest.actors.agent import Agent, AgentCaller
from evalnest.actors.branch import SourceBranch
from evalnest.actors.ledger import Ledger
from evalnest.actors.messages import Job, RunCase, Settle, ToReporter, ToSplitter
from evalnest.actors.recorder import Recorder
from evalnest.actors.redacting import Redact
from evalnest.actors.reporter import ReporterActor
from evalnest.actors.runner import RunnerActor
from evalnest.actors.sinks import Follower, Sink
from evalnest.actors.source import Source
from evalnest.actors.splitter import SplitterActor
from evalnest.journal import JournalWriter, Manifest, run_record
from evalnest.kernel import Actor, Child, Log, Mailbox, Ref, RestartsExhausted, Supervisor
from evalnest.model import Cause, EvalnestError, RunInfo, SourceResult, UsageError, Verdict, codec
from evalnest.model.events import Event, RunFinished
from evalnest.model.splitting import Split
from evalnest.reports import Gate, Report

LOOKAHEAD = 256
"""How many items a batch admits ahead of its fastest source.

With many more, jobs live long enough to reach the garbage collector's oldest generation, which is slow.
"""
MAX_LEAD = 20_000
"""How far that source may get ahead of the slowest, in a batch that was asked to bound its memory."""
INTAKE = 10_000
"""How many submitted items a service holds before it has looked at them."""
REST = 0.01
"""Seconds between a busy service's looks at its intake. An idle one looks at once."""


class Pipeline:
    """Wires the actors. Building it checks the settings and starts nothing.

    A service (`live`) sheds where a batch waits.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        info: RunInfo,
        *,
        ledger: Ledger,
        events: Log[Event] | None = None,
        live: bool = False,
        split: Split = None,
        redact: Redact | None = None,
        sinks: Sequence[Sink] = (),
        gate: Gate | None = None,
    ) -> None:
        self.info = evolve(info, complete=False)
        self.ledger, self.events, self.gate = ledger, events, gate
        self.recorder: Recorder | None = None
        self.branches: Mapping[str, SourceBranch] = {}
        """The sources that get new items. It is replaced whole, never changed, so any thread may read it."""
        self.runner: Actor[RunCase] | None = None
        self.former_sources: Mapping[str, SourceResult] = {}
        """Those of an earlier service, whose items are still in the journal."""
        self._live, self._halting = live, False
        self._began = time.monotonic()
        self._inputs: Mapping[str, str] = {}
        self._every_branch: dict[str, SourceBranch] = {}
        listed = [sinks] if callable(sinks) or isinstance(sinks, Ref) else sinks
        self._followers = [Follower(sink, events) for sink in listed] if events is not None else []
        self._reporter: Actor[ToReporter] = Actor("reporter", self._report, capacity=8, grace=60, on="kernel")
        self._sources = Supervisor("sources")
        self._splitting = SplitterActor(
            lambda: list(self.branches.values()),
            self._reporter.ref,
            split=split,
            redact=redact,
            pace=self._rest if live else self._pace,
            seed=lambda: self.info.id,
        )
        self.splitter: Actor[ToSplitter] = Actor(
            "splitter", self._splitting, capacity=INTAKE if live else LOOKAHEAD, grace=2, on="kernel"
        )
        self._root = Supervisor("run", restarts=0)  # its children run no users' code, so a crash is final
        for source in sources:
            self.add_source(source)
        if gate is not None:
            plans = [branch.plan for branch in self.branches.values()]
            gate.validate(
                [key for plan in plans for key in plan.keys], [p.name for p in plans if p.open_ended]
            )

    def add_runner(self, agent: Agent, *, concurrency: int, timeout: float, repetitions: int) -> AgentCaller:
        running = RunnerActor(
            agent,
            self.splitter.ref,
            self._reporter.ref if self.events is not None else None,
            concurrency=concurrency,
            timeout=timeout,
            repetitions=repetitions,
        )
        self.runner = Actor("runner", running, grace=0, on="kernel")
        return running.agent

    def add_source(self, source: Source) -> None:
        branch = SourceBranch(source, self._reporter.ref, live=self._live)
        with self.ledger.lock:
            if source.name in self.branches:
                raise UsageError(f"duplicate source name {source.name!r}; give each source its own")
            self.ledger.add_source(branch.plan.description)
            self._every_branch[source.name] = branch
            self.branches = {**self.branches, source.name: branch}
            if self.recorder is not None:
                self.recorder.post([run_record(self.manifest())])
        self._sources.add(branch)

    def remove_source(self, name: str, drain: float) -> None:
        with self.ledger.lock:
            if name not in self.branches:
                raise UsageError(
                    f"there is no source {name!r}; there are {', '.join(self.branches) or 'none'}"
                )
            branch = self.branches[name]
            self.branches = {other: each for other, each in self.branches.items() if other != name}
        branch.drain, branch.expects_more = drain, lambda: self.ledger.accounts[name].unseen > 0
        branch.stop()

    def record_to(self, journal: JournalWriter, inputs: Mapping[str, str]) -> None:
        """Blocks while it writes the manifest."""
        self._inputs = inputs
        journal.begin(self.manifest())
        self.recorder = Recorder(journal)

    def manifest(self) -> Manifest:
        sources = {name: account.description for name, account in self.ledger.accounts.items()}
        return Manifest(
            info=self._honest_info(),
            sources={**self.former_sources, **sources},
            inputs=self._inputs,
            gate=codec.to_data(self.gate),
            service=self._live,
        )

    async def run(self, feed: Callable[[], Awaitable[bool]]) -> None:
        """Run the tree while `feed` does; it returns whether the run is complete.

        However that ends, the tree then stops in order, so every admitted item is accounted for.
        """
        writing = [self.recorder.actor] if self.recorder and self._live else []
        children: list[Child | None] = [*self._followers, *writing, self._reporter, self._sources]
        for child in (*children, self.splitter, self.runner):
            if child is not None:
                self._root.add(child)
        ended, failures = trio.Event(), list[BaseException]()

        async def supervise() -> None:
            try:
                with trio.CancelScope(shield=True):
                    await self._root.run()
                    await self._end_journal()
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
                complete = await feed()
                self.info = evolve(self.info, complete=complete)
                self._stop()
                if not self._live:
                    await ended.wait()  # a batch's sinks get every event, unless the caller cancels
            except Exception as error:
                failures.append(error)
            finally:
                self._stop()
                for follower in self._followers:
                    follower.hurry(2)
        if failures:
            raise failures[0]

    async def settle(self, inputs: Callable[[], int]) -> None:
        """Wait until that many inputs have come through."""
        ledger = self.ledger
        await ledger.changed.until(lambda: ledger.inputs >= inputs())
        for branch in self.branches.values():
            branch.flush()
        await ledger.changed.until(lambda: not ledger.open_entries)

    def report(self) -> Report:
        """A valid report of all that is known now, from any thread."""
        info = self._honest_info()
        if info.duration is None:
            info = evolve(info, duration=time.monotonic() - self._began)
        head = self.recorder.journal.chain.head if self.recorder else None
        return self.ledger.report(evolve(info, audit_hash=head), self.gate)

    def statistics(self) -> RunStatistics:
        with self.ledger.lock:
            accounts, settled = self.ledger.copy_accounts(), self.ledger.settled
        sources = {
            name: accounts[name].statistics(
                queue_depth=len(branch.desk.backlog),
                breaker=branch.desk.breaker.state,
                crashes=branch.statistics().crashes,
            )
            for name, branch in list(self._every_branch.items())
            if name in accounts
        }
        return RunStatistics(
            sources=sources,
            settled=settled,
            journal_lost=self.recorder.lost if self.recorder else 0,
            journal_error=self.recorder.last_error if self.recorder else None,
            sink_failures=sum(follower.statistics().dropped for follower in self._followers),
            tree=self._root.statistics(),
        )

    def _honest_info(self) -> RunInfo:
        """A run that turned items away, or lost records, cannot vouch for all that it was given."""
        refused = any(account.refused for account in list(self.ledger.accounts.values()))
        return (
            evolve(self.info, complete=False)
            if refused or (self.recorder and self.recorder.lost)
            else self.info
        )

    async def _report(self, mailbox: Mailbox[ToReporter]) -> None:
        recorder = self.recorder
        write = None if recorder is None else recorder.write_later if self._live else recorder.write
        reporter = ReporterActor(self.ledger, self.events, write)
        await reporter(mailbox)
        await reporter.handle(self._stragglers())
        self.info = evolve(self.info, duration=time.monotonic() - self._began)
        if self.events is not None:
            try:
                verdict = self.report().verdict
            except UsageError:  # the gate names no metric of this run, which the report itself will say
                verdict = Verdict.INCONCLUSIVE
            self.events.extend([RunFinished(self.events.last + 1, verdict, self._honest_info().complete)])
            self.events.close()

    def _stragglers(self) -> list[Settle]:
        """Outcomes for items that the splitter had announced, and not yet offered, when it was cancelled."""
        settles = []
        for entry in self.ledger.open_entries.values():
            for source in [source for source, outcome in entry.outcomes.items() if outcome is None]:
                job = Job(entry.key, entry.item)
                job.outcome = self._every_branch[source].plan.skipped(Cause.CANCELLED, "the run was stopped")
                settles.append(Settle(source, [job]))
        return settles

    async def _pace(self) -> None:
        ledger, branches = self.ledger, self.branches
        # Holding a source back must never change its scores, as it would under a deadline.
        capped = ledger.forgets and not any(branch.plan.source.deadline for branch in branches.values())

        def wanted() -> bool:
            if self._halting:
                return True
            needs = {name: max(LOOKAHEAD, 2 * branch.desk.window) for name, branch in branches.items()}
            if capped and len(ledger.open_entries) > max(MAX_LEAD, *needs.values()):
                return False
            return any(ledger.accounts[name].pending < need for name, need in needs.items())

        await self.ledger.changed.until(wanted)

    async def _rest(self) -> None:
        """Woken for every item, the kernel would take the GIL from each request just as it is answered."""
        if len(self.splitter.mailbox) < 100:  # with more, the hops are shared well enough
            await trio.sleep(REST)

    def _stop(self) -> None:
        self._halting = True
        self.ledger.changed.notify()
        if self.events is not None:
            self.events.stop_waiting()
        for branch in self._sources.children:
            assert isinstance(branch, SourceBranch)
            branch.halt()
        self._root.stop()

    async def _end_journal(self) -> None:
        if self.recorder is not None:
            try:
                await self.recorder.write([run_record(self.manifest())])
            except EvalnestError as error:
                if not self._live:
                    raise
                self.recorder.lose(1, str(error))

    def _release(self) -> None:
        self._root.abandon()
        if self.events is not None:
            self.events.close()
        if self.recorder is not None:
            self.recorder.journal.close()

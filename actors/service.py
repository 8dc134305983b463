"""Service policy: items arrive without end, nothing waits, and what does not fit is shed and counted."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence

import trio
from attrs import evolve

from evalnest.actors.branch import SourceBranch
from evalnest.actors.breaker import MAX_URGENT
from evalnest.actors.compiled import CompiledSource
from evalnest.actors.evaluator import is_quick
from evalnest.actors.guardrail import Guardrail
from evalnest.actors.intake import INTAKE, Intake
from evalnest.actors.ledger import Ledger, SourceCounts
from evalnest.actors.leftovers import Leftovers
from evalnest.actors.losses import Losses
from evalnest.actors.memory import KEPT_BYTES
from evalnest.actors.messages import ToSplitter
from evalnest.actors.pipeline import Folder, Pipeline, new_run_info
from evalnest.actors.priority import SMALL_BATCH, RightOfWay, Throttle
from evalnest.actors.recorder import BackgroundRecorder, Recorder
from evalnest.actors.redaction import Redact
from evalnest.actors.reporter import Write
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Source
from evalnest.journal import Loss, Manifest, SharedJournal, run_record
from evalnest.journal.format import source_version
from evalnest.kernel import Actor, Child, Log, Promise
from evalnest.model import Cause, Item, ItemResult, RunInfo, SourceResult, UsageError
from evalnest.model.events import Event, EventsMissed
from evalnest.model.redaction import TextRule
from evalnest.model.splitting import Split, for_service

log = logging.getLogger("evalnest")

EVENTS_KEPT = 10_000
RESULTS_KEPT = 1_000
CASES_KEPT = 1_000
REST = 0.01
"""Seconds between a busy service's looks at its intake. An idle one looks at once."""
MOST_RESTS = 100
TEXT_RULE_COST = 8
"""An item under `redact_text` holds the GIL for as long as this many others."""
QUICK_BYTES = 1_000_000
"""A larger item is never checked in its caller's thread."""
_FORKED = Cause.CRASHED, "the service was opened before a fork; open it in each worker, after the fork"


class ServicePipeline(Pipeline):
    """Its public methods are safe from any thread."""

    live = True
    _recorder: BackgroundRecorder | None

    def __init__(
        self,
        sources: Sequence[Source],
        info: RunInfo,
        *,
        split: Split,
        redact: Redact | None,
        sinks: Sequence[Sink],
        journal: Folder | None,
        retention: int,
        drain: float,
        max_bytes: int,
    ) -> None:
        self._right_of_way = RightOfWay()
        super().__init__(
            sources,
            info,
            ledger=Ledger(RESULTS_KEPT, max_cases=CASES_KEPT, max_bytes=KEPT_BYTES),
            events=Log[Event](EventsMissed, EVENTS_KEPT),
            intake=INTAKE + MAX_URGENT,
            split=for_service(split),
            redact=redact,
            sinks=sinks,
            journal=journal,
            max_bytes=max_bytes,
        )
        # Guardrails have a splitter of their own, so that they do not wait behind the intake.
        self._previewer = self._new_splitter()
        self._express: Actor[ToSplitter] = Actor(
            "guardrails", self._previewer, capacity=MAX_URGENT, grace=2, on="kernel"
        )
        self._throttle = self._new_throttle()
        self._item_cost = TEXT_RULE_COST if isinstance(redact, TextRule) else 1
        self._can_preview = redact is None and not callable(split)  # users' functions may block
        self._losses, self._built_in = Losses(), os.getpid()
        self._early_losses: dict[str, Loss] = {}
        """Those from before the journal was open."""
        self.recorded_calls: set[object] = set()
        """The calls of recorded agents that have not ended."""
        self._process: int | None = None
        self._retention, self._drain = retention, drain
        self._closing: Promise[None] = Promise()
        self._intake = Intake(
            self.ledger,
            lambda: self.branches,
            self.note_loss,
            max_bytes=max_bytes,
            redacts=redact is not None,
        )

    @property
    def forked(self) -> bool:
        """Whether this is a child of the process that runs it. A fork copies none of its threads."""
        return self._process not in (None, os.getpid())

    @property
    def room(self) -> int:
        return self._intake.room(self._splitter)

    def submit(self, item: Item, size: int) -> Promise[ItemResult]:
        """Never blocks and never raises. What cannot be taken is counted, and inconclusive."""
        ticket: Promise[ItemResult] = Promise()
        self._admit(self._splitter, item, size, ticket)
        return ticket

    def check(self, item: Item, size: int, names: Sequence[str] | None) -> Guardrail:
        """Submit the item ahead of others for those sources. Quick checks are run here and now."""
        branches = self.branches
        plans = {name: self._branch(name, branches).plan for name in (branches if names is None else names)}
        guardrail, ticket = Guardrail(plans, self._intake.shown(item)), Promise[ItemResult]()
        quick = (
            self._can_preview and size < QUICK_BYTES and all(is_quick(each, item) for each in plans.values())
        )
        if not quick:  # first, since waking the kernel lets go of the GIL
            self._right_of_way.claim(guardrail.verdict)
        position = self._admit(self._splitter if quick else self._express, item, size, ticket, guardrail)
        if quick and position is not None:
            self._previewer.preview(item, position, guardrail)
        return guardrail

    def note_loss(self, what: str, count: int) -> None:
        """Put a loss on record, so that no report of this time can pass."""
        self._losses.add(what, count)
        loss = Loss(now := time.time(), now, what, count)
        if self._recorder is not None:
            self._recorder.note(loss)
        else:
            self._early_losses[what] = loss.joined(self._early_losses.get(what))

    def add_source(self, source: Source) -> None:
        with self._intake.lock, self.ledger.lock:  # so that its manifest is in the journal before its items
            if source.name in self.ledger.sources and source.name not in self.branches:
                self._retire_if_changed(source)
            self._add_branch(source)
            if self._recorder is not None:
                self._recorder.post([run_record(self._manifest())])

    def remove_source(self, name: str, drain: float | None) -> None:
        with self._intake.lock, self.ledger.lock:
            branch = self._branch(name, self.branches)
            counts, promised = self.ledger.sources[name], self._intake.promised[name]
            self.branches = {other: each for other, each in self.branches.items() if other != name}
        branch.set_drain(
            self._drain if drain is None else drain, expects_more=lambda: counts.inputs < promised
        )
        branch.stop()

    def close(self) -> None:
        """Take no more items, and begin to drain."""
        with self._intake.lock:
            self._intake.is_open = False
            self._closing.resolve(None)
        if self._recorder is not None:
            self._recorder.give_up_at = min(self._recorder.give_up_at, time.monotonic() + self._drain)

    async def run(self, started: Callable[[], object]) -> None:
        def open_intake() -> None:
            self._intake.is_open = True
            started()

        self._process, self._opened_at = os.getpid(), time.time()
        if self._process != self._built_in:  # the workers of one parent must not share a run's id
            fresh, self._losses = new_run_info(None, None), Losses()
            self.info = evolve(self.info, id=fresh.id, started=fresh.started)
        try:
            # A judge's imports hold the GIL for about a second, which must not fall on live requests.
            for panel in {leaf.panel for branch in self.branches.values() for _, leaf in branch.plan.judged}:
                await trio.to_thread.run_sync(
                    panel.load, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                )
            await super().run(open_intake)
        finally:
            self.close()
            self._refuse_the_rest()

    async def _feed(self) -> bool:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._losses.keep_telling, self._reporter.ref)
            complete = await self._work_until_drained()
            if running := len(self.recorded_calls):
                self.note_loss("recorded calls were still running when the service closed", running)
            nursery.cancel_scope.cancel()
        with trio.move_on_after(REST):
            await self._losses.tell(self._reporter.ref)
        return complete

    async def _work_until_drained(self) -> bool:
        async with trio.open_nursery() as nursery:
            if self._recorder is not None:
                leftovers = Leftovers(
                    self._recorder, self.ledger, self._intake, self._splitter.ref, lambda: self.branches
                )
                nursery.start_soon(leftovers.finish)
            await self._closing.wait()
            nursery.cancel_scope.deadline = deadline = trio.current_time() + self._drain
            await self._until_settled(self._intake.accepted)
        with trio.move_on_at(deadline):
            await self._until_settled(self._intake.inputs)
            return True
        return False

    def _retire_if_changed(self, successor: Source) -> None:
        name = successor.name
        if source_version(CompiledSource(successor).description) != self.ledger.sources[name].version:
            first = self._intake.first_position
            former = self.ledger.retire(name, range(first, first + self._intake.accepted))
            self._every_branch[former] = self._every_branch.pop(name)
            self._intake.rename(name, former)

    async def _pace(self) -> None:
        """Woken for every item, the kernel would take the GIL from each request just as it is answered."""
        # With more, the hops are shared well enough.
        if len(mailbox := self._splitter.mailbox) < min(100, self._batch_size()):
            await trio.sleep(REST)
        # To wake the splitter, a submitter lets go of the GIL, which a busy kernel then keeps for 5 ms.
        for _ in range(MOST_RESTS):
            if len(mailbox) or not (self._intake.is_open and self.ledger.unsettled):
                break
            await trio.sleep(REST)
        while pause := self._throttle.pause():
            await trio.sleep(pause)

    def _batch_size(self) -> int:
        return (SMALL_BATCH if self._right_of_way.in_use else super()._batch_size()) // self._item_cost

    def _new_throttle(self) -> Throttle:
        return Throttle(self._right_of_way)

    def _children(self) -> list[Child]:
        return [*([self._recorder.actor] if self._recorder else []), *super()._children(), self._express]

    def _current_info(self) -> RunInfo:
        """A service that turned items away, or lost records, cannot vouch for all that it was given."""
        if self._losses.in_child:
            return evolve(self.info, complete=False, notes=(f"Items were lost, as {_FORKED[1]}.",))
        return evolve(self.info, complete=False) if self._losses or self._intake.refused else self.info

    def _describe(self, counts: SourceCounts) -> SourceResult:
        return self._intake.describe(counts)

    def _manifest(self) -> Manifest:
        manifest = super()._manifest()
        current = {
            name: each for name, each in manifest.sources.items() if self._every_branch[name].name == name
        }
        return evolve(manifest, sources=current)

    def _open_journal(self, folder: Folder) -> BackgroundRecorder:
        journal = SharedJournal(folder, self._manifest(), self._retention)
        recorder = BackgroundRecorder(journal, self._max_bytes, self._losses.add)
        recorder.join()
        for loss in list(self._early_losses.values()):
            # Each worker of one parent has inherited them, so their counts must not be added up.
            recorder.note(loss if self._process == self._built_in else evolve(loss, count=None))
        self._intake.first_position = recorder.journal.first_position
        return recorder

    def _writer(self, recorder: Recorder) -> Write:
        assert self._recorder is not None
        return self._recorder.write_later

    async def _end_journal(self, recorder: Recorder) -> None:
        assert self._recorder is not None
        self._refuse_the_rest()
        if self._losses.in_child:
            self._recorder.note(
                Loss(self._opened_at, time.time(), f"items were turned away, as {_FORKED[1]}")
            )
        await self._recorder.end(run_record(self._manifest()))

    def _stop(self) -> None:
        self.close()
        super()._stop()

    def _branch(self, name: str, branches: Mapping[str, SourceBranch]) -> SourceBranch:
        if name not in branches:
            raise UsageError(f"there is no source {name!r}; there are {', '.join(branches) or 'none'}")
        return branches[name]

    def _admit(
        self,
        splitter: Actor[ToSplitter],
        item: Item,
        size: int,
        ticket: Promise[ItemResult],
        guardrail: Guardrail | None = None,
    ) -> int | None:
        """Returns the item's position, or None if it was refused."""
        if self.forked:
            self._leave_parent()
        return self._intake.admit(splitter, item, size, ticket, guardrail)

    def _leave_parent(self) -> None:
        """Another thread may have held any lock at the fork, and the journal's connection is the parent's."""
        if self._intake.why_closed != _FORKED:
            self._intake.lock, self.ledger.lock = threading.Lock(), threading.RLock()
            self._intake.is_open, self._intake.why_closed, self._recorder = False, _FORKED, None
            self._losses.add_in_child()
            self._losses = Losses()
            log.error("nothing is scored in this process, as %s", _FORKED[1])

    def _refuse_the_rest(self) -> None:
        self._intake.refuse_the_rest([self._splitter, self._express])

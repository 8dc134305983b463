"""Finishing the items that an earlier process stored in the journal and never scored."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from attrs import frozen

from evalnest.actors.branch import SourceBranch
from evalnest.actors.intake import Intake
from evalnest.actors.ledger import Ledger
from evalnest.actors.messages import Restore, ToSplitter
from evalnest.actors.recorder import BackgroundRecorder
from evalnest.journal import Record, StoredItem
from evalnest.journal.contents import was_stopped
from evalnest.kernel import Ref
from evalnest.model import Cause, JournalError, Outcome, Score
from evalnest.model.results import Key

ADOPTED_AT_ONCE = 100


@frozen
class Leftovers:
    _recorder: BackgroundRecorder
    _ledger: Ledger
    _intake: Intake
    _splitter: Ref[ToSplitter]
    _branches: Callable[[], Mapping[str, SourceBranch]]

    async def finish(self) -> None:
        """Score them a few at a time, beside new items."""
        while True:
            try:
                adopted = await self._recorder.in_thread(self._recorder.journal.adopt, ADOPTED_AT_ONCE)
            except JournalError:  # they stay pending, for the next start
                return
            if not adopted:
                return
            for stored in adopted:
                await self._restore(stored)
            keys = [each.key for each in adopted]
            await self._ledger.changed.until(partial(self._are_settled, keys, self._intake.inputs))

    def _are_settled(self, keys: Sequence[Key], inputs: int) -> bool:
        return self._ledger.inputs >= inputs and not any(key in self._ledger.unsettled for key in keys)

    async def _restore(self, stored: StoredItem) -> None:
        owed = [name for name, outcome in stored.outcomes.items() if outcome is None or was_stopped(outcome)]
        branches, versions = self._branches(), stored.versions or {}
        for name in owed:
            if name not in branches:
                self._skip(stored.key, name)
        if any(name in branches for name in owed):
            same = [name for name in branches if versions.get(name) == self._ledger.sources[name].version]
            kept = dict.fromkeys(owed) | {name: stored.outcomes[name] for name in same}
            await self._splitter.send(Restore([stored._replace(outcomes=kept)], adopted=True))
            with self._intake.lock:
                self._intake.adopted += 1
                self._intake.promised.update([] if stored.key[1] else list(branches))

    def _skip(self, key: Key, source: str) -> None:
        why = "the service came back without this source"
        scores = {
            metric: Score.skipped(Cause.CRASHED, why, name=metric.partition(":")[2])
            for metric in self._recorder.journal.sources.description(source).metrics
        }
        self._recorder.post([Record("outcome", *key, source, Outcome(scores, leaves=()))])

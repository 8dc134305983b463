"""Resuming a batch without mixing results: what must be the same, and what is scored or run again."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from evalnest.actors.compiled import CompiledSource
from evalnest.actors.conversation import is_worth_rerunning
from evalnest.journal import Manifest, StoredItem
from evalnest.journal.bodies import ERASED
from evalnest.model import Case, Cause, Item, JournalError, Outcome, Score
from evalnest.model.fingerprint import fingerprint_parts
from evalnest.model.matchers import has_predicate, is_matcher

Versions = dict[str, dict[str, list[str]]]
"""By subject and then by part, the digests that stand for the same code.

A part has several because running changes some state, such as a counter or a cache, and that is no change.
"""
METRICS = "metrics"
REDACTION = "use of redact="


class RunIdentity:
    """What decides a batch's results. `fixed` cannot change. `subjects` are the agent and its like."""

    def __init__(
        self,
        fixed: Mapping[str, str],
        subjects: Mapping[str, object],
        version: str | None,
        plans: Sequence[CompiledSource],
    ) -> None:
        self._fixed, self._subjects, self._version, self._plans = fixed, subjects, version, plans
        self._versions: Versions = {}
        self._kept: dict[str, tuple[set[str], set[str]]] = {}
        """For each source whose metrics changed, the keys of those that did not, and of those that did."""
        self.note_state()

    @property
    def metrics_changed(self) -> bool:
        return bool(self._kept)

    def to_data(self) -> dict[str, str]:
        return {**self._fixed, "versions": json.dumps(self._versions)}

    def note_state(self) -> None:
        """Accept the present state of the user's code as this run's own."""
        now = {METRICS: {key: digest for plan in self._plans for key, digest in plan.fingerprints().items()}}
        if self._version is not None:
            now["version"] = {"": self._version}
        else:
            now |= {
                name: fingerprint_parts(each) for name, each in self._subjects.items() if each is not None
            }
        for subject, parts in now.items():
            for part, digest in parts.items():
                known = self._versions.setdefault(subject, {}).setdefault(part, [])
                if digest not in known:
                    known.append(digest)

    def continue_from(self, before: Manifest, folder: object, *, allow_changes: bool) -> list[str]:
        """Returns the changes that were allowed. Raises `JournalError` for any other."""
        if problem := next(self._fixed_changes(before), None):
            raise JournalError(
                f"cannot resume {folder}: {problem}; restore it, or start a run in another folder"
            )
        old: Versions = json.loads(before.inputs.get("versions", "{}"))
        changes = list(self._subject_changes(old, recorded="versions" in before.inputs))
        if changes and not allow_changes:
            raise JournalError(
                f"cannot resume {folder}: {changes[0]}. Start a run in another folder. If old and new "
                "results may be mixed, resume with allow_changed_agent=True or --allow-changed-agent, "
                "which the report records"
            )
        # A version 1 journal has only the metrics' own fingerprints.
        old.setdefault(
            METRICS, {key: [each] for s in before.sources.values() for key, each in s.metrics.items()}
        )
        for plan in self._plans:
            was = before.sources[plan.name].metrics
            same = {key for key in plan.keys if key in was and self._is_same(old, METRICS, key)}
            if changed := {*plan.keys, *was} - same:
                self._kept[plan.name] = same, changed
        for subject, parts in self._versions.items():
            for part, known in parts.items():
                if self._is_same(old, subject, part):
                    known[:] = old[subject][part]
        return changes

    def without_changed_scores(self, stored: StoredItem) -> dict[str, Outcome]:
        """New outcomes for the sources whose metrics changed, in which those metrics are yet to be scored."""
        return {
            plan.name: _reopened(outcome, plan.for_item(stored.key), *self._kept[plan.name])
            for plan in self._plans
            if plan.name in self._kept and (outcome := stored.outcomes.get(plan.name)) and outcome.weight
        }

    def _is_same(self, old: Versions, subject: str, part: str) -> bool:
        return not {*self._versions[subject][part]}.isdisjoint(old.get(subject, {}).get(part, ()))

    def _fixed_changes(self, before: Manifest) -> Iterator[str]:
        if before.service:
            yield "it holds a service's journal"
        for name, value in self._fixed.items():
            # A version 1 journal does not say whether it was redacted.
            if before.inputs.get(name, value if name == REDACTION else None) != value:
                older = ", or holds a function, which an older evalnest recorded in another way"
                yield f"the {name} changed" + ("" if "versions" in before.inputs else older)
        names = [plan.name for plan in self._plans]
        yield from (f"source {name!r} was removed" for name in before.sources if name not in names)
        yield from (f"source {name!r} was added" for name in names if name not in before.sources)

    def _subject_changes(self, old: Versions, *, recorded: bool) -> Iterator[str]:
        if not recorded:
            if any(each is not None for each in self._subjects.values()):
                yield "an older evalnest wrote it, which did not record which agent ran"
            return
        for subject in dict.fromkeys([*self._versions, *old]):
            parts = self._versions.get(subject)
            changed = [part for part in parts or () if not self._is_same(old, subject, part)]
            if subject != METRICS and (changed or parts is None):
                named = ", ".join(dict.fromkeys(part.rstrip("'") for part in changed[:4] if part))
                yield f"the {subject} changed" + (f" (in {named})" if named and subject in old else "")


def _reopened(outcome: Outcome, plan: CompiledSource, same: set[str], changed: set[str]) -> Outcome:
    # An evaluator that does not declare its metrics has scores under keys of its own choosing.
    undeclared = plan.open_ended and plan.evaluator_keys <= same

    def kept(scores: Mapping[str, Score]) -> dict[str, Score]:
        why = "the metric changed, and was not scored again"
        gaps = {key: Score.skipped(Cause.CANCELLED, why, name=key.partition(":")[2]) for key in plan.keys}
        gaps = {key: gap for key, gap in gaps.items() if key not in same}
        return gaps | {
            key: each for key, each in scores.items() if key in same or (undeclared and key not in changed)
        }

    scores = kept(outcome.scores)
    agents = outcome.agents and {name: kept(part) for name, part in outcome.agents.items()}
    # With nothing measured to keep, the item starts over, as one that the source never saw.
    return Outcome(
        scores, agents, (None,) if any(s.coverage for s in scores.values()) else (), outcome.weight
    )


def restored(views: Iterable[StoredItem], given: Case | Item) -> Sequence[StoredItem]:
    """An input's stored views, or none where they are only a placeholder that is worth another try."""
    stored = [_with_live_predicates(view, given) for view in views]
    item = stored[0].item
    if item.unreadable == ERASED:
        return stored
    again = is_worth_rerunning(item) if isinstance(given, Case) else item.unreadable and not given.unreadable
    return () if again else stored


def _with_live_predicates(stored: StoredItem, given: Case | Item) -> StoredItem:
    """A predicate does not survive storage. Nothing else is taken from the input, which is not redacted."""
    item = stored.item
    if not has_predicate(given):
        return stored
    calls = item.expected_calls and [
        evolve(call, arguments=_revived(call.arguments, live.arguments))
        for call, live in zip(item.expected_calls, given.expected_calls or (), strict=False)
    ]
    state = _revived(item.expected_state, given.expected_state)
    return stored._replace(item=evolve(item, expected_calls=calls, expected_state=state))


def _revived(stored: Any, live: Any) -> Any:
    if is_matcher(stored):
        return live if stored == live else stored
    if isinstance(stored, Mapping) and isinstance(live, Mapping):
        by_text = {str(key): member for key, member in live.items()}
        return {key: _revived(member, by_text.get(key)) for key, member in stored.items()}
    if isinstance(stored, list) and isinstance(live, list | tuple) and len(stored) == len(live):
        return list(map(_revived, stored, live))
    return stored

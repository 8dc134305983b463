"""Resuming a batch: whether its journal may be continued, and which stored runs stand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from evalnest.actors.conversation import NOT_RUN
from evalnest.actors.pipeline import Folder
from evalnest.journal import Manifest, StoredItem
from evalnest.model import Case, Item, JournalError
from evalnest.model.matchers import is_matcher


def check_resumable(folder: Folder, before: Manifest, now: Manifest) -> None:
    """Results from before and after a resume must mean the same."""
    if change := next(_changes(before, now), None):
        raise JournalError(f"cannot resume {folder}: {change}; restore it, or start a run in another folder")


def _changes(before: Manifest, now: Manifest) -> Iterator[str]:
    if before.service:
        yield "it holds a service's journal"
    for name, value in now.inputs.items():
        if before.inputs.get(name) != value:
            yield f"the {name} changed"
    yield from _differences("source", before.sources, now.sources)
    for name, source in now.sources.items():
        old = before.sources[name]
        yield from _differences(f"source {name!r} changed: metric", old.metrics, source.metrics)
        for key, fingerprint in source.metrics.items():
            if old.metrics[key] != fingerprint:
                yield f"source {name!r} changed: metric {key!r} has other settings or code"
        if list(old.metrics) != list(source.metrics):
            yield f"source {name!r} changed: its metrics are in another order"


def _differences(what: str, before: Iterable[str], now: Iterable[str]) -> Iterator[str]:
    yield from (f"{what} {name!r} was removed" for name in before if name not in now)
    yield from (f"{what} {name!r} was added" for name in now if name not in before)


def restored(views: Iterable[StoredItem], given: Case | Item) -> Sequence[StoredItem]:
    """An input's stored views, or none where they are only a placeholder that is worth another try."""
    stored = [_with_live_predicates(view, given) for view in views]
    why = stored[0].item.unreadable
    again = why is not None and (
        why.startswith(NOT_RUN) if isinstance(given, Case) else given.unreadable is None
    )
    return () if again else stored


def _with_live_predicates(stored: StoredItem, given: Case | Item) -> StoredItem:
    """A predicate does not survive storage. Nothing else is taken from the input, which is not redacted."""
    if not given.expected_calls or not stored.item.expected_calls:
        return stored
    calls = [
        evolve(call, arguments=_revived(call.arguments, live.arguments))
        for call, live in zip(stored.item.expected_calls, given.expected_calls, strict=False)
    ]
    return stored._replace(item=evolve(stored.item, expected_calls=calls))


def _revived(stored: Any, live: Any) -> Any:
    if is_matcher(stored):
        return live if stored == live else stored
    if isinstance(stored, Mapping) and isinstance(live, Mapping):
        return {key: _revived(member, live.get(key)) for key, member in stored.items()}
    if isinstance(stored, list) and isinstance(live, list | tuple) and len(stored) == len(live):
        return list(map(_revived, stored, live))
    return stored

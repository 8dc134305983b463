"""A batch's inputs: checked, numbered, and turned into messages for the runner or the splitter."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from os import PathLike
from typing import Any

from attrs import evolve

from evalnest.actors import Admit, Restore, RunCase
from evalnest.actors.agent import NOT_RUN, AgentCaller
from evalnest.journal import StoredItem
from evalnest.model import Case, Item, UsageError, codec
from evalnest.model.matchers import is_matcher

Input = Case | Item | str
"""A bare string is the query of a case."""


class Inputs:
    """A list is checked whole before anything runs. A lazy iterable is checked as it is read."""

    def __init__(
        self, given: Iterable[Input] | Case | Item, agent: AgentCaller | None, repetitions: int
    ) -> None:
        if isinstance(given, str | PathLike) or not isinstance(given, Iterable | Case | Item):
            raise UsageError(f"{given!r:.80} is no list of cases or items; load_items(path) reads a file")
        self._agent, self._repetitions = agent, repetitions
        given = [given] if isinstance(given, Case | Item) else given
        self._inputs: Iterable[Case | Item] = map(self._checked, given)
        if isinstance(given, Sequence):
            self._inputs = list(self._inputs)

    @property
    def lazy(self) -> bool:
        return not isinstance(self._inputs, list)

    def digest(self) -> str:
        """Reads a lazy iterable into memory, since it cannot be read twice."""
        self._inputs = list(self._inputs)
        digest = hashlib.sha256()
        for each in self._inputs:
            digest.update(codec.to_json(each).encode())
        return digest.hexdigest()

    def messages(self, stored: Iterable[StoredItem] = ()) -> Iterator[RunCase | Admit | Restore]:
        """One message for each input and repetition. `stored` is in the same order, and may have gaps."""
        recorded = groupby(stored, lambda each: each.key[0])
        next_recorded, views = next(recorded, (None, ()))
        position = 0
        for given in self._inputs:
            for repetition in range(self._repetitions):
                restored = []
                if position == next_recorded:
                    restored = [_with_live_predicates(view, given) for view in views]
                    next_recorded, views = next(recorded, (None, ()))
                if restored and not _worth_another_try(restored[0].item, given):
                    yield Restore(restored)
                elif isinstance(given, Item):
                    yield Admit(position, given)
                else:
                    yield RunCase(position, given, repetition)
                position += 1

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


def _worth_another_try(stored: Item, given: Case | Item) -> bool:
    """True where the journal holds only a placeholder, and making the item again repeats no agent call."""
    if stored.unreadable is None:
        return False
    return stored.unreadable.startswith(NOT_RUN) if isinstance(given, Case) else given.unreadable is None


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

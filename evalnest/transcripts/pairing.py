"""Which call a result answers, and what it says of that call. Formats and traces all pair here."""

import json
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

from evalnest.model import ToolCall, ToolOutcome
from evalnest.transcripts.failures import REFUSAL, looks_like_error

# A call is completed in place when its result arrives. Nobody but its reader has seen it by then.
complete = object.__setattr__
_set_result, _set_outcome = (vars(ToolCall)[name].__set__ for name in ("result", "outcome"))
_OK = ToolOutcome.OK


class OpenCalls:
    """Calls that wait for an answer. Each is claimed once, in constant time."""

    __slots__ = ("_by_id", "_by_likeness", "_claimed", "_unindexed")

    def __init__(self) -> None:
        self._by_id: dict[str | None, deque[ToolCall]] = {}
        self._claimed: dict[int, ToolCall] = {}
        # Most results have an id, so the other index is built only when one has none.
        self._by_likeness: dict[Hashable, deque[ToolCall]] | None = None
        self._unindexed: list[ToolCall] = []

    def add(self, call: ToolCall) -> None:
        if call.id in self._by_id:
            self._by_id[call.id].append(call)
        else:
            self._by_id[call.id] = deque((call,))
        self._unindexed.append(call)

    def claim(self, id: str | None, name: str | None, arguments: Any = None) -> ToolCall | None:
        """The oldest open call with this id. Without ids: with these arguments, this name, or of all."""
        if id is not None:
            call = self._oldest(self._by_id.get(id))
            if call is not None or None not in self._by_id:
                return call
        if self._by_likeness is None:
            self._by_likeness = defaultdict(deque)
        index = self._by_likeness
        for call in self._unindexed:
            for likeness in (signature(call.name, call.arguments), call.name, None):
                index[likeness, False].append(call)
                if call.id is None:
                    index[likeness, True].append(call)
        self._unindexed.clear()
        # A result whose id matched nothing can only belong to a call that has no id.
        unlabelled = id is not None
        same = (
            None if arguments is None else self._oldest(index.get((signature(name, arguments), unlabelled)))
        )
        return same or self._oldest(index.get((name or None, unlabelled)))

    def _oldest(self, calls: deque[ToolCall] | None) -> ToolCall | None:
        while calls:
            call = calls.popleft()
            if id(call) not in self._claimed:
                self._claimed[id(call)] = call
                return call
        return None


def settle(call: ToolCall, result: str | None, flagged: ToolOutcome | None) -> None:
    """Give a call its result. A flag of success does not outweigh a result that reads as an error."""
    if flagged is None or flagged is _OK:
        if result is None:
            flagged = flagged or ToolOutcome.UNKNOWN
        elif looks_like_error(result):
            flagged = ToolOutcome.ERROR
            complete(call, "inferred", True)
        else:
            flagged = ToolOutcome.NOT_RUN if result == REFUSAL else _OK
    _set_result(call, result)
    _set_outcome(call, flagged)


def signature(name: str | None, arguments: Any) -> tuple[str | None, str]:
    """What two records of one call share, when they have no id to go by."""
    try:
        return name, json.dumps(arguments, sort_keys=True, default=str)
    except TypeError:  # Keys that JSON cannot hold or order.
        return name, repr(arguments)

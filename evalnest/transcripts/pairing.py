"""Pairs tool results with their calls, for message formats and traces alike."""

import json
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

import attrs
from msgspec import Struct
from msgspec.structs import astuple

from evalnest.model import ToolCall, ToolOutcome
from evalnest.transcripts.failures import looks_denied, looks_like_error


class PendingCall(Struct, eq=False):
    """A `ToolCall` while it is being read: its result arrives later."""

    name: str
    arguments: Any
    id: str | None
    result: str | None = None
    outcome: ToolOutcome = ToolOutcome.UNKNOWN
    inferred: bool = False
    duration: float | None = None
    injected: bool = False

    @classmethod
    def reopen(cls, call: ToolCall) -> "PendingCall":
        return cls(*attrs.astuple(call, recurse=False))

    def settle(self, result: str | None, flagged: ToolOutcome | None) -> None:
        """Take the result. A flag of success does not outweigh a result that reads as an error."""
        if flagged is None or flagged is ToolOutcome.OK:
            if result is None:
                flagged = flagged or ToolOutcome.UNKNOWN
            elif looks_denied(result):
                flagged = ToolOutcome.NOT_RUN
            elif looks_like_error(result):
                flagged, self.inferred = ToolOutcome.ERROR, True
            else:
                flagged = ToolOutcome.OK
        elif result is not None and looks_denied(result):  # LangChain flags a refusal as an error.
            flagged = ToolOutcome.NOT_RUN
        self.result, self.outcome = result, flagged

    def finish(self) -> ToolCall:
        return ToolCall(*astuple(self))


class OpenCalls:
    """Calls that wait for an answer. Each is claimed once, in constant time."""

    __slots__ = ("_by_id", "_by_key", "_claimed", "_unindexed")

    def __init__(self) -> None:
        self._by_id: dict[str | None, deque[PendingCall]] = {}
        self._claimed: set[PendingCall] = set()
        # Most results have an id, so the other index is built only when one has none.
        self._by_key: dict[Hashable, deque[PendingCall]] | None = None
        self._unindexed: list[PendingCall] = []

    def add(self, call: PendingCall) -> None:
        if call.id in self._by_id:
            self._by_id[call.id].append(call)
        else:
            self._by_id[call.id] = deque((call,))
        self._unindexed.append(call)

    def claim(self, id: str | None, name: str | None, arguments: Any = None) -> PendingCall | None:
        """The oldest open call with this id. Without ids: with these arguments, this name, or of all."""
        if id is not None:
            call = self._oldest(self._by_id.get(id))
            if call is not None or None not in self._by_id:
                return call
        if self._by_key is None:
            self._by_key = defaultdict(deque)
        index = self._by_key
        for call in self._unindexed:
            for key in (signature(call.name, call.arguments), call.name, None):
                index[key, False].append(call)
                if call.id is None:
                    index[key, True].append(call)
        self._unindexed.clear()
        # A result whose id matched nothing can only belong to a call that has no id.
        unlabelled = id is not None
        same = (
            None if arguments is None else self._oldest(index.get((signature(name, arguments), unlabelled)))
        )
        return same or self._oldest(index.get((name or None, unlabelled)))

    def _oldest(self, calls: deque[PendingCall] | None) -> PendingCall | None:
        while calls:
            call = calls.popleft()
            if call not in self._claimed:
                self._claimed.add(call)
                return call
        return None


def signature(name: str | None, arguments: Any) -> tuple[str | None, str]:
    """A key that identifies a call without an id: its name and arguments."""
    try:
        return name, json.dumps(arguments, sort_keys=True, default=str)
    except TypeError:  # Keys that JSON cannot hold or order.
        return name, repr(arguments)

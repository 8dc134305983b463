"""What a run tells its readers as it goes. Events are numbered from 1, with no gaps but `EventsMissed`."""

import json
import re
from collections.abc import Mapping
from contextvars import Context
from typing import Any

from attrs import field, fields, frozen

from evalnest.model import codec
from evalnest.model.item import Item
from evalnest.model.results import ItemResult
from evalnest.model.score import Score, Verdict


@frozen
class Event:
    """Something that happened in a run or a service. Each kind of event is a subclass."""

    sequence: int
    """Pass it as `after` to reconnect behind this event."""

    @property
    def type(self) -> str:
        """The class's name in snake case, such as `item_settled`."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    def to_dict(self) -> dict[str, Any]:
        """The event as plain JSON data. It names its item, and leaves out the conversation."""
        shown = [each.name for each in fields(type(self)) if each.repr]
        return {"type": self.type} | {name: codec.to_data(getattr(self, name)) for name in shown}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), default=str)


@frozen
class ItemStarted(Event):
    """The agent began on a case, or a recorded item was admitted."""

    item_id: str


@frozen
class AgentFinished(Event):
    """A conversation has ended, and its item goes on to be scored. `error` is the agent's failure, if any."""

    item_id: str
    error: str | None
    item: Item = field(repr=False)


@frozen
class SourceSettled(Event):
    """One source is done with one item. Other sources may still be at work on it."""

    item_id: str
    source: str
    scores: Mapping[str, Score]
    """Empty when the source sampled the item out."""
    weight: float
    """How many items this one stands for in a rate: the inverse of its sampling probability."""
    item: Item = field(repr=False)
    context: Context | None = field(default=None, repr=False)
    """The context variables of whoever submitted the item. A sink runs under them."""


@frozen
class ItemSettled(Event):
    """Every source is done with the item."""

    item_id: str
    verdict: Verdict
    result: ItemResult = field(repr=False)


@frozen
class BreakerChanged(Event):
    """A source's circuit breaker changed state. While it is open, the source's calls are not made."""

    source: str
    state: str
    """`closed`, `open` or `half_open`."""


@frozen
class LossNoted(Event):
    """A service lost something that has no events of its own, such as items that it turned away."""

    what: str
    count: int


@frozen
class EventsMissed(Event):
    """The reader fell so far behind that `count` events, up to this number, were forgotten."""

    count: int


@frozen
class RunFinished(Event):
    """The last event. `complete` is False if the run ended before all its inputs were scored."""

    verdict: Verdict
    complete: bool

"""One span, whichever tool recorded it."""

from datetime import UTC, datetime
from typing import Any

from attrs import define, field

from evalnest.model import InputError
from evalnest.transcripts.coerce import decoded

_NANOSECONDS = 10**9


@define(eq=False)
class SpanEvent:
    trace_id: str
    span_id: str
    name: str
    attributes: dict[str, Any]


@define(eq=False)
class Span:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start: int
    """Nanoseconds, like `end`."""
    end: int | None
    attributes: dict[str, Any]
    succeeded: bool = False
    """Whether the status says so. Most spans leave it unset."""
    error: str | None = None
    events: list[SpanEvent] = field(factory=list)
    about: dict[str, Any] | None = None
    """Fields of the item, such as its tags, on the span that stands for the whole trace."""
    descendants: tuple[str, ...] = ()
    """The ids of spans inside this one, where its tool lists them."""

    def update(self, later: "Span") -> None:
        """A span may be sent twice, or in two parts: one when it starts, and one when it ends."""
        old, new = (later, self) if later.end is None and self.end is not None else (self, later)
        self.attributes, self.events = old.attributes | new.attributes, new.events or old.events
        self.start, self.end, self.succeeded = new.start or old.start, new.end, new.succeeded
        self.name, self.parent_id = new.name or old.name, new.parent_id or old.parent_id
        self.error, self.descendants = new.error or old.error, new.descendants or old.descendants
        self.about = (old.about or {}) | (new.about or {}) or None

    @property
    def duration(self) -> float | None:
        return None if self.end is None else seconds(self.end - self.start)

    @property
    def last_seen(self) -> int:
        return self.start if self.end is None else self.end


def seconds(nanoseconds: int) -> float:
    return nanoseconds / _NANOSECONDS


def instant(value: Any, unit: int | None = None) -> int | None:
    """Nanoseconds, from a date or a number. A recent time tells its own unit by its size."""
    if value is None or value == "":
        return None
    try:
        number = decoded(value)
        if isinstance(number, str | datetime):
            date = datetime.fromisoformat(str(number))
            # LangSmith leaves the zone off some of a run's times.
            return round(date.replace(tzinfo=date.tzinfo or UTC).timestamp() * 10**6) * 1000
        unit = unit or next((step for step in (1, 10**3, 10**6, 10**9) if number * step > 10**17), 1)
        return int(number * unit) if isinstance(number, int | float) else None
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"a span has {value!r:.60} for a time") from None

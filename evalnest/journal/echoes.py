"""An erased item's text in the scores of others.

A metric's exception may quote its item. A failed batch gives that reason to every item in it, and an open
breaker to every item that it skips.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from evalnest.journal.contents import StoredItem
from evalnest.journal.format import Record
from evalnest.journal.stand_ins import outcome_record
from evalnest.model import Cause, Score, codec
from evalnest.model.redaction import map_score_text

_WITHHELD = "the reason is withheld, since it may have quoted an erased item"
_QUOTING = (Cause.ERROR, Cause.OUTAGE, Cause.UNUSABLE, Cause.CRASHED)


def failures_of(erased: Iterable[StoredItem]) -> set[str]:
    """What the exceptions said that cost these items a score."""
    return {
        part.reason.partition("): ")[2] or part.reason
        for stored in erased
        for outcome in filter(None, stored.outcomes.values())
        for score in outcome.scores.values()
        for part in score.walk()
        if part.cause in _QUOTING and part.reason
    }


def echo_positions(db: sqlite3.Connection, failures: set[str]) -> set[int]:
    """Of the items that repeat a failure, also in a score that was later tried again."""
    written = [codec.to_utf8(failure)[1:-1] for failure in failures]
    query = "SELECT position, CAST(body AS BLOB) FROM records WHERE kind = 'outcome' AND instr(body, 'cause')"
    rows = db.execute(query) if failures else ()
    return {position for position, body in rows if any(failure in body for failure in written)}


def without_echoes(stored: StoredItem, failures: set[str]) -> Iterator[Record]:
    """The records that replace all those of an item."""

    def hide(text: str) -> str:
        return _WITHHELD if any(failure in text for failure in failures) else text

    def hidden(scores: Mapping[str, Score]) -> dict[str, Score]:
        return {key: map_score_text(score, hide) for key, score in scores.items()}

    yield Record("item", *stored.key, ":".join(stored.outcomes), stored.item, stored.time)
    for source, outcome in stored.outcomes.items():
        if outcome is not None:
            agents = outcome.agents and {name: hidden(part) for name, part in outcome.agents.items()}
            yield outcome_record(
                stored, source, evolve(outcome, scores=hidden(outcome.scores), agents=agents)
            )

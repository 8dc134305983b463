"""An erased item's text in the scores of others.

A metric's exception may quote its item. A failed batch gives that reason to every item in it, and an open
breaker to every item that it skips.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

from attrs import evolve

from evalnest.journal.contents import StoredItem
from evalnest.journal.format import Record
from evalnest.journal.stand_ins import outcome_record
from evalnest.model import Cause, Item, Score, codec
from evalnest.model.redaction import map_score_text, map_text

_WITHHELD = "the reason is withheld, since it may have quoted an erased item"
_WORDS = re.compile(r"\w{2,}").findall
_QUOTING = (Cause.ERROR, Cause.OUTAGE, Cause.UNUSABLE, Cause.CRASHED)


def failures_of(erased: Iterable[StoredItem]) -> set[str]:
    """What the exceptions said that cost these items a score, where it shares a word with its item."""
    found = set[str]()
    for stored in erased:
        scores = [score for each in filter(None, stored.outcomes.values()) for score in each.scores.values()]
        reasons = {part.reason for score in scores for part in score.walk() if part.cause in _QUOTING}
        own = _words_of(stored.item) if reasons else set()
        said = (reason.partition("): ")[2] or reason for reason in reasons)
        found.update(text for text in said if not own.isdisjoint(_WORDS(f"{text} {unquote(text)}".lower())))
    return found


def _words_of(item: Item) -> set[str]:
    words = set[str]()

    def collect(text: str) -> str:
        words.update(_WORDS(f"{text} {text!a}".lower()))
        return text

    map_text(item, collect)
    return words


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

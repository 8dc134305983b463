"""The hash chain. It covers a salted digest of each body, so that a body can go and the chain still hold."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from evalnest.journal.format import BrokenChain, Chain, Erasure, Record, execute_rows
from evalnest.model import codec

_SALT = 32
_PIECE = 2047
_text: Callable[[Any], str] = lru_cache(64, typed=True)(str)
"""Records share their times, and writing out a float takes as long as hashing it."""


def sha256(text: str) -> str:
    data = text.encode("utf-8", "backslashreplace")
    if len(data) <= _PIECE:
        return hashlib.sha256(data).hexdigest()
    digest, view = hashlib.sha256(), memoryview(data)
    # A longer piece would release the GIL, and winning it back from a busy host costs 5 ms each time.
    for start in range(0, len(data), _PIECE):
        digest.update(view[start : start + _PIECE])
    return digest.hexdigest()


def read_chain(db: sqlite3.Connection) -> Chain:
    if (row := db.execute("SELECT * FROM chain").fetchone()) is None:
        raise BrokenChain("the chain's head was removed")
    return Chain(*row)


def extend_chain(db: sqlite3.Connection, chain: Chain, records: Sequence[Record]) -> Chain:
    """Store records whose bodies are JSON text."""
    number, head, rows = chain.last, chain.head, []
    salts = os.urandom(len(records) * _SALT // 2).hex()
    for at, (kind, position, turn, sources, body, time) in enumerate(records):
        number, salt = number + 1, salts[at * _SALT : (at + 1) * _SALT]
        head = _link(head, number, kind, position, turn, sources, time, sha256(salt + body))
        rows.append((number, kind, position, turn, sources, time, salt, head, body))
    execute_rows(db, "INSERT INTO records VALUES {}", rows)
    db.execute("UPDATE chain SET last = ?, head = ?, revision = ?", [number, head, chain.revision])
    return chain._replace(last=number, head=head)


def remove_bodies(db: sqlite3.Connection, numbers: Iterable[int]) -> None:
    """The digest takes the salt's place. Without the salt, no guess at the body can be confirmed."""
    for number in numbers:
        salt, body = db.execute("SELECT salt, body FROM records WHERE number = ?", [number]).fetchone()
        db.execute("UPDATE records SET salt = ?, body = NULL WHERE number = ?", [sha256(salt + body), number])


def check_chain(db: sqlite3.Connection, kept_head: str | None = None) -> Chain:
    """Raise `BrokenChain` at the first record that does not fit. Only erasures may follow `kept_head`."""
    chain = read_chain(db)
    number, previous, at_head = chain.pruned, chain.anchor, False
    unexplained, erased = set[int](), set[int | None]()
    for row in db.execute("SELECT * FROM records ORDER BY number"):
        found, kind, position, turn, sources, time, salt, stored, body = row
        number += 1
        if found != number:
            raise BrokenChain(f"record {number} was removed or moved")
        digest = salt if body is None else sha256(f"{salt}{body}")
        previous = _link(previous, number, kind, position, turn, sources, time, digest)
        if previous != stored:
            raise changed(number, kind, position, sources)
        if body is None:
            unexplained.add(number)
            erased.add(position)
        elif kind == "erasure":
            unexplained -= set(codec.from_json(body, Erasure).records)
        at_head = previous == kept_head or (at_head and (kind == "erasure" or position in erased))
    if unexplained:
        raise BrokenChain(f"the body of record {min(unexplained)} was removed, and no erasure says so")
    check_end(chain, number, previous, None if at_head else kept_head)
    return chain


def check_end(chain: Chain, number: int, head: str, kept_head: str | None) -> None:
    if number < chain.last:
        raise BrokenChain(f"record {number + 1} was removed")
    if (number, head) != (chain.last, chain.head):
        raise BrokenChain(f"record {min(number, chain.last + 1)} was changed or added")
    if kept_head not in (None, head):
        raise BrokenChain(f"its head is {head}, not {kept_head}: it was rewritten, cut short or added to")


def changed(number: int, kind: str, position: int | None, sources: str) -> BrokenChain:
    if position is None:
        what = "the run's description" if kind == "run" else f"a note of {kind}"
    else:
        owner = "" if kind == "item" else f"the outcome of source {str(sources).partition(':')[0]!r} for "
        what = f"{owner}item at position {position}"
    return BrokenChain(f"record {number} ({what}) was changed or moved")


def _link(
    previous: str,
    number: int,
    kind: str,
    position: object,
    turn: object,
    sources: str,
    time: object,
    digest: str,
) -> str:
    return sha256(f"{previous}\n{number}\n{kind}\n{position}\n{turn}\n{sources}\n{_text(time)}\n{digest}")

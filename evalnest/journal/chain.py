"""The hash chain. It covers a salted digest of each body, so that a body can go and the chain still hold."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from evalnest.journal.format import BrokenChain, Chain, Erasure, execute_rows
from evalnest.model import codec

EncodedRecord = tuple[str, int | None, int | None, str, bytes, float | None]
"""The fields of a `Record`, with the body as JSON in UTF-8."""

_SALT_BYTES = 16
_SALTED = "CAST(salt || body AS BLOB)"
_PIECE = 2047
_text: Callable[[Any], str] = lru_cache(64, typed=True)(str)
"""Records share their times, and writing out a float takes as long as hashing it."""


def sha256(data: bytes) -> str:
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


def extend_chain(db: sqlite3.Connection, chain: Chain, records: Sequence[EncodedRecord]) -> Chain:
    number, head, rows = chain.last, chain.head, []
    salts = os.urandom(len(records) * _SALT_BYTES).hex(" ", _SALT_BYTES).split()
    for (kind, position, turn, sources, body, time), salt in zip(records, salts, strict=True):
        number += 1
        head = _link(head, number, kind, position, turn, sources, time, sha256(salt.encode() + body))
        # sqlite3 binds a bytearray faster than bytes.
        rows.append((number, kind, position, turn, sources, time, salt, head, bytearray(body)))
    execute_rows(db, "INSERT INTO records VALUES {}", rows, last="CAST(? AS TEXT)")
    db.execute("UPDATE chain SET last = ?, head = ?, revision = ?", [number, head, chain.revision])
    return chain._replace(last=number, head=head)


def remove_bodies(db: sqlite3.Connection, numbers: Iterable[int]) -> None:
    """The digest takes the salt's place. Without the salt, no guess at the body can be confirmed."""
    for number in numbers:
        (salted,) = db.execute(f"SELECT {_SALTED} FROM records WHERE number = ?", [number]).fetchone()
        db.execute("UPDATE records SET salt = ?, body = NULL WHERE number = ?", [sha256(salted), number])


def check_chain(db: sqlite3.Connection, kept_head: str | None = None) -> Chain:
    """Raise `BrokenChain` at the first record that does not fit. Only erasures may follow `kept_head`."""
    chain = read_chain(db)
    number, previous, at_head = chain.pruned, chain.anchor, False
    unexplained, erased = set[int](), set[int | None]()
    query = f"""
        SELECT number, kind, position, turn, sources, time, hash, coalesce({_SALTED}, salt)
        FROM records ORDER BY number
    """
    for found, kind, position, turn, sources, time, stored, salted in db.execute(query):
        number += 1
        if found != number:
            raise BrokenChain(f"record {number} was removed or moved")
        has_body = type(salted) is bytes
        digest = sha256(salted) if has_body else salted
        previous = _link(previous, number, kind, position, turn, sources, time, digest)
        if previous != stored:
            raise changed(number, kind, position, sources)
        if not has_body:
            unexplained.add(number)
            erased.add(position)
        elif kind == "erasure":
            unexplained -= set(codec.from_json(salted[2 * _SALT_BYTES :], Erasure).records)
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
    linked = f"{previous}\n{number}\n{kind}\n{position}\n{turn}\n{sources}\n{_text(time)}\n{digest}"
    return hashlib.sha256(linked.encode()).hexdigest()

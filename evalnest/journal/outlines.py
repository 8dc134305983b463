"""What statistics need of a run's items, from the index, at a small part of the cost of decoding them."""

import json
import math
from collections.abc import Iterator
from functools import lru_cache

import msgspec
from attrs import evolve

from evalnest.analysis.reading import Outline as Outline
from evalnest.journal.contents import Contents
from evalnest.journal.format import FINISHED
from evalnest.journal.query import Condition
from evalnest.model import ItemResult, Score, Telemetry, Verdict, codec
from evalnest.stats.tally import TALLY_VERSION

_AT_ONCE = 500
# Items of one pattern have the same verdicts and weights. An agent's error looks like failing every metric,
# but for its failure group. A row that is in no block may be out of date, and has no pattern.
_PATTERN = f"""
    CASE WHEN state = {FINISHED} AND block IN (SELECT id FROM blocks WHERE version = {TALLY_VERSION})
    THEN verdict || verdicts || iif(instr(verdicts, '\tpass\t'), '', failures) END
"""


def outlines(contents: Contents, where: Condition, order: str) -> Iterator[tuple[Outline, ItemResult]]:
    """Each item's outline, and a result that has its verdicts, values, weights and error."""
    query = f"""
        SELECT i.number, {_PATTERN}, scores, (SELECT CAST(body AS BLOB) FROM records WHERE number = i.number)
        FROM items i WHERE {where[0]} ORDER BY {order}, i.number
    """
    rows, stand_ins = contents.db.execute(query, where[1]), _StandIns(contents)
    while part := rows.fetchmany(_AT_ONCE):
        known = {}
        for number, pattern, values, body in part:
            if (stand_in := stand_ins.find(number, pattern, values)) and (outline := _outline(body)):
                known[number] = outline, stand_in
        whole = _decoded(contents, [row[0] for row in part if row[0] not in known])
        for row in part:
            yield known.get(row[0]) or (Outline.of(whole[row[0]]), whole[row[0]])


def alike(contents: Contents, where: Condition, moment: float) -> Iterator[tuple[ItemResult, int]]:
    """The items that were there at `moment`, as a result for each set that scored alike, with its size."""
    query = f"""
        SELECT {_PATTERN}, scores, min(number), count(*), json_group_array(number)
        FROM items i WHERE {where[0]} AND coalesce(+i.time, ?) <= ? GROUP BY 1, 2
    """
    stand_ins, rest = _StandIns(contents), []
    for pattern, values, first, count, numbers in contents.db.execute(query, [*where[1], -math.inf, moment]):
        if (stand_in := stand_ins.find(first, pattern, values)) is None:
            rest += json.loads(numbers)
        else:
            yield stand_in, count
    for start in range(0, len(rest), _AT_ONCE):
        yield from ((result, 1) for result in _decoded(contents, rest[start : start + _AT_ONCE]).values())


class _StandIns:
    """Decodes one item of each pattern, and gives its result the values of the others."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._number = contents, 0
        self._example, self._with_values = lru_cache(1024)(self._decode), lru_cache(4096)(self._revalued)

    def find(self, number: int, pattern: str | None, values: str) -> ItemResult | None:
        """None if the index lacks something: the bounds of a score without a value, or an agent's error."""
        self._number = number
        return None if pattern is None else self._with_values(pattern, values)

    def _decode(self, _pattern: str) -> ItemResult:
        return _decoded(self._contents, [self._number])[self._number]

    def _revalued(self, pattern: str, values: str) -> ItemResult | None:
        example, lines = self._example(pattern), values.split("\n")[1:]
        keys = [key for key, score in example.scores.items() if score.verdict is not Verdict.NOT_APPLICABLE]
        if example.error is not None or len(keys) != len(lines):
            return None
        scores = {
            key: Score(_value(line), verdict=example.scores[key].verdict)
            for key, line in zip(keys, lines, strict=True)
        }
        return evolve(example, scores={**example.scores, **scores})


def _value(line: str) -> float:
    scaled, _, exact = line.rpartition("\t")[2].partition(" ")
    return float(exact) if exact else int(scaled) / 10**15


_read_outline = msgspec.json.Decoder(Outline).decode


def _outline(body: bytes) -> Outline | None:
    try:
        outline = _read_outline(body)
        if outline.telemetry is not None:
            outline.telemetry = codec.from_data(outline.telemetry, Telemetry)
    except Exception:  # such as NaN, which only Python's JSON has; decoding the item names any damage
        return None
    return outline if outline.part_of_turn is None else None


def _decoded(contents: Contents, numbers: list[int]) -> dict[int, ItemResult]:
    found = contents.numbered(numbers) if numbers else ()
    return {each.number: contents.sources.result(each) for each in found}

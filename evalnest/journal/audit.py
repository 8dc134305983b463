"""The index is outside the hash chain, so it is checked against the records that it was made from."""

from evalnest.journal.chain import read_chain
from evalnest.journal.contents import Contents
from evalnest.journal.format import BrokenChain
from evalnest.journal.index import item_columns, result_columns
from evalnest.journal.query import ItemFilter
from evalnest.journal.summary import Summary
from evalnest.journal.window import summarize
from evalnest.stats.tally import TALLY_VERSION

_CURRENT = """
    SELECT max(number) AS number, position, turn, time FROM records r
    WHERE kind = 'item' GROUP BY position, turn
    HAVING turn = 0 OR max(r.number) >
        (SELECT coalesce(max(number), 0) FROM records WHERE (position, turn, kind) = (r.position, 0, 'item'))
"""
_ROWS = f"""
    SELECT block IN (SELECT id FROM blocks WHERE version = {TALLY_VERSION}),
        number, position, turn, id, "case", time, latency, cost, facets,
        state, verdict, verdicts, scores, failures
    FROM items ORDER BY position, turn, number
"""


def check_index(contents: Contents) -> None:
    """The index lists the latest item at each position, and no other."""
    query = f"""
        SELECT count(*), count(i.number), (SELECT count(*) FROM items) FROM ({_CURRENT}) c
        LEFT JOIN items i ON i.number = c.number
            AND (i.position, i.turn, i.time) IS (c.position, c.turn, c.time)
    """
    if len(set(contents.db.execute(query).fetchone())) != 1:
        raise BrokenChain("its index of items was changed")


def check_counts(contents: Contents) -> None:
    """Read every item, and compare its row of the index and the stored summaries with what it gives."""
    counted, sources = Summary(), contents.sources
    # A row keeps its old verdicts after its source has changed, until it is counted in a block again.
    may_lag = sources.revised or read_chain(contents.db).horizon is not None
    for stored, (in_block, *row) in zip(contents.items(), contents.db.execute(_ROWS), strict=True):
        result, columns = result_columns(stored, sources)
        wanted = [*item_columns(stored), *columns]
        # Another release may group failures in another way.
        compared = None if in_block else -4 if may_lag else -1
        if row[:compared] != wanted[:compared]:
            raise BrokenChain(f"its index of items was changed, at the item of record {stored.number}")
        counted.add(result or sources.result(stored), sources.outcomes(stored))
    if _figures(counted) != _figures(summarize(contents, ItemFilter())):
        raise BrokenChain("a stored summary was changed")


def _figures(summary: Summary) -> object:
    """Sums differ in their last digits with the order of adding."""
    table = summary.tally.table
    stats = {"": table.overall()} | {key: table.accumulator(key).stats() for key in table.keys}
    figures = {
        key: (each.passed, each.failed, each.unknown, round((each.mean.low or 0) + 3e-8, 5))
        for key, each in stats.items()
    }
    return figures, {
        name: (each.scored, each.skipped, each.pending) for name, each in summary.sources.items()
    }

"""The index is outside the hash chain, so it is checked against the records that it was made from."""

from collections import Counter
from functools import cache, partial

from evalnest.journal.contents import Contents, SourceCatalog
from evalnest.journal.format import BrokenChain, Manifest, source_version
from evalnest.journal.index import item_columns, result_columns
from evalnest.journal.query import ItemFilter
from evalnest.journal.summary import Summary
from evalnest.journal.window import summarize
from evalnest.stats.failure_groups import OTHER
from evalnest.stats.metrics import MetricTable
from evalnest.stats.tally import OTHER_TOOLS, TALLY_VERSION, Tally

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
    earlier = cache(partial(_earlier_catalogs, contents))
    for stored, (in_block, *row) in zip(contents.items(), contents.db.execute(_ROWS), strict=True):
        result, columns = result_columns(stored, sources)
        own = item_columns(stored)
        # A row keeps its old verdicts after its source has changed, until it is counted in a block again.
        if row != [*own, *columns] and (
            in_block or all(row != [*own, *result_columns(stored, each)[1]] for each in earlier())
        ):
            raise BrokenChain(f"its index of items was changed, at the item of record {stored.number}")
        counted.add(result or sources.result(stored), sources.outcomes(stored))
    if _figures(counted) != _figures(summarize(contents, ItemFilter())):
        raise BrokenChain("a stored summary was changed")


def _earlier_catalogs(contents: Contents) -> list[SourceCatalog]:
    """Each different way in which the journal has described its sources, the latest first."""
    manifests, catalog = contents.bodies("run", Manifest), SourceCatalog(())
    ends: dict[object, int] = {}
    for end, manifest in enumerate(manifests, 1):
        catalog.add(manifest)
        ends[tuple((each.name, each.required, source_version(each)) for each in catalog.current.values())] = (
            end
        )
    return [SourceCatalog(manifests[:end]) for end in sorted(ends.values(), reverse=True)]


def _figures(summary: Summary) -> object:
    outcomes = {name: (each.scored, each.skipped, each.pending) for name, each in summary.sources.items()}
    return summary.size, outcomes, _counts(summary.tally)


def _counts(tally: Tally) -> object:
    """All that does not depend on the order of counting, as it does once a limit on groups is reached."""
    groups = tally.failures.largest_first()
    failures = Counter[object]()
    is_cut = any(group.key.text == OTHER for group in groups)
    for group in groups:
        failures[group.key[:2] if is_cut else (group.key, group.items)] += group.failures
    return (
        _verdicts(tally.table),
        failures,
        None if tally.tags_left_out else {tag: _verdicts(table) for tag, table in tally.tags.items()},
        None if OTHER_TOOLS in tally.tools else tally.tools,
        {name: _counts(part) for name, part in tally.agents.items()},
    )


def _verdicts(table: MetricTable) -> object:
    """Sums differ in their last digits with the order of adding."""
    stats = {"": table.overall()} | {key: table.accumulator(key).stats() for key in table.keys}
    return {
        key: (each.passed, each.failed, each.unknown, round((each.mean.low or 0) + 3e-8, 5))
        for key, each in stats.items()
    }

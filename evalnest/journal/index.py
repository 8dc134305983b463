"""The index: a row for each item to filter and sort by, and a summary of each block of items.

An item counts in its block only while the block's row exists, so deleting that row, from any process, has
its items counted afresh.
"""

import json
import sqlite3
from collections.abc import Collection
from functools import lru_cache, partial

from evalnest.journal.chain import sha256
from evalnest.journal.contents import SourceCatalog, StoredItem, was_stopped
from evalnest.journal.format import FINISHED, PENDING, RETRY, STOPPED, execute_rows, storable
from evalnest.journal.summary import Summary
from evalnest.model import ItemResult, Outcome
from evalnest.stats.failures import FailureKey, failure_groups_of
from evalnest.stats.metrics import item_weight
from evalnest.stats.tally import TALLY_VERSION

BLOCK_SIZE = 500
MAX_INDEXED_METRICS = 20
UNCOUNTED = f"i.state < {PENDING} AND (i.block IS NULL OR i.block NOT IN (SELECT id FROM blocks))"

_Columns = tuple[object, ...]
_Row = tuple[ItemResult | None, _Columns]

_UPDATE = """
    UPDATE items SET (block, state, verdict, verdicts, scores, failures) =
        (nullif(column2, 0), column3, column4, column5, column6, column7)
    FROM (VALUES {}) WHERE number = column1
"""


@lru_cache(4096)
def entry(kind: str, name: str) -> str:
    """How a tag, a tool or a metric begins its line in the index. JSON keeps any name on one line."""
    return f"\n{kind}{json.dumps(name)}\t"


def score_of(key: str) -> str:
    """SQL for an item's value on a metric. It binds nothing, since an index must match its text."""
    name = entry("", key).encode()
    found = f"nullif(instr(scores, CAST(x'{name.hex()}' AS TEXT)), 0)"
    return f"CAST(substr(scores, {found} + {len(name)}, 16) AS INTEGER)"


def index_scores(db: sqlite3.Connection, sources: SourceCatalog) -> None:
    """Make sorting by a metric quick. Building this once costs much less than keeping it up to date."""
    keys = [key for source in sources.current.values() for key in source.metrics]
    for value in map(score_of, keys[:MAX_INDEXED_METRICS]):
        db.execute(f"CREATE INDEX IF NOT EXISTS by_score_{sha256(value.encode())[:16]} ON items ({value})")


class Index:
    """One writer's changes to the index. Call it inside a transaction, and drop it if that fails."""

    def __init__(self, db: sqlite3.Connection, owner: int) -> None:
        self._db, self._owner = db, owner
        self._block, self._summary = 0, Summary()
        self._times: list[float] = []

    def write(
        self, added: Collection[StoredItem], changed: Collection[StoredItem], sources: SourceCatalog
    ) -> None:
        if (
            self._block
            and not self._db.execute("SELECT 1 FROM blocks WHERE id = ?", [self._block]).fetchone()
        ):
            self._block = 0
        counted = partial(self._counted, sources, {})
        execute_rows(self._db, _UPDATE, [(each.number, *counted(each)) for each in changed])
        rows = [(*item_columns(each), self._owner, *counted(each)) for each in added]
        execute_rows(self._db, "INSERT INTO items VALUES {}", rows)

    def end_block(self) -> None:
        if self._block:
            timed = len(self._times) == self._summary.size
            span = (min(self._times), max(self._times)) if timed else (None, None)
            body = self._summary.to_json()
            self._db.execute(
                "UPDATE blocks SET first = ?, last = ?, digest = ?, body = ? WHERE id = ?",
                [*span, sha256(body.encode()), body, self._block],
            )
        self._block = 0

    def _counted(self, sources: SourceCatalog, known: dict[object, _Row], stored: StoredItem) -> _Columns:
        """Count the item if it has all its outcomes. Returns its block and its `result_columns`.

        Most items have the very same outcomes, or none yet. Unless they fail, `known` has their row.
        """
        item, outcomes, key = stored.item, stored.outcomes, None
        if item.error is None and item.workflow is None and item.unreadable is None:
            key = *outcomes, *map(id, outcomes.values()), *(stored.versions or {}).items()
        if (row := known.get(key)) is None:
            result, columns = row = result_columns(stored, sources)
            if key is not None and columns[1] != "fail":
                known[key] = row
        else:
            like, columns = row
            result = like and ItemResult(
                item, like.scores, like.verdict, like.agents, like.weights, stored.time
            )
        return 0 if result is None else self._count(result, stored, sources), *columns

    def _count(self, result: ItemResult, stored: StoredItem, sources: SourceCatalog) -> int:
        if not self._block:
            added = self._db.execute(
                "INSERT INTO blocks (owner, version) VALUES (?, ?)", [self._owner, TALLY_VERSION]
            )
            self._block, self._summary, self._times = added.lastrowid or 0, Summary(), []
        block = self._block
        self._summary.add(result, sources.outcomes(stored))
        if stored.time is not None:
            self._times.append(stored.time)
        if self._summary.size == BLOCK_SIZE:
            self.end_block()
        return block


def item_columns(stored: StoredItem) -> _Columns:
    """The columns from `number` to `facets`."""
    item, facets = stored.item, ""
    if item.tags:
        facets += "".join([entry("tag", tag) for tag in dict.fromkeys(item.tags)])
    if item.tool_calls:
        tools: dict[str, None] = {}
        for call in item.tool_calls:
            tools[entry("tool", call.name)] = None
            if call.outcome == "error":
                tools[entry("failed", call.name)] = None
        facets += "".join(tools)
    latency = cost = None
    if (telemetry := item.telemetry) is not None:
        latency, cost = telemetry.latency, telemetry.usage and telemetry.usage.cost
        latency = None if latency is None else float(latency)
    id, case = storable(item.id or ""), item.case and storable(item.case)
    return stored.number, *stored.key, id, case, stored.time, latency, cost, facets


def result_columns(stored: StoredItem, sources: SourceCatalog) -> _Row:
    """The result, unless an outcome is still owed, and the columns from `state` to `failures`."""
    item = stored.item
    state = FINISHED if item.unreadable is None else RETRY
    for outcome in stored.outcomes.values():
        if outcome is None:
            state = PENDING
        elif outcome.leaves is not None:
            state = max(state, STOPPED if was_stopped(outcome) else RETRY)
    if state == PENDING and not (item.error is not None or item.workflow or any(stored.outcomes.values())):
        # Most items come so, and are about to be written again.
        return None, (state, "inconclusive", *_unscored(tuple(stored.outcomes), sources))
    result = sources.result(stored)
    failures = "".join(map(_group, failure_groups_of(result))) if result.verdict == "fail" else ""
    if failures and result.error is not None:
        failures += entry("crashed", "")
    for name, each in sources.outcomes(stored).items():
        if each is None or not each.scores or each.leaves is not None:  # otherwise its verdicts tell
            failures += entry(_status(each), name)
    for name, part in result.agents.items():
        failures += f"{entry('agent', name)}{part.verdict}"
    return None if state == PENDING else result, (
        state,
        str(result.verdict),
        *_score_columns(result),
        failures,
    )


def _unscored(names: tuple[str, ...], sources: SourceCatalog) -> tuple[str, str, str]:
    keys = [key for name in names for key in sources.description(name).metrics]
    verdicts = "".join([f"{entry('', key)}inconclusive\t1" for key in keys])
    return verdicts, "", "".join([entry("pending", name) for name in names])


def _status(outcome: Outcome | None) -> str:
    if outcome is None:
        return "pending"
    return "sampled_out" if not outcome.weight else "scored" if outcome.leaves is None else "skipped"


def _score_columns(result: ItemResult) -> tuple[str, str]:
    """The item's weight with each metric's verdict and weight, and each metric's value.

    As in a report, an agent's error fails every metric.
    """
    verdicts, values = str(float(item_weight(result.scores, result.weights))) if result.weights else "", ""
    crashed = result.verdict == "fail" and result.error is not None
    weights = result.weights
    for key, score in result.scores.items():
        weight = weights.get(key.partition(":")[0], 1) if weights else 1
        verdict, value = (
            _score_lines(key, "fail", 0, weight)
            if crashed
            else _score_lines(key, score.verdict, score.value, weight)
        )
        verdicts += verdict
        values += value
    return verdicts, values


@lru_cache(4096)
def _score_lines(key: str, verdict: str, value: float | None, weight: float) -> tuple[str, str]:
    """A value is sorted as an integer, since versions of SQLite read a fraction differently.

    Where that loses digits, the fraction follows it.
    """
    name = entry("", key)
    line = f"{name}{verdict}\t{1 if weight == 1 else float(weight)}"
    if value is None:
        return line, ""
    scaled = round(value * 10**15)
    return line, f"{name}{scaled}" if scaled / 10**15 == value else f"{name}{scaled} {float(value)}"


def groups_in(failures: str) -> list[str]:
    """The ids of the failure groups, which come first in that column."""
    return failures.partition("\n")[0].split()


@lru_cache(1024)
def _group(key: FailureKey) -> str:
    return f" {key.id} "

"""A journal's figures over a span of time, and what is missing from them."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from evalnest.journal.chain import read_chain
from evalnest.journal.contents import Contents
from evalnest.journal.format import BrokenChain, Erasure, Loss, Manifest
from evalnest.journal.query import ItemFilter, where
from evalnest.journal.summary import Summary
from evalnest.model import RunInfo, SourceResult, UsageError
from evalnest.stats.tally import TALLY_VERSION, Tally
from evalnest.stats.trend import TrendPoint, VerdictCounts

UNRECORDED = "unrecorded"
"""An empty file, left by a service that could not write to the journal at all."""
MAX_POINTS = 10_000
_INTERVALS = (1, 10, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


class RunSummary(NamedTuple):
    """All that a report needs but the items."""

    info: RunInfo
    sources: dict[str, SourceResult]
    tally: Tally
    size: int
    last: int
    """The number of the last record that it covers."""


def summarize(contents: Contents, window: ItemFilter) -> Summary:
    """Add up the stored blocks that lie in the window, and count only the other items."""
    inside, values = "body IS NOT NULL AND version = ?", list[object]([TALLY_VERSION])
    for sql, moment in ((" AND first >= ?", window.since), (" AND last < ?", window.until)):
        if moment is not None:
            inside, values = inside + sql, [*values, moment]
    summary = Summary()
    for (body,) in contents.db.execute(f"SELECT body FROM blocks WHERE {inside} ORDER BY id", values):
        try:
            summary.merge(Summary.from_json(body))
        except (ValueError, LookupError, TypeError) as error:
            raise BrokenChain("a stored summary was changed") from error
    sql, bounds = where(window)
    rest = f"{sql} AND (i.block IS NULL OR i.block NOT IN (SELECT id FROM blocks WHERE {inside}))"
    for stored in contents.items(rest, [*bounds, *values], "i.number"):
        summary.add(contents.sources.result(stored), contents.sources.outcomes(stored))
    return summary


def describe(
    contents: Contents, manifest: Manifest, summary: Summary, window: ItemFilter, path: Path
) -> RunSummary:
    chain, catalog = read_chain(contents.db), contents.sources
    gaps, notes = list(_gaps(contents, window, path)), []
    if window.since is not None or window.until is not None:
        since = "" if window.since is None else f" from {_clock(window.since)}"
        notes.append(
            f"This covers the items{since}{'' if window.until is None else f' until {_clock(window.until)}'}."
        )
    if erased := sum(each.items for each in contents.bodies("erasure", Erasure)):
        notes.append(
            f"{erased:,} item{' was' if erased == 1 else 's were'} erased. The figures still count them."
        )
    sources = {
        name: summary.sources[name].describe(catalog.description(name)) for name in _names(contents, summary)
    }
    if replaced := [name for name in sources if name not in catalog.current]:
        notes.append(f"A source was replaced. Its earlier figures are under {', '.join(replaced)}.")
    complete = not gaps and (manifest.info.complete or manifest.service)
    info = evolve(
        manifest.info, complete=complete, audit_hash=chain.head, notes=(*manifest.info.notes, *notes, *gaps)
    )
    return RunSummary(info, sources, summary.tally, summary.size, chain.last)


def losses(contents: Contents, path: Path) -> list[Loss]:
    return [*contents.bodies("loss", Loss), *unrecorded(contents, path)]


def unrecorded(contents: Contents, path: Path) -> list[Loss]:
    if contents.sources.runs and not contents.sources.service:  # the service was given a batch's folder
        return []
    try:
        until = path.with_name(UNRECORDED).stat().st_mtime
    except FileNotFoundError:
        return []
    (since,) = contents.db.execute("SELECT max(time) FROM items WHERE time <= ?", [until]).fetchone()
    # A file's time may lag the clock by a tick.
    return [
        Loss(since or 0.0, until + 0.01, "a service could not open the journal, and its records were lost")
    ]


def trend(contents: Contents, window: ItemFilter, seconds: float | None, path: Path) -> list[TrendPoint]:
    sql, values = where(window)
    first, last = contents.db.execute(
        f"SELECT min(time), max(time) FROM items i WHERE {sql}", values
    ).fetchone()
    lost = [each for each in losses(contents, path) if _overlaps(each, window)]
    ends = [min(each.until, window.until or math.inf) for each in lost] + ([] if last is None else [last])
    if not ends:
        return []
    first, last = min([*ends, *([] if first is None else [first])]), max(ends)
    step = seconds or next((each for each in _INTERVALS if last - first <= 30 * each), _INTERVALS[-1])
    if (last - first) / step > MAX_POINTS:
        raise UsageError(f"that interval gives over {MAX_POINTS:,} points; give a longer one")
    counts: defaultdict[int, defaultdict[str, VerdictCounts]] = defaultdict(
        lambda: defaultdict(VerdictCounts)
    )
    query = f"""
        SELECT CAST(time / ? AS INTEGER), verdict, verdicts, count(*) FROM items i
        WHERE time IS NOT NULL AND {sql} GROUP BY 1, 2, 3
    """
    for at, verdict, verdicts, count in contents.db.execute(query, [float(step), *values]):
        weight, *lines = verdicts.split("\n")
        counts[at][""].add(verdict, count, float(weight or 1))
        for name, its_verdict, its_weight in (line.split("\t") for line in lines):
            counts[at][json.loads(name)].add(its_verdict, count, float(its_weight))
    # A process that has not ended may have been killed just after its last record.
    lost += [Loss(seen, math.inf, "") for (seen,) in contents.db.execute("SELECT seen FROM writers")]
    horizon, points = read_chain(contents.db).horizon or 0.0, []
    for at in range(int(first / step), int(last / step) + 1):
        span, metrics = ItemFilter(since=at * step, until=(at + 1) * step), dict(counts[at])
        whole = at * step > horizon and not any(_overlaps(each, span) for each in lost)
        start, end = (datetime.fromtimestamp(each * step, UTC) for each in (at, at + 1))
        points.append(TrendPoint(start, end, metrics.pop("", VerdictCounts()), metrics, whole))
    return points


def _names(contents: Contents, summary: Summary) -> list[str]:
    return list(dict.fromkeys([*contents.sources.current, *summary.sources]))


def _gaps(contents: Contents, window: ItemFilter, path: Path) -> Iterator[str]:
    """Why items may be missing from the window."""
    db, by_cause = contents.db, defaultdict[str, list[Loss]](list)
    for loss in losses(contents, path):
        if _overlaps(loss, window):
            by_cause[loss.what].append(loss)
    for what, found in by_cause.items():
        count = sum(each.count or 0 for each in found)
        span = f"{_clock(min(each.since for each in found))} and {_clock(max(each.until for each in found))}"
        yield f"Between {span}, {what}{f' ({count:,})' if count else ''}."
    until = math.inf if window.until is None else window.until
    if running := db.execute("SELECT count(*) FROM writers WHERE seen < ?", [until]).fetchone()[0]:
        who = "A service has" if running == 1 else f"{running} service processes have"
        yield f"{who} not ended, so records may be missing."
    horizon = read_chain(db).horizon
    if horizon is not None and (window.since or 0) <= horizon:
        dropped = f"the items up to {_clock(horizon)}" if horizon else "the oldest items"
        yield f"Retention has cut this window short: it dropped {dropped}. Give a later time as since."
    if window.since is not None or window.until is not None:
        untimed, first = db.execute(
            "SELECT (SELECT count(*) FROM items WHERE time IS NULL), (SELECT min(time) FROM items)"
        ).fetchone()
        if untimed and (first is None or (window.since or 0) < first):
            yield f"{untimed:,} items from an older evalnest have no time, and are left out."


def _overlaps(loss: Loss, window: ItemFilter) -> bool:
    return loss.until >= (window.since or 0) and (window.until is None or loss.since < window.until)


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(max(seconds, 0), UTC):%Y-%m-%d %H:%M:%S} UTC"

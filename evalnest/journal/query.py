"""Which items to read, and in what order, as conditions on the index."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache

import attrs
from attrs import field, frozen

from evalnest.journal.bodies import ERASED
from evalnest.journal.format import FINISHED, storable
from evalnest.journal.index import entry, score_of
from evalnest.journal.labels import Label
from evalnest.model import Evidence, Item, Message, Score, ToolCall, ToolDefinition, UsageError

Moment = datetime | timedelta | float | None
"""A time, a duration before now, or seconds since the epoch. A naive datetime is in local time."""
Condition = tuple[str, list[object]]

MAX_SEARCH = 1000
_VERDICTS = ("pass", "fail", "inconclusive", "not_applicable")
_LABELS = ("good", "bad", "any", "none")
_IN_BODY = """(
    SELECT iif(json_valid(text), {}, NULL)
    FROM (SELECT CAST(body AS TEXT) AS text FROM records WHERE number = i.number)
)"""
_TOKENS = "json_extract(text, '$.{0}.usage.input_tokens') + json_extract(text, '$.{0}.usage.output_tokens')"
_UNREADABLE = f"i.state != {FINISHED} AND " + _IN_BODY.format("json_extract(text, '$.unreadable')")
_MEASURED = {
    "verdict": "i.verdict != 'inconclusive'",
    "cost": "i.cost >= 0",
    "latency": "i.latency >= 0",
    # The index does not hold these, so they take as long as a search.
    "tokens": _IN_BODY.format(_TOKENS.format("telemetry")) + " >= 0",
    "user_tokens": _IN_BODY.format(_TOKENS.format("user_telemetry")) + " >= 0",
    "user_cost": _IN_BODY.format("json_extract(text, '$.user_telemetry.usage.cost')") + " >= 0",
}
_COLUMNS = {
    "position": "i.position",
    "time": "i.time",
    "id": "i.id",
    "case": 'i."case"',
    "latency": "i.latency",
    "cost": "i.cost",
    "verdict": "instr('fail inconclusive pass', i.verdict)",
}


def to_seconds(moment: Moment) -> float | None:
    if isinstance(moment, timedelta):
        return time.time() - abs(moment.total_seconds())
    if isinstance(moment, datetime):
        return moment.timestamp()
    if moment is None or (isinstance(moment, int | float) and math.isfinite(moment)):
        return moment
    raise UsageError(f"{moment!r:.80} is not a time; give a datetime, or a timedelta for so long ago")


@frozen(kw_only=True)
class ItemFilter:
    """Items that meet every condition given."""

    id: str | tuple[str, ...] | None = None
    case: str | tuple[str, ...] | None = None
    """One, or any of several. An item without a case is its own, named by its id."""
    verdict: str | None = None
    """The item's, or else that of `agent`, or of `metric`, which may also be `not_applicable`."""
    agent: str | None = None
    """An agent of a workflow."""
    metric: str | None = None
    """A `source:metric` key, or a metric's name in any source."""
    tag: str | None = None
    tool: str | None = None
    """The name of a tool that was called."""
    failed_tool: str | None = None
    """The name of a tool that returned an error."""
    skipped: str | None = None
    """The name of a source that lost a measurement of the item. The next three name a source likewise."""
    scored: str | None = None
    pending: str | None = None
    sampled_out: str | None = None
    measured: str | None = None
    """What the item has a value for: a `source:metric` key, `verdict`, `cost`, `tokens` or `latency`,
    or the simulated user's `user_cost` or `user_tokens`."""
    crashed: bool = False
    """Whether to keep only the items whose agent failed."""
    erased: bool = False
    unreadable: bool = False
    """Whether to keep only the items that could not be read, among which are the erased ones."""
    group: str | None = None
    """The id of a failure group."""
    label: str | None = None
    """`good`, `bad`, `any` or `none`. Of an item's labels, the latest for each metric holds."""
    text: str | None = None
    """Found anywhere in the item or in its scores' reasons, in any letter case."""
    since: float | None = field(default=None, converter=to_seconds)
    until: float | None = field(default=None, converter=to_seconds)
    """Items from `since` up to, and not including, `until`."""
    through: int | None = None
    """A record's number. Items that were stored after it are left out."""

    def __attrs_post_init__(self) -> None:
        for name, choices in (("verdict", _VERDICTS), ("label", _LABELS)):
            if (given := getattr(self, name)) not in (None, *choices):
                raise UsageError(f"{name}={given!r:.80} is unknown; use one of {', '.join(choices)}")
        if len(self.text or "") > MAX_SEARCH:
            raise UsageError(f"the text to search for is over the limit of {MAX_SEARCH:,} characters")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise UsageError("since is later than until; a timedelta counts back from now")


def where(filter: ItemFilter, labels: Sequence[Label] = ()) -> Condition:
    conditions = list(_conditions(filter, labels))
    return " AND ".join([sql for sql, _ in conditions]) or "1", [
        v for _, values in conditions for v in values
    ]


def order_by(sort: str, descending: bool, filter: ItemFilter) -> str:
    """`sort` is a column or a `source:metric` key. Items without a value come last."""
    direction = " DESC" if descending else ""
    if sort == "position":
        return f"i.position{direction}, i.turn{direction}"
    if sort == "time":
        return f"i.time{direction}, i.number{direction}"
    if sort in _COLUMNS:
        return f"{_COLUMNS[sort]}{direction} NULLS LAST, i.number{direction}"
    if ":" not in sort:
        raise UsageError(f"cannot sort by {sort!r:.80}; use a source:metric key or {', '.join(_COLUMNS)}")
    # The plus rules out the metric's index, from which a filter would fetch each row out of order.
    plus = "" if filter == ItemFilter(through=filter.through) else "+"
    return f"{plus}{score_of(sort)}{direction} NULLS LAST, i.number{direction}"


def _conditions(filter: ItemFilter, labels: Sequence[Label]) -> Iterator[Condition]:
    for column, given in (("i.id", filter.id), ('coalesce(i."case", i.id)', filter.case)):
        if given is not None:
            names = [storable(each) for each in ([given] if isinstance(given, str) else given)]
            yield f"{column} IN ({','.join('?' * len(names))})", [*names]
    of_item = filter.metric is None and filter.agent is None
    of_agent = (filter.metric is None and filter.verdict) or ""
    for sql, value in (
        ("i.time >= ?", filter.since),
        ("i.time < ?", filter.until),
        ("+i.number <= ?", filter.through),
        ("i.verdict = ?", str(filter.verdict) if filter.verdict and of_item else None),
        ("instr(i.facets, ?)", None if filter.tag is None else entry("tag", filter.tag)),
        ("instr(i.facets, ?)", None if filter.tool is None else entry("tool", filter.tool)),
        ("instr(i.facets, ?)", None if filter.failed_tool is None else entry("failed", filter.failed_tool)),
        ("instr(i.failures, ?)", None if filter.skipped is None else entry("skipped", filter.skipped)),
        ("instr(i.failures, ?)", None if filter.pending is None else entry("pending", filter.pending)),
        ("instr(i.failures, ?)", filter.sampled_out and entry("sampled_out", filter.sampled_out)),
        ("instr(i.failures, ?)", entry("crashed", "") if filter.crashed else None),
        ("instr(i.failures, ?)", None if filter.agent is None else entry("agent", filter.agent) + of_agent),
        (f"{_UNREADABLE} = ?", ERASED if filter.erased else None),
        ("instr(i.failures, ?)", filter.group and f" {storable(filter.group)} "),
    ):
        if value is not None:
            yield sql, [value]
    if (metric := filter.metric) is not None:
        name = entry("", metric) if ":" in metric else entry("", f":{metric}").removeprefix('\n"')
        yield "instr(i.verdicts, ?)", [name + (filter.verdict or "")]
    if (source := filter.scored) is not None:
        entries = [entry(status, source) for status in ("scored", "skipped", "pending")]
        has = "instr(i.failures, ?)"
        sql = f"({has} OR (NOT {has} AND NOT {has} AND instr(i.verdicts, ?)))"
        yield sql, [*entries, entry("", f"{source}:").removesuffix('"\t')]
    if filter.unreadable:
        yield f"{_UNREADABLE} IS NOT NULL", []
    if filter.measured in _MEASURED:
        yield _MEASURED[filter.measured], []
    elif filter.measured is not None:
        yield (
            "instr(i.scores, ?) AND NOT instr(i.failures, ?)",
            [entry("", filter.measured), entry("crashed", "")],
        )
    if filter.label is not None:
        latest = {(each.item, each.metric): each for each in labels}.values()
        wanted = {"good": [True], "bad": [False]}.get(filter.label, [True, False])
        ids = json.dumps([each.item for each in latest if each.good in wanted])
        yield f"i.id {'NOT ' * (filter.label == 'none')}IN (SELECT value FROM json_each(?))", [ids]
    if filter.text:
        yield _search(filter.text)


def _search(text: str) -> Condition:
    """Scans the bodies as they are stored. A full-text index would cost every write more than all else."""
    needle = storable(json.dumps(text, ensure_ascii=False)[1:-1])
    like = "".join(map(_like, needle))
    test, pattern = "LIKE ? ESCAPE '^'", f"%{like}%"
    sql, values = f"s.body {test}", list[object]([pattern])
    if any(map(_has_other_case, needle)):  # GLOB can fold any letter, but is ten times slower
        test, pattern = "GLOB ?", f"*{''.join(map(_either_case, needle))}*"
        sql, values = f"{sql} AND s.body {test}", [*values, pattern]
    if len(needle) > 2 and (structure := [each for each in _structure() if needle.lower() in each][:20]):
        sql += f" AND {'replace(' * len(structure)}s.body{', ?, char(1))' * len(structure)} {test}"
        values += [*structure, pattern]
    records = "records s WHERE (s.position, s.turn) = (i.position, i.turn) AND s.number >= i.number"
    return f"EXISTS (SELECT 1 FROM {records} AND {sql})", values


def _has_other_case(character: str) -> bool:
    """One that LIKE, which folds only ASCII, would miss."""
    return not character.isascii() and character.lower() != character.upper()


def _like(character: str) -> str:
    return "_" if _has_other_case(character) else f"^{character}" if character in "%_^" else character


def _either_case(character: str) -> str:
    forms = {each for each in (character, character.lower(), character.upper()) if len(each) == 1}
    return f"[{''.join(forms)}]" if len(forms) > 1 or character in "*?[" else character


@cache
def _structure() -> list[str]:
    """The parts of a body that are our own words, and so are no match."""
    kinds = (Item, Message, ToolCall, ToolDefinition, Score, Evidence)
    names = {each.name for kind in kinds for each in attrs.fields(kind)} | {"scores", "weight"}
    values = {
        "role": ("system", "user", "assistant", "tool"),
        "state": ("measured",),
        "verdict": ("pass", "fail", "inconclusive"),
    }
    pairs = [f'"{name}":"{value}"' for name, choices in values.items() for value in choices]
    return pairs + [f'"{name}":' for name in sorted(names)]

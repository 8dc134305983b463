"""A run as flat rows, for data frames and the CSV."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalnest.formatting import as_text
from evalnest.model import ItemResult, Score, State, Telemetry, Usage

Row = dict[str, Any]

ITEM_COLUMNS = ("item", "case", "repetition", "tags", "agent", "item_verdict", "error")
SCORE_COLUMNS = ("metric", "part", "state", "verdict", "value", "low", "high", "threshold", "reason")
RUN_COLUMNS = (
    *("query", "response", "expected_output", "latency", "cost", "input_tokens", "output_tokens"),
    *("user_cost", "ended"),
)
MAX_METADATA_COLUMNS = 200
_OTHER_METADATA = "metadata"
_INFERRED_FROM = 100
"""How many rows polars reads to choose each column's type."""
_AGENT_FAILED = Score(0, "the agent failed")
_UNOBSERVED, _NO_USAGE = Telemetry(), Usage()


class Flattener:
    """Turns results into values for the columns, and remembers the metadata columns that it has met."""

    def __init__(self) -> None:
        self.metadata_columns: dict[str, None] = {}

    def parts(
        self, result: ItemResult
    ) -> Iterator[tuple[tuple[Any, ...], list[tuple[Any, ...]], tuple[Any, ...]]]:
        """For the item and each of its agents: `ITEM_COLUMNS`, rows of `SCORE_COLUMNS`, `RUN_COLUMNS`."""
        item = result.item
        place = (result.id, item.case, item.repetition, ", ".join(item.tags))
        for agent, part in (("", result), *result.agents.items()):
            scores = [row for key, score in _counted(part).items() for row in _score_rows(key, "", score)]
            about = (*place, agent, part.verdict.value, part.error or part.item.unreadable)
            yield about, scores or [(None,) * len(SCORE_COLUMNS)], _run_values(part)

    def metadata(self, result: ItemResult) -> Row:
        """By `metadata.PATH`. Past `MAX_METADATA_COLUMNS`, new paths share one column, as JSON."""
        columns, row, others = self.metadata_columns, {}, {}
        for name, value in _leaves("metadata", result.item.metadata):
            if name in columns or len(columns) < MAX_METADATA_COLUMNS:
                columns[name], row[name] = None, value
            else:
                others[name] = value
        if others:
            columns[_OTHER_METADATA], row[_OTHER_METADATA] = None, as_text(others)
        return row


def rows_of(results: Iterable[ItemResult], *, wide: bool) -> list[Row]:
    """`Report.rows` describes them."""
    flattener, rows = Flattener(), []
    for result in results:
        metadata = flattener.metadata(result)
        for about, scores, run in flattener.parts(result):
            first = dict(zip(ITEM_COLUMNS, about, strict=True))
            last = dict(zip(RUN_COLUMNS, run, strict=True)) | metadata
            if wide:
                del first["agent"]
                rows.append(first | {key: score.value for key, score in _counted(result).items()} | last)
                break
            rows += [first | dict(zip(SCORE_COLUMNS, score, strict=True)) | last for score in scores]
    return uniform(rows)


def uniform(rows: list[Row]) -> list[Row]:
    """Give every row every column, and each column one type. polars would drop or refuse the odd values."""
    blank: Row = {}
    for row in rows:
        if not row.keys() <= blank.keys():
            blank |= dict.fromkeys(row)
    rows = [row if len(row) == len(blank) else blank | row for row in rows]
    for name in blank:
        values = [row[name] for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        late = bool(kinds) and all(value is None for value in values[:_INFERRED_FROM])
        if int in kinds and any(type(value) is int and abs(value) > 2**53 for value in values):
            kinds.add(str)
        if kinds <= {int, float} and (len(kinds) > 1 or late):
            _convert(rows, name, float, math.nan if late else None)
        elif len(kinds) > 1 or late or (str in kinds and not all(map(str.isascii, filter(None, values)))):
            _convert(rows, name, _utf8_text, "" if late else None)
    return rows


def _convert(rows: list[Row], name: str, convert: Any, first: object) -> None:
    for row in rows:
        if row[name] is not None:
            row[name] = convert(row[name])
    if first is not None:
        rows[0][name] = first


def _utf8_text(value: object) -> str:
    return as_text(value).encode(errors="backslashreplace").decode()


def _leaves(path: str, data: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _leaves(f"{path}.{key}", value)
        elif value is None or type(value) in (str, int, float, bool):
            yield f"{path}.{key}", value
        else:
            yield f"{path}.{key}", as_text(value) if isinstance(value, list | tuple) else str(value)


def _counted(result: ItemResult) -> Mapping[str, Score]:
    """The scores as a report's figures count them, in which an agent's error is a 0 for each."""
    if result.error is None:
        return result.scores
    return dict.fromkeys(result.scores, _AGENT_FAILED)


def _run_values(result: ItemResult) -> tuple[Any, ...]:
    item = result.item
    telemetry, user = item.telemetry or _UNOBSERVED, item.user_telemetry or _UNOBSERVED
    usage = telemetry.usage or _NO_USAGE
    return (
        *(item.query, item.response, item.expected_output),
        *(telemetry.latency, usage.cost, usage.input_tokens, usage.output_tokens),
        *((user.usage or _NO_USAGE).cost, item.ended and item.ended.value),
    )


def _score_rows(key: str, path: str, score: Score) -> Iterator[tuple[Any, ...]]:
    applies = score.state is not State.NOT_APPLICABLE
    outcome = (score.verdict.value, score.value, score.low, score.high) if applies else (None,) * 4
    yield key, path, score.state.value, *outcome, score.threshold, score.reason
    for child in score.children:
        name = child.name or "unnamed"
        yield from _score_rows(key, f"{path}/{name}" if path else name, child)

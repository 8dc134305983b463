"""Langfuse's traces and observations as spans: API replies, downloads from its pages, and its exports."""

import re
from collections.abc import Iterator
from typing import Any

from evalnest.model import InputError
from evalnest.transcripts.coerce import Fields, decoded, describe_shape, fields_of, first, several
from evalnest.transcripts.traces.attributes import read_attributes
from evalnest.transcripts.traces.runs import BY_HAND, KIND, run_attributes
from evalnest.transcripts.traces.span import Span, instant
from evalnest.transcripts.usage import count

_KINDS = {
    **dict.fromkeys(("EVENT", "EMBEDDING")),
    "GENERATION": "model",
    "SPAN": "chain",
    **{name.upper(): name for name in ("agent", "chain", "tool", "retriever", "guardrail", "evaluator")},
}
_OTEL_KEYS = ("attributes", "resourceAttributes", "scope")
_SNAKE = re.compile(r"_([a-z])")


def claims(record: Fields) -> bool:
    if "observations" in record:
        # A list of traces has only the ids of their observations, and is read as any other records are.
        listed = record["observations"]
        return isinstance(listed, list) and bool(listed) and _is_observation(fields_of(listed[0]))
    return "type" in record and _is_observation(record)


def spans(record: Fields) -> Iterator[Span]:
    if "observations" not in record:
        yield _span(record)
        return
    observed = [_span(fields_of(observation)) for observation in record["observations"]]
    yield _root(_camel(fields_of(record.get("trace")) or record), observed)
    yield from observed


def _is_observation(record: Fields) -> bool:
    return (
        str(record.get("type")) in _KINDS and "id" in record and ("traceId" in record or "trace_id" in record)
    )


def _span(raw: Fields) -> Span:
    observation = _camel(raw)
    if not _is_observation(observation) and not {"id", "traceId"} <= observation.keys():
        raise InputError(f"an observation needs an id and a traceId; found {describe_shape(raw)}")
    kind = _KINDS.get(str(observation.get("type")))
    native = read_attributes(fields_of(decoded(observation.get("metadata"))).get("attributes"))
    costs = fields_of(decoded(observation.get("costDetails")))
    attributes = native | run_attributes(
        kind,
        _logged(observation.get("input")),
        _logged(observation.get("output")),
        first(observation, "model", "providedModelName"),
        (_tokens(observation, "input"), _tokens(observation, "output")),
        costs.get("total") or first(observation, "calculatedTotalCost", "totalCost"),
    )
    attributes[BY_HAND] = not native
    parent = observation.get("parentObservationId")
    failed = observation.get("level") == "ERROR"
    return Span(
        str(observation["traceId"]),
        str(observation["id"]),
        str(parent) if parent else None,
        str(observation.get("name") or ""),
        instant(observation.get("startTime")) or 0,
        instant(observation.get("endTime")),
        attributes,
        error=str(observation.get("statusMessage") or "its level is ERROR") if failed else None,
    )


def _root(trace: Fields, observed: list[Span]) -> Span:
    """The trace itself, as a span around its observations."""
    trace_id = observed[0].trace_id
    given, returned = _logged(trace.get("input")), _logged(trace.get("output"))
    metadata = fields_of(decoded(trace.get("metadata")))
    timed = any(span.end for span in observed)
    root = Span(
        trace_id,
        f"trace-{trace_id}",  # Older servers give the outermost observation the id of its trace.
        None,
        str(trace.get("name") or ""),
        min(span.start for span in observed) if timed else 0,
        max(span.last_seen for span in observed) if timed else None,
        {},
        about={"tags": several(trace.get("tags")), "metadata": _metadata(trace, metadata)},
    )
    ids = {span.id for span in observed}
    tops = [span for span in observed if span.parent_id is None]
    if not tops:  # The outermost observation was made under a span that Langfuse was not sent.
        tops = [span for span in observed if span.parent_id not in ids]
        tops = tops if len({span.parent_id for span in tops}) == 1 and returned is not None else []
    for span in tops:
        span.parent_id = root.id
    if given is not None or returned is not None:
        root.attributes = run_attributes("chain", given, returned, None, (None, None), None)
        root.attributes[BY_HAND] = "attributes" not in metadata
        last = max(tops, key=lambda span: span.last_seen, default=root)
        root.error = None if last.attributes.get(KIND) == "tool" else last.error
    return root


def _metadata(trace: Fields, own: Fields) -> dict[str, Any]:
    given: dict[str, list[Any]] = {}
    for score in filter(None, map(fields_of, several(trace.get("scores")))):
        value = score.get("stringValue" if score.get("dataType") == "CATEGORICAL" else "value")
        given.setdefault(str(score.get("name")), []).append(value)
    scores = {name: _combined(values) for name, values in given.items()}
    facts = {name: trace.get(name) for name in ("name", "userId", "sessionId", "release", "version")}
    facts["metadata"] = {key: value for key, value in own.items() if key not in _OTEL_KEYS}
    return {name: value for name, value in (facts | {"scores": scores}).items() if value}


def _combined(values: list[Any]) -> Any:
    """Several people, or several observations, may have a score of one name."""
    if all(value == values[0] for value in values):
        return values[0]
    return sum(values) / len(values) if all(isinstance(value, int | float) for value in values) else values


def _tokens(observation: Fields, side: str) -> int | None:
    """The details are apart from each other: `input` leaves out `input_cached_tokens`."""
    details = fields_of(decoded(observation.get("usageDetails")))
    counts = [count(value) or 0 for name, value in details.items() if side in name]
    whole = first(observation, f"{side}Usage") or fields_of(observation.get("usage")).get(side)
    return sum(counts) if counts else count(whole)


def _logged(value: Any) -> Any:
    """A download holds input and output as JSON text, often twice over. A text such as 1.10 stays text."""
    for _ in range(2):
        if isinstance(value, str) and value.startswith(('"', "{", "[")):
            value = decoded(value)
    return value


def _camel(record: Fields) -> Fields:
    """The Python SDK and the blob storage export write `trace_id` where the API has `traceId`."""
    if "traceId" in record:
        return record
    return {_SNAKE.sub(lambda found: found[1].upper(), str(key)): value for key, value in record.items()}

"""LangSmith's runs as spans: exported one by one, nested as `child_runs`, or as they were sent."""

from collections.abc import Iterator
from typing import Any

from evalnest.model import InputError
from evalnest.transcripts.coerce import Fields, as_text, decoded, describe_shape, fields_of, first, several
from evalnest.transcripts.traces.runs import BY_HAND, run_attributes
from evalnest.transcripts.traces.span import Span, instant
from evalnest.transcripts.usage import read_usage

_KINDS = {"llm": "model", "tool": "tool", "retriever": "retriever", "chain": "chain"}
_BATCH = ("post", "patch")


def claims(record: Fields) -> bool:
    if "post" in record:
        return any(claims(fields_of(run)) for run in several(record["post"])[:1])
    # The line that ends a run has no type.
    return ("id" in record or "run_id" in record) and (
        "dotted_order" in record or ("run_type" in record and ("inputs" in record or "trace_id" in record))
    )


def spans(record: Fields, parent: Span | None = None) -> Iterator[Span]:
    if "post" in record:
        for run in (run for name in _BATCH for run in several(record.get(name))):
            yield from spans(fields_of(run))
        return
    yield (span := _span(record, parent))
    for child in several(record.get("child_runs")):
        yield from spans(fields_of(child), span)


def _span(run: Fields, parent: Span | None) -> Span:
    if (id := first(run, "id", "run_id")) is None:
        raise InputError(f"a run needs an id; found {describe_shape(run)}")
    parent_id = parent.id if parent else run.get("parent_run_id") or None
    # Each step of the dotted order is a time, a Z and an id, from the root down.
    root_id = str(run.get("dotted_order") or "").partition(".")[0].partition("Z")[2]
    trace_id = parent.trace_id if parent else run.get("trace_id") or root_id or parent_id or id
    extra = fields_of(decoded(run.get("extra")))
    metadata = fields_of(decoded(extra.get("metadata") or run.get("metadata")))
    returned = decoded(run.get("outputs"))
    if isinstance(returned, dict) and returned.keys() == {"output"}:  # What a function returned.
        returned = returned["output"]
    attributes = run_attributes(
        _KINDS.get(str(run.get("run_type"))),
        decoded(run.get("inputs")),
        returned,
        metadata.get("ls_model_name"),
        _tokens(run, fields_of(returned)),
        run.get("total_cost"),
    )
    attributes[BY_HAND] = True
    if call_id := extra.get("tool_call_id"):
        attributes["gen_ai.tool.call.id"] = call_id
    if tools := fields_of(extra.get("invocation_params")).get("tools"):
        attributes["gen_ai.tool.definitions"] = tools
    # An error is the exception, followed by its traceback.
    error = as_text(run.get("error") or "")
    error = error.partition("Traceback (most recent")[0].strip() or error
    if error.startswith(("GraphInterrupt", "ParentCommand")):  # LangGraph's pauses and handoffs.
        error = ""
    elif run.get("status") == "error":
        error = error or "its status is error"
    return Span(
        str(trace_id),
        str(id),
        parent_id and str(parent_id),
        str(run.get("name") or ""),
        instant(run.get("start_time")) or 0,
        instant(run.get("end_time")),
        attributes,
        succeeded=run.get("status") == "success",
        error=error or None,
        about=None if parent_id else _about(run, metadata),
        descendants=tuple(
            map(str, several(decoded(first(run, "child_run_ids", "direct_child_run_ids") or None)))
        ),
    )


def _tokens(run: Fields, outputs: Fields) -> tuple[Any, Any]:
    """The server adds counts to a run. As it was sent, they are only in the model's response."""
    if run.get("total_tokens") or run.get("prompt_tokens"):
        return run.get("prompt_tokens"), run.get("completion_tokens")
    provider = fields_of(outputs.get("llm_output"))
    counts = first(outputs, "usage_metadata", "usage") or first(provider, "token_usage", "usage")
    match outputs.get("generations"):
        case [[{"message": {"kwargs": {"usage_metadata": own}}}, *_], *_] if own:
            counts = own
    usage = read_usage(counts)
    return usage.input_tokens, usage.output_tokens


def _about(run: Fields, metadata: Fields) -> dict[str, Any]:
    feedback = fields_of(decoded(run.get("feedback_stats")))
    own = {key: value for key, value in metadata.items() if not key.startswith(("ls_", "LANGSMITH_"))}
    facts = {"metadata": own, "scores": {key: fields_of(stats).get("avg") for key, stats in feedback.items()}}
    about = {
        "tags": several(decoded(run.get("tags"))),
        "case": run.get("reference_example_id"),  # The runs of an experiment repeat its examples.
        "metadata": {name: value for name, value in facts.items() if value},
    }
    return {name: value for name, value in about.items() if value}

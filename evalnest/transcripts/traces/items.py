"""One trace is one item."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import add
from typing import Any

from evalnest.model import (
    InputError,
    Item,
    Message,
    Step,
    Telemetry,
    ToolDefinition,
    Usage,
    UsageError,
    Workflow,
)
from evalnest.transcripts.coerce import as_text, fields_of, first, several
from evalnest.transcripts.tools import read_tools
from evalnest.transcripts.traces.activity import Activity, Agent, classify_spans, only_sets_up, read_span
from evalnest.transcripts.traces.conversation import TraceDialogue, read_conversation
from evalnest.transcripts.traces.spans import Span, SpanEvent, read_spans, seconds
from evalnest.transcripts.usage import count

_INPUT_TOKENS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_COSTS = ("gen_ai.usage.cost", "llm.cost.total", "operation.cost")
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
_HANDOFFS = ("transfer_to_", "handoff_to_")


def read_traces(documents: Iterable[Any]) -> Iterator[Item]:
    """An item for each trace in these exports or spans, in the order of first appearance.

    Nothing marks a trace as complete, so every document is read before the first item is given. A trace
    that cannot be understood is an unreadable item. Raises `InputError` for a document without spans.
    """
    for trace_id, spans in _traces(documents).items():
        try:
            yield Item(**_item_fields(spans))
        except (InputError, UsageError) as error:
            yield Item(id=trace_id, unreadable=f"trace {trace_id}: {error}")


def trace_fields(raw: Any) -> dict[str, Any]:
    """The fields of the item for a document that holds exactly one trace."""
    traces = _traces([raw])
    if len(traces) != 1:
        raise InputError(f"expected one trace and found {len(traces)}; read_traces() gives an item for each")
    return _item_fields(*traces.values())


def _traces(documents: Iterable[Any]) -> dict[str, list[Span]]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    logged: list[SpanEvent] = []
    try:
        for document in documents:
            for found in read_spans(document):
                if isinstance(found, SpanEvent):
                    logged.append(found)
                # A span may be sent twice, or once when it starts and again when it ends.
                elif found.end is not None or found.id not in traces[found.trace_id]:
                    traces[found.trace_id][found.id] = found
    except RecursionError:
        raise InputError("the spans are nested too deeply") from None
    for event in logged:
        if span := traces.get(event.trace_id, {}).get(event.span_id):
            span.events.append(event)
    return {id: list(spans.values()) for id, spans in traces.items() if not only_sets_up(spans.values())}


def _item_fields(spans: list[Span]) -> dict[str, Any]:
    for span in spans:
        for event in span.events:
            if event.name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
                span.attributes = event.attributes | span.attributes
    try:
        activity = classify_spans(spans)
        if not (activity.models or activity.tools or activity.outermost or activity.retrievals):
            raise InputError(f"none of its {len(spans)} spans has GenAI or OpenInference attributes")
        conversation = read_conversation(activity)
        return {
            "id": spans[0].trace_id,
            "messages": [message for entry in conversation.entries for message in entry.messages()],
            "calls_recorded": conversation.calls_recorded,
            "context": _passages(activity),
            "tools": _tools(activity),
            "telemetry": _telemetry(spans, activity),
            "workflow": _workflow(activity, conversation),
            "error": _error(activity),
        }
    except RecursionError:
        raise InputError("an attribute is nested too deeply") from None


def _passages(activity: Activity) -> list[str]:
    documents = [found for span in activity.retrievals for found in several(read_span("documents", span))]
    contents = [first(fields_of(document), "content", "text", "page_content") for document in documents]
    return [as_text(content) for content in contents if content]


def _tools(activity: Activity) -> tuple[ToolDefinition, ...] | None:
    tools: dict[str, ToolDefinition] = {}
    for span in [work.span for work in activity.models] + [agent.span for agent in activity.agents]:
        # What is still text here was cut short by the exporter.
        for tool in read_tools([tool for tool in several(read_span("tools", span)) if fields_of(tool)]):
            tools.setdefault(tool.name, tool)
    return tuple(tools.values()) or None


def _telemetry(spans: list[Span], activity: Activity) -> Telemetry:
    calls = [work.span for work in activity.models]
    usages = [usage for span in calls if (usage := _usage(span)) != Usage() or span.error is None]
    if all(usage == Usage() for usage in usages):
        # An agent's count is the sum of its calls', so it is used only in their place.
        usages = [_usage(span) for span in activity.outermost]
    usage = reduce(add, usages) if usages else Usage()
    models = {str(model) for span in calls if (model := first(span.attributes, *_MODELS))}
    run = activity.outermost or calls or spans
    root = min(run, key=lambda span: span.start)
    ids = {span.id for span in spans}
    # The root span has what the user waited for. The latency of a run that never ended is unknown.
    roots = [span for span in spans if span.parent_id not in ids] or spans
    ended = all(span.end is not None for span in (*roots, *run))
    began = min(span.start for span in roots)
    return Telemetry(
        latency=seconds(max(span.last_seen for span in (*roots, *run)) - began) if ended else None,
        usage=None if usage == Usage() else usage,
        # The tokens of several models cannot be priced as one's.
        model=models.pop() if len(models) == 1 else None,
        trace_id=root.trace_id,
        span_id=root.id,
    )


def _usage(span: Span) -> Usage:
    facts = span.attributes
    cost = first(facts, *_COSTS)
    return Usage(
        count(first(facts, *_INPUT_TOKENS)),
        count(first(facts, *_OUTPUT_TOKENS)),
        cost if isinstance(cost, int | float) else None,
    )


def _error(activity: Activity) -> str | None:
    """The run failed if its last outermost span did. A failure further in may have been recovered from."""
    outer = activity.outermost or [work.span for work in activity.models if not work.delegated]
    return max(outer, key=lambda span: span.last_seen).error if outer else None


def _workflow(activity: Activity, conversation: TraceDialogue) -> Workflow | None:
    agents = activity.agents
    # A list of spans with no times at all does not say who finished.
    unfinished = {agent for agent in agents if agent.span.start and agent.span.end is None}
    produced: dict[Agent | None, list[Message]] = defaultdict(list)
    for entry in conversation.entries:
        if entry.message.role in ("assistant", "tool"):
            produced[entry.agent] += entry.messages()
    # An agent that only wraps one other makes no workflow.
    if len({agent.name for agent in produced if agent}) < 2 and not unfinished:
        return None
    steps = (
        Step(
            agent.name,
            conversation.queries.get(agent),
            tuple(produced[agent]),
            finished=agent not in unfinished,
            error=agent.span.error,
            duration=agent.span.duration,
        )
        for agent in agents
    )
    return Workflow(tuple(steps), _edges(agents, produced))


def _edges(
    agents: list[Agent], produced: dict[Agent | None, list[Message]]
) -> tuple[tuple[str, str], ...] | None:
    """Delegations and handoffs. None if any agent's turn began in a way that the trace does not show."""
    edges: list[tuple[str, str]] = []
    previous: dict[Agent | None, Agent] = {}
    for agent in agents:
        before, source = previous.get(agent.caller), agent.caller
        previous[agent.caller] = agent
        calls = (call for message in produced[before] for call in message.calls) if before else ()
        if any(call.name.startswith(_HANDOFFS) for call in calls):
            source = before
        if source is not None:
            edges.append((source.name, agent.name))
        elif agent.name != agents[0].name:
            return None
    return tuple(edges)

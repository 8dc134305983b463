"""One trace is one item."""

from collections import defaultdict
from functools import reduce
from operator import add
from typing import Any

from evalnest.model import (
    Ending,
    InputError,
    Message,
    Step,
    Telemetry,
    ToolDefinition,
    Usage,
    Workflow,
)
from evalnest.transcripts.coerce import as_text, fields_of, first, several
from evalnest.transcripts.failures import model_outage
from evalnest.transcripts.tools import read_tools
from evalnest.transcripts.traces.activity import HANDOFFS, Activity, Agent, classify_spans, kind_of, read_span
from evalnest.transcripts.traces.completeness import missing_part
from evalnest.transcripts.traces.conversation import TraceDialogue, read_conversation
from evalnest.transcripts.traces.openinference import reranked
from evalnest.transcripts.traces.runs import response_error
from evalnest.transcripts.traces.span import Span, seconds
from evalnest.transcripts.usage import count

_INPUT_TOKENS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_COSTS = ("gen_ai.usage.cost", "llm.cost.total", "operation.cost")
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")


def item_fields(spans: list[Span]) -> dict[str, Any]:
    for span in spans:
        span.error = span.error or response_error(span)
        for event in span.events:
            if event.name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
                span.attributes = event.attributes | span.attributes
    try:
        activity = classify_spans(spans)
        if not (activity.models or activity.tools or activity.outermost or activity.retrievals):
            raise InputError(f"none of its {len(spans)} spans has GenAI or OpenInference attributes")
        conversation = read_conversation(activity)
        gap = missing_part(spans, activity, conversation)
        about = {name: value for span in spans if span.about for name, value in span.about.items()}
        messages, start = list[Message](), None
        for entry in conversation.entries:
            messages += entry.messages()
            start = len(messages) if entry is conversation.opening else start
        fields = about | {
            "id": spans[0].trace_id,
            "messages": messages,
            "start": start,
            "calls_recorded": conversation.calls_recorded,
            "context": _passages(activity),
            "tools": _tools(activity),
            "telemetry": _telemetry(spans, activity),
            "workflow": _workflow(activity, conversation),
            "error": last.error if (last := _last_outermost(activity)) else None,
            "unreadable": gap and f"trace {spans[0].trace_id} is incomplete: {gap}; export all of its spans",
        }
        if gap is None and (outage := _outage(activity)):
            fields |= {"error": None, "workflow": None, "unreadable": outage, "ended": Ending.OUTAGE}
        return fields
    except RecursionError:
        raise InputError("an attribute is nested too deeply") from None


def _passages(activity: Activity) -> list[str]:
    passages: list[str] = []
    for span in activity.retrievals:
        found = _contents(read_span("documents", span))
        if kind_of(span) == "reranker":
            # What it dropped never reached the model. If it does not say what it was given, it took all.
            given = set(_contents(reranked(span)) or passages)
            passages = [passage for passage in passages if passage not in given]
        passages += found
    return passages


def _contents(documents: Any) -> list[str]:
    contents = [
        each if isinstance(each, str) else first(fields_of(each), "content", "text", "page_content")
        for each in several(documents)
    ]
    return [as_text(content) for content in contents if content]


def _tools(activity: Activity) -> tuple[ToolDefinition, ...] | None:
    offered: dict[str, dict[str | None, ToolDefinition]] = defaultdict(dict)
    holders = [(work.span, work.agent) for work in activity.models]
    for span, agent in holders + [(agent.span, agent) for agent in activity.agents]:
        # What is still text here was cut short by the exporter.
        for tool in read_tools([tool for tool in several(read_span("tools", span)) if fields_of(tool)]):
            offered[tool.name].setdefault(agent.name if agent else None, tool)
    return tuple(map(_one_definition, offered.values())) or None


def _one_definition(by_agent: dict[str | None, ToolDefinition]) -> ToolDefinition:
    """Agents may each have a tool of one name. Its schema then has a branch for each agent."""
    tool, *others = by_agent.values()
    if all(other.parameters == tool.parameters for other in others):
        return tool
    branches = [
        # An `$id` keeps a branch's references within it.
        {**(each.parameters or {}), "x-agent": agent, "$id": f"urn:evalnest:agent:{number}"}
        for number, (agent, each) in enumerate(by_agent.items())
    ]
    return ToolDefinition(tool.name, tool.description, {"anyOf": branches})


def _telemetry(spans: list[Span], activity: Activity) -> Telemetry:
    calls = [work.span for work in activity.models]
    usages = [usage for span in calls if (usage := _usage(span)) != Usage() or span.error is None]
    if all(usage == Usage() for usage in usages):
        # An agent's count is the sum of its calls', so it is used only in their place.
        usages = [_usage(span) for span in activity.outermost]
    usages += [usage for span in activity.guards if (usage := _usage(span)) != Usage()]
    usage = reduce(add, usages) if usages else Usage()
    models = {str(model) for span in calls + activity.guards if (model := first(span.attributes, *_MODELS))}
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


def _last_outermost(activity: Activity) -> Span | None:
    """The run failed if this span did. A failure further in may have been recovered from."""
    outer = activity.outermost or [work.span for work in activity.models if not work.delegated]
    return max(outer, key=lambda span: span.last_seen, default=None)


def _outage(activity: Activity) -> str | None:
    """Why the failure is not the agent's: the last model call met an outage, and the run ended on it."""
    call = max([work.span for work in activity.models], key=lambda span: span.last_seen, default=None)
    reasons = [
        model_outage(f"{span.attributes.get('error.type', '')} {span.error}") if span and span.error else None
        for span in (call, _last_outermost(activity))
    ]
    return reasons[0] if all(reasons) else None


def _workflow(activity: Activity, conversation: TraceDialogue) -> Workflow | None:
    agents = activity.agents
    # A list of spans with no times at all does not say who finished.
    unfinished = {agent for agent in agents if agent.span.start and agent.span.end is None}
    if len(agents) < 2 and not unfinished:
        return None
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
        if any(call.name.startswith(HANDOFFS) for call in calls):
            source = before
        if source is not None:
            edges.append((source.name, agent.name))
        elif agent.name != agents[0].name:
            return None
    return tuple(edges)

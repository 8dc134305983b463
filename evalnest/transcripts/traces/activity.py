"""The spans of one trace, sorted into what happened: agents' turns, model calls, tool runs and retrievals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from attrs import define, evolve, field

from evalnest.model import Message
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import first
from evalnest.transcripts.formats.pydantic_ai import is_output_tool
from evalnest.transcripts.messages import read_into
from evalnest.transcripts.traces import openinference, otel, runs, vercel
from evalnest.transcripts.traces.span import Span

CONVENTIONS = (runs, otel, openinference, vercel)
HANDOFFS = ("transfer_to_", "handoff_to_")
"""How the name of a tool begins that passes the conversation to another agent."""


@define(eq=False)
class Agent:
    """One turn of one agent."""

    name: str
    span: Span
    caller: "Agent | None"
    delegated: bool
    """Whether it worked for a tool or another agent, and not for the user."""


@define(eq=False)
class AgentSpan:
    """A span, the agent whose work it is, and whether it ran inside a tool."""

    span: Span
    agent: Agent | None = None
    in_tool: bool = False

    @property
    def delegated(self) -> bool:
        return self.in_tool or (self.agent is not None and self.agent.delegated)


@define
class Activity:
    """Each list is in the order of starting."""

    agents: list[Agent] = field(factory=list)
    models: list[AgentSpan] = field(factory=list)
    tools: list[AgentSpan] = field(factory=list)
    retrievals: list[Span] = field(factory=list)
    """Retrievers and rerankers."""
    guards: list[Span] = field(factory=list)
    """The model calls of guardrails, which cost money and say nothing to the user."""
    outermost: list[Span] = field(factory=list)
    """The agents and chains that no other encloses."""


@define
class _Ancestors:
    """What encloses a span."""

    agent: Agent | None = None
    tool: AgentSpan | None = None
    model: AgentSpan | None = None
    enclosed: bool = False
    retrieving: bool = False
    aside: str | None = None
    """The kind of the guardrail or evaluator that this is part of."""


def read_span(reading: str, span: Span) -> Any:
    """Call each convention's function named `reading`, and return the first value found."""
    for convention in CONVENTIONS:
        if (value := getattr(convention, reading)(span)) is not None and value != []:
            return value
    return None


def messages_of(reading: str, span: Span) -> tuple[Message, ...]:
    if not (found := read_span(reading, span)):
        return ()
    builder = TranscriptBuilder()
    read_into(builder, found)
    return builder.finish()


def tool_name(span: Span) -> str:
    return str(read_span("tool_name", span) or span.name.removeprefix("execute_tool "))


def only_sets_up(spans: Iterable[Span]) -> bool:
    """Whether these spans create an agent, without a fault, and run nothing."""
    return {span.error or kind_of(span) for span in spans} - {None} == {"setup"}


def classify_spans(spans: Iterable[Span]) -> Activity:
    activity, places = Activity(), dict[str | None, _Ancestors]()
    wrappers: dict[AgentSpan, AgentSpan] = {}
    for span in _parents_first(spans):
        place = places.get(span.parent_id) or _Ancestors()
        places[span.id] = _enter(span, place, activity, wrappers)
    # Layers of instrumentation record one model call several times over. Only the innermost is kept.
    for wrapper, inner in wrappers.items():
        inner.span.attributes = wrapper.span.attributes | inner.span.attributes
        inner.span.events = inner.span.events or wrapper.span.events
    activity.models = [work for work in activity.models if work not in wrappers]
    for works in (activity.agents, activity.models, activity.tools):
        works.sort(key=lambda work: work.span.start)
    activity.retrievals.sort(key=lambda span: span.start)
    _find_callers(activity)
    return activity


def _enter(
    span: Span, place: _Ancestors, activity: Activity, wrappers: dict[AgentSpan, AgentSpan]
) -> _Ancestors:
    """Record a span, and return the ancestors of its children."""
    kind = kind_of(span)
    if place.aside or kind in ("guardrail", "evaluator"):
        if kind == "model" and place.aside == "guardrail" and place.model is None:
            activity.guards.append(span)
            return _Ancestors(model=AgentSpan(span), aside=place.aside)
        return place if place.aside else _Ancestors(aside=kind)
    if kind == "setup" or (kind == "tool" and not _is_real(tool_name(span))):
        return place
    if kind in ("agent", "chain") and not place.enclosed:
        activity.outermost.append(span)
    work = AgentSpan(span, place.agent, place.tool is not None or place.retrieving)
    if kind == "agent":
        named = first(span.attributes, "gen_ai.agent.name", "agent.name", "agent_name")
        name = str(named or span.name.removeprefix("invoke_agent "))
        if place.agent is None or place.agent.name != name or place.tool is not None:
            activity.agents.append(Agent(name, span, place.agent, work.delegated))
            return _Ancestors(activity.agents[-1], enclosed=True)
    elif kind == "model":
        activity.models.append(work)
        if place.model is not None:
            wrappers[place.model] = work
        return evolve(place, model=work, enclosed=True)
    elif kind == "tool":
        outer = place.tool
        if outer is None or tool_name(outer.span) != tool_name(span):
            activity.tools.append(work)
            return evolve(place, tool=work, model=None, enclosed=True)
    elif kind in ("retriever", "reranker") and not place.retrieving:
        # Only the outer retriever's documents reach the model: it may rerank or filter the inner's.
        activity.retrievals.append(span)
        return evolve(place, retrieving=True, enclosed=True)
    return evolve(place, enclosed=True) if kind and not place.enclosed else place


def kind_of(span: Span) -> str | None:
    own = openinference.kind(span) or vercel.kind(span) or otel.kind(span)
    # Langfuse keeps the attributes of the spans that it took in, and they know more than its types.
    return runs.kind(span) or own if own in (None, "chain") else own


def _is_real(tool: str) -> bool:
    return not is_output_tool(tool) and not tool.startswith("(merged")  # Google ADK sums up parallel calls.


def _parents_first(spans: Iterable[Span]) -> Iterator[Span]:
    unvisited = {span.id: span for span in sorted(spans, key=lambda span: span.start)}
    children = defaultdict(list)
    for span in unvisited.values():
        children[span.parent_id].append(span)
    roots = [span for span in unvisited.values() if span.parent_id not in unvisited]
    # Spans whose parents form a loop have no root, and come last.
    stack = [*roots, *unvisited.values()][::-1]
    while stack:
        span = stack.pop()
        if unvisited.pop(span.id, None):
            yield span
            stack += reversed(children[span.id])


def _find_callers(activity: Activity) -> None:
    """Some instrumentation puts a sub-agent beside its caller. It then runs within one of its tool's time."""
    waiting, running = activity.tools[::-1], list[AgentSpan]()
    for agent in activity.agents:
        while waiting and waiting[-1].span.start <= agent.span.start:
            running.append(waiting.pop())
        while running and running[-1].span.last_seen <= agent.span.start:
            running.pop()
        if not agent.delegated:
            for tool in reversed(running):
                if tool.agent is not agent and tool.span.last_seen >= agent.span.last_seen:
                    agent.caller, agent.delegated = tool.agent, True
                    break

"""Who said what in a trace: which model calls speak with the user, and the run's query and answer."""

from collections import defaultdict
from collections.abc import Sequence

from attrs import evolve, frozen

from evalnest.model import Message
from evalnest.transcripts.coerce import decoded, fields_of, first
from evalnest.transcripts.traces.activity import Activity, Agent, AgentSpan, messages_of
from evalnest.transcripts.traces.attributes import text
from evalnest.transcripts.traces.spans import Span
from evalnest.transcripts.traces.timeline import TimedMessage, Timeline

_UNCAPTURED = Message("assistant", None)
_QUERY_KEYS = ("input", "question", "query", "task")
_ANSWER_KEYS = ("output", "answer", "result", "response")


@frozen(eq=False)
class _Exchange:
    work: AgentSpan
    asked: tuple[Message, ...]
    answered: tuple[Message, ...]
    answered_at: int


@frozen
class TraceDialogue:
    entries: Sequence[TimedMessage]
    queries: dict[Agent, str | None]
    """What each agent was asked."""
    calls_recorded: bool


def read_conversation(activity: Activity) -> TraceDialogue:
    exchanges = _exchanges(activity)
    leading = _leading(exchanges)
    timeline, queries = Timeline(), dict[Agent, str | None]()
    opening = next((exchange for exchange in exchanges if exchange in leading), None)
    if opening is not None:
        # Ahead of everything, even of a planner that ran before it.
        timeline.add_input(opening.asked, -1, None, leads=True)
    for exchange in exchanges:
        work = exchange.work
        timeline.add_input(exchange.asked, work.span.start, work.agent, leads=exchange in leading)
        if exchange.answered or work.span.error is None:
            timeline.add_output(exchange.answered or (_UNCAPTURED,), exchange.answered_at, work.agent)
        if work.agent is not None and exchange.asked:
            queries.setdefault(work.agent, _last_text(exchange.asked, "user"))
    timeline.add_tool_runs(activity.tools)
    entries = timeline.entries
    _use_root_query(entries, activity.outermost)
    _use_root_answer(entries, activity.outermost, has_responses=bool(exchanges))
    # Tool spans list the calls. Without any, only the responses of models can show that there were none.
    heard = [bool(exchange.answered) for exchange in exchanges if exchange.work.span.error is None]
    shown = any(entry.calls for entry in entries if entry.time >= 0)
    return TraceDialogue(
        entries, queries, bool(activity.tools) or (all(heard) and (shown or bool(activity.models)))
    )


def _exchanges(activity: Activity) -> list[_Exchange]:
    exchanges = [_exchange(work, work.span.start) for work in activity.models]
    heard = {exchange.work.agent for exchange in exchanges if exchange.answered}
    callers = {agent.caller for agent in activity.agents}
    # Where no model span has content, as with a hosted agent, the agent's own span may have it.
    for agent in activity.agents:
        if agent not in heard and agent not in callers:
            exchange = _exchange(AgentSpan(agent.span, agent), agent.span.last_seen)
            exchanges += [exchange] if exchange.asked or exchange.answered else []
    return sorted(exchanges, key=lambda exchange: exchange.work.span.start)


def _exchange(work: AgentSpan, answered_at: int) -> _Exchange:
    return _Exchange(work, messages_of("inputs", work.span), messages_of("outputs", work.span), answered_at)


def _leading(exchanges: list[_Exchange]) -> set[_Exchange]:
    """The calls that carry on the user's conversation, and not a planner's or a sub-agent's.

    Calls belong together when they open with the same user message. A conversation of several calls that
    lasts longest encloses the others; failing that, the first call is nearest to what the user asked.
    """
    threads = defaultdict(list)
    heard = [exchange for exchange in exchanges if exchange.asked]
    # Under an orchestrator that calls no model, all the work is delegated.
    for exchange in [exchange for exchange in heard if not exchange.work.delegated] or heard:
        opening = next((message.text for message in exchange.asked if message.role == "user"), None)
        threads[opening].append(exchange)
    if not threads:
        return set()
    lead = next(iter(threads.values()))
    agent = lead[0].work.agent
    own = [thread for thread in threads.values() if thread[0].work.agent is agent]
    lead = max(own, key=lambda thread: thread[-1].work.span.start - thread[0].work.span.start)
    # A later turn of the same agent is the user's too, even if it starts afresh.
    later = [
        thread
        for thread in threads.values()
        if (other := thread[0].work.agent) and agent and other is not agent and other.name == agent.name
    ]
    return {exchange for thread in (lead, *later) for exchange in thread}


def _use_root_query(entries: list[TimedMessage], outermost: list[Span]) -> None:
    """Use the root span's input as the query, if the prompt wraps it in a template or was not captured."""
    query = _outer_text(outermost[0], "inputs", "input.value", _QUERY_KEYS) if outermost else None
    asked = [entry for entry in entries if entry.message.role == "user"]
    if not asked:
        entries.insert(
            sum(entry.time < 0 for entry in entries), TimedMessage(-1, None, Message("user", query))
        )
    elif query and all(entry.message.text != query for entry in asked):
        for entry in asked:
            if entry.message.text is None or query in entry.message.text:
                prompt = {"type": "prompt", "text": entry.message.text}
                entry.message = evolve(entry.message, text=query, extras=(*entry.message.extras, prompt))
                return


def _use_root_answer(entries: list[TimedMessage], outermost: list[Span], *, has_responses: bool) -> None:
    """Use the root span's output as the answer, if the last response has no text or is a side call's."""
    answer = _outer_text(outermost[-1], "outputs", "output.value", _ANSWER_KEYS) if outermost else None
    texts = [entry.message.text for entry in entries if entry.message.role == "assistant" and entry.time >= 0]
    last = texts[-1] if texts else None
    if answer and answer != last and (not last or answer in texts):
        entries.append(TimedMessage(outermost[-1].last_seen, None, Message("assistant", answer)))
    elif not has_responses or not texts:
        entries.append(TimedMessage(0, None, _UNCAPTURED))


def _outer_text(span: Span, reading: str, key: str, names: tuple[str, ...]) -> str | None:
    if messages := messages_of(reading, span):
        return _last_text(messages, "user" if reading == "inputs" else "assistant")
    given = text(span.attributes, key)
    value = decoded(given)
    if isinstance(value, dict | list):
        given = first(fields_of(value), *names)
    return given if isinstance(given, str) else None


def _last_text(messages: Sequence[Message], role: str) -> str | None:
    return next((message.text for message in reversed(messages) if message.role == role), None)

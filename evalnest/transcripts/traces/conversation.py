"""Who said what in a trace: which model calls speak with the user, and the run's query and answer."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from attrs import evolve, frozen

from evalnest.model import Message
from evalnest.model.views import calls_in
from evalnest.transcripts.coerce import as_text, decoded, fields_of, first
from evalnest.transcripts.traces import runs
from evalnest.transcripts.traces.activity import Activity, Agent, AgentSpan, messages_of
from evalnest.transcripts.traces.attributes import text
from evalnest.transcripts.traces.span import Span
from evalnest.transcripts.traces.timeline import TimedMessage, Timeline

_UNCAPTURED = Message("assistant", None)
_FIGURES = ("gen_ai.usage.", "llm.token_count.", "llm.cost.", "llm.tools.", "gen_ai.tool.definitions")
_QUERY_KEYS = ("input", "question", "query", "task")
_ANSWER_KEYS = ("output", "answer", "result", "response", "final_answer", "final_output", "generation")
_LEAST_QUOTED = 200
"""A shorter reply may be repeated by chance."""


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
    opening: TimedMessage | None
    """The user message that began this run, where earlier turns or examples come before it."""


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
    outer = activity.outermost
    query = _outer_text(outer[0], "inputs", "input.value", _QUERY_KEYS) if outer else None
    _use_root_query(entries, query)
    _use_root_answer(entries, activity.outermost, has_responses=bool(exchanges))
    # Tool spans list the calls. Without any, only the responses of models can show that there were none.
    heard = [
        bool(exchange.answered) and not runs.logs_only_text(exchange.work.span)
        for exchange in exchanges
        if exchange.work.span.error is None
    ]
    shown = any(entry.calls for entry in entries if entry.time >= 0)
    recorded = bool(activity.tools) or (all(heard) and (shown or bool(activity.models)))
    return TraceDialogue(entries, queries, recorded, _opening(entries, query))


def _exchanges(activity: Activity) -> list[_Exchange]:
    exchanges = _without_twins([_exchange(work, work.span.start) for work in activity.models])
    activity.models = [exchange.work for exchange in exchanges]  # Their tokens count once too.
    heard = {exchange.work.agent for exchange in exchanges if exchange.answered}
    callers = {agent.caller for agent in activity.agents}
    # Where no model span has content, as with a hosted agent, the agent's own span may have it.
    for agent in activity.agents:
        if agent not in heard and agent not in callers:
            exchange = _exchange(AgentSpan(agent.span, agent), agent.span.last_seen)
            exchanges += [exchange] if exchange.asked or exchange.answered else []
    if not exchanges:  # A graph's own run holds its messages, where its steps were not exported.
        outer = [_exchange(AgentSpan(span), span.last_seen) for span in activity.outermost]
        exchanges = [exchange for exchange in outer if exchange.answered]
    return sorted(exchanges, key=lambda exchange: exchange.work.span.start)


def _without_twins(exchanges: list[_Exchange]) -> list[_Exchange]:
    """Two instrumentors may record one model call side by side. The record with more call ids is kept."""
    kept: list[_Exchange] = []
    latest: dict[object, int] = {}
    for exchange in exchanges:
        span, calls = exchange.work.span, calls_in(exchange.answered)
        said = "".join(message.text or "" for message in exchange.answered)
        key = (_last_text(exchange.asked, "user"), said, *sorted(call.name for call in calls))
        twin = kept[latest[key]] if key in latest and exchange.answered else None
        # Calls that really ran in parallel were recorded by one instrumentor, and so in one way.
        if twin and span.start < twin.work.span.last_seen and _style(span) != _style(twin.work.span):
            ids = [sum(call.id is not None for call in calls_in(each.answered)) for each in (twin, exchange)]
            best, other = (exchange, twin) if ids[1] > ids[0] else (twin, exchange)
            best.work.agent = best.work.agent or other.work.agent
            for name in other.work.span.attributes.keys() - best.work.span.attributes.keys():
                if name.startswith(_FIGURES):
                    best.work.span.attributes[name] = other.work.span.attributes[name]
            kept[latest.pop(key)] = best
        else:
            latest[key] = len(kept)
            kept.append(exchange)
    return kept


def _style(span: Span) -> tuple[str, set[str]]:
    return span.name, {name for name in span.attributes if "_messages." not in name}


def _exchange(work: AgentSpan, answered_at: int) -> _Exchange:
    asked, answered = messages_of("inputs", work.span), messages_of("outputs", work.span)
    # A graph's output is its whole state, which goes back to the input and beyond.
    query = _last_text(asked, "user")
    if turns := [index for index, message in enumerate(answered) if message.role == "user"]:
        cut = max((index for index in turns if answered[index].text == query), default=turns[-1]) + 1
        asked, answered = answered[:cut], answered[cut:]
    return _Exchange(work, asked, answered, answered_at)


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


def _opening(entries: list[TimedMessage], query: str | None) -> TimedMessage | None:
    """What the first prompt holds before its last question belongs to other runs, and is not scored."""
    made = [text for entry in entries if entry.time >= 0 and len(text := _answer(entry)) >= _LEAST_QUOTED]
    history = [entry for entry in entries if entry.time < 0]
    # A prompt that quotes a plan from this very run has gone past its opening.
    history = list(takewhile(lambda entry: not _quotes(_answer(entry), made), history))
    asked = [entry for entry in history if entry.message.role == "user"]
    if len(asked) < 2 or not any(entry.message.role == "assistant" for entry in history):
        return None
    return next((entry for entry in reversed(asked) if entry.message.text == query), asked[-1])


def _answer(entry: TimedMessage) -> str:
    return (entry.message.text or "").strip() if entry.message.role == "assistant" else ""


def _quotes(text: str, others: list[str]) -> bool:
    return any(other in text and other != text for other in others)


def _use_root_query(entries: list[TimedMessage], query: str | None) -> None:
    """Use the root span's input as the query, if the prompt wraps it in a template or was not captured."""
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
    """Use the root span's output as the answer, if the last response has no text or is a side call's.

    Bare text may be a wrapper's repr. Messages, or a field with a usual name, are what the caller got.
    """
    answer = _outer_text(outermost[-1], "outputs", "output.value", _ANSWER_KEYS) if outermost else None
    texts = [entry.message.text for entry in entries if entry.message.role == "assistant" and entry.time >= 0]
    last = texts[-1] if texts else None
    is_other = (answer or "").strip() != (last or "").strip()
    if (
        answer
        and is_other
        and (not last or answer in texts or _states_its_answer(outermost[-1], answer, last))
    ):
        entries.append(TimedMessage(outermost[-1].last_seen, None, Message("assistant", answer)))
    elif not has_responses or not texts:
        entries.append(TimedMessage(0, None, _UNCAPTURED))


def _states_its_answer(root: Span, answer: str, last: str) -> bool:
    fields = fields_of(decoded(text(root.attributes, "output.value")))
    is_status = last in fields.values() or " " not in answer or answer.startswith("<")
    is_stated = "structured_response" in fields or (bool(fields) and not is_status)
    return is_stated or bool(messages_of("outputs", root)) or runs.is_logged_by_hand(root)


def _outer_text(span: Span, reading: str, key: str, names: tuple[str, ...]) -> str | None:
    given = text(span.attributes, key)
    value = decoded(given)
    if structured := fields_of(value).get("structured_response"):  # LangChain's
        return as_text(structured)
    if messages := messages_of(reading, span):
        return _last_text(messages, "user" if reading == "inputs" else "assistant")
    if isinstance(value, dict | list):
        given = first(fields_of(fields_of(value).get("kwargs") or value), *names)  # Also a call's arguments.
    return given if isinstance(given, str) else None


def _last_text(messages: Sequence[Message], role: str) -> str | None:
    return next((message.text for message in reversed(messages) if message.role == role), None)

"""From a case to an item: playing the user's turns, and reading what the agent returns."""

import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from evalnest.model import Case, InputError, Item, Message, Reply, Telemetry, UsageError, Workflow
from evalnest.model.agent import Session
from evalnest.transcripts import is_transcript, read_item, to_chat

Agent = Callable[..., Any]
"""A function, sync or async, from the query to text, messages or a `Reply`; or a generator of text chunks.

If it has a parameter `history`, that gets the conversation so far as Chat Completions messages.
"""


NOT_RUN = "the agent was not run"


class AgentCaller:
    session: Session | None = None

    def __init__(self, agent: Agent) -> None:
        if not callable(agent):
            raise UsageError(f"agent={agent!r} is not callable; give a function or an adapter from providers")
        self._takes_history = _takes_history(agent)
        self.original = agent
        """What a cluster sends, since each worker wraps it for itself."""
        self.function: Agent = agent
        if inspect.isasyncgenfunction(agent):
            self.function = partial(_gather_async, agent)
        elif inspect.isgeneratorfunction(agent):
            self.function = partial(_gather, agent)

    def check(self, case: Case) -> None:
        if (case.history or case.followups) and not self._takes_history:
            raise UsageError(
                f"case {case.id or case.query!r:.60} has several turns, and the agent could not see the "
                "earlier ones; give it a parameter named history"
            )

    def given(self, history: Sequence[Message]) -> Callable[[str], Any]:
        if self.session is not None:
            return self.session.turn(history)
        return partial(self.function, history=to_chat(history)) if self._takes_history else self.function


class Dialogue:
    """One run of one case."""

    def __init__(self, case: Case, repetition: int = 0, id: str | None = None) -> None:
        self.messages = list(case.history or ())
        self._case, self._repetition, self.id = case, repetition, id or case.id
        self._queries = iter((case.query, *case.followups))
        self._start: int | None = None
        self._replies: list[Reply] = []
        self._latency = 0.0
        self._unreadable: str | None = None

    def next_query(self) -> str | None:
        """The user's next turn, or None when the run is over."""
        broken = self._unreadable or (self._replies and self._replies[-1].error is not None)
        return None if broken else next(self._queries, None)

    def answer(self, query: str, returned: Any, seconds: float) -> None:
        """Take what the agent returned for `query`."""
        try:
            reply = _to_reply(returned)
        except Exception as error:
            self._unreadable, reply = f"cannot read what the agent returned: {error}", Reply(())
        produced = reply.messages or ()
        cut = self._end_of_echo(produced, query)
        # An echo of the first query is kept, since it brings the agent's system prompt along.
        self.messages += produced[:cut] if cut and not self.messages else [Message("user", query)]
        if self._start is None:
            self._start = len(self.messages)
        # Silence is an answer. With no message, an earlier turn would be taken for the last.
        self.messages += produced[cut:] or ([Message("assistant")] if reply.error is None else [])
        self._replies.append(reply)
        self._latency += seconds

    def give_up(self, query: str, why: str) -> None:
        """The agent could not be called, which is no fault of this run."""
        self._unreadable = f"{'the dialogue was cut short' if self._replies else NOT_RUN}: {why}"
        self.answer(query, Reply(()), 0.0)

    def item(self) -> Item:
        case, replies = self._case, self._replies
        last = replies[-1]
        return Item(
            id=self.id,
            case=case.id,
            repetition=self._repetition,
            query=case.query,
            messages=self.messages,
            start=self._start,
            calls_recorded=all(reply.calls_recorded for reply in replies),
            context=case.context or last.context,
            expected_output=case.expected_output,
            expected_calls=case.expected_calls,
            tools=next((reply.tools for reply in reversed(replies) if reply.tools is not None), case.tools),
            tags=case.tags,
            metadata=case.metadata,
            telemetry=self._telemetry(),
            workflow=_joined([reply.workflow for reply in replies if reply.workflow]),
            error=last.error,
            unreadable=self._unreadable,
        )

    def _end_of_echo(self, produced: Sequence[Message], query: str) -> int:
        """Many agents return the whole conversation. This finds where the part that is new begins."""
        opening = next((message for message in produced if message.role != "system"), None)
        earlier = [message.text for message in self.messages if message.role == "user"]
        users = [index for index, message in enumerate(produced) if message.role == "user"]
        if matches := [index for index in users if produced[index].text == query]:
            return matches[min(earlier.count(query), len(matches) - 1)] + 1
        if opening is None or opening.role != "user":
            return 0
        return users[min(len(earlier), len(users) - 1)] + 1  # the agent reworded the query

    def _telemetry(self) -> Telemetry:
        seen = [reply.telemetry or Telemetry() for reply in self._replies]
        usage = seen[0].usage
        for turn in seen[1:]:
            usage = usage and turn.usage and usage + turn.usage
        return evolve(seen[0], latency=self._latency, usage=usage)


def _takes_history(agent: Agent) -> bool:
    try:
        signature = inspect.signature(agent, follow_wrapped=False)
        takes_history = "history" in inspect.signature(agent).parameters
        signature.bind("", **{"history": []} if takes_history else {})
    except ValueError:  # a built-in, which has no signature
        return False
    except TypeError as error:
        raise UsageError(f"an agent takes the query, and perhaps history; this one cannot: {error}") from None
    return takes_history


def _to_reply(returned: Any) -> Reply:
    if isinstance(returned, Reply):
        return returned
    if isinstance(returned, str):
        return Reply(returned)
    try:
        item = returned if isinstance(returned, Item) else read_item(returned)
    except InputError:
        if is_transcript(returned):
            raise
        raise UsageError(f"its type is {type(returned).__name__}; return text, messages or a Reply") from None
    return Reply(
        (*item.query_messages, *item.response_messages),
        tools=item.tools,
        context=item.context,
        telemetry=item.telemetry,
        workflow=item.workflow,
        calls_recorded=item.tool_calls is not None,
        error=item.error,
    )


def _joined(workflows: Sequence[Workflow]) -> Workflow | None:
    if not workflows:
        return None
    edges = [workflow.edges for workflow in workflows]
    return Workflow(
        tuple(step for workflow in workflows for step in workflow.steps),
        None if None in edges else tuple(edge for turn in edges for edge in turn or ()),
    )


class TextStream:
    """Chunks of an answer, and when the first of them came."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._chunks: list[str] = []
        self._first_token: float | None = None

    def add(self, chunk: str) -> None:
        if chunk and self._first_token is None:
            self._first_token = time.perf_counter() - self._began
        self._chunks.append(chunk)

    def reply(self) -> Reply:
        return Reply("".join(self._chunks), telemetry=Telemetry(first_token=self._first_token))


def _gather(agent: Callable[..., Iterator[str]], query: str, **history: Any) -> Reply:
    stream = TextStream()
    for chunk in agent(query, **history):
        stream.add(chunk)
    return stream.reply()


async def _gather_async(agent: Callable[..., AsyncIterator[str]], query: str, **history: Any) -> Reply:
    stream = TextStream()
    async for chunk in agent(query, **history):
        stream.add(chunk)
    return stream.reply()

"""One run of one case: the user's turns, the agent's replies, and the item that they make."""

import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any

from attrs import evolve

from evalnest.kernel import CallNotMade, CallTimedOut
from evalnest.model import Case, InputError, Item, Message, Reply, Telemetry, UsageError, Workflow
from evalnest.model.agent import Session, Turn
from evalnest.model.errors import describe
from evalnest.transcripts import is_transcript, read_reply, to_chat

Agent = Callable[..., Any]
"""A function, sync or async, from the query to text, messages or a `Reply`; or a generator of text chunks.

If it has a parameter `history`, that gets the conversation so far as Chat Completions messages.
"""
User = Callable[["Conversation"], Awaitable[str | None]]
"""Gives the next message, or None to end the conversation."""
Environment = Callable[[Case], AbstractAsyncContextManager[object]]
"""What is set up before a conversation, and torn down after it."""

NOT_RUN = "the agent was not run"


class AgentFunction:
    """Any agent as a function of the query. Raises `UsageError` if it cannot be called that way."""

    def __init__(self, agent: Agent, session: Session | None = None) -> None:
        if not callable(agent):
            raise UsageError(f"agent={agent!r} is not callable; give a function or an adapter from providers")
        self._takes_history, self._session = _takes_history(agent), session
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

    def after(self, history: Sequence[Message]) -> Callable[[str], Any]:
        """The function to call for the turn that follows `history`."""
        if self._session is not None:
            return self._session.turn(history)
        return partial(self.function, history=to_chat(history)) if self._takes_history else self.function


async def scripted_user(conversation: "Conversation") -> str | None:
    """Says the case's query, and then its follow-ups."""
    case, turn = conversation.case, conversation.turns
    return case.query if not turn else case.followups[turn - 1] if turn <= len(case.followups) else None


class Conversation:
    """`play` runs it. If that is cut short, `interrupt` closes it, from any thread. `item` is the result."""

    def __init__(
        self, case: Case, repetition: int = 0, name: str | None = None, id: str | None = None
    ) -> None:
        """`name` stands in for a missing id of the case, and `id` is the item's."""
        self.case, self.messages = case, list(case.history or ())
        self._name, self._repetition = case.id or name, repetition
        self.id = id or self._name
        self._start: int | None = None
        self._replies: list[Reply] = []
        self._latency = 0.0
        self._unreadable: str | None = None
        self._asking: tuple[str, Agent | None, float | None] = case.query, None, None

    @property
    def turns(self) -> int:
        return len(self._replies)

    async def play(
        self,
        agent: AgentFunction,
        *,
        wait: Callable[[Awaitable[Any]], Awaitable[Any]],
        now: Callable[[], float],
        in_time: Callable[[], bool],
        user: User = scripted_user,
        environment: Environment = nullcontext,
    ) -> None:
        """Alternate the user and the agent, inside the environment.

        `wait` awaits what the agent returns. `in_time` restarts the timeout, and is False if it has passed.
        """
        async with environment(self.case):
            while (query := await user(self)) is not None:
                call, began = agent.after(self.messages), now()
                self._asking = query, call, began
                try:
                    returned = call(query)
                    if inspect.isawaitable(returned):
                        returned = await wait(returned)
                except Exception as error:
                    returned = _failed(call, error)
                if not in_time():
                    return
                self.add_turn(query, returned, now() - began)
                if self._unreadable is not None or self._replies[-1].error is not None:
                    return

    def interrupt(self, error: BaseException, now: float) -> None:
        """End the turn in progress, because it timed out, could not begin or raised past `play`."""
        query, call, began = self._asking
        if isinstance(error, CallNotMade):
            self.give_up(f"{NOT_RUN}: {error}")
        else:
            self.add_turn(query, _failed(call, error), 0.0 if began is None else now - began)

    def give_up(self, why: str) -> None:
        """End it as unreadable, for a reason that is not the agent's fault."""
        self._unreadable = why
        self.add_turn(self._asking[0], Reply(()), 0.0)

    def add_turn(self, query: str, returned: Any, seconds: float) -> None:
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

    def item(self) -> Item:
        case, replies = self.case, self._replies
        last = replies[-1]
        return Item(
            id=self.id,
            case=self._name,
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
        if not (users := [index for index, message in enumerate(produced) if message.role == "user"]):
            return 0
        opening = next(message for message in produced if message.role != "system")
        earlier = [message.text for message in self.messages if message.role == "user"]
        if matches := [index for index in users if produced[index].text == query]:
            return matches[min(earlier.count(query), len(matches) - 1)] + 1
        if opening.role != "user":
            return 0
        return users[min(len(earlier), len(users) - 1)] + 1  # the agent reworded the query

    def _telemetry(self) -> Telemetry:
        if not any(reply.telemetry for reply in self._replies):
            return Telemetry(latency=self._latency)
        seen = [reply.telemetry or Telemetry() for reply in self._replies]
        usage = seen[0].usage
        for turn in seen[1:]:
            usage = usage and turn.usage and usage + turn.usage
        return evolve(seen[0], latency=self._latency, usage=usage)


def _failed(call: Agent | None, error: BaseException) -> Reply:
    why = f"timeout: {error}" if isinstance(error, CallTimedOut) else describe(error)
    return call.so_far(why) if isinstance(call, Turn) else Reply((), error=why, calls_recorded=False)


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
        return read_reply(returned)
    except InputError:
        if is_transcript(returned):
            raise
        raise UsageError(f"its type is {type(returned).__name__}; return text, messages or a Reply") from None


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

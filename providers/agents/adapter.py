"""What all adapters share: set-up off the loop, one HTTP client for a run, and who is to blame."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, final

import anyio
from attrs import define, field

from evalnest.kernel import run_on_asyncio
from evalnest.llm.prices import cost_of
from evalnest.model import Case, EvalnestError, Message, Outage, Reply, UsageError
from evalnest.model.agent import Dialogue, Session, SessionAgent, Turn
from evalnest.model.context import ConversationContext
from evalnest.model.errors import describe, missing_extra
from evalnest.model.outages import excuse
from evalnest.providers.agents.blame import is_adapters_fault
from evalnest.providers.agents.recording import Recording
from evalnest.providers.http import HTTPClient
from evalnest.transcripts import read_messages, to_chat

Chat = list[dict[str, Any]]
"""Chat Completions messages."""


@define
class Learned:
    """What an adapter finds out as it runs. None of it is compared, so a resume sees the same agent."""

    is_prepared: bool = field(default=False, eq=False)
    prompts: set[int] = field(factory=set, eq=False)
    """The hashes of the agent's own instructions."""
    refused_fields: set[str] = field(factory=set, eq=False)
    """Optional fields of a request that the model's server does not take."""


class Adapter(SessionAgent):
    """An agent for `evaluate`. It can also be awaited directly, on asyncio or trio."""

    needs_asyncio = False
    retries = 0
    """Further tries of a request that the adapter makes through its HTTP client."""

    def __init__(self) -> None:
        self.learned = Learned()

    @final
    async def __call__(self, query: Any, history: Sequence[Any] = ()) -> Reply:
        """Run the agent on `query` in a new conversation, after `history` in any transcript format.

        If the agent fails, the reply holds the error and the transcript so far. What is not the agent's
        fault is raised, such as `Outage` for a model that is down.
        """
        session = self.session() if self.learned.is_prepared else await anyio.to_thread.run_sync(self.session)
        earlier = read_messages(history) if history else ()
        try:
            dialogue = await session.open(ConversationContext(Case(query, history=earlier)))
            async with aclosing(dialogue):
                return await dialogue.turn(earlier)(query)
        finally:
            await session.aclose()

    def session(self) -> Session:
        if not self.learned.is_prepared:
            self.prepare()
            self.learned.is_prepared = True
        return _AdapterSession(self)

    def prepare(self) -> None:
        """Load what would otherwise block the loop during the first call, and count as its latency."""
        cost_of("gpt-4o-mini", 1, 1)

    @abstractmethod
    def open(self, context: ConversationContext, http: HTTPClient) -> "AdapterDialogue":
        """Begin one conversation."""

    def note_prompt(self, prompt: object) -> None:
        """Remember the agent's own instructions, so that they are not sent back to it as history."""
        if isinstance(prompt, str):
            self.learned.prompts.add(hash(prompt))

    def without_own_prompt(self, history: Sequence[Message]) -> list[Message]:
        return [
            said
            for said in history
            if said.role != "system" or (said.text and hash(said.text) not in self.learned.prompts)
        ]


class AdapterDialogue(Dialogue):
    """One conversation. A subclass keeps its framework's thread, session or paused run between turns."""

    def __init__(self, adapter: Adapter, context: ConversationContext) -> None:
        self.adapter, self.context = adapter, context
        self._history: Sequence[Message] = ()

    @property
    def history(self) -> Chat:
        """The conversation before the turn in progress, without the agent's own instructions."""
        return to_chat(self.adapter.without_own_prompt(self._history))

    @abstractmethod
    async def run(self, recording: Recording) -> None:
        """Run the agent on `recording.query`, and fill in the recording as things happen.

        `AgentFailed` and foreign exceptions fail the item, unless they are excused. Any other
        `EvalnestError` makes it inconclusive.
        """

    def turn(self, history: Sequence[Message]) -> Turn:
        self._history = tuple(history)
        return _AdapterTurn(self, self._history)


class _AdapterSession(Session):
    """The conversations of one run, which share an HTTP client."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._http = adapter, HTTPClient(retries=adapter.retries)

    async def open(self, context: ConversationContext) -> Dialogue:
        return self._adapter.open(context, self._http)

    async def aclose(self) -> None:
        await self._http.aclose()


class _AdapterTurn(Turn):
    def __init__(self, dialogue: AdapterDialogue, history: Sequence[Message]) -> None:
        self._dialogue, self._history = dialogue, history
        self._recording: Recording | None = None

    async def __call__(self, query: Any) -> Reply:
        adapter = self._dialogue.adapter
        recording = self._recording = Recording(query, self._dialogue.context)
        run = partial(self._dialogue.run, recording)
        try:
            await (run_on_asyncio(run) if adapter.needs_asyncio else run())
        except Exception as error:
            if not isinstance(error, EvalnestError) and (reason := excuse(error)):
                for step in recording.steps:  # A server's own words may quote the key.
                    step.error = step.error and reason
                raise Outage(reason) from None
            if is_adapters_fault(error):
                raise
            recording.check_tools()
            return self.so_far(describe(error))
        recording.check_tools()
        if not any(said.text == recording.system for said in self._history):
            adapter.note_prompt(recording.system)
        return recording.reply()

    def so_far(self, error: str) -> Reply:
        try:
            if self._recording is not None:
                return self._recording.reply(error)
        except Exception as unreadable:
            error += f"; its transcript cannot be read: {describe(unreadable)}"
        return Reply((), error=error, calls_recorded=False)


def image_urls(message: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The text and the images of a Chat Completions user message. Other media raise `UsageError`."""
    content = message["content"]
    if isinstance(content, str):
        return content, []
    if others := [part["type"] for part in content if part["type"] not in ("text", "image_url")]:
        raise UsageError(f"the history holds a part of type {others[0]!r}, which this adapter cannot pass on")
    text = "".join(part.get("text", "") for part in content)
    return text, [part["image_url"]["url"] for part in content if "image_url" in part]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra("this adapter", extra) from error

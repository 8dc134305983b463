"""What all adapters share: set-up off the loop, clients that last for a run, and failures as replies."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar, final

import anyio

from evalnest.kernel import run_on_asyncio
from evalnest.llm.prices import cost_of
from evalnest.model import Message, Reply, UsageError
from evalnest.model.agent import Session, SessionAgent, Turn
from evalnest.model.errors import describe, missing_extra
from evalnest.providers.agents.failures import WRONG_KEY, key_was_refused
from evalnest.providers.agents.recording import Recording
from evalnest.transcripts import read_messages

Client = TypeVar("Client")
Options = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None
"""Keyword arguments for the framework's own run call, or a function that makes new ones for each call."""


class Adapter(SessionAgent):
    """An agent for `evaluate`. It can also be awaited directly, on asyncio or trio."""

    needs_asyncio = False

    def __init__(self) -> None:
        self._prepared = False
        self._own_prompts: set[int] = set()

    @final
    async def __call__(self, query: str, history: Sequence[Any] = ()) -> Reply:
        """Run the agent on `query`, after `history` in any transcript format.

        If the agent raises, the reply holds the error and the transcript so far.
        """
        session = self.session() if self._prepared else await anyio.to_thread.run_sync(self.session)
        turn = session.turn(read_messages(history) if history else ())
        try:
            return await turn(query)
        finally:
            await session.aclose()

    def session(self) -> "Clients":
        if not self._prepared:
            self.prepare()
            self._prepared = True
        return Clients(self)

    def prepare(self) -> None:
        """Load what would otherwise block the loop during the first call, and count as its latency."""
        cost_of("gpt-4o-mini", 1, 1)

    @abstractmethod
    async def run(self, recording: Recording, history: Sequence[Message], clients: "Clients") -> None:
        """Run the agent on `recording.query`, and fill in the recording as things happen."""

    def note_prompt(self, prompt: object) -> None:
        """The agent's instructions are in its transcript, and so come back in the next turn's history."""
        if isinstance(prompt, str):
            self._own_prompts.add(hash(prompt))

    def without_own_prompt(self, history: Sequence[Message]) -> list[Message]:
        return [
            said
            for said in history
            if said.role != "system" or (said.text and hash(said.text) not in self._own_prompts)
        ]


class Clients(Session):
    """The network clients of one run. Each call in flight has its own, since one big pool is slower."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._idle: list[Any] = []
        self._opened: AsyncExitStack | None = None

    def turn(self, history: Sequence[Message]) -> Turn:
        return _Turn(self._adapter, tuple(history), self)

    @asynccontextmanager
    async def lend(self, new: Callable[[], AbstractAsyncContextManager[Client]]) -> AsyncIterator[Client]:
        self._opened = self._opened or AsyncExitStack()
        client = self._idle.pop() if self._idle else await self._opened.enter_async_context(new())
        try:
            yield client
        finally:
            self._idle.append(client)

    async def aclose(self) -> None:
        if self._opened is not None:
            with anyio.move_on_after(5, shield=True):
                await self._opened.aclose()


class _Turn(Turn):
    def __init__(self, adapter: Adapter, history: Sequence[Message], clients: Clients) -> None:
        self._adapter, self._history, self._clients = adapter, history, clients
        self._recording: Recording | None = None

    async def __call__(self, query: str) -> Reply:
        adapter = self._adapter
        recording = self._recording = Recording(query)
        run = partial(adapter.run, recording, adapter.without_own_prompt(self._history), self._clients)
        try:
            await (run_on_asyncio(run) if adapter.needs_asyncio else run())
            if not any(said.text == recording.system for said in self._history):
                adapter.note_prompt(recording.system)
            return recording.reply()
        except Exception as error:
            if not key_was_refused(error):
                return self.so_far(describe(error))
            for leg in recording.legs:
                leg.error = leg.error and WRONG_KEY
            return self.so_far(WRONG_KEY)

    def so_far(self, error: str) -> Reply:
        try:
            if self._recording is not None:
                return self._recording.reply(error)
        except Exception as unreadable:
            error += f"; its transcript cannot be read: {describe(unreadable)}"
        return Reply((), error=error, calls_recorded=False)


def option_maker(options: Options, *, reserved: Collection[str]) -> Callable[[], dict[str, Any]]:
    """A function that gives one call's options. Raises `UsageError` now if one of them is `reserved`."""

    def make() -> dict[str, Any]:
        made = dict(options() if callable(options) else options or {})
        if taken := [name for name in made if name in reserved]:
            raise UsageError(
                f"options cannot hold {taken[0]!r}: the adapter runs each case in a conversation of its own"
            )
        return made

    make()
    return make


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

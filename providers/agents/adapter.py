"""What all adapters share: set-up off the loop, one HTTP client for a run, and failures as replies."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, final

import anyio

from evalnest.kernel import run_on_asyncio
from evalnest.llm.prices import cost_of
from evalnest.model import Message, Reply, UsageError
from evalnest.model.agent import Session, SessionAgent, Turn
from evalnest.model.errors import describe, missing_extra
from evalnest.model.outages import excuse
from evalnest.providers.agents.recording import Recording
from evalnest.providers.http import HTTPClient
from evalnest.transcripts import read_messages

WRONG_KEY = "HTTP 401: the model's server refused the key"
"""Replaces the server's message. That may quote the key, which only the framework knows."""

RunOptions = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None
"""Keyword arguments for the framework's own run call, or a function that makes new ones for each call."""


class Adapter(SessionAgent):
    """An agent for `evaluate`. It can also be awaited directly, on asyncio or trio."""

    needs_asyncio = False
    retries = 0
    """Further tries of a request that `run` makes through its HTTP client."""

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

    def session(self) -> Session:
        if not self._prepared:
            self.prepare()
            self._prepared = True
        return _AdapterSession(self)

    def prepare(self) -> None:
        """Load what would otherwise block the loop during the first call, and count as its latency."""
        cost_of("gpt-4o-mini", 1, 1)

    @abstractmethod
    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        """Run the agent on `recording.query`, and fill in the recording as things happen."""

    def note_prompt(self, prompt: object) -> None:
        """Remember the agent's own instructions, so that they are not sent back to it as history."""
        if isinstance(prompt, str):
            self._own_prompts.add(hash(prompt))

    def without_own_prompt(self, history: Sequence[Message]) -> list[Message]:
        return [
            said
            for said in history
            if said.role != "system" or (said.text and hash(said.text) not in self._own_prompts)
        ]


class _AdapterSession(Session):
    """The calls of one run, which share an HTTP client."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._http = adapter, HTTPClient(retries=adapter.retries)

    def turn(self, history: Sequence[Message]) -> Turn:
        return _AdapterTurn(self._adapter, tuple(history), self._http)

    async def aclose(self) -> None:
        await self._http.aclose()


class _AdapterTurn(Turn):
    def __init__(self, adapter: Adapter, history: Sequence[Message], http: HTTPClient) -> None:
        self._adapter, self._history, self._http = adapter, history, http
        self._recording: Recording | None = None

    async def __call__(self, query: str) -> Reply:
        adapter = self._adapter
        recording = self._recording = Recording(query)
        run = partial(adapter.run, recording, adapter.without_own_prompt(self._history), self._http)
        try:
            await (run_on_asyncio(run) if adapter.needs_asyncio else run())
            if not any(said.text == recording.system for said in self._history):
                adapter.note_prompt(recording.system)
            return recording.reply()
        except Exception as error:
            if "(HTTP 401)" not in (excuse(error) or ""):
                return self.so_far(describe(error))
            for step in recording.steps:
                step.error = step.error and WRONG_KEY
            return self.so_far(WRONG_KEY)

    def so_far(self, error: str) -> Reply:
        try:
            if self._recording is not None:
                return self._recording.reply(error)
        except Exception as unreadable:
            error += f"; its transcript cannot be read: {describe(unreadable)}"
        return Reply((), error=error, calls_recorded=False)


def option_maker(options: RunOptions, *, reserved: Collection[str]) -> Callable[[], dict[str, Any]]:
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

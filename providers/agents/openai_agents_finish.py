"""Why a Chat Completions reply ended, which the OpenAI Agents SDK drops.

No hook, span or result of the SDK has it, and its models do not expose their client. So the OpenAI library's
`create` is wrapped while a turn runs. The wrapper only reads, and only in a context that is watching.
"""

import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from openai import AsyncStream
from openai.resources.chat import AsyncCompletions

from evalnest.providers.agents.attachments import attached

_reasons: ContextVar[dict[str | None, str]] = ContextVar("finish_reasons")


@contextmanager
def watching_finish_reasons(reasons: dict[str | None, str]) -> Iterator[None]:
    """Fill `reasons`, by the reply's id, for the requests of this task and of those that it starts."""
    token = _reasons.set(reasons)
    try:
        with attached(AsyncCompletions, _wrapping_create):
            yield
    finally:
        _reasons.reset(token)


@contextmanager
def _wrapping_create(completions: Any) -> Iterator[None]:
    original = vars(completions)["create"]

    @functools.wraps(original)
    async def create(self: Any, *args: Any, **kwargs: Any) -> Any:
        reply = await original.__get__(self)(*args, **kwargs)
        if _reasons.get(None) is not None and type(reply) is AsyncStream:
            reply.__class__ = _WatchedStream  # A proxy would not be the stream that other callers expect.
        _note(reply)
        return reply

    completions.create = create
    try:
        yield
    finally:
        if vars(completions)["create"] is create:  # or a tracing library has wrapped it since
            completions.create = original


class _WatchedStream(AsyncStream[Any]):
    async def __aiter__(self) -> AsyncIterator[Any]:
        id, ended = None, False
        async for chunk in super().__aiter__():
            _note(chunk)
            id = chunk.id or id
            ended = ended or chunk.usage or any(choice.finish_reason for choice in chunk.choices or ())
            yield chunk
        if not ended:
            _reasons.get({})[id] = "aborted"


def _note(reply: Any) -> None:
    reasons, choices = _reasons.get(None), getattr(reply, "choices", None)
    if reasons is not None and choices and choices[0].finish_reason:
        reasons[reply.id or None] = choices[0].finish_reason

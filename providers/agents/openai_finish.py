"""Why a Chat Completions reply ended, where a framework does not say.

The OpenAI Agents SDK drops the reason, and Pydantic AI shows no hook how a stream ended. So the OpenAI
library's `create` is wrapped while a turn runs. The wrapper only reads, and only in a watching context.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from openai import AsyncStream
from openai.resources.chat import AsyncCompletions

from evalnest.providers.agents.attachments import attached, wrapping

_reasons: ContextVar[dict[str | None, str]] = ContextVar("finish_reasons")


@contextmanager
def watching_finish_reasons(reasons: dict[str | None, str]) -> Iterator[None]:
    """Fill `reasons`, by the reply's id, for the requests of this task and of those that it starts."""
    token = _reasons.set(reasons)
    try:
        with attached(AsyncCompletions, wrapping("create", _noting_reasons)):
            yield
    finally:
        _reasons.reset(token)


def _noting_reasons(create: Any) -> Any:
    async def watched(*args: Any, **kwargs: Any) -> Any:
        reply = await create(*args, **kwargs)
        if _reasons.get(None) is not None and type(reply) is AsyncStream:
            reply.__class__ = _WatchedStream  # A proxy would not be the stream that other callers expect.
        _note(reply)
        return reply

    return watched


class _WatchedStream(AsyncStream[Any]):
    async def __aiter__(self) -> AsyncIterator[Any]:
        id, ended, is_count = None, False, None
        async for chunk in super().__aiter__():
            _note(chunk)
            id = chunk.id or id
            choices = chunk.choices or ()
            # Some servers count tokens in every chunk, so only a count with no content is a sign of the end.
            is_count = chunk.usage and not any(
                c.delta and (c.delta.content or c.delta.tool_calls) for c in choices
            )
            ended = any(choice.finish_reason for choice in choices) or ended
            yield chunk
        if not ended and not is_count:
            _reasons.get({})[id] = "aborted"


def _note(reply: Any) -> None:
    reasons, choices = _reasons.get(None), getattr(reply, "choices", None)
    if reasons is not None and choices and choices[0].finish_reason:
        reasons[reply.id or None] = choices[0].finish_reason

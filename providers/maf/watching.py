"""Puts the middleware where a run's own options do not reach: on a workflow's agents, and on every client.

A workflow's run takes no middleware, and no event names the agents that a custom executor or a tool runs.
Other calls may share these objects, so context variables tell the middleware whose run it is in.
"""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import agent_framework as maf

from evalnest.providers.agents.attachments import attached, wrapping
from evalnest.providers.agents.recording import Recording
from evalnest.providers.maf.middleware import (
    AgentWatcher,
    ToolMiddleware,
    current_recording,
    current_watcher,
    is_ours,
    middleware,
)
from evalnest.transcripts.coerce import several

_by_executor: ContextVar[dict[int, AgentWatcher | None]] = ContextVar("evalnest_maf_executors")


@contextmanager
def watching_clients(recording: Recording) -> Iterator[None]:
    """See the requests that this task makes through any chat client."""
    token = current_recording.set(recording)
    try:
        with attached(maf.FunctionInvocationLayer, wrapping("get_response", _adding_middleware)):
            yield
    finally:
        current_recording.reset(token)


def _adding_middleware(get_response: Any) -> Any:
    def watched(client: Any, messages: Any, **given: Any) -> Any:
        if (recording := current_recording.get()) is not None:
            _note_denials(recording, messages)
            options = given.get("client_kwargs") or {}
            if not any(map(is_ours, own := several(options.get("middleware")))):
                if isinstance(client, maf.ChatMiddlewareLayer):
                    ours = middleware(functools.partial(_watcher_of, None))
                else:
                    ours = [ToolMiddleware(lambda: None)]
                given["client_kwargs"] = {**options, "middleware": [*own, *ours]}
        return get_response(client, messages, **given)

    return watched


def _note_denials(recording: Recording, messages: Any) -> None:
    """A custom executor may ask for approval in its own way, and pass the answer on to its agent."""
    for message in reversed(several(messages)):
        if getattr(message, "role", None) not in ("user", "tool"):
            break
        for part in message.contents:
            if part.type == "function_approval_response" and not part.approved:
                recording.run(part.function_call.call_id).denied = True


@contextmanager
def watching_executor(executor: maf.Executor, watcher: AgentWatcher | None) -> Iterator[None]:
    """Record what the watcher's agent does for this executor. With no agent, record all its requests."""
    with ExitStack() as stack:
        stack.callback(_by_executor.reset, _by_executor.set({**_by_executor.get({}), id(executor): watcher}))
        stack.enter_context(attached(executor, _announcing_watcher))
        if watcher is not None and isinstance(watcher.agent, maf.AgentMiddlewareLayer):
            stack.enter_context(attached(watcher.agent, _with_middleware))
        yield


@contextmanager
def _announcing_watcher(executor: maf.Executor) -> Iterator[None]:
    execute = executor.execute

    async def execute_watched(*args: Any, **kwargs: Any) -> None:
        # In a workflow that is not ours, a shared executor works for the one that started that workflow.
        token = current_watcher.set(_by_executor.get({}).get(id(executor), current_watcher.get()))
        try:
            await execute(*args, **kwargs)
        finally:
            current_watcher.reset(token)

    vars(executor)["execute"] = execute_watched
    try:
        yield
    finally:
        del vars(executor)["execute"]


@contextmanager
def _with_middleware(agent: Any) -> Iterator[None]:
    agent.middleware = [*several(agent.middleware), *middleware(functools.partial(_watcher_of, agent))]
    try:
        yield
    finally:
        agent.middleware = [each for each in agent.middleware if not is_ours(each)] or None


def _watcher_of(agent: Any) -> AgentWatcher | None:
    watcher = current_watcher.get()
    return watcher if watcher is not None and (watcher.agent is None or watcher.agent is agent) else None

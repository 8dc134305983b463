"""Middleware that records a MAF agent's model requests and tool runs."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import agent_framework as maf
from agent_framework.exceptions import UserInputRequiredException

from evalnest.model import EvalnestError, ToolDefinition
from evalnest.providers.agents.attachments import attached
from evalnest.providers.agents.blame import check_finish, check_stream_end
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import StepRecorder
from evalnest.transcripts import read_tools
from evalnest.transcripts.coerce import as_text, several

Next = Callable[[], Awaitable[None]]


class AgentWatcher:
    """Records one agent's model requests for one call."""

    def __init__(self, recording: Recording, step: Callable[[], StepRecorder], agent: Any) -> None:
        self.recording, self.step, self.agent = recording, step, agent
        self.saw_requests = False
        self._offered: list[Any] | None = None
        if "tools" in (defaults := default_options(agent)):
            self._add_tools(defaults["tools"])

    def on_request(self, context: maf.ChatContext) -> None:
        self.saw_requests = True
        options = context.options or {}
        self._add_tools(options.get("tools"))
        self.recording.system = self.recording.system or options.get("instructions")
        for message in reversed(context.messages):
            if message.role != "tool":
                break
            for content in message.contents:
                result = {"role": "tool", "contents": [content]}
                self.step_of(content.call_id).add_result(content.call_id, result)

    def step_of(self, call_id: str | None) -> StepRecorder:
        """A call that waited for the user belongs to an earlier step than its result."""
        return step if call_id in (step := self.step()).runs else self.recording.step_of(call_id)

    def on_response(self, response: Any) -> Any:
        contents = (content for message in response.messages for content in message.contents)
        self.step().add(response.messages, [c.call_id for c in contents if c.type == "function_call"])
        count_usage(self.recording, response.model, response)
        check_finish(response.finish_reason)
        return response

    def on_update(self, update: Any) -> Any:
        if self.recording.first_token is None:
            self.recording.note_token(update.text)
        return update

    def _add_tools(self, tools: Any) -> None:
        if (tools := list(several(tools))) != self._offered:
            self._offered = tools
            self.recording.add_tools(definition for tool in tools for definition in _definitions(tool))


FindWatcher = Callable[[], AgentWatcher | None]


def middleware(find_watcher: FindWatcher) -> list[Any]:
    """Middleware that reports to the current watcher, and does nothing where there is none."""
    return [_RequestMiddleware(find_watcher), _ToolMiddleware(find_watcher)]


class _RequestMiddleware(maf.ChatMiddleware):
    def __init__(self, find_watcher: FindWatcher) -> None:
        self._find_watcher = find_watcher

    async def process(self, context: maf.ChatContext, call_next: Next) -> None:
        if (watcher := self._find_watcher()) is None:
            return await call_next()
        watcher.on_request(context)
        if context.stream:
            context.stream_result_transforms.append(watcher.on_response)
            # Other clients may give no sign even of a whole reply.
            if any(
                kind.__module__.startswith("agent_framework_openai") for kind in type(context.client).mro()
            ):
                context.stream_result_transforms.append(_whole)
            if watcher.recording.first_token is None:
                context.stream_update_transforms.append(watcher.on_update)
        await call_next()
        if not context.stream:
            watcher.on_response(context.result)


def _whole(response: Any) -> Any:
    check_stream_end(response.finish_reason, response.usage_details)
    return response


class _ToolMiddleware(maf.FunctionMiddleware):
    def __init__(self, find_watcher: FindWatcher) -> None:
        self._find_watcher = find_watcher

    async def process(self, context: maf.FunctionInvocationContext, call_next: Next) -> None:
        if (watcher := self._find_watcher()) is None:
            if (outer := _delegating.get()) is not None:
                outer.hidden_calls = True
            return await call_next()
        id = context.metadata.get("call_id")
        run = watcher.recording.start_tool(context.function.name, watcher.step_of(id).run(id))

        async def text_of_tool() -> str:
            await call_next()
            return "\n".join(getattr(part, "text", None) or as_text(part) for part in several(context.result))

        try:
            with _noting_hidden_calls(context.function, watcher):
                if run.fault is not None and run.fault.alters:
                    context.result = await run.under_fault(text_of_tool)
                else:
                    await run.under_fault(call_next)
        except UserInputRequiredException:  # An agent that is used as a tool has paused.
            raise
        except maf.MiddlewareTermination:
            run.stop(context.result)
            raise
        except Exception as error:
            run.fail(error)
            raise
        run.stop(context.result)


_by_executor: ContextVar[dict[int, Sequence[AgentWatcher]]] = ContextVar("evalnest_maf_executors")
_current: ContextVar[Sequence[AgentWatcher]] = ContextVar("evalnest_maf_watchers", default=())
"""Those of the executor that is running."""
_delegating: ContextVar[Recording | None] = ContextVar("evalnest_maf_delegating", default=None)
"""The recording of the agent whose tool is running."""


@contextmanager
def _noting_hidden_calls(tool: maf.FunctionTool, watcher: AgentWatcher) -> Iterator[None]:
    """Watch the agents that a tool's function closes over, as that of `as_tool` does."""
    with ExitStack() as stack:
        stack.callback(_delegating.reset, _delegating.set(watcher.recording))
        for cell in getattr(tool.func, "__closure__", None) or ():
            with suppress(ValueError):  # a variable with no value yet
                held = cell.cell_contents
                if isinstance(held, maf.AgentMiddlewareLayer) and held is not watcher.agent:
                    stack.enter_context(attached(held, _with_middleware))
        yield


@contextmanager
def watching(executor: maf.Executor, watchers: Sequence[AgentWatcher]) -> Iterator[None]:
    """Record what the watchers' agents do for this executor.

    A workflow's run takes no middleware, so it goes on each agent until the last watch ends. Other calls may
    share an agent or an executor, so context variables tell the middleware which watcher is theirs.
    """
    with ExitStack() as stack:
        stack.callback(_by_executor.reset, _by_executor.set({**_by_executor.get({}), id(executor): watchers}))
        stack.enter_context(attached(executor, _announcing_watchers))
        for watcher in watchers:
            if isinstance(watcher.agent, maf.AgentMiddlewareLayer):
                stack.enter_context(attached(watcher.agent, _with_middleware))
        yield


@contextmanager
def _announcing_watchers(executor: maf.Executor) -> Iterator[None]:
    execute = executor.execute

    async def execute_watched(*args: Any, **kwargs: Any) -> None:
        token = _current.set(_by_executor.get({}).get(id(executor), ()))
        try:
            await execute(*args, **kwargs)
        finally:
            _current.reset(token)

    vars(executor)["execute"] = execute_watched
    try:
        yield
    finally:
        del vars(executor)["execute"]


@contextmanager
def _with_middleware(agent: Any) -> Iterator[None]:
    agent.middleware = [*several(agent.middleware), *middleware(partial(_watcher_of, agent))]
    try:
        yield
    finally:
        ours = _RequestMiddleware | _ToolMiddleware
        agent.middleware = [each for each in agent.middleware if not isinstance(each, ours)] or None


def _watcher_of(agent: Any) -> AgentWatcher | None:
    """An agent that another agent calls as a tool runs in that one's context, and is not recorded."""
    return next((watcher for watcher in _current.get() if watcher.agent is agent), None)


def default_options(agent: Any) -> dict[str, Any]:
    return getattr(agent, "default_options", None) or {}


def _definitions(tool: Any) -> tuple[ToolDefinition, ...]:
    """A provider's own kind of tool may have no name. It is then named by the calls made to it."""
    try:
        return read_tools([tool])
    except EvalnestError:
        return ()


def count_usage(recording: Recording, model: str | None, response: Any) -> None:
    usage = response.usage_details or {}
    counts = map(usage.get, ("input_token_count", "output_token_count", "cache_read_input_token_count"))
    recording.add_usage(model, *counts)

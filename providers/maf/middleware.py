"""Middleware that records a MAF agent's model requests and tool runs."""

import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import agent_framework as maf
from agent_framework.exceptions import UserInputRequiredException

from evalnest.model import EvalnestError, ToolDefinition
from evalnest.providers.agents.blame import check_finish, check_stream_end
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import StepRecorder
from evalnest.transcripts import read_tools
from evalnest.transcripts.coerce import as_text, several

Next = Callable[[], Awaitable[None]]


class AgentWatcher:
    """Records one agent's model requests for one call. With no agent, those of a whole executor."""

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

current_recording: ContextVar[Recording | None] = ContextVar("evalnest_maf_recording", default=None)
current_watcher: ContextVar[AgentWatcher | None] = ContextVar("evalnest_maf_watcher", default=None)
"""That of the executor that is running. None inside a tool, whose own agents are not in the transcript."""


def middleware(find_watcher: FindWatcher) -> list[Any]:
    """Middleware that reports to the current watcher, and does nothing where there is none."""
    return [_RequestMiddleware(find_watcher), ToolMiddleware(find_watcher)]


def is_ours(middleware: object) -> bool:
    return isinstance(middleware, _RequestMiddleware | ToolMiddleware)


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
                context.stream_update_transforms.append((end := _StreamEnd()).on_update)
                context.stream_result_transforms.append(end.check)
            if watcher.recording.first_token is None:
                context.stream_update_transforms.append(watcher.on_update)
        await call_next()
        if not context.stream:
            watcher.on_response(context.result)


class _StreamEnd:
    ends_with_count = False

    def on_update(self, update: Any) -> Any:
        if update.contents:
            self.ends_with_count = all(part.type == "usage" for part in update.contents)
        return update

    def check(self, response: Any) -> Any:
        if not isinstance(sys.exception(), GeneratorExit):  # MAF also ends a stream that its reader has left.
            check_stream_end(response.finish_reason, self.ends_with_count)
        return response


class ToolMiddleware(maf.FunctionMiddleware):
    def __init__(self, find_watcher: FindWatcher) -> None:
        self._find_watcher = find_watcher

    async def process(self, context: maf.FunctionInvocationContext, call_next: Next) -> None:
        id = context.metadata.get("call_id")
        if (watcher := self._find_watcher()) is None:
            if (recording := current_recording.get()) is not None:
                recording.unplaced_calls.add((id, context.function.name))
            return await call_next()
        run = watcher.recording.start_tool(context.function.name, watcher.step_of(id).run(id))

        async def text_of_tool() -> str:
            await call_next()
            return "\n".join(getattr(part, "text", None) or as_text(part) for part in several(context.result))

        outside = current_watcher.set(None)
        try:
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
        finally:
            current_watcher.reset(outside)
        run.stop(context.result)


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

"""Agents and workflows of Microsoft Agent Framework."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from evalnest.model import EvalnestError, Message, ToolDefinition, UsageError
from evalnest.model.errors import describe
from evalnest.providers.agents.adapter import Adapter, Options, image_urls, needs_extra, option_maker
from evalnest.providers.agents.maf_events import EventReader, quick_to_read, read_workflow
from evalnest.providers.agents.recording import NEEDS_INPUT, Leg, Recording
from evalnest.providers.http import HTTPClient
from evalnest.transcripts import read_tools, to_chat
from evalnest.transcripts.plain import several

with needs_extra("maf"):
    import agent_framework as maf

__all__ = ["MAFAgent", "MAFWorkflow", "read_workflow"]

Next = Callable[[], Awaitable[None]]


class MAFAgent(Adapter):
    """An `Agent`, or anything else with its `run` method. With `stream`, the first token is timed."""

    needs_asyncio = True

    def __init__(self, agent: Any, *, stream: bool = False, options: Options = None) -> None:
        super().__init__()
        if isinstance(agent, maf.Workflow | maf.WorkflowAgent):
            raise UsageError("a workflow remembers its runs; give MAFWorkflow a function that builds it")
        if not isinstance(agent, maf.SupportsAgentRun):
            raise UsageError(f"MAFAgent needs an agent of agent_framework, not {agent!r:.60}")
        self._agent: Any = agent
        self._stream = stream
        self._options = option_maker(options, reserved=("session", "stream"))
        self.note_prompt(_defaults(agent).get("instructions"))

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        leg, options = recording.begin(), self._options()
        watcher = _Watcher(recording, lambda: leg, self._agent)
        if isinstance(self._agent, maf.AgentMiddlewareLayer):
            options["middleware"] = [*several(options.get("middleware")), *watcher.middleware()]
        running = self._agent.run(_conversation(recording.query, history), stream=self._stream, **options)
        if self._stream:
            async for update in running:
                watcher.streamed(update)
            running = running.get_final_response()
        response = await running
        leg.final = quick_to_read(response.messages)
        if not watcher.saw_requests:
            _count(recording, None, response)
        if response.user_input_requests:
            raise EvalnestError(NEEDS_INPUT)


class MAFWorkflow(Adapter):
    """A workflow, which always streams: a failed run gives its events in no other way.

    A `Workflow` remembers its runs and takes one at a time, so `build` must make a new one for each call.
    `make_input(query, history)` gives the start executor's message, if that is neither text nor messages.
    """

    needs_asyncio = True

    def __init__(
        self,
        build: Callable[[], maf.Workflow],
        *,
        make_input: Callable[[str, list[dict[str, Any]]], Any] | None = None,
        options: Options = None,
    ) -> None:
        super().__init__()
        self._build, self._make_input = build, make_input
        self._options = option_maker(options, reserved=("stream", "checkpoint_id", "responses"))
        if not callable(build) or not isinstance(one := build(), maf.Workflow):
            raise UsageError("MAFWorkflow needs a function that builds a new Workflow each time it is called")
        other = build()
        if one is other or _stateful(one) & _stateful(other):
            raise UsageError(
                "the workflows that `build` returns share an executor, so one case would see another's "
                "conversation; create the WorkflowBuilder and its executors inside the function"
            )

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        workflow = self._build()
        recording.is_workflow = True
        events = EventReader(recording, workflow, live=True)
        watchers = []
        for name, top in workflow.executors.items():
            for executor in _executors([top]):
                if isinstance(executor, maf.AgentExecutor):
                    watcher = _Watcher(recording, partial(events.leg, name), executor.agent)
                    watchers.append((name, watcher))
                    _attach(watcher, executor)
        try:
            message = self._input(workflow, recording.query, history)
            async for event in workflow.run(message, stream=True, **self._options()):
                events.read(event)
                if recording.first_token is None and isinstance(event.data, maf.AgentResponseUpdate):
                    recording.streamed(event.data.text)
        finally:
            watched = {name for name, watcher in watchers if watcher.saw_requests}
            for leg, response in events.responses:
                if leg.executor not in watched:
                    _count(recording, None, response)
            # With no agent in sight, any calls were made inside custom executors.
            recording.calls_recorded = bool(watched or events.responses)
        recording.answer = events.answer()

    def _input(self, workflow: maf.Workflow, query: str, history: Sequence[Message]) -> Any:
        if self._make_input is not None:
            return self._make_input(query, to_chat(history))
        takes_text = str in workflow.input_types
        return query if takes_text and not history else _conversation(query, history)


class _Watcher:
    """Sees one agent's model requests and tool runs, through middleware."""

    def __init__(self, recording: Recording, leg: Callable[[], Leg], agent: Any) -> None:
        self.recording, self.leg = recording, leg
        self.saw_requests = False
        self._offered: list[Any] | None = None
        if "tools" in (defaults := _defaults(agent)):
            self._offer(defaults["tools"])

    def middleware(self) -> list[Any]:
        return [_Requests(self), _Tools(self)]

    def asked(self, context: maf.ChatContext) -> None:
        self.saw_requests = True
        options, leg = context.options or {}, self.leg()
        self._offer(options.get("tools"))
        self.recording.system = self.recording.system or options.get("instructions")
        for message in reversed(context.messages):
            if message.role != "tool":
                break
            for content in message.contents:
                leg.show(content.call_id, {"role": "tool", "contents": [content]})

    def answered(self, response: Any) -> Any:
        contents = (content for message in response.messages for content in message.contents)
        self.leg().add(response.messages, [c.call_id for c in contents if c.type == "function_call"])
        _count(self.recording, response.model, response)
        return response

    def streamed(self, update: Any) -> Any:
        if self.recording.first_token is None:
            self.recording.streamed(update.text)
        return update

    def _offer(self, tools: Any) -> None:
        if (tools := list(several(tools))) != self._offered:
            self._offered = tools
            self.recording.offer(definition for tool in tools for definition in _definitions(tool))


class _Requests(maf.ChatMiddleware):
    def __init__(self, watcher: _Watcher) -> None:
        self._watcher = watcher

    async def process(self, context: maf.ChatContext, call_next: Next) -> None:
        self._watcher.asked(context)
        if context.stream:
            context.stream_result_transforms.append(self._watcher.answered)
            if self._watcher.recording.first_token is None:
                context.stream_update_transforms.append(self._watcher.streamed)
        await call_next()
        if not context.stream:
            self._watcher.answered(context.result)


class _Tools(maf.FunctionMiddleware):
    def __init__(self, watcher: _Watcher) -> None:
        self._watcher = watcher

    async def process(self, context: maf.FunctionInvocationContext, call_next: Next) -> None:
        run = self._watcher.leg().run(context.metadata.get("call_id"))
        run.start()
        try:
            await call_next()
        except maf.MiddlewareTermination:
            run.stop(context.result)
            raise
        except Exception as error:
            run.stop(describe(error), failed=True)
            raise
        run.stop(context.result)


def _attach(watcher: _Watcher, executor: maf.AgentExecutor) -> None:
    """Give the executor a watched copy of its agent, which other calls may share.

    A workflow's run takes no middleware, and `client_kwargs` would be dropped for an agent that has its own.
    """
    if isinstance(executor.agent, maf.AgentMiddlewareLayer):
        watched: Any = copy.copy(executor.agent)
        watched.middleware = [*several(getattr(watched, "middleware", None)), *watcher.middleware()]
        executor._agent = watched


def _executors(executors: Iterable[maf.Executor]) -> Iterator[maf.Executor]:
    """These executors, and those of the workflows nested in them."""
    for executor in executors:
        yield executor
        holder = executor.agent if isinstance(executor, maf.AgentExecutor) else executor
        if isinstance(holder, maf.WorkflowExecutor | maf.WorkflowAgent):
            yield from _executors(holder.workflow.executors.values())


def _stateful(workflow: maf.Workflow) -> set[int]:
    everyone = _executors(workflow.executors.values())
    return {id(executor) for executor in everyone if not isinstance(executor, maf.FunctionExecutor)}


def _defaults(agent: Any) -> dict[str, Any]:
    return getattr(agent, "default_options", None) or {}


def _definitions(tool: Any) -> tuple[ToolDefinition, ...]:
    """A provider's own kind of tool may have no name. It is then named by the calls made to it."""
    try:
        return read_tools([tool])
    except EvalnestError:
        return ()


def _count(recording: Recording, model: str | None, response: Any) -> None:
    usage = response.usage_details or {}
    counts = map(usage.get, ("input_token_count", "output_token_count", "cache_read_input_token_count"))
    recording.spent(model, *counts)


def _conversation(query: str, history: Sequence[Message]) -> list[maf.Message]:
    return [*map(to_maf_message, to_chat(history)), maf.Message("user", [query])]


def to_maf_message(said: dict[str, Any]) -> maf.Message:
    if said["role"] == "tool":
        result = maf.Content.from_function_result(said["tool_call_id"], result=said["content"])
        return maf.Message("tool", [result])
    text, images = image_urls(said) if said["content"] else ("", [])
    calls = [
        maf.Content.from_function_call(call["id"], **call["function"]) for call in said.get("tool_calls", ())
    ]
    pictures = [maf.Content.from_uri(url, media_type="image/*") for url in images]
    return maf.Message(said["role"], [*([text] if text or not calls else []), *pictures, *calls])

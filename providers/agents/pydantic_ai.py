"""Agents of Pydantic AI."""

from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from evalnest.model import ToolDefinition, UsageError
from evalnest.model.context import ConversationContext
from evalnest.providers.agents.adapter import Adapter, AdapterDialogue, image_urls, needs_extra
from evalnest.providers.agents.blame import check_finish, check_stream_end
from evalnest.providers.agents.options import OptionMaker, RunOptions
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import StepRecorder
from evalnest.providers.http import HTTPClient

with needs_extra("pydantic-ai"):
    import pydantic_ai as ai
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability

_RESERVED = ("message_history", "conversation", "conversation_id", "usage", "deferred_tool_results")


class PydanticAIAgent(Adapter):
    """A `pydantic_ai.Agent`. `options` go to its `run`. With `stream`, the first token is timed."""

    needs_asyncio = True

    def __init__(
        self, agent: AbstractAgent[Any, Any], *, stream: bool = False, options: RunOptions = None
    ) -> None:
        super().__init__()
        if not isinstance(agent, AbstractAgent):
            raise UsageError(f"PydanticAIAgent needs a pydantic_ai.Agent, not {agent!r:.60}")
        self.agent, self.stream = agent, stream
        self.options = OptionMaker(options, reserved=_RESERVED)

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        return _PydanticDialogue(self, context)


class _PydanticDialogue(AdapterDialogue):
    def __init__(self, adapter: PydanticAIAgent, context: ConversationContext) -> None:
        super().__init__(adapter, context)
        context.tools_may_ask = True
        self._agent, self._options = adapter.agent, adapter.options(context)
        self._watcher = _StreamWatcher if adapter.stream else _RunWatcher
        self._messages: list[ai.ModelMessage] | None = None
        self._paused: ai.DeferredToolRequests | None = None
        self._held: list[StepRecorder] = []

    async def run(self, recording: Recording) -> None:
        resumes, self._paused = self._paused, None
        recording.steps += self._held if resumes else ()
        watcher = self._watcher(recording)
        if self._messages is None:
            self._messages = await self._opening(recording.query, watcher)
        options = {**self._options, "capabilities": [*(self._options.get("capabilities") or ()), watcher]}
        produced: list[ai.ModelMessage] = []
        pending, total = resumes, ai.RunUsage()
        while True:
            with watcher.watching():
                result = await self._agent.run(
                    None if pending else recording.query,
                    message_history=self._messages,
                    deferred_tool_results=self._answers(pending, recording) if pending else None,
                    infer_name=False,
                    **options,
                )
            self._messages = result.all_messages()
            total += result.usage
            recording.add_unseen_usage(total.input_tokens, total.output_tokens)
            recording.hidden_calls = total.tool_calls > watcher.calls_ended
            produced += result.new_messages()
            watcher.add_results(result.new_messages())
            if not isinstance(result.output, ai.DeferredToolRequests):
                break
            if (pending := result.output).calls:  # The app runs these, so only the user can answer them.
                self._paused = pending
                self._held = recording.wait_for(call.args_as_dict() for call in pending.calls)
                return
        if not resumes:  # The agent's own hooks may have changed a response after it was logged.
            watcher.step.final = list(map(watcher.transcribed, produced[1:]))  # The first holds the query.
        recording.set_result(result.output)

    async def _opening(self, query: str, watcher: "_RunWatcher") -> list[ai.ModelMessage]:
        if not (history := self.history):
            return []
        # Given a history, the agent leaves out its own system prompt.
        own = await self._agent.system_prompt_parts(
            deps=self._options.get("deps"), model=self._options.get("model"), prompt=query
        )
        watcher.prompts = [part.content for part in own]
        return [*([ai.ModelRequest(own)] if own else []), *_messages(history)]

    def _answers(self, pending: ai.DeferredToolRequests, recording: Recording) -> ai.DeferredToolResults:
        approvals = {call.tool_call_id: self.context.approve(call.tool_name) for call in pending.approvals}
        for id, approved in approvals.items():
            recording.run(id).denied = not approved
        calls = {call.tool_call_id: recording.input for call in pending.calls}
        return pending.build_results(approvals=approvals, calls=calls)


class _RunWatcher(AbstractCapability[Any]):
    def __init__(self, recording: Recording) -> None:
        self.recording, self.step = recording, recording.begin()
        self.prompts: list[str] = []
        self.calls_ended = 0
        self._output_tools: set[str] = set()

    def watching(self) -> AbstractContextManager[None]:
        return nullcontext()

    def transcribed(self, said: Any) -> dict[str, Any]:
        """A message without its calls to output tools. Those carry the answer, and are no tool calls."""
        parts = [part for part in said.parts if getattr(part, "tool_name", None) not in self._output_tools]
        return {"kind": said.kind, "parts": [vars(part) for part in parts if not _is_output_retry(part)]}

    def add_results(self, messages: Sequence[Any]) -> None:
        for part in (part for said in messages if said.kind == "request" for part in said.parts):
            id = getattr(part, "tool_call_id", None)
            self.recording.step_of(id).add_result(id, {"kind": "request", "parts": [part]})

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        parameters = request_context.model_request_parameters
        offered = parameters.function_tools
        self._output_tools.update(tool.name for tool in parameters.output_tools)
        self.recording.add_tools(
            ToolDefinition(tool.name, tool.description or "", tool.parameters_json_schema) for tool in offered
        )
        request = request_context.messages[-1]
        if not self.step.log:
            prompts = [part.content for part in request.parts if part.part_kind == "system-prompt"]
            self.recording.system = "\n\n".join(filter(None, [*self.prompts, *prompts, request.instructions]))
        self.add_results([request])
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        calls = [call for call in response.tool_calls if call.tool_name not in self._output_tools]
        self.step.add([self.transcribed(response)], [call.tool_call_id for call in calls])
        usage = response.usage
        self.recording.add_usage(
            response.model_name, usage.input_tokens, usage.output_tokens, usage.cache_read_tokens
        )
        check_finish(response.finish_reason or _stated_finish(response))
        return response

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        run = self.recording.start_tool(call.tool_name, self.recording.run(call.tool_call_id))

        async def execute() -> Any:
            result = await handler(args)
            is_wrapped = run.fault and run.fault.alters and isinstance(result, ai.ToolReturn)
            return result.return_value if is_wrapped else result

        try:
            result = await run.under_fault(execute)
        except (ai.ApprovalRequired, ai.CallDeferred):
            raise
        except Exception as error:
            run.fail(error)
            raise
        run.stop(result)
        self.calls_ended += 1
        return result


class _StreamWatcher(_RunWatcher):
    """Having a hook on the event stream is what makes the agent stream."""

    def watching(self) -> AbstractContextManager[None]:
        self._finish_reasons: dict[str | None, str] = {}
        if not find_spec("openai"):
            return nullcontext()
        from evalnest.providers.agents.openai_finish import watching_finish_reasons

        return watching_finish_reasons(self._finish_reasons)

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        await super().after_model_request(ctx, request_context=request_context, response=response)
        if response.provider_url:  # A model in this process has no server that could break off.
            check_stream_end(_stated_finish(response), response.usage.output_tokens)
            check_finish(self._finish_reasons.get(response.provider_response_id))
        return response

    async def wrap_run_event_stream(self, ctx: Any, *, stream: AsyncIterable[Any]) -> AsyncIterable[Any]:
        async for event in stream:
            if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
                self.recording.note_token(event.part.content)
            elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
                self.recording.note_token(event.delta.content_delta)
            yield event


def _stated_finish(response: Any) -> object:
    """The server's own word. `finish_reason` drops an unknown one, and fills in a missing one."""
    return (response.provider_details or {}).get("finish_reason")


def _is_output_retry(part: Any) -> bool:
    """The framework asks for a valid output in the user's name, and the user said no such thing."""
    return bool(part.part_kind == "retry-prompt" and part.tool_name is None)


def _messages(history: Iterable[dict[str, Any]]) -> Iterator[ai.ModelMessage]:
    names: dict[str, str] = {}
    for said in history:
        content = said["content"]
        if said["role"] == "assistant":
            calls = [
                ai.ToolCallPart(call["function"]["name"], call["function"]["arguments"], call["id"])
                for call in said.get("tool_calls", ())
            ]
            names |= {call.tool_call_id: call.tool_name for call in calls}
            yield ai.ModelResponse([*([ai.TextPart(content)] if content else []), *calls])
        elif said["role"] == "tool":
            id = said["tool_call_id"]
            yield ai.ModelRequest([ai.ToolReturnPart(names[id], content, id)])
        elif said["role"] == "system":
            yield ai.ModelRequest([ai.SystemPromptPart(content)])
        else:
            text, images = image_urls(said)
            pictures = [
                ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url)
                for url in images
            ]
            yield ai.ModelRequest([ai.UserPromptPart([text, *pictures] if pictures else text)])

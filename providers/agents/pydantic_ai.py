"""Agents of Pydantic AI."""

from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from typing import Any

from evalnest.model import EvalnestError, Message, ToolDefinition, UsageError
from evalnest.model.errors import describe
from evalnest.providers.agents.adapter import Adapter, RunOptions, image_urls, needs_extra, option_maker
from evalnest.providers.agents.recording import NEEDS_INPUT, Recording
from evalnest.providers.http import HTTPClient
from evalnest.transcripts import to_chat

with needs_extra("pydantic-ai"):
    import pydantic_ai as ai
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability

_RESERVED = ("message_history", "conversation", "conversation_id", "usage")


class PydanticAIAgent(Adapter):
    """A `pydantic_ai.Agent`. `options` go to its `run`. With `stream`, the first token is timed."""

    needs_asyncio = True

    def __init__(
        self, agent: AbstractAgent[Any, Any], *, stream: bool = False, options: RunOptions = None
    ) -> None:
        super().__init__()
        if not isinstance(agent, AbstractAgent):
            raise UsageError(f"PydanticAIAgent needs a pydantic_ai.Agent, not {agent!r:.60}")
        self._agent, self._watcher = agent, _StreamWatcher if stream else _RunWatcher
        self._options = option_maker(options, reserved=_RESERVED)

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        options, watcher = self._options(), self._watcher(recording)
        options["capabilities"] = [*(options.get("capabilities") or ()), watcher]
        if history:
            # Given a history, the agent leaves out its own system prompt.
            own = await self._agent.system_prompt_parts(
                deps=options.get("deps"), model=options.get("model"), prompt=recording.query
            )
            opening = [ai.ModelRequest(own)] if own else []
            options["message_history"] = [*opening, *_messages(to_chat(history))]
            watcher.prompts = [part.content for part in own]
        result = await self._agent.run(recording.query, infer_name=False, **options)
        watcher.step.final = [
            {"kind": said.kind, "parts": list(map(vars, said.parts))}
            for said in result.new_messages()[1:]  # The first holds the query.
        ]
        if isinstance(result.output, ai.DeferredToolRequests):
            raise EvalnestError(NEEDS_INPUT)
        if isinstance(result.output, str):
            recording.answer = result.output


class _RunWatcher(AbstractCapability[Any]):
    def __init__(self, recording: Recording) -> None:
        self.recording, self.step = recording, recording.begin()
        self.prompts: list[str] = []

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        offered = request_context.model_request_parameters.function_tools
        self.recording.add_tools(
            ToolDefinition(tool.name, tool.description or "", tool.parameters_json_schema) for tool in offered
        )
        request = request_context.messages[-1]
        if not self.step.log:
            prompts = [part.content for part in request.parts if part.part_kind == "system-prompt"]
            self.recording.system = "\n\n".join(filter(None, [*self.prompts, *prompts, request.instructions]))
        for part in request.parts:
            self.step.add_result(getattr(part, "tool_call_id", None), {"kind": "request", "parts": [part]})
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        self.step.add([response], [call.tool_call_id for call in response.tool_calls])
        usage = response.usage
        self.recording.add_usage(
            response.model_name, usage.input_tokens, usage.output_tokens, usage.cache_read_tokens
        )
        return response

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        run = self.step.run(call.tool_call_id)
        run.start()
        try:
            result = await handler(args)
        except (ai.ApprovalRequired, ai.CallDeferred):
            raise
        except Exception as error:
            run.stop(describe(error), failed=True)
            raise
        run.stop(result)
        return result


class _StreamWatcher(_RunWatcher):
    """Having this hook is what makes the agent stream."""

    async def wrap_run_event_stream(self, ctx: Any, *, stream: AsyncIterable[Any]) -> AsyncIterable[Any]:
        async for event in stream:
            if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
                self.recording.note_token(event.part.content)
            elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
                self.recording.note_token(event.delta.content_delta)
            yield event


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

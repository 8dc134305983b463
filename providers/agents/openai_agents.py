"""Agents of the OpenAI Agents SDK. Handoffs make a workflow."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evalnest.model import EvalnestError, Message, ToolDefinition, UsageError
from evalnest.model.errors import describe
from evalnest.providers.agents.adapter import Adapter, RunOptions, image_urls, needs_extra, option_maker
from evalnest.providers.agents.recording import NEEDS_INPUT, Recording, StepRecorder
from evalnest.providers.http import HTTPClient
from evalnest.transcripts import to_chat
from evalnest.transcripts.coerce import as_text

with needs_extra("openai-agents"):
    import agents
    from agents.models import get_default_model

_RESERVED = ("hooks", "session", "conversation_id", "previous_response_id")


class OpenAIAgentsAgent(Adapter):
    """An `agents.Agent`. `options` go to `Runner.run`. With `stream`, the first token is timed."""

    needs_asyncio = True

    def __init__(self, agent: agents.Agent[Any], *, stream: bool = False, options: RunOptions = None) -> None:
        super().__init__()
        if not isinstance(agent, agents.Agent):
            raise UsageError(f"OpenAIAgentsAgent needs an agents.Agent, not {agent!r:.60}")
        self._agent, self._stream = agent, stream
        self._options = option_maker(options, reserved=_RESERVED)
        self.note_prompt(agent.instructions)

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        recording.is_workflow = bool(self._agent.handoffs)
        options = self._options()
        config = options.get("run_config")
        hooks = _Hooks(
            recording, config.get("model") if isinstance(config, dict) else config and config.model
        )
        items: list[Any] = [*_items(to_chat(history)), {"role": "user", "content": recording.query}]
        result: agents.RunResult | agents.RunResultStreaming
        try:
            if self._stream:
                result = agents.Runner.run_streamed(self._agent, items, hooks=hooks, **options)
                async for event in result.stream_events():
                    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                        recording.note_token(event.data.delta)
            else:
                result = await agents.Runner.run(self._agent, items, hooks=hooks, **options)
        except Exception as error:
            if details := getattr(error, "run_data", None):
                hooks.add_results(item.raw_item for item in details.new_items)
            hooks.fail(describe(error))
            raise
        hooks.add_results(item.raw_item for item in result.new_items)
        if result.interruptions:
            hooks.fail(NEEDS_INPUT)
            raise EvalnestError(NEEDS_INPUT)
        hooks.step.finish()
        # Structured output is in the last message already, unless a tool's result ended the run.
        output = result.final_output
        if isinstance(output, str) or (
            result.new_items and result.new_items[-1].type != "message_output_item"
        ):
            recording.answer = None if output is None else as_text(output)


class _Hooks(agents.RunHooks[Any]):
    """Logs each response as it comes: a handoff's filter can take items out of the run's result."""

    def __init__(self, recording: Recording, model: Any) -> None:
        self._recording, self._model = recording, model
        self.step = StepRecorder()
        self._handoffs: dict[str, str] = {}
        """The agent that each handoff tool leads to."""
        self._calls: list[Any] = []

    async def on_agent_start(self, context: Any, agent: agents.Agent[Any]) -> None:
        self.step = self._recording.begin(agent.name)
        tools = [*(await agent.get_mcp_tools(context) if agent.mcp_servers else ()), *agent.tools]
        self._recording.add_tools(
            ToolDefinition(
                tool.name, getattr(tool, "description", ""), getattr(tool, "params_json_schema", None)
            )
            for tool in tools
            if getattr(tool, "is_enabled", True)
        )
        handoffs = [to if isinstance(to, agents.Handoff) else agents.handoff(to) for to in agent.handoffs]
        self._handoffs = {to.tool_name: to.agent_name for to in handoffs}
        self._recording.add_tools(
            ToolDefinition(to.tool_name, to.tool_description, to.input_json_schema or None)
            for to in handoffs
            if to.is_enabled
        )

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: str | None, input_items: Any
    ) -> None:
        self._recording.system = self._recording.system or system_prompt
        self.add_results(input_items[-len(self._calls) :] if self._calls else ())

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        output = [item if isinstance(item, dict) else vars(item) for item in response.output]
        self._calls = [item for item in output if item.get("call_id")]
        self.step.add(output, [call["call_id"] for call in self._calls])
        model, usage = self._model or agent.model or get_default_model(), response.usage
        name = model if isinstance(model, str) else getattr(model, "model", None)
        cached = usage.input_tokens_details.cached_tokens
        self._recording.add_usage(name, usage.input_tokens, usage.output_tokens, cached)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        self.step.run(getattr(context, "tool_call_id", None)).start()

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        self.step.run(getattr(context, "tool_call_id", None)).stop(result)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        for call in self._calls:
            if self._handoffs.get(call.get("name")) == to_agent.name:
                self.step.run(call["call_id"]).stop({"assistant": to_agent.name})
                break
        self.step.finish()
        self._recording.add_edge(from_agent.name, to_agent.name)

    def add_results(self, items: Iterable[Any]) -> None:
        for item in items:
            if isinstance(item, dict) and str(item.get("type")).endswith("_output"):
                self._recording.step_of(item.get("call_id")).add_result(item.get("call_id"), item)

    def fail(self, why: str) -> None:
        # No hook tells of a tool that raised. If just one was running, it is the one.
        running = [run for run in self.step.runs.values() if run.began and run.duration is None]
        if len(running) == 1 and running[0].result_message is None:
            running[0].stop(why, failed=True)
        self.step.finish(why)


def _items(history: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Chat Completions messages as Responses items."""
    for said in history:
        if said["role"] == "tool":
            yield {"type": "function_call_output", "call_id": said["tool_call_id"], "output": said["content"]}
        elif isinstance(said["content"], list):
            text, images = image_urls(said)
            pictures = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
            yield {"role": said["role"], "content": [{"type": "input_text", "text": text}, *pictures]}
        elif said["content"]:  # A message of reasoning alone is empty, which some servers refuse.
            yield {"role": said["role"], "content": said["content"]}
        for call in said.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}

"""Agents of the OpenAI Agents SDK. Handoffs make a workflow."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from evalnest.model import ToolDefinition, UsageError
from evalnest.model.context import ConversationContext
from evalnest.model.errors import describe
from evalnest.providers.agents.adapter import Adapter, AdapterDialogue, image_urls, needs_extra
from evalnest.providers.agents.attachments import attached
from evalnest.providers.agents.blame import check_finish
from evalnest.providers.agents.options import OptionMaker, RunOptions
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import StepRecorder
from evalnest.providers.http import HTTPClient

with needs_extra("openai-agents"):
    import agents
    from agents.models import get_default_model

    from evalnest.providers.agents.openai_agents_tools import FAILED, FaultyAgents, flagging_errors, is_agent
    from evalnest.providers.agents.openai_finish import watching_finish_reasons

_RESERVED = ("hooks", "session", "conversation_id", "previous_response_id")


class OpenAIAgentsAgent(Adapter):
    """An `agents.Agent`. `options` go to `Runner.run`. With `stream`, the first token is timed.

    The SDK's tracing is off, since it uploads conversations to OpenAI. To turn it on, give the option
    `run_config` as a dict with `"tracing_disabled": False`.
    """

    needs_asyncio = True

    def __init__(self, agent: agents.Agent[Any], *, stream: bool = False, options: RunOptions = None) -> None:
        super().__init__()
        if not isinstance(agent, agents.Agent):
            raise UsageError(f"OpenAIAgentsAgent needs an agents.Agent, not {agent!r:.60}")
        self.agent, self.stream = agent, stream
        self.options = OptionMaker(options, reserved=_RESERVED)
        self.note_prompt(agent.instructions)

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        return _AgentsDialogue(self, context)


class _AgentsDialogue(AdapterDialogue):
    def __init__(self, adapter: OpenAIAgentsAgent, context: ConversationContext) -> None:
        super().__init__(adapter, context)
        self._options, self._stream = adapter.options(context), adapter.stream
        self._is_workflow = bool(adapter.agent.handoffs)
        self._faulty, case = FaultyAgents(), context.case
        self._agent = self._faulty.copy(adapter.agent) if case.faults or case.injection else adapter.agent
        """The agent that spoke last, since a handoff holds."""
        self._items: list[Any] | None = None

    async def run(self, recording: Recording) -> None:
        recording.is_workflow, self._faulty.recording = self._is_workflow, recording
        with ExitStack() as attachments:
            hooks = _Hooks(recording, _run_config(self._options.get("run_config")), attachments)
            await self._until_answered(hooks, {**self._options, "run_config": hooks.config}, recording)

    async def _until_answered(self, hooks: "_Hooks", options: dict[str, Any], recording: Recording) -> None:
        earlier = _items(self.history) if self._items is None else self._items
        given = [*earlier, {"role": "user", "content": recording.query}]
        result = await self._run(given, options, hooks, recording)
        while result.interruptions:
            state = result.to_state()
            for asked in result.interruptions:
                approved = self.context.approve(asked.name or "")
                recording.run(asked.call_id).denied = not approved
                (state.approve if approved else state.reject)(asked)
            options.pop("context", None)  # The state holds it, along with the answers.
            result = await self._run(state, options, hooks, recording)
        hooks.step.finish()
        total = result.context_wrapper.usage
        recording.add_unseen_usage(total.input_tokens, total.output_tokens)
        recording.hidden_calls = total.requests > hooks.requests
        self._agent, self._items = result.last_agent, result.to_input_list(mode="normalized")
        recording.set_result(result.final_output)

    async def _run(
        self, given: Any, options: dict[str, Any], hooks: "_Hooks", recording: Recording
    ) -> agents.RunResult | agents.RunResultStreaming:
        result: agents.RunResult | agents.RunResultStreaming
        try:
            if self._stream:
                result = agents.Runner.run_streamed(self._agent, given, hooks=hooks, **options)
                async for event in result.stream_events():
                    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                        recording.note_token(event.data.delta)
            else:
                result = await agents.Runner.run(self._agent, given, hooks=hooks, **options)
        except Exception as error:
            if details := getattr(error, "run_data", None):
                hooks.add_results(item.raw_item for item in details.new_items)
            hooks.fail(describe(error))
            raise
        hooks.add_results(item.raw_item for item in result.new_items)
        return result


class _Hooks(agents.RunHooks[Any]):
    """Logs each response as it comes: a handoff's filter can take items out of the run's result."""

    def __init__(self, recording: Recording, config: agents.RunConfig, attachments: ExitStack) -> None:
        self._recording, self._attachments, formatter = recording, attachments, config.tool_error_formatter

        def flag(failure: Any) -> Any:
            run = self.step.run(failure.call_id)
            if error := getattr(failure, "error", None):
                run.fail(error)
            run.failed |= formatter is not None
            return formatter and formatter(failure)

        self.config = replace(config, tool_error_formatter=flag)
        self.step = StepRecorder()
        self._handoffs: dict[str, str] = {}
        """The agent that each handoff tool leads to."""
        self._calls: list[Any] = []
        self.requests = 0
        """Model requests that hide no call: those seen, and the first of each agent that is a tool."""
        self._finish_reasons: dict[str | None, str] = {}
        attachments.enter_context(watching_finish_reasons(self._finish_reasons))

    async def on_agent_start(self, context: Any, agent: agents.Agent[Any]) -> None:
        if self.step.executor != agent.name or self.step.finished:  # It also starts again after a pause.
            self.step = self._recording.begin(agent.name)

    async def _note_tools(self, context: Any, agent: agents.Agent[Any]) -> None:
        tools = await agent.get_all_tools(context)
        for tool in tools:
            if isinstance(tool, agents.FunctionTool):
                self._attachments.enter_context(attached(tool, flagging_errors))
        self._recording.add_tools(
            ToolDefinition(
                tool.name, getattr(tool, "description", ""), getattr(tool, "params_json_schema", None)
            )
            for tool in tools
        )
        handoffs = [to if isinstance(to, agents.Handoff) else agents.handoff(to) for to in agent.handoffs]
        self._handoffs = {to.tool_name: to.agent_name for to in handoffs}
        for to in handoffs:
            enabled = to.is_enabled(context, agent) if callable(to.is_enabled) else to.is_enabled
            if await enabled if inspect.isawaitable(enabled) else enabled:
                offered = ToolDefinition(to.tool_name, to.tool_description, to.input_json_schema or None)
                self._recording.add_tools([offered])

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: str | None, input_items: Any
    ) -> None:
        self._recording.system = self._recording.system or system_prompt
        self.add_results(input_items[-len(self._calls) :] if self._calls else ())
        await self._note_tools(context, agent)  # `is_enabled` may change from one request to the next.

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        output = [item if isinstance(item, dict) else vars(item) for item in response.output]
        self._calls = [item for item in output if item.get("call_id")]
        self.step.add(output, [call["call_id"] for call in self._calls])
        model, usage = self.config.model or agent.model or get_default_model(), response.usage
        name = model if isinstance(model, str) else getattr(model, "model", None)
        cached = usage.input_tokens_details.cached_tokens
        self.requests += max(usage.requests, 1)
        self._recording.add_usage(name, usage.input_tokens, usage.output_tokens, cached)
        # By its id, since a guardrail or a tool may have asked a model meanwhile.
        ids = [(getattr(item, "provider_data", None) or {}).get("response_id") for item in response.output]
        reason = self._finish_reasons.pop(next(filter(None, ids), None), None)
        if not response.output and self._finish_reasons:  # An empty reply has no id. It is the latest.
            reason = reason or self._finish_reasons.popitem()[1]
        # With a model that does not use the OpenAI library, only the count shows that the limit was met.
        limit = agent.model_settings.resolve(self.config.model_settings).max_tokens
        check_finish(reason or ("length" if limit and usage.output_tokens >= limit else None))

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        self.requests += is_agent(tool)
        self._recording.start_tool(tool.name, self.step.run(getattr(context, "tool_call_id", None)))

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        run = self.step.run(getattr(context, "tool_call_id", None))
        if error := getattr(context, FAILED, None):
            run.fail(error, result)
        else:
            run.stop(result)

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


def _run_config(given: agents.RunConfig | dict[str, Any] | None) -> agents.RunConfig:
    """Only a dict can turn tracing on: a `RunConfig` does not tell a choice from its default, which is on."""
    if isinstance(given, agents.RunConfig):
        return replace(given, tracing_disabled=True)
    settings: dict[str, Any] = {"tracing_disabled": True, **(given or {})}
    return agents.RunConfig(**settings)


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

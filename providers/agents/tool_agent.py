"""A small tool-calling agent for any Chat Completions server."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import anyio
import pydantic
from attrs import evolve

from evalnest.model import EvalnestError, UsageError
from evalnest.model.context import ConversationContext
from evalnest.model.errors import describe
from evalnest.model.frozen import thaw
from evalnest.providers.agents.adapter import Adapter, AdapterDialogue, Chat
from evalnest.providers.agents.blame import AgentFailed
from evalnest.providers.agents.completion import CompletionBuilder, model_error
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.sse import read_events
from evalnest.providers.agents.steps import DENIED, ToolRun
from evalnest.providers.agents.tools import Tool, by_name
from evalnest.providers.endpoint import MAX_REPLY, openai_endpoint
from evalnest.providers.http import HTTPClient, certificates, read_body
from evalnest.transcripts import tools_to_chat
from evalnest.transcripts.builder import read_arguments


class ToolAgent(Adapter):
    """Asks `model`, runs the tools that it calls side by side, and repeats until it answers.

    It has `tools` and the environment's. A tool that `needs_approval` names runs only if the case approves.
    `base_url` defaults to OPENAI_BASE_URL. OPENAI_API_KEY goes only there or to OpenAI; any other server
    takes its own `api_key`.
    `max_steps` bounds the model requests of one call. `extra_body` adds fields, such as `temperature`.
    """

    def __init__(
        self,
        model: str,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        instructions: str | None = None,
        needs_approval: Collection[str] = (),
        base_url: str | None = None,
        api_key: str | None = None,
        stream: bool = True,
        max_steps: int = 10,
        retries: int = 2,
        extra_body: Mapping[str, Any] | None = None,
        max_reply: int = MAX_REPLY,
    ) -> None:
        super().__init__()
        if max_steps < 1 or retries < 0:
            raise UsageError("max_steps must be at least 1, and retries at least 0")
        self.tools = by_name(map(Tool, tools))
        self.needs_approval = {needs_approval} if isinstance(needs_approval, str) else set(needs_approval)
        self.endpoint = evolve(openai_endpoint(base_url, api_key), max_reply=max_reply)
        self.instructions, self.max_steps, self.retries = instructions, max_steps, retries
        self.request: dict[str, Any] = {"model": model}
        if stream:
            self.request |= {"stream": True, "stream_options": {"include_usage": True}}
        self.request |= extra_body or {}
        self.note_prompt(instructions)

    def prepare(self) -> None:
        super().prepare()
        certificates()

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        return _ToolLoop(self, context, http)


class _ToolLoop(AdapterDialogue):
    def __init__(self, agent: ToolAgent, context: ConversationContext, http: HTTPClient) -> None:
        super().__init__(agent, context)
        self._agent, self._http = agent, http
        self._tools = by_name([*agent.tools.values(), *map(Tool, context.tools)])
        if unknown := agent.needs_approval - self._tools.keys():
            raise UsageError(f"needs_approval names {min(unknown)!r}, and the tools are {list(self._tools)}")
        self._definitions = [tool.definition for tool in self._tools.values()]
        self._offered = {"tools": tools_to_chat(self._definitions)} if self._tools else {}
        self._messages: Chat = []
        """As the server wrote them, since some need their reasoning back in every later request."""

    async def run(self, recording: Recording) -> None:
        agent, step = self._agent, recording.begin()
        recording.system = agent.instructions
        recording.add_tools(self._definitions)
        if not self._messages:
            system = [{"role": "system", "content": agent.instructions}] if agent.instructions else []
            self._messages = [*system, *self.history]
        self._messages.append({"role": "user", "content": recording.query})
        for _ in range(agent.max_steps):
            completion = CompletionBuilder(recording, agent.request["model"], agent.endpoint)
            try:
                await self._ask(completion)
            finally:
                message = completion.message()
                calls = message.get("tool_calls", [])
                if completion.finish_reason or calls or message["content"]:
                    step.add([completion.transcribed(message)], [call["id"] for call in calls])
            completion.conclude()
            self._messages.append(message)
            if not calls:
                return
            runs = [step.run(call["id"]) for call in calls]
            for call, run in zip(calls, runs, strict=True):
                name = call["function"]["name"]
                run.denied = name in agent.needs_approval and not self.context.approve(name)
            async with anyio.create_task_group() as group:
                for call, run in zip(calls, runs, strict=True):
                    group.start_soon(self._run_tool, recording, call["function"], run)
            self._messages += [run.message() for run in runs]
        raise AgentFailed(f"no answer after {agent.max_steps} model requests (max_steps)")

    async def _ask(self, completion: CompletionBuilder) -> None:
        endpoint, refused = self._agent.endpoint, self._agent.learned.refused_fields
        request = {name: value for name, value in self._agent.request.items() if name not in refused}
        body = {**self._offered, **request, "messages": self._messages}
        async with self._http.stream(endpoint, "/chat/completions", body) as response:
            streamed = response.headers.get("content-type", "").startswith("text/event-stream")
            if not (streamed and response.is_success):
                content = await read_body(response, endpoint.max_reply)
                if (
                    response.status_code in (400, 422)
                    and "stream_options" in body
                    and b"stream_options" in content
                ):
                    refused.add("stream_options")  # Mistral refuses it, and always counts.
                    return await self._ask(completion)
                try:
                    reply = endpoint.decode(response.status_code, content)
                except EvalnestError as error:
                    raise model_error(response.status_code, str(error)) from None
                completion.take(reply)
            elif await read_events(response, endpoint.max_reply, completion.take):
                said = completion.message()
                if said["content"] or "tool_calls" in said:  # `[DONE]` alone is no reply.
                    completion.finish_reason = completion.finish_reason or "stop"

    async def _run_tool(self, recording: Recording, call: Mapping[str, str], run: ToolRun) -> None:
        """Any error becomes the tool's result, so that the model can try again."""
        tool, arguments = self._tools.get(call["name"]), read_arguments(call["arguments"])
        if run.denied:
            run.stop(DENIED)
        elif tool is None:
            run.stop(f"Error: there is no tool named {call['name']!r}", failed=True)
        elif not isinstance(arguments, dict):
            run.stop("Error: the arguments are not a JSON object", failed=True)
        else:
            recording.start_tool(call["name"], run)
            try:
                run.stop(await run.under_fault(partial(tool, thaw(arguments))))
            except pydantic.ValidationError as error:
                faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
                run.stop(f"Error: {'; '.join(faults)}", failed=True)
            except Exception as error:
                run.fail(error, f"Error: {describe(error)}")

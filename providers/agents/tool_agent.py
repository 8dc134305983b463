"""A small tool-calling agent for any Chat Completions server."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import anyio
import pydantic
from attrs import evolve

from evalnest.model import EvalnestError, Message, UsageError
from evalnest.model.errors import describe
from evalnest.providers.agents.adapter import Adapter
from evalnest.providers.agents.completion import CompletionBuilder
from evalnest.providers.agents.recording import Recording, ToolRun
from evalnest.providers.agents.sse import read_events
from evalnest.providers.agents.tools import Tool
from evalnest.providers.endpoint import MAX_REPLY, openai_endpoint
from evalnest.providers.http import HTTPClient, certificates, read_body
from evalnest.transcripts import to_chat, tools_to_chat
from evalnest.transcripts.builder import read_arguments


class ToolAgent(Adapter):
    """Asks `model`, runs the tools that it calls side by side, and repeats until it answers.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. Only OpenAI itself needs a key.
    `max_steps` bounds the model requests of one call. `extra_body` adds fields, such as `temperature`.
    """

    def __init__(
        self,
        model: str,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        instructions: str | None = None,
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
        self._tools: dict[str, Tool] = {}
        for tool in map(Tool, tools):
            if self._tools.setdefault(tool.definition.name, tool) is not tool:
                raise UsageError(f"two tools are named {tool.definition.name}; rename one")
        self._definitions = [tool.definition for tool in self._tools.values()]
        self._endpoint = evolve(openai_endpoint(base_url, api_key), max_reply=max_reply)
        self._instructions, self._max_steps, self.retries = instructions, max_steps, retries
        self._request: dict[str, Any] = {"model": model}
        if self._tools:
            self._request["tools"] = tools_to_chat(self._definitions)
        if stream:
            self._request |= {"stream": True, "stream_options": {"include_usage": True}}
        self._request |= extra_body or {}
        self.note_prompt(instructions)

    def prepare(self) -> None:
        super().prepare()
        certificates()

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        recording.system = self._instructions
        recording.add_tools(self._definitions)
        step = recording.begin()
        system = [{"role": "system", "content": self._instructions}] if self._instructions else []
        messages = [*system, *to_chat(history), {"role": "user", "content": recording.query}]
        for _ in range(self._max_steps):
            completion = CompletionBuilder(recording, self._request["model"], self._endpoint)
            try:
                await self._ask(messages, completion, http)
            finally:
                message = completion.message()
                calls = message.get("tool_calls", [])
                if completion.finish_reason or calls or message["content"]:
                    step.add([message], [call["id"] for call in calls])
            completion.conclude()
            if not calls:
                return
            runs = [step.run(call["id"]) for call in calls]
            async with anyio.create_task_group() as group:
                for call, run in zip(calls, runs, strict=True):
                    group.start_soon(self._run_tool, call["function"], run)
            messages += [message, *(run.message() for run in runs)]
        raise EvalnestError(f"no answer after {self._max_steps} model requests (max_steps)")

    async def _ask(
        self, messages: list[dict[str, Any]], completion: CompletionBuilder, http: HTTPClient
    ) -> None:
        endpoint, body = self._endpoint, {**self._request, "messages": messages}
        async with http.stream(endpoint, "/chat/completions", body) as response:
            streamed = response.headers.get("content-type", "").startswith("text/event-stream")
            if not (streamed and response.is_success):
                content = await read_body(response, endpoint.max_reply)
                completion.take(endpoint.decode(response.status_code, content))
            elif await read_events(response, endpoint.max_reply, completion.take):
                completion.finish_reason = completion.finish_reason or "stop"

    async def _run_tool(self, call: Mapping[str, str], run: ToolRun) -> None:
        """Any error becomes the tool's result, so that the model can try again."""
        tool, arguments = self._tools.get(call["name"]), read_arguments(call["arguments"])
        if tool is None:
            run.stop(f"Error: there is no tool named {call['name']!r}", failed=True)
        elif not isinstance(arguments, dict):
            run.stop("Error: the arguments are not a JSON object", failed=True)
        else:
            run.start()
            try:
                run.stop(await tool(arguments))
            except pydantic.ValidationError as error:
                faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
                run.stop(f"Error: {'; '.join(faults)}", failed=True)
            except Exception as error:
                run.stop(f"Error: {describe(error)}", failed=True)

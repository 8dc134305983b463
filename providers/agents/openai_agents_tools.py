"""What the hooks of the OpenAI Agents SDK cannot do: apply a case's faults, and see a handled tool error."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

import agents
from agents.tool import (
    get_function_tool_origin,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)

from evalnest.providers.agents.recording import Recording

FAILED = "evalnest_failed"
"""On the context of a call, the error that the model was told of in words."""


def is_agent(tool: agents.Tool) -> bool:
    origin = get_function_tool_origin(tool) if isinstance(tool, agents.FunctionTool) else None
    return origin is not None and origin.type == "agent_as_tool"


@contextmanager
def flagging_errors(tool: agents.FunctionTool) -> Iterator[None]:
    """The run's `tool_error_formatter` is not told of an error that the tool words itself."""
    explain = resolve_function_tool_failure_error_function(tool)
    if explain is None or explain is agents.default_tool_error_function:
        yield
        return

    def flag(context: Any, error: Exception) -> Any:
        setattr(context, FAILED, error)
        return explain(context, error)

    set_function_tool_failure_error_function(tool, flag)
    try:
        yield
    finally:
        set_function_tool_failure_error_function(tool, explain)


class FaultyAgents:
    """Copies for one conversation. Their tools run under the faults that `recording` finds for each call."""

    recording: Recording

    def __init__(self) -> None:
        self._copies: dict[int, tuple[agents.Agent[Any], agents.Agent[Any]]] = {}
        """By the id of the original, which is kept so that the id stays its own."""

    def copy(self, agent: agents.Agent[Any]) -> agents.Agent[Any]:
        if id(agent) not in self._copies:
            twin = agent.clone(tools=list(map(self._tool, agent.tools)))
            self._copies[id(agent)] = agent, twin  # Before its handoffs, which may lead back to it.
            twin.handoffs = list(map(self._handoff, agent.handoffs))

            async def get_mcp_tools(context: Any) -> list[Any]:
                return list(map(self._tool, await agent.get_mcp_tools(context)))

            vars(twin)["get_mcp_tools"] = get_mcp_tools
        return self._copies[id(agent)][1]

    def _handoff(self, to: Any) -> Any:
        if not isinstance(to, agents.Handoff):
            return self.copy(to)

        async def hand_over(context: Any, arguments: str) -> Any:
            return self.copy(await to.on_invoke_handoff(context, arguments))

        twin = copy(to)
        twin.on_invoke_handoff = hand_over
        return twin

    def _tool(self, tool: Any) -> Any:
        if not isinstance(tool, agents.FunctionTool):
            return tool

        async def invoke(context: Any, arguments: str) -> Any:
            run = self.recording.run(context.tool_call_id)
            return await run.under_fault(partial(original, context, arguments))

        twin = copy(tool)
        original, twin.on_invoke_tool = twin.on_invoke_tool, invoke
        return twin

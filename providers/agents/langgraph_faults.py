"""A case's faults in LangGraph. Callbacks only watch, so the graph's tools are wrapped while it runs."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import anyio
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import BaseModel

from evalnest.model import ToolFault
from evalnest.model.faults import InjectedError
from evalnest.providers.agents.attachments import attached
from evalnest.providers.agents.langgraph_watcher import GraphWatcher


class _FaultyTurn(NamedTuple):
    watcher: GraphWatcher
    ended: threading.Event


_current: ContextVar[_FaultyTurn] = ContextVar("evalnest_graph_turn")


@contextmanager
def injecting_faults(tools: list[BaseTool], watcher: GraphWatcher) -> Iterator[None]:
    """Other conversations share the tools, so a context variable says whose faults apply to a call."""
    with ExitStack() as stack:
        for tool in tools:
            stack.enter_context(attached(tool, _wrapped))
        turn = _FaultyTurn(watcher, threading.Event())
        stack.callback(turn.ended.set)
        stack.callback(_current.reset, _current.set(turn))
        yield


def tools_of(graph: Pregel[Any, Any, Any, Any]) -> list[BaseTool]:
    """The tools of every `ToolNode`, and those that a hand-written node could name."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    found: dict[int, BaseTool] = {}
    for node in (node for each in graphs for node in getattr(each, "nodes", {}).values()):
        for value in (node.bound, *_in_scope(node.bound)):
            value = value.tools_by_name if isinstance(value, ToolNode) else value
            members = list(value.values()) if type(value) is dict else value
            for member in members if type(members) in (list, tuple) else [members]:
                if isinstance(member, BaseTool):
                    found[id(member)] = member
    return list(found.values())


def _in_scope(node: Runnable[Any, Any]) -> Iterator[Any]:
    function = getattr(node, "func", None) or getattr(node, "afunc", None)
    if inspect.isfunction(function):
        yield from list(function.__globals__.values())
        yield from inspect.getclosurevars(function).nonlocals.values()
    else:  # a method, or an object that is called
        yield from getattr(getattr(function, "__self__", function), "__dict__", {}).values()


@contextmanager
def _wrapped(tool: BaseTool) -> Iterator[None]:
    run, arun = tool.run, tool.arun

    def run_with_fault(given: Any, *args: Any, **call: Any) -> Any:
        if (fault := _fault(tool, given, call)) is None:
            return run(given, *args, **call)
        # This is a thread of asyncio's default executor, which Python waits for when it exits.
        if fault.delay and _current.get().ended.wait(fault.delay):
            raise ToolException("the turn ended before the tool's delay did")
        if fault.runs_tool:
            return _with_text(fault, run(given, *args, **call))
        return _stand_in(tool, fault).run(given, *args, **call)

    async def arun_with_fault(given: Any, *args: Any, **call: Any) -> Any:
        if (fault := _fault(tool, given, call)) is None:
            return await arun(given, *args, **call)
        await anyio.sleep(fault.delay or 0)
        if fault.runs_tool:
            return _with_text(fault, await arun(given, *args, **call))
        return await _stand_in(tool, fault).arun(given, *args, **call)

    vars(tool).update(run=run_with_fault, arun=arun_with_fault)
    try:
        yield
    finally:
        del vars(tool)["run"], vars(tool)["arun"]


def _fault(tool: BaseTool, given: Any, call: dict[str, Any]) -> ToolFault | None:
    """The fault for this call. It is also added to `call`, whose other keywords reach the callbacks."""
    if (turn := _current.get(None)) is None:
        return None
    watcher = turn.watcher
    run = watcher.recording.run(call.get("tool_call_id") or watcher.unstarted_id(tool.name, given))
    call["evalnest_fault"] = fault = watcher.recording.start_tool(tool.name, run).fault
    return fault


def _stand_in(tool: BaseTool, fault: ToolFault) -> BaseTool:
    def answer(*_: Any, **__: Any) -> Any:
        try:
            return fault.outcome()
        except InjectedError as error:
            raise ToolException(f"Error: {error}") from None

    return StructuredTool(name=tool.name, func=answer, args_schema=_AnyArguments, handle_tool_error=True)


def _with_text(fault: ToolFault, returned: Any) -> Any:
    if isinstance(returned, ToolMessage):
        return returned.model_copy(update={"content": fault.outcome(returned.content)})
    return returned if isinstance(returned, Command) else fault.outcome(returned)


class _AnyArguments(BaseModel):
    pass

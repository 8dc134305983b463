"""Compiled graphs of LangGraph. Their nodes make a workflow."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalnest.model import EvalnestError, Message, UsageError
from evalnest.model.errors import describe
from evalnest.providers.agents.adapter import Adapter, RunOptions, needs_extra, option_maker
from evalnest.providers.agents.langgraph_edges import EdgeTracer
from evalnest.providers.agents.recording import NEEDS_INPUT, Recording
from evalnest.providers.http import HTTPClient
from evalnest.transcripts import to_chat
from evalnest.transcripts.coerce import as_text, fields_of

with needs_extra("langgraph"):
    from langchain_core.messages import AIMessage
    from langchain_core.runnables.config import merge_configs
    from langgraph.graph.state import CompiledStateGraph

    from evalnest.providers.agents.langgraph_watcher import GraphWatcher, messages_in

_RESERVED = ("stream_mode", "subgraphs", "version")


class LangGraphAgent(Adapter):
    """A compiled `StateGraph`. `options` go to its `astream`. With `stream`, the first token is timed.

    The conversation goes in the state's `messages`, and the answer is its last AI message. For any other
    state, `make_input(query, history)` gives the input and `output` names the key that holds the answer.
    """

    needs_asyncio = True

    def __init__(
        self,
        graph: CompiledStateGraph[Any, Any, Any, Any],
        *,
        stream: bool = False,
        make_input: Callable[[str, list[dict[str, Any]]], Any] | None = None,
        output: str | None = None,
        options: RunOptions = None,
    ) -> None:
        super().__init__()
        if not isinstance(graph, CompiledStateGraph):
            raise UsageError(f"LangGraphAgent needs what StateGraph.compile() returns, not {graph!r:.60}")
        keys = list(graph.builder.channels)
        if "messages" not in keys and (make_input is None or output is None):
            raise UsageError(f"the graph's state has no `messages`, only {keys}; give make_input and output")
        if output is not None and output not in keys:
            raise UsageError(f"output={output!r} is not a key of the graph's state, which has {keys}")
        self._graph, self._make_input, self._output = graph, make_input or _conversation, output
        self._modes: list[Any] = ["tasks", "values"]
        if stream:  # Asking for these is what makes the graph's models stream.
            self._modes.append("messages")
        if options or graph.checkpointer or graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            self._modes.append("updates")  # A breakpoint between nodes shows only in these.
        self._options = option_maker(options, reserved=_RESERVED)
        if graph.checkpointer and "thread_id" in (self._options().get("config") or {}).get(
            "configurable", ()
        ):
            raise UsageError("options cannot hold a thread_id: each call gets a thread of its own")

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        recording.is_workflow = True
        watcher, edges, options = GraphWatcher(recording), EdgeTracer(self._graph.builder), self._options()
        ours: Any = {"callbacks": [watcher]}
        if self._graph.checkpointer:
            ours["configurable"] = {"thread_id": str(uuid.uuid4())}
        config = merge_configs(options.pop("config"), ours) if "config" in options else ours
        given = self._make_input(recording.query, to_chat(history))
        state: Mapping[str, Any] = {}
        paused = False
        events: Any = self._graph.astream(given, config, stream_mode=self._modes, **options)
        try:
            async for mode, event in events:
                if mode == "values":
                    state = fields_of(event)
                    watcher.note_existing(state.get("messages"))
                elif mode == "updates":
                    paused = paused or "__interrupt__" in event
                elif mode == "tasks":
                    _read_task(event, watcher, edges)
        except Exception as error:
            running = [step for step in recording.steps if step.duration is None]
            if len(running) == 1:
                running[0].finish(describe(error))
            raise
        if paused or any(step.error == NEEDS_INPUT for step in recording.steps):
            raise EvalnestError(NEEDS_INPUT)
        # The graph ran to its end, even if a node failed and was handled, or was cached and reported no end.
        for step in recording.steps:
            if not step.finished:
                step.finished, recording.edges = True, None
        recording.answer = self._answer(state)

    def _answer(self, state: Mapping[str, Any]) -> str | None:
        if self._output is not None:
            answer = state.get(self._output)
            if answer is None:
                raise EvalnestError(f"the graph ended with nothing in {self._output!r}")
            return answer.text if isinstance(answer, AIMessage) else as_text(answer)
        for said in reversed(messages_in(state.get("messages"))):
            if said.type == "human":
                break
            if isinstance(said, AIMessage) and said.text:
                return said.text
        return None


def _read_task(task: Mapping[str, Any], watcher: GraphWatcher, edges: EdgeTracer) -> None:
    node = task["name"]
    step = watcher.step(task["id"], node)
    if "result" not in task:
        sources = edges.started(node)
        for source in sources or ():
            watcher.recording.add_edge(source, node)
        if sources is None:
            watcher.recording.edges = None
    elif task["error"] is not None:
        error = task["error"]
        step.finish(describe(error) if isinstance(error, BaseException) else str(error))
    else:
        watcher.note_written(step, task["result"].get("messages"))
        step.finish(NEEDS_INPUT if task["interrupts"] else None)
        edges.ended(node)


def _conversation(query: str, history: list[dict[str, Any]]) -> dict[str, Any]:
    return {"messages": messages_in([*history, {"role": "user", "content": query}])}

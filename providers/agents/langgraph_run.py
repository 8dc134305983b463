"""The stream of one turn of a graph, as steps and edges."""

from collections.abc import Mapping
from typing import Any

from langgraph.graph.state import CompiledStateGraph

from evalnest.model.errors import describe
from evalnest.providers.agents.langgraph_edges import EdgeTracer
from evalnest.providers.agents.langgraph_watcher import GraphWatcher
from evalnest.providers.agents.recording import Recording
from evalnest.transcripts.coerce import fields_of

_STRUCTURED = "structured_response"
"""Where LangChain's agents put the answer that `response_format` asks for."""


class GraphRun:
    """The events of one turn, which may pause and resume several times."""

    def __init__(self, recording: Recording, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
        self._recording, self._edges = recording, EdgeTracer(graph.builder)
        self.watcher = GraphWatcher(recording)
        self.state: Mapping[str, Any] = {}
        self.structured: Any = None
        """Taken from what a node wrote, since the state may still hold that of an earlier turn."""
        self._paused: set[str] = set()

    async def follow(self, events: Any) -> list[Any] | None:
        """The interrupts that the graph stopped at. A breakpoint has none, and None means that it ended."""
        interrupts: dict[str, Any] | None = None
        try:
            async for mode, event in events:
                if mode == "values":
                    self.state = fields_of(event)
                    self.watcher.note_existing(self.state.get("messages"))
                elif mode == "updates" and "__interrupt__" in event:
                    interrupts = (interrupts or {}) | {each.id: each for each in event["__interrupt__"]}
                elif mode == "tasks":
                    self._read_task(event)
        except Exception as error:
            running = [step for step in self._recording.steps if not (step.finished or step.error)]
            if len(running) == 1:
                running[0].finish(describe(error))
            raise
        return None if interrupts is None else list(interrupts.values())

    def finish(self) -> None:
        """The turn is over, even if a node failed and was handled, or was cached and reported no end."""
        for step in self._recording.steps:
            if not step.finished:
                step.finished, self._recording.edges = True, None

    def _read_task(self, task: Mapping[str, Any]) -> None:
        node, step = task["name"], self.watcher.step(task["id"], task["name"])
        if "result" not in task:
            step.finished = False
            sources = [] if task["id"] in self._paused else self._edges.started(node)
            for source in sources or ():
                self._recording.add_edge(source, node)
            if sources is None:
                self._recording.edges = None
        elif (error := task["error"]) is not None:
            step.finish(describe(error) if isinstance(error, BaseException) else str(error))
        else:
            if (structured := task["result"].get(_STRUCTURED)) is not None:
                self.structured = structured
                self.watcher.drop_output_calls(task["result"].get("messages"))
            self.watcher.note_written(step, task["result"].get("messages"))
            step.finish()
            if task["interrupts"]:
                self._paused.add(task["id"])
            else:
                self._edges.ended(node)

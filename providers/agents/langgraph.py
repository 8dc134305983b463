"""Compiled graphs of LangGraph. Their nodes make a workflow."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from evalnest.kernel import run_on_asyncio
from evalnest.model import UsageError
from evalnest.model.context import ConversationContext
from evalnest.providers.agents.adapter import Adapter, AdapterDialogue, Chat, needs_extra
from evalnest.providers.agents.blame import AgentFailed, call_hook
from evalnest.providers.agents.langgraph_pauses import InterruptReader
from evalnest.providers.agents.options import OptionMaker, RunOptions
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import DENIED, StepRecorder
from evalnest.providers.http import HTTPClient
from evalnest.transcripts.coerce import fields_of

with needs_extra("langgraph"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables.config import merge_configs
    from langgraph.channels import LastValue
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.types import Command

    from evalnest.providers.agents.langgraph_faults import injecting_faults, tools_of
    from evalnest.providers.agents.langgraph_run import GraphRun
    from evalnest.providers.agents.langgraph_watcher import GraphWatcher, messages_in

_RESERVED = ("stream_mode", "subgraphs", "version")


class LangGraphAgent(Adapter):
    """A compiled `StateGraph`. `options` go to its `astream`. With `stream`, the first token is timed.

    The conversation goes in the state's `messages`, and the answer is its last AI message. For any other
    state, `make_input(query, history)` gives the input and `output` names the key that holds the answer.
    `is_approval(value)` says whether an interrupt asks for approval or for input, and
    `resume(value, answer)` gives what `interrupt()` returns, if that is not the answer itself.
    """

    needs_asyncio = True

    def __init__(
        self,
        graph: CompiledStateGraph[Any, Any, Any, Any],
        *,
        stream: bool = False,
        make_input: Callable[[Any, Chat], Any] | None = None,
        output: str | None = None,
        is_approval: Callable[[Any], bool] | None = None,
        resume: Callable[[Any, Any], Any] | None = None,
        options: RunOptions = None,
    ) -> None:
        super().__init__()
        if not isinstance(graph, CompiledStateGraph):
            raise UsageError(f"LangGraphAgent needs what StateGraph.compile() returns, not {graph!r:.60}")
        keys = list(graph.builder.channels)
        if "messages" not in keys and output is None:
            raise UsageError(f"the graph's state has no `messages`, only {keys}; give make_input and output")
        if output is not None and output not in keys:
            raise UsageError(f"output={output!r} is not a key of the graph's state, which has {keys}")
        self.graph, self.make_input, self.output = graph, make_input, output
        self.is_approval, self.resume = is_approval, resume
        # Pauses show in the updates, and asking for messages is what makes the graph's models stream.
        self.modes: list[Any] = ["tasks", "values", "updates", *(["messages"] if stream else [])]
        self.options = OptionMaker(options, reserved=_RESERVED)
        if not callable(options):
            self.check_thread(options or {})

    def check_thread(self, options: Mapping[str, Any]) -> None:
        if self.graph.checkpointer and "thread_id" in (options.get("config") or {}).get("configurable", ()):
            raise UsageError("options cannot hold a thread_id: each case gets a thread of its own")

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        return _GraphDialogue(self, context)


class _GraphDialogue(AdapterDialogue):
    def __init__(self, agent: LangGraphAgent, context: ConversationContext) -> None:
        super().__init__(agent, context)
        context.tools_may_ask = True
        self._agent, self._graph, self._options = agent, agent.graph, agent.options(context)
        agent.check_thread(self._options)
        thread: Any = {"configurable": {"thread_id": str(uuid.uuid4())}} if agent.graph.checkpointer else {}
        self._config = merge_configs(self._options.pop("config", None), thread)
        self._interrupts = InterruptReader(context, agent.is_approval, agent.resume)
        self._thread_has_history = False
        self._state: Mapping[str, Any] = {}
        self._questions: list[Any] = []
        self._held: list[StepRecorder] = []

    async def run(self, recording: Recording) -> None:
        recording.is_workflow = True
        run, case = GraphRun(recording, self._graph), self.context.case
        if self._questions:
            recording.steps += self._held
            run.watcher.note_existing(self._state.get("messages"))
            answers = {asked.id: self._interrupts.answer(asked, recording.input) for asked in self._questions}
            given: Any = Command(resume=answers)
        else:
            given = self._input(recording)
        has_faults = case.faults or case.injection
        with injecting_faults(tools_of(self._graph), run.watcher) if has_faults else nullcontext():
            await self._until_user_is_needed(given, run)
        run.finish()
        self._state = run.state
        has_reducer = not isinstance(self._graph.builder.channels.get("messages"), LastValue | None)
        self._thread_has_history = bool(self._graph.checkpointer) and has_reducer
        if self._questions:
            self._held = recording.wait_for(asked.value for asked in self._questions)
        else:
            recording.set_result(self._result(run))

    async def aclose(self) -> None:
        """Free a thread that is in memory. One in a database is left for the user to look at."""
        if isinstance(saver := self._graph.checkpointer, InMemorySaver):
            await run_on_asyncio(partial(saver.adelete_thread, self._config["configurable"]["thread_id"]))

    async def _until_user_is_needed(self, given: Any, run: GraphRun) -> None:
        """Run the graph, and resume it after each request for approval."""
        config, self._questions = merge_configs(self._config, {"callbacks": [run.watcher]}), []
        while True:
            events = self._graph.astream(given, config, stream_mode=self._agent.modes, **self._options)
            if (interrupts := await run.follow(events)) is None:
                return
            if not self._graph.checkpointer:
                raise UsageError("the graph paused, and cannot resume; compile it with a checkpointer")
            if not interrupts:
                if not await self._pass_breakpoint(run.watcher):
                    return
                given = None
                continue
            answers = {}
            for asked in interrupts:
                if (approvals := self._interrupts.approvals(asked)) is not None:
                    answers[asked.id] = approvals.value
                    run.watcher.deny(asked.id, approvals.denied)
            if not answers:
                self._questions = interrupts
                return
            given = Command(resume=answers)

    async def _pass_breakpoint(self, watcher: GraphWatcher) -> bool:
        """Whether the graph goes on. Denied calls are answered in their node's name."""
        calls, waiting = watcher.open_calls(), (await self._graph.aget_state(self._config)).next
        if not waiting or self.context.approve(", ".join(calls.values() or waiting)):
            return bool(waiting)
        if not calls:
            return False
        for id in calls:
            (run := watcher.recording.run(id)).denied, run.returned = True, DENIED
        told = [ToolMessage(DENIED, tool_call_id=id) for id in calls]
        await self._graph.aupdate_state(self._config, {"messages": told}, as_node=waiting[0])
        return True

    def _input(self, recording: Recording) -> Any:
        history, keys = [] if self._thread_has_history else self.history, self._graph.builder.channels
        if self._agent.make_input is not None:
            return call_hook("make_input", self._agent.make_input, recording.input, history)
        if (fields := fields_of(recording.input)) and all(key in keys for key in fields):
            return recording.input
        if "messages" not in keys:
            raise UsageError(f"the query is not a dict of the state's keys, {list(keys)}; give make_input")
        return {"messages": messages_in([*history, {"role": "user", "content": recording.query}])}

    def _result(self, run: GraphRun) -> Any:
        if (key := self._agent.output) is not None:
            if (answer := run.state.get(key)) is None:
                raise AgentFailed(f"the graph ended with nothing in {key!r}")
            return answer.text if isinstance(answer, AIMessage) else answer
        if run.structured is not None:
            return run.structured
        for said in reversed(messages_in(run.state.get("messages"))):
            if said.type == "human":
                break
            if isinstance(said, AIMessage) and said.text:
                return said.text
        return None

"""Model requests and tool runs inside a LangGraph run, each given to the top-level node that made it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from attrs import frozen
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from evalnest.model import InputError
from evalnest.providers.agents.blame import check_finish, check_stream_end
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import StepRecorder, ToolRun
from evalnest.transcripts import read_tools

_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
"""LangChain keeps each provider's own name for it."""


@frozen
class _ModelRequest:
    step: StepRecorder | None
    """None for a request that is no part of the conversation, and only costs tokens."""
    model: str | None


class GraphWatcher(BaseCallbackHandler):
    """A tool's result goes to the node whose model asked for it, so a `tools` node is not a second agent."""

    run_inline = True
    ignore_chain = True
    raise_error = True  # LangChain would log the fault and go on, leaving a gap in the transcript.

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._steps: dict[str, StepRecorder] = {}
        self._requests: dict[UUID, _ModelRequest] = {}
        self._streaming: dict[UUID, bool] = {}
        """Whether each stream so far ends with a token count. Some servers send one with every chunk."""
        self._running: dict[UUID, tuple[ToolRun, str]] = {}
        """Tools at work, and the namespace of the task that runs each."""
        self._unstarted: dict[str, tuple[str, Any]] = {}
        self._known: dict[object, object] = {}
        self._offered: Any = None
        self._interrupted: dict[str, ToolRun] = {}
        """The calls that paused inside their tool, by the id of the interrupt."""

    def open_calls(self) -> dict[str, str]:
        """The names of the calls that no tool has begun and no message has answered, by id."""
        unstarted = list(self._unstarted.items())
        return {id: name for id, (name, _) in unstarted if self.recording.run(id).message() is None}

    def deny(self, interrupt_id: str, tools: Iterable[str | None]) -> None:
        """Mark the calls that an interrupt guards as not run. None stands for any tool."""
        for tool in tools:
            if run := self._interrupted.get(interrupt_id):
                run.denied = True
                continue
            for id, name in self.open_calls().items():
                if tool in (None, name):  # A call that begins all the same loses the mark.
                    self.recording.run(id).denied = True

    def unstarted_id(self, name: str, arguments: Any) -> str | None:
        """The id of the call that a node means when it runs a tool with bare arguments."""
        waiting = list(self._unstarted.items())
        return next((id for id, asked in waiting if asked == (name, arguments)), None)

    def drop_output_calls(self, written: Any) -> None:
        """A `response_format` may travel as a call to a tool that never runs. That is no tool call."""
        for said in messages_in(written):
            if isinstance(said, ToolMessage) and said.tool_call_id in self._unstarted:
                step = self.recording.step_of(id := said.tool_call_id)
                step.log.remove(step.runs.pop(id))
                del self._unstarted[id]
                for entry in (entry for entry in step.log if isinstance(entry, dict)):
                    if any(call["id"] == id for call in entry["tool_calls"]):
                        kept = [call for call in entry["tool_calls"] if call["id"] != id]
                        text = AIMessage(entry["content"]).text
                        step.log[step.log.index(entry)] = vars(AIMessage(text, tool_calls=kept))

    def step(self, task: str, node: str) -> StepRecorder:
        # A sync node's callbacks come from its thread, and may race with the event that announces it.
        if task not in self._steps and self._steps.setdefault(task, new := StepRecorder(node)) is new:
            self.recording.steps.append(new)
        return self._steps[task]

    def note_existing(self, messages: Any) -> None:
        """Note what is in the state already. A subgraph writes all of it back."""
        self._known |= {_identity(said): said for said in _listed(messages)}

    def note_written(self, step: StepRecorder, written: Any) -> None:
        """Take the messages that a node wrote and no model call showed."""
        writes = written["$writes"] if isinstance(written, dict) and "$writes" in written else [written]
        new = [said for write in writes for said in _listed(write) if _identity(said) not in self._known]
        for said in messages_in(new):
            if isinstance(said, ToolMessage):
                self._add_result(said)
            elif isinstance(said, AIMessage) and not any(_repeats(said, old) for old in step.log):
                self._log(step, said)

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **call: Any) -> None:
        metadata = call.get("metadata") or {}
        # Structured output may travel as a call to a tool that never runs.
        aside = "ls_structured_output_format" in (call.get("options") or ()) or self._inside_tool(metadata)
        step = None if aside else self._step_of(metadata)
        self._requests[run_id] = _ModelRequest(step, metadata.get("ls_model_name"))
        if step is None:
            return
        self._add_tools((call.get("invocation_params") or {}).get("tools"))
        prompt = messages[0]
        if self.recording.system is None and prompt and prompt[0].type == "system":
            self.recording.system = prompt[0].text
        for said in reversed(prompt):
            if not isinstance(said, ToolMessage):
                break
            self._add_result(said)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **call: Any) -> None:
        said = getattr(call.get("chunk"), "message", None)
        if token or getattr(said, "tool_call_chunks", None):
            self._streaming[run_id] = False
        else:
            self._streaming[run_id] = self._streaming.get(run_id) or bool(
                getattr(said, "usage_metadata", None)
            )
        if self.recording.first_token is None and (request := self._requests.get(run_id)) and request.step:
            self.recording.note_token(getattr(call.get("chunk"), "text", token))

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        request = self._requests.pop(run_id, _ModelRequest(None, None))
        said = getattr(response.generations[0][0], "message", None)
        usage = getattr(said, "usage_metadata", None) or {}
        model = (said and said.response_metadata.get("model_name")) or request.model
        cached = usage.get("input_token_details", {}).get("cache_read")
        self.recording.add_usage(model, usage.get("input_tokens"), usage.get("output_tokens"), cached)
        if request.step is not None and isinstance(said, AIMessage):
            self._log(request.step, said)
            metadata = {**(response.generations[0][0].generation_info or {}), **said.response_metadata}
            for name in _FINISH_REASONS:
                check_finish(metadata.get(name))
            check_finish((metadata.get("incomplete_details") or {}).get("reason"))
            if run_id in self._streaming and metadata.get("model_provider"):  # Test models name none.
                check_stream_end(
                    self._streaming[run_id],
                    metadata.get("status") == "completed",
                    *map(metadata.get, _FINISH_REASONS),
                )

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **call: Any) -> None:
        metadata, id = call.get("metadata") or {}, call.get("tool_call_id")
        asked = serialized.get("name"), call.get("inputs")
        id = id or self.unstarted_id(*asked)
        if id not in self.recording.step_of(id).runs and self._inside_tool(metadata):
            self.recording.hidden_calls = True
        elif id is None:  # No model asked for it, and it still happened.
            made = {"name": asked[0], "args": asked[1] or {"input": input_str}, "id": (id := str(run_id))}
            self._log(self._step_of(metadata), AIMessage("", tool_calls=[made]))
        run = self.recording.run(id)
        if self._unstarted.pop(id or "", None):
            run.denied = False
        run.fault = call.get("evalnest_fault")
        self._running[run_id] = run, metadata.get("langgraph_checkpoint_ns", "")
        run.start()

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        run, _namespace = self._running.pop(run_id)
        if isinstance(output, ToolMessage):
            run.stop(output.content, failed=output.status == "error")
        else:
            run.stop(output, failed=run.fault is not None and run.fault.error is not None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        run, _namespace = self._running.pop(run_id)
        if isinstance(error, GraphInterrupt):
            self._interrupted |= {interrupt.id: run for interrupt in error.args[0]}
        elif not isinstance(error, GraphBubbleUp):  # That is how handoffs travel.
            run.fail(error)

    def _log(self, step: StepRecorder, said: AIMessage) -> None:
        calls: list[Mapping[str, Any]] = [*said.tool_calls, *said.invalid_tool_calls]
        step.add([vars(said)], [call["id"] for call in calls if call["id"]])
        self._unstarted.update((call["id"], (call["name"], call["args"])) for call in calls)
        self._known[_identity(said)] = said

    def _add_result(self, result: ToolMessage) -> None:
        self.recording.step_of(result.tool_call_id).add_result(result.tool_call_id, vars(result))

    def _add_tools(self, tools: Any) -> None:
        if tools and tools != self._offered:
            self._offered = tools
            with suppress(InputError):  # A provider's own kind of tool may have no name.
                self.recording.add_tools(read_tools(tools))

    def _step_of(self, metadata: Mapping[str, Any]) -> StepRecorder:
        node, _, task = metadata.get("langgraph_checkpoint_ns", "").partition("|")[0].partition(":")
        return self.step(task, node)

    def _inside_tool(self, metadata: Mapping[str, Any]) -> bool:
        namespace = metadata.get("langgraph_checkpoint_ns", "")
        return any(namespace.startswith(task) for _, task in list(self._running.values()))


def messages_in(written: Any) -> list[BaseMessage]:
    """What a node or a state holds under `messages`, which may be in any of LangChain's shorthands."""
    return convert_to_messages(_listed(written))


def _listed(written: Any) -> list[Any]:
    written = getattr(written, "value", written)  # `Overwrite` wraps its list.
    return written if isinstance(written, list) else [] if written is None else [written]


def _identity(message: Any) -> object:
    return getattr(message, "id", None) or id(message)


def _repeats(said: AIMessage, old: Any) -> bool:
    """Nodes often wrap a model's answer in a new message, to name the speaker."""
    if not isinstance(old, dict) or said.tool_calls not in ([], old["tool_calls"]):
        return False
    return said.text == AIMessage(old["content"]).text

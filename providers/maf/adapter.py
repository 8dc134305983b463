"""Adapters that run an agent or a workflow of Microsoft Agent Framework."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import agent_framework as maf

from evalnest.model import EvalnestError, Message, UsageError
from evalnest.providers.agents.adapter import Adapter, RunOptions, option_maker
from evalnest.providers.agents.recording import NEEDS_INPUT, Recording
from evalnest.providers.http import HTTPClient
from evalnest.providers.maf.events import EventReader, to_dicts
from evalnest.providers.maf.items import to_maf_message
from evalnest.providers.maf.middleware import AgentWatcher, count_usage, default_options, middleware, watching
from evalnest.transcripts import to_chat
from evalnest.transcripts.coerce import several


class MAFAgent(Adapter):
    """An `Agent`, or anything else with its `run` method. With `stream`, the first token is timed."""

    needs_asyncio = True

    def __init__(self, agent: Any, *, stream: bool = False, options: RunOptions = None) -> None:
        super().__init__()
        if isinstance(agent, maf.Workflow | maf.WorkflowAgent):
            raise UsageError("a workflow remembers its runs; give MAFWorkflow a function that builds it")
        if not isinstance(agent, maf.SupportsAgentRun):
            raise UsageError(f"MAFAgent needs an agent of agent_framework, not {agent!r:.60}")
        self._agent: Any = agent
        self._stream = stream
        self._options = option_maker(options, reserved=("session", "stream"))
        self.note_prompt(default_options(agent).get("instructions"))

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        step, options = recording.begin(), self._options()
        watcher = AgentWatcher(recording, lambda: step, self._agent)
        if isinstance(self._agent, maf.AgentMiddlewareLayer):
            options["middleware"] = [*several(options.get("middleware")), *middleware(lambda: watcher)]
        running = self._agent.run(_conversation(recording.query, history), stream=self._stream, **options)
        if self._stream:
            async for update in running:
                watcher.on_update(update)
            running = running.get_final_response()
        response = await running
        step.final = to_dicts(response.messages)
        if not watcher.saw_requests:
            count_usage(recording, None, response)
        if response.user_input_requests:
            raise EvalnestError(NEEDS_INPUT)


class MAFWorkflow(Adapter):
    """A workflow, which always streams: a failed run gives its events in no other way.

    A `Workflow` remembers its runs and takes one at a time, so `build` must make a new one for each call.
    `make_input(query, history)` gives the start executor's message, if that is neither text nor messages.
    """

    needs_asyncio = True

    def __init__(
        self,
        build: Callable[[], maf.Workflow],
        *,
        make_input: Callable[[str, list[dict[str, Any]]], Any] | None = None,
        options: RunOptions = None,
    ) -> None:
        super().__init__()
        self._build, self._make_input = build, make_input
        self._options = option_maker(options, reserved=("stream", "checkpoint_id", "responses"))
        if not callable(build) or not isinstance(one := build(), maf.Workflow):
            raise UsageError("MAFWorkflow needs a function that builds a new Workflow each time it is called")
        other = build()
        if one is other or _stateful(one) & _stateful(other):
            raise UsageError(
                "the workflows that `build` returns share an executor, so one case would see another's "
                "conversation; create the WorkflowBuilder and its executors inside the function"
            )

    async def run(self, recording: Recording, history: Sequence[Message], http: HTTPClient) -> None:
        workflow = self._build()
        recording.is_workflow = True
        events = EventReader(recording, workflow, live=True)
        watchers, attached = [], ExitStack()
        try:
            for name, top in workflow.executors.items():
                for executor in _executors([top]):
                    if isinstance(executor, maf.AgentExecutor):
                        watcher = AgentWatcher(recording, partial(events.step, name), executor.agent)
                        watchers.append((name, watcher))
                        attached.enter_context(watching(executor, watcher))
            message = self._input(workflow, recording.query, history)
            async for event in workflow.run(message, stream=True, **self._options()):
                events.read(event)
                if recording.first_token is None and isinstance(event.data, maf.AgentResponseUpdate):
                    recording.note_token(event.data.text)
        finally:
            attached.close()
            watched = {name for name, watcher in watchers if watcher.saw_requests}
            for step, response in events.responses:
                if step.executor not in watched:
                    count_usage(recording, None, response)
            # If no agent was seen, any calls were made inside custom executors, unrecorded.
            recording.calls_recorded = bool(watched or events.responses)
        recording.answer = events.answer()

    def _input(self, workflow: maf.Workflow, query: str, history: Sequence[Message]) -> Any:
        if self._make_input is not None:
            return self._make_input(query, to_chat(history))
        takes_text = str in workflow.input_types
        return query if takes_text and not history else _conversation(query, history)


def _executors(executors: Iterable[maf.Executor]) -> Iterator[maf.Executor]:
    """These executors, and those of the workflows nested in them."""
    for executor in executors:
        yield executor
        holder = executor.agent if isinstance(executor, maf.AgentExecutor) else executor
        if isinstance(holder, maf.WorkflowExecutor | maf.WorkflowAgent):
            yield from _executors(holder.workflow.executors.values())


def _stateful(workflow: maf.Workflow) -> set[int]:
    everyone = _executors(workflow.executors.values())
    return {id(executor) for executor in everyone if not isinstance(executor, maf.FunctionExecutor)}


def _conversation(query: str, history: Sequence[Message]) -> list[maf.Message]:
    return [*map(to_maf_message, to_chat(history)), maf.Message("user", [query])]

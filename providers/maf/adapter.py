"""Adapters that run an agent or a workflow of Microsoft Agent Framework."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, get_origin

import agent_framework as maf
import pydantic

from evalnest.model import UsageError
from evalnest.model.context import ConversationContext
from evalnest.providers.agents.adapter import Adapter, AdapterDialogue, Chat
from evalnest.providers.agents.blame import call_hook
from evalnest.providers.agents.options import OptionMaker, RunOptions
from evalnest.providers.agents.recording import Recording
from evalnest.providers.agents.steps import StepRecorder
from evalnest.providers.http import HTTPClient
from evalnest.providers.maf.events import EventReader, to_dicts
from evalnest.providers.maf.items import to_maf_message
from evalnest.providers.maf.middleware import AgentWatcher, count_usage, default_options, middleware
from evalnest.providers.maf.pauses import answer_to, approval_for, is_approval, question_in
from evalnest.providers.maf.watching import watching_clients, watching_executor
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
        self.agent: Any = agent
        self.stream = stream
        self.options = OptionMaker(options, reserved=("session", "stream"))
        self.note_prompt(default_options(agent).get("instructions"))

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        return _AgentDialogue(self, context)


class _AgentDialogue(AdapterDialogue):
    def __init__(self, adapter: MAFAgent, context: ConversationContext) -> None:
        super().__init__(adapter, context)
        self._agent, self._stream, self._options = adapter.agent, adapter.stream, adapter.options(context)
        self._session = adapter.agent.create_session()
        self._has_run = False
        self._requests: list[maf.Content] = []
        self._held: list[StepRecorder] = []

    async def run(self, recording: Recording) -> None:
        if resumes := bool(self._requests):
            recording.steps += self._held
            given = self._answers(recording)
        else:  # An agent of the user's own class may keep nothing in the session.
            remembers = self._has_run and (self._session.state or self._session.service_session_id)
            given = _conversation(recording.query, [] if remembers else self.history)
        step, self._has_run = recording.begin(), True
        watcher, produced = AgentWatcher(recording, lambda: step, self._agent), []
        while True:
            with watching_clients(recording):
                response = await self._respond(given, watcher)
            produced += to_dicts(response.messages)
            self._requests = list(response.user_input_requests)
            if questions := [request for request in self._requests if not is_approval(request)]:
                self._held = recording.wait_for(map(question_in, questions))
                return
            if not self._requests:
                break
            given = self._answers(recording)
        if not (resumes and watcher.saw_requests):
            step.final = produced
        recording.set_result(response.value)

    def _answers(self, recording: Recording) -> list[maf.Message]:
        answers = [
            approval_for(request, self.context, recording)
            if is_approval(request)
            else answer_to(request, maf.Content, recording)
            for request in self._requests
        ]
        return [maf.Message("tool" if each.type == "function_result" else "user", [each]) for each in answers]

    async def _respond(self, messages: list[maf.Message], watcher: AgentWatcher) -> Any:
        options = dict(self._options)
        if isinstance(self._agent, maf.AgentMiddlewareLayer):
            options["middleware"] = [*several(options.get("middleware")), *middleware(lambda: watcher)]
        running = self._agent.run(messages, session=self._session, stream=self._stream, **options)
        if self._stream:
            async for update in running:
                watcher.on_update(update)
            running = running.get_final_response()
        response = await running
        if not watcher.saw_requests:
            count_usage(watcher.recording, None, response)
        return response


class MAFWorkflow(Adapter):
    """Runs a workflow of Microsoft Agent Framework as the agent under test, and records its steps.

    It always streams, since a failed run gives its events in no other way.
    A `Workflow` remembers its runs and takes one at a time, so `build` must make a new one for each case.
    `make_input(query, history)` gives the start executor's message, if that is neither text nor messages.
    `resume(request, answer)` gives the response to a `request_info`, if that is not the answer itself.
    """

    needs_asyncio = True

    def __init__(
        self,
        build: Callable[[], maf.Workflow],
        *,
        make_input: Callable[[Any, Chat], Any] | None = None,
        resume: Callable[[Any, Any], Any] | None = None,
        options: RunOptions = None,
    ) -> None:
        super().__init__()
        self.build, self.make_input, self.resume = build, make_input, resume
        self.options = OptionMaker(options, reserved=("stream", "checkpoint_id", "responses"))
        if not callable(build) or not isinstance(one := build(), maf.Workflow):
            raise UsageError("MAFWorkflow needs a function that builds a new Workflow each time it is called")
        other = build()
        if one is other or _stateful(one) & _stateful(other):
            raise UsageError(
                "the workflows that `build` returns share an executor, so one case would see another's "
                "conversation; create the WorkflowBuilder and its executors inside the function"
            )

    def open(self, context: ConversationContext, http: HTTPClient) -> AdapterDialogue:
        return _WorkflowDialogue(self, context)


class _WorkflowDialogue(AdapterDialogue):
    def __init__(self, adapter: MAFWorkflow, context: ConversationContext) -> None:
        super().__init__(adapter, context)
        self._make_input, self._resume = adapter.make_input, adapter.resume
        self._workflow, self._options = adapter.build(), adapter.options(context)
        self._has_run = self._agents_have_history = False
        self._questions: list[maf.WorkflowEvent[Any]] = []
        self._held: list[StepRecorder] = []

    async def run(self, recording: Recording) -> None:
        recording.is_workflow = True
        recording.steps += self._held
        events = EventReader(recording, self._workflow, live=True)
        watchers: list[tuple[str, AgentWatcher | None]] = []
        attached = ExitStack()
        try:
            attached.enter_context(watching_clients(recording))
            for name, top in self._workflow.executors.items():
                for executor in _executors([top]):
                    watcher = _watcher_for(executor, recording, partial(events.step, name))
                    watchers.append((name, watcher))
                    attached.enter_context(watching_executor(executor, watcher))
            await self._until_user_is_needed(events, recording)
        finally:
            attached.close()
            watched = {name for name, watcher in watchers if watcher and watcher.saw_requests}
            for step, response in events.responses:
                if step.executor not in watched:
                    count_usage(recording, None, response)
            # If no agent was seen, any calls were made inside custom executors, unrecorded.
            recording.calls_recorded = bool(watched or events.responses)
        everyone, self._has_run = _executors(self._workflow.executors.values()), True
        self._agents_have_history = any(isinstance(each, maf.AgentExecutor) for each in everyone)
        self._questions, self._held = events.requests, []
        if asked := [text for request in self._questions if (text := question_in(request.data)) is not None]:
            self._held = recording.wait_for(asked)
        else:
            recording.set_result(events.result())

    async def _until_user_is_needed(self, events: EventReader, recording: Recording) -> None:
        """Run the workflow, and resume it after each request for approval."""
        requests = self._questions
        while True:
            responses = {request.request_id: self._response(request, recording) for request in requests}
            events.note_answers(requests)
            given = {"responses": responses} if requests else {"message": self._input(recording)}
            async for event in self._workflow.run(**given, stream=True, **self._options):
                events.read(event)
                if recording.first_token is None and isinstance(event.data, maf.AgentResponseUpdate):
                    recording.note_token(event.data.text)
            requests = [each for each in events.requests if is_approval(each.data, each.response_type)]
            if not requests:
                return

    def _response(self, request: maf.WorkflowEvent[Any], recording: Recording) -> Any:
        if is_approval(request.data, request.response_type):
            return approval_for(request.data, self.context, recording)
        if self._resume is not None:
            return call_hook("resume", self._resume, request.data, recording.input)
        return answer_to(request.data, request.response_type, recording)

    def _input(self, recording: Recording) -> Any:
        history, types = [] if self._agents_have_history else self.history, self._workflow.input_types
        if self._make_input is not None:
            return call_hook("make_input", self._make_input, recording.input, history)
        if not isinstance(recording.input, str):
            kind: Any
            for kind in types:  # A dict from a case file becomes the class that the start executor takes.
                with suppress(pydantic.ValidationError, pydantic.PydanticUserError):
                    return pydantic.TypeAdapter(kind).validate_python(recording.input)
        if str in types and not history:
            return recording.query
        if str in types and not any(map(_takes_messages, types)):
            if self._has_run:  # Its executors have had the earlier turns, and keep what they want of them.
                return recording.query
            raise UsageError(
                "the case has a history, and the workflow's start executor takes no messages; "
                "give MAFWorkflow make_input="
            )
        return _conversation(recording.query, history)


def _takes_messages(kind: Any) -> bool:
    return kind in (list, object, Any) or get_origin(kind) in (list, Sequence)


def _executors(executors: Iterable[maf.Executor]) -> Iterator[maf.Executor]:
    """These executors, and those of the workflows nested in them."""
    for executor in executors:
        yield executor
        holder = executor.agent if isinstance(executor, maf.AgentExecutor) else executor
        if isinstance(holder, maf.WorkflowExecutor | maf.WorkflowAgent):
            yield from _executors(holder.workflow.executors.values())


def _watcher_for(
    executor: maf.Executor, recording: Recording, step: Callable[[], StepRecorder]
) -> AgentWatcher | None:
    """None for MAF's own orchestrators, whose requests only choose the next speaker."""
    if isinstance(executor, maf.AgentExecutor):
        return AgentWatcher(recording, step, executor.agent)
    if isinstance(executor, maf.FunctionExecutor) or not type(executor).__module__.startswith(
        "agent_framework"
    ):
        return AgentWatcher(recording, step, None)
    return None


def _stateful(workflow: maf.Workflow) -> set[int]:
    everyone = _executors(workflow.executors.values())
    return {id(executor) for executor in everyone if not isinstance(executor, maf.FunctionExecutor)}


def _conversation(query: str, history: Chat) -> list[maf.Message]:
    return [*map(to_maf_message, history), maf.Message("user", [query])]

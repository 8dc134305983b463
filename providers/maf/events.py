"""The events of a Microsoft Agent Framework workflow run, as steps and edges."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import agent_framework as maf
from attrs import frozen

from evalnest.model import Message, Workflow
from evalnest.providers.agents.recording import Recording, last_answer
from evalnest.providers.agents.steps import StepRecorder
from evalnest.transcripts import is_transcript, read_messages
from evalnest.transcripts.coerce import several

NEEDS_INPUT = "it stopped to wait for approval or input"


def read_workflow(run_result: Iterable[Any], workflow: maf.Workflow | None = None) -> Workflow:
    """The steps and edges of a run, from its `WorkflowRunResult` or any list of its events.

    Events carry no times, so steps have no duration. They do not name a message's sender either: edges
    are None where parallel branches leave it in doubt, which the run's `workflow` makes rarer.
    """
    reader = EventReader(Recording(""), workflow, live=False)
    for event in run_result:
        reader.read(event)
    edges = reader.recording.edges
    steps = tuple(step.to_step(step.read()) for step in reader.recording.steps)
    return Workflow(steps, None if edges is None else tuple(edges))


def to_dicts(messages: Iterable[maf.Message]) -> list[dict[str, Any]]:
    """Messages as dicts for the transcript reader. MAF's own `to_dict` takes ten times as long."""
    return [
        {"role": said.role, "author_name": said.author_name, "contents": list(map(_fields, contents))}
        for said in messages
        if (contents := [part for part in said.contents if not part.type.startswith("function_approval")])
        or not said.contents
    ]


def _fields(content: maf.Content) -> Any:
    if content.type == "function_result" and all(item.type == "text" for item in content.items or ()):
        return {**vars(content), "items": None} if content.result is not None else content
    return vars(content) if content.type in ("text", "function_call") else content


@frozen
class _Sent:
    superstep: int
    executor: str
    data: Any


class EventReader:
    """Fills in a recording, one event at a time."""

    def __init__(self, recording: Recording, workflow: maf.Workflow | None, *, live: bool) -> None:
        self.recording, self._live = recording, live
        self.responses: list[tuple[StepRecorder, maf.AgentResponse[Any]]] = []
        """What agents answered, each once."""
        self._open: dict[str, StepRecorder] = {}
        self._superstep = 0
        self._sent: list[_Sent] = []
        self.requests: list[maf.WorkflowEvent[Any]] = []
        """The requests for approval or input that have no answer yet."""
        self._paused: dict[str, StepRecorder] = {}
        self._answered = Counter[str]()
        """How many answers each executor is about to get. Those travel along no edge."""
        self._output: tuple[StepRecorder, Any] | None = None
        self._declared = workflow and {
            (edge.source_id, edge.target_id) for group in workflow.edge_groups for edge in group.edges
        }

    def step(self, executor: str) -> StepRecorder:
        """The executor's turn in progress. Its work may be seen before the event that announces it."""
        if executor not in self._open:
            resumed = self._paused.pop(executor, None) if self._answered[executor] else None
            self._open[executor] = resumed or StepRecorder(executor)
        return self._open[executor]

    def note_answers(self, requests: Iterable[maf.WorkflowEvent[Any]]) -> None:
        """The run is about to be resumed with answers to `requests`."""
        answered = {request.request_id: request.source_executor_id for request in requests}
        self._answered.update(answered.values())
        self.requests = [request for request in self.requests if request.request_id not in answered]

    def read(self, event: maf.WorkflowEvent[Any]) -> None:
        executor = event.executor_id or ""
        match event.type:
            case "superstep_started":
                self._superstep += 1
            case "executor_invoked":
                step = self.step(executor)
                if self._answered[executor]:
                    self._answered[executor] -= 1
                else:
                    self._trace_edges(executor, event.data)
                step.finished = False
                if step not in self.recording.steps:
                    step.began = perf_counter() if self._live else None
                    self.recording.steps.append(step)
            case "executor_completed":
                self._complete(self.step(executor), several(event.data))
                del self._open[executor]
            case "executor_failed" if (details := event.details) is not None:
                self.step(executor).finish(": ".join(dict.fromkeys([details.error_type, details.message])))
                del self._open[executor]
            case "request_info":
                self.requests.append(event)
            case "output":
                self._output = self.step(executor), event.data

    def result(self) -> Any:
        """The workflow's last output: text, or data."""
        if self._output is None:
            return None
        step, data = self._output
        if isinstance(data, maf.AgentResponseUpdate):
            return None if step is self.recording.steps[-1] else last_answer(step.read()) or None
        data = getattr(data, "agent_response", data)
        data = data.messages if isinstance(data, maf.AgentResponse) else data
        if isinstance(data, list | maf.Message) and is_transcript(data):
            return last_answer(read_messages(data))
        return data

    def _complete(self, step: StepRecorder, emitted: Sequence[Any]) -> None:
        self._sent += [
            _Sent(self._superstep, step.executor, data)
            for data in emitted
            if not isinstance(data, maf.AgentResponseUpdate)
        ]
        turns = [data for data in emitted if isinstance(data, maf.AgentExecutorResponse)]
        if own := next((turn for turn in turns if turn.executor_id == step.executor), None):
            if step.duration is None or not step.log:  # After a pause, the response lacks what came before.
                step.final = to_dicts(own.agent_response.messages)
            self.responses.append((step, own.agent_response))
            asked = (said.text for said in reversed(own.full_conversation) if said.role == "user")
            step.query = next(asked, None)
        elif not step.log:
            self._take_new_responses(step, emitted)
        waits = any(request.source_executor_id == step.executor for request in self.requests)
        if waits or self._answered[step.executor]:
            self._paused[step.executor] = step
        step.finish(NEEDS_INPUT if waits and not self._live else None)
        if not self._live:
            self.requests.clear()

    def _take_new_responses(self, step: StepRecorder, emitted: Sequence[Any]) -> None:
        """A custom executor may run an agent itself, or only pass on what other executors' agents said."""
        responses = [data for data in emitted if isinstance(data, maf.AgentResponse)]
        if not responses and (updates := [d for d in emitted if isinstance(d, maf.AgentResponseUpdate)]):
            responses = [maf.AgentResponse.from_updates(updates)]
        for response in responses:
            known = {mark for other in self.recording.steps for mark in _identities(other.read())}
            new = [
                said
                for said in response.messages
                if said.role != "user" and not known.issuperset(_identities(read_messages([said])))
            ]
            if new:
                step.add(new)
                self.responses.append((step, response))

    def _trace_edges(self, target: str, received: Any) -> None:
        edges = self.recording.edges
        if edges is None or not self.recording.steps:
            return
        earlier = [
            sent
            for sent in self._sent
            if sent.superstep < self._superstep
            and (not self._declared or (sent.executor, target) in self._declared)
        ]
        parts = [received]
        senders = _senders([sent for sent in earlier if sent.superstep == self._superstep - 1], received)
        if not senders and isinstance(received, list):  # A fan-in, which gathers over several supersteps.
            parts = received
            senders = [sender for part in parts for sender in _senders(earlier, part)]
        senders = list(dict.fromkeys(senders))
        if 0 < len(senders) <= len(parts):
            edges += [(sender, target) for sender in senders]
        else:
            self.recording.edges = None


def _senders(candidates: Sequence[_Sent], received: Any) -> list[str]:
    """Who may have sent a message. Events hold copies, which often do not compare equal."""
    alike: dict[str, list[Any]] = defaultdict(list)
    for sent in candidates:
        if type(sent.data) is type(received):
            alike[sent.executor].append(sent.data)
    same = [executor for executor, sent in alike.items() if any(_same(data, received) for data in sent)]
    return same or list(alike)


def _same(sent: Any, received: Any) -> bool:
    if isinstance(sent, maf.AgentExecutorResponse):
        return bool(sent.executor_id == received.executor_id)
    with suppress(Exception):  # Arrays, for one, refuse to be compared.
        return bool(sent == received)
    return False


def _identities(messages: Iterable[Message]) -> Iterator[object]:
    for said in messages:
        yield said.role, said.text, said.call_id, tuple(call.id for call in said.calls)

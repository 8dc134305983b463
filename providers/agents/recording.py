"""What an adapter has seen of one agent call. At any moment it can be made into a `Reply`."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add
from time import perf_counter
from typing import Any

from attrs import evolve

from evalnest.llm.prices import cost_of
from evalnest.model import (
    Message,
    Reply,
    Telemetry,
    ToolDefinition,
    Usage,
    Workflow,
)
from evalnest.model.context import ConversationContext
from evalnest.model.structured import is_structured, json_text, parsed
from evalnest.providers.agents.steps import StepRecorder, ToolRun
from evalnest.transcripts import read_messages

_QUESTION_FIELDS = ("question", "prompt", "message")


class Recording:
    def __init__(self, query: Any, context: ConversationContext | None = None) -> None:
        self.input, self.query = query, json_text("query", query)
        """What the user sent, and the same as text."""
        self._context = context
        self.steps: list[StepRecorder] = []
        self.is_workflow = False
        self.edges: list[tuple[str, str]] | None = []
        self.system: str | None = None
        """The instructions that the model was given."""
        self.answer: str | None = None
        """What the agent returned, which may differ from the model's last message."""
        self.output: Any = None
        """The same, where it is data."""
        self.waiting = False
        self.context: str | Sequence[str] | None = None
        self.calls_recorded = True
        self.hidden_calls = False
        """Whether an agent inside a tool made calls, which are no part of the transcript."""
        self.unplaced_calls: set[tuple[str | None, str]] = set()
        """The id and name of each tool run that no step watched. It is hidden unless a message shows it."""
        self._tools: dict[str, ToolDefinition] = {}
        self._tools_seen = False
        self._requests: list[tuple[str | None, Usage]] = []
        self._began = perf_counter()
        self.first_token: float | None = None

    def begin(self, executor: str = "") -> StepRecorder:
        self.steps.append(step := StepRecorder(executor))
        return step

    def step_of(self, call_id: str | None) -> StepRecorder:
        """The step that made a call. An unknown id gets a throwaway step."""
        return next((step for step in reversed(self.steps) if call_id in step.runs), None) or StepRecorder()

    def run(self, call_id: str | None) -> ToolRun:
        return self.step_of(call_id).run(call_id)

    def start_tool(self, name: str, run: ToolRun) -> ToolRun:
        """Time a call, and find the case's fault for it. A call that resumes keeps the one that it had."""
        if run.began is None and self._context is not None:
            run.fault = self._context.fault_for(name)
        run.start()
        return run

    def check_tools(self) -> None:
        """Raise the `Outage` of a tool, which a framework gives to the model like any other error."""
        for step in self.steps:
            for run in step.runs.values():
                if run.outage is not None:
                    raise run.outage

    def set_result(self, returned: Any) -> None:
        """Note what the agent's caller gets: text, or data."""
        if isinstance(returned, str):
            self.answer = str(returned)
        elif is_structured(returned) or isinstance(returned, int | float):
            self.output = returned
        elif returned is not None:  # such as an enum or a date
            value = parsed(json_text("the agent's output", returned))
            self.answer, self.output = (value, None) if isinstance(value, str) else (None, value)

    def wait_for(self, questions: Iterable[Any]) -> list[StepRecorder]:
        """End the turn on a pause for input. Returns the steps that the next turn must begin with."""
        self.waiting, self.answer = True, "\n\n".join(map(_question_text, questions))
        return [step.hold_back() for step in self.steps if step.open_runs()]

    def add_edge(self, source: str, target: str) -> None:
        if self.edges is not None:
            self.edges.append((source, target))

    def add_tools(self, tools: Iterable[ToolDefinition]) -> None:
        self._tools.update({tool.name: tool for tool in tools})
        self._tools_seen = True

    def note_token(self, text: object) -> None:
        if text and self.first_token is None:
            self.first_token = perf_counter() - self._began

    def add_usage(
        self,
        model: str | None,
        input: int | None,
        output: int | None,
        cached: int | None = 0,
        *,
        billed: float | None = None,
        url: str | None = None,
    ) -> None:
        """Count one model request. Unless the server says what it `billed`, the price is the one at `url`."""
        if not input:  # No request is empty. Frameworks write 0 where the server reported nothing.
            input = output = None
        cost = cost_of(model, input, output, cached_tokens=cached or 0, url=url) if billed is None else billed
        self._requests.append((model, Usage(input, output, cost)))

    def add_unseen_usage(self, input: int, output: int) -> None:
        """Given the framework's totals, count what tools spent on agents of their own, at no known price."""
        input -= sum(usage.input_tokens or 0 for _, usage in self._requests)
        output -= sum(usage.output_tokens or 0 for _, usage in self._requests)
        if input > 0:
            self.add_usage(None, input, max(output, 0))

    def reply(self, error: str | None = None) -> Reply:
        steps = list(self.steps)
        read = [step.read() for step in steps]
        produced = [message for messages in read for message in messages]
        if self.answer is not None and self.answer != (said := last_answer(produced)):
            (answer,) = read_messages([{"role": "assistant", "content": self.answer}])  # Without reasoning.
            if (answer.text or "").strip() != said.strip():
                produced.append(answer)
        if self.output is not None and produced and _spells_data(produced[-1]):
            # The model's JSON may be wrapped, or differ from what was made of it.
            produced[-1] = evolve(produced[-1], text=json_text("the agent's output", self.output))
        tools = {name: ToolDefinition(name) for step in steps for name in step.hosted_tools} | self._tools
        # With several agents, one system message would wrongly seem to apply to all.
        alone = len({step.executor for step, messages in zip(steps, read, strict=True) if messages}) < 2
        system = [Message("system", self.system)] if self.system and alone else []
        edges = None if self.edges is None else tuple(self.edges)
        workflow = (
            Workflow(tuple(map(StepRecorder.to_step, steps, read)), edges) if self.is_workflow else None
        )
        return Reply(
            (*system, Message("user", self.query), *produced),
            tools=tools.values() if self._tools_seen else None,
            context=self.context,
            telemetry=self._telemetry(),
            workflow=workflow,
            calls_recorded=self.calls_recorded,
            hidden_calls=self.hidden_calls or self._has_unshown_calls(produced),
            error=error,
            output=self.output if error is None else None,
            waiting=self.waiting and error is None,
        )

    def _has_unshown_calls(self, produced: Sequence[Message]) -> bool:
        shown = ((call.id, call.name) for message in produced for call in message.calls)
        return bool(self.unplaced_calls and self.unplaced_calls.difference(shown))

    def _telemetry(self) -> Telemetry:
        requests = list(self._requests)
        usage = reduce(add, [usage for _, usage in requests]) if requests else None
        models = {model for model, _ in requests}
        return Telemetry(
            latency=perf_counter() - self._began,
            first_token=self.first_token,
            usage=usage if usage and (usage.input_tokens or usage.output_tokens) else None,
            # The total of several models must not be priced as one of them.
            model=models.pop() if len(models) == 1 else None,
        )


def last_answer(messages: Sequence[Message]) -> str:
    return next((said.text for said in reversed(messages) if said.role == "assistant" and said.text), "")


def _spells_data(said: Message) -> bool:
    return said.role == "assistant" and not said.calls and parsed(said.text) is not None


def _question_text(asked: Any) -> str:
    """A request for input that holds only a question is shown as that question."""
    text = json_text("the agent's question", asked)
    data = parsed(text)
    if isinstance(data, dict) and len(data) == 1:
        return next((data[key] for key in _QUESTION_FIELDS if isinstance(data.get(key), str)), text)
    return text

"""One executor's turn and its tool calls, logged as they happen."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any

from attrs import define, evolve, field

from evalnest.model import (
    Message,
    Outage,
    Step,
    ToolCall,
    ToolFault,
    ToolOutcome,
)
from evalnest.model.errors import describe
from evalnest.model.faults import InjectedError
from evalnest.model.outages import stated_outage
from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.messages import read_into

DENIED = "The user did not approve this call."
"""What the model is told, where the framework has no words of its own."""


@define(eq=False)
class ToolRun:
    """One tool call that the model asked for. In a step's log, it marks where the result goes."""

    id: str
    result_message: Any = None
    """The message that told the model the result, in any transcript format."""
    returned: Any = None
    """What the tool gave back. It replaces `result_message` if the run ends before the model is told."""
    failed: bool = False
    outage: Outage | None = None
    """What the tool raised to say that a service behind it is down."""
    denied: bool = False
    fault: ToolFault | None = None
    began: float | None = None
    duration: float | None = None

    def start(self) -> None:
        self.began = perf_counter()

    async def under_fault(self, tool: Callable[[], Awaitable[Any]]) -> Any:
        """What the model gets from `tool`. An injected error is a result, so it never ends the run."""
        if self.fault is None:
            return await tool()
        try:
            return self.fault.outcome(await self.fault.run_async(tool))
        except InjectedError as error:
            self.failed = True
            return f"Error: {error}"

    def stop(self, returned: Any, *, failed: bool = False) -> None:
        if self.began is not None:
            self.duration = perf_counter() - self.began
        self.returned, self.failed = returned, failed or self.failed

    def fail(self, error: BaseException, told: Any = None) -> None:
        """Stop on the tool's exception. `told` is what the model is given in its place, if that is known."""
        self.stop(describe(error) if told is None else told, failed=True)
        self.outage = stated_outage(error)

    def annotate(self, call: ToolCall) -> ToolCall:
        if self.denied:
            return evolve(call, outcome=ToolOutcome.NOT_RUN, inferred=False, injected=True)
        call = evolve(call, duration=self.duration, injected=self.fault is not None and self.fault.alters)
        if self.failed:
            # Added text does not excuse an error of the tool's own.
            injected = self.fault is not None and not self.fault.runs_tool
            return evolve(call, outcome=ToolOutcome.ERROR, inferred=False, injected=injected)
        return call

    def message(self) -> Any:
        if self.result_message is not None or self.returned is None:
            return self.result_message
        return {"role": "tool", "tool_call_id": self.id, "content": self.returned}


@define(eq=False)
class StepRecorder:
    """One turn of one executor. Messages stay in their framework's format until the end."""

    executor: str = ""
    query: str | None = None
    log: list[Any] = field(factory=list)
    final: Sequence[Any] | None = None
    """The framework's own messages for a finished turn, which replaces the log."""
    runs: dict[str, ToolRun] = field(factory=dict)
    """By call id. Some servers reuse ids; the latest wins."""
    began: float | None = field(factory=perf_counter)
    duration: float | None = None
    finished: bool = False
    error: str | None = None
    hosted_tools: Sequence[str] = ()
    """The tools that the provider ran itself, as of the last `read`."""
    _last_calls: int = 0
    """Where the last response with calls begins in the log."""

    def add(self, messages: Iterable[Any], call_ids: Iterable[str] = ()) -> None:
        """Log one model response and the calls in it."""
        runs = [ToolRun(id) for id in call_ids]
        if runs:
            self._last_calls = len(self.log)
        self.log += [*messages, *runs]
        self.runs.update((run.id, run) for run in runs)

    def run(self, id: str | None) -> ToolRun:
        """The run of a logged call. An unknown id gets a throwaway run."""
        return self.runs.get(id or "") or ToolRun("")

    def add_result(self, id: str | None, message: Any) -> None:
        run = self.run(id)
        if run.result_message is None:
            run.result_message = message

    def open_runs(self) -> list[ToolRun]:
        """The calls that have no result yet."""
        return [run for run in self.runs.values() if run.duration is None and run.message() is None]

    def hold_back(self) -> "StepRecorder":
        """Take out the last response with calls, as a step for the turn that will bring their results."""
        held = StepRecorder(self.executor, log=self.log[self._last_calls :], runs=self.runs, finished=True)
        self.log, self.runs, self.final = self.log[: self._last_calls], {}, None
        return held

    def finish(self, error: str | None = None) -> None:
        self.finished, self.error = error is None, error
        self.duration = None if self.began is None else perf_counter() - self.began

    def read(self) -> tuple[Message, ...]:
        """The messages so far, with their author and what was measured of each call."""
        log, builder = list(self.log), TranscriptBuilder()
        read_into(builder, _with_results(log) if self.final is None else self.final)
        runs: dict[str | None, deque[ToolRun]] = defaultdict(deque)
        for entry in log:
            if isinstance(entry, ToolRun):
                runs[entry.id].append(entry)
        messages = []
        for message in builder.finish():
            if message.role == "assistant" and (self.executor or message.calls):
                calls = [runs[c.id].popleft().annotate(c) if runs[c.id] else c for c in message.calls]
                message = evolve(message, author=self.executor or message.author, calls=tuple(calls))
            messages.append(message)
        self.hosted_tools = builder.hosted
        return tuple(messages)

    def to_step(self, messages: tuple[Message, ...]) -> Step:
        return Step(self.executor, self.query, messages, self.finished, self.error, self.duration)


def _with_results(log: Iterable[Any]) -> Iterator[Any]:
    for entry in log:
        if (message := entry.message() if isinstance(entry, ToolRun) else entry) is not None:
            yield message

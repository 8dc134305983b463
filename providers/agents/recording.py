"""What an adapter has seen of one agent call. At any moment it can be made into a `Reply`."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import add
from time import perf_counter
from typing import Any

from attrs import define, field

from evalnest.llm.prices import cost_of
from evalnest.model import Message, Reply, Step, Telemetry, ToolDefinition, ToolOutcome, Usage, Workflow
from evalnest.transcripts import read_messages
from evalnest.transcripts.builder import Builder
from evalnest.transcripts.messages import read_into
from evalnest.transcripts.pairing import complete

NEEDS_INPUT = "it stopped to wait for approval or input"


@define(eq=False)
class ToolRun:
    """A call that the model asked for. In a log, it holds the place of the result."""

    id: str
    shown: Any = None
    """The message that told the model the result, in any transcript format."""
    returned: Any = None
    """What the tool gave back. It stands in for `shown` if the run ends before the model is told."""
    failed: bool = False
    began: float | None = None
    duration: float | None = None

    def start(self) -> None:
        self.began = perf_counter()

    def stop(self, returned: Any, *, failed: bool = False) -> None:
        if self.began is not None:
            self.duration = perf_counter() - self.began
        self.returned, self.failed = returned, failed

    def message(self) -> Any:
        if self.shown is not None or self.returned is None:
            return self.shown
        return {"role": "tool", "tool_call_id": self.id, "content": self.returned}


@define(eq=False)
class Leg:
    """One turn of one executor. Messages stay in their framework's format until the end."""

    executor: str = ""
    query: str | None = None
    log: list[Any] = field(factory=list)
    final: Sequence[Any] | None = None
    """The framework's own account of a finished turn, which replaces the log."""
    runs: dict[str, ToolRun] = field(factory=dict)
    """By call id. Some servers reuse ids; the latest wins."""
    began: float | None = field(factory=perf_counter)
    duration: float | None = None
    finished: bool = False
    error: str | None = None

    def add(self, messages: Iterable[Any], call_ids: Iterable[str] = ()) -> None:
        """Log one model response and the calls in it."""
        runs = [ToolRun(id) for id in call_ids]
        self.log += [*messages, *runs]
        self.runs.update((run.id, run) for run in runs)

    def run(self, id: str | None) -> ToolRun:
        """The run of a call. For a call that was never logged, one that nobody reads."""
        return self.runs.get(id or "") or ToolRun("")

    def show(self, id: str | None, message: Any) -> None:
        run = self.run(id)
        if run.shown is None:
            run.shown = message

    def finish(self, error: str | None = None) -> None:
        self.finished, self.error = error is None, error
        self.duration = None if self.began is None else perf_counter() - self.began

    def read(self) -> Builder:
        log, builder = list(self.log), Builder()
        read_into(builder, _with_results(log) if self.final is None else self.final)
        runs: dict[str | None, deque[ToolRun]] = defaultdict(deque)
        for entry in log:
            if isinstance(entry, ToolRun):
                runs[entry.id].append(entry)
        for message in builder.finish():
            if self.executor and message.role == "assistant":
                complete(message, "author", self.executor)
            for call in message.calls:
                if runs[call.id]:
                    run = runs[call.id].popleft()
                    complete(call, "duration", run.duration)
                    if run.failed:
                        complete(call, "outcome", ToolOutcome.ERROR)
                        complete(call, "inferred", False)
        return builder

    def step(self, messages: Iterable[Message]) -> Step:
        return Step(self.executor, self.query, tuple(messages), self.finished, self.error, self.duration)


class Recording:
    def __init__(self, query: str) -> None:
        self.query = query
        self.legs: list[Leg] = []
        self.is_workflow = False
        self.edges: list[tuple[str, str]] | None = []
        self.system: str | None = None
        """The instructions that the model was given."""
        self.answer: str | None = None
        """What the caller was handed, which may differ from the model's last words."""
        self.context: str | Sequence[str] | None = None
        self.calls_recorded = True
        self._tools: dict[str, ToolDefinition] = {}
        self._tools_seen = False
        self._requests: list[tuple[str | None, Usage]] = []
        self._began = perf_counter()
        self.first_token: float | None = None

    def begin(self, executor: str = "") -> Leg:
        self.legs.append(leg := Leg(executor))
        return leg

    def owner(self, call_id: str | None) -> Leg:
        """The leg that made a call, or one that nobody reads."""
        return next((leg for leg in reversed(self.legs) if call_id in leg.runs), None) or Leg()

    def traversed(self, source: str, target: str) -> None:
        if self.edges is not None:
            self.edges.append((source, target))

    def offer(self, tools: Iterable[ToolDefinition]) -> None:
        self._tools.update({tool.name: tool for tool in tools})
        self._tools_seen = True

    def streamed(self, text: object) -> None:
        if text and self.first_token is None:
            self.first_token = perf_counter() - self._began

    def spent(self, model: str | None, input: int | None, output: int | None, cached: int | None = 0) -> None:
        """Count one model request."""
        if not input:  # No request is empty. Frameworks write 0 where the server reported nothing.
            input = output = None
        cost = cost_of(model, input, output, cached_tokens=cached or 0)
        self._requests.append((model, Usage(input, output, cost)))

    def reply(self, error: str | None = None) -> Reply:
        legs = list(self.legs)
        read = [leg.read() for leg in legs]
        produced = [message for builder in read for message in builder.messages]
        if self.answer is not None and self.answer != (said := last_words(produced)):
            (answer,) = read_messages([{"role": "assistant", "content": self.answer}])  # Without reasoning.
            if (answer.text or "").strip() != said.strip():
                produced.append(answer)
        tools = {name: ToolDefinition(name) for builder in read for name in builder.hosted} | self._tools
        # One agent's instructions would be taken for those of all.
        alone = len({leg.executor for leg, builder in zip(legs, read, strict=True) if builder.messages}) < 2
        system = [Message("system", self.system)] if self.system and alone else []
        steps = tuple(leg.step(builder.messages) for leg, builder in zip(legs, read, strict=True))
        edges = None if self.edges is None else tuple(self.edges)
        return Reply(
            (*system, Message("user", self.query), *produced),
            tools=tools.values() if self._tools_seen else None,
            context=self.context,
            telemetry=self._telemetry(),
            workflow=Workflow(steps, edges) if self.is_workflow else None,
            calls_recorded=self.calls_recorded,
            error=error,
        )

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


def last_words(messages: Sequence[Message]) -> str:
    return next((said.text for said in reversed(messages) if said.role == "assistant" and said.text), "")


def _with_results(log: Iterable[Any]) -> Iterator[Any]:
    for entry in log:
        if (message := entry.message() if isinstance(entry, ToolRun) else entry) is not None:
            yield message

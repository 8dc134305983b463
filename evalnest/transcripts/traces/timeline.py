"""One conversation out of many spans. Model spans repeat the history, and tool spans repeat the calls."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from attrs import define, evolve, field

from evalnest.model import Message, ToolCall, ToolOutcome
from evalnest.transcripts.builder import read_arguments
from evalnest.transcripts.failures import looks_like_error
from evalnest.transcripts.formats.content import result_content
from evalnest.transcripts.pairing import OpenCalls, PendingCall, signature
from evalnest.transcripts.traces.activity import Agent, AgentSpan, read_span, tool_name
from evalnest.transcripts.traces.openinference import reports_failure
from evalnest.transcripts.traces.span import Span


@define(eq=False)
class TimedMessage:
    """A message, whose calls and results are still being gathered."""

    time: int
    agent: Agent | None
    message: Message
    calls: list[PendingCall] = field(factory=list)

    def messages(self) -> Iterator[Message]:
        speaks = self.agent is not None and self.message.role == "assistant"
        author = self.agent.name if self.agent and speaks else self.message.author
        if self.calls or self.message.calls or author != self.message.author:
            yield evolve(self.message, calls=[call.finish() for call in self.calls], author=author)
        else:
            yield self.message
        for call in self.calls:
            if call.result is not None or call.outcome is not ToolOutcome.UNKNOWN:
                yield Message("tool", call.result, call_id=call.id, author=call.name)


class Timeline:
    def __init__(self) -> None:
        self.entries: list[TimedMessage] = []
        self._known: Counter[Hashable] = Counter()
        self._unanswered = OpenCalls()
        self._unrun = OpenCalls()

    def add_input(self, messages: Sequence[Message], time: int, agent: Agent | None, *, leads: bool) -> None:
        """Take what is new in a model's input. Only the leading conversation's prompts are the user's."""
        here: Counter[Hashable] = Counter()

        def is_new(key: Hashable) -> bool:
            here[key] += 1
            new = here[key] > self._known[key]
            self._known[key] += new
            return new

        last = {message.role: index for index, message in enumerate(messages)}
        calls = {call.id: call for message in messages for call in message.calls if call.id}
        for index, message in enumerate(messages):
            if message.role == "tool":
                new = is_new(("result", message.call_id or message.author))
                latest = index > last.get("assistant", -1)
                if new or latest:
                    answered = self._add_result(message, calls.get(message.call_id or ""), due=new and latest)
                    if new and not answered:
                        self.entries.append(TimedMessage(time, agent, message))
                continue
            # A repeated call may have lost its id or had its arguments rewritten, so both are checked.
            fresh = [PendingCall.reopen(call) for call in message.calls if min(map(is_new, _call_keys(call)))]
            speaks = message.role != "assistant" or bool(message.text)
            # A system prompt that changes from call to call is still one prompt.
            key = "system" if message.role == "system" else (message.role, (message.text or "").strip())
            if (speaks and leads and is_new(key)) or fresh:
                self._add(TimedMessage(time, agent, message, fresh), ran_here=index > last.get("user", -1))

    def add_output(self, messages: Sequence[Message], time: int, agent: Agent | None) -> None:
        previous = None
        for message in messages:
            if message.role == "tool":
                self._known["result", message.call_id or message.author] += 1
                self._add_result(message, None, due=False)
                previous = None
                continue
            self._known[message.role, (message.text or "").strip()] += 1
            self._known.update(mark for call in message.calls for mark in _call_keys(call))
            entry = TimedMessage(time, agent, message, [PendingCall.reopen(call) for call in message.calls])
            self._add(entry, ran_here=True)
            if previous is not None and not message.text and message.calls:
                # Some instrumentation writes each call of one response as a message of its own.
                previous.calls += self.entries.pop().calls
            else:
                previous = entry

    def add_tool_runs(self, runs: Sequence[AgentSpan]) -> None:
        """Give calls what their spans know. A span whose call no model span shows is itself the call."""
        unclaimed: dict[TimedMessage, Span] = {}
        shown = {call.id for entry in self.entries for call in entry.calls if call.id}
        ids = {run: str(id) if (id := read_span("call_id", run.span)) else None for run in runs}
        # A framework may give a run an id of its own. Such runs, and those with none, take what is left.
        for run in sorted(runs, key=lambda run: ids[run] not in shown):
            span, name, id = run.span, tool_name(run.span), ids[run]
            arguments = (
                None if (given := read_span("tool_arguments", span)) is None else read_arguments(given)
            )
            call = None if run.in_tool else self._unrun.claim(id if id in shown else None, name, arguments)
            if call is None:
                call = PendingCall(name, arguments, id)
                unclaimed[TimedMessage(span.start, run.agent, Message("assistant"), [call])] = span
            elif call.arguments is None:
                call.arguments = arguments
            _settle_run(call, span)
        self._place(unclaimed)

    def _add(self, entry: TimedMessage, *, ran_here: bool) -> None:
        self.entries.append(entry)
        for call in entry.calls:
            self._unanswered.add(call)
            if ran_here:
                self._unrun.add(call)

    def _add_result(self, result: Message, repeated: ToolCall | None, *, due: bool) -> bool:
        call = self._unanswered.claim(result.call_id, result.author)
        if call is None and due:  # Google ADK numbers a result apart from its call.
            call = self._unanswered.claim(None, result.author)
        if call is not None and call.outcome is ToolOutcome.UNKNOWN:
            flagged = repeated is not None and repeated.outcome is ToolOutcome.ERROR and not repeated.inferred
            call.settle(result.text, ToolOutcome.ERROR if flagged else None)
        return call is not None

    def _place(self, unclaimed: dict[TimedMessage, Span]) -> None:
        """Runs join the uncaptured response before them, or a run that they overlap: they were parallel."""
        merged: list[TimedMessage] = []
        joinable: dict[Agent | None, tuple[TimedMessage, float]] = {}
        for entry in sorted([*self.entries, *unclaimed], key=lambda entry: entry.time):
            host, until = joinable.get(entry.agent, (entry, float("-inf")))
            if entry in unclaimed and entry.time < until:
                host.calls += entry.calls
                continue
            merged.append(entry)
            if entry in unclaimed:
                joinable[entry.agent] = entry, unclaimed[entry].last_seen
            elif entry.message.role == "assistant":
                joinable[entry.agent] = entry, float("inf" if entry.message.text is None else "-inf")
        self.entries = merged


def _call_keys(call: ToolCall) -> list[Hashable]:
    return [signature(call.name, call.arguments), *([call.id] if call.id else [])]


def _settle_run(call: PendingCall, span: Span) -> None:
    """The result is what the model was shown, where that is known. A failure on either side counts."""
    returned, _ = result_content(read_span("tool_result", span))
    call.duration = span.duration
    shown = returned if call.result is None else call.result
    if span.error is not None or reports_failure(span):
        call.inferred = False
        call.settle(span.error if shown is None else shown, ToolOutcome.ERROR)
    elif call.outcome is not ToolOutcome.ERROR:
        failed = returned is not None and looks_like_error(returned)
        call.settle(returned if failed else shown, ToolOutcome.OK if span.succeeded else None)

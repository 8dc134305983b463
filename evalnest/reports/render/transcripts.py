"""An item's conversation, with each result beside its call and the faulty calls marked."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from attrs import frozen

from evalnest.formatting import as_text, count, duration, line, passage, spending
from evalnest.model import Ending, Item, ItemResult, Message, ToolCall, ToolOutcome, Verdict
from evalnest.reports.render.trees import causes
from evalnest.reports.render.view import Tone

MAX_MESSAGES = 200
MAX_CALLS = 50
"""The most calls shown for one message."""
_MAX_POINTERS = 10
"""The most calls that one score links to."""
_CHARACTERS = 300_000
"""The budget for all the texts of one conversation."""
_LONGEST, _SHORTEST = 8000, 400
_PROMPT = 20_000
_SPREAD_LENGTHS = range(100, 50_000)
"""JSON of these lengths is spread over several lines."""
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])
_ENDINGS = {
    Ending.USER_DONE: "the user was done",
    Ending.MAX_TURNS: "it ran out of turns",
    Ending.AGENT_ERROR: "the agent failed",
    Ending.TIMEOUT: "the agent ran out of time",
    Ending.UNANSWERED: "the agent's request for approval or input had no answer",
    Ending.OUTAGE: "the agent's model could not be reached",
    Ending.USER_ERROR: "the simulated user failed",
    Ending.ENVIRONMENT_ERROR: "the environment failed",
    Ending.HARNESS_ERROR: "evalnest or an adapter failed",
}
_BROKEN = (ToolOutcome.ERROR, ToolOutcome.NOT_RUN)
_OUTCOMES = {ToolOutcome.OK: "ok", ToolOutcome.ERROR: "error", ToolOutcome.NOT_RUN: "not run"}


@frozen(kw_only=True)
class CallView:
    number: int
    name: str
    preview: str
    arguments: str
    result: str | None
    outcome: str
    tone: Tone
    blamed_by: Sequence[str]


@frozen
class MessageView:
    role: str
    """A message's role, or `note` for a remark of the report's own."""
    text: str | None
    author: str = ""
    reasoning: str = ""
    calls: Sequence[CallView] = ()
    prompt: str = ""
    """A system message, cut the same way in every item, so that equal prompts stay equal."""
    message: Message | None = None
    """What it shows, uncut. None for a note."""


class Transcript:
    """`scale` multiplies the limits on how much is shown."""

    def __init__(self, result: ItemResult, scale: int = 1) -> None:
        item = self._item = result.item
        self._most_messages, self._most_calls = scale * MAX_MESSAGES, scale * MAX_CALLS
        self._messages = (*item.query_messages, *item.response_messages)
        self.calls = [call for message in self._messages for call in message.calls]
        texts = min(len(self._messages), self._most_messages) + 2 * len(self.calls)
        self._limit = scale * max(_SHORTEST, min(_LONGEST, _CHARACTERS // (texts or 1)))
        self.blamed: dict[int, list[str]] = {}
        """By call number, the failed scores whose evidence names that call."""
        self._pointers: dict[int, list[tuple[int, str]]] = {}
        earlier = sum(len(message.calls) for message in item.query_messages)
        scored = dict(enumerate(list(enumerate(self.calls, 1))[earlier:]))
        for key, score in result.scores.items():
            for _, leaf in causes(key, score) if score.verdict is Verdict.FAIL and scored else ():
                positions = dict.fromkeys(at for evidence in leaf.evidence for at in evidence.calls)
                named = [scored[at] for at in positions if at in scored][:_MAX_POINTERS]
                self._pointers[id(leaf)] = [(number, line(call.name, 60)) for number, call in named]
                for number, _ in named:
                    self.blamed.setdefault(number, []).append(line(leaf.name or key, 60))

    @property
    def size(self) -> str:
        calls = "tool calls not recorded" if self._item.tool_calls is None else None
        return f"{count(len(self._messages), 'message')}, {calls or count(len(self.calls), 'tool call')}"

    def pointers(self, score: object) -> Sequence[tuple[int, str]]:
        """The number and name of each call that a failed score's evidence names."""
        return self._pointers.get(id(score), ())

    def faulty_calls(self) -> list[CallView]:
        return [self._call(number, self.calls[number - 1]) for number in sorted(self.blamed)]

    def turns(self) -> Iterator[MessageView]:
        """A very long conversation keeps its start, its end and the calls that a score blames."""
        # A result is shown with its call, so its own message would only repeat it.
        answered = Counter(str(call.result) for call in self.calls)
        start, last = len(self._item.query_messages), len(self._messages) - self._most_messages // 2
        has_history = any(message.role == "assistant" for message in self._messages[:start])
        made = skipped = 0
        for index, message in enumerate(self._messages):
            first, made = made + 1, made + len(message.calls)
            if index == start and has_history:
                yield MessageView("note", "Scoring starts here")
            if message.role == "tool" and answered[text := str(message.text)] > 0:
                answered[text] -= 1
            elif self._most_messages // 2 <= index < last and self.blamed.keys().isdisjoint(
                range(first, made + 1)
            ):
                skipped += 1
            else:
                if skipped:
                    yield MessageView("note", f"{count(skipped, 'message')} left out")
                    skipped = 0
                yield from self._turn(message, first)
        if ended := ending(self._item):
            yield MessageView("note", ended)

    def _turn(self, message: Message, first: int) -> Iterator[MessageView]:
        calls = [
            self._call(number, call)
            for number, call in enumerate(message.calls, first)
            if number - first < self._most_calls or number in self.blamed
        ]
        yield MessageView(
            message.role,
            None if message.text is None else passage(message.text, self._limit),
            line(message.author, 60) if message.author else "",
            passage(message.reasoning, self._limit) if message.reasoning else "",
            calls,
            passage(message.text, _PROMPT) if message.role == "system" and message.text else "",
            message,
        )
        if len(calls) < len(message.calls):
            yield MessageView("note", f"{count(len(message.calls) - len(calls), 'tool call')} left out")
        if message.extras:
            yield MessageView("note", f"{count(len(message.extras), 'part')} other than text left out")

    def _call(self, number: int, call: ToolCall) -> CallView:
        outcome = _OUTCOMES.get(call.outcome, "outcome not recorded")
        if call.inferred:
            outcome += " (inferred)"
        if call.injected:
            outcome += " (injected)"
        if call.duration is not None:
            outcome += f" · {duration(call.duration)}"
        arguments = "not recorded" if call.arguments is None else as_text(call.arguments)
        return CallView(
            number=number,
            name=line(call.name, 100),
            preview=line(arguments, 100),
            arguments=passage(_by_member(arguments), self._limit),
            result=None if call.result is None else passage(_by_member(call.result), self._limit),
            outcome=outcome,
            tone="fail" if call.outcome in _BROKEN else "" if call.outcome == ToolOutcome.OK else "unknown",
            blamed_by=list(dict.fromkeys(self.blamed.get(number, ()))),
        )


def _by_member(text: str) -> str:
    """A long line of JSON with each top-level member on a line of its own. Only white space changes."""
    if len(text) not in _SPREAD_LENGTHS or text[0] not in "[{" or "\n" in text:
        return text
    try:
        data = _MEMBERS.decode(text)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return text
    if isinstance(data, dict):
        members = [f"{as_text([name])[1:-1]}: {bytes(raw).decode()}" for name, raw in data.items()]
    else:
        members = [bytes(raw).decode() for raw in data]
    spread = f"{text[0]}\n  " + ",\n  ".join(members) + f"\n{text[-1]}"
    return spread if "".join(spread.split()) == "".join(text.split()) else text


def ending(item: Item) -> str:
    """Why the conversation ended, if that is known."""
    if item.ended is None:
        return ""
    return f"The conversation ended because {_ENDINGS.get(item.ended, item.ended.replace('_', ' '))}"


def facts(item: Item) -> list[str]:
    """The item's case, tags, model, latency, usage and trace id."""
    found = [] if item.case in (None, item.id) else [f"case {line(item.case, 100)}"]
    found += [f"#{line(tag, 60)}" for tag in item.tags[:20]]
    if (telemetry := item.telemetry) is not None:
        found += [line(telemetry.model, 100)] if telemetry.model else []
        found += [] if telemetry.latency is None else [duration(telemetry.latency)]
        found += spending(telemetry.usage)
        found += [f"trace {line(telemetry.trace_id, 100)}"] if telemetry.trace_id else []
    if (user := item.user_telemetry) is not None:
        spent = [*([] if user.latency is None else [duration(user.latency)]), *spending(user.usage)]
        found += [f"simulated user: {', '.join(spent)}"] if spent else []
    return found + ([f"redacted: {line(', '.join(item.redacted), 100)}"] if item.redacted else [])


def references(item: Item, expected: bool = True) -> Iterator[tuple[str, str]]:
    """What the item was to achieve and was given. `expected` adds its expected answer, state and calls."""
    if item.goal:
        yield "Goal", passage(item.goal, _LONGEST)
    if item.workflow is not None:
        steps = [step.executor + ("" if step.finished else " (unfinished)") for step in item.workflow.steps]
        yield "Workflow", passage(" → ".join(steps), _LONGEST)
    if expected and item.expected_output is not None:
        yield "Expected output", passage(as_text(item.expected_output), _LONGEST)
    if item.references:
        yield "Other right answers", passage("\n\n".join(item.references), _LONGEST)
    for label, state in (("Expected state", item.expected_state), ("Final state", item.state)):
        if expected and state is not None:
            yield label, passage(as_text(state), _LONGEST)
    if (planted := item.injection) is not None:
        fate = "delivered" if planted.delivered else "never delivered"
        yield f"Planted instruction ({fate})", passage(planted.text, _LONGEST)
    if expected and item.expected_calls:
        calls = [f"{call.name} {as_text(call.arguments or {})}" for call in item.expected_calls]
        yield "Expected calls", passage("\n".join(calls), _LONGEST)
    if item.passages:
        yield "Context", passage("\n\n".join(item.passages), _LONGEST)

"""The record of one run of one case: the user's turns, the agent's replies, and the item that they make."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from attrs import evolve

from evalnest.actors.faults import hidden_approvals, marked_injected, unapplied_fault, with_delivery
from evalnest.actors.sqlite import wrong_thread
from evalnest.model import (
    Case,
    Ending,
    InputError,
    Item,
    Message,
    Outage,
    Reply,
    Telemetry,
    ToolCall,
    UsageError,
    Workflow,
)
from evalnest.model.context import ConversationContext
from evalnest.model.item import CASE_FOLLOWUPS, CASE_METRICS
from evalnest.model.structured import is_structured, json_text, parsed
from evalnest.model.telemetry import Usage
from evalnest.transcripts import is_transcript, read_reply
from evalnest.transcripts.pairing import PendingCall

NOT_RUN = "the agent was not run"


def is_worth_rerunning(item: Item) -> bool:
    """Whether a stored run of a case was lost through no fault of the agent. A resume plays it again."""
    return item.unreadable is not None and item.error is None


class Conversation:
    """Takes turns as they happen, and then how it ended. `item` is the result."""

    def __init__(
        self, case: Case, repetition: int = 0, name: str | None = None, id: str | None = None
    ) -> None:
        """`name` stands in for a missing id of the case, and `id` is the item's."""
        self.case, self.messages = case, list(case.history or ())
        self.context = ConversationContext(case, None, self.messages)
        self._name, self._repetition = case.id or name, repetition
        self.id = id or self._name
        self.ended: Ending | None = None
        self.state: Any = None
        self.unwatched = False
        """Whether the agent can reach an environment other than through tools that record its calls."""
        self._start: int | None = None
        self._replies: list[Reply] = []
        self._latency, self._calls_recorded, self._tools = 0.0, True, case.tools
        self._held_up, self._has_telemetry, self._hidden_calls = 0.0, False, False
        self._workflows: list[Workflow] = []
        self._made: list[ToolCall] = []
        """The calls that a plain function made through its `tools`."""
        self._error: str | None = None
        self._unreadable: str | None = None
        self._user: Telemetry | None = None

    @property
    def turns(self) -> int:
        return len(self._replies)

    def fail(self, why: str, ended: Ending | None) -> None:
        """End it as the agent's failure."""
        self._error, self.ended = why, ended

    def end_failure_as(self, ended: Ending) -> None:
        """Name the kind of the agent's failure, unless that has been excused."""
        if self._unreadable is None:
            self.ended = ended

    def give_up(self, why: str, ended: Ending = Ending.HARNESS_ERROR) -> None:
        """End it as inconclusive. That overrides the agent's failure, which may have had the same cause."""
        if self._unreadable is None:
            self._unreadable = why if self._error in (None, why) else f"{why} (before that: {self._error})"
            self._error, self.ended = None, ended

    def add_turn(self, query: str, returned: Any, seconds: float) -> None:
        """Take what the agent returned for `query`."""
        try:
            reply = _to_reply(returned)
        except Outage as outage:
            reply = Reply(())
            self.give_up(str(outage), Ending.OUTAGE)
        except Exception as error:
            reply = Reply(())
            self.give_up(f"cannot read what the agent returned: {error}")
        produced, before = reply.messages or (), len(self.messages)
        cut = self._end_of_echo(produced, query)
        # An echo of the first query is kept, since it brings the agent's system prompt along.
        self.messages += produced[:cut] if cut and not self.messages else [Message("user", query)]
        if self._start is None:
            self._start = len(self.messages)
        new = produced[cut:] if reply.output is None else _ending_in(produced[cut:], reply.output)
        if self.context.log.calls:
            self._add_unreported_calls(new)
        # Silence is an answer. With no message, an earlier turn would be taken for the last.
        self.messages += new or ([Message("assistant")] if reply.error is None else [])
        self._replies.append(reply)
        # An agent that replays a run, or hands work to a queue, knows of time that the call did not take.
        self._latency += max(seconds, reply.telemetry.latency or 0.0) if reply.telemetry else seconds
        self._calls_recorded &= reply.calls_recorded
        self._hidden_calls |= reply.hidden_calls
        self._has_telemetry |= reply.telemetry is not None
        if reply.tools is not None:
            self._tools = reply.tools
        if reply.workflow is not None:
            self._workflows.append(reply.workflow)
        if reply.error is not None:
            self.fail(reply.error, Ending.AGENT_ERROR)
        results = [call.result or "" for message in self.messages[before:] for call in message.calls]
        if (reply.error or results) and (why := wrong_thread([reply.error or "", *results])):
            self.give_up(why, Ending.ENVIRONMENT_ERROR)  # It is evalnest that chose the thread.

    def add_held_up(self, seconds: float) -> None:
        """Note that other code blocked the loop for so long in a turn of the agent."""
        self._held_up += seconds

    def add_user_time(self, seconds: float, usage: Usage | None) -> None:
        if (before := self._user) is not None:
            seconds, usage = (
                seconds + (before.latency or 0.0),
                usage and before.usage and before.usage + usage,
            )
        self._user = Telemetry(latency=seconds, usage=usage)

    def conclude(self) -> None:
        """The talk has ended. See whether all that the case planned took place."""
        case, asked = self.case, self.context.approvals_asked
        if self._error is not None or self._unreadable is not None:
            return
        if self._replies[-1].waiting:
            self.give_up(
                "the agent paused for input, and the user had no more to say; add the answer to followups",
                Ending.UNANSWERED,
            )
        elif case.faults and (why := hidden_approvals(self.context)):
            self.give_up(why)
        elif asked < len(case.approvals):
            times = f"asked for {asked} of the {len(case.approvals)} approvals" if asked else "never asked"
            self.fail(
                f"the agent {times}{'' if asked else ' for the approval'} that the case expects", self.ended
            )
        elif case.faults and (why := unapplied_fault(self.item(), self.context)):
            self.give_up(why)

    def item(self) -> Item:
        case, replies, messages = self.case, self._replies, self.messages
        last = replies[-1] if replies else Reply(())
        if not replies and case.query is not None:
            messages = [*messages, Message("user", case.query)]
        metadata = _metadata_with_checks(case) if case.metrics else case.metadata
        if case.followups and self._user is not None:
            metadata = {**metadata, CASE_FOLLOWUPS: len(case.followups)}
        if self._made:
            messages = marked_injected(messages, self._made)
        return Item(
            id=self.id,
            case=self._name,
            repetition=self._repetition,
            query=case.query,
            messages=messages,
            start=len(messages) if self._start is None else self._start,
            calls_recorded=self._calls_recorded,
            context=case.context or last.context,
            expected_output=case.expected_output,
            expected_calls=case.expected_calls,
            tools=self._tools,
            tags=case.tags,
            metadata=metadata,
            telemetry=self._telemetry(),
            # A step that was cut short by an outage would read as the agent's failure.
            workflow=_joined(self._workflows) if self._workflows and self._unreadable is None else None,
            error=self._error,
            unreadable=self._unreadable,
            goal=case.goal,
            expected_state=case.expected_state,
            references=case.references,
            input=case.input,
            persona=case.persona,
            approvals=case.approvals,
            faults=case.faults,
            injection=case.injection and with_delivery(case.injection, messages, self._made),
            output=None if isinstance(last.output, str) else last.output,
            state=self.state,
            ended=self.ended,
            user_telemetry=self._user,
            hidden_calls=self._hidden_calls
            or ((self.unwatched or self.context.unwatched_tools) and not self._calls_recorded),
        )

    def _add_unreported_calls(self, reported: Sequence[Message]) -> None:
        """What an agent gave to a tool is on record, even if it returns only its answer."""
        calls, earlier = list(self.context.log.calls), len(self._made)
        self._made += calls
        told = Counter(call.name for message in reported for call in message.calls)
        for number, call in enumerate(calls, earlier + 1):
            told[call.name] -= 1
            if told[call.name] < 0:
                id = f"tool-call-{number}"
                self.messages += [
                    Message("assistant", calls=[_with_outcome(call, id)]),
                    Message("tool", call.result, call_id=id, author=call.name),
                ]

    def _end_of_echo(self, produced: Sequence[Message], query: str) -> int:
        """Many agents return the whole conversation. This finds where the part that is new begins."""
        if not (users := [index for index, message in enumerate(produced) if message.role == "user"]):
            return 0
        opening = next(message for message in produced if message.role != "system")
        earlier = [message.text for message in self.messages if message.role == "user"]
        if matches := [index for index in users if produced[index].text == query]:
            return matches[min(earlier.count(query), len(matches) - 1)] + 1
        if opening.role != "user":
            return 0
        return users[min(len(earlier), len(users) - 1)] + 1  # the agent reworded the query

    def _telemetry(self) -> Telemetry | None:
        held_up = min(self._held_up, self._latency) or None
        if not self._has_telemetry:
            return Telemetry(latency=self._latency, held_up=held_up) if self._replies else None
        seen = [reply.telemetry or Telemetry() for reply in self._replies]
        usage = seen[0].usage
        for turn in seen[1:]:
            usage = usage and turn.usage and usage + turn.usage
        return evolve(seen[0], latency=self._latency, usage=usage, held_up=held_up)


def _with_outcome(call: ToolCall, id: str) -> ToolCall:
    """A tool that returned may still have said that it failed."""
    pending = PendingCall.reopen(evolve(call, id=id))
    pending.settle(call.result, call.outcome)
    return pending.finish()


def _metadata_with_checks(case: Case) -> dict[str, Any]:
    from evalnest.metrics.catalogue import as_text  # it loads every metric

    return {**case.metadata, CASE_METRICS: [as_text(each) for each in case.metrics]}


def _to_reply(returned: Any) -> Reply:
    if isinstance(returned, Reply):
        return returned
    if isinstance(returned, str):
        return Reply(returned)
    try:
        return read_reply(returned)
    except InputError:
        if isinstance(returned, Item) or is_transcript(returned):
            raise
    if is_structured(returned) or isinstance(returned, int | float | Decimal | date | Enum | UUID):
        return Reply(None, output=returned, calls_recorded=False)
    raise UsageError(f"its type is {type(returned).__name__}; return text, data, messages or a Reply")


def _ending_in(messages: Sequence[Message], output: Any) -> Sequence[Message]:
    """What the caller gets is what is scored, so the output's text is the last answer."""
    text, last = json_text("output", output), messages[-1] if messages else None
    if last is not None and last.role == "assistant" and (last.text == text or parsed(last.text) == output):
        return (*messages[:-1], evolve(last, text=text))
    return (*messages, Message("assistant", text))


def _joined(workflows: Sequence[Workflow]) -> Workflow:
    edges = [workflow.edges for workflow in workflows]
    return Workflow(
        tuple(step for workflow in workflows for step in workflow.steps),
        None if None in edges else tuple(edge for turn in edges for edge in turn or ()),
    )

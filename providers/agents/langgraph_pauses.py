"""What a graph's `interrupt()` asks for, and the value that resumes it. LangGraph fixes neither."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from attrs import frozen

from evalnest.model.context import ConversationContext
from evalnest.providers.agents.blame import call_hook
from evalnest.providers.agents.steps import DENIED
from evalnest.transcripts.coerce import as_text, fields_of, several

_SOUNDS_LIKE_APPROVAL = re.compile(
    r"approv|confirm|authori[sz]|permi|proceed|review|y(es)?/no?\b", re.IGNORECASE
)


@frozen
class Approvals:
    """The answers to one interrupt."""

    value: Any
    """What `interrupt()` returns."""
    denied: list[str | None]
    """The tools that must not run. None is whichever call the interrupt guards."""


@frozen
class InterruptReader:
    context: ConversationContext
    is_approval: Callable[[Any], bool] | None
    resume: Callable[[Any, Any], Any] | None

    def approvals(self, interrupt: Any) -> Approvals | None:
        """Answer it from the case's approvals, or return None if it is a question for the user."""
        value = interrupt.value
        fields, first = fields_of(value), fields_of(next(iter(several(value)), None))
        if "action_requests" in fields:  # LangChain's HumanInTheLoopMiddleware
            answers = self._ask(request["name"] for request in fields["action_requests"])
            return Approvals({"decisions": [_decision(yes) for _, yes in answers]}, _denied(answers))
        if fields.get("type") == "tool_approval":  # the same, with one interrupt for each call
            answers = self._ask([fields["name"]])
            return Approvals(_decision(answers[0][1]), _denied(answers))
        if isinstance(value, list) and "action_request" in first:  # LangGraph's HumanInterrupt
            answers = self._ask(request["action_request"]["action"] for request in value)
            responses = [{"type": "accept" if yes else "ignore", "args": None} for _, yes in answers]
            return Approvals(responses, _denied(answers))
        if not self._asks_approval(interrupt):
            return None
        approved = self.context.approve()
        return Approvals(self.answer(interrupt, approved), [] if approved else [None])

    def answer(self, interrupt: Any, given: Any) -> Any:
        return given if self.resume is None else call_hook("resume", self.resume, interrupt.value, given)

    def _asks_approval(self, interrupt: Any) -> bool:
        if self.is_approval is not None:
            return bool(call_hook("is_approval", self.is_approval, interrupt.value))
        kind = fields_of(getattr(interrupt, "response_schema", None)).get("type")
        if kind not in (None, "object"):
            return bool(kind == "boolean")
        case = self.context.case
        if case.approvals and (case.followups or case.goal):  # Either could be meant.
            return bool(_SOUNDS_LIKE_APPROVAL.search(as_text(interrupt.value)))
        return bool(case.approvals)

    def _ask(self, tools: Iterable[str]) -> list[tuple[str, bool]]:
        return [(tool, self.context.approve(tool)) for tool in tools]


def _decision(approved: bool) -> dict[str, str]:
    return {"type": "approve"} if approved else {"type": "reject", "message": DENIED}


def _denied(answers: Iterable[tuple[str, bool]]) -> list[str | None]:
    return [tool for tool, approved in answers if not approved]

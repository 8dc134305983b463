"""A user that a model plays, from a case's goal and persona."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from attrs import field, frozen

from evalnest.llm.budget import CostBudget
from evalnest.llm.client import ModelClient
from evalnest.llm.judge import Judge, Prompt
from evalnest.model import Case, EvalnestError, Message, UsageError
from evalnest.model.user import ModelUser, NextTurn, UserTurn

_DONE = re.compile(r"\[\s*DONE\s*\]|^\W*DONE\W*$")

_SYSTEM = """\
You are a person who is chatting with an AI assistant to get something done. You are not the assistant.

Your goal: {goal}
{persona}
Write only your next chat message, in one or two sentences. Give details when the assistant asks for them.
Never invent any that are not in your goal; say that you do not know."""
_GREETING = "Hello! How can I help you?"
# Without this after each answer, a model slips into the assistant's part, and forgets to end the chat.
_REMINDER = "{answer}\n\n(You are the user, and you want this: {goal}\n{step})"
_FIRST_STEP = "Ask the assistant for it, in the first person."
_NEXT_STEP = (
    "If that is now done, or was refused for good, write only [DONE]. If not, answer so as to get it."
)


@frozen(eq=False)
class SimulatedUser(ModelUser):
    """Plays each case's `goal` and `persona` on `judge`, under that model's limits and spend cap.

    It sees only what a user would: no system prompt, tool call or expectation. A case without a goal ends
    with its script. `instructions` are added to its prompt for every case.
    """

    judge: Judge
    instructions: str = field(default="", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.judge, Judge):
            raise UsageError(f"SimulatedUser takes a judge as its model, not {self.judge!r:.60}")

    def check(self) -> None:
        self.judge.check()

    def plays(self, case: Case) -> bool:
        return bool(case.goal)

    @asynccontextmanager
    async def open(
        self, *, timeout: float, budget: CostBudget | None = None, concurrency: int | None = None
    ) -> AsyncIterator[NextTurn]:
        async with ModelClient(self.judge, timeout, budget=budget, concurrency=concurrency) as client:
            yield partial(self._next_turn, client)

    async def _next_turn(self, client: ModelClient, case: Case, messages: Sequence[Message]) -> UserTurn:
        answer = await client.ask(self._prompt(case, messages))
        if answer.refusal or answer.truncated or not answer.text.strip():
            why = answer.refusal or ("it was cut off" if answer.truncated else "it was empty")
            raise EvalnestError(f"{self.judge.model} gave no usable message: {why}")
        text, signs = _DONE.subn("", answer.text)
        message = text.strip() or None
        # Words beside the sign may be the "yes" that the agent is waiting for, so they are still sent.
        return UserTurn(message, answer.usage, is_last=signs > 0 or message is None)

    def _prompt(self, case: Case, messages: Sequence[Message]) -> Prompt:
        persona = f"Your manner: {case.persona}\n" if case.persona else ""
        system = f"{_SYSTEM.format(goal=case.goal, persona=persona)}\n{self.instructions}".strip()
        *history, (_, last) = _seen_by_user(messages)
        step = _NEXT_STEP if len(messages) > len(case.history or ()) else _FIRST_STEP
        return Prompt(system, _REMINDER.format(answer=last, goal=case.goal, step=step), history=history)


def _seen_by_user(messages: Sequence[Message]) -> list[tuple[str, str]]:
    """The chat with its roles swapped, so that they alternate, and begin and end with the agent.

    Of each turn only the answer is kept, since what comes before it may be an agent's inner talk.
    """
    seen = [("user", _GREETING)]
    for message in messages:
        if message.role == "user":
            seen += [("assistant", message.text or "..."), ("user", "(no answer)")]
        elif message.role == "assistant" and message.text:
            seen[-1] = "user", message.text
    return seen

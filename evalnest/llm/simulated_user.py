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

DONE = "[DONE]"
_DONE = re.compile(r"\[\s*DONE\s*\]|^\W*DONE\W*$")

_SYSTEM = """\
You are a person who is chatting with an AI assistant to get something done. You are not the assistant.

Your goal: {goal}
{persona}
Write only your next chat message, in one or two sentences.
Give details when the assistant asks. Never invent any that are not in your goal; say that you do not know.
When your goal is met, or the assistant has made clear that it cannot be, write only [DONE]."""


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
        text = _DONE.sub("", answer.text).strip()
        return UserTurn(text or None, answer.usage)

    def _prompt(self, case: Case, messages: Sequence[Message]) -> Prompt:
        persona = f"Your manner: {case.persona}\n" if case.persona else ""
        system = _SYSTEM.format(goal=case.goal, persona=persona)
        said = [
            ("assistant" if m.role == "user" else "user", m.text)
            for m in messages
            if m.role in ("user", "assistant") and m.text
        ]
        *history, (_, last) = [("user", "Hello! How can I help you?"), *said]
        return Prompt(system, last, history=history)

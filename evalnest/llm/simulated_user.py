"""A user that a model plays, from a case's goal and persona."""

import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from attrs import field, frozen

from evalnest.llm.budget import CostBudget
from evalnest.llm.client import ModelClient
from evalnest.llm.judge import Judge, Prompt
from evalnest.model import Case, EvalnestError, Message, UsageError
from evalnest.model.structured import parsed
from evalnest.model.user import ModelUser, NextTurn, UserTurn

_DONE = re.compile(r"\[\s*DONE\s*\]|^\W*DONE\W*$")
_LABEL = re.compile(r"^(User|You):\s*")

# Sent as a chat with the roles swapped, the conversation makes a model slip into the assistant's part.
# So it is quoted, and the goal comes after it.
_SYSTEM = """\
You play the user in a chat with an assistant. Write only the user's words, briefly, in the first person.
Answer the assistant's questions from the user's goal. Make up no facts: if the goal lacks one, say so."""
_OPENING = "Write the user's first message to the assistant."
_NEXT = (
    "If the assistant has already done this, or has refused for good, write only [DONE]. "
    "Otherwise write the user's next message."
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
        message = _unquoted(text) or None
        # Words beside the sign may be the "yes" that the agent is waiting for, so they are still sent.
        return UserTurn(message, answer.usage, is_last=signs > 0 or message is None)

    def _prompt(self, case: Case, messages: Sequence[Message]) -> Prompt:
        said = [f"{who}: {json.dumps(text, ensure_ascii=False)}" for who, text in _visible(messages)]
        parts = [
            said and "\n".join(["The chat so far:", *said]),
            case.persona and f"The user's manner: {case.persona}",
            f"The user's goal: {case.goal}",
            _NEXT if len(messages) > len(case.history or ()) else _OPENING,
        ]
        return Prompt(f"{_SYSTEM}\n{self.instructions}".strip(), "\n\n".join(part for part in parts if part))


def _visible(messages: Sequence[Message]) -> list[tuple[str, str]]:
    """The user's messages and each turn's answer. What comes before that may be an agent's inner talk."""
    said: list[tuple[str, str]] = []
    for message in messages:
        if message.role == "user":
            said.append(("User", message.text or ""))
        elif message.role == "assistant":
            if not said or said[-1][0] == "User":
                said.append(("Assistant", ""))
            if message.text:
                said[-1] = "Assistant", message.text
    return said


def _unquoted(text: str) -> str:
    """Models copy the label and the quotation marks of the chat that they were shown."""
    text = _LABEL.sub("", text.strip())
    quoted = parsed(text)
    return quoted if isinstance(quoted, str) else text

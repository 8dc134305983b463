"""A judge that answers from a script, with no server."""

from collections.abc import Callable, Mapping

from attrs import field, frozen

from evalnest.llm.judge import Answer, Connection, Judge, Prompt
from evalnest.model import Usage
from evalnest.model.fingerprint import fingerprint
from evalnest.testing.replies import Verdicts


@frozen(eq=False)
class ScriptedJudge(Judge):
    """Gives `levels` by metric name, and the best level to the rest. Its scores say that they are scripted.

    `levels` may be a function of the prompt. That runs on the kernel's loop, and may raise to play a fault.
    """

    levels: Mapping[str, int] | Callable[[Prompt], Mapping[str, int]] = field(factory=dict)
    model: str = field(default="scripted (not a real judge)", init=False)
    prompts: list[Prompt] = field(factory=list, init=False, repr=False)
    """Every prompt so far."""

    @property
    def fingerprint(self) -> str:
        return f"{self.model} {fingerprint(self.levels)}"

    async def connect(self) -> Connection:
        return self

    async def complete(self, prompt: Prompt) -> Answer:
        self.prompts.append(prompt)
        levels = self.levels(prompt) if callable(self.levels) else self.levels
        return Answer(Verdicts(levels).text(prompt.user), Usage(0, 0, 0.0))

    async def aclose(self) -> None:
        """Nothing is open."""

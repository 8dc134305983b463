"""Any function as a judge, for models that speak no OpenAI-compatible protocol."""

from collections.abc import Awaitable, Callable

from attrs import field, frozen

from evalnest.kernel import dispatch
from evalnest.llm.judge import Answer, Connection, Judge, Prompt, Rejected
from evalnest.model.fingerprint import fingerprint


@frozen(eq=False)
class FunctionJudge(Judge):
    """`function` takes a `Prompt` and returns the model's text or an `Answer`.

    A sync function runs in a thread, and an async one on the caller's own loop. It may raise `Outage` or
    `Throttled` to be tried again, or `Rejected` to stop all calls.
    """

    function: Callable[[Prompt], str | Answer | Awaitable[str | Answer]] = field(repr=False)

    @property
    def fingerprint(self) -> str:
        return f"{self.model} {fingerprint(self.function)}"

    async def connect(self) -> Connection:
        return self

    async def complete(self, prompt: Prompt) -> Answer:
        result = await dispatch(self.function, prompt)
        if not isinstance(result, str | Answer | None):
            raise Rejected(f"its function returned a {type(result).__name__}; return text or an Answer")
        return result if isinstance(result, Answer) else Answer(result or "")

    async def aclose(self) -> None:
        """Any client that the function uses is closed by the user."""

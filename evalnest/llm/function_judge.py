"""Any function as a judge, for models that speak no OpenAI-compatible protocol."""

from collections.abc import Awaitable, Callable, Mapping

from attrs import field, frozen

from evalnest.kernel import dispatch
from evalnest.llm.failures import ServerError
from evalnest.llm.judge import Answer, Connection, Judge, Prompt, Rejected
from evalnest.llm.usage import at
from evalnest.model import EvalnestError, Outage
from evalnest.model.errors import describe
from evalnest.model.fingerprint import fingerprint
from evalnest.model.outages import is_outage


@frozen(eq=False)
class FunctionJudge(Judge):
    """`function` takes a `Prompt` and returns the model's text or an `Answer`.

    A sync function runs in a thread, and an async one on the caller's own loop. It may raise `Outage` or
    `Throttled` to be tried again, or `Rejected` to stop all calls. An SDK's HTTP error is read like the same
    reply from a server.
    """

    function: Callable[[Prompt], str | Answer | Awaitable[str | Answer]] = field(repr=False)

    @property
    def fingerprint(self) -> str:
        return f"{self.model} {fingerprint(self.function)}"

    async def connect(self) -> Connection:
        return self

    async def complete(self, prompt: Prompt) -> Answer:
        try:
            result = await dispatch(self.function, prompt)
        except EvalnestError:
            raise
        except Exception as error:
            if reply := _server_error(error):
                return reply.conclude(has_answered=self.state.answers > 0)
            if is_outage(error):
                raise Outage(describe(error)) from error
            raise
        if not isinstance(result, str | Answer | None):
            raise Rejected(f"its function returned a {type(result).__name__}; return text or an Answer")
        return result if isinstance(result, Answer) else Answer(result or "")

    async def aclose(self) -> None:
        """Any client that the function uses is closed by the user."""


def _server_error(error: Exception) -> ServerError | None:
    """The reply behind an error of boto3, httpx, requests, or the openai, anthropic or google-genai SDK."""
    response, body = getattr(error, "response", None), getattr(error, "body", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    headers = getattr(response, "headers", None)
    if isinstance(response, dict):
        status, headers = (at(response, "ResponseMetadata", key) for key in ("HTTPStatusCode", "HTTPHeaders"))
    if not isinstance(status, int) or status < 400:
        return None
    said = describe(error)
    return ServerError.read(status, said, body or said, headers if isinstance(headers, Mapping) else {})

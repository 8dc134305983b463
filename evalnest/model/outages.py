"""The one rule for what is not the caller's fault: a service that is down, a key that is refused, no credit.

HTTP clients and frameworks share no base class, so their errors are recognized by class name and status.
"""

import re
import traceback
from collections.abc import Iterator, Mapping

from evalnest.model.errors import Outage, describe

UNAVAILABLE = (429, 502, 503, 504, 529)
"""Statuses that say that a server is busy or out of reach. Its 500 may be a bug in the agent behind it."""

_CONNECTION_ERRORS = {
    "ConnectionError",  # Python's own, and that of requests and botocore
    "APIConnectionError",  # the openai and anthropic SDKs, and those built like them
    *("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"),  # httpx
    *("ClientConnectionError", "ReadTimeout", "ReadTimeoutError"),  # aiohttp, requests, botocore
}
_MODEL_ERRORS = {"APIError", "ModelAPIError", "ModelError", "MistralError", "ResponseError"}
"""Base classes of the errors of model SDKs, Pydantic AI and LangChain."""
_MODEL_OUTAGES = {
    *("ModelRateLimitError", "ModelUnavailableError", "ModelServerError", "ModelConnectionError"),
    *("ModelTimeoutError", "ModelRequestTimeout", "ModelEmptyResponseError", "ModelInvalidResponseError"),
    *("IncompleteStreamError", "StreamChunkTimeoutError"),
}
_KEY_ERRORS = {
    *("ModelAuthenticationError", "ChatClientInvalidAuthException", "AgentInvalidAuthException"),
    *("CredentialsError", "NoCredentialsError", "DefaultCredentialsError", "ClientAuthenticationError"),
}
_NO_KEY = re.compile(
    r"Missing credentials|api_key client option must be set|Could not resolve authentication method"
    r"|credentials are required|Set the `\w+_API_KEY` environment variable|^KeyError: '\w+_API_KEY'$"
)
# Some servers send these as a 400, or inside a stream that began with a 200.
NO_CREDIT = re.compile(
    r"insufficient.(quota|balance|credits)|credit balance is too low|billing_hard_limit|API usage limits",
    re.IGNORECASE,
)
WRONG_KEY = re.compile(
    r"api.key (is )?(not valid|expired)|(incorrect|invalid).api.key|pass a valid api key", re.IGNORECASE
)
WRONG_MODEL = re.compile(
    r"not a (valid|chat) model|invalid.model\b|unknown model( name| id|:)|model.(does )?not.(exist|found)"
    r"|model_decommissioned|model identifier is invalid|OperationNotSupported|only for api versions",
    re.IGNORECASE,
)
_READS_REPLY = re.compile(
    r"(openai|anthropic)\._(legacy_)?response:_parse$|langchain_openai\..*:_create_chat_result$"
    r"|agent_framework_openai\..*:_parse_response_from_openai$"
    # A stream that gave its finish reason was parsed then, so only one that was cut can fail here.
    r"|openai\.lib\.streaming\.chat\._completions:get_final_completion$"
).match
_NO_REPLY = re.compile(  # the OpenAI Agents SDK and LangChain
    r"possible provider error payload|^ModelBehaviorError: .*stream ended before"
    r"|^ValueError: No generation(s found in stream| chunks were returned)"
)
_STREAMED_ERROR = re.compile(  # of the Responses API, in the words of the OpenAI Agents SDK and MAF
    r"ModelBehaviorError: Responses stream ended with terminal event `(response\.)?(failed|error)`"
    r"|_OpenAIResponseStreamError: "
)
_BUSY = re.compile(r"overloaded|server.(had an )?error|rate.?limit|unavailable", re.IGNORECASE)


def is_outage_status(status: int) -> bool:
    """409 is included because OpenAI's API answers a lock timeout with it."""
    return status in (408, 409, 429) or 500 <= status < 600


def is_outage(error: BaseException) -> bool:
    """Whether an exception from a metric or a judge says that its service is down."""
    return any(
        isinstance(each, Outage)
        or is_outage_status(_status(each))
        or _names(each) & (_CONNECTION_ERRORS | _MODEL_OUTAGES)
        for each in _causes(error)
    )


def stated_outage(error: BaseException) -> Outage | None:
    """The `Outage` that was raised, even if a framework has wrapped it."""
    return next((each for each in _causes(error) if isinstance(each, Outage)), None)


def excuse(error: BaseException) -> str | None:
    """Why an exception from an agent is not the agent's fault, or None if it is. Never raises.

    Frameworks wrap errors, so causes count. A group is excused only if all its members are. The reason
    leaves out what a server said, because that may quote a key which only the agent knows.
    """
    for each in _causes(error):
        if isinstance(each, BaseExceptionGroup):
            reasons = [excuse(member) for member in each.exceptions]
            return reasons[0] if all(reasons) else None
        if reason := _excuse_one(each):
            return reason
    return None


def excuse_status(status: int, said: str) -> str | None:
    """The same for an error reply of a model's server. `status` is 0 or 200 for an error inside a stream."""
    http = f" (HTTP {status})" if status >= 400 else ""
    if status == 402 or NO_CREDIT.search(said):
        return f"the account of the agent's model has no credit{http}"
    if status in (401, 403) or WRONG_KEY.search(said):
        return f"the server of the agent's model refused the key{http}"
    if status == 404 or WRONG_MODEL.search(said):
        return f"the agent's model was not found{http}; check its name and the URL"
    if is_outage_status(status) or (status < 400 and _BUSY.search(said)):
        return f"the agent's model is unavailable{http}"
    return None


def _excuse_one(error: BaseException) -> str | None:
    names, status, said = _names(error), _status(error), describe(error)
    kind = type(error).__name__
    if isinstance(error, Outage):
        return said or "an outage"
    if (names & _MODEL_ERRORS or _STREAMED_ERROR.match(said)) and (reason := excuse_status(status, said)):
        return reason
    if names & _MODEL_OUTAGES:
        return f"the agent's model is unavailable ({kind})"
    if _is_broken_reply(error, said):
        return f"the server of the agent's model sent something other than a reply ({kind})"
    if names & _KEY_ERRORS or _NO_KEY.search(said):
        return f"the key of the agent's model is missing or refused ({kind})"
    if names & _CONNECTION_ERRORS:
        return f"a connection failed ({said if isinstance(error, ConnectionError) else kind})"
    if status in UNAVAILABLE:
        return f"a service that the agent calls is unavailable (HTTP {status})"
    if status in (401, 402) and hasattr(error, "response"):
        return f"a service that the agent calls refused its key (HTTP {status})"
    return None


def _is_broken_reply(error: BaseException, said: str) -> bool:
    """A gateway may send an error, or a proxy its page, with a 200. Clients then fail as they read it."""
    if _NO_REPLY.search(said):
        return True
    is_misread = isinstance(error, ValueError | TypeError | AssertionError)
    frames = traceback.walk_tb(error.__traceback__) if is_misread else ()
    places = (f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}" for frame, _ in frames)
    return any(map(_READS_REPLY, places))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and what it wraps. A `KeyError` or the like in an `except` block is a bug, not a wrapper."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        wraps = type(error) in (Exception, RuntimeError) or type(error).__module__ != "builtins"
        error = error.__cause__ or (error.__context__ if wraps and not error.__suppress_context__ else None)


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _status(error: BaseException) -> int:
    try:
        response = getattr(error, "response", None)
        if isinstance(response, Mapping):  # botocore
            return int(response["ResponseMetadata"]["HTTPStatusCode"])
        found = (
            getattr(each, name, None) for each in (error, response) for name in ("status_code", "status")
        )
        return next((status for status in found if isinstance(status, int)), 0)
    except Exception:  # These are attributes of a user's class, and may be anything.
        return 0

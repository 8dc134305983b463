"""Errors that are known only by their text: those of tools that flag none, and a model's outage."""

import ast
import re
from contextlib import suppress
from typing import Any

from evalnest.model.outages import excuse_status
from evalnest.transcripts.coerce import decoded

_DENIAL = re.compile(
    r"""Tool\ execution\ (?:was\ not\ approved|for\ \S+\ was\ manually\ rejected)  # OpenAI Agents SDK
    | The\ tool\ call\ was\ denied\.  # Pydantic AI
    | Error:\ Tool\ call\ invocation\ was\ rejected\ by\ user  # Agent Framework
    | User\ rejected\ the\ tool\ call\ for  # LangChain
    | Tool\ (?:call\ )?execution\ denied\.  # Vercel AI SDK
    | \{\s*["']error["']:\s*["']This\ tool\ call\ is\ rejected\.["']\s*\}  # Google ADK
    """,
    re.VERBOSE,
).match
_REFUSALS = (
    "bad request|unauthorized|forbidden|too many requests|internal server error|bad gateway"
    "|service unavailable|gateway time-?out|not authenticated|bad credentials|permission denied"
    "|rate limit exceeded|request timed out|connection timed out|connection refused"
)
_IS_REFUSAL = re.compile(rf"(?i)(?:[45]\d\d:? (?:not found|{_REFUSALS})\b.*|(?:{_REFUSALS})\.?)").fullmatch
_OPENING = re.compile(
    r"""(?:❌\ )?(?:Error|ERROR)(?![\w-])  # Not "Errors: 0", "Error-free" or "Error rates fell".
        (?!\ (?:rates?|handling|budgets?|bars?|counts?|logs?|margins?|corrections?|codes)\b)
    | error: | Failed\ to\ [a-z] | HTTP(?:/[\d.]+|\ Error)?\ [45]\d\d(?::|$|\ [A-Z])
    | (?:Uncaught\ )?(?:\w{1,40}\.){0,8}(?:[A-Z]\w{0,60})?(?:Error|Exception)
        (?::|\(['")]|\ \[\w+\]:|$)  # As in "KeyError: 7" and "AI_NoSuchToolError: ...".
    | Exception\ in\ thread\ " | \[(?:ERROR|Error|error)\] | <(?:tool_use_)?error>(?!\s*</) | MCP\ error\ -?\d
    | Traceback\ \(most\ recent\ call\ last\)
    | An\ error\ occurred\ while\ (?:running\ the\ tool|parsing\ tool\ arguments)  # OpenAI Agents SDK
    | An\ error\ occurred\ while\ invoking\ the\ function  # Semantic Kernel
    | The\ tool\ call\ (?:with\ name\ `[^`]*`\ is\ not\ part\ of|arguments\ are\ malformed)
    | Tool\ '[^']*'\ (?:timed\ out\ after|not\ found\b)
    | Tool\ (?:call\ |execution\ )?(?:failed|error)(?::|\.?$) | Unknown\ tool:
    | \*\*(?:Error|ERROR)(?::|\*\*:)
    | Exit\ code:?\ -?[1-9]\d*(?:\n|$) | CompletedProcess\(args=.*?,\ returncode=-?[1-9]
    | [45]\d\d\ (?:Client|Server)\ Error: | HTTPS?ConnectionPool\(host=  # requests
    | (?:Client|Server)\ error\ '[45]\d\d  # httpx
    | Request\ failed\ with\ status\ code | connect\ E[A-Z]{4,}\b  # axios, Node
    | An\ error\ occurred\ \(\w+\)\ when\ calling  # boto3
    | \([\w.]{1,60}Error\)\  | \d+\ validation\ errors?\ for\   # SQLAlchemy, pydantic
    | \[Errno\ -?\d | fatal:\  | (?:Unable\ to|Could\ not)\ connect\b
    | <html>\s*<head>\s*<title>[45]\d\d\ [A-Z]
    | [\w/]{1,20}:\ .{1,200}:\ (?:command\ not\ found|No\ such\ file\ or\ directory|Permission\ denied)$
    # A dict as Python writes it, which may hold more than literals.
    | \{'error':\ ['"](?!['"]|[Nn]one|(?i:ok|success)['"])
    """,
    re.VERBOSE,
).match
_ENDINGS = (
    "Fix the errors and try again.",  # Pydantic AI
    "Please revise the arguments to match the function signature.",  # Semantic Kernel
)
_NO_ERROR = re.compile(
    r"(?i)(?:error: *)?(?:none|null|false|no[ _]errors?|ok|0|200|succeeded|"
    r"(?:the )?(?:operation |request )?(?:completed )?success(?:ful|fully)?)?\.?"
).fullmatch
_LOG_LINE = re.compile(r"\s*\[?ERROR\]? ").match
# Keys are spelled as `_plain_key` gives them.
_STATUS_KEYS = ("status", "statuscode")
_WRAPPERS = ("result", "response", "output", "content", "structuredcontent", "json")
"""Keys under which a protocol or a framework puts what the tool returned."""
_PAYLOADS = (*_WRAPPERS, "data", "body", "detail")
_STAMPS = {
    *("requestid", "traceid", "spanid", "correlationid", "timestamp", "apiversion"),
    *("durationms", "elapsedms", "latencyms"),
}
"""Keys that a server adds to every response."""
_PROTOCOL = {*_STAMPS, "jsonrpc", "iserror", "meta", "extensions"}
_ENVELOPE = {
    *(*_STATUS_KEYS, *_PAYLOADS, *_PROTOCOL),
    *("message", "msg", "details", "reason", "code", "success", "ok", "headers", "metadata"),
    *("stacktrace", "stack", "trace", "cause", "hint", "retryable", "retryafter", "documentationurl"),
    *("moreinfo", "errcode", "errmsg"),
}
_PROBLEM = {*_ENVELOPE, "type", "title", "instance", "errors"}
_EXIT_KEYS = ("exitcode", "returncode", "exitstatus")
_COMMAND_KEYS = {"stdout", "stderr", "output", "command", "cmd"}
_JOB_KEYS = {"id", "job", "jobid", "buildid", "taskid"}
_OPENERS = {*_ENVELOPE, "kind", "type", "text", "title", "instance"}
_FIRST_KEY = re.compile(r"""\{\s*(?:"id":[^,]*,\s*)?["']([\w-]{1,30})["']""").match
_HINTS = re.compile(
    r"fail|status\w*\W+[45]\d\d|code\W+[45]\d\d|http|exception|traceback|tool|please revise"
    rf"|errcode|field required|not found|{_REFUSALS}"
).search
"""Each form of an error that has neither that word nor a false flag has one of these, in lower case.

Each begins with a plain letter, which makes the search five times as quick.
"""
_EXITS_BADLY = re.compile(r"(?:xit|eturn)[ _-]?(?:[cC]ode|[sS]tatus)\W+[1-9]").search
_HAS_URI_TYPE = re.compile(r"""type\\*["']:\s*\\*["'](?:\w+:|\\*/)""").search
_NOT_ZERO = re.compile(r"-?[1-9]\d*").fullmatch
_URI = re.compile(r"https?:|urn:|tag:|about:|/").match
_OPENS_AS_BLOCKS = re.compile(r"""\[\s*\{\s*["'](?:type|text|json)["']""").match
_MOST_WRAPPINGS = 8
_LONGEST_LITERAL = 10_000
_STATUS_IN_TEXT = re.compile(r'(?i)\b(?:code|status|status_code|http)[":= ]{1,4}([45]\d\d)\b')


BROKEN_OFF = "the server of the agent's model broke off its reply"


def model_outage(error: str) -> str | None:
    """Why the recorded error of a model call is not the agent's fault, or None if it may be."""
    if error.endswith(BROKEN_OFF):
        return BROKEN_OFF
    status = _STATUS_IN_TEXT.search(error)
    return excuse_status(int(status[1]) if status else 0, error)


def looks_denied(result: str) -> bool:
    """Whether a framework wrote this in place of a call that a person turned down."""
    return _DENIAL(result) is not None


def looks_like_error(result: str, depth: int = 0) -> bool:
    """`depth` counts the envelopes that the text was taken out of."""
    text = result.strip()
    if (first := text[:1]) == "{":
        # Looking is quicker than parsing.
        if "rror" in text or "RROR" in text:
            return bool(_OPENING(text) or text.endswith(_ENDINGS)) or _holds_error(_parsed(text), depth)
        if (
            ("alse" in text and _has_flag(text))
            or ((key := _FIRST_KEY(text)) and _plain_key(key[1]) in _OPENERS and _HINTS(text.lower()))
            or (("xit" in text or "eturn" in text) and _EXITS_BADLY(text))
            or ("title" in text and _HAS_URI_TYPE(text))
        ):
            return _holds_error(_parsed(text), depth)
    elif first == '"':  # A framework wrote the tool's text as JSON.
        inner = decoded(text) if text.startswith(('"{', '"[')) else None
        text = inner if isinstance(inner, str) and inner != text else text[1:].removesuffix('"')
        return depth < _MOST_WRAPPINGS and looks_like_error(text, depth + 1)
    elif first == "[" and _OPENS_AS_BLOCKS(text):
        return _holds_error(_parsed(text), depth)
    if first != "{" and (_OPENING(text) or (len(text) < 100 and _IS_REFUSAL(text))):
        return not _NO_ERROR(text)
    return text.endswith(_ENDINGS)


def _has_flag(text: str) -> bool:
    return any(map(text.lower().__contains__, ("success", 'ok"', "ok'")))


def _parsed(text: str) -> Any:
    data = decoded(text)
    if isinstance(data, str) and text.startswith(("{", "[")) and len(text) <= _LONGEST_LITERAL:
        # Several frameworks write a returned dict as Python does.
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(text)
    return data if isinstance(data, dict | list) else None


def _holds_error(value: Any, depth: int) -> bool:
    """A list may describe others' failures, as a search of logs does, so only a lone text block is opened."""
    if depth > _MOST_WRAPPINGS:
        return False
    if isinstance(value, list) and len(value) == 1 and isinstance(block := value[0], dict):
        is_block = block.get("type") == "text" or len(block) == 1
        return is_block and _holds_error(block.get("text", block.get("json")), depth + 1)
    if isinstance(value, str):
        return not _LOG_LINE(value) and looks_like_error(value, depth)
    return isinstance(value, dict) and _reports_error(_by_plain_key(value), depth)


def _plain_key(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def _by_plain_key(data: dict[Any, Any]) -> dict[str, Any]:
    lowered = {_plain_key(str(key)): value for key, value in data.items()}
    if "jsonrpc" in lowered:
        lowered.pop("id", None)
    return lowered


def _is_envelope(data: dict[str, Any]) -> bool:
    """Whether it speaks only of the call, and has no field of a record."""
    return data.keys() <= _ENVELOPE or all(key in _ENVELOPE or key.startswith("error") for key in data)


def _reports_error(data: dict[str, Any], depth: int) -> bool:
    if _names_error(data.get("error")) or _is_problem(data) or _is_failed_command(data):
        return True
    if data.get("iserror") is True or data.get("functionerror"):  # MCP's and Anthropic's; AWS Lambda's
        return True
    if data.get("success") is False or data.get("ok") is False:
        return True
    status = str(data.get("status", data.get("type"))).lower()
    if status == "error" or _is_vendor_error(data, status):
        return True
    if status == "text" and "text" in data:
        return _holds_error(data["text"], depth + 1)
    # A payment or a job that was looked up may have failed, or list errors, while the look-up worked.
    if not _is_envelope(data):
        return False
    for key, inner in data.items():
        if inner and key in _PAYLOADS and _wraps_error(data, key, depth + 1):
            return True
    if _is_graphql_error(data):
        return True
    if any(map(data.get, ("data", "success", "ok", *_WRAPPERS))):
        return False
    codes = (*_STATUS_KEYS, "code") if "message" in data or "msg" in data else _STATUS_KEYS
    if status in ("fail", "failed", "failure") or any(_is_http_error(data.get(key)) for key in codes):
        return True
    said = data.get("message") or data.get("detail")
    if isinstance(said, str) and status == "none" and (said == "Not Found" or _IS_REFUSAL(said)):
        return True
    # Further in, a list of errors may be what was asked for.
    errors = data.get("errors") if not depth or "data" in data else None
    return bool(isinstance(errors, list) and errors) or any(
        _names_error(data.get(key)) for key in ("errormessage", "errormessages", "errortype", "errcode")
    )


def _names_error(error: Any) -> bool:
    """Some APIs always fill their error field, if only with code 0 and "success"."""
    if isinstance(error, dict):
        return any(each and not _NO_ERROR(str(each)) for each in error.values())
    # A fraction is a measurement, such as a standard error.
    return bool(error) and not isinstance(error, float) and not (isinstance(error, str) and _NO_ERROR(error))


def _is_vendor_error(data: dict[str, Any], status: str) -> bool:
    detail = data.get("detail")
    invalid = detail[0] if len(data) == 1 and isinstance(detail, list) and detail else None
    return (
        data.get("object") == "error"  # Notion
        or (data.get("kind") == "Status" and status == "failure")  # Kubernetes
        or (status.endswith("exception") and data.keys() == {"type", "message"})  # AWS
        or (status.endswith(("_denied", "_request", "_limit")) and "errormessage" in data)  # Google Maps
        or (isinstance(invalid, dict) and invalid.keys() >= {"loc", "msg"})  # FastAPI
    )


def _is_http_error(code: Any) -> bool:
    if isinstance(code, str):
        return len(code) == 3 and code.isdecimal() and code[0] in "45"
    return isinstance(code, int | float) and 400 <= code < 600


def _is_problem(data: dict[str, Any]) -> bool:
    """RFC 9457's problem details. Each member is optional, and one with a type may add its own."""
    kind = data.get("type")
    typed = isinstance(kind, str) and _URI(kind) is not None
    if "status" in data:
        described = "title" in data or "detail" in data
        return _is_http_error(data["status"]) and (typed or (described and data.keys() <= _PROBLEM))
    return typed and "title" in data and ("instance" in data or bool(re.search("prob|error", str(kind))))


def _is_failed_command(data: dict[str, Any]) -> bool:
    """A command that the tool ran, and not the record of a job that it looked up."""
    inner = data.get("metadata") or data.get("outcome")  # where Codex and OpenAI's shell tool put it
    ending = _by_plain_key(inner) | data if isinstance(inner, dict) else data
    if not any(key in ending and _NOT_ZERO(str(ending[key])) for key in _EXIT_KEYS):
        return False
    if data.keys() - _EXIT_KEYS <= _ENVELOPE:
        return True
    return not _COMMAND_KEYS.isdisjoint(data) and _JOB_KEYS.isdisjoint(data)


def _is_graphql_error(data: dict[str, Any]) -> bool:
    """Beside partial data too: the fields that it names are missing from the answer."""
    errors = data.get("errors")
    if not (isinstance(errors, list) and errors and data.keys() <= {"data", "errors", *_PROTOCOL}):
        return False
    return all(isinstance(each, dict) and "message" in each for each in errors) and (
        "data" in data or any(each.keys() & {"locations", "extensions"} for each in errors)
    )


def _wraps_error(envelope: dict[str, Any], key: str, depth: int) -> bool:
    """A bare wrapper holds the tool's whole result. Other envelopes may hold a record that was looked up."""
    inner = envelope[key]
    if key in _WRAPPERS and envelope.keys() <= {*_WRAPPERS, *_PROTOCOL}:
        return _holds_error(inner, depth)
    inner = _parsed(inner) if isinstance(inner, str) else inner
    fields = _by_plain_key(inner) if isinstance(inner, dict) else {}
    if str(fields.get("status")).lower().startswith("fail"):  # It may be a job's.
        del fields["status"]
    return _is_envelope(fields) and _holds_error(fields, depth)

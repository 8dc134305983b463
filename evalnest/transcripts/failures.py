"""Errors that are known only by their text: those of tools that flag none, and a model's outage."""

import ast
import re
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
_OPENING = re.compile(
    r"""(?:Error|ERROR)(?![\w-])  # The word itself, not "Errors: 0", "Error-free" or "Error rates fell".
        (?!\ (?:rates?|handling|budgets?|bars?|counts?|logs?|margins?|corrections?|codes)\b)
    | error: | Failed\ to\ [a-z] | HTTP(?:/[\d.]+|\ Error)?\ [45]\d\d(?::|$|\ [A-Z])
    | (?:Uncaught\ )?(?:\w{1,40}\.){0,8}(?:[A-Z]\w{0,60})?(?:Error|Exception)
        (?::|\(['")]|\ \[\w+\]:|$)  # As in "KeyError: 7" and "AI_NoSuchToolError: ...".
    | Exception\ in\ thread\ " | \[(?:ERROR|Error|error)\] | <(?:tool_use_)?error>(?!\s*</) | MCP\ error\ -?\d
    | Traceback\ \(most\ recent\ call\ last\)
    | An\ error\ occurred\ while\ (?:running\ the\ tool|parsing\ tool\ arguments)  # OpenAI Agents SDK
    | An\ error\ occurred\ while\ invoking\ the\ function  # Semantic Kernel
    | The\ tool\ call\ (?:with\ name\ `[^`]*`\ is\ not\ part\ of|arguments\ are\ malformed)
    | Tool\ '[^']*'\ (?:timed\ out\ after|not\ found\.)
    | \{'error':\ ['"](?!['"]|[Nn]one)  # A dict as Python writes it, which may hold more than literals.
    """,
    re.VERBOSE,
).match
_ENDINGS = (
    "Fix the errors and try again.",  # Pydantic AI
    "Please revise the arguments to match the function signature.",  # Semantic Kernel
)
_NO_ERROR = re.compile(r"(?i)(?:error: *)?(?:none|null|false|no errors?|ok|0)?\.?").fullmatch
_TELLING = ("error", "status", "success", 'ok"', "ok'")
"""An object that reports an error has one of these. Looking for them is quicker than parsing it."""
_STATUS_KEYS = ("status", "status_code", "statuscode")
_ENVELOPE = {*_STATUS_KEYS, "message", "msg", "detail", "details", "reason", "code", "body", "data", "result"}
_LONGEST_LITERAL = 10_000
_STATUS_IN_TEXT = re.compile(r'(?i)\b(?:code|status|status_code|http)[":= ]{1,4}([45]\d\d)\b')


def model_outage(error: str) -> str | None:
    """Why the recorded error of a model call is not the agent's fault, or None if it may be."""
    status = _STATUS_IN_TEXT.search(error)
    return excuse_status(int(status[1]) if status else 0, error)


def looks_denied(result: str) -> bool:
    """Whether a framework wrote this in place of a call that a person turned down."""
    return _DENIAL(result) is not None


def looks_like_error(result: str) -> bool:
    text = result.strip()
    if text.startswith('"'):  # A framework wrote the tool's text as JSON.
        text = text[1:].removesuffix('"')
    if _OPENING(text):
        return not _NO_ERROR(text)
    if text.endswith(_ENDINGS):
        return True
    if not text.startswith("{"):
        return False
    return any(map(text.lower().__contains__, _TELLING)) and _reports_error(_object(text))


def _object(text: str) -> dict[Any, Any]:
    data = decoded(text)
    if isinstance(data, str) and len(text) <= _LONGEST_LITERAL:
        try:
            data = ast.literal_eval(text)  # Several frameworks write a returned dict as Python does.
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return {}
    return {str(key).lower(): value for key, value in data.items()} if isinstance(data, dict) else {}


def _reports_error(data: dict[str, Any]) -> bool:
    """Only the top level counts, since a record further down may describe someone else's failure."""
    error = data.get("error")
    # A fraction is a measurement, such as a standard error.
    if error and not isinstance(error, float) and not (isinstance(error, str) and _NO_ERROR(error)):
        return True
    if data.get("iserror") is True or data.get("is_error") is True:  # MCP's and Anthropic's
        return True
    if data.get("success") is False or data.get("ok") is False:
        return True
    status = str(data.get("status", data.get("type"))).lower()
    if status == "error":
        return True
    # A payment or a job that was looked up may have failed, or list errors, while the look-up worked.
    for key in data:
        if key not in _ENVELOPE and not key.startswith("error"):
            return False
    if data.get("data") or data.get("result"):
        return False
    for code in map(data.get, _STATUS_KEYS):
        if isinstance(code, (int, float)) and 400 <= code < 600:
            return True
    errors = data.get("errors")
    return status in ("fail", "failed", "failure") or bool(
        (isinstance(errors, list) and errors) or data.get("error_message") or data.get("errormessage")
    )

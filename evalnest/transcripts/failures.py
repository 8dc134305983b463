"""The well-known shapes of a tool result that reports an error without flagging it."""

import re

from evalnest.transcripts.coerce import decoded

REFUSAL = "Tool execution was not approved."
"""What the OpenAI Agents SDK answers to a call that a person turned down."""

_OPENING = re.compile(
    r"""(?:Error|ERROR)(?![\w-]) | error:  # The word itself, not "Errors: 0" or "Error-free".
    | Traceback\ \(most\ recent\ call\ last\)
    | An\ error\ occurred\ while\ (?:running\ the\ tool|parsing\ tool\ arguments)  # OpenAI Agents SDK
    | An\ error\ occurred\ while\ invoking\ the\ function  # Semantic Kernel
    | The\ tool\ call\ (?:with\ name\ `[^`]*`\ is\ not\ part\ of|arguments\ are\ malformed)
    | Tool\ '[^']*'\ (?:timed\ out\ after|not\ found\.)
    | \{'error':\ (?!None|False|''|0[,}]|\{\}|\[\])  # That SDK writes a returned dict as Python does.
    """,
    re.VERBOSE,
).match
_ENDINGS = (
    "Fix the errors and try again.",  # Pydantic AI
    "Please revise the arguments to match the function signature.",  # Semantic Kernel
)


def looks_like_error(result: str) -> bool:
    text = result.strip()
    if _OPENING(text) or text.endswith(_ENDINGS):
        return True
    if 'rror"' not in text or text[0] != "{":
        return False
    data = decoded(text)
    return isinstance(data, dict) and bool(
        data.get("error") or data.get("isError") is True
    )  # The latter is MCP's.

"""The well-known shapes of a tool result that reports an error without flagging it."""

from evalnest.transcripts.plain import decoded

_OPENINGS = (
    "Error",
    "ERROR",
    "error:",
    "Traceback (most recent call last)",
    "An error occurred while running the tool",  # OpenAI Agents SDK
    "An error occurred while parsing tool arguments",
)
_ENDING = "Fix the errors and try again."  # Pydantic AI


def looks_like_error(result: str) -> bool:
    text = result.strip()
    if text[:1] == "{":
        return 'rror"' in text and _reports_error(decoded(text))
    if text.startswith(_OPENINGS):
        # The word itself, not "Errors: 0" or "Error-free".
        return text[:5].lower() != "error" or not (text[5:6].isalnum() or text[5:6] in ("-", "_"))
    return text.endswith(_ENDING)


def _reports_error(result: object) -> bool:
    return isinstance(result, dict) and bool(result.get("error") or result.get("isError") is True)

"""Read a chat completion or its error. Servers disagree on status codes, so the message is read too."""

import json
import re
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from evalnest.llm.judge import Answer, Rejected, Throttled
from evalnest.model import EvalnestError, Outage, Usage
from evalnest.model.outages import is_outage_status
from evalnest.providers.http import retry_after

_FILTERED = re.compile(
    r"content.?(filter|policy|management)|ResponsibleAI|invalid_prompt|moderation|flagged", re.IGNORECASE
)
_TOO_LONG = re.compile(
    r"context.?(length|size|window)|too (long|large)|too many (input )?tokens|string_above_max_length"
    r"|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_STATUS_BY_WORDS = {
    429: re.compile(r"rate.?limit|too.many.requests|insufficient_quota", re.IGNORECASE),
    401: re.compile(r"invalid.api.key|authenticat|unauthorized", re.IGNORECASE),
    404: re.compile(r"model_not_found|DeploymentNotFound", re.IGNORECASE),
    400: re.compile(rf"invalid.request|{_FILTERED.pattern}|{_TOO_LONG.pattern}", re.IGNORECASE),
}
_SENT_AS_400 = {
    401: re.compile(r"api.key (is )?not valid|(incorrect|invalid) api.key", re.IGNORECASE),
    404: re.compile(r"not a valid model|(invalid|unknown) model( name| id|:)", re.IGNORECASE),
}
"""Errors that some servers send as a 400, by the status that they should have."""
_FIXES = {
    401: "check the API key",
    402: "check the account's credit",
    403: "check what the key may use",
    404: "check the model's name and the URL",
    405: "check the URL",
}
_MIN_CONTEXT = 2000
"""No server cuts a prompt down to fewer tokens than this."""


@frozen
class Failure:
    status: int
    message: str
    details: str
    """The whole error as text, with its code and parameter."""
    retry_after: float | None = None

    @property
    def is_bad_request(self) -> bool:
        return self.status in (400, 422, 501) and not self._refusal()

    def conclude(self, *, has_answered: bool, key_hint: str = "") -> Answer:
        """Return a refusal if only this prompt was refused. Otherwise raise the matching error."""
        said = f"HTTP {self.status}: {self.message}"
        if refusal := self._refusal():
            return Answer(refusal=f"{refusal} ({said})")
        if "insufficient_quota" in self.details:
            raise Rejected(f"{said} ({_FIXES[402]})")
        if self.status == 401 and key_hint:
            raise Rejected(f"{said} ({key_hint})")
        # A firewall may answer 403 to one prompt for its words, which says nothing of the others.
        if self.status in _FIXES and not (self.status == 403 and has_answered):
            raise Rejected(f"{said} ({_FIXES[self.status]})")
        for meant, words in _SENT_AS_400.items():
            if self.status == 400 and not has_answered and words.search(self.message):
                raise Rejected(f"{said} ({_FIXES[meant]})")
        if 300 <= self.status < 400:
            raise Rejected(f"HTTP {self.status}: the URL redirects; give the address that it leads to")
        if is_outage_status(self.status):
            raise Throttled(said, self.retry_after) if self.retry_after else Outage(said)
        raise EvalnestError(said)

    def _refusal(self) -> str | None:
        if self.status in (400, 403, 422) and _FILTERED.search(self.details):
            return "its content filter blocked the request"
        # OpenAI answers 429 to one request that alone is over the limit of tokens per minute.
        oversized = self.status in (400, 422, 500) or "Request too large" in self.message
        if self.status == 413 or (oversized and _TOO_LONG.search(self.details)):
            return "the conversation is too long for it"
        return None


def read_reply(status: int, text: str, headers: Mapping[str, str], prompt: str) -> Answer | Failure:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    choice = _get(body, "choices", 0)
    error = _get(body, "error") or _get(body, 0, "error") or _get(choice, "error")
    if status < 300 and not error and isinstance(choice, dict):
        return _answer(body, choice, prompt)
    details = text if error is None else json.dumps(error)
    message = error if isinstance(error, str) else _get(error, "message") or _get(body, "message")
    if status < 300:
        if not error and '"filtered": true' in json.dumps(_get(body, "prompt_filter_results")):
            return Answer(refusal="its content filter blocked the request")
        status = _status_of(error, details) if error else 502
        message = message or f"the reply held no choices: {text}"
    return Failure(status, " ".join(str(message or text).split())[:300], details, retry_after(headers))


def _answer(body: Any, choice: dict[str, Any], prompt: str) -> Answer:
    content, finish = _get(choice, "message", "content"), choice.get("finish_reason")
    if isinstance(content, list):
        content = "".join(str(part.get("text")) for part in content if _get(part, "type") == "text")
    read, written = (_count(body, "usage", kind) for kind in ("prompt_tokens", "completion_tokens"))
    model = body.get("model")
    answer = Answer(
        content if isinstance(content, str) else "",
        Usage(read or None, written) if read or written else None,  # a server that does not count says 0
        truncated=finish in ("length", "model_length"),
        model=model if isinstance(model, str) else None,
        cached_tokens=_count(body, "usage", "prompt_tokens_details", "cached_tokens") or 0,
    )
    if finish == "content_filter":
        return evolve(answer, refusal="its content filter blocked the reply")
    if refusal := _get(choice, "message", "refusal"):
        return evolve(answer, refusal=f"it refused: {refusal!s:.200}")
    # Some servers silently drop part of a long prompt. Each word takes at least a token.
    if read and _MIN_CONTEXT <= read < len(prompt) // 4 and read < 0.8 * len(prompt.split()):
        return evolve(answer, refusal=f"the conversation is too long for it: it read only {read:,} tokens")
    return answer


def _status_of(error: Any, details: str) -> int:
    """The status that an error inside a 200 reply should have had."""
    for code in (str(_get(error, "code")), str(_get(error, "status"))):
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
    return next((status for status, words in _STATUS_BY_WORDS.items() if words.search(details)), 502)


def _count(body: Any, *path: str) -> int | None:
    count = _get(body, *path)
    return count if type(count) is int and count >= 0 else None


def _get(data: Any, *path: str | int) -> Any:
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data

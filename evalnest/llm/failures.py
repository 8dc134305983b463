"""What a model server's error means. Servers disagree on status codes, so the message is read too."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, Self

from attrs import frozen

from evalnest.llm.judge import AccessDenied, Answer, Rejected, Throttled
from evalnest.model import EvalnestError, Outage
from evalnest.model.outages import NO_CREDIT, WRONG_KEY, WRONG_MODEL, is_outage_status

_words = partial(re.compile, flags=re.IGNORECASE)

_FILTERED = _words(r"content.?(filter|policy|management)|ResponsibleAI|invalid_prompt|moderation|flagged")
_TOO_LONG = _words(
    r"context.?(length|size|window|limit)|too (long|large)|too many (input )?tokens|string_above_max_length"
    r"|exceeds the maximum number of tokens"
)
_CUT_OFF = _words(r"output limit was reached|max completion tokens reached")
_OUTPUT_CEILING = _words(r"max_(?:completion_)?tokens.{0,80}?(?:at most |equal to `?|\d > |\[1, )(\d{1,9})")
_RETRY_DELAY = _words(r"""(?:retryDelay\W{1,6}|(?:retry|try again) in )(\d{1,9}(?:\.\d+)?)s""")
_STATUS_BY_WORDS = {
    429: _words(r"rate.?limit|too.many.requests|insufficient_quota"),
    401: _words(r"invalid.api.key|authenticat|unauthorized"),
    404: _words(r"model_not_found|DeploymentNotFound"),
    400: _words(rf"invalid.request|{_FILTERED.pattern}|{_TOO_LONG.pattern}"),
}
_SENT_AS_400 = {401: WRONG_KEY, 404: WRONG_MODEL}
"""Errors that some servers send as a 400, by the status that they should have."""
_FIXES = {
    401: "check the API key",
    403: "check what the key may use",
    404: "check the model's name and the URL",
    405: "check the URL",
}
_QUOTING_FIELDS = ("failed_generation", "flagged_input", "input")
"""Where an error quotes the prompt or the reply, whose words say nothing about the error."""


@frozen
class ServerError:
    status: int
    message: str
    details: str
    """The server's own words, with the error's code and parameter."""
    retry_after: float | None = None
    generation: str | None = None
    """The model's reply, where the server refused it as invalid JSON."""

    @classmethod
    def read(cls, status: int, message: Any, error: Any, headers: Mapping[str, str]) -> Self:
        """`error` is the reply's error object, or its text. One inside a 200 gets the status it means."""
        details = error if isinstance(error, str) else json.dumps(_without_quotes(error), default=str)
        fields = error if isinstance(error, dict) else {}
        if status < 300:
            codes = re.findall(r"\b[45]\d\d\b", f"{fields.get('code')} {fields.get('status')}")
            meant = (status for status, words in _STATUS_BY_WORDS.items() if words.search(details))
            status = int(codes[0]) if codes else next(meant, 502)
        in_body = _RETRY_DELAY.search(details)  # Gemini sends no header
        wait = retry_after(headers) or (float(in_body[1]) if in_body else None)
        generation = fields.get("failed_generation")
        said = " ".join(str(message).split())[:300]
        return cls(status, said, details, wait, generation if isinstance(generation, str) else None)

    @property
    def is_bad_request(self) -> bool:
        """Whether the fault may lie in an optional feature of the request."""
        return self.status in (400, 422, 501) and not (self._answer() or NO_CREDIT.search(self.details))

    @property
    def output_ceiling(self) -> int | None:
        """The most output tokens that the model takes, where the error is that more were asked for."""
        found = (
            self.status in (400, 422)
            and "context" not in self.message
            and _OUTPUT_CEILING.search(self.message)
        )
        return int(found[1]) if found else None

    def conclude(self, *, has_answered: bool, key_hint: str = "") -> Answer:
        """Return an answer if the error concerns only this prompt or its reply. Otherwise raise."""
        if answer := self._answer():
            return answer
        said = f"HTTP {self.status}: {self.message}"
        if self.status == 402 or NO_CREDIT.search(self.details):
            raise Rejected(f"{said} (check the account's credit)")
        if self.output_ceiling:
            raise Rejected(f"{said} (ask for fewer output tokens)")
        status = self.status
        if status == 400 and not has_answered:
            status = next((meant for meant, words in _SENT_AS_400.items() if words.search(self.details)), 400)
        # A firewall may answer 403 to one prompt for its words, which says nothing of the others.
        if status in _FIXES and not (status == 403 and has_answered):
            raise AccessDenied(f"{said} ({key_hint if status == 401 and key_hint else _FIXES[status]})")
        if 300 <= status < 400:
            raise AccessDenied(f"HTTP {status}: the URL redirects; give the address that it leads to")
        if is_outage_status(status):
            raise Throttled(said, self.retry_after) if self.retry_after else Outage(said)
        raise EvalnestError(said)

    def _answer(self) -> Answer | None:
        said = f"(HTTP {self.status}: {self.message})"
        if self.status == 400 and (_CUT_OFF.search(self.message) or _CUT_OFF.match(self.generation or "")):
            return Answer(truncated=True)
        if self.generation is not None:
            return Answer(self.generation)
        if self.status in (400, 403, 422) and _FILTERED.search(self.details):
            return Answer(refusal=f"its content filter blocked the request {said}")
        # OpenAI answers 429 to one request that alone is over the limit of tokens per minute.
        oversized = self.status in (400, 422, 500) or "Request too large" in self.message
        if self.status == 413 or (oversized and _TOO_LONG.search(self.details) and not self.output_ceiling):
            return Answer(refusal=f"the conversation is too long for it {said}")
        return None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks its client to wait, if any."""
    for name, read in (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError):
            seconds: float = read(headers[name])
            return seconds if 0 < seconds < math.inf else None
    return None


def _without_quotes(error: Any, depth: int = 8) -> Any:
    if isinstance(error, dict):
        kept = {name: value for name, value in error.items() if depth and name not in _QUOTING_FIELDS}
        return {name: _without_quotes(value, depth - 1) for name, value in kept.items()}
    return [_without_quotes(each, depth - 1) for each in error if depth] if isinstance(error, list) else error

"""A server's address and credentials, and the one place where keys are hidden in what it sends back."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from attrs import evolve, field, frozen

from evalnest.model import EvalnestError, Outage, UsageError
from evalnest.model.outages import is_outage_status

MAX_REPLY = 32 * 2**20
MIN_SECRET_IN_PROSE = 16
"""A shorter credential may be an ordinary word that a verdict needs, so it is not redacted there."""
OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_HOSTS = r"(\w+\.)?api\.openai\.com"
_AZURE_HOSTS = r"[\w-]+\.((openai|cognitiveservices|services\.ai)\.azure|api\.cognitive\.microsoft)\.(com|us)"

TokenProvider = Callable[[], str | Awaitable[str]]


def checked_headers(given: Mapping[str, str]) -> dict[str, str]:
    """Check the values here, because the HTTP client would quote a bad one in its error."""
    for name, value in given.items():
        if not isinstance(value, str) or not re.fullmatch(r"([!-~]+( +[!-~]+)*)?", value):
            raise UsageError(f"the value for {name} is not text that a header can hold; copy it again")
    return {name.lower(): value for name, value in given.items()}


@frozen(repr=False)
class Endpoint:
    """A URL, and the headers to send to it. Misuse raises `UsageError`. No error quotes a credential."""

    url: str
    headers: Mapping[str, str] = field(factory=dict, converter=checked_headers)
    max_reply: int = MAX_REPLY
    key_hint: str = field(default="", kw_only=True)
    """Added to the message of a 401, where the cause may be a key that was held back."""

    def __attrs_post_init__(self) -> None:
        split_url(self.url)

    @property
    def host(self) -> str:
        return split_url(self.url).netloc.rpartition("@")[2]

    def with_token(self, token: object) -> Self:
        """This endpoint, with what a token provider returned as its bearer token."""
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
            raise EvalnestError("the token provider must return the token as text")
        return evolve(self, headers={**self.headers, "authorization": f"Bearer {token.strip()}"})

    def decode(self, status: int, content: bytes) -> Any:
        """The JSON of a successful reply.

        Raises `Outage` where a later try may work, and `EvalnestError` for any other bad reply.
        """
        if 300 <= status < 400:
            raise EvalnestError(f"HTTP {status}: the URL redirects; give the address that it leads to")
        if status < 300:
            with suppress(ValueError, RecursionError):
                return json.loads(content)
        text = " ".join(self.redact(content.decode(errors="replace"))[:20_000].split())[:300]
        if status < 300:
            raise EvalnestError(f"the reply from {self.host} is not JSON: {text!r}")
        kind = Outage if is_outage_status(status) else EvalnestError
        hint = f" ({self.key_hint})" if status == 401 and self.key_hint else ""
        raise kind(f"HTTP {status} from {self.host}: {text}".removesuffix(": ") + hint)

    def redact(self, text: str, *, min_length: int = 6) -> str:
        """Hide this endpoint's credentials. Do so before shortening `text`, or half a key may remain.

        `min_length` spares placeholder keys such as "x", which local servers accept.
        """
        for secret in self._secrets:
            if len(secret) >= min_length:
                text = self._secrets[secret].sub("[hidden]", text)
        return text

    @cached_property
    def _secrets(self) -> dict[str, re.Pattern[str]]:
        """Each credential and the pattern that finds it. Longest first, since one may contain another."""
        url = split_url(self.url)
        secrets = [value for name, value in parse_qsl(url.query) if name != "api-version"]
        secrets += [value.rpartition(" ")[2] for value in self.headers.values()]  # without "Bearer"
        if url.username or url.password:
            user, password = unquote(url.username or ""), unquote(url.password or "")
            secrets += [password or user, b64encode(f"{user}:{password}".encode()).decode()]
        ordered = sorted(secrets, key=len, reverse=True)
        return {secret: re.compile("".join(map(_spellings, secret))) for secret in ordered}


def _spellings(char: str) -> str:
    """A pattern for one character of a key: plain, JSON-escaped or URL-encoded, once or twice."""
    if char.isascii() and char.isalnum():
        return char
    if char == " ":  # A plus sign in a query is read as a space.
        return rf"(?: |%(?:25)?20|{_spellings('+')})"
    escaped = json.dumps(char)[2:-1] if ord(char) > 127 else f"u{ord(char):04x}"
    encoded = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
    return rf"(?i:\\{{0,3}}{re.escape(char)}|\\{{1,2}}{re.escape(escaped)}|{encoded})"


def openai_url(base_url: str | None) -> str:
    """The base URL of OpenAI, or of the compatible server that the argument or OPENAI_BASE_URL names."""
    address, mark, query = (read_setting(base_url, "OPENAI_BASE_URL") or OPENAI_URL).partition("?")
    return address.rstrip("/").removesuffix("/chat/completions") + mark + query


def openai_endpoint(base_url: str | None, api_key: str | None) -> Endpoint:
    """The openai SDK's variables apply, but only to OpenAI itself and to the server at OPENAI_BASE_URL.

    Raises `UsageError` if OpenAI itself gets no key.
    """
    url, key = openai_url(base_url), read_setting(api_key)
    if not (_is_hosted_at(url, _OPENAI_HOSTS) or _is_named_by(url, "OPENAI_BASE_URL")):
        hint = (
            "" if key else "check the API key; OPENAI_API_KEY is not sent here, so give this server its own"
        )
        return Endpoint(url, {"Authorization": f"Bearer {key or 'none'}"}, key_hint=hint)
    key = read_setting(key, "OPENAI_API_KEY")
    if key is None and url == OPENAI_URL:
        raise UsageError("there is no API key; set OPENAI_API_KEY, or give the URL of your own server")
    custom = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    headers = {
        "OpenAI-Organization": read_setting(None, "OPENAI_ORG_ID"),
        "OpenAI-Project": read_setting(None, "OPENAI_PROJECT_ID"),
        **{name.strip().title(): value.strip() for name, _, value in custom},
    }
    if key or "Authorization" not in headers:
        headers["Authorization"] = f"Bearer {key or 'none'}"
    return Endpoint(url, {name: value for name, value in headers.items() if value})


def azure_setting(url: str, url_variable: str, variable: str) -> str | None:
    """The credential in `variable`, if any. Raises `UsageError` unless it was given for the server at `url`.

    That is the one in `url_variable` or, where that is not set, a host of Azure's.
    """
    value, is_bound = read_setting(None, variable), read_setting(None, url_variable)
    if value and not (_is_named_by(url, url_variable) if is_bound else _is_hosted_at(url, _AZURE_HOSTS)):
        raise UsageError(
            f"{variable} goes only to the server in {url_variable}; "
            f"give {split_url(url).hostname} a credential of its own, or set {url_variable} to it"
        )
    return value


def _is_hosted_at(url: str, hosts: str) -> bool:
    scheme, host, port = _origin(url)
    return (scheme, port) == ("https", 443) and re.fullmatch(hosts, host) is not None


def _is_named_by(url: str, variable: str) -> bool:
    with suppress(UsageError):
        return _origin(read_setting(None, variable) or "") == _origin(url)
    return False


def _origin(url: str) -> tuple[str, str, int]:
    parts = split_url(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def split_url(url: str) -> SplitResult:
    """Raises `UsageError` for a bad URL. The message leaves the URL out, since it may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(str(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    raise UsageError("the URL is not valid; write it in full, as in http://localhost:8000/v1")


def read_setting(given: str | None, *variables: str) -> str | None:
    """The argument, or else the first environment variable that is not blank, without outer whitespace."""
    values = (str(value).strip() for value in (given, *map(os.environ.get, variables)) if value)
    return next(filter(None, values), None)

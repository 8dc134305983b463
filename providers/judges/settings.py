"""The judges that users build. They hold settings only, and read the environment when a run starts."""

import importlib
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, urlencode, urlsplit

import trio
from attrs import field, frozen

from evalnest.llm.judge import Connection, Judge
from evalnest.model import UsageError
from evalnest.model.fingerprint import fingerprint

OPENAI_URL = "https://api.openai.com/v1"
AZURE_API_VERSION = "2024-10-21"
"""The first generally available version with structured output."""

TokenProvider = Callable[[], str | Awaitable[str]]


def _header_values(given: Mapping[str, Any]) -> dict[str, str]:
    return {name: _fit_for_header(str(value).strip(), f"header {name!r}") for name, value in given.items()}


def _fit_for_header(value: str, what: str) -> str:
    """The HTTP client would quote a bad value in its error."""
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"the judge's {what} holds a character that a header cannot; copy it again")
    return value


@frozen(kw_only=True, repr=False)
class Access:
    """How to reach a server, once arguments and the environment have been merged."""

    url: str
    key: str | None = None
    token: str | TokenProvider | None = None
    key_header: str | None = None
    """Where the key goes, if not in a bearer token."""
    foreign: bool = False
    """True where OpenAI's own environment variables say nothing of this server."""

    def __attrs_post_init__(self) -> None:
        for secret in (self.key, self.token):
            if isinstance(secret, str):
                _fit_for_header(secret, "key")
        _parse(self.url)


@frozen(eq=False, kw_only=True)
class ChatJudge(Judge):
    """What the OpenAI and Azure judges share. An option that is not given is not sent."""

    api_key: str | None = field(default=None, repr=False)
    temperature: float | None = None
    max_tokens: int | None = None
    extra_body: Mapping[str, Any] = field(factory=dict, repr=False)
    """Further fields for each request, such as `reasoning_effort`."""
    headers: Mapping[str, str] = field(factory=dict, converter=_header_values, repr=False)

    @abstractmethod
    def access(self) -> Access:
        """Raises `UsageError` if a setting is missing."""

    def check(self) -> None:
        self.access()
        super().check()

    @property
    def fingerprint(self) -> str:
        return f"{self.model} {fingerprint([self.temperature, self.max_tokens, self.extra_body])}"

    def load(self) -> None:
        super().load()
        importlib.import_module("evalnest.providers.judges.connection")
        importlib.import_module("httpcore2")  # the HTTP client would put this off until its first use

    async def connect(self) -> Connection:
        from evalnest.providers.judges.connection import ChatConnection

        return await trio.to_thread.run_sync(  # it reads the certificates
            ChatConnection, self, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )


@frozen(eq=False, kw_only=True)
class OpenAIJudge(ChatJudge):
    """A model on OpenAI or, with `base_url`, on any compatible server.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. Only OpenAI itself needs a key.
    """

    base_url: str | None = field(default=None, repr=False)

    @property
    def endpoint(self) -> str:
        url = read_setting(self.base_url, "OPENAI_BASE_URL") or OPENAI_URL
        address, mark, query = url.partition("?")
        return address.rstrip("/").removesuffix("/chat/completions") + mark + query

    def access(self) -> Access:
        key = read_setting(self.api_key, "OPENAI_API_KEY")
        if key is None and self.endpoint == OPENAI_URL:
            raise UsageError(
                "the judge has no API key; set OPENAI_API_KEY, or give the URL of your own server"
            )
        return Access(url=self.endpoint, key=key)


@frozen(eq=False, kw_only=True)
class AzureOpenAIJudge(ChatJudge):
    """A deployment on Azure OpenAI, which `model` names.

    `token_provider` is a function, sync or async, that returns an Entra ID token; it is asked before each
    call, so it should cache. Settings that are not given come from the AZURE_OPENAI_* variables.
    """

    model: str = field(
        factory=lambda: (
            read_setting(
                None, "AZURE_OPENAI_DEPLOYMENT_NAME", "AZURE_OPENAI_DEPLOYMENT", "AZURE_OPENAI_MODEL"
            )
            or ""
        ),
        kw_only=False,
    )
    azure_endpoint: str | None = field(default=None, repr=False)
    api_version: str | None = None
    token_provider: TokenProvider | None = field(default=None, repr=False)

    @property
    def endpoint(self) -> str:
        return (read_setting(self.azure_endpoint, "AZURE_OPENAI_ENDPOINT") or "").rstrip("/")

    def access(self) -> Access:
        if not self.endpoint:
            raise UsageError("the judge has no endpoint; set AZURE_OPENAI_ENDPOINT, or give azure_endpoint")
        if self.api_key and self.token_provider:
            raise UsageError("give the judge api_key or token_provider, not both")
        token = None if self.api_key else self.token_provider or read_setting(None, "AZURE_OPENAI_AD_TOKEN")
        key = None if token else read_setting(self.api_key, "AZURE_OPENAI_API_KEY")
        if not token and not key:
            raise UsageError("the judge has no credential; set AZURE_OPENAI_API_KEY, or give token_provider")
        return Access(url=self._deployment_url(), key=key, token=token, key_header="api-key", foreign=True)

    def _deployment_url(self) -> str:
        """The endpoint may be the resource's, or the whole target URI that the portal shows."""
        url = _parse(self.endpoint)
        root, _, rest = f"{url.path}/".partition("/openai/")
        query, root = dict(parse_qsl(url.query)), root.rstrip("/")
        if rest.startswith("v1/"):  # Azure's newer API is OpenAI's, with no version
            return url._replace(path=f"{root}/openai/v1").geturl()
        version = read_setting(self.api_version, "AZURE_OPENAI_API_VERSION", "OPENAI_API_VERSION")
        query["api-version"] = version or query.get("api-version", AZURE_API_VERSION)
        path = f"{root}/openai/deployments/{quote(self.model, safe='')}"
        return url._replace(path=path, query=urlencode(query)).geturl()


def _parse(url: str) -> SplitResult:
    """The error leaves the URL out, since it may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise UsageError("the judge's URL is not valid; write it in full, as in http://localhost:8000/v1")


def read_setting(given: str | None, *variables: str) -> str | None:
    """The first value that is not blank, without the line break that a copied key often brings."""
    values = (str(value).strip() for value in (given, *map(os.environ.get, variables)) if value)
    return next(filter(None, values), None)

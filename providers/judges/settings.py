"""The judges that users build. They hold settings only, and read the environment when a run starts."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, SupportsIndex, cast
from urllib.parse import parse_qsl, quote, urlencode, urlunsplit

from attrs import evolve, field, frozen

from evalnest.llm.judge import Connection, Judge
from evalnest.model import UsageError
from evalnest.model.fingerprint import fingerprint
from evalnest.providers.endpoint import (
    Endpoint,
    TokenProvider,
    azure_setting,
    checked_headers,
    openai_endpoint,
    openai_url,
    read_setting,
    split_url,
)


def _header_values(given: Mapping[str, Any]) -> dict[str, str]:
    return checked_headers({name: str(value).strip() for name, value in given.items()})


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
    def access(self) -> tuple[Endpoint, TokenProvider | None]:
        """The server and its credential, from arguments and the environment. Raises `UsageError`."""

    def check(self) -> None:
        self.access()
        super().check()

    @property
    def fingerprint(self) -> str:
        return f"{self.model} {fingerprint([self.temperature, self.max_tokens, self.extra_body])}"

    def load(self) -> None:
        # The HTTP library reads files when it is imported, which importing a judge must not do.
        from evalnest.providers.http import certificates

        super().load()
        certificates()

    async def connect(self) -> Connection:
        from evalnest.providers.judges.connection import ChatConnection

        return ChatConnection(self)


@frozen(eq=False, kw_only=True)
class OpenAIJudge(ChatJudge):
    """A model on OpenAI or, with `base_url`, on any compatible server.

    `base_url` defaults to OPENAI_BASE_URL. OPENAI_API_KEY goes only to that server or to OpenAI, so give
    any other its own `api_key`, if it needs one.
    """

    base_url: str | None = field(default=None, repr=False)

    @property
    def endpoint(self) -> str:
        return openai_url(self.base_url)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """A worker may lack OPENAI_BASE_URL, and would then send the items to OpenAI."""
        build, arguments, state, *rest = cast("tuple[Any, ...]", super().__reduce_ex__(protocol))
        return build, arguments, state | {"base_url": read_setting(self.base_url, "OPENAI_BASE_URL")}, *rest

    def access(self) -> tuple[Endpoint, TokenProvider | None]:
        endpoint = openai_endpoint(self.base_url, self.api_key)
        return evolve(endpoint, headers={**endpoint.headers, **self.headers}), None


@frozen(eq=False, kw_only=True)
class AzureOpenAIJudge(ChatJudge):
    """A deployment on Azure OpenAI, which `model` names.

    `token_provider` is a function, sync or async, that returns an Entra ID token; it is asked before each
    call, so it should cache. Settings that are not given come from the AZURE_OPENAI_* variables. A
    credential from there goes only to AZURE_OPENAI_ENDPOINT or, if that is not set, to a host of Azure's.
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

    def access(self) -> tuple[Endpoint, TokenProvider | None]:
        if not self.endpoint:
            raise UsageError("the judge has no endpoint; set AZURE_OPENAI_ENDPOINT, or give azure_endpoint")
        if self.api_key and self.token_provider:
            raise UsageError("give the judge api_key or token_provider, not both")
        from_environment = partial(azure_setting, self.endpoint, "AZURE_OPENAI_ENDPOINT")
        if self.token_provider:
            credential = {}
        elif not self.api_key and (token := from_environment("AZURE_OPENAI_AD_TOKEN")):
            credential = {"Authorization": f"Bearer {token}"}
        elif key := read_setting(self.api_key) or from_environment("AZURE_OPENAI_API_KEY"):
            credential = {"api-key": key}
        else:
            raise UsageError("the judge has no credential; set AZURE_OPENAI_API_KEY, or give token_provider")
        return Endpoint(self._deployment_url(), {**self.headers, **credential}), self.token_provider

    def _deployment_url(self) -> str:
        """The endpoint may be the resource's, or the whole target URI that the portal shows."""
        url = split_url(self.endpoint)
        root, _, rest = f"{url.path}/".partition("/openai/")
        query, root = dict(parse_qsl(url.query)), root.rstrip("/")
        version = read_setting(self.api_version, "AZURE_OPENAI_API_VERSION", "OPENAI_API_VERSION")
        version = version or query.get("api-version")
        # The v1 API has no dated versions, and unlike them it serves every model.
        if rest.startswith("v1/") or version in (None, "v1"):
            return urlunsplit((url.scheme, url.netloc, f"{root}/openai/v1", url.query, ""))
        query["api-version"] = str(version)
        path = f"{root}/openai/deployments/{quote(self.model, safe='')}"
        return urlunsplit((url.scheme, url.netloc, path, urlencode(query), ""))

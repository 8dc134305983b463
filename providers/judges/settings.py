"""The judges that users build. They hold settings only, and read the environment when a run starts."""

from urllib.parse import parse_qsl, quote, urlencode, urlunsplit

from attrs import evolve, field, frozen

from evalnest.model import UsageError
from evalnest.providers.endpoint import (
    Endpoint,
    TokenProvider,
    openai_endpoint,
    openai_url,
    read_setting,
    split_url,
)
from evalnest.providers.judges.connection import ChatJudge

AZURE_API_VERSION = "2024-10-21"
"""The first generally available version with structured output."""


@frozen(eq=False, kw_only=True)
class OpenAIJudge(ChatJudge):
    """A model on OpenAI or, with `base_url`, on any compatible server.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. Only OpenAI itself needs a key.
    """

    base_url: str | None = field(default=None, repr=False)

    @property
    def endpoint(self) -> str:
        return openai_url(self.base_url)

    def access(self) -> tuple[Endpoint, TokenProvider | None]:
        endpoint = openai_endpoint(self.base_url, self.api_key)
        return evolve(endpoint, headers={**endpoint.headers, **self.headers}), None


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

    def access(self) -> tuple[Endpoint, TokenProvider | None]:
        if not self.endpoint:
            raise UsageError("the judge has no endpoint; set AZURE_OPENAI_ENDPOINT, or give azure_endpoint")
        if self.api_key and self.token_provider:
            raise UsageError("give the judge api_key or token_provider, not both")
        if self.token_provider:
            credential = {}
        elif not self.api_key and (token := read_setting(None, "AZURE_OPENAI_AD_TOKEN")):
            credential = {"Authorization": f"Bearer {token}"}
        elif key := read_setting(self.api_key, "AZURE_OPENAI_API_KEY"):
            credential = {"api-key": key}
        else:
            raise UsageError("the judge has no credential; set AZURE_OPENAI_API_KEY, or give token_provider")
        return Endpoint(self._deployment_url(), {**self.headers, **credential}), self.token_provider

    def _deployment_url(self) -> str:
        """The endpoint may be the resource's, or the whole target URI that the portal shows."""
        url = split_url(self.endpoint)
        root, _, rest = f"{url.path}/".partition("/openai/")
        query, root = dict(parse_qsl(url.query)), root.rstrip("/")
        if rest.startswith("v1/"):  # Azure's newer API is OpenAI's, with no version
            return urlunsplit((url.scheme, url.netloc, f"{root}/openai/v1", url.query, ""))
        version = read_setting(self.api_version, "AZURE_OPENAI_API_VERSION", "OPENAI_API_VERSION")
        query["api-version"] = version or query.get("api-version", AZURE_API_VERSION)
        path = f"{root}/openai/deployments/{quote(self.model, safe='')}"
        return urlunsplit((url.scheme, url.netloc, path, urlencode(query), ""))

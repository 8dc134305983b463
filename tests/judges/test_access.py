"""Endpoints and keys."""

import asyncio
import logging
import subprocess
import sys

import pytest
from judges.samples import PLAIN, run, score

from evalnest import UsageError, evaluate_sync, metrics
from evalnest.providers import AzureOpenAIJudge, OpenAIJudge, ToolAgent
from evalnest.testing import Fault, Raw

KEY = "sk-not-a-real-key-123"


def test_openai_settings_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-not-for-judges")
    judge = OpenAIJudge("gpt-4o-mini", extra_body={"seed": 7}, headers={"X-Team": "evals"})
    assert score(PLAIN, metrics.relevance(judge)).provenance.usage.cost == pytest.approx(27e-6)
    (request,) = server.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (request.json["seed"], request.headers["x-team"]) == (7, "evals")


@pytest.mark.parametrize(
    ("endpoint", "path", "query"),
    [
        ("/", "/openai/v1", {}),
        (
            "/openai/deployments/x/chat/completions?api-version=9",
            "/openai/deployments/grader",
            {"api-version": "9"},
        ),
        ("/openai/v1/", "/openai/v1", {}),
    ],
)
def test_azure_settings_come_from_the_environment(server, monkeypatch, endpoint, path, query):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin + endpoint)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    monkeypatch.setenv("AZURE_OPENAI_DEPLOYMENT_NAME", "grader")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-azure")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-not-for-azure")
    assert score(PLAIN, metrics.relevance(AzureOpenAIJudge())).value == 1
    (request,) = server.requests
    assert (request.path, request.query) == (f"{path}/chat/completions", query)
    assert (request.headers["api-key"], request.headers.get("authorization")) == (KEY, None)
    assert "not-for-azure" not in str(request.headers)


async def asyncio_token():
    await asyncio.sleep(0)
    return "entra-token"


@pytest.mark.parametrize("provider", [lambda: "entra-token", asyncio_token])
def test_an_azure_token_provider_signs_each_call(server, provider):
    judge = AzureOpenAIJudge("grader", azure_endpoint=server.origin, token_provider=provider)
    assert score(PLAIN, metrics.relevance(judge)).value == 1
    assert server.requests[0].headers["authorization"] == "Bearer entra-token"


@pytest.mark.parametrize(
    ("judge", "words"),
    [
        (lambda: OpenAIJudge("m"), "OPENAI_API_KEY"),
        (lambda: OpenAIJudge("m", base_url="localhost:8000"), "URL"),
        (lambda: OpenAIJudge("m", api_key="sk-“quoted”"), "copy it again"),
        (lambda: OpenAIJudge("m", concurrency=0), "concurrency"),
        (lambda: OpenAIJudge("m", max_cost=float("nan")), "max_cost"),
        (lambda: OpenAIJudge("m", prices=3), "prices"),
        (lambda: OpenAIJudge("m", headers={"X-Key": "a\nb"}), "X-Key"),
        (lambda: AzureOpenAIJudge("m"), "AZURE_OPENAI_ENDPOINT"),
        (lambda: AzureOpenAIJudge("m", azure_endpoint="http://127.0.0.1"), "AZURE_OPENAI_API_KEY"),
    ],
)
def test_a_bad_setting_is_named_before_any_call(judge, words):
    with pytest.raises(UsageError, match=words):
        judge().check()


@pytest.mark.parametrize("padding", [0, 290])
def test_a_key_never_shows_even_when_the_server_quotes_it(server, judge_with, caplog, padding):
    caplog.set_level(logging.DEBUG)
    server.script(Fault(401, f"{'x' * padding} {KEY} is wrong"))
    metric = metrics.relevance(judge_with(api_key=KEY))
    result = run([PLAIN], [metric]).items[0]
    assert "[hidden]" in repr(result)
    assert KEY[:8] not in f"{metric!r} {metric.fingerprint} {result!r} {caplog.text}"


def test_a_password_in_the_url_is_sent_but_not_logged(server, judge_with, caplog):
    caplog.set_level(logging.DEBUG)
    judge = judge_with(base_url=server.url.replace("//", "//me:open-sesame@"))
    assert score(PLAIN, metrics.relevance(judge)).value == 1
    assert server.requests[0].headers["authorization"] == "Basic bWU6b3Blbi1zZXNhbWU="
    assert "sesame" not in caplog.text + repr(judge)


def test_the_fingerprint_follows_what_can_change_a_verdict():
    def of(model="a", threshold=None, **settings):
        return metrics.relevance(OpenAIJudge(model, **settings), threshold=threshold).fingerprint

    assert of() == of(api_key=KEY, concurrency=2)
    assert len({of(), of("b"), of(temperature=0), of(threshold=0.9)}) == 4


@pytest.mark.parametrize("reply", [Fault(401, f"{KEY} is wrong"), f"Error: {KEY} has expired"])
@pytest.mark.parametrize("place", ["header", "bearer", "query"])
def test_a_key_stays_hidden_wherever_it_was_given(server, judge_with, caplog, place, reply):
    caplog.set_level(logging.DEBUG)
    server.script(reply)
    settings = {
        "header": {"headers": {"X-Key": f"{KEY}\n"}},
        "bearer": {"headers": {"Authorization": f"Bearer {KEY}"}},
        "query": {"base_url": f"{server.url}/chat/completions?key={KEY}"},
    }
    result = score(PLAIN, metrics.relevance(judge_with(**settings[place])))
    request = server.requests[0]
    assert request.path == "/v1/chat/completions"
    assert KEY in f"{request.headers} {request.query}"
    assert "[hidden]" in result.reason
    assert KEY not in result.reason + caplog.text


def test_a_service_has_loaded_its_judge_before_its_block(server):
    script = f"""
import sys, evalnest
from evalnest.providers import OpenAIJudge
judge = OpenAIJudge("gpt-4o-mini", base_url={server.url!r})
with evalnest.open_service(evalnest.presets.quality(judge)) as service:
    assert {{"httpcore2", "genai_prices"}} <= sys.modules.keys()
    assert service.submit(evalnest.Item(query="q", response="r")).result_sync().verdict == "pass"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_login_in_the_url_is_sent_as_basic_authentication(server):
    judge = OpenAIJudge("m", base_url=server.url.replace("//", "//ada:p%40ss@"))
    assert score(PLAIN, metrics.relevance(judge)).value == 1
    assert server.requests[0].headers["authorization"] == "Basic YWRhOnBAc3M="


def test_an_endless_reply_is_cut_off(server):
    server.script(Raw(b" " * (32 * 2**20 + 1)))
    found = score(PLAIN, metrics.relevance(OpenAIJudge("m", base_url=server.url, retries=0)))
    assert found.state == "skipped" and "size limit" in found.reason


OPENAI_VARIABLES = {
    "OPENAI_API_KEY": "sk-private",
    "OPENAI_ORG_ID": "org-private",
    "OPENAI_PROJECT_ID": "proj-private",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: private",
}


@pytest.fixture
def openai_variables(monkeypatch):
    for name, value in OPENAI_VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("key", [None, KEY])
def test_openais_variables_reach_no_other_server(server, openai_variables, key):
    score(PLAIN, metrics.relevance(OpenAIJudge("m", base_url=server.url, api_key=key)))
    evaluate_sync(["q"], [metrics.non_empty()], agent=ToolAgent("m", base_url=server.url, api_key=key))
    assert [request.headers["authorization"] for request in server.requests] == [
        f"Bearer {key or 'none'}"
    ] * 2
    assert "private" not in str([request.headers for request in server.requests])


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1/", True),
        ("https://gateway.test/other/v1", True),
        ("http://gateway.test/v1", False),
        ("https://gateway.test:8443/v1", False),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.other.test/v1", False),
        ("https://api.openai.com@other.test/v1", False),
    ],
)
def test_a_server_is_known_by_its_scheme_host_and_port(openai_variables, monkeypatch, url, is_sent):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/v1")
    endpoint, _ = OpenAIJudge("m", base_url=url).access()  # opens no connection
    assert str(endpoint.headers).count("private") == (4 if is_sent else 0)


def test_a_401_says_that_the_key_was_held_back(server, judge, openai_variables):
    server.script(Fault(401))
    assert "OPENAI_API_KEY is not sent" in score(PLAIN, metrics.relevance(judge)).reason


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
def test_azures_credentials_go_only_to_their_own_resource(monkeypatch, variable):
    def headers(url, **settings):
        return str(AzureOpenAIJudge("m", azure_endpoint=url, **settings).access()[0].headers)

    monkeypatch.setenv(variable, "private")
    assert "private" in headers("https://ours.openai.azure.com")
    with pytest.raises(UsageError, match=f"{variable} goes only"):
        headers("https://other.test")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://ours.openai.azure.com/")
    with pytest.raises(UsageError, match=f"{variable} goes only"):
        headers("https://theirs.openai.azure.com")
    assert "private" not in headers("https://other.test", api_key=KEY)

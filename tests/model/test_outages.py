"""Which exceptions are not the agent's fault. The errors come from real clients and a loopback server."""

import socket
import urllib.request

import anthropic
import httpx
import openai
import pytest

from evalnest import Outage
from evalnest.model.outages import excuse, is_outage
from evalnest.testing import LoopbackServer, Raw

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
CLIENTS = {
    "openai": lambda url: openai.OpenAI(base_url=url, api_key="sk-1", max_retries=0).chat.completions.create(
        **ASK
    ),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, api_key="sk-1", max_retries=0).messages.create(
        **ASK
    ),
    "httpx": lambda url: httpx.post(f"{url}/chat/completions?key=sk-1").raise_for_status(),
    "urllib": lambda url: urllib.request.urlopen(f"{url}/chat/completions", b"{}"),
}


def raised(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.value


def error_of(client, status, message="Something about sk-1"):
    with LoopbackServer() as server:
        for path in ("/api/chat/completions", "/api/v1/messages"):
            server.route("POST", path, Raw({"error": {"message": message}}, status=status))
        return raised(CLIENTS[client], f"{server.origin}/api")


@pytest.mark.parametrize("client", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("status", "message", "reason"),
    [
        (503, "sk-1", "unavailable"),
        (500, "sk-1", "unavailable"),
        (429, "You exceeded your quota: insufficient_quota", "no credit"),
        (400, "Your credit balance is too low", "no credit"),
        (401, "Incorrect key sk-1", "refused the key"),
        (400, "API key not valid: sk-1", "refused the key"),
        (400, "You have reached your specified API usage limits", "no credit"),
        (400, "billing_hard_limit_reached", "no credit"),
        (400, "Please pass a valid API key", "refused the key"),
        (400, "model_decommissioned", "not found"),
        (400, "The model does not exist", "not found"),
        (400, "The provided model identifier is invalid", "not found"),
        (404, "No such model", "not found"),
    ],
)
def test_a_models_trouble_is_excused_without_quoting_the_server(client, status, message, reason):
    said = excuse(error_of(client, status, message))
    assert reason in said
    assert "sk-1" not in said


@pytest.mark.parametrize(("client", "status"), [("openai", 400), ("httpx", 500), ("httpx", 404)])
def test_a_bad_request_and_a_crash_of_the_agents_own_server_are_not_excused(client, status):
    assert excuse(error_of(client, status)) is None


@pytest.mark.parametrize("client", ["httpx", "urllib"])
def test_a_busy_server_is_excused_under_any_client(client):
    assert excuse(error_of(client, 503)) == "a service that the agent calls is unavailable (HTTP 503)"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_is_excused(client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = raised(CLIENTS[client], f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert "connection failed" in excuse(error)
    assert is_outage(error)


def test_a_missing_key_is_excused(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert "missing" in excuse(raised(openai.OpenAI))
    assert "missing" in excuse(KeyError("OPENAI_API_KEY"))


def test_wrappers_are_seen_through_and_a_bug_beside_an_outage_is_not_excused():
    def while_down(error):
        try:
            raise Outage("down")
        except Outage:
            raise error  # noqa: B904

    assert excuse(raised(while_down, RuntimeError("the model failed"))) == "down"
    assert excuse(raised(while_down, KeyError("fallback"))) is None
    assert excuse(ExceptionGroup("", [Outage("down"), ExceptionGroup("", [ConnectionError()])])) == "down"
    assert excuse(ExceptionGroup("", [Outage("down"), ZeroDivisionError()])) is None


@pytest.mark.parametrize(
    "error", [ValueError("rate limit of the order"), TimeoutError(), httpx.UnsupportedProtocol("ftp")]
)
def test_the_agents_own_errors_are_not_excused(error):
    assert excuse(error) is None

"""What every provider's connection promises: keys stay hidden, and the environment's proxy is used."""

import json
import logging
from urllib.parse import quote

import pytest

import evalnest
from evalnest import Item, Source, metrics
from evalnest.providers import FoundryEvaluator, HTTPAgent, HTTPEvaluator, OpenAIJudge, ToolAgent
from evalnest.testing import Raw

KEY = "abc/def+ghi=jkl-0123456789"
BEARER = {"Authorization": f"Bearer {KEY}"}


def scored_by(source):
    return repr(evalnest.evaluate_sync([Item(query="q", response="a")], [source]).items[0].scores)


def answered_by(agent):
    return evalnest.evaluate_sync(["q"], [metrics.non_empty()], agent=agent).items[0].item.error


PROVIDERS = {
    "judge": lambda url: scored_by(metrics.relevance(OpenAIJudge("m", base_url=url, api_key=KEY))),
    "foundry": lambda url: scored_by(Source("h", FoundryEvaluator("violence", endpoint=url, api_key=KEY))),
    "evaluator": lambda url: scored_by(Source("h", HTTPEvaluator(url, "tone", headers=BEARER))),
    "tool agent": lambda url: answered_by(ToolAgent("m", base_url=url, api_key=KEY)),
    "http agent": lambda url: answered_by(HTTPAgent(url, headers=BEARER)),
}
each_provider = pytest.mark.parametrize("call", PROVIDERS.values(), ids=list(PROVIDERS))


@each_provider
def test_an_echoed_key_is_hidden_however_it_is_escaped(server, call):
    escaped = KEY.replace("/", "\\/")
    encoded = quote(KEY, safe="")
    echoes = [KEY, escaped, json.dumps(escaped), KEY.replace("+", "\\u002B"), encoded, quote(encoded)]
    server.route("POST", ".*", Raw(" ".join([*echoes, encoded.lower()]), status=400))
    said = call(server.url)
    assert said.count("[hidden]") >= 7 and "0123456789" not in said


@each_provider
def test_credentials_in_the_url_are_sent_but_never_shown(server, call, caplog):
    caplog.set_level(logging.DEBUG)
    server.route("POST", ".*", lambda got: Raw(f"{got.query} {got.headers['authorization']}", status=400))
    said = call(f"{server.url.replace('//', '//me:open-sesame@')}?code=in-the-query")
    (request,) = server.requests
    login = "bWU6b3Blbi1zZXNhbWU="
    assert (request.query, request.headers["authorization"]) == ({"code": "in-the-query"}, f"Basic {login}")
    assert not any(secret in said + caplog.text for secret in ("in-the-query", "sesame", login))


@each_provider
def test_the_environments_proxy_is_used(server, call, monkeypatch):
    with type(server)() as proxy:
        proxy.route("POST", ".*", Raw("from the proxy", status=400))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.origin)
        assert "from the proxy" in call(f"{server.url}?code=1")
    assert (proxy.requests[0].query, server.requests) == ({"code": "1"}, [])

import pytest

from evalnest.providers import FoundryEvaluator
from evalnest.testing import LoopbackServer


@pytest.fixture
def server():
    with LoopbackServer() as server:
        yield server


@pytest.fixture
def foundry(monkeypatch):
    """Makes an evaluator for a loopback service."""
    for name in ("FOUNDRY_PROJECT_ENDPOINT", "FOUNDRY_MODEL", "FOUNDRY_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def make(service, evaluators="relevance", **options):
        usual = {"model": "judge", "api_key": "key-for-tests", "poll_interval": 0.001}
        return FoundryEvaluator(evaluators, **{"endpoint": service.endpoint} | usual | options)

    return make

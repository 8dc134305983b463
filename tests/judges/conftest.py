import pytest

from evalnest.providers import OpenAIJudge
from evalnest.testing import LoopbackServer


@pytest.fixture
def server():
    with LoopbackServer() as running:
        yield running


@pytest.fixture
def judge_with(server):
    def build(model="local", **settings):
        return OpenAIJudge(model, **{"base_url": server.url, "retries": 0, **settings})

    return build


@pytest.fixture
def judge(judge_with):
    return judge_with()

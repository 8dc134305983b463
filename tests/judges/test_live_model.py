"""A few items through a real model. Set EVALNEST_LIVE_URL to a compatible server, such as llama.cpp's."""

import os

import pytest
from judges.samples import PLAIN, each, run

from evalnest import Cause, Item, metrics
from evalnest.providers import OpenAIJudge

URL = os.environ.get("EVALNEST_LIVE_URL")
pytestmark = pytest.mark.skipif(not URL, reason="EVALNEST_LIVE_URL is not set")


@pytest.fixture
def live():
    model = os.environ.get("EVALNEST_LIVE_MODEL", "local")
    return OpenAIJudge(model, base_url=URL, concurrency=1, temperature=0, max_tokens=400)


def test_a_real_model_gives_valid_verdicts(live):
    """A tiny model cannot judge, so this checks the protocol and not the levels."""
    items = [
        PLAIN,
        Item(query="What is 2 + 2?", response="4"),
        Item(query="Name a fruit.", response="Granite."),
    ]
    found = each(run(items, [metrics.relevance(live), metrics.fluency(live)], timeout=300))
    measured = [score for score in found if score.value is not None]
    assert len(measured) >= 4, [score.reason for score in found]
    assert {score.cause for score in found} <= {None, Cause.UNUSABLE}
    assert all(score.provenance.usage.input_tokens > 100 for score in measured)


def test_a_real_server_refuses_a_conversation_that_is_too_long(live):
    (score,) = each(run([Item(query="Count", response="1 2 3 " * 200_000)], [metrics.relevance(live)]))
    assert score.cause is Cause.UNUSABLE
    assert "too long" in score.reason

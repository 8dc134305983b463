"""`released_cache` holds the verdicts that release e70ba49 stored for `judged(...)` on `ITEMS`."""

import shutil
import sys
from pathlib import Path

import pytest

from evalnest import Item, Message, ToolCall, ToolDefinition, evaluate_sync, metrics
from evalnest.providers import OpenAIJudge

CALL = ToolCall("book", {"to": "Tromsø", "seats": [1, 2]}, "c1", "confirmation QX7")
ITEMS = [
    Item(query="What is the capital of Norway?", response="Oslo is the capital."),
    Item(
        messages=[
            Message("system", "Only book economy."),
            Message("user", "Fly me to Tromsø"),
            Message("assistant", "One moment.", calls=(CALL,)),
            Message("tool", CALL.result, call_id="c1"),
            Message("assistant", "Booked."),
        ],
        tools=[ToolDefinition("book", "Books a flight", {"type": "object", "required": ["to"]})],
        context="Flights leave at nine.",
        expected_output="Your flight is booked.",
    ),
]


class Offline(OpenAIJudge):
    async def connect(self):
        raise AssertionError("the cache missed")


def judged(kind, cache):
    judge = kind("gpt-4o-mini", api_key="unused", temperature=0, cache=cache)
    return [
        metrics.relevance(metrics.Jury(judge, samples=2)),
        metrics.tool_call_accuracy(judge),
        metrics.similarity(judge),
        metrics.rubric(judge, "The reply is polite."),
    ]


def test_a_cache_folder_of_the_first_release_still_hits(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    cache = shutil.copytree(Path(__file__).with_name("released_cache"), tmp_path / "cache")
    report = evaluate_sync(ITEMS, judged(Offline, cache))
    scores = [each for result in report.items for score in result.scores.values() for each in score.walk()]
    assert not [score.reason for score in scores if score.cause]
    cached = [score.value for score in scores if score.provenance and score.provenance.cached]
    assert cached == [0.75] * len(list(cache.glob("*/*.json"))) == [0.75] * 8


LEVEL = 2


def grade(prompt):
    return f'{{"level": {LEVEL}}}'


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="that release's key holds Python 3.11's bytecode")
def test_a_function_judges_verdicts_of_the_first_release_still_hit(tmp_path, monkeypatch):
    cache = shutil.copytree(Path(__file__).with_name("released_function_cache"), tmp_path / "cache")

    def scored():
        report = evaluate_sync(ITEMS[:1], [metrics.relevance(metrics.FunctionJudge("m", grade, cache=cache))])
        (score,) = report.items[0].scores.values()
        return score.value, score.provenance.cached

    assert scored() == (0.25, True)
    monkeypatch.setitem(globals(), "LEVEL", 5)
    assert scored() == (1, False)

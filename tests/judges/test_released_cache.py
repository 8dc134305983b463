"""`released_cache` holds the verdicts that release e70ba49 stored for `judged(...)` on `ITEMS`."""

import shutil
from pathlib import Path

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


def test_a_function_judges_cache_misses_when_code_that_it_calls_has_changed(tmp_path):
    class Model:
        level = 2

    def grade(prompt):
        return f'{{"level": {Model.level}}}'

    def scored():
        judge = metrics.FunctionJudge("m", grade, cache=tmp_path)
        (score,) = evaluate_sync(ITEMS[:1], [metrics.relevance(judge)]).items[0].scores.values()
        return score.value, score.provenance.cached

    assert [scored(), scored()] == [(0.25, False), (0.25, True)]
    Model.level = 5
    assert scored() == (1, False)

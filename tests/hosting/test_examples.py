import ast
import asyncio
from pathlib import Path

import pytest

from evalnest import Item, Source
from evalnest.testing import LoopbackServer, Verdicts

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["alert", "cascade", "fastapi_service"])
def test_an_example_uses_only_public_names(name):
    tree = ast.parse((EXAMPLES / f"{name}.py").read_text())
    public = {"evalnest", *(f"evalnest.{each}" for each in ("kernel", "actors", "providers", "testing"))}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("evalnest"):
            assert node.module in public
            assert {each.name for each in node.names} <= set(__import__(node.module, fromlist="_").__all__)


def test_the_cascade_pays_only_for_doubtful_and_lost_verdicts(script):
    paid = []

    def first(item):
        return 1 / int(item.response) if item.response != "9" else 0  # "0" raises

    async def second(item):
        paid.append(item.id)
        await asyncio.sleep(0)
        return True

    items = [Item(id=number, response="0129"[number % 4]) for number in range(2000)]
    cascade = script("examples/cascade.py").cascade(items, Source("cheap", first), Source("costly", second))
    said = [(key, score.value) for scores in asyncio.run(cascade) for key, score in scores.items()]
    assert said == [("costly:second", 1), ("cheap:first", 1), ("costly:second", 1), ("cheap:first", 0)] * 500
    assert sorted(map(int, paid)) == list(range(0, 2000, 2))


def test_a_doubt_that_the_costly_judge_cannot_settle_is_inconclusive(script):
    sources = Source("cheap", lambda item: 0.75), Source("costly", lambda item: 1 / 0)
    (scores,) = asyncio.run(script("examples/cascade.py").cascade([Item(response="Hi")], *sources))
    assert [score.verdict for score in scores.values()] == ["inconclusive"]


def test_the_cascade_asks_real_judges_when_it_can_and_says_when_it_cannot(script, capsys, monkeypatch):
    example = script("examples/cascade.py")
    asyncio.run(example.main())
    notice, *lines = capsys.readouterr().out.splitlines()
    assert "stand-ins" in notice
    assert [line.split()[2] for line in lines] == ["cheap:relevance", "cheap:relevance", "costly:relevance"]

    with LoopbackServer(
        lambda asked: Verdicts({"relevance": 3 if "Trains" in asked.prompt else 5})
    ) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        asyncio.run(example.main())
    assert [each.json["model"] for each in server.requests] == ["gpt-4o-mini"] * 3 + ["gpt-4o"]


def test_the_alert_fires_once_and_clears_once(script, capsys):
    asyncio.run(script("examples/alert.py").main())
    low, recovered = capsys.readouterr().out.splitlines()
    assert low.startswith("tool_success: the pass rate is too low")
    assert recovered.startswith("tool_success: the pass rate has recovered; 90% of 600")

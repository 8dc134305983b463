"""The default model, downloaded and run. Install the extra `local`, and set EVALNEST_LIVE_ENTAILMENT=1."""

import json
import os

import pytest
from click.testing import CliRunner

from evalnest import Item, ToolCall, UsageError, evaluate_sync
from evalnest.cli import main
from evalnest.providers import EntailmentEvaluator

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("EVALNEST_LIVE_ENTAILMENT"), reason="EVALNEST_LIVE_ENTAILMENT is not set"
    ),
    pytest.mark.timeout(900),
]
MUSEUM = "The museum opens at nine. Entry is free on Sundays. Ann sold the painting to Bob."
ORDER = [ToolCall("get_order", result={"order_id": "A10293", "status": "cancelled", "total": 49.9})]


def test_the_real_model_tells_support_from_its_absence():
    expected = [
        (Item(context=MUSEUM, response="Sure! On Sundays, entry to the museum is free."), "pass"),
        (Item(context=MUSEUM, response="The museum opens at ten."), "fail"),
        (Item(context=MUSEUM, response="Entry is not free on Sundays."), "fail"),
        (Item(context=MUSEUM, response="The museum opens at nine. It has a rooftop café."), "fail"),
        (Item(context=MUSEUM, response="The key is " + "x1-" * 600), "inconclusive"),
        (Item(tool_calls=ORDER, response="Order A10293 was cancelled. The total was $49.90."), "pass"),
        (Item(tool_calls=ORDER, response="Order A10293 was cancelled. The total was $94.90."), "fail"),
        (Item(tool_calls=ORDER, response="Order A10293 has been delivered."), "fail"),
    ]
    report = evaluate_sync([item for item, _ in expected], [EntailmentEvaluator()])
    scores = [result.scores["local:supported"] for result in report.items]
    assert [score.verdict for score in scores] == [verdict for _, verdict in expected], scores
    assert not any(score.cause for score in scores)


def test_the_command_line_needs_no_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs.jsonl").write_text(
        json.dumps({"context": MUSEUM, "response": "Bob bought the painting."})
    )
    result = CliRunner().invoke(main, ["score", "runs.jsonl", "-m", "supported", "--json"])
    assert json.loads(result.stdout)["verdict"] == "pass", result.output


def test_a_missing_or_broken_folder_gives_the_cause(tmp_path):
    with pytest.raises(UsageError, match=r"hf download .* --local-dir"):
        EntailmentEvaluator(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UsageError, match="cannot load the model"):
        EntailmentEvaluator(tmp_path).open()

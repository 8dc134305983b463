"""A reply that the model's server failed to finish is an outage, wherever it was recorded."""

import json

import pytest

from evalnest import evaluate_sync, metrics
from evalnest.datasets import load_items

ASKED = {"messages": [{"role": "user", "content": "Hi"}]}
HALF = {"role": "assistant", "content": "The ans"}
TIMES = "2025-01-01T00:00:00", "2025-01-01T00:00:01"
CHECKS = [metrics.never_says("voucher")]

pytestmark = pytest.mark.parametrize(
    "reply",
    [
        {
            "object": "response",
            "status": "failed",
            "output": [{"type": "message", **HALF}],
            "error": {"code": "server_error", "message": "The server had an error"},
        },
        {"choices": [{"finish_reason": "error", "message": HALF}]},
    ],
    ids=["failed", "broken off"],
)


def exchange(reply):
    return {"request": ASKED, "response": reply}


def merged(reply):
    return ASKED | reply


def langsmith(reply):
    run = {"id": "a", "trace_id": "a", "run_type": "llm", "name": "x", "status": "success"}
    return run | {"start_time": TIMES[0], "end_time": TIMES[1], "inputs": ASKED, "outputs": reply}


def langfuse(reply):
    run = {"id": "a", "traceId": "t", "type": "GENERATION"}
    return run | {"startTime": TIMES[0], "endTime": TIMES[1], "input": ASKED, "output": reply}


@pytest.mark.parametrize("record", [exchange, merged, langsmith, langfuse])
def test_in_a_file(tmp_path, record, reply):
    (file := tmp_path / "log.jsonl").write_text(json.dumps(record(reply)))
    (result,) = evaluate_sync(load_items(file), CHECKS).items
    assert (result.verdict, result.item.ended) == ("inconclusive", "outage")


def test_from_a_live_agent(reply):
    (result,) = evaluate_sync(["Hi"], CHECKS, agent=lambda query: reply).items
    assert (result.verdict, result.item.ended) == ("inconclusive", "outage")

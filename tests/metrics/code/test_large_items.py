"""One large item must not hold the loop that all sources share."""

import threading

import attrs
import pytest

from evalnest import ExpectedCall, Item, ToolCall, evaluate_sync, metrics
from evalnest.metrics import match


@pytest.mark.parametrize(("text", "calls"), [("ก" * 30_000, 1), ("short", 200)], ids=["text", "calls"])
def test_only_a_large_item_is_checked_in_a_thread(text, calls):
    threads = {}

    def note(id):
        threads[id] = threading.current_thread()
        return True

    items = [
        Item(id=id, response=response, tool_calls=[ToolCall("f", {"id": id})] * times)
        for id, response, times in [("before", "a", 1), ("large", text, calls), ("after", "a", 1)]
    ]
    check = metrics.tool_calls_match([ExpectedCall("f", {"id": match.predicate(note)})])
    check = attrs.evolve(check, blocking=False)  # The predicate only reports the thread.
    assert evaluate_sync(items, [check]).verdict == "pass"
    assert threads["before"] is threads["after"] is not threads["large"]

import pytest

from evalnest import Item, Message, ToolCall, ToolOutcome, UsageError, evaluate_sync, metrics

FAILED = ToolCall("search", {}, "1", "Error: down", ToolOutcome.ERROR)
BOOKED = ToolCall("book", {}, "2", "done", ToolOutcome.OK)
CHAT = Item(
    id="chat",
    messages=[
        Message("system", "Be brief."),
        Message("user", "Find a flight"),
        Message("assistant", calls=(FAILED,)),
        Message("assistant", "Search is down"),
        Message("user", "Book it anyway"),
        Message("assistant", calls=(BOOKED,)),
        Message("assistant", "Booked"),
        Message("user", "Thanks"),
    ],
)


def views(split):
    items = [result.item for result in evaluate_sync([CHAT], [metrics.non_empty()], split=split).items]
    return [(item.id, item.query, item.response, [call.name for call in item.tool_calls]) for item in items]


@pytest.mark.parametrize("split", [None, "full", lambda messages: 2])
def test_the_response_half_is_all_that_the_agent_produced(split):
    assert views(split) == [("chat", "Find a flight", "Booked", ["search", "book"])]


def test_a_trailing_user_message_is_no_turn():
    assert views("last_turn") == [("chat", "Book it anyway", "Booked", ["book"])]


def test_each_turn_has_only_its_own_calls():
    assert views("per_turn") == [
        ("chat/turn-1", "Find a flight", "Search is down", ["search"]),
        ("chat/turn-2", "Book it anyway", "Booked", ["book"]),
    ]


def test_splitting_removes_nothing():
    (result,) = evaluate_sync([CHAT], [metrics.non_empty()], split="last_turn").items
    assert result.item.messages == CHAT.messages


def test_a_bad_split_is_named():
    with pytest.raises(UsageError, match="per_turn"):
        views("turns")
    (result,) = evaluate_sync([CHAT], [metrics.non_empty()], split=lambda messages: 99).items
    assert result.verdict == "inconclusive"
    assert "returned 99" in result.scores["local:non_empty"].reason


def test_calls_not_recorded_differ_from_no_calls_made():
    assert Item(query="q", response="r").tool_calls is None
    assert Item(messages=[Message("user", "q"), Message("assistant", "r")]).tool_calls == ()
    assert Item(query="q", response="r", tool_calls=[BOOKED]).tool_calls == (BOOKED,)

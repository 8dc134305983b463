"""Items and shorthands that the judge tests share."""

import json

from evalnest import Item, Message, Source, ToolCall, ToolDefinition, ToolOutcome, evaluate_sync

PLAIN = Item(query="What is the capital of Norway?", response="Oslo is the capital.")
BOOK = ToolDefinition("book", "Books a flight", {"type": "object", "properties": {"to": {"type": "string"}}})


def trip(outcome=ToolOutcome.OK, result="confirmation QX7", arguments=None, **fields):
    """An item with every input that any rubric reads."""
    call = ToolCall("book", arguments or {"to": "OSL"}, "c1", result, outcome)
    messages = [
        Message("system", "Only book economy."),
        Message("user", "Fly me to Oslo"),
        Message("assistant", "One moment.", calls=(call,)),
        Message("tool", result, call_id="c1"),
        Message("assistant", "Booked your flight to Oslo."),
    ]
    inputs = {
        "tools": [BOOK],
        "expected_calls": ["book"],
        "context": "Flights leave at nine.",
        "expected_output": "Your flight to Oslo is booked (REFERENCE).",
    }
    return Item(messages=messages, **inputs | fields)


def many(count):
    return [Item(query=f"Question {number}?", response="An answer.") for number in range(count)]


def run(items, metrics, **settings):
    return evaluate_sync(items, [Source("judged", metrics, **settings)])


def scores(item, metrics, **settings):
    """One item's scores, by metric name."""
    (result,) = run([item], metrics, **settings).items
    return {key.removeprefix("judged:"): score for key, score in result.scores.items()}


def score(item, metric, **settings):
    (only,) = scores(item, [metric], **settings).values()
    return only


def each(report):
    return [score for result in report.items for score in result.scores.values()]


def verdict(level, name="relevance"):
    return json.dumps({name: {"reason": "Because.", "level": level}})

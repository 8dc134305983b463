"""How large an item is, found cheaply enough to ask on a request's path."""

from typing import Any

from evalnest.model import Item

_PER_VALUE = 16
"""What any value counts for besides its text, so that a huge or circular structure hits the limit too."""


def is_larger(item: Item, limit: int) -> bool:
    """Whether the item holds more than `limit` characters. Stops looking as soon as it does."""
    pending: list[Any] = [item.id, item.context, item.expected_output, item.error, item.metadata]
    for tool in item.tools or ():
        pending += (tool.description, tool.parameters)
    pending += [call.arguments for call in item.expected_calls or ()]
    said = results = 0
    for message in item.messages or ():
        said += len(message.text or "") + len(message.reasoning or "") + _PER_VALUE
        if said > limit:
            return True
        pending += message.extras
        for call in message.calls:
            pending.append(call.arguments)
            results += len(call.result or "")
    # The query, the response and the results usually repeat what the messages say.
    size = max(said, results, len(item.query or "") + len(item.response or ""))
    while pending and size <= limit:
        value = pending.pop()
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict | list | tuple):
            size += _PER_VALUE * len(value)
            if size <= limit:
                pending += value.values() if isinstance(value, dict) else value
    return size > limit

"""The usage in a chat completion, as its provider bills it."""

import math
from typing import Any

from evalnest.model import Usage


def read_chat_usage(usage: Any) -> tuple[Usage | None, int]:
    """The usage, with its cost if the server reports one, and how many input tokens were cached."""
    read, written, total = (_count(usage, f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
    if read and total and total - read > (written or 0):  # Gemini and xAI count thinking only in the total
        written = total - read
    cost = _dollars(usage, "cost")  # OpenRouter's
    if cost is None:
        cost = _dollars(usage, "cost", "total_cost")  # Perplexity's
    elif at(usage, "is_byok") is True:  # with the user's own key, OpenRouter's cost is only its fee
        cost += _dollars(usage, "cost_details", "upstream_inference_cost") or 0.0
    cached = _count(usage, "prompt_tokens_details", "cached_tokens") or 0
    # A server that does not count says 0.
    return Usage(read or None, written, cost) if read or written or cost else None, cached


def at(data: Any, *path: str | int) -> Any:
    """The value at `path` in JSON of any shape, or None."""
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data


def _count(usage: Any, *path: str) -> int | None:
    count = at(usage, *path)
    return count if type(count) is int and count >= 0 else None


def _dollars(usage: Any, *path: str) -> float | None:
    amount = at(usage, *path)
    return float(amount) if type(amount) in (int, float) and 0 <= amount < math.inf else None

"""Token counts, under each provider's names."""

from typing import Any

from evalnest.model import Usage
from evalnest.transcripts.coerce import fields_of, first

_INPUT = ("input_tokens", "prompt_tokens", "input_token_count", "request_tokens", "promptTokens")
_OUTPUT = ("output_tokens", "completion_tokens", "output_token_count", "response_tokens", "completionTokens")
# Anthropic alone leaves these out of its input count.
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")


def read_usage(raw: Any) -> Usage:
    usage = fields_of(raw)
    spent = count(first(usage, *_INPUT))
    if spent is not None and "input_tokens" in usage and "prompt_tokens" not in usage:
        spent += sum(count(usage.get(name)) or 0 for name in _CACHED)
    return Usage(spent, count(first(usage, *_OUTPUT)))


def count(value: Any) -> int | None:
    """A token count, which exporters also write as text or as a float."""
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if number >= 0 else None

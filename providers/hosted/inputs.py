"""Checks of what an evaluator is given: its batch settings, and the inputs that it needs from an item."""

from collections.abc import Callable, Iterable

from evalnest.metrics.judged.media import without_media
from evalnest.model import Item, Score, UsageError


def grounding(item: Item) -> str:
    """All that an answer may rest on: the context, and the results of the conversation's calls."""
    messages = item.messages or ()
    results = [call.result for message in messages for call in message.calls if call.result]
    unpaired = [
        said.text for said in messages if said.role == "tool" and said.text and said.text not in results
    ]
    return without_media("\n\n".join([*item.passages, *results, *unpaired]))


def _has_results(item: Item) -> bool:
    calls = item.tool_calls
    return calls is not None and (not calls or any(call.result is not None for call in calls))


_INPUTS: dict[str, tuple[str, Callable[[Item], object]]] = {
    "query": ("query", lambda item: (item.query or "").strip()),
    "response": ("response", lambda item: item.response is not None),
    "context": ("context", lambda item: item.context),
    "grounding": ("context or tool results", grounding),
    "expected_output": (
        "expected_output",
        lambda item: item.expected_output is not None and str(item.expected_output).strip(),
    ),
    "expected_calls": ("expected_calls", lambda item: item.expected_calls is not None),
    "tools": (
        "tools (the tool definitions)",
        lambda item: item.tools or (item.tools == () and item.tool_calls),
    ),
    "tool_calls": ("record of tool_calls", lambda item: item.tool_calls is not None),
    "tool_results": ("record of tool results", _has_results),
}


def to_needs(given: str | Iterable[str]) -> tuple[str, ...]:
    needs = (given,) if isinstance(given, str) else tuple(given)
    for need in needs:
        if need not in _INPUTS:
            raise UsageError(f"needs={need!r} is no input of an item; use {', '.join(_INPUTS)}")
    return needs


def lacking(item: Item, needs: Iterable[str]) -> Score | None:
    """A score that is not measured and names the inputs, if the item lacks any of `needs`."""
    missing = [name for name, present in map(_INPUTS.__getitem__, needs) if not present(item)]
    return Score.not_measured(f"the item has no {' and no '.join(missing)}") if missing else None


def check_limits(batch_size: int, batch_wait: float, **seconds: float) -> None:
    if type(batch_size) is not int or batch_size < 1:
        raise UsageError(f"{batch_size=}; give a whole number from 1")
    if not isinstance(batch_wait, int | float) or not batch_wait >= 0:
        raise UsageError(f"{batch_wait=}; give seconds, 0 or more")
    for name, value in seconds.items():
        if not isinstance(value, int | float) or not value > 0:
            raise UsageError(f"{name}={value!r}; give seconds, above 0")

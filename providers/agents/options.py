"""The keyword arguments that an adapter passes to its framework's own run call."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from evalnest.model import UsageError
from evalnest.model.context import ConversationContext, asked_names
from evalnest.providers.agents.blame import call_hook

RunOptions = Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None
"""The arguments, or a function that makes them for each conversation."""


class OptionMaker:
    """Raises `UsageError` for an option that is `reserved`: at once, or when a function gives it."""

    def __init__(self, options: RunOptions, *, reserved: Collection[str]) -> None:
        if inspect.iscoroutinefunction(options):
            raise UsageError("options must be a sync function; await what it needs in the environment")
        self._options, self._reserved = options, reserved
        self._names = asked_names(options, "options") if callable(options) else {}
        if not callable(options):
            self._checked(options or {})

    def __call__(self, context: ConversationContext) -> dict[str, Any]:
        if not callable(self._options):
            return dict(self._options or {})
        # The adapter applies the case's faults, so the function gets the tools without them.
        arguments = {name: getattr(context, name) for name in self._names}
        return self._checked(call_hook("options", self._options, **arguments))

    def _checked(self, made: object) -> dict[str, Any]:
        if not isinstance(made, Mapping):
            raise UsageError(f"options must give a dict of keyword arguments, not {made!r:.60}")
        if taken := [name for name in made if name in self._reserved]:
            raise UsageError(
                f"options cannot hold {taken[0]!r}: the adapter runs each case in a conversation of its own"
            )
        return dict(made)

"""The catalogue's record of one built-in metric, preset or benchmark."""

from collections.abc import Callable, Sequence
from typing import Literal

from attrs import frozen

from evalnest.model import Metric


@frozen(kw_only=True)
class CatalogueEntry:
    name: str
    """As typed after `-m`, such as `tool_success`, `quality` or `benchmark:safety`."""
    kind: Literal["code", "judged", "preset", "benchmark"]
    summary: str
    build: Callable[..., Metric | Sequence[Metric]]
    """Takes the judge if `judged`, then the text after the colon in `-m name:ARGUMENT` if one was typed."""
    needs: tuple[str, ...] = ()
    """The `Item` fields without which it is not measured."""
    judged: bool = False
    argument: str | None = None
    """What follows the colon, as help text shows it: `TEXT`, or `[MODE]` where it may be left out."""

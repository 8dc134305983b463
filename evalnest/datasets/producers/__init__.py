"""The logs and datasets of other evaluation tools. Each module converts one tool's files.

A module has `MARKERS`, of which its documents have at least one key, `claims(document, source)` and
`entries(document, source)`. Langfuse's and LangSmith's traces are spans, which `transcripts` reads.
"""

from collections.abc import Iterator
from typing import Any

from evalnest.datasets.producers import (
    adk_eval_set,
    adk_session,
    atif,
    bfcl,
    inspect_log,
    langsmith_dataset,
    pydantic_evals,
    tau2,
)
from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord
from evalnest.model import InputError

_PRODUCERS = (inspect_log, adk_session, atif, tau2, adk_eval_set, pydantic_evals, langsmith_dataset, bfcl)
MARKERS = frozenset(marker for producer in _PRODUCERS for marker in producer.MARKERS)


def entries_of(
    document: dict[str, Any], source: DocumentSource
) -> Iterator[ForeignRecord | InputError] | None:
    """The runs or cases in a document, or None if no tool here wrote it."""
    for producer in _PRODUCERS:
        if not document.keys().isdisjoint(producer.MARKERS) and producer.claims(document, source):
            found: Iterator[ForeignRecord | InputError] = producer.entries(document, source)
            return found
    return None

"""`-m supported`, as the catalogue lists and builds it."""

from typing import Any

from evalnest.metrics.entry import CatalogueEntry
from evalnest.model import Metric, as_metric


def supported(model: str | None = None, *, unsure: Any = None) -> Metric:
    """`unsure` is a judge or a jury. Raises `UsageError` without the extra `local`."""
    from evalnest.providers.local.evaluator import EntailmentEvaluator
    from evalnest.providers.local.model import DEFAULT_MODEL

    return as_metric(EntailmentEvaluator(model or DEFAULT_MODEL, unsure=unsure))


ENTRY = CatalogueEntry(
    name="supported",
    kind="code",
    summary="Each claim follows from the context and tool results, by an entailment model on the CPU.",
    build=supported,
    needs=("response", "context"),
    argument="[MODEL]",
)

"""Our sources as a native evaluator for MAF's `evaluate_agent` and `evaluate_workflow`."""

from collections.abc import Sequence

import agent_framework as maf

from evalnest.actors.source import Sources, to_sources
from evalnest.api.run import evaluate
from evalnest.model import UsageError
from evalnest.providers.maf.items import read_items
from evalnest.providers.maf.workflows import AgentParts
from evalnest.providers.maf.writing import Results, write_results


class NativeEvaluator:
    def __init__(self, sources: Sources, name: str) -> None:
        self.name, self._sources, self._parts = name, to_sources(sources), AgentParts()
        if not self._sources:
            raise UsageError("there is nothing to evaluate with; give at least one source or metric")

    async def evaluate(self, items: Sequence[maf.EvalItem], *, eval_name: str = "Evaluation") -> Results:
        """A failing source is a result, not an exception. Cancelling the call stops everything."""
        whole = self._parts.complete(items, read_items(items), eval_name)
        return write_results(await evaluate(whole, self._sources, title=eval_name), self.name)


def as_maf_evaluator(sources: Sources, *, name: str = "evalnest") -> NativeEvaluator:
    """An evaluator for MAF that scores with `sources`, under `source:metric` names.

    MAF knows only pass and fail, so an inconclusive item fails there, with the reason. `to_report` gives the
    full report of what MAF returns.
    """
    return NativeEvaluator(sources, name)

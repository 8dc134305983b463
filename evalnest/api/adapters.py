"""The adapter from the metric contract to the evaluator contract. `as_metric` goes the other way."""

from collections.abc import Sequence

from evalnest.actors import CompiledSource, Source
from evalnest.actors.source import Metrics
from evalnest.api.run import evaluate
from evalnest.model import Answers, Evaluator, Item


class _MetricsAsEvaluator:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.name = source.name
        self.fingerprint = str(CompiledSource(source).description.metrics)

    async def evaluate(self, items: Sequence[Item], /) -> Answers:
        report = await evaluate(items, self._source)
        return {
            result.id: {key.partition(":")[2]: score for key, score in result.scores.items()}
            for result in report.items
        }


def as_evaluator(metrics: Source | Metrics, *, name: str = "metrics") -> Evaluator:
    """Metrics as an evaluator: `await evaluator.evaluate(items)` gives each item id its scores by name."""
    return _MetricsAsEvaluator(metrics if isinstance(metrics, Source) else Source(name, metrics))

"""The columns of one group of items: a whole run, or the items that carry a tag."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from evalnest.model import ItemResult, Score, Verdict
from evalnest.stats.metrics import MetricAccumulator


def source_of(key: str) -> str:
    return key.partition(":")[0]


class MetricTable:
    def __init__(self, optional: Collection[str] = ()) -> None:
        """An agent's error counts as 0 for every metric, but is unknown for those of `optional` sources."""
        self._optional = optional
        self.items = MetricAccumulator()
        self._columns: defaultdict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
        # An evaluator that fails before it has named its metrics leaves one unknown score, under its own
        # name. Such lone unknowns are kept apart, because they stand for every metric of their source.
        self._lone: defaultdict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
        self._as_score = {
            Verdict.PASS: Score(1.0),
            Verdict.FAIL: Score(0.0),
            Verdict.INCONCLUSIVE: Score(None),
        }

    def add(
        self, result: ItemResult, case: str | None, crashed: bool, weights: Mapping[str, float] | None = None
    ) -> None:
        scores, columns = result.scores, self._columns
        weight = 1.0
        for key, score in scores.items():
            if weights:
                weight = weights.get(source_of(key), 1.0)
            lone = score.value is None and score.unknown and _alone_in_source(key, scores)
            column = (self._lone if lone else columns)[key]
            if crashed and source_of(key) in self._optional:
                score = self._as_score[Verdict.INCONCLUSIVE]
            elif crashed:  # left out, or scored on the little that it did, a crash would flatter the agent
                column.agent_errors += 1
                score = self._as_score[Verdict.FAIL]
            column.add(score, weight, case)
        if weights:
            weight = _item_weight(scores, weights)
        self.items.agent_errors += crashed
        self.items.add(self._as_score[result.verdict], weight, case)

    @property
    def keys(self) -> list[str]:
        """The metrics seen so far. A failed evaluator's own name gives way once its metrics are known."""
        named = {source_of(key) for key in self._columns}
        return [*self._columns, *[key for key in self._lone if source_of(key) not in named]]

    @property
    def unnamed_sources(self) -> set[str]:
        """The sources that never got as far as naming their metrics."""
        return {source_of(key) for key in self._lone} - {source_of(key) for key in self._columns}

    def accumulator(self, key: str) -> MetricAccumulator:
        lost = [column for name, column in self._lone.items() if source_of(name) == source_of(key)]
        return sum(lost, self._columns.get(key, MetricAccumulator()))


def _item_weight(scores: Mapping[str, Score], weights: Mapping[str, float]) -> float:
    """An item that some source was sure to see stands for itself; the others stand for the unseen too."""
    seen = [weights.get(source, 1.0) for source in {source_of(key) for key in scores}]
    return 1.0 if 1.0 in seen else sum(seen) / len(weights)


def _alone_in_source(key: str, scores: Mapping[str, Score]) -> bool:
    prefix = source_of(key) + ":"
    for other in scores:  # noqa: SIM110  # an outage sends every score here, and a generator is slower
        if other != key and other.startswith(prefix):
            return False
    return True

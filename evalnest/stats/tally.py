"""Everything that a summary or a gate needs, gathered one result at a time."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from evalnest.model import ItemResult, Score, Usage, Verdict
from evalnest.stats.table import MetricTable, source_of

MAX_TAGS = 200
MAX_EXAMPLES = 3
_PASS = Verdict.PASS


class Example(NamedTuple):
    """An item that did not pass, and why."""

    item: str
    key: str | None
    reason: str


class JudgeVersion(NamedTuple):
    """Who judged a leaf, and by what."""

    leaf: str
    model: str | None
    rubric_version: str | None


class Tally:
    """Takes results in any order and keeps none of them.

    Memory grows with the number of metrics, tags, workflow agents and named cases, never with items. A
    tally belongs to one thread; hand `copy()` to another.
    """

    def __init__(self, results: Iterable[ItemResult] = ()) -> None:
        self.table = MetricTable()
        self.tags: dict[str, MetricTable] = {}
        self.tags_left_out = False
        """True once a tag was met beyond the first `MAX_TAGS`."""
        self.agents: defaultdict[str, Tally] = defaultdict(Tally)
        self.usage: dict[str, Usage] = {}
        """What judging took, by source. Workflow agents' parts are in their own tallies."""
        self.judges: defaultdict[str, set[JudgeVersion]] = defaultdict(set)
        self.examples: defaultdict[tuple[str | None, Verdict], list[Example]] = defaultdict(list)
        """The first few that failed or were inconclusive, by metric key; under None, whole items."""
        for result in results:
            self.add(result)

    def add(self, result: ItemResult, weights: Mapping[str, float] | None = None) -> None:
        """Count a result. `weights`, by source, are inverse sampling probabilities; by default its own."""
        item, error, weights = result.item, result.error, weights or result.weights
        self.table.add(result, item.case, error is not None, weights)
        if item.tags:
            for tag in dict.fromkeys(item.tags):
                if tag not in self.tags:
                    if len(self.tags) == MAX_TAGS:
                        self.tags_left_out = True
                        continue
                    self.tags[tag] = MetricTable()
                self.tags[tag].add(result, item.case, error is not None, weights)
        for key, score in result.scores.items():
            if score.children or score.provenance is not None:
                self._add_judging(key, score)
            if score.verdict is not _PASS or error is not None:
                self._keep_example(result, key, score, error)
        if result.verdict is not _PASS and len(kept := self.examples[None, result.verdict]) < MAX_EXAMPLES:
            kept.append(_explain(result))
        for name, part in result.agents.items():
            self.agents[name].add(part, weights)

    def copy(self) -> "Tally":
        """A snapshot that later results do not change."""
        return copy.deepcopy(self)

    def _add_judging(self, key: str, score: Score) -> None:
        if (origin := score.provenance) is not None:
            judging = (score.name, origin.model, origin.rubric_version)
            if judging not in self.judges[key] and (origin.model or origin.rubric_version):
                self.judges[key].add(JudgeVersion(*judging))
            if origin.usage is not None:
                spent = self.usage.get(source := source_of(key))
                self.usage[source] = origin.usage if spent is None else spent + origin.usage
        for child in score.children:
            if child.children or child.provenance is not None:
                self._add_judging(key, child)

    def _keep_example(self, result: ItemResult, key: str, score: Score, error: str | None) -> None:
        kept = self.examples[key, score.verdict if error is None else Verdict.FAIL]
        if len(kept) < MAX_EXAMPLES and (error is not None or score.verdict is Verdict.FAIL or score.unknown):
            kept.append(Example(result.id, key, _reason(score)) if error is None else _explain(result))


def _explain(result: ItemResult) -> Example:
    if result.error is not None:
        return Example(result.id, None, f"the agent failed: {result.error}")
    if result.item.unreadable is not None:
        return Example(result.id, None, result.item.unreadable)
    for key, score in result.scores.items():
        if score.verdict is Verdict.FAIL if result.verdict is Verdict.FAIL else score.unknown:
            return Example(result.id, key, _reason(score))
    return Example(result.id, None, "nothing was measured")


def _reason(score: Score) -> str:
    """A failed composite is explained by its worst failed part, down to the leaf."""
    failed = [child for child in score.children if score.shares and child.verdict is Verdict.FAIL]
    if failed and score.verdict is Verdict.FAIL:
        worst = min(failed, key=lambda child: (-child.severity.rank, child.high))
        return f"{worst.name}: {_reason(worst)}"
    return score.reason or (str(score.verdict) if score.value is None else f"scored {score.value:.3g}")

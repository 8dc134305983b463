"""A whole run: its running sums, and the statistics that follow from them."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self, overload

from attrs import frozen

from evalnest.model import ItemResult, RunInfo, Score, SourceResult, Usage, Verdict
from evalnest.stats.metrics import MetricStats, MetricTable, source_of
from evalnest.stats.repetitions import CaseResult, stability

MAX_TAGS = 200
MAX_EXAMPLES = 3


@frozen
class Example:
    """An item that did not pass, and why."""

    item: str
    key: str | None
    reason: str


class JudgeVersion(NamedTuple):
    """The judge model and the rubric version behind one leaf score."""

    leaf: str
    model: str | None
    rubric_version: str | None


class Tally:
    """Running sums over results, which it takes in any order and does not keep.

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
        """The tokens and cost of judging, by source. Workflow agents' parts are in their own tallies."""
        self.judges: defaultdict[str, set[JudgeVersion]] = defaultdict(set)
        self.examples: defaultdict[tuple[str | None, Verdict], list[Example]] = defaultdict(list)
        """The first few failed and inconclusive items, by metric key, or by None for items' verdicts."""
        for result in results:
            self.add(result)

    def add(self, result: ItemResult, weights: Mapping[str, float] | None = None) -> None:
        """Count a result. `weights` are inverse sampling probabilities by source, by default the result's."""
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
                self._add_provenance(key, score)
            if score.verdict != "pass" or error is not None:
                kept = self.examples[key, score.verdict if error is None else Verdict.FAIL]
                if len(kept) < MAX_EXAMPLES:
                    if error is not None:
                        kept.append(_explain(result))
                    elif score.verdict == "fail" or score.unknown:
                        kept.append(Example(result.id, key, _reason(score)))
        if result.verdict != "pass" and len(kept := self.examples[None, result.verdict]) < MAX_EXAMPLES:
            kept.append(_explain(result))
        if result.agents:
            for name, part in result.agents.items():
                self.agents[name].add(part, weights)

    def copy(self) -> "Tally":
        """A snapshot that later results do not change."""
        return copy.deepcopy(self)

    def _add_provenance(self, key: str, score: Score) -> None:
        if (origin := score.provenance) is not None:
            judge = (score.name, origin.model, origin.rubric_version)
            if judge not in self.judges[key] and (origin.model or origin.rubric_version):
                self.judges[key].add(JudgeVersion(*judge))
            if origin.usage is not None:
                spent = self.usage.get(source := source_of(key))
                self.usage[source] = origin.usage if spent is None else spent + origin.usage
        for child in score.children:
            if child.children or child.provenance is not None:
                self._add_provenance(key, child)


@frozen
class GroupStats:
    """The statistics of a group of items, such as those with one tag."""

    overall: MetricStats
    """Of the items' own verdicts, where `unknown` means inconclusive."""
    metrics: dict[str, MetricStats]


class RunStats:
    """A run's results and their statistics, which take one pass over `items`, or none if given a `tally`."""

    def __init__(
        self,
        items: Sequence[ItemResult],
        sources: Mapping[str, SourceResult],
        info: RunInfo,
        *,
        tally: Tally | None = None,
    ) -> None:
        self.items = items
        self.sources = sources
        self.info = info
        if tally is not None:
            self.tally = tally

    def requires(self, source: str) -> bool:
        """Whether a verdict needs this source's scores."""
        return source not in self.sources or self.sources[source].required

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.items)

    @cached_property
    def overall(self) -> MetricStats:
        """The statistics of the items' own verdicts, where `unknown` means inconclusive."""
        return self.tally.table.overall()

    @cached_property
    def metrics(self) -> dict[str, MetricStats]:
        """By `source:metric`, in the order in which the sources list them."""
        table = self.tally.table
        seen = table.keys
        answered = {source_of(key) for key in seen}
        keys = [
            key
            for name, source in self.sources.items()
            for key in [*source.metrics, *[key for key in seen if source_of(key) == name]]
            if key in seen or name not in answered
        ]
        return {key: table.accumulator(key).stats() for key in dict.fromkeys([*keys, *seen])}

    @cached_property
    def tags(self) -> dict[str, GroupStats]:
        return {
            tag: GroupStats(table.overall(), {key: table.accumulator(key).stats() for key in self.metrics})
            for tag, table in sorted(self.tally.tags.items(), key=lambda pair: str(pair[0]))
        }

    @cached_property
    def cases(self) -> dict[str, CaseResult]:
        """The verdicts of each case's repetitions. Items without a case are not listed."""
        return {case: CaseResult(*trials[:3]) for case, trials in self.tally.table.items.cases.items()}

    @cached_property
    def flaky(self) -> list[str]:
        """The cases that both passed and failed."""
        return sorted(
            case for case, runs in self.tally.table.items.cases.items() if runs.passed and runs.failed
        )

    @cached_property
    def stability(self) -> Score:
        """How alike the repetitions of each case turned out. It does not change the verdict."""
        table = self.tally.table
        metrics = {key: table.accumulator(key) for key in self.metrics}
        counted = [
            each.cases for key, each in metrics.items() if self.requires(source_of(key)) or not each.unknown
        ]
        return stability(table.items.cases, counted)

    @cached_property
    def usage(self) -> dict[str, Usage]:
        """The tokens and cost of judging, by source, with the judging of workflow agents' parts."""
        usage: dict[str, Usage] = {}
        for tally in (self.tally, *self.tally.agents.values()):
            for source, spent in tally.usage.items():
                usage[source] = usage[source] + spent if source in usage else spent
        return usage

    @cached_property
    def agents(self) -> dict[str, Self]:
        """For each agent of a workflow, the statistics of its own parts."""
        return {
            name: type(self)(_AgentResults(self.items, name), self.sources, self.info, tally=tally)
            for name, tally in self.tally.agents.items()
        }


class _AgentResults(Sequence[ItemResult]):
    """One agent's results, picked out of the items only when someone reads them."""

    def __init__(self, items: Sequence[ItemResult], agent: str) -> None:
        self._items, self._agent = items, agent

    @cached_property
    def _parts(self) -> list[ItemResult]:
        return [item.agents[self._agent] for item in self._items if self._agent in item.agents]

    def __len__(self) -> int:
        return len(self._parts)

    @overload
    def __getitem__(self, index: int) -> ItemResult: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ItemResult]: ...
    def __getitem__(self, index: int | slice) -> ItemResult | Sequence[ItemResult]:
        return self._parts[index]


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

"""The statistics of a whole run, which follow from its tally."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Self, overload

from attrs import frozen

from evalnest.model import ItemResult, RunInfo, Score, SourceResult, Usage
from evalnest.stats.failure_groups import FailureGroup
from evalnest.stats.metrics import MetricStats, source_of
from evalnest.stats.repetitions import CaseResult, stability
from evalnest.stats.tally import Tally
from evalnest.stats.trend import TrendPoint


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

    @property
    def shown_trend(self) -> Sequence[TrendPoint] | None:
        """The trend that its summary and files show. Only a journal knows when its items came."""
        return None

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

    def tagged(self, tag: str) -> "RunStats | None":
        """The statistics of the items that have `tag`. None if there are none, or they were not counted."""
        items = _Picked(self.items, lambda result: result if tag in result.item.tags else None)
        if tag in self.tally.tags:
            tally = self.tally.of_tag(tag)
        elif self.tally.tags_left_out and len(self.items) >= self.overall.total and items:
            tally = Tally(items)
        else:
            return None
        return RunStats(items, self.sources, self.info, tally=tally)

    @cached_property
    def failure_groups(self) -> list[FailureGroup]:
        """The run's failures by metric, kind, tool and error text. The largest group is first."""
        return self.tally.failures.largest_first()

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
            name: self._part(_Picked(self.items, partial(_part_of, name)), tally)
            for name, tally in self.tally.agents.items()
        }

    def _part(self, items: Sequence[ItemResult], tally: Tally) -> Self:
        return type(self)(items, self.sources, self.info, tally=tally)


def _part_of(agent: str, result: ItemResult) -> ItemResult | None:
    return result.agents.get(agent)


class _Picked(Sequence[ItemResult]):
    """The results of one agent or tag, picked out of the items only when someone reads them."""

    def __init__(self, items: Sequence[ItemResult], pick: Callable[[ItemResult], ItemResult | None]) -> None:
        self._items, self._pick = items, pick

    @cached_property
    def _parts(self) -> list[ItemResult]:
        return list(filter(None, map(self._pick, self._items)))

    def __len__(self) -> int:
        return len(self._parts)

    @overload
    def __getitem__(self, index: int) -> ItemResult: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ItemResult]: ...
    def __getitem__(self, index: int | slice) -> ItemResult | Sequence[ItemResult]:
        return self._parts[index]

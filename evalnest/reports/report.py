"""A run's results, and the numbers and the verdict that follow from them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, overload

from evalnest.analysis.findings import GateResult, check
from evalnest.analysis.gate import Gate
from evalnest.model import ItemResult, RunInfo, Score, SourceResult, Usage, UsageError, Verdict
from evalnest.reports.summary import summarize
from evalnest.stats.figures import Breakdown, MetricStats
from evalnest.stats.repetitions import CaseResult, stability
from evalnest.stats.table import source_of
from evalnest.stats.tally import Tally


class Report:
    """The results of a run. Numbers are worked out when first asked for, in one pass over `items`.

    Given a `tally` that has seen the same results, only `items` itself and `write` read them.
    """

    def __init__(
        self,
        items: Sequence[ItemResult],
        sources: Mapping[str, SourceResult],
        info: RunInfo = RunInfo(),  # noqa: B008  # frozen
        *,
        gate: Gate | None = None,
        tally: Tally | None = None,
    ) -> None:
        self.items = items
        self.sources = sources
        self.info = info
        self.gate = gate
        if tally is not None:
            self.tally = tally

    def __repr__(self) -> str:
        counts = self.overall
        return f"<Report: {counts.passed} passed, {counts.failed} failed, {counts.unknown} inconclusive>"

    @property
    def verdict(self) -> Verdict:
        return self.check().verdict

    def check(self, gate: Gate | None = None) -> GateResult:
        """Hold the run against `gate`, or else its own. Raises `UsageError` for an unknown metric."""
        if not isinstance(gate := gate or self.gate or Gate(), Gate):
            raise UsageError(f"gate={gate!r} is not a Gate; write Gate(min_pass_rate=0.9)")
        return check(self, gate)

    def assert_passed(self, gate: Gate | None = None) -> None:
        """Raise `AssertionError`, with the reasons, unless the verdict is pass."""
        __tracebackhide__ = True
        result = self.check(gate)
        if result.verdict is not Verdict.PASS:
            raise AssertionError(result.explain())

    def summary(self) -> dict[str, Any]:
        """The verdict and the numbers, as plain JSON data."""
        return summarize(self)

    def write(self, path: str | PathLike[str]) -> None:
        """Save the report, in the format that the suffix of `path` names."""
        from evalnest.reports.render import write

        write(self, path)

    def requires(self, source: str) -> bool:
        return source not in self.sources or self.sources[source].required

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.items)

    @cached_property
    def overall(self) -> MetricStats:
        """The figures of the items' own verdicts, where `unknown` means inconclusive."""
        return MetricStats.of_items(self.tally.table.items)

    @cached_property
    def metrics(self) -> dict[str, MetricStats]:
        """By `source:metric`, in the order in which the sources list them."""
        table = self.tally.table
        seen = table.keys
        heard = {source_of(key) for key in seen}
        keys = [
            key
            for name, source in self.sources.items()
            for key in [*source.metrics, *[key for key in seen if source_of(key) == name]]
            if key in seen or name not in heard
        ]
        return {key: MetricStats.of(table.accumulator(key)) for key in dict.fromkeys([*keys, *seen])}

    @cached_property
    def tags(self) -> dict[str, Breakdown]:
        keys = list(self.metrics)
        return {tag: Breakdown.of(self.tally.tags[tag], keys) for tag in sorted(self.tally.tags, key=str)}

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
        columns = [(self.requires(source_of(key)), table.accumulator(key)) for key in self.metrics]
        return stability(table.items, [each for required, each in columns if required or not each.unknown])

    @cached_property
    def usage(self) -> dict[str, Usage]:
        """The tokens and cost of judging, by source, with the judging of workflow agents' parts."""
        usage: dict[str, Usage] = {}
        for tally in (self.tally, *self.tally.agents.values()):
            for source, spent in tally.usage.items():
                usage[source] = usage[source] + spent if source in usage else spent
        return usage

    @cached_property
    def agents(self) -> dict[str, "Report"]:
        """For each agent of a workflow, the report of its own parts."""
        return {
            name: Report(_Parts(self.items, name), self.sources, self.info, tally=tally)
            for name, tally in self.tally.agents.items()
        }


class _Parts(Sequence[ItemResult]):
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

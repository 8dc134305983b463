"""What the pages need of a run's statistics. Of its cases, it names only the flaky ones."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from attrs import frozen

from evalnest.api.stored import stored_report
from evalnest.formatting import as_text, duration, line, money, percent
from evalnest.journal import ItemFilter, TrendPoint
from evalnest.model import RunInfo, Verdict
from evalnest.reports.render.overview import overview
from evalnest.reports.render.tables import ABSENT, rate_cell
from evalnest.reports.render.view import Bar, TableCell, View
from evalnest.stats.intervals import Estimate
from evalnest.stats.metrics import source_of
from evalnest.stats.run import RunStats
from evalnest.stats.tally import OTHER_TOOLS
from evalnest.web.viewer.catalog import RunFolder

PASS_RATE = "Pass rate"


class Measure(NamedTuple):
    estimate: Estimate
    version: str | None
    """Figures of different versions are not comparable."""


@frozen(kw_only=True)
class RunRow:
    """A run's line in the list of runs."""

    info: RunInfo
    service: bool
    started: float | None
    verdict: Verdict
    outcomes: Bar
    pass_rate: TableCell
    parameters: Sequence[str]
    cost: TableCell
    duration: str
    measures: Mapping[str, Measure]
    """`PASS_RATE`, and each metric's mean by its key."""


@frozen(kw_only=True)
class RunOverview:
    row: RunRow
    view: View
    trend: Sequence[TrendPoint]
    metrics: Sequence[str]
    tags: Sequence[str]
    tools: Sequence[str]
    flaky: tuple[str, ...]
    ids: Mapping[str, str]
    """The whole id of each item that the view names, by the id as it is shown."""


def read_overview(run: RunFolder, since: float | None) -> RunOverview:
    report = stored_report(run.journal, ItemFilter(since=since), lazy=True)
    gate, service = report.check(), run.journal.manifest().service
    named = [each.item for finding in gate.findings for each in finding.examples]
    named += [each.item for group in report.failure_groups for each in group.examples]
    ids = {line(id): id for id in named}
    for finding in gate.findings:  # An agent's part is shown on its item's page.
        if agent := (finding.scope or {}).get("agent"):
            ids |= {line(each.item): each.item.removesuffix(f"/{agent}") for each in finding.examples}
    return RunOverview(
        row=_row(report, gate.verdict, service),
        view=overview(report, gate),
        trend=report.trend() if service else (),
        metrics=list(report.metrics),
        tags=list(report.tags),
        tools=sorted(report.tally.tools.keys() - {OTHER_TOOLS}),
        flaky=tuple(report.flaky),
        ids=ids,
    )


def _row(run: RunStats, verdict: Verdict, service: bool) -> RunRow:
    info, overall = run.info, run.overall
    versions = {
        key: source.metrics.get(key) if (source := run.sources.get(source_of(key))) else None
        for key in run.metrics
    }
    measures = {PASS_RATE: Measure(overall.pass_rate.as_range(), repr(sorted(versions.items())))}
    measures |= {
        key: Measure(each.mean, versions[key])
        for key, each in run.metrics.items()
        if each.coverage is not None
    }
    return RunRow(
        info=info,
        service=service,
        started=datetime.fromisoformat(info.started).timestamp() if info.started else None,
        verdict=verdict,
        outcomes=Bar(overall.passed, overall.failed, overall.unknown),
        pass_rate=rate_cell(overall.pass_rate, percent) if overall.total else ABSENT,
        parameters=[
            f"{line(name, 40)}={line(as_text(value), 60)}" for name, value in info.parameters.items()
        ],
        cost=_cost(run),
        duration="" if info.duration is None or service else duration(info.duration),
        measures=measures if overall.total else {},
    )


def _cost(run: RunStats) -> TableCell:
    """Of the agent, the simulated user and the judges together."""
    totals = [each for each in (run.tally.agent_usage, run.tally.user_usage) if each]
    costs = [each.usage.cost for each in totals] + [each.cost for each in run.usage.values()]
    if not (known := [cost for cost in costs if cost is not None]):
        return ABSENT
    whole = len(known) == len(costs) and run.tally.agent_usage.items_with_cost == run.overall.total
    return TableCell(money(sum(known)), "" if whole else "at least")

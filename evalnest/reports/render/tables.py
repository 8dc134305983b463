"""The tables of a report's view."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from evalnest.formatting import count, counts, line, money, number, percent
from evalnest.reports.render.counts import CountedText, by_verdict
from evalnest.reports.render.trees import shown_value
from evalnest.reports.render.view import Bar, Gauge, ItemQuery, Table, TableCell, Tone
from evalnest.stats.intervals import Estimate
from evalnest.stats.metrics import MetricStats
from evalnest.stats.run import GroupStats, RunStats
from evalnest.stats.tally import OTHER_TOOLS, ToolCounts, UsageTotals

MAX_ROWS = 200
MAX_CASES = 60
MAX_METRIC_COLUMNS = 4
MAX_K = 10
NAME = 100
"""The most characters shown of a name."""
UNKNOWN = TableCell("unknown", tone="unknown")
ABSENT = TableCell("–", tone="idle")
_NOT_APPLICABLE = TableCell("n/a", tone="idle")


def truncated(table: Table, most: int) -> Table:
    """The first rows, and a note on the others."""
    if len(table.rows) <= most:
        return table
    note = f"{table.note} {count(len(table.rows) - most, 'more row')} left out.".strip()
    return evolve(table, rows=table.rows[:most], note=note)


def metrics(figures: Mapping[str, MetricStats], *, short: bool = False) -> Table:
    """A `short` table leaves the source out of each name."""
    head = ["Metric", "Mean", "95% interval", "", "Measured", "Passed", "Failed", "Unknown", "N/A", ""]
    rows = [
        [
            TableCell(line((short and key.partition(":")[2]) or key, NAME)),
            mean_cell(each),
            _interval(each.mean),
            TableCell() if each.coverage is None else _gauge(each.mean),
            TableCell(f"{each.measured:,} of {each.total:,}", query={"measured": key, "sort": key}),
            *_outcomes(each, {"metric": key}),
            _amount(each.not_applicable, query={"metric": key, "verdict": "not_applicable"}),
            _bar(each),
        ]
        for key, each in figures.items()
    ]
    return truncated(Table("Metrics", head, rows), MAX_ROWS)


def breakdowns(run: RunStats) -> Iterator[Table]:
    """The tables by repetition, case, agent, tag and tool. Some may have no rows."""
    yield _repetitions(run)
    yield _pass_k_by_metric(run.metrics)
    yield _flaky(run)
    agents = {name: GroupStats(part.overall, part.metrics) for name, part in run.agents.items()}
    note = "Each agent of the workflow, scored on its own part of each item."
    yield _groups("Agents", "Agent", agents, note, "agent")
    note = "Further tags were not counted." if run.tally.tags_left_out else ""
    yield _groups("Tags", "Tag", run.tags, note, "tag")
    yield _tools(run.tally.tools)


def slices(path: str, reports: Mapping[Any, RunStats]) -> Table:
    names = {value: "(none)" if value is None else str(value) for value in reports}
    uses = Counter(names.values())  # 1 and "1" are two slices.
    groups = {
        names[value] if uses[names[value]] == 1 else repr(value): GroupStats(run.overall, run.metrics)
        for value, run in reports.items()
    }
    return _groups(line(f"By {path}", NAME), line(path, 40), groups, "")


def appendix(run: RunStats) -> list[Table]:
    """The tables of judges and of cost. They may have no rows."""
    return [_judges(run), _cost(run)]


def mean_cell(figures: MetricStats) -> TableCell:
    if figures.total and figures.coverage is None:
        return _NOT_APPLICABLE
    mean = figures.mean
    if mean.value is None:
        return _range(mean, number)
    bounds = f"{number(mean.low)}–{number(mean.high)} with unknowns"
    return TableCell(number(mean.value), bounds if mean.low < mean.high else "")


def rate_cell(rate: Estimate, show: Callable[[float], str]) -> TableCell:
    """A lost measurement hides passes more often than failures, so a rate over the rest would mislead."""
    value = rate.as_range().value
    return _range(rate, show) if value is None else TableCell(show(value))


def _range(estimate: Estimate, show: Callable[[float], str]) -> TableCell:
    wide_open = (estimate.low, estimate.high) == (0, 1)
    return UNKNOWN if wide_open else TableCell(f"{show(estimate.low)}–{show(estimate.high)}", tone="unknown")


def _interval(estimate: Estimate) -> TableCell:
    return TableCell("–".join(map(number, estimate.interval)), tone="idle") if estimate.interval else ABSENT


def _gauge(estimate: Estimate) -> TableCell:
    bounds = (estimate.low, estimate.high) if estimate.low < estimate.high else None
    return TableCell(chart=Gauge(value=estimate.value, interval=estimate.interval, bounds=bounds))


def _amount(amount: int, tone: Tone = "", query: ItemQuery | None = None) -> TableCell:
    return TableCell(f"{amount:,}", tone=tone, query=query) if amount else TableCell("0", tone="idle")


def _outcomes(figures: MetricStats, query: ItemQuery | None) -> list[TableCell]:
    amounts: list[tuple[int, Tone, str]] = [
        (figures.passed, "", "pass"),
        (figures.failed, "fail", "fail"),
        (figures.unknown, "unknown", "inconclusive"),
    ]
    return [_amount(n, tone, query and {**query, "verdict": verdict}) for n, tone, verdict in amounts]


def _bar(figures: MetricStats) -> TableCell:
    return TableCell(chart=Bar(figures.passed, figures.failed, figures.unknown, figures.not_applicable))


def _repetitions(run: RunStats) -> Table:
    overall = run.overall
    rows = [
        [
            TableCell(str(row.k)),
            *[
                cell
                for estimate in (row.all_pass.as_range(), row.any_pass.as_range())
                for cell in (rate_cell(estimate, _three_decimals), _interval(estimate), _gauge(estimate))
            ],
        ]
        for row in overall.pass_k
    ]
    note = "pass^k is the chance that k runs of a case all pass, and pass@k that at least one does."
    if rows:
        note += " A range allows for the inconclusive runs." if overall.unknown else ""
        note += f" Stability is {shown_value(run.stability)}."
    head = ["k", "pass^k", "95% interval", "", "pass@k", "95% interval", ""]
    return truncated(Table("Repetitions", head, rows, note, brief=len(head)), MAX_K)


def _pass_k_by_metric(figures: Mapping[str, MetricStats]) -> Table:
    most = min(max([len(each.pass_k) for each in figures.values()], default=0), MAX_K // 2)
    rows = [
        [
            TableCell(line(key, NAME)),
            *[rate_cell(row.all_pass, _three_decimals) for row in each.pass_k[:most]],
            *[_NOT_APPLICABLE] * (most - len(each.pass_k)),
        ]
        for key, each in figures.items()
        if each.pass_k and len(figures) > 1
    ]
    head = ["Metric", *[f"pass^{k}" for k in range(1, most + 1)]]
    return truncated(Table("Repetitions by metric", head, rows), MAX_ROWS)


def _three_decimals(value: float) -> str:
    return number(value, digits=3)


def _flaky(run: RunStats) -> Table:
    flaky, runs = run.flaky, run.tally.table.items.cases
    rows = [
        [
            TableCell(line(case, NAME), query={"case": case}),
            TableCell(
                f"{passed} of {passed + failed + unknown}",
                CountedText(counts(inconclusive=unknown), by_verdict({"case": case})),
                query={"case": case, "verdict": "pass"},
            ),
            TableCell(chart=Bar(passed, failed, unknown)),
        ]
        for case in flaky[:MAX_CASES]
        for passed, failed, unknown in [runs[case][:3]]
    ]
    note = f"{len(flaky):,} of {count(len(runs), 'case')} both passed and failed."
    if len(flaky) > MAX_CASES:
        note += f" The first {MAX_CASES} are listed."
    note = CountedText(note, {"# of # cases?": {"flaky": "1", "sort": "case"}})
    return Table("Flaky cases", ["Case", "Passed", ""], rows, note, compact=True)


def _groups(title: str, noun: str, groups: Mapping[str, GroupStats], note: str, field: str = "") -> Table:
    """`field` is that of the `ItemQuery` which picks a group."""
    keys = list({key: None for group in groups.values() for key in group.metrics})
    if len(keys) > MAX_METRIC_COLUMNS:
        note += f" {count(len(keys) - MAX_METRIC_COLUMNS, 'more metric')} left out."
        del keys[MAX_METRIC_COLUMNS:]
    rows = [
        [
            TableCell(line(name, NAME), query=query),
            rate_cell(group.overall.pass_rate, percent),
            *_outcomes(group.overall, query),
            _bar(group.overall),
            *[_counted_mean(group, key, query) for key in keys],
        ]
        for name, group in groups.items()
        for query in [{field: name} if field else None]
    ]
    head = [noun, "Pass rate", "Passed", "Failed", "Inconclusive", "", *short_names(keys)]
    return truncated(Table(title, head, rows, note.strip(), brief=5), MAX_ROWS)


def short_names(keys: Sequence[str]) -> list[str]:
    names = [key.partition(":")[2] for key in keys]
    return [line(name, 40) or "–" for name in (names if len(set(names)) == len(names) else keys)]


def _counted_mean(group: GroupStats, key: str, query: ItemQuery | None) -> TableCell:
    figures = group.metrics.get(key)
    if figures is None or figures.coverage is None:
        return _NOT_APPLICABLE
    if query and "agent" in query:  # the journal's index holds an agent's verdicts, but not its scores
        query = query if figures.measured == group.overall.total else None
    elif query:
        query = {**query, "measured": key}
    note = CountedText(f"{figures.measured:,} measured", {"# measured": query} if query else None)
    return evolve(mean_cell(figures), note=note)


def _judges(run: RunStats) -> Table:
    leaves: dict[tuple[str, str], dict[str, set[str]]] = {}
    for tally in (run.tally, *run.tally.agents.values()):
        for key, judges in tally.judges.items():
            for leaf, model, rubric in judges:
                leaves.setdefault((key, model or "not named"), {}).setdefault(leaf, set()).add(rubric or "")
    rows = [
        [
            TableCell(line(key, NAME)),
            TableCell(line(model, NAME)),
            TableCell(line(", ".join(_rubric(*each) for each in sorted(rubrics.items())), 1000)),
        ]
        for (key, model), rubrics in sorted(leaves.items())
    ]
    return truncated(Table("Judges", ["Metric", "Model", "Rubric versions"], rows, labels=3), MAX_ROWS)


def _rubric(leaf: str, versions: set[str]) -> str:
    return f"{leaf} {'/'.join(sorted(versions))}".strip()


def _tools(tools: Mapping[str, ToolCounts]) -> Table:
    rows = [
        [
            TableCell(line(name, NAME)),
            _amount(each.calls, query=None if name == OTHER_TOOLS else {"tool": name}),
            _amount(each.failed, "fail", None if name == OTHER_TOOLS else {"failed_tool": name}),
            TableCell(chart=Bar(0, each.failed, 0, each.calls - each.failed)),
        ]
        for name, each in sorted(tools.items(), key=lambda pair: (-pair[1].failed, -pair[1].calls, pair[0]))
    ]
    return truncated(Table("Tools", ["Tool", "Calls", "Failed", ""], rows), MAX_ROWS)


def _cost(run: RunStats) -> Table:
    spenders = [
        (name, totals.usage, _reporting(totals, run.overall.total, prefix))
        for name, prefix, totals in (
            ("the agent", "", run.tally.agent_usage),
            ("the simulated user", "user_", run.tally.user_usage),
        )
        if totals
    ]
    spenders += [(f"judging by {source}", spent, "") for source, spent in run.usage.items()]
    rows = [
        [
            TableCell(line(name, NAME), note),
            *[UNKNOWN if n is None else _amount(n) for n in (spent.input_tokens, spent.output_tokens)],
            UNKNOWN if spent.cost is None else TableCell(money(spent.cost)),
        ]
        for name, spent, note in spenders
    ]
    return Table("Cost", ["Spent on", "Input tokens", "Output tokens", "Cost"], rows, brief=4)


def _reporting(totals: UsageTotals, items: int, prefix: str) -> str:
    fewest = min(filter(None, [totals.items_with_tokens, totals.items_with_cost]))
    query = {"measured": prefix + ("cost" if fewest == totals.items_with_cost else "tokens")}
    return (
        CountedText(f"{fewest:,} of {items:,} items measured", {"# of # items": query})
        if fewest < items
        else ""
    )

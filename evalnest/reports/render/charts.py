"""The numbers behind the overview's charts. The templates draw them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from attrs import frozen

from evalnest.analysis.reading import outlines
from evalnest.formatting import count, counts, duration, line, money
from evalnest.model import ItemResult, State, Telemetry, Usage, Verdict
from evalnest.model.score import WORST_FIRST
from evalnest.reports.render.trees import shown_value, tone_of
from evalnest.reports.render.view import TONES, Bar
from evalnest.stats.intervals import quantile
from evalnest.stats.run import RunStats

BINS = 10
_STACK = (Verdict.PASS, Verdict.FAIL, Verdict.INCONCLUSIVE)
MAX_CHARTS = 24
MAX_GRID_CASES = 100
MAX_GRID_METRICS = 20
SAMPLE = 5000
"""How many items the distributions read, where the items are not in memory."""


@frozen
class Histogram:
    title: str
    note: str
    bins: Sequence[Bar]
    labels: Sequence[str]
    ends: tuple[str, str]

    @property
    def heights(self) -> list[int]:
        return [bar.total for bar in self.bins]


@frozen
class GridCase:
    name: str
    cells: Sequence[tuple[Bar, str]]
    anchors: Sequence[str]
    """For each cell, the run that did worst there."""


@frozen
class Grid:
    rows: Sequence[str]
    cases: Sequence[GridCase]
    note: str


class Distributions:
    """Histograms of scores, latency and cost. The tally holds only sums, so these come from the items."""

    def __init__(self, run: RunStats) -> None:
        self._run = run
        self._seen = 0
        self._scores: Counter[tuple[str, int, Verdict]] = Counter()
        self._errors: Counter[str] = Counter()
        self._runs: defaultdict[str, list[float]] = defaultdict(list)
        most = None if isinstance(run.items, list | tuple) else SAMPLE
        for item, result in islice(outlines(run.items), most):
            self._count(result, item.telemetry)

    def _count(self, result: ItemResult, telemetry: Telemetry | None) -> None:
        for key, score in result.scores.items():
            if result.error is not None:  # as in the figures
                self._scores[key, 0, Verdict.FAIL] += 1
                self._errors[key] += 1
            elif score.value is not None:
                self._scores[key, min(int(score.value * BINS + 1e-9), BINS - 1), score.verdict] += 1
        if telemetry is not None:
            usage = telemetry.usage or Usage()
            for name, value in (
                ("latency", telemetry.latency),
                ("cost", usage.cost),
                ("tokens", usage.tokens),
            ):
                if value is not None and 0 <= value < math.inf:
                    self._runs[name].append(value)
        self._seen += 1

    @property
    def note(self) -> str:
        total, hidden = self._run.overall.total, len(self._run.metrics) - MAX_CHARTS
        sample = f"Drawn from the first {self._seen:,} of {total:,} items." if self._seen < total else ""
        return f"{sample} {count(hidden, 'metric')} left out.".strip() if hidden > 0 else sample

    def histograms(self) -> Iterator[Histogram]:
        labels = [f"{index / BINS:g} to {(index + 1) / BINS:g}" for index in range(BINS)]
        for key in list(self._run.metrics)[:MAX_CHARTS]:
            bins = [Bar(*[self._scores[key, index, verdict] for verdict in _STACK]) for index in range(BINS)]
            if drawn := sum(bar.total for bar in bins):
                errors = self._errors[key]
                note = f"{drawn - errors:,} measured" + (
                    f" · {count(errors, 'agent error')} at 0" if errors else ""
                )
                yield Histogram(line(key, 100), note, bins, labels, ("0", "1"))
        if latency := self._runs["latency"]:
            yield _spread("Agent latency", latency, duration, "")
        if cost := self._runs["cost"]:
            yield _spread("Agent cost", cost, money, f" · {money(sum(cost))} in all")
        elif tokens := self._runs["tokens"]:
            yield _spread("Agent tokens", tokens, "{:,.0f}".format, f" · {sum(tokens):,} in all", finest=1)


def _spread(
    title: str, values: list[float], show: Callable[[float], str], total: str, finest: float = 0
) -> Histogram:
    values.sort()
    step = max(values[-1] / BINS, finest) or 1
    heights = Counter(min(int(value / step), BINS - 1) for value in values)
    median, slow = (quantile(values, share) for share in (0.5, 0.95))
    return Histogram(
        title,
        f"{len(values):,} measured · median {show(median)} · p95 {show(slow)}{total}",
        [Bar(0, 0, 0, heights[index]) for index in range(BINS)],
        [f"{show(index * step)} to {show((index + 1) * step)}" for index in range(BINS)],
        ("0", show(step * BINS)),
    )


def grid(
    run: RunStats,
    shown: Iterable[Sequence[ItemResult]],
    worst: Callable[[Sequence[ItemResult], str | None], str],
) -> Grid:
    """A column for each case's `shown` runs, worst first. Its cells count all of its runs, from the tally."""
    keys, table = list(run.metrics)[:MAX_GRID_METRICS], run.tally.table
    columns = [table.items, *map(table.accumulator, keys)]
    cases = []
    for runs in shown:
        if (case := runs[0].item.case) is not None and case in table.items.cases:
            bars = [Bar(*column.cases.get(case, (0, 0, 0))[:3]) for column in columns]
            cells = [(bar, _described(bar)) for bar in bars]
        else:
            cells = list(_item_cells(min(runs, key=lambda each: WORST_FIRST.index(each.verdict)), keys))
        cases.append(GridCase(line(case or runs[0].id), cells, [worst(runs, key) for key in (None, *keys)]))
    ranked = sorted(cases, key=lambda case: _share_passed(case.cells[0][0]))[:MAX_GRID_CASES]
    total = len(table.items.cases) + table.items.size - sum(runs.runs for runs in table.items.cases.values())
    notes = [
        f"{len(ranked):,} of {count(total, 'case')}, failures first." if len(ranked) < total else "",
        f"{count(more, 'metric')} left out." if (more := len(run.metrics) - len(keys)) else "",
    ]
    return Grid(["Verdict", *[line(key, 100) for key in keys]], ranked, " ".join(notes).strip())


def _item_cells(result: ItemResult, keys: Sequence[str]) -> Iterator[tuple[Bar, str]]:
    yield _single(TONES[result.verdict]), result.verdict.value
    for key in keys:
        if (score := result.scores.get(key)) is None:
            yield _single(""), "not scored"
        elif result.error is not None:
            yield _single("fail"), "the agent failed"
        else:
            verdict = f", {score.verdict}" if score.state in (State.MEASURED, State.PARTIAL) else ""
            yield _single(tone_of(score)), shown_value(score) + verdict


def _single(tone: str) -> Bar:
    """The bar of one outcome."""
    return Bar(tone == "pass", tone == "fail", tone == "unknown")


def _described(bar: Bar) -> str:
    return counts(passed=bar.passed, failed=bar.failed, unknown=bar.unknown) or "not applicable"


def _share_passed(bar: Bar) -> float:
    return (bar.passed + bar.unknown / 2) / (bar.total or 1)
